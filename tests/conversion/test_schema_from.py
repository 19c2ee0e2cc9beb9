"""`--schema-from` gives new files the treatment that the original's files had."""

import json

import numpy as np
import pytest

import shardsmith
from helpers import write_files
from pictures import painted
from shardsmith import Frames, Smali, Sparse, Table, Tokens, UsageError, reader
from shardsmith.conversion.planning import schema_from
from shardsmith.conversion.published import PublishedVersion
from shardsmith.options.kinds import KINDS
from shardsmith.options.recipe import Recipe
from shardsmith.store.folder import DatasetFolder

# Each option of each kind is in one of these three. The first has a value for those that shape a record.
SHAPING = {
    "table": {
        "label": "y",
        "types": {"a": "text"},
        "exclude": ("b",),
        "null": ("-",),
        "decimal": ",",
        "date_order": "dmy",
        "multi": {"c": "|"},
        "keep_brackets": True,
        "partitions": True,
        "label_map": {"a": "b"},
        "vocab": ("d",),
        "shared_vocab": {"g": ("g", "h")},
        "min_count": 2,
        "top_k": 3,
        "tokenizer": "hf:some/name",
        "tokenize": ("f",),
        "hash": {"e": 4},
        "cross": {"d,e": 5},
        "lags": {"y": 2},
        "min_lags": 1,
        "horizon": 2,
        "series": "d",
        "time": "t",
    },
    "tokens": {"label": "n", "extract": {"n": "a"}, "vocab_size": 9, "min_count": 2, "drop": ("0",), "format": "words"},
    "smali": {"label": "n", "extract": {"n": "a"}, "exclude": ("androidx",)},
    "sparse": {"label": "y", "width": 9, "padding": 0, "weights": True},
    "pairs": {"label": "y", "tokenizer": "words", "vocab_size": 9, "min_count": 2},
    "frames": {"label": "n", "extract": {"n": "a"}, "short_side": 16, "fps": 2.0, "images": "img_*", "flow": True},
    "arrays": {"label": "y", "types": {"a": "float32"}, "exclude": ("b",)},
    "files": {"label": "y", "types": {"a": "float32"}, "exclude": ("b",), "version": "1"},
    "images": {"label": "n", "extract": {"n": "a"}, "short_side": 16},
}
SYNTAX = {"format", "encoding", "header", "columns", "delimiter", "quotes", "skip_rows"}
SYNTAX |= {"backslash_escapes", "row_names", "list_format", "sheet", "name_column", "annotated_on"}
for name in ("tokens", "smali", "frames", "images", "files"):
    SHAPING[name]["exclude_columns"] = ("notes",)
for name in ("frames", "images"):
    SHAPING[name]["pixels"] = "raw"
TEXT = {"tokenizer": "hf:some/name", "class_folders": False}  # for token files, which then take no vocabulary options
NOT_STORED = {"kind", "split", "frame", "matrix", "targets", "function", "function_version"}
NOT_STORED |= {"arrays", "read"}


@pytest.mark.parametrize(("kind", "options"), [*((kind, SHAPING[kind]) for kind in KINDS), ("tokens", TEXT)])
def test_every_option_that_shapes_a_record_is_taken_over(kind, options, tmp_path):
    model, covered = KINDS[kind], SHAPING[kind] | (TEXT if kind == "tokens" else {})
    assert set(model.model_fields) - SYNTAX - NOT_STORED - set(model.path_options) <= set(covered)

    paths = {"paths": "raw"} | ({"queries": "q", "documents": "d"} if kind == "pairs" else {})
    paths |= {"read": print, "version": "1"} if kind == "files" else {}
    write_files(tmp_path, {"a.csv": "a\n1\n"})
    manifest = DatasetFolder(shardsmith.convert(Table(tmp_path / "a.csv"), tmp_path / "out").path).manifest()
    stored = json.loads(json.dumps({"sources": [model(**paths | options).with_paths(str)]}))
    donor = PublishedVersion(DatasetFolder(tmp_path / "out"), manifest.model_copy(update={"recipe": stored}))
    recipe = schema_from.with_options(Recipe(sources=[model(**paths)], output="new"), donor, [])
    assert {name: getattr(recipe.sources[0], name) for name in options} == options


def _npy(path):
    path.parent.mkdir()
    np.save(path, np.array([[3, 0, 0], [1, 2, 0]]))


