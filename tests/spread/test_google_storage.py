import gzip
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import shardsmith
from helpers import files_in, numbered_csv
from shardsmith import filesystems, reader
from shardsmith.conversion.repair import repair
from shardsmith.filesystems import object_store
from shardsmith.store import history
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools import verify
from spread.kinds import SOURCES, shard_names, write_inputs

store = object_store.ObjectStore()


@pytest.fixture(scope="module", autouse=True)
def emulator():
    command = [sys.executable, Path(__file__).with_name("gcs_server.py")]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{int(server.stdout.readline())}")
        patch.setattr(object_store, "PAUSES", (0.001,) * 7)
        yield


@pytest.fixture(scope="module")
def raw(emulator, tmp_path_factory):
    """As after `gcloud storage cp`, no folder has an object of its own."""
    folder = write_inputs(tmp_path_factory.mktemp("raw"))
    for name, data in files_in(folder).items():
        store.write(f"gs://bucket/raw/{name}", data)
    return folder


@pytest.mark.parametrize("kind", SOURCES)
def test_the_store_gives_the_shards_that_a_disk_does(kind, raw, tmp_path):
    local = shardsmith.convert(SOURCES[kind](raw), tmp_path / "local")
    remote = shardsmith.convert(SOURCES[kind]("gs://bucket/raw"), tmp_path / "remote")
    assert shard_names(remote.path) == shard_names(local.path)


def test_a_folder_that_holds_only_folders_is_not_taken_for_empty(raw):
    with pytest.raises(shardsmith.UsageError, match="did not write"):
        shardsmith.convert(SOURCES["svm"](raw), "gs://bucket/raw/frames")


def test_nights_repair_and_reading(tmp_path):
    out, source = "gs://bucket/out", shardsmith.Table(f"{tmp_path}/*.csv")
    numbered_csv(tmp_path / "a.csv", 10)
    assert shardsmith.convert(source, out).published
    assert not shardsmith.convert(source, out).published
    numbered_csv(tmp_path / "a.csv", 20)
    assert shardsmith.convert(source, out).version == 2

    folder = DatasetFolder(out)
    (shard,) = folder.manifest().splits["train"].shards
    running = reader.Loader(out, shuffle=False)
    assert len(list(running)) == 1
    store.write(folder.locate(shard), bytes(shard.bytes))
    assert repair(folder, verify.problems(folder, folder.manifest())) == [shard]
    assert history.collect(folder, 0, 1).versions == (1,)
    assert list(filesystems.listing(f"{out}/shards")) == [folder.locate(shard)]
    for (batch,) in (running, reader.Loader(out, shuffle=False, cache_dir=tmp_path / "cache")):
        assert batch["id"].tolist() == list(range(20))


def test_an_open_object_holds_no_connection():
    """The reader keeps thousands open."""
    for size in (0, 1, 100_000, 300_000):
        store.write("gs://bucket/object", data := os.urandom(size))
        before = psutil.Process().num_fds()
        opened = [object_store.ObjectReader("gs://bucket/object") for _ in range(12)]
        assert psutil.Process().num_fds() < before + 12
        assert opened[0].readall() == data


def test_a_download_that_fails_as_the_object_is_opened_is_tried_again():
    store.write("gs://bucket/flaky", data := os.urandom(300_000))
    assert [filesystems.read("gs://bucket/flaky") for _ in range(3)] == [data] * 3


def test_the_server_needs_no_scheme(raw, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", os.environ["STORAGE_EMULATOR_HOST"].removeprefix("http://"))
    assert filesystems.read("gs://bucket/raw/labels.csv") == (raw / "labels.csv").read_bytes()


@pytest.mark.parametrize("rows", [3000, 60_000])
def test_an_object_that_is_decompressed_while_it_is_served_is_never_cut(tmp_path, rows):
    data = gzip.compress(numbered_csv(tmp_path / "a.csv", rows).read_bytes())
    for name, message in (("encoded", "Content-Encoding: gzip.*--clear-content-encoding"), ("unmarked", "sent more")):
        store.write(url := f"gs://bucket/{name}.csv", data)
        for source in (shardsmith.Table(url), shardsmith.Tokens(url, format="words")):
            with pytest.raises(shardsmith.Error, match=message):
                shardsmith.convert(source, tmp_path / "out", max_bad=5)


def test_only_a_listing_that_succeeds_shows_that_inputs_are_gone(tmp_path):
    for name, data in {"nights": b"", "nights/a": b"", "nights/a/t.csv": b"n\n1\n"}.items():
        store.write(f"gs://bucket/{name}", data)
    (tmp_path / "t.csv").write_text("n\n2\n")

    def night(url):
        return shardsmith.convert(shardsmith.Table([url, tmp_path / "t.csv"]), tmp_path / "out", on_missing="drop")

    assert night("gs://bucket/nights").records == {"train": 2}
    for url, message in (("gs://another/nights", "No such bucket"), ("gs://bucket/closed", "refused")):
        for entry in (url, f"{url}/*.csv", f"{url}/**/*.csv"):
            with pytest.raises(shardsmith.Error, match=message):
                night(entry)
    assert night("gs://bucket/elsewhere").records == {"train": 1}
