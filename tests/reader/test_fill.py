"""The loader invents no value: a view or `fill` says what missing numbers and padding become."""

import datetime
import json
import math
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import exact, write_files
from shardsmith import UsageError, reader

LAYOUTS = ["rows", "packed"]
TENSOR = pa.fixed_shape_tensor(pa.float32(), [2])


def table(folder, columns, layout="rows", **options):
    source = shardsmith.Table(pa.table(columns), **options)
    return reader.open(shardsmith.convert(source, folder, layout=layout, workers=1).path)


def tokens(folder, *texts, **options):
    raw = write_files(folder / "raw", {f"a/{number}.txt": text for number, text in enumerate(texts)})
    return shardsmith.convert(shardsmith.Tokens(raw, **options), folder / "out", workers=1).path


def steps(folder, *values):
    """A dataset whose feature "x" is a tensor with a variable first axis."""
    for number, value in enumerate(values):
        (folder / "raw").mkdir(exist_ok=True)
        np.save(folder / "raw" / f"{number}.npy", np.array(value, np.float32).reshape(-1, 2))
    source = shardsmith.Files(folder / "raw", read=read_steps, version="1")
    return shardsmith.convert(source, folder / "out", workers=1).path


def read_steps(path):
    return {"x": np.load(path)}


def read(data, **options):
    [batch] = reader.Loader(data, batch_size=99, training=False, **options)
    return {name: values.tolist() for name, values in (batch[0] if isinstance(batch, tuple) else batch).items()}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("column", "fill", "expected"),
    [
        (pa.array([5, None]), -1, [5, -1]),
        (pa.array([5, None]), 0, [5, 0]),
        (pa.array([5, None]), np.float32(7), [5, 7]),
        (pa.array([1 << 63, None], pa.uint64()), (1 << 64) - 1, [1 << 63, (1 << 64) - 1]),
        (pa.array([0.5, None], pa.float32()), math.nan, [0.5, math.nan]),
        (pa.array([False, None]), 1, [False, True]),
        (pa.array([datetime.datetime(1970, 1, 1, 0, 0, 1), None]), -1, [1_000_000, -1]),
        (pa.array([[1, 2], None]), 9, [[1, 2], [9, 9]]),
        (
            pa.ExtensionArray.from_storage(TENSOR, pa.array([[1, 2], None], TENSOR.storage_type)),
            9,
            [[1.0, 2.0], [9.0] * 2],
        ),
    ],
    ids=str,
)
def test_a_missing_number_needs_fill(tmp_path, layout, column, fill, expected):
    data = table(tmp_path, {"x": column, "n": [1, 2]}, layout)
    with pytest.raises(UsageError, match=r'"x" are missing in train.* reader.Loader\(..., fill=0\)'):
        read(data)
    assert exact(read(data, fill=fill)["x"]) == exact(expected)
    assert read(data, features=["n"]) == {"n": [1, 2]}
    assert exact(shardsmith.Preprocessor(reader.Loader(data, fill=fill))({"x": None, "n": 1})["x"].tolist()) == exact(
        expected[1:]
    )


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (reader.Fill(), 0),
        (reader.Fill(7), 7),
        (reader.Standardize(), 0),
        (reader.Log(), 0),
        (reader.Quantiles(2, missing=2), 2),
        (reader.OneHot(3), [0, 0, 0]),
    ],
    ids=str,
)
def test_a_view_says_what_a_missing_number_becomes(tmp_path, view, expected):
    data = table(tmp_path, {"x": [1, 2, None]})
    assert read(data, views={"x": view})["x"][2] == read(data, views={"x": view}, fill=-1.5)["x"][2] == expected


def test_ids_text_and_label_lists_have_their_own_values(tmp_path):
    columns = {
        "text": ["a", None],
        "word": ["a", None],
        "words": [["a", "b"], ["a"]],
        "hashed": [["a", "b"], None],
        "y": [[0, 1], [0]],
    }
    data = table(tmp_path, columns, label="y", vocab="word,words", hash={"hashed": 1})
    expected = {"text": ["a", ""], "word": [2, 0], "words": [[2, 3], [2, 0]], "hashed": [[0, 0], [0, 0]]}
    for fill in (None, 5, math.nan):
        [(_, labels)] = reader.Loader(data, shuffle=False, fill=fill)
        assert (read(data, fill=fill), labels.tolist()) == (expected, [[0, 1], [0, -1]])


@pytest.mark.parametrize(
    ("column", "fill"),
    [
        ([1, None], 0.5),
        ([1, None], math.nan),
        ([1, None], 1 << 63),
        ([True, None], -1),
        (pa.array([1 << 63, None], pa.uint64()), -1),
        (pa.array([1, None], pa.float32()), 1e39),
        ([[1], [1, 2]], 0.5),
    ],
    ids=str,
)
def test_a_fill_that_the_type_cannot_hold_is_an_error(tmp_path, column, fill):
    with pytest.raises(UsageError, match=re.escape(f'fill={fill!r} does not fit "x"')):
        read(table(tmp_path, {"x": column}), fill=fill)


