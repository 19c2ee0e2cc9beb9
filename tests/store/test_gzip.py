"""`--compression gzip`, against the same conversion without it, Python's zlib and TensorFlow."""

import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import numbered_csv, write_files
from pictures import encoded
from shardsmith import DatasetError, Frames, Table, Tokens, UsageError, reader
from shardsmith.conversion.compact import compact
from shardsmith.conversion.repair import repair
from shardsmith.layouts.members import MemberCompressor
from shardsmith.store import history
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools.verify import problems


def table(folder):
    return Table(numbered_csv(folder / "in.csv", 20_000), label="label"), {}


def tokens(folder):
    random = np.random.default_rng(0)
    lengths = [5, 200_000, 40, 16_385, 9, 70_000]
    texts = {f"c{i % 2}/{i}.csv": "\n".join(map(str, random.integers(1, 900, n))) for i, n in enumerate(lengths)}
    return Tokens(write_files(folder / "raw", texts)), {"tokens": reader.Window(20_000)}


def frames(folder):
    random = np.random.default_rng(0)
    names = [f"c{video % 2}/v{video}/{i}.jpg" for video in range(4) for i in range(9)]
    pictures = {name: encoded(random.integers(0, 256, (96, 96, 3))) for name in names}
    return Frames(write_files(folder / "raw", pictures)), {"frames": reader.Clip(3, crop=32, stride=2)}


@pytest.fixture(scope="module", params=[table, tokens, frames])
def both(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gzip")
    source, views = request.param(folder)
    for name, compression in (("plain", None), ("packed", "gzip")):
        shardsmith.convert(source, folder / name, shard_size="700kB", compression=compression, workers=1)
    return folder / "plain", folder / "packed", views


def contents(dataset):
    return [Path(path).read_bytes() for path in reader.open(dataset).files()]


def members_of(data):
    while data:
        inflater = zlib.decompressobj(31)
        yield inflater.decompress(data)
        data = inflater.unused_data


def test_shards_unpack_to_the_plain_ones_by_the_members_in_the_index(both):
    plain, packed, _ = both
    assert [gzip.decompress(data) for data in contents(packed)] == contents(plain)
    for shard, data in zip(DatasetFolder(packed).manifest().splits["train"].shards, contents(packed), strict=True):
        blocks = pa.ipc.open_file(packed / shard.index.path).read_all().to_pylist()
        assert [len(member) for member in members_of(data)] == [size for block in blocks for size in block["plain"]]
        assert all(block["plain"] == [block["size"]] for block in blocks if not block.get("stub"))
    assert {path.suffixes[-1] for path in (packed / "current").iterdir()} == {".gz"}


def test_batches_and_resuming_are_those_of_the_plain_dataset(both):
    *datasets, views = both
    options = {"batch_size": 2 if views else 700, "views": views, "shuffle_bytes": 300_000, "seed": 3}
    for start_step in (0, 1):
        want, got = (list(reader.Loader(path, **options).epoch(2, start_step)) for path in datasets)
        assert len(want) > 0
        np.testing.assert_equal(got, want)
    assert reader.open(datasets[1]).read() == reader.open(datasets[0]).read()
    assert problems(DatasetFolder(datasets[1]), DatasetFolder(datasets[1]).manifest()) == {}


def test_tensorflow_reads_every_record(both):
    import tensorflow as tf

    want, got = (
        list(tf.data.TFRecordDataset(reader.open(path).files(), kind).batch(1 << 20).get_single_element().numpy())
        for path, kind in zip(both[:2], ("", "GZIP"), strict=True)
    )
    assert (got, len(got)) == (want, reader.open(both[1]).splits["train"])


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(1, 100), st.data())
def test_any_ranges_are_those_of_the_stream(blocks, most, data):
    stream, file = np.random.default_rng(0).integers(0, 9, sum(blocks), np.uint8), bytearray()
    packer = MemberCompressor(file.extend)
    for block in np.split(stream, np.cumsum(blocks)[:-1]):
        packer.begin(most)
        for part in np.array_split(block, 3):
            packer.write(part.data)
    members = packer.finish()
    ranges = np.sort(data.draw(st.lists(st.tuples(*[st.integers(0, len(stream))] * 2), min_size=1, max_size=5)))
    sizes = ranges[:, 1] - ranges[:, 0]

    def fetch(offsets, sizes, out, at):
        for offset, size, place in zip(offsets, sizes, at, strict=True):
            out[place : place + size] = np.frombuffer(file[offset : offset + size], np.uint8)

    members.read_ranges(fetch, ranges[:, 0], sizes, out := np.empty(sizes.sum(), np.uint8), np.cumsum(sizes) - sizes)
    assert out.tolist() == [byte for start, stop in ranges for byte in stream[start:stop]]


@pytest.mark.parametrize("place", [0, 10, 5000, -6, -1])
def test_damage_is_named_and_repaired_with_the_same_bytes(tmp_path, place):
    out = shardsmith.convert(table(tmp_path)[0], tmp_path / "out", compression="gzip").path
    [path], [sound] = reader.open(out).files(), contents(out)
    damaged = bytearray(sound)
    damaged[place] ^= 0x55
    Path(path).write_bytes(damaged)
    with pytest.raises(DatasetError, match=rf"{Path(path).name} is damaged: the gzip member at byte"):
        list(reader.Loader(out, batch_size=4096))
    assert len(repair(DatasetFolder(out), list(problems(DatasetFolder(out), DatasetFolder(out).manifest())), 1)) == 1
    assert contents(out) == [sound]


def test_nights_compaction_and_gc(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    for night in range(3):
        numbered_csv(raw / f"{night}.csv", 3000, 3000 * night)
        summary = shardsmith.convert(Table(raw), out := tmp_path / "out", compression="gzip", workers=1)
        assert (summary.tasks_run, summary.tasks_reused) == (1, night)
    before = b"".join(map(gzip.decompress, contents(out)))
    compact(DatasetFolder(out), 1)
    assert history.collect(DatasetFolder(out), 0, 1).left_alone == ()
    assert [gzip.decompress(path.read_bytes()) for path in (out / "shards").iterdir()] == [before]
    assert [path.name for path in (out / "current").iterdir()] == ["train-00000-of-00001.tfrecord.gz"]
    assert shardsmith.convert(Table(raw), out, compression="gzip").tasks_run == 0
    with pytest.raises(UsageError, match="compression was gzip and is now not set"):
        shardsmith.convert(Table(raw), out)


def test_the_bytes_do_not_depend_on_the_workers(tmp_path):
    source = table(tmp_path)[0]
    for workers in (1, 2):
        shardsmith.convert(source, tmp_path / str(workers), compression="gzip", shard_size="300kB", workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_the_bytes_do_not_depend_on_the_thread():
    """At ISA-L's levels 1 and 2, about one in 4,000 blocks whose first bytes recur would differ."""
    noise = np.random.default_rng(0).integers(0, 256, (20_000, 80), np.uint8)
    blocks = np.hstack([noise[:, :32], noise[:, 2:9], noise[:, 32:41], noise[:, 1:9], noise[:, 41:]])

    def pack():
        packer = MemberCompressor((members := []).append)
        for block in blocks:
            packer.begin(1 << 18)
            packer.write(block.tobytes() + bytes(9000))
        return members

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pack).result() == pack()
