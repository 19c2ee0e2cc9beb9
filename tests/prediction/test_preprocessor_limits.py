"""What a preprocessor accepts beyond the dataset's own values, and what stops it."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardsmith
from helpers import run_python, write_files
from shardsmith import DataError, Preprocessor, reader

RELEASED = Path(__file__).parents[1] / "released"


def test_a_missing_number_needs_a_fill_in_the_loader(convert, tmp_path):
    path = convert("x,n,site\n0.5,1,a\n", vocab="site").path
    Preprocessor(reader.Loader(path)).save(tmp_path / "saved")
    prepare, row = Preprocessor.load(tmp_path / "saved"), {"x": 1.5, "n": 2, "site": None}
    assert prepare(row)["site"].tolist() == [0]
    new = write_files(tmp_path, {"new.csv": "x,n,site\n1,1,a\n1,,a\n"}) / "new.csv"
    for given, place in (([row, row | {"n": None}], r"row 2 \(index 1\)"), (new, "new.csv:3")):
        with pytest.raises(DataError, match=place + r': column "n" is missing.* reader.Loader\(..., fill=0\)'):
            prepare(given)
    assert Preprocessor(reader.Loader(path, fill=-1))(new)["n"].tolist() == [1, -1]


def test_a_preprocessor_of_format_1_keeps_its_0_and_its_lengths(tmp_path):
    prepare = Preprocessor.load(RELEASED / "preprocessor-1" / "table")
    row = {"id": None, "price": 1, "city": "a", "word": "a", "user": "a", "tags": "a", "day": None}
    prepare.save(tmp_path / "again")
    for each in (prepare, Preprocessor.load(tmp_path / "again")):
        assert (each(row)["id"].tolist(), each(row)["day"].tolist()) == ([0], [0])
        with pytest.raises(DataError, match="has 3 items, and the model takes at most 2"):
            each(row | {"tags": "a|b|c"})


def test_padding_must_not_equal_a_real_value(convert):
    columns = {"varying": [[1, 2, 3], [4]], "even": [[0, 1], [2, 3]]}
    path, row = convert(pa.table(columns)).path, {"varying": [1, 2], "even": [1, 1]}
    prepare = Preprocessor(reader.Loader(path))
    assert prepare([row, row | {"varying": [0, 0, 1]}, row | {"varying": None}])["varying"][1:].tolist() == [
        [0, 0, 1],
        [0, 0, 0],
    ]
    for name, value in (("varying", [1, 0]), ("even", [1])):
        with pytest.raises(DataError, match=f'row 2 .* "{name}" would be padded with 0'):
            prepare([row, row | {name: value}])
        assert Preprocessor(reader.Loader(path, fill=-1))(row | {name: value})[name][0, -1] == -1


@pytest.mark.parametrize("view", [None, reader.Fill(mask=True), reader.Log(mask=True), reader.Quantiles(2)], ids=str)
def test_a_list_of_varying_length_can_grow(convert, view):
    path = convert(pa.table({"x": [[1, 2], [3]], "pair": [[1, 2], [3, 4]], "capped": [[1, 2], [3]]})).path
    loader = reader.Loader(path, views={"capped": reader.Fill(length=2)} | ({"x": view} if view else {}))
    shapes = {name: each.shape[1] for name, each in loader.keras_inputs().items()}
    assert shapes == {"pair": 2, "capped": 2} | {name: None for name in shapes if name.startswith("x")}
    prepare = Preprocessor(loader)
    rows = [{"x": [1] * length, "pair": [1, 2], "capped": [1] * length} for length in (1, 2, 5, 1, 1)]
    assert {name: each.shape for name, each in prepare(rows).items()} == {
        n: (5, size or 5) for n, size in shapes.items()
    }
    np.testing.assert_equal(prepare(rows)["x"][:2, :2], prepare(rows[:2])["x"])
    assert [features["x"].shape[1] for features, _ in prepare.batches(shardsmith.Table(rows), 2)] == [2, 5, 2]
    with pytest.raises(DataError, match='"pair" has 3 items, and the model takes at most 2'):
        prepare(rows[0] | {"pair": [1, 2, 3]})


def test_sequences_and_sparse_rows_can_grow(build, tmp_path):
    files = {"raw/a/1.txt": "1 2", "raw/b/2.txt": "3", "new.txt": "1 2 3 1", "t.svm": "1 1:1\n0 1:1 2:1\n"}
    write_files(tmp_path, files | {"new.svm": "1 0:1 1:1 2:1\n"})
    loader = reader.Loader(build(shardsmith.Tokens(tmp_path / "raw")).path)
    assert loader.keras_inputs()["tokens"].shape == (None, None)
    assert Preprocessor(loader)(tmp_path / "new.txt")["tokens"].tolist() == [[1, 2, 3, 1]]
    loader = reader.Loader(build(shardsmith.Sparse(tmp_path / "t.svm")).path, views={"features": reader.Padded()})
    assert {each.shape for each in loader.keras_inputs().values()} == {(None, None)}
    assert Preprocessor(loader)(tmp_path / "new.svm")["features"].tolist() == [[0, 1, 2]]


def test_a_list_that_would_fill_the_memory_is_refused(convert):
    prepare = Preprocessor(reader.Loader(convert(pa.table({"x": [[1, 2], [3]]})).path))
    with pytest.raises(DataError, match=r"row 1000 .* 400,000 items, so its batch would take 3.2 GB"):
        prepare(pa.table({"x": [[1]] * 999 + [[1] * 400_000]}))


def test_input_without_records_is_an_error(build, convert, tmp_path):
    texts = "".join(json.dumps({"_id": f"d{i}", "text": "red shoes"}) + "\n" for i in range(3))
    write_files(tmp_path, {"texts.jsonl": texts, "r.txt": "d0 0 d1 1\nd0 0 d2 0\n", "empty.csv": "x\n"})
    pairs = shardsmith.Pairs(tmp_path / "r.txt", queries=tmp_path / "texts.jsonl", documents=tmp_path / "texts.jsonl")
    for path, new in ((build(pairs).path, "texts.jsonl"), (convert("x\n1\n").path, "empty.csv")):
        with pytest.raises(DataError, match="no records to predict on"):
            list(Preprocessor(reader.Loader(path)).batches(tmp_path / new))


def test_a_doubt_stops_new_input_unless_its_check_is_allowed(build, tmp_path):
    write_files(tmp_path, {"raw/1.csv": "x\n1\n", "new/day1.csv": "x\n2\n", "new/day2.xlsx": "?"})
    loader = reader.Loader(build(shardsmith.Table(tmp_path / "raw")).path)
    for call in (Preprocessor(loader), lambda path: list(Preprocessor(loader).batches(path))):
        with pytest.raises(DataError, match=r'pass allow=\["skipped-input"\]'):
            call(tmp_path / "new")
    Preprocessor(loader).save(tmp_path / "saved")
    allowing = reader.Loader(build(shardsmith.Table(tmp_path / "new"), allow="skipped-input").path)
    for prepare in (
        Preprocessor(loader, allow=["skipped-input"]),
        Preprocessor.load(tmp_path / "saved", allow="skipped-input"),
        Preprocessor(allowing),
    ):
        assert prepare(tmp_path / "new")["x"].tolist() == [2]


def test_doubts_that_arise_only_while_reading_stop_it_too(convert, tmp_path):
    prepare = Preprocessor(reader.Loader(convert("shop,sales\na|b,1\nb,5\n", multi={"shop": "|"}).path))
    files = {"lists.csv": "shop,sales\n[a|b],1\n[c],2\n", "delta/a.csv": "shop,sales\na,1\n"}
    write_files(tmp_path, files | {"delta/_delta_log/00000000000000000000.json": "{}"})
    for name, check in (("lists.csv", "list-brackets"), ("delta", "table-format")):
        with pytest.raises(DataError, match=f'allow=."{check}"'):
            next(prepare.batches(tmp_path / name))


def test_sources_that_are_read_differently(build, tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.csv", "b.csv"], "x\n-1\n2\n"))

    def loader(split):
        sources = [shardsmith.Table(tmp_path / "a.csv", null="-1"), shardsmith.Table(tmp_path / "b.csv", split=split)]
        return reader.Loader(build(sources).path, fill=9)

    assert Preprocessor(loader("val"))({"x": "-1"})["x"].tolist() == [9]
    with pytest.raises(DataError, match=r'sources of train differ in null.*allow=\["sources-differ"\]'):
        Preprocessor(loader(None))
    assert Preprocessor(loader(None), allow=["sources-differ"])({"x": "-1"})["x"].tolist() == [9]


FORK = """
import os, signal, sys
import shardsmith
from shardsmith import reader
prepare = shardsmith.Preprocessor(reader.Loader(sys.argv[1]))
for source in (sys.argv[2], shardsmith.Table({"x": i} for i in range(9))):
    batches = prepare.batches(source, 4)
    next(batches)
    if not (child := os.fork()):
        signal.alarm(100)
    else:
        os.waitpid(child, 0)
    try:
        print([value for features, _ in batches for value in features["x"].tolist()], flush=True)
    except shardsmith.UsageError as error:
        print(error, flush=True)
    if not child:
        os._exit(0)
"""


def test_batches_continue_in_a_forked_child(convert, tmp_path):
    files = {f"new/{i:02}.csv": f"x\n{2 * i}\n{2 * i + 1}\n" for i in range(30)}
    done = run_python(FORK, convert("x\n1\n").path, write_files(tmp_path, files) / "new")
    child, parent, refusal, rest = done.stdout.splitlines()
    assert (child, parent, rest) == (str([*range(4, 60)]), str([*range(4, 60)]), str([*range(4, 9)]))
    assert "before the process forked" in refusal
