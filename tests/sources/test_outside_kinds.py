"""Kinds of input from other packages, installed through real entry points."""

import datetime as dt
import gzip
import importlib
import json
import os
import sys

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import shardsmith
from helpers import files_in, run_cli, run_python, write_files
from outside_kinds import FASTA, PAGE, fasta, install
from shardsmith import DataError, UsageError, reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.conversion import recipe_file
from shardsmith.options.recipe import Recipe

ARROW = """
import dataclasses
from typing import Annotated

import pyarrow as pa
import shardsmith


class IpcKind(shardsmith.Kind):
    extensions = (".arrow",)

    def list_inputs(self, finder):
        return [pair for pair in super().list_inputs(finder) if "draft" not in pair[0].path]

    def cut(self, input, source, scan):
        [whole] = super().cut(input, source, scan)
        if not source.step:
            return [whole]
        with whole.open() as file:
            rows = len(pa.ipc.open_file(file).read_all())
        return whole.divide([*range(0, rows, source.step), rows])

    def read(self, piece, reader):
        if not piece.input.size:
            reader.reject("it is empty")
            return
        with piece.open() as file:
            table = pa.ipc.open_file(file).read_all()
        yield from table[piece.start : piece.end or None].to_batches(max_chunksize=3)


class SlicesKind(IpcKind):
    step = 4

    def cut(self, input, source, scan):
        [whole] = super().cut(input, source, scan)
        starts = range(0, 12, self.step)
        return [dataclasses.replace(whole, start=at, end=at + self.step, estimated_bytes=30_000) for at in starts]


class Ipc(shardsmith.ColumnSource):
    implementation = IpcKind
    kind: str = "ipc"
    step: Annotated[int, shardsmith.Flag("N")] = 0


class Slices(Ipc):
    implementation = SlicesKind
    kind: str = "slices"
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which this process and its children see."""
    folder = install(tmp_path / "site", "fasta_kind", FASTA, fasta="Fasta")
    install(folder, "ipc_kind", ARROW, ipc="Ipc", slices="Slices")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])))
    monkeypatch.chdir(tmp_path)
    yield folder
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def cli(*arguments):
    done = CliRunner().invoke(command, list(map(str, arguments)))
    return done.output + str(done.exception if isinstance(done.exception, shardsmith.Error) else "")


def names(path):
    data = reader.open(path)
    return sorted(int(name[1:]) for split in data.splits for name in data.read(split)["name"].to_pylist())


def write_ipc(path, table):
    path.parent.mkdir(exist_ok=True)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


def ipc(*arguments, **options):
    return importlib.import_module("ipc_kind").Ipc(*arguments, **options)


