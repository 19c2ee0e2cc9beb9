"""What a scheduler sees: `--json` when a command fails, and `--quiet`."""

import json

import pytest
from click.testing import CliRunner

from helpers import numbered_csv, run_cli
from shardsmith.cli.main import shardsmith as command


def test_a_failed_check_is_one_object(tmp_path):
    (tmp_path / "in.csv").write_text("name,price\n" + "".join(f"n{i},{i}\n" for i in range(30)) + "Total,435\n")
    done = run_cli("convert", "table", "in.csv", "-o", "out", "--json", "--quiet", cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["check"], found["checks"]) == (1, "total-row", ["total-row"])
    assert done.stderr == f"Error: {found['error']}\n"


def test_a_limit_that_is_not_met_is_named(tmp_path):
    numbered_csv(tmp_path / "in.csv", 20)
    done = run_cli("convert", "table", "in.csv", "-o", "out", "--check", "min_records=21", "--json", cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["check"], found["checks"]) == (1, "min_records", ["min_records"])
    assert found["error"].endswith("min_records is 21, but there are 20 records.")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["convert", "table", "in.csv", "--no-such-flag"], 2, "--no-such-flag"),
        (["gc", "out", "--keep-versions", "0"], 2, "--keep-versions"),
        (["inspect", "out"], 1, "out"),
    ],
)
def test_other_failures_have_no_check(tmp_path, arguments, status, words):
    done = run_cli(*arguments, "--json", cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["check"]) == (status, None)
    assert words in found["error"]


def test_quiet_prints_only_errors(tmp_path):
    numbered_csv(tmp_path / "in.csv", 20)
    for words in ("convert table in.csv -o out --quiet", "-q verify out", "files out --quiet", "inspect out --quiet"):
        done = run_cli(*words.split(), cwd=tmp_path)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert json.loads(run_cli("compact", "out", "--quiet", "--json", cwd=tmp_path).stdout)["published"] is False

    shard = next((tmp_path / "out").rglob("*.tfrecord"))
    shard.write_bytes(shard.read_bytes()[:-1])
    done = run_cli("verify", "out", "--quiet", "--json", cwd=tmp_path)
    assert done.returncode == 1
    assert shard.name in done.stderr
    assert json.loads(done.stdout)["error"] in done.stderr


def test_json_has_absolute_paths(tmp_path, monkeypatch):
    def printed(words):
        return CliRunner().invoke(command, words.split(), catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    numbered_csv(tmp_path / "in.csv", 20)
    for words in ("convert table in.csv -o out", "compact out --layout packed", "rollback out", "plan out"):
        assert json.loads(printed(f"{words} --json"))["path"] == str(tmp_path / "out")
    exported = json.loads(printed("export out copy --format dali --json"))
    assert (exported["dataset"], exported["path"]) == (str(tmp_path / "out"), str(tmp_path / "copy"))
    adopted = json.loads(printed("adopt train=copy -o adopted --json"))
    assert adopted["path"] == str(tmp_path / "adopted")
