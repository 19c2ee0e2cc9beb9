"""The text layer that all kinds share: compression, and a last row that is not finished."""

import bz2
import gzip
import io
import lzma
import random
import struct
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from shardsmith.parsing.text import TextFile

PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}
FIRST, SECOND = b"n,y\n" + b"1,0\n" * 30, b"2,1\n" * 30


def contents(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return TextFile.detect(str(tmp_path / "file"), "utf-8").head(1 << 20)


def zipped(data, comment=b""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("in.csv", data)
        archive.comment = comment
    return buffer.getvalue()


@given(st.sampled_from(sorted(PACKERS)), st.lists(st.sampled_from([0, 1, 300, 70_000]), min_size=1, max_size=3))
def test_every_stream_of_a_file_is_read(tmp_path, name, sizes):
    parts = [random.Random(size).randbytes(size).hex().encode() for size in sizes]
    assert contents(tmp_path, b"".join(map(PACKERS[name], parts))) == b"".join(parts)


@pytest.mark.parametrize("name", PACKERS)
def test_a_later_stream_that_is_cut_or_damaged_is_an_error(tmp_path, name):
    first, second = PACKERS[name](FIRST), PACKERS[name](SECOND)
    cut = [second[:size] for size in range(1, len(second))]
    for rest in (*cut, bytes([second[0] ^ 1]) + second[1:], bytes(4) + second[4:], b"\n", b"some other bytes"):
        with pytest.raises(shardsmith.DataError, match=f"file: its {name} data is cut short or damaged"):
            contents(tmp_path, first + rest)


@pytest.mark.parametrize("zeros", [4, 200_000])
def test_xz_padding(tmp_path, zeros):
    first, second = lzma.compress(FIRST), lzma.compress(SECOND)
    assert contents(tmp_path, first + bytes(zeros) + second + bytes(zeros)) == FIRST + SECOND
    with pytest.raises(shardsmith.DataError, match="zero bytes"):
        contents(tmp_path, first + bytes(zeros + 1) + second)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lambda data: zipped(data, b"a comment")])
def test_zero_bytes_may_fill_the_last_block(tmp_path, pack):
    assert contents(tmp_path, pack(FIRST) + bytes(511)) == FIRST


def test_zstd_that_starts_with_a_skippable_frame(tmp_path):
    frames = [PACKERS["zstd"](part) for part in (FIRST, SECOND)]
    data = b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)
    assert contents(tmp_path, data) == FIRST + SECOND


@pytest.mark.parametrize("kept", [None, 60])
def test_zip_archives_that_were_joined_are_refused(tmp_path, kept):
    with pytest.raises(shardsmith.DataError, match="second archive"):
        contents(tmp_path, zipped(FIRST) + zipped(SECOND)[:kept])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", "a,b\n1,250\n2,2"),
        ("in.csv", 'a,b\r\n1,"x\r\ny"\r\n2,z'),
        ("in.jsonl", '{"a": 1}\n{"a": 2}'),
        ("in.csv", "a,b\r1,250\r2,2\r"),
        ("in.csv", "a,b\n1,250\n2,2\n \x1a"),
    ],
)
def test_a_file_needs_no_last_line_end(convert, name, text):
    result = convert(text, name)
    assert (result.columns["a"], result.notes) == ([1, 2], "")


def test_an_unfinished_row_is_read_again(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("a,b\n1,250\n2,2")
    shardsmith.convert(shardsmith.Table(log), tmp_path / "out")
    log.write_text("a,b\n1,250\n2,260\n")
    assert not shardsmith.convert(shardsmith.Table(log), tmp_path / "out").notes
    assert shardsmith.reader.open(tmp_path / "out").read()["b"].to_pylist() == [250, 260]