def test_a_fill_need_not_fit_a_feature_without_gaps(tmp_path):
    data = table(tmp_path, {"x": [0.5, None], "n": [1, 2], "pair": [[0, 1], [2, 3]], "y": [True, False]}, label="y")
    assert exact(read(data, fill=math.nan)) == exact({"x": [0.5, math.nan], "n": [1, 2], "pair": [[0, 1], [2, 3]]})
    with pytest.raises(UsageError, match="fill must be one number"):
        read(data, fill={"x": 0})


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from([-2.5, -1.0, 0.0, 3.0]), max_size=3), min_size=1, max_size=4).filter(any),
    st.sampled_from(LAYOUTS),
)
def test_lists_are_refused_exactly_if_their_padding_is_a_real_value(tmp_path_factory, lists, layout):
    data = table(tmp_path_factory.mktemp("lists"), {"x": pa.array(lists, pa.list_(pa.float32()))}, layout)
    longest = max(map(len, lists))
    assert read(data, fill=-9)["x"] == [each + [-9] * (longest - len(each)) for each in lists]
    if min(map(len, lists)) < longest and any(0 in each for each in lists):
        with pytest.raises(UsageError, match=r'padded with 0.*views=\{"x": reader.Fill\(mask=True\)\}'):
            read(data)
    else:
        assert read(data)["x"] == [each + [0] * (longest - len(each)) for each in lists]


@pytest.mark.parametrize("middle", [0, 1])
def test_the_values_are_read_if_an_older_version_has_not_counted_its_zeros(tmp_path, middle):
    table(tmp_path, {"x": [[-1, middle, 2], [3]]})
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["splits"]["train"]["statistics"]["x"].pop("zeros") == 1 - middle
    write_files(tmp_path, dict.fromkeys(["manifest.json", "versions/1.json"], json.dumps(manifest)))
    if middle:
        assert read(tmp_path)["x"] == [[-1, 1, 2], [3, 0, 0]]
    else:
        with pytest.raises(UsageError, match="padded with 0"):
            read(tmp_path)


@pytest.mark.parametrize("view", [reader.Window, reader.Windows, lambda n, **own: reader.Buckets([n], **own)])
def test_a_real_token_0_needs_a_mask_or_another_padding(tmp_path, view):
    path = tokens(tmp_path, "5 6 0 0", "5 6")
    with pytest.raises(UsageError, match=r"Give its view mask=True.*fill=7\)"):
        read(path, views={"tokens": view(4)})
    assert read(path, views={"tokens": view(4)}, fill=7)["tokens"][1] == [5, 6, 7, 7]
    assert read(path, views={"tokens": view(4, pad_value=0)}, fill=7)["tokens"][1] == [5, 6, 0, 0]
    assert read(path, views={"tokens": view(4, mask=True)})["tokens_mask"][1] == [True, True, False, False]
    assert len(read(path, views={"tokens": view(1)})["tokens"][0]) == 1  # nothing is padded


def test_tokens_without_a_0_and_words_need_nothing(tmp_path):
    assert read(tokens(tmp_path / "ids", "5 6", "5"))["tokens"] == [[5, 6], [5, 0]]
    assert read(tokens(tmp_path / "words", "a b", "a"), fill=9)["tokens"] == [[2, 3], [2, 0]]


def test_tensors_with_a_variable_axis(tmp_path):
    path = steps(tmp_path, [-1, 1, 2, 3], [4, 5])
    assert read(path)["x"][1] == [[4, 5], [0, 0]]
    path = steps(tmp_path, [-1, 0, 2, 3], [4, 5])
    with pytest.raises(UsageError, match=r"reader.Buckets\(mask=True\)\}.*fill=-3\)"):
        read(path)
    assert read(path, fill=-2)["x"][1] == [[4, 5], [-2, -2]]


def test_only_the_rows_that_are_read_count(tmp_path):
    write_files(tmp_path, {"train.csv": "x,n\n1,1\n", "val.csv": "x,n\n2,2\n,3\n"})
    sources = [shardsmith.Table(tmp_path / f"{split}.csv", split=split) for split in ("train", "val")]
    data = reader.open(shardsmith.convert(sources, tmp_path / "out", workers=1).path)
    whole, present = data.select("val"), data.select("val").where(pc.field("x").is_valid())
    assert read(data)["x"] == [1]
    assert (
        read(reader.mix([data.select(), present]))["x"]
        == read(data.select("train", "val").where(pc.field("n") < 3))["x"]
    )
    for rows in (whole, whole.where(pc.field("n") > 2), whole.groups("n"), reader.mix([data.select(), whole])):
        with pytest.raises(UsageError, match='"x" are missing'):
            read(rows)


