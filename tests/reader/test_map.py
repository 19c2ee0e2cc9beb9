"""`Loader(map=...)` and `as_dict=False`."""

import threading
import traceback

import numpy as np
import pytest

import shardsmith
from shardsmith import reader

ROWS = 203


@pytest.fixture(scope="module", params=["rows", "packed"])
def data(request, tmp_path_factory):
    rows = [{"x": i, "z": i / 4, "word": f"w{i}", "ids": [1] * (1 + i % 9), "y": i % 2} for i in range(ROWS)]
    out = tmp_path_factory.mktemp("map") / "out"
    return shardsmith.convert(shardsmith.Table(rows, label="y"), out, layout=request.param).path


def with_noise(batch, rng):
    features, label = batch
    features["x"] += 1000
    return {"x": features["x"], "noise": rng.random((len(label), 3), np.float32)}, label


def noise_of(batches):
    return [features["noise"][0, 0] for features, _ in batches]


def test_the_function_gets_each_batch_in_a_thread_and_may_change_it(data):
    threads = set()

    def function(batch, rng):
        threads.add(threading.current_thread())
        return with_noise(batch, rng)

    plain, mapped = (reader.Loader(data, batch_size=10, map=each) for each in (None, function))
    for _ in range(2):
        assert [(f["x"] + 1000).tolist() for f, _ in plain] == [f["x"].tolist() for f, _ in mapped]
    assert threading.current_thread() not in threads


def test_random_numbers_depend_on_the_seed_epoch_step_and_rank_alone(data):
    def loader(**options):
        return reader.Loader(data, batch_size=5, map=with_noise, world_size=2, **{"rank": 0} | options)

    whole = noise_of(loader().epoch(3))
    assert noise_of(loader().epoch(3, 7)) == whole[7:]
    assert noise_of(loader(shuffle_bytes="1MB", shuffle=False).epoch(3)) == whole
    others = [*noise_of(loader().epoch(4)), *noise_of(loader(seed=1).epoch(3)), *noise_of(loader(rank=1).epoch(3))]
    assert len({*whole, *others}) == 4 * len(whole)


def test_exceptions_keep_their_type_and_traceback(data):
    def failing(batch, rng):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        list(reader.Loader(data, map=failing))
    assert "in failing" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(shardsmith.UsageError, match="must return the new batch"):
        list(reader.Loader(data, map=lambda batch, rng: None))
    with pytest.raises(shardsmith.UsageError, match=r"takes \(batch, rng\)"):
        reader.Loader(data, map="flip")


def test_a_preprocessor_refuses_a_loader_with_a_function(data):
    with pytest.raises(shardsmith.UsageError, match="without map"):
        shardsmith.Preprocessor(reader.Loader(data, map=with_noise))


def reshaping(batch, rng):
    features, label = batch
    longest = rng.integers(1, 6)
    inputs = {
        "pair": np.stack([features["z"], features["z"]], 1)[:, ::-1],
        "ids": features["ids"],
        "cut": features["ids"][:, :longest],
        "word": [word.upper() for word in features["word"]],
    }
    return inputs, {"y": label, "same": np.eye(len(label), dtype=np.float32)}, np.ones(len(label), np.float32)


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_tensorflow_and_keras_follow_the_function(data, drop_remainder):
    loader = reader.Loader(data, batch_size=8, map=reshaping, drop_remainder=drop_remainder)
    batches, rows = loader.tf(), 8 if drop_remainder else None
    inputs, labels, _ = batches.element_spec
    assert {name: spec.shape.as_list() for name, spec in (inputs | labels).items()} == {
        "pair": [rows, 2],
        "ids": [rows, 9],
        "cut": [rows, None],
        "word": [rows],
        "y": [rows],
        "same": [rows, rows],
    }
    assert {name: (each.shape, each.dtype) for name, each in loader.keras_inputs().items()} == {
        "pair": ((None, 2), "float32"),
        "ids": ((None, None), "int64"),
        "cut": ((None, None), "int64"),
        "word": ((None,), "string"),
    }
    for epoch in range(2):
        for (found, *_), (expected, *_) in zip(batches.as_numpy_iterator(), loader.epoch(epoch), strict=True):
            assert [word.decode() for word in found.pop("word")] == expected.pop("word").tolist()
            np.testing.assert_equal(found, expected)


def test_tensorflow_names_an_array_that_changes_later(data):
    def widening(batch, rng):
        return {"a": np.zeros((len(batch[1]), 3 if batch[0]["x"][0] == 100 else 2))}

    batches = reader.Loader(data, batch_size=2, shuffle=False, map=widening).tf()
    with pytest.raises(Exception, match=r"batch\['a'\] as float64 \[None, 2\] at first, and now as float64 \[2, 3\]"):
        list(batches)
    with pytest.raises(shardsmith.UsageError, match=r"np\.stack"):
        reader.Loader(data, batch_size=7, map=lambda batch, rng: {"ids": list(batch[0]["ids"])}).tf()


def test_sparse_rows_pass_through_a_function(tmp_path):
    import tensorflow as tf

    (path := tmp_path / "a.libsvm").write_text("".join(f"{i % 2} {1 + i % 5}:{i}.5 9:1\n" for i in range(20)))
    data = shardsmith.convert(shardsmith.Sparse(path), tmp_path / "out").path

    def doubled(batch, rng):
        return batch[0]._replace(values=2 * batch[0].values), batch[1]

    plain, mapped = (reader.Loader(data, batch_size=8, as_dict=False, map=each) for each in (None, doubled))
    assert mapped.keras_inputs().sparse
    for (before, _), (after, _) in zip(plain.tf(), mapped.tf(), strict=True):
        np.testing.assert_equal(2 * tf.sparse.to_dense(before).numpy(), tf.sparse.to_dense(after).numpy())


def test_a_sequential_model_trains_and_predicts_with_a_bare_array(data, tmp_path):
    import keras

    loader = reader.Loader(data, features=["x", "z"], stack={"both": "*"}, as_dict=False, weight="balanced")
    model = keras.Sequential([loader.keras_inputs(), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(loader.keras(), shuffle=False, verbose=0)
    shardsmith.Preprocessor(loader).save(tmp_path / "inputs")
    prepare = shardsmith.Preprocessor.load(tmp_path / "inputs")
    assert prepare({"x": 3, "z": 0.5}).tolist() == [[3, 0.5]]
    assert model.predict_on_batch(prepare({"x": 3, "z": 0.5})).shape == (1, 1)
    assert prepare.keras().output.shape == (None, 2)
    (path := tmp_path / "new.csv").write_text("x,z\n1,2\n")
    assert [array.tolist() for array, _ in prepare.batches(path)] == [[[1, 2]]]


def test_a_bare_array_needs_exactly_one_input(data):
    unlabelled = reader.Loader(data, features="x", label=None, shuffle=False, as_dict=False)
    assert np.concatenate(list(unlabelled)).tolist() == list(range(ROWS))
    with pytest.raises(shardsmith.UsageError, match=r'has "x", "z"\. Choose one with features='):
        reader.Loader(data, features=["x", "z"], as_dict=False)
