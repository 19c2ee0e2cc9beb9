"""What an object store's listing may not hide, and two writers that compete for its lease."""

import pytest

import shardsmith
from shardsmith import filesystems
from shardsmith.filesystems import object_store
from shardsmith.filesystems.object_store import ObjectStore
from shardsmith.store import lease, publish
from shardsmith.store.folder import DatasetFolder

store = ObjectStore()

ENTRIES = ["raw", "raw/**/*.csv", "raw/*/t.csv"]


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_failed_listing_is_not_taken_for_inputs_that_are_gone(bucket, tmp_path, entry):
    bucket.put({"raw/a/t.csv": "n\n1\n"})
    (tmp_path / "t.csv").write_text("n\n2\n")

    def night(url):
        source = shardsmith.Table([f"{url}/{entry}", tmp_path / "t.csv"])
        return shardsmith.convert(source, tmp_path / "out", on_missing="drop")

    assert night(bucket.url).records == {"train": 2}
    for kind, message in (("denied", "refused"), ("slow down", "failed 8 times"), ("no bucket", "No such bucket")):
        bucket.order(faults={"query": "prefix=", "kinds": [kind]})
        with pytest.raises(shardsmith.Error, match=message):
            night(bucket.url)
    bucket.order()
    with pytest.raises(shardsmith.Error, match="No such bucket"):
        night("s3://another-bucket")
    store.delete(f"{bucket.url}/raw/a/t.csv")
    assert night(bucket.url).records == {"train": 1}


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_object_does_not_hide_a_folder_of_its_name(bucket, build, entry):
    bucket.put({"raw": "", "raw/a": "", "raw/b": "marker", "raw/a/_temporary/t.csv": "n\n9\n"})
    bucket.put({f"raw/{name}/t.csv": f"n\n{n}\n" for n, name in enumerate("abc")})
    assert build(shardsmith.Table(f"{bucket.url}/{entry}")).columns == {"n": [0, 1, 2]}


def test_a_delta_table_in_a_store(bucket, build):
    log = '{"remove": {"path": "d/a%20b.csv"}}\n{"add": {"path": "d/c.csv"}}'
    bucket.put({"t/_delta_log/0.json": log, "t/d/a b.csv": "n\n1\n", "t/d/c.csv": "n\n2\n"})
    for entry in ("t", "t/d", "t/*/*.csv", "t/d/c.csv"):
        with pytest.raises(shardsmith.DataError, match=r"is a Delta table.*--allow table-format"):
            build(shardsmith.Table(f"{bucket.url}/{entry}"))


def test_more_bytes_than_were_asked_for_are_an_error(bucket):
    bucket.put({"a": "0123456789"})
    with filesystems.open(f"{bucket.url}/a") as file:
        bucket.order(faults={"kinds": ["whole"]})
        with pytest.raises(shardsmith.Error, match="failed 8 times"):
            file.fetch(5, 3)
    bucket.order()


def later(monkeypatch, seconds):
    """Moves the store's clock forward for what is written from now on, and returns the paths that are."""
    written, write, entry = set(), ObjectStore.write, object_store._path_info
    monkeypatch.setattr(ObjectStore, "write", lambda self, url, data: written.add(url) or write(self, url, data))

    def moved(info):
        found = entry(info)
        return found._replace(mtime_ns=found.mtime_ns + seconds * 10**9 * (f"s3://{info.path}" in written))

    monkeypatch.setattr(object_store, "_path_info", moved)


@pytest.mark.parametrize(("step", "error"), [("write", shardsmith.DatasetError), ("move", FileNotFoundError)])
def test_a_writer_that_stalls_cannot_overwrite_the_one_that_took_over(bucket, monkeypatch, step, error):
    folder, real = DatasetFolder(f"{bucket.url}/out"), getattr(ObjectStore, step)
    target = f"{folder.root}/manifest.json"

    def stalled(*arguments):
        if step == "write" and not arguments[1].endswith(".lease"):
            return real(*arguments)
        monkeypatch.setattr(ObjectStore, step, real)
        later(monkeypatch, lease.SECONDS)
        with publish.writing(folder) as second:
            second.replace(target, b"second")
        return getattr(ObjectStore, step)(*arguments)

    with publish.writing(folder) as first:
        monkeypatch.setattr(ObjectStore, step, stalled)
        with pytest.raises(error):
            first.replace(target, b"first")
    assert bucket.get("out/manifest.json") == b"second"
