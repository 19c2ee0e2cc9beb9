import gzip
import io
import itertools
import json
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import numbered_csv, run_cli, run_python
from shardsmith import reader
from shardsmith.conversion.compact import compact
from shardsmith.conversion.repair import repair
from shardsmith.filesystems import object_store
from shardsmith.filesystems.base import AccessDenied
from shardsmith.media import video
from shardsmith.store import history, lease, publish, scratch
from shardsmith.store.cache import PAGE, PageCache
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File
from shardsmith.tools import verify
from spread.kinds import SOURCES, shard_names, write_inputs

FLAKY = {"every": 5, "kinds": ["slow down", "cut", "done, but failed"]}


@pytest.fixture(scope="module")
def raw(s3, tmp_path_factory):
    folder, bucket = write_inputs(tmp_path_factory.mktemp("raw")), s3()
    bucket.mirror(folder, "raw")
    return folder, f"{bucket.url}/raw"


@pytest.fixture(scope="module")
def large(s3, tmp_path_factory):
    """A dataset of some twenty blocks, on disk and in the store."""
    folder, bucket = tmp_path_factory.mktemp("large"), s3()
    shardsmith.convert(shardsmith.Table(numbered_csv(folder / "a.csv", 80_000)), folder / "out", shard_size="2MB")
    (folder / "out/current").rename(folder / "links")
    bucket.mirror(folder / "out", "out")
    return folder / "out", bucket


def ids(path, **options):
    return np.concatenate([batch["id"] for batch in reader.Loader(path, batch_size=4096, **options)]).tolist()


def fetched(requests):
    return [size for method, path, size in requests if method == "GET" and path.endswith(".tfrecord")]


@pytest.mark.parametrize("kind", SOURCES)
def test_a_store_gives_the_shards_that_a_disk_does(kind, raw, bucket, tmp_path):
    local = shardsmith.convert(SOURCES[kind](raw[0]), tmp_path / "out", shard_size="200kB")
    remote = shardsmith.convert(SOURCES[kind](raw[1]), f"{bucket.url}/out/", shard_size="200kB")
    assert shard_names(remote.path) == shard_names(local.path)
    assert reader.open(remote.path).read() == reader.open(local.path).read()
    assert not bucket.keys("out/staging")


def test_nights_against_a_store_that_fails_every_fifth_request(bucket, tmp_path):
    import keras

    out, source = f"{bucket.url}/out", shardsmith.Table(f"{bucket.url}/raw/*.csv", label="label")

    def night(**options):
        bucket.order(faults=FLAKY)
        return shardsmith.convert(source, out, **options)

    bucket.put({"raw/1.csv": "x,label\n" + "1,1\n-1,0\n" * 200})
    assert night().records == {"train": 400}
    assert not night().published
    bucket.put({"raw/2.csv": "x,label\n" + "2,1\n-2,0\n" * 100})
    done = night()
    assert (done.version, done.tasks_run, done.tasks_reused, done.records) == (2, 1, 1, {"train": 600})

    folder = DatasetFolder(out)
    shard = folder.manifest().splits["train"].shards[0]
    bucket.put({f"out/{shard.path}": bytes(shard.bytes)})
    bucket.order(faults=FLAKY)
    assert list(damaged := verify.problems(folder, folder.manifest())) == [shard]
    assert repair(folder, damaged) == [shard]
    assert compact(folder)[1].version == 3
    assert history.collect(folder, 0, 1).versions == (1, 2)
    assert not verify.problems(folder, folder.manifest())

    keras.utils.set_random_seed(0)
    model = keras.Model({"x": (x := keras.Input((), name="x"))}, keras.layers.Dense(1)(x[:, None]))
    model.compile(keras.optimizers.SGD(0.2), "mse")
    assert model.fit(reader.load(out, batch_size=50), epochs=2, shuffle=False, verbose=0).history["loss"][-1] < 0.1
    bucket.order()
    assert len(bucket.keys("out/shards")) == 1


def test_a_listing_goes_past_a_thousand_keys(bucket, tmp_path):
    bucket.put({f"raw/{i:04}.md": "" for i in range(1100)} | {"raw/0000.csv": "id\n1\n", "raw/last.csv": "id\n2\n"})
    for number, entry in enumerate(["raw", "raw/*.csv"]):
        done = shardsmith.convert(shardsmith.Table(f"{bucket.url}/{entry}"), tmp_path / str(number))
        assert reader.open(done.path).read()["id"].to_pylist() == [1, 2]
    assert len(bucket.order()) < 200  # and so, none for each key


