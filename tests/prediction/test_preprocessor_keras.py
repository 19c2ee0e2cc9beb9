"""`Preprocessor.keras()` gives the preprocessor's features, also as a SavedModel without Shardsmith."""

import json

import numpy as np
import pytest

from helpers import run_python
from shardsmith import Preprocessor, UsageError, reader

COLUMNS = {
    "price": [3.5, None, 0.125, -2.75, 19.99, 7.1],
    "wide": [123456789.123, 5.5, None, 1e-3, 2.5, 0.1],
    "count": [3, 1, 4, 1, 5, 9],
    "gaps": [2, None, 0, 1, 2, 1],
    "ok": [True, False, True, True, False, True],
    "site": ["a", "b", "", "a", "é", "[UNK]"],
    "user": ["007", "", "x", "y", "7", "z"],
    "note": ["p", "", "q", "r", "s", "t"],
}
CSV = "".join(
    ",".join("" if cell is None else str(cell) for cell in row) + "\n"
    for row in (COLUMNS, *zip(*COLUMNS.values(), strict=True))
)
NEW = COLUMNS | {"site": ["new", "b", "", "a", "é", "[UNK]"], "count": [3, 1, -4, 1, 5, 10**12]}
VIEWS = {
    "price": reader.Standardize(mask=True),
    "wide": reader.Fill(0.1),
    "count": reader.Standardize(),
    "gaps": reader.OneHot(),
    "site": reader.Fill(mask=True),
    "note": reader.Fill(mask=True),
}
IDS = {"vocab": "site", "hash": {"user": 101}}


def rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def assert_same_features(prepare, columns):
    import tensorflow as tf

    model = prepare.keras()
    given = {
        name: tf.constant([np.nan if cell is None else cell for cell in columns[name]], each.dtype)
        for name, each in model.input.items()
    }
    found, expected = model(given), prepare(rows(columns))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        ours = found[name].numpy()
        assert ours.dtype == values.dtype, name
        assert ours.tolist() == ([text.encode() for text in values] if values.dtype.hasobject else values.tolist()), (
            name
        )


def test_the_model_gives_the_same_features(convert):
    path = convert(CSV, **IDS, cross=["site,user=50", "count,site=7"]).path
    assert_same_features(Preprocessor(reader.Loader(path, views=VIEWS)), NEW)


def test_null_markers_and_lags(convert):
    path = convert(CSV, **IDS, null=["x", "a", "1"], exclude="note").path
    assert_same_features(Preprocessor(reader.Loader(path, views={"site": reader.OneHot()}, fill=0)), NEW)
    loader = reader.Loader(
        convert(CSV, lags={"count": 2}, allow="lag-order").path,
        features="count_lags",
        views={"count_lags": VIEWS["price"]},
    )
    assert_same_features(Preprocessor(loader), {"count_lags": [[1, 2], [30, 4]]})


def test_a_number_is_a_null_marker_only_if_the_conversion_took_it_for_one(convert):
    path = convert("gone,kept,both\n-1,-1.0,-1\n-2.5,-2.5,-1.0\n3.5,3.5,3.5\n", null="-1").path
    loader = reader.Loader(path, features=["gone", "kept"], fill=9, training=False)
    [expected], model = loader, Preprocessor(loader).keras()
    found = model(dict.fromkeys(expected, np.array([-1, -2.5, 3.5], np.float32)))
    assert {name: found[name].numpy().tolist() for name in found} == {"gone": [9, -2.5, 3.5], "kept": [-1, -2.5, 3.5]}
    np.testing.assert_equal({name: found[name].numpy() for name in found}, expected)
    with pytest.raises(UsageError, match='null for "both", where -1 is also a real value'):
        Preprocessor(reader.Loader(path, fill=9)).keras()


def test_nan_does_not_become_0_without_a_fill(convert):
    model = Preprocessor(reader.Loader(convert("x\n0.5\n").path)).keras()
    assert np.isnan(model({"x": np.array([np.nan], np.float32)})["x"]).all()


@pytest.mark.filterwarnings("error:When providing `inputs`")
def test_columns_with_any_names_can_be_exported(convert, tmp_path):
    import keras
    import tensorflow as tf

    names = ["unit price", "unit_price", "café", "温度", "重量", "_id", "class"]
    loader = reader.Loader(convert(",".join(names) + "\n" + ",".join(["0.5"] * 7) + "\n").path)
    inputs, front = loader.keras_inputs(), Preprocessor(loader).keras()
    model = keras.Model(inputs, keras.ops.stack([inputs[name] for name in names], axis=1))
    given = {name: tf.constant([float(place)]) for place, name in enumerate(names)}
    for exported in (model, keras.Model(front.input, model(front.output))):
        exported.export(str(tmp_path / "served"), verbose=False)
        served = tf.saved_model.load(tmp_path / "served")
        assert served.serve(given).numpy().tolist() == [[*range(7)]]
        arguments = served.signatures["serving_default"].structured_input_signature[1]
        assert {*arguments} == {"unit_price_2", "unit_price", "cafe", "input", "input_2", "id", "class_"}


def test_what_cannot_be_expressed_is_named(convert):
    text = "a,b,c,tags,day\n" + "x,y,z,p|q,2024-01-02\n" * 2
    prepare = Preprocessor(reader.Loader(convert(text, multi={"tags": "|"}, cross="a,b,c=9").path))
    with pytest.raises(UsageError, match=r'multi of "tags"; .*timestamp "day"; the cross "a_x_b_x_c"'):
        prepare.keras()
    with pytest.raises(UsageError, match="the option function"):
        Preprocessor(reader.Loader(convert(text, function=lambda batch: batch, function_version="1").path)).keras()


SERVE = """
import json, sys
sys.modules["shardsmith"] = None
import tensorflow as tf
served, columns = tf.saved_model.load(sys.argv[1]), json.loads(sys.argv[2])
[[specs], _] = served.serve.concrete_functions[0].structured_input_signature
given = {n: tf.constant([float("nan") if c is None else c for c in columns[n]], s.dtype) for n, s in specs.items()}
print(json.dumps(served.serve(given).numpy().tolist()))
"""


def test_an_exported_model_serves_raw_rows_without_shardsmith(convert, tmp_path):
    import keras

    path = convert(CSV, **IDS, cross="site,user=50").path
    loader = reader.Loader(path, features=["price", "count", "gaps", "site", "user", "site_x_user"], views=VIEWS)
    prepare, inputs = Preprocessor(loader), loader.keras_inputs()
    keras.utils.set_random_seed(0)
    parts = [keras.layers.Embedding(101, 2)(inputs[name]) for name in ("site", "user", "site_x_user")]
    parts += [inputs["gaps"], inputs["price"][:, None], keras.ops.tanh(inputs["count"][:, None])]
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.ops.concatenate(parts, 1)))
    front = prepare.keras()
    keras.Model(front.input, model(front.output)).export(str(tmp_path / "served"), verbose=False)

    done = run_python(SERVE, tmp_path / "served", json.dumps(NEW))
    assert done.returncode == 0, done.stderr
    expected = model.predict(prepare(rows(NEW)), verbose=0)
    assert len(np.unique(expected)) == len(expected)
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-6)
