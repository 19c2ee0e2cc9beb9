"""Blocks with valid checksums and wrong contents. Each must raise an error, or give what the format says."""

import dataclasses
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import exact, frame, write_files
from layouts import numpy_reader
from layouts.test_packed import encoded, mixed_table
from records.test_examples import before_a_guard_page
from shardsmith import reader
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import pool, utf8
from shardsmith.kernels.jit import Bytes, kernel
from shardsmith.layouts.base import COLUMN_ENTRY, PackedBlocks
from shardsmith.layouts.packed import column_index, encode, unpack
from shardsmith.layouts.packed.layout import PackedLayout
from shardsmith.records import checksum, framing
from shardsmith.records.decode import PADDING, MalformedRecord
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools import verify


def array(values=(), bits=8, count=None, base=None):
    number = sum(value << bits * i for i, value in enumerate(values))
    head = struct.pack("<IBBxx", len(values) if count is None else count, bits, base is not None)
    return (
        head
        + (b"" if base is None else struct.pack("<q", base))
        + number.to_bytes(-(-len(values) * bits // 64) * 8, "little")
    )


def field(tag, data):
    assert len(data) < 1 << 14
    return bytes([tag, len(data) & 0x7F | 0x80, len(data) >> 7]) + data


def entry(key, value):
    return field(0x0A, field(0x0A, key.encode()) + field(0x12, field(0x0A, field(0x0A, value))))


NONE, THREE = array(), array([0, 0, 0], 1)
PLAIN, CODED = THREE + THREE + NONE, THREE + array([1, 1, 1], 1)
SOUND = {
    "n": CODED + array([1, 0, 1]) + array([5, 7]),
    "word": PLAIN + array([1, 2, 1]) + "aéb".encode().ljust(8, b"\0"),
    "ids": THREE + array([1, 0, 2]) + THREE + NONE + array([1, 2, 3]),
    "real": PLAIN + array([8, 8, 8]) + struct.pack("<3d", 0.5, 1.5, 2.5),
}
VALUES = {"n": [7, 5, 7], "word": ["a", "é", "b"], "ids": [[1], [], [2, 3]], "real": [0.5, 1.5, 2.5]}
# By name: the key, its bytes, the message, and whether `parse`, which does not know the statistics, can tell.
WRONG = {
    "a code past the dictionary": ("n", CODED + array([1, 2, 1]) + array([5, 7]), "dictionary index", True),
    "a negative code": ("n", CODED + array([0, 1, 1], base=-1) + array([5, 7]), "dictionary index", True),
    "codes without entries": ("n", CODED + array([0, 0, 0]) + NONE, "dictionary index", True),
    "too few codes": ("n", CODED + array([1, 0]) + array([5, 7]), "wrong length", True),
    "too few entries": ("n", PLAIN + array([5, 7]), "wrong length", True),
    "too few rows": ("n", array([0, 0], 1) * 2 + NONE + array([5, 7]), "wrong length", True),
    "a flag of 2": ("n", array([0, 2, 0]) + array([0], 1) + NONE + array([5]), "wrong length", True),
    "billions of entries": ("n", CODED + array([1, 0, 1]) + array(bits=0, count=2**32 - 1), "wrong length", True),
    "too many bits": ("n", PLAIN + array([5, 5, 7], 65), "wrong length", True),
    "bytes left over": ("n", SOUND["n"] + bytes(8), "wrong length", True),
    "an empty column": ("n", b"", "wrong length", True),
    "a value outside the statistics": ("n", PLAIN + array([5, 7, 200]), "manifest rules out", False),
    "a string past the heap": ("word", PLAIN + array([1, 2, 9]) + bytes(8), "wrong length", True),
    "a negative size": ("word", PLAIN + array([0, 3, 3], base=-1) + bytes(8), "wrong length", True),
    "a cut character": ("word", PLAIN + array([2, 1, 1]) + SOUND["word"][-8:], "manifest rules out", False),
    "lists longer than their items": ("ids", THREE + array([2, 0, 2]) + PLAIN[16:] + array([1, 2, 3]), "length", True),
    "a negative length": ("ids", THREE + array([0, 3, 3], base=-1) + PLAIN[16:] + array([1, 2, 3]), "length", True),
    "lengths whose sum overflows": (
        "ids",
        THREE + array([2**63 - 1, 2**63 - 1, 5], 64) + PLAIN[16:] + array([1, 2, 3]),
        "wrong length",
        True,
    ),
    "billions of items": (
        "ids",
        THREE + array(bits=0, count=3, base=2**30) + array(bits=0, count=3 << 30) + NONE + array(bits=0, count=3 << 30),
        "wrong length",
        True,
    ),
    "a list past the longest": ("ids", THREE + array([0, 0, 3]) + PLAIN[16:] + array([1, 2, 3]), "wrong length", True),
    "a double of 7 bytes": ("real", PLAIN + array([8, 7, 9]) + bytes(24), "wrong length", True),
    "a lost column": ("word", None, "exactly one value", True),
}


def hand_made(monkeypatch, columns):
    """Makes every block of the next conversion hold these columns, with a fitting index and valid checksums."""

    def made(self, batch, rows, bounds, variable_bytes):
        parts = [b"" if columns[key.name] is None else entry(key.name, columns[key.name]) for key in self.keys]
        entries = np.zeros(len(parts), COLUMN_ENTRY)
        entries["size"] = [len(part) for part in parts]
        entries["start"] = 15 + np.cumsum(entries["size"]) - entries["size"]
        entries["crc"] = [checksum.extend(np.frombuffer(part, np.uint8), 0) for part in parts]
        record = np.frombuffer(frame(field(0x0A, b"".join(parts))), np.uint8)
        ends, index = np.array([len(record)]), entries.view(np.int64).reshape(1, -1, 4)
        digests = np.array([framing.chain(record, ends, 0)])
        yield PackedBlocks(record, ends, np.diff(bounds), variable_bytes, digests, index)

    monkeypatch.setattr(encode.BlockEncoder, "encode", made)


def converted(convert, monkeypatch, changes):
    hand_made(monkeypatch, SOUND | changes)
    return convert(pa.table(VALUES).to_pandas(), types={"real": "float64"}, layout="packed", workers=1)


def test_a_sound_hand_made_block_is_read(convert, monkeypatch):
    assert converted(convert, monkeypatch, {}).columns == VALUES


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_block_is_a_dataset_error(convert, monkeypatch, name):
    key, column, message, can_parse_tell = WRONG[name]
    result = converted(convert, monkeypatch, {key: column})
    for read in (result.data.read, lambda: result.data.read(features=[key]), lambda: [*reader.Loader(result.path)]):
        with pytest.raises(shardsmith.DatasetError, match=f"tfrecord is damaged: record 0 .*{message}"):
            read()
    assert verify.problems(DatasetFolder(result.path), DatasetFolder(result.path).manifest())
    if can_parse_tell:
        assert_parse_refuses(result.data)


def assert_parse_refuses(data):
    with pytest.raises(tf.errors.InvalidArgumentError):
        data.parse(next(numpy_reader.payloads(Path(data.files()[0]).read_bytes())))


def test_sparse_rows_need_as_many_values_as_indices(build, tmp_path, monkeypatch):
    (tmp_path / "a.svm").write_text("1 1:0.5 2:0.5\n1 1:0.5\n1 2:0.5\n")
    four = array([0] * 4, 1) + NONE
    columns = {
        "label": PLAIN + array([1] * 3),
        "features/indices": THREE + array([2, 1, 1]) + four + array([1, 2, 1, 2]),
    }
    hand_made(monkeypatch, columns | {"features/values": THREE + array([1, 2, 1]) + four + array([1] * 4)})
    result = build(shardsmith.Sparse(tmp_path / "a.svm", width=3), layout="packed", workers=1)
    with pytest.raises(shardsmith.DatasetError, match="wrong length under 'features/values'"):
        result.data.read(features=["features"])
    assert_parse_refuses(result.data)


def test_token_sequences_need_whole_ids(build, tmp_path, monkeypatch):
    write_files(tmp_path / "raw", {f"c/{name}": "300 301" for name in "abc"})
    sound = build(shardsmith.Tokens(tmp_path / "raw", vocab_size=400), layout="packed", workers=1)
    [record] = numpy_reader.payloads(Path(sound.data.files()[0]).read_bytes())
    hand_made(monkeypatch, numpy_reader.columns(record) | {"tokens": PLAIN + array([3, 1, 4]) + bytes(8)})
    result = build(shardsmith.Tokens(tmp_path / "raw", vocab_size=400), layout="packed", workers=1)
    with pytest.raises(shardsmith.DatasetError, match="wrong length under 'tokens'"):
        result.data.read()
    assert_parse_refuses(result.data)


WRONG_INDEXES = {
    "too many variable bytes": {"variable": np.array([1 << 29])},
    "too few variable bytes": {"variable": np.array([3])},
    "no variable bytes": {"variable": None},
    "a gap": {"offset": np.array([8])},
}


@pytest.mark.parametrize("name", [*WRONG_INDEXES, "a column past its block"])
def test_a_wrong_index_is_a_dataset_error(convert, monkeypatch, name):
    to_bytes = column_index.to_bytes

    def wrong(index, columns):
        if name not in WRONG_INDEXES:
            columns.view(COLUMN_ENTRY)["size"] = 2**32 - 1
        return to_bytes(dataclasses.replace(index, **WRONG_INDEXES.get(name, {})), columns)

    monkeypatch.setattr(column_index, "to_bytes", wrong)
    result = converted(convert, monkeypatch, {})
    with pytest.raises(shardsmith.DatasetError, match="is damaged"):
        result.data.read(features=["word", "ids"])


def guarded(values):
    return before_a_guard_page(values.tobytes()).view(values.dtype).reshape(values.shape)


ITEMS = {"wide": "int64", "single": "float32", "double": "float64", "word": "text", "ids": "int64", "tags": "text"}


@pytest.mark.parametrize("name", ITEMS)
def test_fuzzed_blocks_are_refused_or_read_as_the_format_says(name, monkeypatch):
    """Every buffer ends at an unreadable page, so that a kernel that runs past one crashes."""
    column, random = mixed_table(150)[name].combine_chunks(), np.random.default_rng(0)
    is_list = pa.types.is_list(column.type)
    feature = List(name=name, item=ITEMS[name]) if is_list else SCALARS[ITEMS[name]](name=name)
    [(record, rows, variable)] = encoded([feature], [column])
    [sound], layout, outcomes = numpy_reader.fields(record[12:-4]), PackedLayout([feature]), set()
    rest, headers = numpy_reader.columns(record[12:-4])[name], list(range(24))
    for _ in range(4 + is_list):
        headers += range(len(sound) - len(rest), len(sound) - len(rest) + 12)
        rest = numpy_reader.bit_array(rest)[1]
    monkeypatch.setattr(pool, "empty", lambda shape, dtype: guarded(np.zeros(shape, dtype)))
    for _ in range(600):
        mutated = bytearray(sound[: len(sound) if random.random() < 0.9 else random.integers(1, len(sound))])
        for _ in range(random.integers(1, 3)):
            at = (random.choice(headers) if random.random() < 0.5 else random.integers(len(sound))) % len(mutated)
            mutated[at] = random.choice([0, 1, 64, 255, mutated[at] ^ 1 << random.integers(8), (mutated[at] + 1) % 256])
        data = guarded(np.frombuffer(bytes(mutated) + bytes(variable + unpack.SLACK), np.uint8))
        out = pool.empty((layout.row_format.room(rows, variable),), np.uint8)
        table, addresses = np.array([[0, len(mutated), rows, variable, 0, 0]]), pool.empty((rows,), np.int64)
        try:
            unpack.unpack(layout.row_format, data, len(mutated), table, out, addresses)
        except MalformedRecord:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        [value] = numpy_reader.columns(field(0x0A, bytes(mutated))).values()
        window = guarded(np.pad(out, (0, PADDING)))
        [found] = layout.to_arrow(layout.decode(window, addresses if layout.row_format.variable else np.arange(rows)))
        assert exact(found.to_pylist()) == exact(numpy_reader.rows(value, ITEMS[name], is_list))
    assert outcomes == {"refused", "read"}


@kernel
def _is_utf8(data: Bytes) -> bool:
    return utf8.is_valid(data, len(data) * 0, len(data))


@given(
    st.lists(
        st.lists(st.sampled_from(b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"), max_size=4), max_size=99
    )
)
def test_text_is_checked_as_python_does(cases):
    for data in map(bytes, [*cases, "é€\U0001f600".encode(), b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe0\x9f\xbf"]):
        assert _is_utf8(np.frombuffer(data, np.uint8)) == (data.decode(errors="replace").encode() == data)
