"""Each command is a function that prints nothing, and returns what the command prints."""

import dataclasses
import inspect
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import shardsmith
from helpers import files_in, numbered_csv, run_python, write_files
from shardsmith import DatasetError, Table, UsageError, reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.options.recipe import DataOptions, Recipe


def cli(*words):
    return CliRunner().invoke(command, [*map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A folder with a recipe, and the dataset `out` in three versions of 100, 200 and 300 records."""
    root = write_files(tmp_path_factory.mktemp("functions"), {"r.toml": '[[sources]]\npaths = "raw"\nlabel = "label"'})
    (root / "raw").mkdir()
    for night in range(3):
        numbered_csv(root / f"raw/{night}.csv", 100, 100 * night)
        shardsmith.run(root / "r.toml", root / "out")
    shardsmith.export(root / "out", root / "records", "dali")
    return root


@pytest.fixture
def fresh(prepared, tmp_path, monkeypatch):
    """Moves into a new copy of that folder."""

    def move(name="copy"):
        monkeypatch.chdir(shutil.copytree(prepared, tmp_path / name, symlinks=True))

    return move


OUT = Path("out")
CALLS = {
    "run r.toml -o new": lambda: shardsmith.run(Path("r.toml"), Path("new")),
    "run r.toml -o new --dry-run": lambda: shardsmith.run("r.toml", "new", dry_run=True),
    "convert table raw -o new": lambda: shardsmith.convert(Table(Path("raw")), Path("new")),
    "verify out --version 2": lambda: shardsmith.verify(OUT, version=np.int64(2)),
    "gc out --keep-days 0 --keep-versions 2": lambda: shardsmith.gc(OUT, keep_days=0, keep_versions=2),
    "compact out --layout packed": lambda: shardsmith.compact(OUT, layout="packed"),
    "rollback out --to 1": lambda: shardsmith.rollback(OUT, to=1),
    "plan out --features id --view id=Fill(mask=True) --memory 1GB": lambda: shardsmith.plan(
        OUT, features=["id"], views={"id": reader.Fill(mask=True)}, memory=10**9
    ),
    "report out -o page.html": lambda: shardsmith.report(OUT, Path("page.html")),
    "export out tfds --format tfds": lambda: shardsmith.export(OUT, Path("tfds"), format="tfds"),
    "adopt records -o new --label label": lambda: shardsmith.adopt(Path("records"), Path("new"), label="label"),
}


@pytest.mark.parametrize("words", CALLS)
def test_a_function_prints_nothing_and_its_result_is_what_the_command_prints(fresh, capfd, words):
    fresh("one")
    printed = cli(*words.split()).stdout
    fresh("other")
    result = CALLS[words]()
    assert capfd.readouterr() == ("", "")
    assert re.sub(r"in [\d.]+ s", "", f"{result}\n") == re.sub(r"in [\d.]+ s", "", printed)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    names = [field.name for field in dataclasses.fields(result)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(result, names[0], None)
    documented = re.findall(r"^ +([\w, ]+): ", type(result).__doc__, re.MULTILINE)  # the manual refers to `help`
    assert set(names) == set(", ".join(documented).split(", "))


@pytest.mark.parametrize("name", ["run", "verify", "gc", "compact", "rollback", "plan", "report", "export", "adopt"])
def test_the_arguments_are_the_flags(name):
    flags = {each.name for each in command.commands[name].params} - {"as_json", "quiet"}
    assert set(inspect.signature(getattr(shardsmith, name)).parameters) - {"map"} == flags  # a function has no flag
    assert (name in shardsmith.__all__) == (name != "gc")


def test_convert_and_run_take_every_option_of_a_recipe():
    of_convert, of_run = (inspect.signature(each).parameters.keys() for each in (shardsmith.convert, shardsmith.run))
    assert Recipe.model_fields.keys() - of_convert == {"sources"}
    assert Recipe.model_fields.keys() - of_run == DataOptions.model_fields.keys()


@pytest.mark.parametrize(
    ("name", "option", "value", "message"),
    [
        ("verify", "version", 0, "expected 1 or more, got 0"),
        ("verify", "workers", -1, "expected 1 or more, got -1"),
        ("gc", "keep_days", -1, "expected 0 or more, got -1"),
        ("gc", "keep_versions", 0, "expected 1 or more, got 0"),
        ("rollback", "to", 2**50, "expected at most"),
        ("plan", "batch_size", 0, "expected 1 or more, got 0"),
        ("plan", "optimizer", "best", "expected one of"),
        ("plan", "sample", "lots", "expected a size"),
        ("plan", "features", "ids", 'there is no feature "ids". Did you mean "id"'),
    ],
)
def test_a_wrong_value_is_named_as_it_was_given(fresh, name, option, value, message):
    fresh()
    with pytest.raises(UsageError, match=f"^{option}: {message}"):
        getattr(shardsmith, name)("out", **{option: value})
    with pytest.raises(UsageError, match=f"^{(flag := '--' + option.replace('_', '-'))}: {message}"):
        cli(name, "out", f"{flag}={value}")


@pytest.mark.parametrize(
    "call",
    [
        lambda: shardsmith.verify(None),
        lambda: shardsmith.verify("out", version=1, repair=True),
        lambda: shardsmith.gc("", keep_days=0),
        lambda: shardsmith.gc("out", keep_days="0"),
        lambda: shardsmith.compact("out", layout="columns"),
        lambda: shardsmith.rollback("out", to=True),
        lambda: shardsmith.export("out", "new", format="TFRecord"),
        lambda: shardsmith.plan("out", views={"id": 3}),
        lambda: shardsmith.plan("out", views=["id=Fill()"]),
        lambda: shardsmith.plan("out", embedding={"id": 0.5}),
        lambda: shardsmith.report("out", "r.toml"),
        lambda: shardsmith.run("r.toml", "out", on_missing="ignore"),
        lambda: shardsmith.run({"sources": []}),
        lambda: shardsmith.adopt("records", "new", on_missing="keep"),
    ],
)
def test_a_wrong_argument_changes_nothing(fresh, call):
    fresh()
    before = files_in(Path())
    with pytest.raises(UsageError):
        call()
    assert files_in(Path()) == before


def test_verify_returns_the_damaged_files_and_repairs_them(fresh):
    fresh()
    shard = Path(reader.open("out").files()[0])
    os.truncate(shard, 10)
    found = shardsmith.verify("out")
    assert (bool(found), found.ok, list(found.damaged)) == (False, False, [f"shards/{shard.name}"])
    assert cli("verify", "out").stderr == f"{found}\n"
    done = shardsmith.verify("out", repair=True)
    assert (bool(done), done.damaged, done.repaired) == (True, {}, (f"shards/{shard.name}",))


def test_each_rollback_goes_further_back_until_there_is_no_earlier_version(fresh):
    fresh()
    steps = [shardsmith.rollback("out") for _ in range(2)]
    assert [(each.version, each.restored, each.records["train"]) for each in steps] == [(4, 2, 200), (5, 1, 100)]
    with pytest.raises(DatasetError, match=r"a return to version 1\. Version 1 is the first version.* --to 4"):
        shardsmith.rollback("out")
    assert shardsmith.rollback("out", to=4).records == {"train": 200}
    assert shardsmith.rollback("out", to=6).published is False
    shardsmith.gc("out", keep_days=0)
    with pytest.raises(DatasetError, match="No version before 4 is kept any more"):
        shardsmith.rollback("out")


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_the_top_level_help_imports_nothing_heavy(flag):
    code = """
import sys
from shardsmith.cli.main import shardsmith
shardsmith(sys.argv[1:], standalone_mode=False)
print({"pydantic", "numpy", "pyarrow", "numba"} & set(sys.modules))
"""
    *shown, imported = run_python(code, flag).stdout.splitlines()
    assert (imported, bool(shown)) == ("set()", True)
