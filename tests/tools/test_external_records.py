"""Walking TFRecord files and inferring their features, against what was put into them."""

import gzip
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import exact, frame, masked_crc
from shardsmith import DataError
from shardsmith.tools import external_records, infer_features


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, contents):
    return varint(number << 3 | 2) + varint(len(contents)) + contents


def example(entries, packed=True):
    """`entries` are a key, a type and a list of values."""

    def feature(kind, values):
        if kind is bytes:
            return field(1, b"".join(field(1, value) for value in values))
        items = [struct.pack("<f", value) if kind is float else varint(value) for value in values]
        tag = b"\x0d" if kind is float else b"\x08"
        return field(2 + (kind is int), field(1, b"".join(items)) if packed else b"".join(tag + i for i in items))

    return field(1, b"".join(field(1, field(1, key.encode()) + field(2, feature(*rest))) for key, *rest in entries))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.tfrecord"


TEXT = st.text(max_size=4).map(str.encode)
EDGES = st.lists(st.sampled_from(b"a\0\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"), max_size=4).map(bytes)
VALUES = {int: st.integers(-(2**63), 2**63 - 1), float: st.floats(width=32), bytes: TEXT | EDGES}


def as_text(values):
    try:
        return None if any(b"\0" in value for value in values) else [value.decode() for value in values]
    except UnicodeDecodeError:
        return None


@given(st.dictionaries(st.text(max_size=70), st.sampled_from(list(VALUES)), min_size=1, max_size=4), st.data())
def test_any_examples_are_read_as_they_were_written(path, kinds, data):
    one_or_any = {
        key: st.lists(VALUES[kind], min_size=len(key) % 2, max_size=2 - len(key) % 2) for key, kind in kinds.items()
    }
    rows = data.draw(st.lists(st.fixed_dictionaries({}, optional=one_or_any), min_size=1, max_size=5))
    entries = [data.draw(st.permutations([(key, kinds[key], row[key]) for key in row])) for row in rows]
    path.write_bytes(b"".join(frame(example(each, data.draw(st.booleans()))) for each in entries))
    want = {}
    for key in {key for row in rows for key in row}:
        lists = [row[key] for row in rows if key in row]
        is_text = kinds[key] is bytes and all(as_text(values) is not None for values in lists)
        column = [None if key not in row else as_text(row[key]) if is_text else row[key] for row in rows]
        want[key] = [values and values[0] for values in column] if {*map(len, lists)} == {1} else column
    assert exact(infer_features.head(str(path), 9)[1].to_pydict()) == exact(want)


def test_text_is_what_python_decodes_as_utf_8(path):
    seconds = b"\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0"
    leads = b"\x7f\x80\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5"
    values = [
        bytes([lead, second]) + tail
        for lead in leads
        for second in seconds
        for tail in (b"", b"\x80", b"a", b"\xbf\x80")
    ]
    path.write_bytes(frame(example([(value.hex(), bytes, [value]) for value in values])))
    found = {feature.name: feature.type for feature in infer_features.head(str(path), 1)[0]}
    assert found == {value.hex(): "text" if as_text([value]) else "bytes" for value in values}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("chunk_bytes", [16, 50, 1000])
def test_records_across_chunks_come_once(path, monkeypatch, pack, chunk_bytes):
    monkeypatch.setattr(external_records, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(infer_features, "_MAX_NEW_KEYS", 2)
    rows = [[("n", int, [i]), (f"k{i % 7}", bytes, [b"x" * (i * 37 % 90)]), ("m", int, [-i])] for i in range(40)]
    path.write_bytes(pack(b"".join(frame(example(row)) for row in rows)))
    found = infer_features.head(str(path), 99)[1].to_pylist()
    assert [{key for key, value in row.items() if value is not None} for row in found] == [
        {key for key, *_ in row} for row in rows
    ]
    assert [row["n"] for row in found] == list(range(40))
    assert infer_features.head(str(path), 3)[1]["n"].to_pylist() == [0, 1, 2]


def test_a_record_whose_size_looks_like_gzip(path):
    payloads = (example([("a", bytes, [b"x" * n])]) for n in range(0x8B00, 0x8B1F))
    path.write_bytes(frame(next(payload for payload in payloads if len(payload) == 0x8B1F)))
    assert len(infer_features.head(str(path), 1)[1]) == 1


def test_every_cut_and_every_changed_byte_is_refused(path):
    record = frame(example([("a", int, [1])]))
    sound = record * 3
    for place in range(len(record) + 1, len(sound)):
        number, inside = divmod(place, len(record))
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 4]) + sound[place + 1 :])
        with pytest.raises(DataError, match=f"in.tfrecord is damaged: record {number} fails its checksum"):
            list(external_records.chunks(str(path)))
        if inside:
            path.write_bytes(sound[:place])
            with pytest.raises(DataError, match=f"in.tfrecord is cut short inside record {number}"):
                list(external_records.chunks(str(path)))


ONE = frame(example([("a", int, [1])]))
HUGE = struct.pack("<Q", 1 << 40)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a,b\n1,2\n" * 9, "is not a TFRecord file"),
        (b"abc", "is not a TFRecord file"),
        (gzip.compress(b"a,b\n1,2\n" * 9), "is not a TFRecord file"),
        (gzip.compress(ONE * 99)[:-9], "in.tfrecord"),
        (gzip.compress(ONE * 99)[:-5] + b"\xff" + bytes(4), "in.tfrecord"),
        (zlib.compress(ONE), "compressed with ZLIB"),
        (HUGE + masked_crc(HUGE), "has 1.1 TB, and the limit is 256 MiB"),
        (ONE + frame(b"plain text"), "record 1 is not a tf.train.Example"),
        (
            frame(field(1, field(1, field(1, b"a") + field(2, field(2, field(1, b"123")))))),
            "record 0 is not a tf.train",
        ),
        (ONE + frame(example([]) + field(2, b"")), "record 1 is a tf.train.SequenceExample"),
        (frame(field(1, field(1, field(1, b"\xff")))), "which is not UTF-8"),
        (
            ONE + frame(example([("a", float, [1])])),
            r'"a" holds float_list \(.*record 1\) and int64_list \(.*record 0\)',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_named(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(DataError, match=message):
        infer_features.head(str(path), 999)
