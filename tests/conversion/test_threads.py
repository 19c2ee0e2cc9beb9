"""Data in memory and small runs are converted in threads of the calling process."""

import contextlib
import functools
import io
import random
import threading
import time

import pandas as pd
import pytest

import shardsmith
from shardsmith import Table
from shardsmith.conversion.execution.task import Task
from shardsmith.conversion.workers import pool
from shardsmith.parsing import text
from shardsmith.store.folder import DatasetFolder
from shardsmith.system import resources
from shardsmith.tables import block

FRAME = pd.DataFrame({"n": range(20_000), "word": [f"w{n % 97}" for n in range(20_000)]})
OPTIONS = {"shard_size": 200_000, "split": {"train": 0.8, "val": 0.2}}


@pytest.fixture
def threads(monkeypatch):
    """The names of the threads of this process that have run a task."""
    names, run = set(), Task.run
    monkeypatch.setattr(pool, "_MIN_THREAD_COST", 0)
    monkeypatch.setattr(Task, "run", lambda *arguments: names.add(threading.current_thread().name) or run(*arguments))
    return names


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_threads_write_the_same_shards_as_one_worker(tmp_path, threads, layout):
    for workers in (1, 3):
        threads.clear()
        shardsmith.convert(
            Table(FRAME, vocab="word"), tmp_path / f"{workers}", workers=workers, layout=layout, **OPTIONS
        )
    alone, shared = (DatasetFolder(tmp_path / name).manifest() for name in "13")
    assert (shared.splits, shared.vocabularies) == (alone.splits, alone.vocabularies)
    if layout == "rows":  # a packed task takes all of so few rows
        assert {name.partition("_")[0] for name in threads} == {"shardsmith"}


@pytest.mark.parametrize("layout", ["rows", "packed"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet"])
def test_reading_ahead_writes_the_same_shards(tmp_path, threads, monkeypatch, name, layout):
    write = {"jsonl": functools.partial(FRAME.to_json, orient="records", lines=True), "parquet": FRAME.to_parquet}
    write.get(name[2:], functools.partial(FRAME.to_csv, index=False))(tmp_path / name)
    monkeypatch.setattr(block, "BLOCK_ROWS", 700)
    started, read_ahead = [], resources.read_ahead
    monkeypatch.setattr(resources, "read_ahead", lambda items: started.append(items) or read_ahead(items))
    counts = []
    for workers in (1, 2):
        shardsmith.convert(Table(tmp_path / name), tmp_path / f"{workers}", workers=workers, layout=layout)
        counts.append(len(started))
    assert counts[1] == 2 * counts[0] + 1
    assert DatasetFolder(tmp_path / "1").manifest().splits == DatasetFolder(tmp_path / "2").manifest().splits


@pytest.mark.parametrize("size", [1, 7, 100, 5000])
def test_a_prefetching_stream_gives_all_bytes_in_order(size):
    data = random.Random(size).randbytes(1000)
    with contextlib.closing(text.PrefetchingStream(io.BytesIO(data), size)) as stream:
        assert b"".join(bytes(next(text.chunks(stream, 33), b"")) for _ in range(40)) == data


def test_a_command_starts_no_workers_for_a_short_run(tmp_path, threads, monkeypatch):
    monkeypatch.setattr(pool, "_MIN_PARALLEL_COST", 0)
    monkeypatch.setattr(pool, "_is_only_run", threading.Event())
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    pool.expect_one_run()
    shardsmith.convert(Table(tmp_path / "a.csv"), tmp_path / "out", **OPTIONS)
    assert threads  # a worker process would not have added its name


def test_a_function_of_the_user_never_runs_in_threads(tmp_path, threads):
    shardsmith.convert(Table(FRAME, function=lambda batch: batch, function_version="1"), tmp_path, **OPTIONS)
    assert threads == {"MainThread"}


def test_a_failure_ends_the_other_threads(tmp_path, threads, monkeypatch):
    def run(task, _, report):
        if not task.group.pieces[0].start:
            raise shardsmith.DataError("the first task fails")
        for _ in range(3000):
            report(0)
            time.sleep(0.01)
        threads.add("was not stopped")

    monkeypatch.setattr(Task, "run", run)
    with pytest.raises(shardsmith.DataError, match="the first task fails"):
        shardsmith.convert(Table(FRAME), tmp_path, workers=2, **OPTIONS)
    assert (threads, DatasetFolder(tmp_path).is_published()) == (set(), False)
