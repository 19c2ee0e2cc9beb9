"""Tensors keep every bit through both layouts, every way of reading, and every tool."""

import json
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest

import shardsmith
from shardsmith import Arrays, DataError, UsageError, reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.features.tensor import TENSOR_ITEMS
from shardsmith.options import kinds

LENGTHS = [3, 0, 1, 7000, 12, 5] * 2  # 7000 steps make a long record


def bits(dtype, *shape):
    """Returns random bit patterns, among which are NaNs with payloads."""
    random = np.random.default_rng(shape)
    if dtype == "bool":
        return random.random(shape) < 0.5
    return np.frombuffer(random.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


FIXED = {dtype: bits(dtype, len(LENGTHS), 2, 3) for dtype in TENSOR_ITEMS}
RAGGED = {f"v_{dtype}": [bits(dtype, n, 3) for n in LENGTHS] for dtype in ("bool", "uint32", "float16")}
RAGGED["flat"] = [bits("float64", n) for n in LENGTHS]
LABELS = np.eye(3, dtype=np.float32)[np.arange(len(LENGTHS)) % 3]


def padded(rows, length, value=0):
    out = np.full((len(rows), length, *rows[0].shape[1:]), value, rows[0].dtype)
    for place, row in zip(out, rows, strict=True):
        place[: len(row)] = row[:length]
    return out


WHOLE = FIXED | {name: padded(rows, 7000) for name, rows in RAGGED.items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        own = np.asarray(found[name])
        assert (name, own.dtype, own.shape, own.tobytes()) == (name, values.dtype, values.shape, values.tobytes())


@pytest.fixture(scope="module", params=["rows", "packed"])
def path(request, tmp_path_factory):
    source = Arrays(FIXED | RAGGED | {"y": LABELS}, label="y")
    return shardsmith.convert(source, tmp_path_factory.mktemp("tensors"), layout=request.param, workers=1).path


def loader(path, features=None, **views):
    return reader.Loader(path, batch_size=100, training=False, features=features, views=views, fill=0)


def test_read_gives_nested_lists(path):
    data = reader.open(path)
    for name, rows in (FIXED | RAGGED).items():
        np.testing.assert_equal(data.read()[name].to_pylist(), [row.tolist() for row in rows])
    assert data.record(4)["v_uint32"] == RAGGED["v_uint32"][4].tolist()
    assert data.to_pandas(features=["int8"])["int8"][1][0].tolist() == FIXED["int8"][1, 0].tolist()


def test_batches_have_the_stored_bits_in_every_framework(path):
    import tensorflow as tf

    data, whole = reader.open(path), loader(path)
    records = tf.data.TFRecordDataset(data.files())
    for batches in (whole, whole.tf(), records.batch(100).map(lambda each: data.parse(each, fill=0)), whole.keras()):
        [(features, labels)] = batches
        assert_same(features | {"y": labels}, WHOLE | {"y": LABELS})
    shapes = {name: tuple(each.shape) for name, each in whole.keras_inputs().items()}
    assert (shapes["int8"], shapes["v_bool"]) == ((None, 2, 3), (None, None, 3))
    spec = records.batch(2).map(lambda each: data.parse(each, fill=0)).element_spec[0]
    assert (spec["uint64"].shape, spec["v_bool"].shape) == ([None, 2, 3], [None, None, 3])


@pytest.mark.needs("torch")
def test_batches_have_the_stored_bits_in_pytorch(path):
    [(features, labels)] = loader(path).torch()
    assert_same(features | {"y": labels}, WHOLE | {"y": LABELS})


def test_statistics_are_those_of_numpy(path):
    found, numbers = reader.open(path).statistics("v_float16"), np.concatenate(RAGGED["v_float16"]).astype(float)
    finite = numbers[np.isfinite(numbers)]
    expected = {"present": 12, "missing": 0, "finite": len(finite), "not_finite": numbers.size - len(finite)}
    expected |= {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
    expected["zeros"] = np.count_nonzero(numbers == 0)
    assert found == pytest.approx(expected | {"min_length": 0, "max_length": 7000, "total_length": sum(LENGTHS)})
    assert reader.open(path).statistics("uint64")["max"] == FIXED["uint64"].max()


@pytest.mark.parametrize("name", RAGGED)
def test_windows_of_a_variable_axis(path, name):
    rows = RAGGED[name]
    [(found, _)] = loader(path, [name], **{name: reader.Window(4, "tail", pad_value=1, mask=True)})
    mask = np.arange(4) < np.array(LENGTHS)[:, None]
    assert_same(found, {name: padded([row[-4:] for row in rows], 4, 1), f"{name}_mask": mask})

    [(found, _)] = loader(path, [name], **{name: reader.Windows(3000, 2500)})
    starts = (range(0, max(len(row) - 500, 1), 2500) for row in rows)
    assert_same(found, {name: padded([row[at:] for row, own in zip(rows, starts, strict=True) for at in own], 3000)})

    shuffled = reader.Loader(path, batch_size=2, features=[name], views={name: reader.Buckets([16, 7000])}, fill=0)
    batches = [features[name] for features, _ in shuffled]
    assert sorted(batch.shape[1] for batch in batches) == [16] * 5 + [7000]
    every = np.concatenate([padded(batch, 7000) for batch in batches])
    assert sorted(map(bytes, every)) == sorted(map(bytes, WHOLE[name]))


def test_fill_and_standardize(path):
    views = {
        "uint8": reader.Standardize(),
        "v_uint32": reader.Standardize(True, 5),
        "flat": reader.Fill(np.nan, length=2),
    }
    [(found, _)] = loader(path, list(views), **views)
    np.testing.assert_allclose(found["uint8"], (FIXED["uint8"] - FIXED["uint8"].mean()) / FIXED["uint8"].std(), 1e-5)
    every = np.concatenate(RAGGED["v_uint32"])
    scaled = padded([(row - every.mean()) / every.std() for row in RAGGED["v_uint32"]], 5)
    np.testing.assert_allclose(found["v_uint32"], scaled, 1e-5)
    np.testing.assert_array_equal(found["v_uint32_mask"], scaled != 0)
    np.testing.assert_array_equal(found["flat"], padded(RAGGED["flat"], 2, np.nan))


@pytest.mark.parametrize(
    ("name", "view", "message"),
    [
        ("int8", reader.Buckets(), r"variable first axis, but .* is int8 \[2, 3\]"),
        ("int8", reader.Fill(length=2), "length= is for lists and variable tensors"),
        ("int8", reader.Fill(300), "does not fit"),
        ("int8", reader.OneHot(), "OneHot is for"),
        ("v_uint32", reader.Window(2, pad_value=-1), "from 0 to 4294967295"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_view_that_does_not_fit_is_refused(path, name, view, message):
    with pytest.raises(UsageError, match=message):
        loader(path, **{name: view})


def test_selections(path):
    rows = reader.open(path).select("train")
    assert len(rows.distinct(by=["v_uint32", "flat", "v_bool"])) == 6
    assert sum(len(val) for _, val in rows.folds(2, by="float16")) == 12
    views = {"v_bool": reader.Buckets([4, 8], keep="head")}
    grouped = reader.Loader(rows.groups("y", size=4), features=["v_bool", "int8"], views=views, training=False, fill=0)
    [(features, _)] = grouped.tf()
    assert grouped.keras_inputs()["v_bool"].shape == (None, 4, None, 3)
    np.testing.assert_array_equal(features["int8"][1], FIXED["int8"][1::3])


def test_the_preprocessor_gives_what_the_loader_does(path, tmp_path):
    shardsmith.Preprocessor(loader(path)).save(tmp_path / "saved")
    prepare, given = shardsmith.Preprocessor.load(tmp_path / "saved"), FIXED | RAGGED
    assert_same(prepare(given), WHOLE)
    assert_same(prepare([{name: rows[i] for name, rows in given.items()} for i in range(12)]), WHOLE)

    prepare, expected = shardsmith.Preprocessor(loader(path, ["int16"])), {"int16": FIXED["int16"]}
    np.savez(tmp_path / "new.npz", int16=FIXED["int16"], other=LABELS)
    table = pa.table({"int16": pa.FixedShapeTensorArray.from_numpy_ndarray(FIXED["int16"])})
    for new in (tmp_path / "new.npz", FIXED["int16"].astype(float), table, Arrays(expected)):
        assert_same(prepare(new), expected)
    for one in (FIXED["int16"][0], {"int16": FIXED["int16"][0].tolist()}):
        assert_same(prepare(one), {"int16": FIXED["int16"][:1]})
    [_, (last, origin)] = prepare.batches(tmp_path / "new.npz", batch_size=10)
    assert (last["int16"].tolist(), origin["line"].tolist()) == (FIXED["int16"][10:].tolist(), [11, 12])
    for wrong, message in ((np.zeros((1, 3, 3)), r"expects int16 \[2, 3\]"), (np.full((2, 2, 3), 0.5), "int16 holds")):
        with pytest.raises(DataError, match=message):
            prepare({"int16": wrong})


def test_the_tools_show_and_keep_tensors(path, tmp_path, capsys):
    def say(*arguments):
        command([*map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().out

    assert "uint32 [?, 3]" in say("inspect", path)
    assert str(FIXED["int8"][0, 0, 0]) in say("head", path)
    shown = json.loads(say("head", path, "--json", "--skip", 3, "-n", 1))
    assert (shown["v_uint32"], shown["int64"]) == (RAGGED["v_uint32"][3].tolist(), FIXED["int64"][3].tolist())
    assert "Buckets([" in say("plan", path, "--batch-size", 2)
    say("report", path, "-o", tmp_path / "report.html")
    assert "float16 [2, 3]" in (tmp_path / "report.html").read_text()
    shardsmith.verify(path)

    source = Arrays(FIXED | RAGGED | {"y": LABELS}, label="y")
    layout = reader.open(path).layout
    copy = shardsmith.convert(source, tmp_path / "copy", layout=layout, schema_from=path).path
    say("compact", copy, "--layout", {"rows": "packed", "packed": "rows"}[layout])
    assert_same(next(iter(loader(copy)))[0], WHOLE)


def test_tensorflow_datasets_reads_an_export(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    arrays = {"x": FIXED["int16"], "half": FIXED["float16"], "flags": RAGGED["v_bool"]}
    path = shardsmith.convert(Arrays(arrays), tmp_path / "out", layout="packed").path
    command(["export", str(path), str(tmp_path / "tfds"), "--format", "tfds"], standalone_mode=False)
    rows = tfds.builder_from_directory(tmp_path / "tfds").as_dataset(split="train").as_numpy_iterator()
    for number, row in enumerate(rows):
        assert_same(row, {name: values[number] for name, values in arrays.items()})
    assert number == 11


class TensorKind(shardsmith.Kind):
    columns: ClassVar[dict] = {}

    def read(self, piece, reader):
        yield pa.record_batch(self.columns)[1:]


class Tensors(shardsmith.ColumnSource):
    implementation = TensorKind
    kind: str = "tensors"


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_an_outside_kind_yields_arrow_tensors_that_may_be_missing(layout, tmp_path, monkeypatch):
    values = np.arange(24, dtype=np.int16).reshape(4, 2, 3)
    plain = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
    turned = pa.FixedShapeTensorArray.from_numpy_ndarray(values.transpose(0, 2, 1))
    gaps, steps = plain.take(pa.array([0, 1, None, 3])), pa.ListArray.from_arrays([0, 1, 1, 2, 4], plain)
    monkeypatch.setattr(TensorKind, "columns", {"gaps": gaps, "turned": turned, "steps": steps})
    monkeypatch.setitem(kinds.BUILT_IN, "tensors", Tensors)
    (tmp_path / "a").write_text("a")
    path = shardsmith.convert(Tensors(tmp_path / "a"), tmp_path / "out", layout=layout).path
    assert reader.open(path).read().to_pydict() == {
        "gaps": [values[1].tolist(), None, values[3].tolist()],
        "turned": values[1:].transpose(0, 2, 1).tolist(),
        "steps": [[], values[1:2].tolist(), values[2:].tolist()],
    }
    [found] = loader(path, ["gaps"], gaps=reader.Fill(-1, mask=True))
    assert (found["gaps"][:, 0, 0].tolist(), found["gaps_mask"][:, 1, 2].tolist()) == ([6, -1, 18], [True, False, True])
