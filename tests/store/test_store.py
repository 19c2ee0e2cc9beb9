import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import shardsmith
from helpers import files_in, numbered_csv
from shardsmith import DatasetError, UsageError, reader
from shardsmith.filesystems.direct_writer import DirectWriter
from shardsmith.store import publish
from shardsmith.store.folder import DatasetFolder


@pytest.fixture
def source(tmp_path):
    return shardsmith.Table(numbered_csv(tmp_path / "in.csv", 3000), label="word")


@pytest.mark.parametrize("size", [0, 100, 4 << 20, (75 << 20) + 13])
def test_direct_writes_keep_every_byte(tmp_path, size):
    data = np.random.default_rng(0).bytes(size)
    writer = DirectWriter(tmp_path / "file")
    for at in range(0, size, 1_234_567):
        writer.write(data[at : at + 1_234_567])
    writer.close()
    assert (tmp_path / "file").read_bytes() == data


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "shards/mine.tfrecord", "staging/x", "current/y"])
@pytest.mark.parametrize("rebuild", [False, True])
def test_someone_elses_folder_is_left_alone(tmp_path, source, name, rebuild):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(UsageError, match="did not write"):
        shardsmith.convert(source, tmp_path / "out", rebuild=rebuild)
    assert files_in(tmp_path / "out") == {name: b"{}"}


def test_someone_elses_files_inside_a_dataset_survive(tmp_path, source):
    out = shardsmith.convert(source, tmp_path / "out").path
    theirs = dict.fromkeys(
        ["a.txt", "shards/b.tfrecord", "staging/c.partial", "current/train-00000-of-00009.tfrecord"], b"mine"
    )
    for name, data in theirs.items():
        (out / name).write_bytes(data)
    (out / "current" / "link").symlink_to("../a.txt")
    shardsmith.convert(source, out, rebuild=True, shard_size="50kB")
    assert theirs.items() <= files_in(out).items()
    assert (out / "current" / "link").is_symlink()


def test_current_links_follow_the_version_and_a_dataset_can_move(tmp_path, source):
    shardsmith.convert(source, tmp_path / "out")
    shardsmith.convert(source, tmp_path / "out", rebuild=True, shard_size="50kB")
    out = Path(shutil.move(tmp_path / "out", tmp_path / "moved"))
    files = reader.open(out).files()
    links = sorted((out / "current").iterdir())
    assert [link.name for link in links] == [f"train-{i:05d}-of-{len(files):05d}.tfrecord" for i in range(len(files))]
    assert [str(link.resolve()) for link in links] == files
    assert all(Path(file).stat().st_size <= 50_000 for file in files)
    assert reader.open(out).read().equals(reader.open(out, version=1).read())


def test_a_second_writer_is_refused(tmp_path, source):
    with publish.writing(DatasetFolder(tmp_path / "out")), pytest.raises(DatasetError, match="another run"):
        shardsmith.convert(source, tmp_path / "out")
    assert shardsmith.convert(source, tmp_path / "out").version == 1


def test_the_manifest_follows_its_json_schema(tmp_path, source):
    manifest = json.loads((shardsmith.convert(source, tmp_path / "out").path / "manifest.json").read_text())
    schema = json.loads((Path(__file__).parents[2] / "schemas" / "manifest.schema.json").read_text())
    assert list(jsonschema.Draft202012Validator(schema).iter_errors(manifest)) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 3', '"format_version": 4', "format version 4.*Upgrade"),
        ('"shards/', '"../shards/', "damaged at splits.train.shards.0.path"),
        ('"records": 3000', '"records": 2999', "disagree"),
        ("{", "[", "not valid JSON"),
        ('"shardsmith"', '"other"', "not a Shardsmith manifest"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, source, old, new, message):
    path = shardsmith.convert(source, tmp_path / "out").path / "manifest.json"
    for copy in (path, path.parent / "versions/1.json"):
        copy.write_text(copy.read_text().replace(old, new))
    with pytest.raises(DatasetError, match=message):
        reader.open(path.parent).read()
