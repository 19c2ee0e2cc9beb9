"""`stack` gives what NumPy makes of the same loader's separate arrays."""

import itertools
import json
import pickle
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from shardsmith import DataError, UsageError, reader
from shardsmith.reader import Fill, Loader, Log, OneHot, Quantiles, Standardize, stacked_views

LAYOUTS = ["rows", "packed"]
ROWS = 300
INTEGERS, FLOATS = ["i0", "i1", "i2", "i10"], ["f0", "f1", "f2"]
NUMBERS = [*INTEGERS, *FLOATS, "d0", "d1"]
OTHERS = ["b0", "b1", "id0", "id1", "vector"]


def convert(folder, columns, layout="rows", **options):
    source = shardsmith.Table(pa.table(columns), **options)
    return reader.open(shardsmith.convert(source, folder, layout=layout, workers=1).path)


def columns():
    random = np.random.default_rng(0)

    def gaps(values):
        return pa.array(values, mask=random.random(ROWS) < 0.2)

    return {
        "i1": gaps(random.integers(-900, 900, ROWS)),
        "f0": gaps(random.normal(size=ROWS).astype(np.float32)),
        "i0": random.integers(0, 4, ROWS),
        "word": [f"w{i % 7}" * (i % 3) for i in range(ROWS)],
        "i10": np.full(ROWS, 5),
        "i2": gaps(random.integers(1 << 20, 1 << 24, ROWS)),
        "f1": random.normal(5, 3, ROWS).astype(np.float32),
        "f2": np.where(np.arange(ROWS) % 50, 0.5, np.inf).astype(np.float32),
        "d0": gaps(random.normal(size=ROWS)),
        "d1": random.normal(size=ROWS),
        "b0": gaps(random.random(ROWS) < 0.5),
        "b1": random.random(ROWS) < 0.5,
        "id0": gaps([f"a{i % 9}" for i in range(ROWS)]),
        "id1": [f"b{i % 31}" for i in range(ROWS)],
        "vector": random.normal(size=(ROWS, 3)).astype(np.float32).tolist(),
        "history": [[1] * (1 + i % 4) for i in range(ROWS)],
        "label": np.arange(ROWS) % 3,
    }


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    options = {"label": "label", "vocab": ["id0"], "hash": {"id1": 50}, "types": {"d*": "float64"}}
    return {layout: convert(tmp_path_factory.mktemp(layout), columns(), layout, **options) for layout in LAYOUTS}


@pytest.fixture(params=LAYOUTS)
def data(request, datasets):
    return datasets[request.param]


def first(rows, **options):
    batch = next(iter(Loader(rows, batch_size=ROWS, **options)))
    return batch[0] if isinstance(batch, tuple) else batch


def assert_stacks(rows, stack, **options):
    """`stack` has plain lists of names. Groups have one more axis before the columns."""
    members = {name for names in stack.values() for name in names}
    for plain, stacked in zip(Loader(rows, **options), Loader(rows, stack=stack, **options), strict=True):
        expected = {name: values for name, values in plain[0].items() if name not in members}
        for name, names in stack.items():
            parts = [plain[0][each].reshape(*plain[1].shape, -1) for each in names]
            types = {part.dtype.name for part in parts}
            dtype = "bool" if types == {"bool"} else max(types & {"float32", "float64"}, default="int64")
            expected[name] = np.concatenate([part.astype(dtype) for part in parts], axis=-1)
            assert stacked[0][name].flags.c_contiguous
        assert stacked[0].keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(stacked[0][name], values, strict=True)
        np.testing.assert_equal(stacked[1:], plain[1:])


VIEWS = [
    None,
    Fill(7),
    Fill(mask=True),
    Standardize(),
    Standardize(mask=True),
    Log(),
    Quantiles(3),
    Quantiles(8, mask=True),
]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(LAYOUTS), st.data())
def test_any_columns_with_any_views(datasets, layout, draws):
    few = draws.draw(st.lists(st.sampled_from(VIEWS), min_size=1, max_size=2))
    views = {name: view for name in NUMBERS if (view := draws.draw(st.sampled_from(few)))}
    views |= draws.draw(st.sampled_from([{}, {"i0": OneHot(), "id0": OneHot()}]))
    masks = [f"{name}_mask" for name, view in views.items() if getattr(view, "mask", False)]
    stack = {}
    for name, known in (("a", NUMBERS + OTHERS), ("b", INTEGERS), ("c", FLOATS), ("masks", masks)):
        if known and (name == "a" or draws.draw(st.booleans())):
            stack[name] = draws.draw(st.permutations(known))[draws.draw(st.integers(0, len(known) - 1)) :]
    features = ["word", *NUMBERS, *OTHERS]
    assert_stacks(datasets[layout], stack, features=features, views=views, fill=1, batch_size=64)


@pytest.mark.parametrize("view", VIEWS)
def test_runs_of_columns_in_several_tiles(data, view, monkeypatch):
    monkeypatch.setattr(stacked_views, "_TILE_VALUES", 100)
    views = dict.fromkeys(NUMBERS, view) if view else {}
    masks = {"masks": [f"{name}_mask" for name in INTEGERS + FLOATS]} if getattr(view, "mask", False) else {}
    for stack in ({"i": INTEGERS, "f": FLOATS, "b": ["b0", "b1"]}, {"all": ["i0", "f0", "i1", "f1", "i2", "d0"]}):
        assert_stacks(data, stack | masks, views=views, fill=0, batch_size=77)


