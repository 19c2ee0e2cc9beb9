"""Packed shards come close to the shard size, although the input is cut by the size of the rows layout."""

import os

import pytest

import shardsmith
from benchmarks import click_log
from shardsmith import reader
from shardsmith.conversion.planning import grouping
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Piece
from shardsmith.tables.block import ColumnPiece

SIZE = 600_000


def sizes(path):
    return [os.path.getsize(each) for each in reader.open(path).files()]


@pytest.fixture
def log(tmp_path):
    return shardsmith.Table(click_log.write(tmp_path / "log.csv", 20_000), label=click_log.LABEL)


def test_a_conversion_fills_its_shards_and_repairs_them(log, tmp_path):
    path = shardsmith.convert(log, tmp_path / "out", layout="packed", shard_size=SIZE, workers=1).path
    assert SIZE / 2 < sum(sizes(path)) / len(sizes(path)) <= max(sizes(path)) <= SIZE
    assert shardsmith.convert(log, path, shard_size=SIZE, workers=1).tasks_run == 0
    os.unlink(reader.open(path).files()[1])
    assert len(shardsmith.verify(path, repair=True, workers=1).repaired) == 1


def test_a_change_of_layout_merges_shards_by_their_new_size(log, tmp_path):
    path = shardsmith.convert(log, tmp_path / "out", shard_size=SIZE, workers=1).path
    expected = reader.open(path).read()
    shardsmith.compact(path, layout="packed", workers=1)
    assert SIZE / 2 < sum(sizes(path)) / len(sizes(path)) <= max(sizes(path)) <= SIZE
    for layout in ("packed", "rows"):
        shardsmith.compact(path, layout=layout, workers=1)
        assert reader.open(path).read().equals(expected)
        assert shardsmith.convert(log, path, shard_size=SIZE, workers=1).tasks_run == 0
        os.unlink(reader.open(path).files()[1])
        assert len(shardsmith.verify(path, repair=True, workers=1).repaired) == 1


@pytest.mark.parametrize(("columns", "tasks"), [(40, 8), (300, 4), (785, 2)])
def test_a_wide_table_has_fewer_packed_tasks(columns, tasks):
    fields = {"input": Input("/wide", None, 0), "names": tuple(map(str, range(columns))), "exclude": ()}
    pieces = [ColumnPiece(start=i, estimated_bytes=115_210_000, **fields) for i in range(8)]
    found = [len(grouping.group(pieces, {}, 115_200_000, is_ordered=False, growth=each)) for each in (1, 8)]
    assert found == [8, tasks]


@pytest.mark.parametrize(("count", "tasks"), [(22, 22), (127, 127), (128, 64), (300, 75), (8000, 1000)])
def test_tasks_of_the_default_size_grow_only_while_there_are_enough(count, tasks):
    pieces = [Piece(input=Input("/log", None, 0), start=i, estimated_bytes=115_200_000) for i in range(count)]
    found = [len(grouping.group(pieces, {}, 115_200_000, is_ordered=False, growth=each)) for each in (1, 8)]
    assert found == [count, tasks]
