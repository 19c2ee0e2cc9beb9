import ctypes
import mmap
import struct

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from helpers import exact, example_values
from shardsmith.records.decode import PADDING, Decoder, MalformedRecord
from shardsmith.records.encode import Encoder
from shardsmith.records.wire import BYTES, FLOAT, INT, Key

EDGES = [sign * (1 << bits) + nudge for bits in range(0, 63, 7) for sign in (1, -1) for nudge in (-1, 0)]
LONG = st.builds(
    lambda size, byte: bytes([byte]) * size, st.integers(0, 300) | st.integers(16_370, 16_400), st.integers(0, 255)
)
KINDS = {
    INT: ("int64_list", pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.sampled_from(EDGES)),
    FLOAT: ("float_list", pa.float32(), st.floats(width=32)),
    BYTES: ("bytes_list", pa.binary(), st.binary(max_size=20) | LONG),
}
NAMES = st.text(max_size=10) | st.integers(10, 140).map(lambda size: "k" * size)


@st.composite
def tables(draw):
    names = draw(st.lists(NAMES, min_size=1, max_size=6, unique=True))
    lists = draw(st.booleans())  # without any, the fast decoder is tried first
    keys = [Key(name, draw(st.sampled_from(list(KINDS))), lists and draw(st.booleans())) for name in names]
    cells = [st.none() | (st.lists(KINDS[key.kind][2], max_size=5) if key.many else KINDS[key.kind][2]) for key in keys]
    rows = draw(st.lists(st.tuples(*cells), min_size=1, max_size=6))
    return keys, rows * draw(st.sampled_from([1, 1, 15]))


def expected(keys, row):
    return {
        key.name: (KINDS[key.kind][0], value if key.many else [value])
        for key, value in zip(keys, row, strict=True)
        if value is not None
    }


def encode(keys, rows, chosen=None):
    columns = []
    for key, values in zip(keys, zip(*rows, strict=True), strict=True):
        kind = KINDS[key.kind][1]
        columns.append(pa.array([values[-1], *values], pa.list_(kind) if key.many else kind).slice(1))
    encoder = Encoder(keys)
    encoder.bind(columns, len(rows))
    return b"".join(bytes(data) for data, _ in encoder.encode(np.arange(len(rows)) if chosen is None else chosen))


