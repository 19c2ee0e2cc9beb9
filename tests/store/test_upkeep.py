"""Versions, `gc`, `compact`, `rollback` and `verify`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import shardsmith
from helpers import files_in, numbered_csv, run_cli, write_files
from pictures import painted
from shardsmith import DatasetError, Table, reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.store import publish
from shardsmith.store.folder import DatasetFolder


def cli(*arguments):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def out(tmp_path):
    """Three versions of one file, of which each replaced all the records."""
    for night in range(3):
        shardsmith.convert(
            Table(numbered_csv(tmp_path / "in.csv", 9000 + night, night)), tmp_path / "out", shard_size="200kB"
        )
    return tmp_path / "out"


def age(out, days):
    for path in out.rglob("*"):
        os.utime(path, (path.stat().st_mtime - days * 86_400,) * 2)


def versions(out):
    return {each["version"]: each["records"] for each in json.loads(cli("inspect", out, "--json").stdout)["versions"]}


def test_a_version_stays_for_seven_days_after_it_is_replaced(out):
    age(out, 30)
    os.utime(out / "versions/3.json")
    assert ("Would delete 1 version" in cli("gc", out, "--dry-run").stdout, len(versions(out))) == (True, 3)
    cli("gc", out, "--keep-versions", 3)
    assert versions(out) == {1: 9000, 2: 9001, 3: 9002}
    cli("gc", out)
    assert (versions(out), len(reader.open(out, version=2).read())) == ({2: 9001, 3: 9002}, 9001)
    with pytest.raises(DatasetError, match="has no version 1"):
        reader.open(out, version=1)
    age(out, 7.1)
    cli("gc", out)
    assert {name for name in files_in(out) if "/" in name and "current" not in name} == {
        "versions/3.json",
        *(file.path for file in DatasetFolder(out).manifest().files()),
    }


def test_training_reads_its_epoch_through_a_new_version_and_gc(out):
    age(out, 100)
    batches = iter(reader.load(out, batch_size=100, shuffle_bytes="50kB"))
    seen = next(batches)["id"].numpy().tolist()
    shardsmith.convert(Table(numbered_csv(out.parent / "in.csv", 5000, 50_000)), out, shard_size="200kB")
    assert "Deleted 2 versions" in cli("gc", out).stdout
    assert sorted(seen + [i for batch in batches for i in batch["id"].numpy().tolist()]) == list(range(2, 9004))


def test_rolling_back_makes_a_new_version(out):
    assert "version 4, a return to version 2" in cli("rollback", out).stdout
    cli("rollback", out, "--to", 1)
    assert versions(out) == {1: 9000, 2: 9001, 3: 9002, 4: 9001, 5: 9000}
    assert "return to version 1" in cli("inspect", out).stdout
    assert [str(link.resolve()) for link in sorted((out / "current").iterdir())] == reader.open(out, version=1).files()


@pytest.mark.parametrize(
    "path", ["../secret", "shards/../../secret", "ABSOLUTE", "notes.txt", f"shards/{'a' * 32}.tfrecord"]
)
@pytest.mark.parametrize("where", ["versions/1.json", "manifest.json"])
def test_nothing_of_others_is_touched_whatever_a_manifest_says(out, path, where):
    names = [
        "../secret",
        "notes.txt",
        "shards/mine.tfrecord",
        f"shards/{'a' * 32}.tfrecord",
        "staging/mine",
        "versions/notes.json",
    ]
    write_files(out, dict.fromkeys(names, "precious"))
    (link := out / f"index/{'b' * 32}.arrow").symlink_to(out.parent / "secret")
    manifest = json.loads((out / where).read_text())
    manifest["splits"]["train"]["shards"][0].update(
        path=str(out.parent / "secret") if path == "ABSOLUTE" else path, hash="a" * 32, bytes=8
    )
    (out / where).write_text(json.dumps(manifest))
    for arguments in (
        ["verify", out, "--repair"],
        ["gc", out, "--keep-days", 0],
        ["convert", "table", out.parent / "in.csv", "-o", out, "--rebuild"],
        ["gc", out, "--keep-days", 0],
    ):
        CliRunner().invoke(command, [*map(str, arguments)])
        assert [(out / name).read_text() for name in names] + [link.read_text()] == ["precious"] * 7


def test_a_linked_folder_is_not_written_through(out):
    (out / "shards").rename(out.parent / "elsewhere")
    (out / "shards").symlink_to(out.parent / "elsewhere")
    before = files_in(out.parent / "elsewhere")
    with pytest.raises(DatasetError, match="shards is a link"):
        cli("gc", out, "--keep-days", 0)
    assert files_in(out.parent / "elsewhere") == before


@pytest.mark.parametrize("name", ["gc", "compact", "rollback"])
def test_a_second_writer_is_refused(out, name):
    with publish.writing(DatasetFolder(out)), pytest.raises(DatasetError, match="another run is writing"):
        cli(name, out)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_verify_names_each_fault_and_repair_rewrites_only_those(out):
    assert cli("verify", out).stdout == "Version 3 is sound: 9,002 records.\n"
    before, (first, second, third, *others) = files_in(out), DatasetFolder(out).manifest().splits["train"].shards
    flip(out / first.path, -1)
    os.truncate(out / second.path, 100)
    (out / third.index.path).unlink()
    done = cli("verify", out, "--json")
    assert (done.exit_code, list(json.loads(done.stdout)["damaged"])) == (
        1,
        [first.path, second.path, third.index.path],
    )
    assert f"{first.path} is damaged: record {first.records - 1:,} fails its checksum" in done.stderr
    inodes = [(out / shard.path).stat().st_ino for shard in (third, *others)]
    assert (cli("verify", out, "--repair").exit_code, files_in(out)) == (0, before)
    assert [(out / shard.path).stat().st_ino for shard in (third, *others)] == inodes

    flip(out / first.path, 50)
    numbered_csv(out.parent / "in.csv", 9002, 7)
    done = cli("verify", out, "--repair")
    assert (done.exit_code, "Could not repair" in done.stderr) == (1, True)


@pytest.mark.parametrize("at", [3, 30, 900, -2])
def test_a_long_record_is_verified_and_repaired(tmp_path, at):
    raw = write_files(tmp_path / "raw", {f"c/v/{i}.jpg": painted(i) for i in range(3)})
    out = shardsmith.convert(shardsmith.Frames(raw), tmp_path / "out").path
    before = files_in(out)
    flip(Path(reader.open(out).files()[0]), at)
    done = cli("verify", out, "--repair")
    assert ("record 0 fails its checksum" in done.stderr, done.exit_code, files_in(out)) == (True, 0, before)


def test_the_nightly_script(tmp_path):
    write_files(
        tmp_path, {"r.toml": 'checks = { min_new_records = 1 }\n[[sources]]\npaths = "raw"\n', "raw/0.csv": "a\n0\n"}
    )
    assert run_cli("run", "r.toml", "-o", "out", cwd=tmp_path).returncode == 0
    write_files(tmp_path, {"raw/1.csv": "a\n1\n"})
    environment = os.environ | {"SHARDSMITH": str(Path(sys.executable).parent / "shardsmith"), "KEEP_DAYS": "0"}
    script = [Path(__file__).parents[2] / "scripts/nightly", "r.toml", "out"]
    good, stale = (
        subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True) for _ in range(2)
    )
    assert (good.returncode, json.loads(good.stdout)["records"], stale.returncode) == (0, {"train": 2}, 1)
    assert (versions(tmp_path / "out"), len(os.listdir(tmp_path / "out/shards"))) == ({3: 2}, 1)