def test_the_kind_on_the_contributing_page_converts_rejects_and_updates(site, tmp_path):
    assert len(FASTA.splitlines()) < 60
    assert 'fasta = "fasta_kind:Fasta"' in PAGE
    files = {"1.fasta": fasta(range(4000)), "2.fa.gz": gzip.compress(fasta(range(4000, 8000)).encode()), "x.md": "?"}
    raw = write_files(tmp_path / "raw", files | {"3.fa": ">P9000 family0\nMKA\n>P1 family1\nM\n"})
    options = "--label family --split train=0.8,val=0.2 --shard-size 70kB --min-length 2 --max-bad 1 --workers 2"
    done = run_cli("convert", "fasta", "raw", "-o", "out", *options.split(), "--save-recipe", "r.toml", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["tasks_run"] > 1
    data = reader.open("out")
    assert names("out") == [*range(8000), 9000]
    assert 1400 < len(data.read("val")) < 1800
    types = {name: feature.describe() for name, feature in data.features.items()}
    assert types == {"name": "text", "family": "class", "letters": "text", "length": "int64"}
    assert data.vocabulary("family") == ["family0", "family1", "family2"]
    for row in data.read("val").to_pylist():
        n = int(row["name"][1:])
        assert (row["family"], row["letters"], row["length"]) == (n % 3, "MK" + "A" * (n % 7 + 1), n % 7 + 3)
    [reject] = data.rejects().to_pylist()
    assert (os.path.basename(reject["file"]), reject["line"], reject["value"]) == ("3.fa", 3, "M")
    assert not any(b"fasta_kind" in content or b"Fasta" in content for content in files_in(tmp_path / "out").values())

    def night():
        return json.JSONDecoder().raw_decode(cli("run", "r.toml", "--json", "--workers", 1))[0]

    os.utime(raw / "1.fasta", (1, 1))
    assert night()["tasks_run"] == 0
    write_files(raw, {"4.fa": fasta([9001])})
    assert (night()["tasks_run"], names("out")) == (1, [*range(8000), 9000, 9001])
    write_files(raw, {"4.fa": fasta([9002])})
    assert (night()["tasks_run"], names("out")[-2:]) == (1, [9000, 9002])
    assert "min_length was 2 and is now 3" in cli("convert", "fasta", "raw", "-o", "out", "--min-length", 3)

    write_files(tmp_path, {"new.fa": fasta([2, 5])})
    cli("convert", "fasta", "new.fa", "-o", "new", "--schema-from", "out")
    assert reader.open("new").read()["family"].to_pylist() == [2, 2]


def test_it_has_help_and_recipe_keys(site, tmp_path):
    assert "fasta   Sequences from FASTA files." in cli("convert", "--help")
    assert all(words in cli("convert", "fasta", "-h") for words in ("--min-length N", "fewer letters", "--type"))
    write_files(tmp_path, {"r.toml": 'output = "o"\n[[sources]]\nkind = "fasta"\npaths = "a"\nmin_lenght = 2\n'})
    with pytest.raises(UsageError, match='Did you mean "min_length"'):
        recipe_file.load(tmp_path / "r.toml")
    jsonschema.validate({"output": "o", "sources": [{"kind": "fasta", "paths": "a"}]}, Recipe.model_json_schema())


def test_without_its_kind_a_dataset_reads_and_verifies_and_an_update_names_the_kind(site, tmp_path):
    write_files(tmp_path, {"a.fa": fasta(range(5))})
    cli("convert", "fasta", "a.fa", "-o", "out", "--save-recipe", "r.toml")
    sys.path.remove(str(site))
    del sys.modules["fasta_kind"]
    assert names("out") == [0, 1, 2, 3, 4]
    for name in ("verify", "inspect", "head", "compact", "gc"):
        assert CliRunner().invoke(command, [name, "out"]).exit_code == 0, name
    assert 'there is no kind "fasta"' in cli("run", "r.toml")
    for arguments in (["run", "r.toml"], ["convert", "fasta", "a.fa", "-o", "out"]):
        assert all(words in cli(*arguments) for words in ('"fasta"', "install the package"))
    assert "is a dataset of kind fasta" in cli("convert", "table", "a.fa", "-o", "out")


@pytest.mark.parametrize(
    ("code", "kinds", "message"),
    [
        ("import no_such_module", {"odd": "Odd"}, 'package "other" cannot be loaded (ModuleNotFoundError'),
        ("Odd = 3", {"odd": "Odd"}, "other:Odd must be a shardsmith.ColumnSource"),
        ("raise SystemExit(3)", {"odd": "Odd"}, "cannot be loaded (SystemExit: 3)"),
        (FASTA.replace("(shardsmith.Kind)", ""), {"odd": "Fasta"}, "must be a subclass of shardsmith.Kind"),
        (FASTA, {"odd": "Fasta"}, 'must have the default "odd"'),
        (FASTA, {"fasta": "Fasta"}, 'packages "fasta_kind", "other" each register the kind "fasta"'),
        (FASTA.replace('"fasta"', '"odd"').replace("min_length", "seed"), {"odd": "Fasta"}, '"--seed", "seed"'),
    ],
    ids=["import", "not a source", "exit", "not a kind", "name", "twice", "flag"],
)
def test_a_broken_or_clashing_kind_is_explained_and_harms_no_other(site, tmp_path, code, kinds, message):
    install(site, "other", code, **kinds)
    importlib.invalidate_caches()
    assert message in cli("convert", *kinds, "a", "-o", "out")
    assert all(words in cli("convert", "--help") for words in ("cannot be loaded", "ipc", "table"))
    write_ipc(tmp_path / "a.arrow", pa.table({"name": ["P7"]}))
    cli("convert", "ipc", "a.arrow", "-o", "out")
    assert names("out") == [7]


def test_a_built_in_kind_keeps_its_name(site, tmp_path):
    install(site, "other", "raise SystemExit", table="Table")
    importlib.invalidate_caches()
    assert 'Ignored the kind "table" of "other"' in cli("convert", "--help")
    write_files(tmp_path, {"a.csv": "name,n\nP3,1\n"})
    cli("convert", "table", "a.csv", "-o", "out")
    assert names("out") == [3]


def test_entry_points_are_searched_only_when_needed_and_converting_stays_light(site, tmp_path):
    write_files(tmp_path, {"a.csv": "name,n\nP3,1\n"})
    write_ipc(tmp_path / "a.arrow", pa.table({"name": ["P7"], "x": [[1.5]]}))
    code = """
import sys
from shardsmith.options import kinds
from shardsmith.cli.main import shardsmith as command
def run(words): command.main(words.split(), standalone_mode=False)
search, kinds.installed = kinds.installed, None
run("--help"), run("convert table --help"), run("convert table a.csv -o table")
kinds.installed = search
run("convert ipc a.arrow -o ipc")
print({"pandas", "tensorflow", "fasta_kind"} & set(sys.modules))
"""
    done = run_python(code)
    assert (done.stdout.splitlines()[-1:], done.stderr) == (["set()"], "")


@pytest.mark.parametrize("step", [0, 4])
def test_columns_get_the_types_and_values_that_they_would_from_parquet(site, tmp_path, build, step):
    rows = range(11)
    table = pa.table(
        {
            "small": pa.array([None if i % 4 == 1 else i for i in rows], pa.int8()),
            "wide": [i * 1e9 + 0.5 for i in rows],
            "flag": [None if i == 5 else i % 3 == 0 for i in rows],
            "day": [dt.date(2024, 1, i + 1) for i in rows],
            "a/b": pa.array([f"é{i}" * i for i in rows], pa.large_string()),
            "raw": [bytes([200] * i) for i in rows],
            "words": [None if i == 7 else [f"w{k}" for k in range(i % 3)] for i in rows],
            "numbers": [[k / 2 for k in range(i % 4)] for i in rows],
            "point": [{"x": i, "y": str(i)} for i in rows],
            "y": pa.array(["cat", "dog"] * 5 + ["ant"]).dictionary_encode(),
            "nested": [[[i]] for i in rows],
        }
    )
    write_ipc(tmp_path / "raw" / "a.arrow", table)
    write_ipc(tmp_path / "raw" / "draft.arrow", table)
    pq.write_table(table, tmp_path / "a.parquet")
    options = {"label": "y", "exclude": "nested", "types": {"small": "float32"}}
    ours, theirs = build(ipc("raw", step=step, **options)), build(shardsmith.Table("a.parquet", **options))
    assert (ours.types, ours.columns) == (theirs.types, theirs.columns)
    assert ours.columns["point.x"] == list(rows)
    assert 'Renamed "a/b" to "a_b"' in ours.notes
    write_ipc(tmp_path / "raw" / "b.arrow", table[:2])
    os.utime(tmp_path / "raw" / "a.arrow", (1, 1))
    assert shardsmith.convert(ipc("raw", step=step, **options), ours.path).records == {"train": 13}
    with pytest.raises(DataError, match=r'a.arrow: column "nested" holds .* --exclude'):
        build(ipc("raw"))
    with pytest.raises(UsageError, match='--label: there is no column "z"'):
        build(ipc("raw", label="z", exclude="nested"))


def test_pieces_without_digests_are_updated_like_any_others(site, tmp_path, monkeypatch):
    module, numbers = importlib.import_module("ipc_kind"), {}

    def night(**firsts):
        for name, first in firsts.items():
            numbers[name] = range(first, first + 12)
            write_ipc(tmp_path / "raw" / f"{name}.arrow", pa.table({"n": numbers[name]}))
        done = shardsmith.convert(module.Slices("raw"), "out", shard_size=70_000)
        assert reader.open("out").read()["n"].to_pylist() == [n for name in sorted(numbers) for n in numbers[name]]
        assert not any("moved" in note for note in done.notes)
        return done.tasks_run

    assert night(a=0, b=100) == 3  # two pieces fit into a task, so the second task has a part of each file
    assert night(c=200) == 2
    assert night(a=0) == 0  # only touched
    assert night(a=50) == 2
    monkeypatch.setattr(module.SlicesKind, "step", 6)  # a new release of the kind cuts its files elsewhere
    night(a=70)


def test_types_are_corrected_by_late_rows_and_then_frozen(site, tmp_path):
    raw = tmp_path / "raw"
    write_ipc(raw / "1.arrow", pa.table({"n": [1] * 9, "x": [0.5] * 8 + [1e9 + 0.5], "y": ["a"] * 8 + ["b"]}))
    shardsmith.convert(ipc(raw, label="y"), "out")
    assert reader.open("out").read().to_pylist()[-1] == {"n": 1, "x": 1e9 + 0.5, "y": 1}
    late = {"n": [2, 2.5, 3, 4], "x": [1] * 4, "y": ["a", "a", "c", "b"], "z": [None, None, None, 7]}
    write_ipc(raw / "2.arrow", pa.table(late))
    (raw / "3.arrow").touch()
    with pytest.raises(DataError, match=r'2.arrow:2: column "n" expects a whole number.* --type n=float64 --rebuild'):
        shardsmith.convert(ipc(raw, label="y"), "out")
    assert shardsmith.convert(ipc(raw, label="y"), "out", max_bad=4).records == {"train": 10}
    rejects = [(row["line"], row["column"]) for row in reader.open("out").rejects().to_pylist()]
    assert rejects == [(2, "n"), (3, "y"), (4, "z"), (0, None)]
    done = shardsmith.convert(ipc(raw, label="y", types="n=float64"), "out", max_bad=1, rebuild=True)
    assert done.records == {"train": 13}


def test_a_failure_in_the_kinds_code_names_the_file_and_publishes_nothing(site, tmp_path):
    write_files(tmp_path, {"a.arrow": "not Arrow"})
    with pytest.raises(DataError, match=r'a.arrow: the kind "ipc" failed to read it \(ArrowInvalid'):
        shardsmith.convert(ipc("a.arrow"), "out")
    assert not (tmp_path / "out" / "manifest.json").exists()
