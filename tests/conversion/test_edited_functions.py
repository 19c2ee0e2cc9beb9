"""Old code makes no new records, and new code does not pass under the old version."""

import functools
import importlib
import os
import sys

import pytest
from joblib.externals import loky

import shardsmith
from helpers import write_files
from shardsmith import DataError, Files, Table, reader
from shardsmith.conversion.planning.function_digests import text_of

READ = "def read(path):\n    return {'x': %s}\n"
SCALE = (
    "import pyarrow.compute as pc\ndef read(batch):\n    return batch.set_column(0, 'x', pc.multiply(batch[0], %s))\n"
)
SOURCES = {
    "files": (READ, lambda read, version: Files("raw", read=read, version=version)),
    "table": (SCALE, lambda read, version: Table("raw", function=read, function_version=version)),
}


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(write_files(tmp_path, {"raw/1.csv": "x\n1\n"}))
    yield
    for name in ("edited", "edited_helper"):
        sys.modules.pop(name, None)


def load(text, name="edited"):
    with open(f"{name}.py", "w") as file:
        file.write(text)
    importlib.invalidate_caches()
    return importlib.reload(importlib.import_module(name))


def stored(source, out="out", **options):
    return reader.open(shardsmith.convert(source, out, **{"workers": 1} | options).path).read()["x"].to_pylist()


@pytest.mark.parametrize("by_name", [False, True], ids=["object", "name"])
@pytest.mark.parametrize("kind", SOURCES)
def test_an_edit_under_the_same_version_stops_even_without_new_input(kind, by_name):
    def source(factor, version="1"):
        module = load(SOURCES[kind][0] % factor)
        return SOURCES[kind][1]("edited:read" if by_name else module.read, version)

    assert stored(source(1)) == [1]
    for options in ({}, {"dry_run": True}, {"out": "other", "schema_from": "out"}):
        with pytest.raises(DataError, match=r'"read" in edited.py differs .* still "1".*--allow function-changed'):
            stored(source(2), **options)
    assert stored(source(2, "2"), rebuild=kind == "table") == [2]
    assert stored(source(3, "2"), rebuild=True) == [3]
    assert shardsmith.convert(source("+3", "2"), "out", allow=["function-changed"]).tasks_run == 0
    assert not shardsmith.convert(source("+3", "2"), "out").published


def test_a_second_function_is_no_change(tmp_path):
    module = load(READ % 1 + READ.replace("read", "other") % 2)
    stored(first := Files("raw", read=module.read, version="1"))
    second = Files(write_files(tmp_path / "more", {"2.csv": ""}), read=module.other, version="1")
    assert sorted(stored([first, second])) == [1, 2]


def test_a_function_without_source_is_not_checked_and_does_not_erase_the_digest():
    stored(Files("raw", read=load(READ % 1).read, version="1"))
    assert stored(Files("raw", read=eval("lambda path: {'x': 2}"), version="1")) == [1]
    with pytest.raises(DataError, match="function-changed"):
        stored(Files("raw", read=load(READ % 3).read, version="1"))


def test_a_module_that_was_edited_and_not_reloaded_stops(tmp_path):
    read = load(READ % 1).read
    write_files(tmp_path, {"edited.py": "# A comment moves the lines.\n\n" + READ % 1})
    assert stored(Files("raw", read=read, version="1")) == [1]
    write_files(tmp_path, {"edited.py": READ % 22})
    with pytest.raises(DataError, match=r"was edited after Python loaded .* Reload"):
        stored(Files("raw", read=read, version="2"))


def test_the_finished_work_of_a_failed_run_is_not_used_after_an_edit():
    with pytest.raises(DataError, match="a check failed"):
        stored(Files("raw", read=load(READ % 1).read, version="1"), checks={"min_records": 5})
    assert stored(Files("raw", read=load(READ % 2).read, version="1")) == [2]


@pytest.mark.parametrize("imports", ["import edited_helper\n%s", "%s    import edited_helper\n"], ids=["top", "inside"])
def test_a_named_function_gets_its_edited_helper(tmp_path, monkeypatch, imports):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write_files(tmp_path, {"edited.py": imports % "def read(path):\n" + "    return {'x': edited_helper.X}\n"})
    for version in (1, 2):
        write_files(tmp_path, {"edited_helper.py": f"X = {version}"})
        assert stored(Files("raw", read="edited:read", version=version)) == [version]


def test_workers_are_new_for_a_function_and_reused_without_one(tmp_path):
    write_files(tmp_path, {"raw/2.csv": "x\n" + "1\n" * 9000})
    options = {"workers": 2, "shard_size": "70kB"}
    for version in (1, 2):
        load(f"X = {version}", "edited_helper")
        read = load("from edited_helper import X\n" + READ % "X").read
        assert stored(Files("raw", read=read, version=version), **options) == [version] * 2
    workers = []
    for out in ("first", "second"):
        stored(Table("raw"), out, **options)
        workers.append(set(loky.reusable_executor._executor._processes))
    assert workers[0] == workers[1] != set()


PLAIN = "def read(path, n=2):\n    def inner():\n        return f'{path:>{n}}'\n    return {'x': inner() * (n + 1)}\n"


def test_a_digest_is_the_same_in_every_version_of_python():
    assert text_of(load(PLAIN).read).digest == "55a394a2df0661967911257fbdf10c5b"


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("def read", "import os\n\n\n# Reads.\ndef read", True),
        ("):\n    def", '):\n    """Reads."""\n\n    def', True),
        ("inner():\n", "inner():  # why\n        'Pads.'\n", True),
        ("{'x': inner() * (n + 1)}", '{\n        u"x": (inner())\n        * (n + 0x1),\n    }', True),
        ("n + 1", "n - 1", False),
        ("n + 1", "n + 1.0", False),
        ("n=2", "n=3", False),
        (":>", ":<", False),
        ("'x'", "'y'", False),
    ],
)
def test_only_the_syntax_tree_counts(old, new, is_same):
    before, after = (text_of(load(text).read) for text in (PLAIN, PLAIN.replace(old, new)))
    assert (before.digest == after.digest, after.is_loaded) == (is_same, True)


CALLABLES = """import functools
class Reader:
    def __call__(self, path): return 1 + %(n)s
    def read(self, path): return 2 + %(n)s
class Other:
    def read(self, path): return 0
@functools.cache
def cached(path): return 3 + %(n)s
def scaled(path, factor): return 4 + %(n)s
constant, edited = lambda path: 5, lambda path: [(lambda: 6)() + %(n)s]
every = [Reader(), Reader().read, cached, functools.partial(scaled, factor=2), edited, constant, Other().read]
"""


def test_every_kind_of_callable_has_the_digest_of_its_own_code():
    before, after = ([text_of(each).digest for each in load(CALLABLES % {"n": n}).every] for n in (1, 2))
    assert [old != new for old, new in zip(before, after, strict=True)] == [True] * 5 + [False] * 2
    assert [text_of(each) for each in (os.stat, dict, functools.partial(len))] == [None] * 3
