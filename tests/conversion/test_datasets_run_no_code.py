"""A dataset is data: no command imports a module that its manifest names."""

import contextlib
import json
import os
import sys
import typing
from collections.abc import Callable

import pytest

import shardsmith
from helpers import write_files
from shardsmith import Files, Table, reader
from shardsmith.options.functions import without_functions
from shardsmith.options.kinds import BUILT_IN

HOOK = """import shardsmith
open("ran", "w").close()
def run(value): return value
"""
COMMANDS = {
    "repair": lambda source: shardsmith.verify("out", repair=True),
    "schema-from": lambda source: shardsmith.convert(source, "new", schema_from="out", workers=1),
    "update": lambda source: shardsmith.convert(source, "out", rebuild=True, workers=1),
    "compact": lambda source: shardsmith.compact("out", layout="packed", workers=1),
    "report": lambda source: shardsmith.report("out", "report.html"),
    "export": lambda source: shardsmith.export("out", "exported", "tfds"),
}
EDITS = {
    "function": lambda sources: sources[0].update(function="hook:run", function_version="1"),
    "function alone": lambda sources: sources[0].update(function="hook:run"),
    "read": lambda sources: sources[0].update(kind="files", read="hook:run", version="1"),
    "second source": lambda sources: sources.append(sources[0] | {"function": "hook:run"}),
    "kind as a path": lambda sources: sources[0].update(kind="hook:run"),
    "installed kind": lambda sources: sources[0].update(kind="hooked"),
    "second kind": lambda sources: sources.append(sources[0] | {"kind": "hooked"}),
}


@pytest.fixture(autouse=True)
def _hook(tmp_path, monkeypatch):
    package = {"METADATA": "Name: hook\nVersion: 1\n", "entry_points.txt": "[shardsmith.kinds]\nhooked = hook:run\n"}
    write_files(tmp_path / "hook-1.dist-info", package)
    monkeypatch.chdir(write_files(tmp_path, {"hook.py": HOOK, "a.csv": "n\n1\n2\n"}))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])


def edit_manifest(tmp_path, edit):
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    edit(manifest["recipe"]["sources"])
    write_files(tmp_path / "out", dict.fromkeys(["manifest.json", "versions/1.json"], json.dumps(manifest)))


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_imports_what_a_manifest_names(tmp_path, command, edit):
    shardsmith.convert(Table("a.csv"), "out", workers=1)
    if command == "repair":
        os.remove(reader.open("out").files()[0])
    edit_manifest(tmp_path, EDITS[edit])
    with contextlib.suppress(shardsmith.Error):
        COMMANDS[command](Files("a.csv", read=lambda _: {"n": 1}, version="1") if edit == "read" else Table("a.csv"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("edit", ["function", "function alone", "read", "kind as a path"])
def test_a_preprocessor_takes_no_function_from_a_manifest(tmp_path, edit):
    shardsmith.convert(Table("a.csv"), "out", workers=1)
    edit_manifest(tmp_path, EDITS[edit])
    with contextlib.suppress(shardsmith.Error):
        shardsmith.Preprocessor(reader.Loader("out"))({"n": 1})
    assert not (tmp_path / "ran").exists()


def test_the_same_name_does_run_when_the_user_gives_it(tmp_path):
    Table("a.csv", function="hook:run", function_version="1")
    assert (tmp_path / "ran").exists()


def test_every_option_that_takes_a_function_is_removed_from_stored_options():
    fields = [item for model in BUILT_IN.values() for item in model.model_fields.items()]
    names = {name for name, field in fields if Callable in map(typing.get_origin, typing.get_args(field.annotation))}
    assert names
    assert without_functions(dict.fromkeys([*names, "label"], "hook:run")) == {"label": "hook:run"}