@pytest.mark.parametrize(
    "column",
    [[5, None], [5.0, None], [5.0, math.nan], ["a", None], [[5], None]],
    ids=["int", "float", "NaN", "text", "list"],
)
@pytest.mark.parametrize("options", [{}, {"fill": 0}, {"views": {"rating": reader.Fill()}}], ids=str)
def test_a_missing_label_is_never_trained_on(tmp_path, column, options):
    data = table(tmp_path, {"x": [1, 2], "rating": column, "y": [0, 1]}, label="y")
    with pytest.raises(UsageError, match='label: "rating" is missing in some rows') as refusal:
        reader.Loader(data, label=["y", "rating"], **options)
    rows = eval(re.search(r"reader.Loader\((.*), \.\.\.\)", str(refusal.value))[1])
    [(_, labels)] = reader.Loader(rows, label="rating", **options)
    assert labels.tolist() == column[:1]


def test_outside_training_only_a_view_fills_a_label(tmp_path):
    data = table(tmp_path, {"x": [1, 2], "rating": [5, None]})
    with pytest.raises(UsageError, match="is missing in some rows"):
        read(data, label="rating", fill=0)
    assert read(data, label="rating", views={"rating": reader.Fill(mask=True)})["rating_mask"] == [True, False]


def test_a_missing_weight_needs_a_value(tmp_path):
    data = table(tmp_path, {"x": [1, 2], "w": [0.5, None], "y": [0, 1]}, label="y")

    def weights(**options):
        return next(iter(reader.Loader(data, weight="w", shuffle=False, **options)))[2].tolist()

    for fill in (None, -1, math.nan):
        with pytest.raises(UsageError, match='weight: "w" is missing in some rows'):
            weights(fill=fill)
    assert (weights(fill=0), weights(fill=-1, views={"w": reader.Fill(2)})) == ([0.5, 0], [0.5, 2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parse_needs_and_takes_the_same_fill(tmp_path, layout):
    import tensorflow as tf

    columns = {
        "n": [5, None],
        "big": pa.array([1 << 63, None], pa.uint64()),
        "ok": [False, None],
        "wide": [0.1, None],
        "list": [[0, 2], [3]],
        "tensor": pa.ExtensionArray.from_storage(TENSOR, pa.array([[1, 2], None], TENSOR.storage_type)),
        "word": ["a", None],
    }
    datasets = [table(tmp_path / "table", columns, layout, vocab="word", types={"wide": "float64"})]
    datasets += [reader.open(tokens(tmp_path / "a", "5 0", "5")), reader.open(steps(tmp_path, [0, 1, 2, 3], [4, 5]))]
    for data in datasets:
        [records] = batches = tf.data.TFRecordDataset(data.files()).batch(9)
        with pytest.raises(UsageError, match=r"data.parse\(each, fill=0\)"):
            batches.map(data.parse)
        with pytest.raises(UsageError, match="does not fit"):
            data.parse(records, fill=1e300)
        parsed = data.parse(records, fill=1)
        features = parsed[0] if isinstance(parsed, tuple) else parsed
        assert {name: values.numpy().tolist() for name, values in features.items()} == read(data, fill=1)


def test_new_rows_without_labels_keep_their_order(tmp_path):
    def order(name, columns, **options):
        source = shardsmith.Table(pa.table(columns), label="y" if "y" in columns else None)
        path = shardsmith.convert(source, tmp_path / name, workers=1, **options).path
        [batch] = reader.Loader(path)
        return (batch[0] if isinstance(batch, tuple) else batch)["text"].tolist()

    texts = [*"abcdefghijklmnop"]
    for name, columns in (("labelled", {"text": texts, "y": [0, 1] * 8}), ("plain", {"text": texts})):
        assert order(name, columns) != texts
        assert order(f"new {name}", {"text": texts}, schema_from=tmp_path / name) == texts
    assert order("more", {"text": texts, "y": [0, 1] * 8}, schema_from=tmp_path / "labelled") != texts


def test_a_state_that_a_release_saved_resumes_with_fill(tmp_path):
    released = Path(__file__).parents[1] / "released" / "format-1" / "table"
    state = json.loads((released / "state.json").read_text())["state"]
    state["options"]["views"] = {}  # as format 1 has it for a loader without views
    with pytest.raises(UsageError, match='"price" are missing'):
        reader.Loader(released / "dataset", batch_size=1, seed=5)
    assert reader.Loader(released / "dataset", batch_size=1, seed=5, fill=0).resume(state) == 3
    state = reader.Loader(released / "dataset", fill=0).state(1)
    with pytest.raises(UsageError, match="saved with fill="):
        reader.Loader(released / "dataset", fill=1).resume(state)
