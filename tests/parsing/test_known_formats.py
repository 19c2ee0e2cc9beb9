"""Well-known formats are refused by their names. Wherever a library can write one, the file is a real one."""

import gzip
import io
import pickle
import sqlite3
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import orc

from pictures import painted
from shardsmith import Arrays, DataError, Frames, Images, Pairs, Smali, Sparse, Table, Tokens
from shardsmith.parsing import known_formats

FRAME = pd.DataFrame({"x": [1, 2]})


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return file.getvalue()


def database():
    FRAME.to_sql("t", connection := sqlite3.connect(":memory:"))
    data = connection.serialize()
    connection.close()
    return data


FILES = {
    "a tar archive. Unpack": tar,
    "it is a tar archive": lambda: gzip.compress(tar()),
    "a zip archive of 2 files": lambda: zipped(a="1", b="2"),
    "a Word": lambda: zipped(**{"word/document.xml": "", "b": ""}),
    "a Parquet file, compressed with gzip": lambda: gzip.compress(written(FRAME.to_parquet)),
    "an SQLite database": database,
    "a pickle": lambda: pickle.dumps(FRAME),
    "an ORC file": lambda: written(lambda file: orc.write_table(pa.table(FRAME), file)),
    "a Stata file": lambda: written(FRAME.to_stata),
    "a Stata": lambda: written(lambda file: FRAME.to_stata(file, version=118)),
    "a MATLAB file": lambda: written(lambda file: scipy.io.savemat(file, {"x": [1]})),
    "a NumPy .npz file": lambda: written(lambda file: np.savez(file, x=[1])),
    "an image": lambda: painted(0),
    "an HTML page": lambda: b"\n<!DOCTYPE html>\n<html><body>Sign in, please</body></html>\n",
    "an XML document": lambda: FRAME.to_xml(parser="etree").encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_table_names_the_format_whatever_the_extension(convert, name):
    with pytest.raises(DataError, match=f"in.csv: .*{name}"):
        convert(FILES[name](), max_bad=9)


def test_a_shard_is_named(convert):
    [shard] = convert("x\n1\n").data.files("train")
    with open(shard, "rb") as file, pytest.raises(DataError, match=r"a TFRecord file.*adopt"):
        convert(file.read())


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
@pytest.mark.parametrize("is_in_folder", [False, True])
@pytest.mark.parametrize("source", [Table, Arrays, Sparse, Tokens, Smali, Images, Frames, Pairs])
def test_every_source_names_an_archive(build, tmp_path, source, is_in_folder, name):
    (folder := tmp_path / "raw").mkdir()
    (folder / name).write_bytes(zipped(a="1", b="2") if name == "data.zip" else gzip.compress(tar()))
    (texts := tmp_path / "texts.tsv").write_text("q\tone\n")
    options = {"queries": texts, "documents": texts} if source is Pairs else {}
    # Every file in a folder of tokens is a sample, so there it is rejected like any other bad one.
    advice = "--max-bad" if source is Tokens and is_in_folder else "Unpack it first"
    with pytest.raises(DataError, match=f"it is a (zip|tar) archive.*{advice}"):
        build(source(folder if is_in_folder else folder / name, **options))


def test_a_bare_html_table_is_no_column_of_text(convert):
    with pytest.raises(DataError, match="read_html"):
        convert(FRAME.to_html(), "report.xls")


def test_markup_is_text_where_the_user_says_so(convert):
    assert convert("<html>\n<p>\n", format="csv", header=False).columns == {"c0": ["<html>", "<p>"]}


WORDS = [
    "ORC",
    "FEA1",
    "PAR1",
    "Obj",
    "CDF",
    "ID3",
    "RIFF",
    "DUCK",
    "ustar",
    "DICM",
    "ftyp",
    "GIF89a",
    "X\n",
    ",",
    "\n",
]


@given(st.lists(st.sampled_from(WORDS), max_size=99), st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]))
def test_no_text_is_taken_for_a_format(words, encoding):
    assert known_formats.of_head("".join(words).encode(encoding)) is None
