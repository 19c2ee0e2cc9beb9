"""Every type, from Parquet to each way of reading it."""

import functools
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import exact, example_values
from shardsmith import reader

INT64 = st.integers(-(2**63), 2**63 - 1)
# Arrow type, values, kind of list, the item in that list, and what stands for a missing one.
TYPES = {
    "int64": (pa.int64(), INT64, "int64_list", int, 0),
    "uint64": (pa.uint64(), st.integers(0, 2**64 - 1), "int64_list", lambda x: x - (x >> 63 << 64), 0),
    "bool": (pa.bool_(), st.booleans(), "int64_list", int, False),
    "timestamp": (pa.timestamp("us"), INT64, "int64_list", int, 0),
    "float32": (pa.float32(), st.floats(width=32), "float_list", float, 0.0),
    "float64": (pa.float64(), st.floats(), "bytes_list", lambda x: struct.pack("<d", x), 0.0),
    "text": (pa.string(), st.text() | st.just("é" * 20_000), "bytes_list", str.encode, ""),
    "bytes": (pa.binary(), st.binary(), "bytes_list", bytes, b""),
}


@pytest.mark.parametrize("many", [False, True], ids=["scalar", "list"])
@pytest.mark.parametrize("name", TYPES)
@settings(max_examples=6)
@given(data=st.data())
def test_round_trip(convert, tmp_path, name, many, data):
    kind, item, wire_kind, to_wire, zero = TYPES[name]
    value = st.lists(item, max_size=4) if many else item
    values = [data.draw(value), None, *data.draw(st.lists(st.none() | value, max_size=12))]
    column = pa.array(values, pa.list_(kind) if many else kind)
    pq.write_table(pa.table({"x": column}), tmp_path / "in.parquet")
    result = convert(tmp_path / "in.parquet", types={"x": name})

    stored = result.data.read()["x"].combine_chunks()
    assert stored.type == column.type
    if name == "timestamp":
        stored = stored.cast(pa.list_(pa.int64()) if many else pa.int64())
    assert exact(stored.to_pylist()) == exact(values)

    records = tf.data.TFRecordDataset(result.data.files())
    on_wire = [{} if v is None else {"x": (wire_kind, [*map(to_wire, v if many else [v])])} for v in values]
    assert exact([example_values(record) for record in records.as_numpy_iterator()]) == exact(on_wire)

    if many:
        longest = max(1, *(len(v or ()) for v in values))
        dense = [(v or []) + [zero] * (longest - len(v or ())) for v in values]
    else:
        dense = [zero if v is None else v for v in values]
    [batch] = reader.Loader(result.path, batch_size=99, shuffle=False, fill=0)
    assert exact(batch["x"].tolist()) == exact(dense)
    if name == "text":
        dense = np.vectorize(str.encode, [object])(np.array(dense, object)).tolist()
    loaded = reader.load(result.path, batch_size=99, shuffle=False, fill=0)
    parse = functools.partial(result.data.parse, fill=0)
    for batches in (loaded, records.batch(99).map(parse), records.map(parse).batch(99)):
        assert batches.element_spec == loaded.element_spec
        assert exact(batches.get_single_element()["x"].numpy().tolist()) == exact(dense)