SMALI = ".class L{};\n.method f()V\n{}\n.end method\n"
CASES = {
    "table": (Table, {"a.csv": "id,city\n1,-\n2,x\n"}, {"exclude": "id", "null": "-"}),
    "tokens": (Tokens, {"c/a.csv": "5,0,7"}, {"drop": 0}),
    "smali": (
        Smali,
        {"c/app/smali/A.smali": SMALI.format("A", "nop"), "c/app/smali/x/B.smali": SMALI.format("x/B", "return-void")},
        {"exclude": "x"},
    ),
    "frames": (Frames, {"c/v/1.jpg": painted(1)}, {"short_side": 8}),
    "sparse": (Sparse, None, {"padding": 0}),
}


@pytest.mark.parametrize("kind", CASES)
def test_the_same_files_give_the_same_records(kind, tmp_path):
    source, files, options = CASES[kind]
    write_files(tmp_path / "raw", files) if files else _npy(tmp_path / "raw/x.npy")
    first = shardsmith.convert(source(tmp_path / "raw", **options), tmp_path / "first").path
    second = shardsmith.convert(source(tmp_path / "raw"), tmp_path / "second", schema_from=first).path
    assert reader.open(second).read() == reader.open(first).read()


def test_new_files_may_lack_an_excluded_column_and_exclude_their_own(tmp_path):
    write_files(tmp_path, {"old.csv": "id;a\n1;2\n", "new.csv": "a,note\n3,x\n"})
    first = shardsmith.convert(Table(tmp_path / "old.csv", exclude="id", delimiter=";"), tmp_path / "first").path
    summary = shardsmith.convert(Table(tmp_path / "new.csv", exclude="note"), tmp_path / "second", schema_from=first)
    assert reader.open(summary.path).read().to_pydict() == {"a": [3]}
    assert any('--delimiter set to ";"' in note for note in summary.notes)


def test_sources_that_differ_leave_the_choice_to_the_user(tmp_path):
    write_files(tmp_path, dict.fromkeys(("a.csv", "b.csv"), "w\n-\nx\n"))
    first = shardsmith.convert(
        [Table(tmp_path / "a.csv", null="-"), Table(tmp_path / "b.csv")], tmp_path / "first"
    ).path
    with pytest.raises(UsageError, match=r"differ in null.*--null"):
        shardsmith.convert(Table(tmp_path / "a.csv"), tmp_path / "second", schema_from=first)


@pytest.mark.parametrize("split", ["train", "test"])
def test_standardize_uses_the_statistics_of_the_original(tmp_path, split):
    def standardized(path):
        [batch] = reader.Loader(path, split, views={"x": reader.Standardize()}, training=False)
        return batch["x"].tolist()

    write_files(tmp_path, {"old.csv": "x\n0\n10\n", "new/1.csv": "x\n15\n25\n"})
    first = shardsmith.convert(Table(tmp_path / "old.csv"), tmp_path / "first").path
    source = Table(tmp_path / "new", split=split)
    second = shardsmith.convert(source, tmp_path / "second", schema_from=first).path
    third = shardsmith.convert(source, tmp_path / "third", schema_from=second).path
    assert standardized(second) == standardized(third) == [2, 4]
    assert not shardsmith.convert(source, second, schema_from=first).published

    write_files(tmp_path, {"old.csv": "x\n5\n25\n", "new/2.csv": "x\n5\n"})
    shardsmith.convert(source, second)
    assert standardized(second) == [2, 4, 0]
    shardsmith.convert(Table(tmp_path / "old.csv"), first, refit=True)
    assert (shardsmith.convert(source, second, schema_from=first).tasks_run, standardized(second)) == (0, [0, 1, -1])


def test_samples_without_labels_keep_the_order_of_their_files(tmp_path):
    old = write_files(tmp_path / "old", {f"{'ab'[i % 2]}/{i}.txt": f"{i},12" for i in range(12)})
    new = write_files(tmp_path / "new", {f"{i}.txt": f"{i},12" for i in range(12)})
    shardsmith.convert(Tokens(old), tmp_path / "a", workers=1)
    shardsmith.convert(Tokens(new), tmp_path / "b", schema_from=tmp_path / "a", workers=1)
    assert next(iter(reader.Loader(tmp_path / "b")))["tokens"][:, 0].tolist() == list(range(12))
