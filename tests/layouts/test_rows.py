import numpy as np
import pyarrow as pa
import pytest

from helpers import example_values
from shardsmith.features.scalars import SCALARS
from shardsmith.features.sparse import SparseFeature
from shardsmith.features.tokens import TokensFeature
from shardsmith.layouts.rows import RowsLayout, locate_records
from shardsmith.records import framing
from shardsmith.records.decode import PADDING, MalformedRecord
from shardsmith.records.streaming import LongRecord

FEATURES = [
    SCALARS["int64"](name="n"),
    SparseFeature(name="s", width=9, binary=False),
    TokensFeature.of("t", 200, "head"),
]
ROWS = [
    {"n": 7, "s": {"indices": [1, 8], "values": [0.5, 2.0]}, "t": [1, 2, 3]},
    {"n": None, "s": {"indices": [], "values": []}, "t": [5] * 40_000},
    {"n": -1, "s": {"indices": [0], "values": [1.0]}, "t": []},
]


def encoded():
    """Returns the records of ROWS, each of which is a part of its own because the second is long."""
    layout, records = RowsLayout(FEATURES), []
    layout.bind([pa.array([row[each.name] for row in ROWS], each.stored_type) for each in FEATURES], len(ROWS))
    for part in layout.encode(np.arange(len(ROWS))):
        records.append(record := bytearray())
        part.write(record.extend) if isinstance(part, LongRecord) else record.extend(part[0].tobytes())
    return records


def located(layout, records, damage=lambda data: data):
    ends = np.cumsum([len(record) for record in records])
    data = np.frombuffer(b"".join(records) + bytes(PADDING), np.uint8)
    digest, data, addresses = framing.chain(data, ends, 0), damage(data.copy()), np.empty(len(records), np.int64)
    locate_records(data, 0, ends[-1], digest, addresses)
    return data, addresses


def test_each_row_is_an_example_that_protobuf_reads():
    assert [sorted(example_values(bytes(record[12:-4]))) for record in encoded()] == [
        ["n", "s/indices", "s/values", "t"],
        ["s/indices", "s/values", "t"],
        ["n", "s/indices", "s/values", "t"],
    ]


@pytest.mark.parametrize("wanted", [FEATURES, FEATURES[:0:-1], FEATURES[:1]])
def test_any_features_of_any_rows_come_back(wanted):
    layout, rows = RowsLayout(FEATURES, wanted), [2, 0, 1, 0]
    data, addresses = located(layout, encoded())
    columns = layout.to_arrow(layout.decode(data, addresses[rows]))
    assert [column.to_pylist() for column in columns] == [[ROWS[row][each.name] for row in rows] for each in wanted]


def test_a_damaged_block_names_its_row():
    def flip(data):
        data[1000] ^= 1
        return data

    with pytest.raises(MalformedRecord, match="fails its checksum") as caught:
        located(RowsLayout(FEATURES), encoded(), flip)
    assert caught.value.row == 1