def test_an_outage_is_bounded_and_is_no_reject(bucket, tmp_path):
    bucket.put({"raw/x/a.txt.gz": gzip.compress(b"1 2 3"), "raw/x/b.txt": "1 2"})
    source = shardsmith.Tokens(f"{bucket.url}/raw", format="ids", vocab_size=9)
    for kind, message, tries in (("slow down", "failed 8 times", 8), ("denied", "Check the credentials", 1)):
        bucket.order(faults={"path": "a.txt.gz", "kinds": [kind]})
        with pytest.raises(shardsmith.Error, match=rf"raw/x/a\.txt\.gz: .*{message}"):
            shardsmith.convert(source, tmp_path / "out", max_bad=5)
        assert sum(path.endswith(".gz") for _, path, _ in bucket.order()) == tries
    assert shardsmith.convert(source, tmp_path / "out").records == {"train": 2}


def test_an_outage_inside_a_video_is_one_error_and_no_reject(bucket, capfd, monkeypatch):
    av = pytest.importorskip("av")
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("mpeg4", rate=25, width=256, height=256, bit_rate=10**8)
        for pixels in np.random.default_rng(0).integers(0, 256, (12, 256, 256, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    bucket.put({"a.mp4": file.getvalue()})
    assert len(list(video.frames(f"{bucket.url}/a.mp4", None))) == 12
    fetch, requests = (
        object_store.ObjectReader.fetch,
        len([method for method, _, _ in bucket.order() if method == "GET"]),
    )
    assert requests > 2
    for sound in range(requests):
        calls = itertools.count()

        def failing(*arguments, sound=sound, calls=calls):
            if next(calls) == sound:
                bucket.order(faults={"kinds": ["denied"]})
            return fetch(*arguments)

        monkeypatch.setattr(object_store.ObjectReader, "fetch", failing)
        with pytest.raises(AccessDenied):
            list(video.frames(f"{bucket.url}/a.mp4", None))
        assert len(bucket.order()) == 1
    assert "Traceback" not in capfd.readouterr().err


def test_the_command_names_what_is_wrong_with_a_url(bucket, tmp_path):
    bucket.put({"theirs/notes.txt": "mine"})
    good = numbered_csv(tmp_path / "a.csv", 5)
    for source, out, message in [
        (f"{bucket.url}/nothing.csv", tmp_path / "out", "no such file or folder"),
        ("s3://", tmp_path / "out", "does not name a bucket"),
        ("https://example.com/a.csv", tmp_path / "out", "Only s3://, gs://"),
        (good, Path("s3://b/out"), "lacks a slash"),
        (good, f"{bucket.url}/theirs", "did not write"),
        (good, "s3://no-such-bucket/out", "No such bucket"),
    ]:
        with pytest.raises(shardsmith.Error, match=message):
            shardsmith.convert(shardsmith.Table(source), out)
    assert bucket.keys("") == ["theirs/notes.txt"]


def test_worker_processes_write_to_the_store_from_the_command_line(raw, bucket):
    out = f"{bucket.url}/out"
    options = ["--vocab", "word", "--shard-size", "200kB", "--workers", 2, "--compression", "gzip", "--json"]
    done = run_cli("convert", "table", f"val={raw[1]}/table/b*", f"{raw[1]}/table/day 1", "-o", out, *options)
    assert json.loads(done.stdout).items() >= {"path": out, "records": {"val": 40, "train": 6000}}.items()
    assert sorted(ids(out)) == list(range(1000, 7000))


def test_a_second_writer_is_refused_and_a_dead_one_is_not_waited_for(bucket, monkeypatch):
    folder = DatasetFolder(f"{bucket.url}/out")
    with publish.writing(folder), pytest.raises(shardsmith.DatasetError, match="another run is writing"):
        publish.writing(folder).__enter__()
    code = """import os, sys; from shardsmith.store import publish, folder
with publish.writing(folder.DatasetFolder(sys.argv[1])) as staging:
    print(staging.scratch.run, flush=True); os._exit(0)"""
    run = run_python(code, folder.root).stdout.strip()
    assert bucket.keys("out/staging") == [f"out/staging/{run}.lease"]
    with publish.writing(folder) as first:
        assert not scratch.local_folder(run).exists()
        monkeypatch.setattr(lease, "SECONDS", 1e-9)  # as if it had died long ago on another host
        monkeypatch.setattr(threading.Thread, "run", lambda _: None)
        time.sleep(1)
        with publish.writing(folder), pytest.raises(shardsmith.DatasetError, match=r"took .* over"):
            first.check_lease()


def test_ranges_are_joined_and_a_rank_fetches_its_share(large):
    local, bucket = large
    shards = DatasetFolder(local).manifest().splits["train"]
    bucket.order()
    assert ids(f"{bucket.url}/out", shuffle=False) == list(range(80_000))
    assert sum(sizes := fetched(bucket.order())) == shards.bytes
    assert len(sizes) <= 2 * len(shards.shards)
    assert ids(f"{bucket.url}/out", rank=1, world_size=4) == ids(local, rank=1, world_size=4)
    assert sum(fetched(bucket.order())) < shards.bytes / 4 + 2 * (256 << 10)


def test_a_cache_spares_the_second_epoch_and_heals_itself(large, tmp_path):
    local, bucket = large
    loader = reader.Loader(f"{bucket.url}/out", batch_size=4096, cache_dir=tmp_path)
    list(loader)
    assert fetched(bucket.order())
    list(pickle.loads(pickle.dumps(loader)))
    assert not fetched(bucket.order())
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.write(b"junk")
    assert ids(f"{bucket.url}/out", cache_dir=tmp_path) == ids(local)
    assert set(fetched(bucket.order())) == {PAGE}


def test_a_cache_forgets_a_shard_that_came_damaged(large, bucket, tmp_path):
    bucket.mirror(large[0], "out")
    key = bucket.keys("out/shards")[0]
    sound = bucket.get(key)
    bucket.put({key: sound[:99] + b"?" + sound[100:]})
    with pytest.raises(shardsmith.DatasetError, match=re.escape(key)):
        ids(f"{bucket.url}/out", cache_dir=tmp_path, shuffle=False, shuffle_bytes=1)
    bucket.put({key: sound})
    assert len(ids(f"{bucket.url}/out", cache_dir=tmp_path)) == 80_000


def test_processes_share_a_cache_within_its_limit(tmp_path):
    code = """import random, sys, types, os
from shardsmith.store.cache import PageCache
cache, data = PageCache(sys.argv[1], 1_000_000), [random.Random(i).randbytes(700_000) for i in range(5)]
for _ in range(300):
    i, start = random.randrange(5), random.randrange(600_000)
    file = types.SimpleNamespace(hash=f"{i:032x}", bytes=700_000)
    assert cache.read(file, start, start + 100_000, lambda a, b: data[i][a:b]) == data[i][start : start + 100_000]"""
    (tmp_path / "theirs.txt").write_text("mine")
    processes = [subprocess.Popen([sys.executable, "-c", code, tmp_path]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert 100_000 < sum(512 * path.stat().st_blocks for path in tmp_path.glob("0*")) <= 1_000_000
    assert (tmp_path / "theirs.txt").read_text() == "mine"


@given(st.lists(st.tuples(st.integers(0, 5 * PAGE), st.integers(0, 2 * PAGE)), max_size=8), st.integers(1, 9))
def test_a_cache_returns_what_the_file_holds(tmp_path_factory, reads, pages):
    data = np.random.default_rng(0).bytes(5 * PAGE + 77)
    file = File(path=f"shards/{'0' * 32}.tfrecord", bytes=len(data), hash="0" * 32)
    cache = PageCache(str(tmp_path_factory.mktemp("cache")), pages * PAGE)
    for start, size in reads:
        end = min(start + size, len(data))
        assert cache.read(file, start, end, lambda a, b: data[a:b]) == data[start:end]


def test_an_object_reads_and_seeks_like_a_file(bucket, tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "a").write_bytes(random.bytes(400_000))
    bucket.mirror(tmp_path, "raw")
    with (tmp_path / "a").open("rb") as ours, object_store.ObjectReader(f"{bucket.url}/raw/a") as theirs:
        for _ in range(60):
            whence = random.choice([os.SEEK_SET, os.SEEK_CUR, os.SEEK_CUR, os.SEEK_END])
            offset, size = (int(10 ** random.uniform(0, 5.5)) for _ in range(2))
            place = (-offset if whence == os.SEEK_END else offset - 1, whence)
            assert (theirs.seek(*place), theirs.read(size)) == (ours.seek(*place), ours.read(size))


def test_head_takes_the_url_of_one_file(bucket, convert):
    bucket.put({"one.tfrecord": Path(convert("a\n7\n").data.files()[0]).read_bytes()})
    assert run_cli("head", f"{bucket.url}/one.tfrecord", "--json").stdout == '{"a": 7}\n'


def test_workers_follow_an_endpoint_that_is_set_after_they_started(bucket, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("n\n0\n1\n2\n3\n")
    source = shardsmith.Table(tmp_path / "a.csv")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:9")
        shardsmith.convert(source, tmp_path / "local", workers=2, stall_timeout=600)
    shardsmith.convert(source, bucket.url, workers=2, stall_timeout=600)
    assert sorted(reader.open(bucket.url).read()["n"].to_pylist()) == [0, 1, 2, 3]
