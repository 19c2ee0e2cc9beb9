"""Inputs that are rotated, compressed or rewritten between nights neither lose nor double their records."""

import bz2
import gzip
import shutil

import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError, Pairs, Sparse, Table, Tokens, reader


def rows(start, stop):
    return "n,y\n" + "".join(f"{i},{i % 2}\n" for i in range(start, stop))


@pytest.fixture
def night(tmp_path):
    """Makes the folder hold exactly these files, and converts it."""

    def run(files, source=Table, **options):
        for path in (raw := tmp_path / "raw").rglob("*.*"):
            path.unlink()
        run.summary = shardsmith.convert(source(write_files(raw, files)), tmp_path / "out", **options)
        run.notes = " ".join(run.summary.notes)
        table = reader.open(tmp_path / "out").read()
        return sorted(table["n"].to_pylist()) if source is Table else table

    return run


@pytest.mark.parametrize("on_missing", ["fail", "keep", "drop"])
@pytest.mark.parametrize("name", ["day1.csv.gz", "old/day1-2024.csv.gz"])
@pytest.mark.parametrize("added", [0, 50], ids=["unchanged", "grown"])
def test_a_file_that_is_compressed_is_stored_once(night, on_missing, name, added):
    night({"day1.csv": rows(0, 20_000)}, shard_size="200kB")  # which cuts the plain file into several pieces
    files = {name: gzip.compress(rows(0, 20_000 + added).encode())}
    assert night(files, on_missing=on_missing, shard_size="200kB") == list(range(20_000 + added))
    assert "Treated as moved" in night.notes


def test_the_other_kinds_follow_a_compressed_file_too(night, tmp_path):
    texts = write_files(tmp_path, {"texts": "a\t1\nb\t2\n"}) / "texts"
    for source, name, text in (
        (Tokens, "c/a.txt", "1 2"),
        (Sparse, "a.svm", "1 2:1\n"),
        (lambda raw: Pairs(raw, queries=texts, documents=texts), "a.txt", "a 0 b 1\n"),
    ):
        night({name: text}, source)
        assert len(night({name + ".bz2": bz2.compress(text.encode())}, source, on_missing="keep")) == 1
        shutil.rmtree(tmp_path / "out")


def test_a_file_beside_its_compressed_copy_is_refused(night):
    with pytest.raises(DataError, match=r"a.csv.gz is a compressed copy of .*a.csv"):
        night({"a.csv": rows(0, 5), "a.csv.gz": gzip.compress(rows(0, 5).encode())})
    assert night({"a.csv": rows(0, 5), "a.csv.gz": gzip.compress(rows(5, 9).encode())}) == list(range(9))


def test_a_kept_file_that_returns_in_another_format_stops_the_run(night):
    night({"a.csv": rows(0, 1)})
    with pytest.raises(DataError, match=r"a.jsonl may hold the kept records of .*a.csv .*--allow kept-twice"):
        night({"a.jsonl": '{"n": 0, "y": 0}\n'}, on_missing="keep")
    assert night({"a.jsonl": '{"n": 0, "y": 0}\n'}, on_missing="drop") == [0]


def test_a_date_in_place_of_an_extension_is_no_other_format(night):
    def logs(raw):
        return Table(raw / "log.*")

    night({"log.2024-01-01": rows(0, 5)}, logs)
    assert len(night({"log.2024-01-02": rows(5, 9)}, logs, on_missing="keep")) == 9


def test_a_rewritten_file_is_named_and_one_that_grew_is_not(night):
    night({"app.csv": rows(0, 100)})
    assert (night({"app.csv": rows(0, 150)}, on_missing="keep"), night.notes) == (list(range(150)), "")
    assert night({"app.csv": rows(150, 400)}, on_missing="keep") == list(range(150, 400))
    assert "app.csv" in night.notes
    assert "version 2 still has" in night.notes


def test_numbered_rotation_keeps_every_row_once(night):
    def logs(day):
        """The live log has half of its day. Two older ones stay, and the oldest is compressed."""
        files = {"app.csv": rows(100 * day, 100 * day + 50), "app-1.csv": rows(100 * day - 100, 100 * day)}
        return files | {"app-2.csv.gz": gzip.compress(rows(100 * day - 200, 100 * day - 100).encode())}

    night(logs(2))
    with pytest.raises(DataError, match=r"app-2.csv.gz is in version 1 .*overwritten"):
        night(logs(3))
    for day in (3, 4, 5):
        assert night(logs(day), on_missing="keep") == list(range(100 * day + 50))
        assert "are replaced" not in night.notes
    assert night(logs(5), on_missing="drop") == list(range(300, 550))


@pytest.mark.parametrize("words", [False, True], ids=["ids", "words"])
@pytest.mark.parametrize("length", [3, 40_000], ids=["short", "long"])
def test_kept_tokens_are_widened_when_ids_pass_a_byte(night, words, length):
    def text(ids):
        return " ".join(f"{'w' * words}{i}" for i in ids)

    before = night({"c/a.txt": text([7] * length), "c/b.txt": text([1, 2])}, Tokens).to_pylist()
    options = {"on_missing": "keep", "grow_vocab": True}
    after = night({"c/b.txt": text([1, 2]), "c/c.txt": text(range(400))}, Tokens, **options).to_pylist()
    assert [row for row in after if row["source"] != "c/c.txt"] == before
    assert len({token for row in after for token in row["tokens"]}) == 400
