"""The last row of a growing file waits while it has no line end."""

import gzip

import pytest

import shardsmith
from helpers import write_files
from shardsmith import Pairs, Sparse, Table, reader


def pairs(raw):
    texts = write_files(raw.parent, {"texts.tsv": "a\tred\nb\tblue\n"}) / "texts.tsv"
    return Pairs(raw, queries=texts, documents=texts)


# The file's name, its header, a row for a number, the source, and the feature that holds the number.
FORMATS = {
    "csv": ("a.csv", "y,n\n", "0,{}\n", Table, "n"),
    "crlf": ("a.tsv", "y\tn\r\n", "0\t{}\r\n", Table, "n"),
    "gzip": ("a.csv.gz", "y,n\n", "0,{}\n", Table, "n"),
    "utf-16": ("a.csv", "y,n\n", "0,{}\n", lambda path: Table(path, encoding="utf-16"), "n"),
    "jsonl": ("a.jsonl", "", '{{"n": {}}}\n', Table, "n"),
    "libsvm": ("a.svm", "", "{} 1:125\n", Sparse, "label"),
    "relations": ("a.txt", "", "a 0 b {}\n", pairs, "label"),
}


@pytest.fixture
def night(tmp_path):
    def run(data, name="a.csv", source=Table, feature="n", **options):
        if data is not None:
            write_files(tmp_path / "raw", {name: data})
        run.summary = shardsmith.convert(source(tmp_path / "raw"), tmp_path / "out", workers=1, **options)
        return reader.open(tmp_path / "out").read()[feature].to_pylist()

    return run


@pytest.mark.parametrize("form", FORMATS)
def test_a_half_written_row_waits_and_is_stored_when_it_is_whole(night, form):
    name, header, row, source, feature = FORMATS[form]

    def convert(numbers, missing=0):
        text = header + "".join(map(row.format, numbers))
        data = text[: len(text) - missing].encode("utf-16" if form == "utf-16" else "utf-8")
        return night(gzip.compress(data) if form == "gzip" else data, name, source, feature)

    convert([1250, 1300])
    assert (convert([1250, 1300, 1375, 1299], 4), night.summary.skipped) == ([1250, 1300, 1375], 1)
    assert f"{name}, which has no line end" in " ".join(night.summary.notes)
    assert (convert([1250, 1300, 1375, 1299]), night.summary.skipped) == ([1250, 1300, 1375, 1299], 0)


def test_the_next_run_stores_the_row_if_the_file_is_unchanged(night):
    night("y,n\n0,1\n")
    assert night("y,n\n0,1\n0,2") == night("y,n\n0,1\n0,25") == [1]
    assert (night(None), night.summary.skipped, night.summary.notes) == ([1, 25], 0, ())
    assert (night(None), night.summary.published) == ([1, 25], False)


@pytest.mark.parametrize(
    "texts",
    [["y,n\n0,1\n0,2"], ["y,n\n0,1", "y,n\n0,1\n0,2"], ["y,n\n0,7\n", "y,n\n0,1\n0,2"]],
    ids=["new", "never had one", "saved again"],
)
def test_a_file_that_is_saved_without_a_last_line_end_just_converts(night, texts):
    assert ([night(text) for text in texts][-1], night.summary.skipped) == ([1, 2], 0)


@pytest.mark.parametrize("half", [b'3,"one, tw', b'3,"one\n4,two\nthr', b"3,caf\xc3", b"3", b"Total,"])
def test_the_waiting_row_has_no_say_in_how_the_others_are_read(night, half):
    night(first := b'n,text\n1,"a, b"\n')
    assert night(first + b'2,"c\nd"\n' + half, feature="text") == ["a, b", "c\nd"]
    assert len(night.summary.notes) == 1


def test_a_large_file_waits_in_its_last_piece_only_and_can_be_repaired(night, tmp_path):
    text = "y,n\n" + "".join(f"0,{n}\n" for n in range(9000))
    night(text, shard_size="70kB")
    assert night(text + "0,9000\n0,90", shard_size="70kB") == list(range(9001))
    assert (night.summary.tasks_run, night.summary.tasks_reused > 1) == (1, True)
    (tmp_path / reader.open(tmp_path / "out").files()[-1]).unlink()
    assert shardsmith.verify(tmp_path / "out", repair=True).ok


def test_a_rebuild_waits_too(night):
    night("y,n\n0,1\n")
    assert night("y,n\n0,1\n0,2", rebuild=True) == [1]
