"""Round trips through the packed layout, against the NumPy reader, TensorFlow and the rows layout."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import exact, example_values, masked_crc, run_python, storing_nan
from layouts import numpy_reader
from shardsmith import reader
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.features.statistics import Statistics
from shardsmith.features.tensor import TensorFeature
from shardsmith.layouts.packed import layout as packed
from shardsmith.layouts.packed import unpack
from shardsmith.layouts.packed.layout import PackedLayout
from shardsmith.records.decode import PADDING, MalformedRecord

INT64 = st.integers(-(2**63), 2**63 - 1)
TYPES = {
    "int64": (pa.int64(), INT64 | st.sampled_from([-(2**63), 2**63 - 1]) | st.integers(-5, 2**14)),
    "uint64": (pa.uint64(), st.integers(0, 2**64 - 1) | st.just(2**64 - 1)),
    "bool": (pa.bool_(), st.booleans()),
    "float32": (pa.float32(), st.floats(width=32)),
    "float64": (pa.float64(), st.floats()),
    "text": (pa.string(), st.text() | st.sampled_from(["", "é" * 20_000, "same head, then a", "same head, then b"])),
    "bytes": (pa.binary(), st.binary() | st.sampled_from([b"", b"\0", b"\0\0"])),
}


def encoded(features, columns, cuts=()):
    """Returns the blocks of some rows, which arrive in batches that end at `cuts`."""
    layout, blocks, count = PackedLayout(features), [], len(columns[0])
    for start, stop in zip([0, *cuts], [*cuts, count], strict=True):
        layout.bind([column[start:stop] for column in columns], stop - start)
        blocks += separate(layout.encode(np.arange(stop - start)))
    return blocks + separate(layout.flush())


def separate(runs):
    return [
        (record.tobytes(), int(rows), int(variable))
        for run in runs
        for record, rows, variable in zip(np.split(run.data, run.ends[:-1]), run.rows, run.variable_bytes, strict=True)
    ]


def decoded(features, block, order=slice(None)):
    record, rows, variable = block
    [entries], layout = numpy_reader.fields(record[12:-4]), PackedLayout(features)
    data = np.frombuffer(entries + bytes(variable + unpack.SLACK), np.uint8).copy()
    out, addresses = (
        np.empty(rows * 8 * layout.row_format.words + variable + unpack.SLACK, np.uint8),
        np.empty(rows, int),
    )
    unpack.unpack(
        layout.row_format, data, len(entries), np.array([[0, len(entries), rows, variable, 0, 0]]), out, addresses
    )
    return layout.to_arrow(layout.decode(out, (addresses if layout.row_format.variable else np.arange(rows))[order]))


@pytest.mark.parametrize("many", [False, True], ids=["scalar", "list"])
@pytest.mark.parametrize("name", TYPES)
@settings(max_examples=25)
@given(data=st.data())
def test_any_column_comes_back(name, many, data):
    kind, item = TYPES[name]
    choices = data.draw(st.lists(st.none() | (st.lists(item, max_size=4) if many else item), min_size=1, max_size=40))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    values = [choices[i] for i in random.integers(0, len(choices), data.draw(st.sampled_from([1, 7, 64, 130])))]
    feature = List(name="x", item=name) if many else SCALARS[name](name="x")
    done = 0
    for block in encoded([feature], [pa.array(values, pa.list_(kind) if many else kind)]):
        own, order = values[done : (done := done + block[1])], random.permutation(block[1])
        [column] = numpy_reader.columns(block[0][12:-4]).values()
        assert exact(numpy_reader.rows(column, name, many)) == exact(own)
        assert exact(decoded([feature], block, order)[0].to_pylist()) == exact([own[i] for i in order])
    assert done == len(values)


@pytest.mark.parametrize("bits", range(65))
def test_integers_take_the_bits_of_their_range(bits):
    low, feature = -(2**63) + 12_345 * (bits < 64), SCALARS["int64"](name="x")
    random = np.random.default_rng(bits)
    values = [low, low + 2**bits - 1, *(low + int.from_bytes(random.bytes(8)) % 2**bits for _ in range(201))]
    [block] = encoded([feature], [pa.array(values)])
    assert decoded([feature], block)[0].to_pylist() == values
    assert len(block[0]) <= 88 + len(values) * (bits if bits <= 56 else 64) / 8


@pytest.mark.parametrize(("item", "step"), [("uint8", 3), ("float32", 3), ("int16", 5), ("float64", 4)])
def test_a_tensor_whose_steps_have_any_size_comes_back(item, step):
    feature, lengths = TensorFeature(name="x", item=item, shape=(None, step)), np.array([1, 0, 7, 2])
    column = feature.pack(np.arange(10 * step).astype(item), lengths)
    [block] = encoded([feature], [column])
    assert decoded([feature], block)[0].equals(column)
    with pytest.raises(MalformedRecord, match="wrong length"):
        decoded([feature.model_copy(update={"shape": (None, step * 3)})], block)


def mixed_table(rows, seed=0):
    """Has every type, every encoding, and a column without any value."""
    random = np.random.default_rng(seed)

    def gaps(values, kind=None):
        return pa.array(values, kind, mask=random.random(rows) < 0.2)

    skewed = (2000.0 ** random.random(rows)).astype(np.int64)
    lists = [skewed[i : i + n].tolist() for i, n in enumerate(random.integers(0, 4, rows))]
    return pa.table(
        {
            "number": np.arange(rows),
            "wide": gaps(skewed * 0x1234567_89ABCDEF),
            "unsigned": gaps(random.integers(0, 2**64, rows, np.uint64)),
            "flag": gaps(random.random(rows) < 0.5),
            "single": gaps(random.choice([np.nan, -np.inf, -0.0, 1.5, -2.5], rows).astype(np.float32)),
            "double": gaps(random.normal(size=rows)),
            "time": gaps(1_700_000_000_000_000 + skewed, pa.timestamp("us")),
            "word": gaps([f"wörd {n}" * (n % 4) for n in skewed]),
            "blob": gaps([random.bytes(n % 11) for n in skewed]),
            "nothing": pa.nulls(rows, pa.int64()),
            "ids": gaps(lists),
            "weights": gaps([[n / 4 for n in row] for row in lists], pa.list_(pa.float32())),
            "tags": gaps([[f"t{n}" for n in row] for row in lists]),
            "label": skewed % 2,
        }
    )


def table_source(table, path):
    pq.write_table(table, path)
    return shardsmith.Table(path, label="label", types={"double": "float64", "nothing": "int64"})


@pytest.fixture(scope="module")
@storing_nan()
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    source = table_source(mixed_table(4500), folder / "in.parquet")
    return {name: shardsmith.convert(source, folder / name, layout=name, workers=1).path for name in ("rows", "packed")}


def plain(table):
    return exact(table.set_column(6, "time", table["time"].cast(pa.int64())).to_pydict())


def test_a_table_is_the_same_in_both_layouts_and_to_the_numpy_reader(both):
    expected = plain(mixed_table(4500))
    assert plain(reader.open(both["rows"]).read()) == plain(reader.open(both["packed"]).read()) == expected
    assert exact(numpy_reader.read(both["packed"])) == expected
    assert reader.open(both["packed"]).read(features=[]).equals(reader.open(both["rows"]).read(features=[]))
    assert exact(reader.open(both["packed"]).record(2049)) == exact(reader.open(both["rows"]).record(2049))


def test_each_record_is_an_example_with_one_value_for_each_column(both):
    data = reader.open(both["packed"])
    records = [example_values(record) for record in tf.data.TFRecordDataset(data.files()).as_numpy_iterator()]
    shapes = [{key: (kind, len(values)) for key, (kind, values) in record.items()} for record in records]
    assert shapes == [dict.fromkeys(data.features, ("bytes_list", 1))] * 3


def test_parse_gives_one_flat_batch_with_tensorflow_operations_alone(both):
    def batches(layout, size):
        data = reader.open(both[layout])
        records = tf.data.TFRecordDataset(data.files())
        return (records.batch(size) if size else records).map(lambda each: data.parse(each, fill=0))

    def values(dataset):
        features, label = dataset.get_single_element()
        return exact({name: each.numpy().tolist() for name, each in (features | {"label": label}).items()})

    expected = batches("rows", 4500)
    for found in (batches("packed", 3), batches("packed", 0).rebatch(4500)):
        assert found.element_spec == expected.element_spec
        assert values(found) == values(expected)
    # The tf.data service ships a pipeline in this form.
    shipped = found._as_serialized_graph(external_state_policy=tf.data.experimental.ExternalStatePolicy.FAIL)
    graph = tf.compat.v1.GraphDef.FromString(shipped.numpy())
    assert not [node.op for each in graph.library.function for node in each.node_def if "Py" in node.op]


def test_the_index_has_the_place_checksum_and_range_of_each_column(both):
    [shard] = json.loads((both["packed"] / "manifest.json").read_text())["splits"]["train"]["shards"]
    table, data = mixed_table(4500).slice(0, 2048), (both["packed"] / shard["path"]).read_bytes()
    keys = numpy_reader.column_entries(both["packed"], shard)
    first = {name: key[0] for name, key in zip(table.column_names, keys, strict=True)}
    entry = data[first["flag"]["start"] :][: first["flag"]["size"]]
    crc = int(first["flag"]["crc"])
    assert masked_crc(entry) == struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
    assert [each["missing"] for each in first.values()] == [column.null_count for column in table.columns]

    def ends(name, form):
        return [struct.unpack(form, each.tobytes())[0] for each in first[name]["ends"]]

    for name, form in {"wide": "<q", "unsigned": "<Q", "double": "<d", "flag": "<q"}.items():
        assert ends(name, form) == list(pc.min_max(table[name]).as_py().values())
    heads = sorted(value[:8].ljust(8, b"\0") for value in table["blob"].drop_null().to_pylist())
    assert ends("blob", "8s") == [heads[0], heads[-1]]
    assert exact(ends("single", "<f4x")) == exact([-np.inf, np.nan])


@settings(max_examples=10)
@given(cuts=st.sets(st.integers(1, 4499), max_size=40))
def test_blocks_do_not_depend_on_how_the_rows_arrive(cuts):
    sizes = np.random.default_rng(0).choice([0, 3, 900, 600_000], 4500, p=[0.3, 0.3, 0.399, 0.001])
    features = [SCALARS["int64"](name="number"), SCALARS["bytes"](name="blob")]
    columns = [pa.array(np.arange(4500)), pa.array([bytes([i % 256]) * size for i, size in enumerate(sizes)])]
    blocks = encoded(features, columns)
    assert encoded(features, columns, sorted(cuts)) == blocks
    assert all(rows == 1 or variable <= 256 << 10 for _, rows, variable in blocks)
    assert min(rows for _, rows, _ in blocks) == 1


def test_a_very_long_value_comes_back_and_a_longer_one_is_refused(convert, tmp_path, monkeypatch):
    values = ["a", "é" * 3_000_000, None, ""]
    pq.write_table(pa.table({"x": values}), source := tmp_path / "long.parquet")
    assert convert(source, layout="packed").columns == {"x": values}
    monkeypatch.setattr(packed, "MAX_ROW_BYTES", 5_000_000)
    with pytest.raises(shardsmith.DataError, match=r"long\.parquet: a record takes 6.0 MB.*--layout rows"):
        convert(source, layout="packed", workers=1)


def test_a_wide_table_keeps_enough_rows_in_a_block(convert, tmp_path):
    values = np.random.default_rng(0).integers(0, 100, (1500, 300))
    pq.write_table(pa.table({f"c{i}": row for i, row in enumerate(values)}), tmp_path / "wide.parquet")
    result = convert(tmp_path / "wide.parquet", layout="packed", workers=1)
    [batch] = reader.Loader(result.path, batch_size=300, shuffle=False)
    assert np.array_equal(np.stack(list(batch.values())), values)
    assert result.data.read(features=["c1400", "c2"]).to_pydict() == {"c1400": [*values[1400]], "c2": [*values[2]]}
    assert sum(path.stat().st_size for path in result.path.glob("shards/*")) < 1.5 * values.size


def test_the_rows_layout_loads_no_packed_kernel(tmp_path):
    (tmp_path / "in.csv").write_text("x,word\n" + "1,a\n" * 50_000)
    code = """if True:
        import sys, shardsmith
        from shardsmith.kernels import jit
        shardsmith.convert(shardsmith.Table(sys.argv[1] + "/in.csv"), sys.argv[1] + "/out", workers=1)
        assert "pandas" not in sys.modules
        print(*{kernel.function.__module__ for kernel in jit._kernels if kernel.compiled})
    """
    done = run_python(code, tmp_path)
    assert "records.encode" in done.stdout, done.stderr
    assert "packed" not in done.stdout


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 8, 33, 64]) | st.integers(0, 64), st.booleans()), min_size=2, max_size=40
    ),
    st.integers(0, 99),
)
def test_matrices_of_integers_of_any_widths(kinds, seed):
    """The first column is decoded alone, and the others as one or two matrices."""
    random, rows, columns, statistics = np.random.default_rng(seed), 21, [], {}
    for number, (width, may_miss) in enumerate(kinds):
        low = -(1 << width >> 1) + (0 if may_miss or width > 62 else int(random.integers(-99, 99)))
        high = low + (1 << width) - 1
        values = np.append(random.integers(low, high, rows - 2, endpoint=True), [low, high])
        columns.append(pa.array(values, mask=(random.random(rows) < 0.3) & may_miss))
        statistics[f"x{number}"] = Statistics(present=rows, missing=int(may_miss), min=low, max=high)
    features, cut = [SCALARS["int64"](name=name) for name in statistics], int(random.integers(1, len(kinds)))
    widths = [width for width in (cut, len(kinds) - 1 - cut) if width]
    layout = PackedLayout(features, None, [statistics]).with_matrices(widths)
    [(record, _, _)] = encoded(features, columns)
    [entries] = numpy_reader.fields(record[12:-4])
    data = np.frombuffer(entries + bytes(unpack.SLACK), np.uint8).copy()
    out, order = np.empty(rows * layout.address_bytes + PADDING, np.uint8), random.permutation(rows)
    unpack.unpack(
        layout.row_format, data, len(entries), np.array([[0, len(entries), rows, 0, 0, 0]]), out, order.copy()
    )
    found = [column for [column] in layout.decode(out, order)]
    expected = np.column_stack([column.fill_null(0) for column in columns])
    np.testing.assert_array_equal(np.column_stack([column.items for column in found]), expected[order])
    present = np.column_stack([column.is_valid() for column in columns])
    np.testing.assert_array_equal(np.column_stack([column.present for column in found]), present[order])