def test_selections_weights_and_ranks(data, datasets):
    rows, stack = data.select(), {"x": INTEGERS + FLOATS, "ids": ["id1", "id0"]}
    mixed = reader.mix([each.select() for each in datasets.values()], [1, 2])
    for selection in (rows.where(pc.field("i0") > 1), rows.balance({0: 2}), rows.groups("i0", 5), mixed):
        assert_stacks(selection, stack, fill=0, record_number=True, weight="balanced")
    assert_stacks(data, stack, fill=0, features=[*NUMBERS, *OTHERS], weight="i0", rank=1, world_size=2)


def test_a_glob_takes_inputs_in_the_order_of_the_dataset(data):
    options = {"fill": 0, "training": False, "views": {"i1": Fill(mask=True)}}
    plain = first(data, **options)
    found = first(data, features=sorted(INTEGERS), stack={"x": "*", "y": ["i2", "i?"], "m": "i*_mask"}, **options)
    assert list(found) == ["x", "y", "m"]
    for name, members in {"x": ["i1", "i0", "i10", "i2"], "y": ["i2", "i1", "i0"], "m": ["i1_mask"]}.items():
        np.testing.assert_array_equal(found[name], np.stack([plain[each] for each in members], 1), strict=True)
    assert list(first(data, features=["i1", "f1"], stack={"i1": "i*"}, **options)) == ["i1", "i1_mask", "f1"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_whole_range_of_integers(tmp_path, layout):
    values = {"a": [-(1 << 63), (1 << 63) - 1], "b": [1 << 62, (1 << 62) + 1], "c": [-7, -7], "d": [-1, 1 << 33]}
    data = convert(tmp_path, values, layout)
    assert first(data, training=False, stack={"x": "*"})["x"].T.tolist() == list(values.values())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_integer_that_would_change_is_an_error(tmp_path, layout):
    values = {
        "single": np.float32([0.5, 1, 2]),
        "double": [0.1, 1, 2],
        "odd": [0, (1 << 24) + 1, 1 << 25],
        "even": [0, 1 << 24, 1 << 40],
        "huge": [0, (1 << 63) - 1, 1],
        "unsigned": np.uint64([0, 1 << 63, 1]),
        "gap": [1, None, 2],
        "pair": [[0, 1], [2, (1 << 24) + 1], [3, 4]],
    }
    data = convert(tmp_path, values, layout, types={"double": "float64"})

    def stacked(*names, rows=data, fill=0):
        return first(rows, features=names, stack={"x": names}, fill=fill, training=False)["x"]

    for names in (("single", "odd"), ("double", "huge"), ("odd", "unsigned")):
        with pytest.raises(UsageError, match=f'"{names[1]}" has the value {values[names[1]][1]},') as caught:
            Loader(data, features=names, stack={"x": names})
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(UsageError, match='"pair" has the value 16777217, which would change in the float32 matrix'):
        stacked("single", "pair")
    with pytest.raises(UsageError, match='"gap" has the value 99999999,'):
        Loader(data, features=["single", "gap"], stack={"x": "*"}, fill=99_999_999)
    assert stacked("single", "even")[:, 1].tolist() == values["even"]
    assert stacked("double", "odd")[:, 1].tolist() == values["odd"]
    others = data.select().where(pc.field("single") != 1)
    assert stacked("single", "odd", "unsigned", rows=others).tolist() == [[0.5, 0, 0], [2, 1 << 25, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stack": "i*"}, "expected a dict"),
        ({"stack": {"x": []}}, "needs a feature's name, a glob or a list"),
        ({"stack": {"x": {"i0", "i1"}}}, "needs a feature's name, a glob or a list"),
        ({"stack": {3: "i*"}}, "must be text"),
        ({"stack": {"x": "I0"}}, 'there is no input "I0". Did you mean "i0"?'),
        ({"stack": {"x": "z*"}}, '"z*" matches no input'),
        ({"stack": {"x": ["i0", "label"]}}, "A label cannot be stacked"),
        ({"stack": {"x": "f*"}, "features": ["i0"]}, "Add them to features="),
        ({"stack": {"x": ["i0", "word"]}}, '"word" is text'),
        ({"stack": {"x": "history"}}, "Fill(length=N)"),
        ({"stack": {"f0": "i*"}}, 'already has an array "f0"'),
        ({"stack": {"label": "i*"}}, 'already has an array "label"'),
        ({"stack": {"x": "i*"}, "features": ["i0", "i1"], "fill": None}, 'values of "i1" are missing'),
    ],
)
def test_a_wrong_stack_is_refused(datasets, options, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        Loader(datasets["rows"], **{"fill": 0} | options)


def test_windows_of_tokens_and_capped_lists(kinds, data):
    assert_stacks(kinds / "tokens", {"x": ["tokens"]}, views={"tokens": reader.Windows(4096, mask=True)})
    assert_stacks(data, {"x": ["i0", "history", "i10"]}, views={"history": Fill(length=3)}, fill=0)
    for kind, message in (("sparse", "Padded"), ("frames", "only one axis"), ("tokens", "no fixed length")):
        with pytest.raises(UsageError, match=message):
            Loader(kinds / kind, stack={"x": "*"}, fill=0)


def test_a_state_resumes_only_with_the_same_columns(data):
    state = json.loads(json.dumps(Loader(data, fill=0, stack={"x": ["i1", "i0"]}).state(3)))
    assert Loader(data, fill=0, stack={"x": "i[01]"}).resume(state) == 3
    for stack in ({"x": ["i0", "i1"]}, None):
        with pytest.raises(UsageError, match="stack="):
            Loader(data, fill=0, stack=stack).resume(state)


def test_tensorflow_and_keras_inputs(data):
    loader = Loader(data, fill=0, batch_size=64, stack={"x": NUMBERS[:7], "ids": "id?"}, views={"i0": OneHot()})
    inputs = loader.keras_inputs()
    assert [(inputs[name].shape, inputs[name].dtype) for name in ("x", "ids")] == [
        ((None, 10), "float32"),
        ((None, 2), "int64"),
    ]
    for (found, _), (expected, _) in itertools.zip_longest(loader.tf().as_numpy_iterator(), loader.epoch(0)):
        assert found.keys() == inputs.keys()
        for name in ("x", "ids"):
            np.testing.assert_array_equal(found[name], expected[name], strict=True)


def test_a_plan_has_the_matrices_and_the_embeddings_of_their_columns(data):
    options = {"features": [*INTEGERS, *FLOATS, "id0", "id1"], "batch_size": 10, "views": {"f0": Fill(float("nan"))}}
    plain = shardsmith.plan(data._folder.root, **options)
    plan = shardsmith.plan(data._folder.root, stack={"x": ["i?", "i10", "f*"], "id0": "id*"}, **options)
    assert {name: (each.dtype, each.shape, each.bytes) for name, each in plan.arrays.items()} == {
        "x": ("float32", [10, 7], 280),
        "id0": ("int64", [10, 2], 160),
        "label": ("int64", [10], 80),
    }
    assert (plan.embeddings, plan.ids, list(plan.embeddings)) == (plain.embeddings, plain.ids, ["id0", "id1"])
    exec(plan.code, names := {})
    features, _ = next(iter(names["batches"]))
    assert {name: each.shape[1:] for name, each in features.items()} == {"x": (7,), "id0": (2,)}
    assert names["inputs"]["x"].shape == (None, 7)


def test_the_preprocessor_gives_the_same_matrices(data, tmp_path):
    views = {"i0": OneHot(), "f0": Standardize(mask=True), "i1": Fill(-1, mask=True), "d0": Log()}
    stack = {"x": ["f?", "i?", "vector"], "wide": ["d*", "i2"], "ids": "id*", "real": "*_mask"}
    options = {"features": [*NUMBERS, *OTHERS], "views": views, "stack": stack, "fill": 0, "training": False}
    expected, raw = first(data, **options), pa.table(columns())
    shardsmith.Preprocessor(Loader(data, record_number=True, **options)).save(tmp_path / "saved")
    prepare = shardsmith.Preprocessor.load(tmp_path / "saved")
    pq.write_table(raw, tmp_path / "new.parquet")
    [(from_file, _)] = prepare.batches(tmp_path / "new.parquet", ROWS)
    for found, count in ((prepare(raw), ROWS), (prepare(raw[:3].to_pylist()), 3), (from_file, ROWS)):
        assert list(found) == list(expected) == [*stack, "i10", "b0", "b1"]
        for name, values in found.items():
            np.testing.assert_array_equal(values, expected[name][:count], strict=True)


def test_prediction_never_rounds_an_integer(tmp_path):
    data = convert(tmp_path / "out", {"n": [1, 2], "f": np.float32([0.5, 1.5]), "word": ["a", "b"]}, vocab=["word"])
    views = {"f": Standardize(mask=True), "word": OneHot()}
    prepare = shardsmith.Preprocessor(Loader(data, views=views, stack={"x": "*", "n": "n", "real": "f_mask"}))
    rows = {"n": [7, (1 << 24) + 1], "f": [2.5, 1.5], "word": ["b", "c"]}
    with pytest.raises(DataError, match='sample 2: column "n" has the value 16777217, which would change'):
        prepare(rows)
    (tmp_path / "new.csv").write_text("n,f,word\n7,2.5,b\n16777217,1.5,c\n")
    with pytest.raises(DataError, match=r'new\.csv:3: column "n"'):
        list(prepare.batches(tmp_path / "new.csv"))
    inputs = {"n": np.array(rows["n"]), "f": np.float32(rows["f"]), "word": np.array(rows["word"], object)}
    found = prepare.keras().predict_on_batch(inputs)
    expected = prepare({name: values[:1] for name, values in rows.items()})
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name][:1], values, strict=True)
    assert np.isnan(found["x"][1]).tolist() == [True, False, False, False, False, False]