def by_protobuf(keys, row):
    example = tf.train.Example(features={})
    for name, (kind, values) in expected(keys, row).items():
        getattr(example.features.feature[name], kind).SetInParent()
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def before_a_guard_page(data):
    """Returns the bytes in memory where reading any further kills the process."""
    size = (len(data) // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    memory[size - len(data) : size] = np.frombuffer(data, np.uint8)
    return memory[size - len(data) : size]


def decode(keys, payloads, written=None):
    records = [struct.pack("<QI", len(payload), 0) + payload for payload in payloads]
    starts = np.cumsum([0, *map(len, records)])[:-1]
    columns = Decoder(keys, written or keys).decode(before_a_guard_page(b"".join(records) + b"\xff" * PADDING), starts)
    return list(zip(*(column.to_arrow().to_pylist() for column in columns), strict=True))


@given(tables(), st.integers(1, 3))
def test_tensorflow_and_protobuf_see_what_went_in(tmp_path, table, step):
    keys, rows = table
    (tmp_path / "shard").write_bytes(encode(keys, rows, np.arange(0, len(rows), step)))
    payloads = list(tf.data.TFRecordDataset(str(tmp_path / "shard")).as_numpy_iterator())
    assert exact([example_values(payload) for payload in payloads]) == exact([expected(keys, r) for r in rows[::step]])
    assert [len(payload) for payload in payloads] == [len(by_protobuf(keys, row)) for row in rows[::step]]
    assert exact(decode(keys, payloads)) == exact(rows[::step])


@given(tables(), st.data())
def test_decoder_reads_what_protobuf_writes(table, data):
    keys, rows = table
    wanted = data.draw(st.lists(st.sampled_from(range(len(keys))), min_size=1, unique=True))
    found = decode([keys[i] for i in wanted], [by_protobuf(keys, row) for row in rows], keys)
    assert exact(found) == exact([[row[i] for i in wanted] for row in rows])


def field(tag, body):
    return bytes([tag, len(body)]) + body


def padded(tag, body):
    return bytes([tag, len(body) | 0x80, 0x80, 0]) + body


@pytest.mark.parametrize(
    ("key", "payload", "value"),
    [
        (
            Key("a", INT, True),
            field(10, field(10, field(10, b"a") + field(18, field(26, b"\x08\x01\x08\x02")))),
            [1, 2],
        ),
        (Key("a", FLOAT), field(10, field(10, field(10, b"a") + field(18, field(18, b"\x0d\0\0\x80\x3f")))), 1.0),
        (Key("a", INT), padded(10, padded(10, padded(10, b"a") + padded(18, padded(26, padded(10, b"\x07"))))), 7),
        (Key("a", INT), field(10, field(10, field(18, field(26, field(10, b"\x07"))) + field(10, b"a"))), 7),
        (Key("a", INT), b"\x10\x05" + field(10, b"\x18\x01" + field(10, field(10, b"a") + field(18, b""))), None),
        (Key("a", BYTES), b"", None),
    ],
    ids=["unpacked ints", "unpacked float", "padded sizes", "value before key", "unknown fields", "no bytes"],
)
def test_decoder_reads_other_legal_forms(key, payload, value):
    assert exact(example_values(payload)) == exact(expected([key], [value]))
    assert decode([key], [payload]) == [(value,)]


@pytest.mark.parametrize(
    ("stored", "value", "problem"),
    [
        (Key("a", FLOAT), 1.0, "wrong kind"),
        (Key("a", INT, True), [1, 2], "exactly one"),
        (Key("a", INT, True), [], "exactly one"),
    ],
)
def test_decoder_refuses_a_list_that_is_not_the_schemas(stored, value, problem):
    with pytest.raises(MalformedRecord, match=problem) as caught:
        decode([Key("a", INT)], [b"", by_protobuf([stored], [value])])
    assert caught.value.row == 1


@given(tables(), st.randoms(use_true_random=False))
def test_mutated_bytes_give_an_error_or_what_protobuf_reads(table, random):
    keys, rows = table
    for _ in range(20):
        payload = bytearray(encode(keys, rows[:1])[12:-4])
        for _ in range(random.randint(1, 3)):
            at = random.randrange(min(len(payload), 200) + 1)
            payload[at : at + random.randint(0, 2)] = random.choice([b"", b"\xff" * 9, random.randbytes(1), b"\x7f"])
        try:
            [row] = decode(keys, [bytes(payload)])
            reference = example_values(bytes(payload))
        except (MalformedRecord, DecodeError):  # protobuf also looks inside the keys that we pass over
            continue
        found = expected(keys, row)
        # protobuf drops an entry that has a field which it does not know, where TensorFlow and we read on.
        assert exact({k: v for k, v in reference.items() if k in {key.name for key in keys}}) == exact(
            {k: v for k, v in found.items() if k in reference}
        )


@pytest.mark.parametrize("size", range(1, 62))
def test_keys_that_differ_in_one_byte_are_told_apart(size):
    keys = [Key("k" * i + "x" + "k" * (size - i - 1), INT) for i in range(size)]
    rows = [tuple(i if i == row else None for i in range(size)) for row in range(size)]
    assert decode(keys, [by_protobuf(keys, row) for row in rows]) == rows


def test_runs_of_short_and_long_records_share_their_columns():
    keys = [Key("n", INT), Key("x", FLOAT), Key("text", BYTES)]
    sizes = [200 if 100 < i < 300 or i % 50 == 0 else 3 for i in range(2000)]
    rows = [(-i if i % 3 else None, i / 2 if i % 5 else None, b"t" * size) for i, size in enumerate(sizes)]
    data = encode(keys, rows)
    payloads = []
    while data:
        size = struct.unpack_from("<Q", data)[0]
        payloads.append(data[12 : 12 + size])
        data = data[16 + size :]
    assert decode(keys, payloads) == rows


def test_every_cut_of_a_record_is_an_error():
    keys = [Key("ids", INT, True), Key("text", BYTES), Key("x", FLOAT)]
    payload = by_protobuf(keys, [[1, -1, 300], b"t" * 200, 0.5])
    for size in range(1, len(payload)):
        with pytest.raises(MalformedRecord):
            decode(keys, [payload[:size]])


@pytest.mark.parametrize(("start", "size"), [(-1, 0), (200, 0), (0, 21), (0, 2**63), (0, 2**63 - 1)])
def test_a_record_outside_its_buffer_is_an_error(start, size):
    data = before_a_guard_page(struct.pack("<Q", size).ljust(32 + PADDING, b"\0"))
    with pytest.raises(MalformedRecord, match="buffer"):
        Decoder([Key("a", INT)]).decode(data, np.array([start]))


def test_encoder_does_not_read_past_a_column():
    heap = pa.py_buffer(before_a_guard_page(b"abcde"))
    column = pa.Array.from_buffers(pa.binary(), 2, [None, pa.py_buffer(np.array([0, 2, 5], np.int32)), heap])
    encoder = Encoder([Key("a", BYTES)])
    encoder.bind([column], 2)
    [(data, ends)] = encoder.encode(np.arange(2))
    assert example_values(bytes(data[ends[0] + 12 : -4])) == {"a": ("bytes_list", [b"cde"])}


def test_records_larger_than_the_encoders_buffers(tmp_path):
    keys = [Key("text", BYTES), Key("ids", INT, True)]
    rows = [(bytes([i]) * (3_000_000 if i % 3 == 0 else 5), [-1] * 40_000 * (i % 2)) for i in range(7)]
    (tmp_path / "shard").write_bytes(encode(keys, rows))
    payloads = list(tf.data.TFRecordDataset(str(tmp_path / "shard")).as_numpy_iterator())
    assert [example_values(payload) for payload in payloads] == [expected(keys, row) for row in rows]
    assert decode(keys, payloads) == rows
