import json
import zipfile

import keras
import made_up
import numpy as np
import pytest
from click.testing import CliRunner
from keras import layers, ops

import shardsmith
from shardsmith import reader
from shardsmith.cli.main import shardsmith as command

BATCH = 8


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps")
    return shardsmith.convert(shardsmith.Tokens(made_up.opcodes(folder / "raw", 64)), folder / "out", workers=1).path


def plan(dataset, model, length=100, **options):
    views = {"tokens": reader.Window(length)} if length else None
    return shardsmith.plan(dataset, model=model, **{"batch_size": BATCH, "views": views, "fill": 257, **options})


def stack(**options):
    return [
        layers.Embedding(258, 50, name="ids", **options),
        layers.Conv1D(64, 3, name="conv", **options),
        layers.MaxPooling1D(2, name="pool", **options),
        layers.LSTM(32, name="lstm", **options),
        layers.Dense(1, name="score", **options),
    ]


def functional(parts, length=None, as_dict=True):
    x = ids = keras.Input((length,), dtype="int32", name="tokens")
    for part in parts:
        x = part(x)
    return keras.Model({"tokens": ids} if as_dict else ids, x)


class Subclassed(keras.Model):
    def __init__(self, key=None, uses_backend=False):
        super().__init__()
        self.parts, self.key, self.uses_backend = stack(), key, uses_backend

    def call(self, inputs):
        import tensorflow as tf

        x = inputs[self.key] if self.key else inputs
        x = tf.identity(x) if self.uses_backend else x
        for part in self.parts:
            x = part(x)
        return x


MODELS = {
    "functional": (lambda: functional(stack()), True),
    "bare": (lambda: functional(stack(), 100, as_dict=False), False),
    "unbuilt": (lambda: keras.Sequential(stack()), False),
    "nested": (lambda: functional([keras.Sequential([functional(stack()[:3], 100, False)]), *stack()[3:]], 100), True),
    "subclassed": (Subclassed, False),
    "subclassed with a dict": (lambda: Subclassed("tokens"), True),
    "subclassed on TensorFlow": (lambda: Subclassed("tokens", uses_backend=True), True),
}


@pytest.mark.parametrize("form", MODELS)
def test_each_form_of_a_model_has_the_arrays_that_running_its_layers_gives(apps, form):
    make, as_dict = MODELS[form]
    found = plan(apps, model := make(), memory="100MB")
    kept, x = {name.split("/")[-1]: size for name, size in found.model.layers.items()}, np.ones((BATCH, 100), np.int32)
    for layer in stack()[:3]:
        assert kept[layer.name] == (x := layer(x).numpy()).nbytes
    assert found.model.weights == found.model.gradients == sum(weight.nbytes for weight in model.get_weights())
    assert (found.model.largest_layer, "as_dict=False" in found.code) == ("lstm", not as_dict)
    assert found.memory.largest_length > 1000


def test_the_limits_just_fit_and_the_model_is_left_as_it_was(apps):
    model = functional(stack(), 100)
    nodes = [len(layer._inbound_nodes) for layer in model.layers]
    verdict = plan(apps, model, 20_000, memory="100MB").memory
    length, size = verdict.largest_length, verdict.largest_batch_size
    assert (verdict.fits, 0 < length < 20_000, 0 < size < BATCH) == (False, True, True)
    assert [plan(apps, model, n, memory="100MB").memory.fits for n in (length, length + 1)] == [True, False]
    assert [plan(apps, model, 20_000, memory="100MB", batch_size=n).memory.fits for n in (size, size + 1)] == [
        True,
        False,
    ]
    assert plan(apps, model, memory="100MB").memory.largest_length == length
    assert plan(apps, model, memory="1KB").memory.largest_length == 0
    assert nodes == [len(layer._inbound_nodes) for layer in model.layers]


def test_the_recommended_view_fits_and_a_sequential_model_trains_and_predicts_with_the_code(apps, tmp_path):
    model = keras.Sequential(stack())
    found = plan(apps, model, None, memory="4MB", fill=None)
    assert (found.memory.fits, "which fits in memory but crops" in " ".join(str(found).split())) == (False, True)
    assert plan(apps, model, None, memory="4MB", views=found.recommended).memory.fits
    exec(found.code, pasted := {})
    model.compile("adam", "mse")
    model.fit(pasted["batches"], shuffle=False, verbose=0)
    new = shardsmith.Preprocessor(pasted["loader"])(made_up.opcodes(tmp_path, 2))
    assert model.predict_on_batch(new).shape == (2, 1)


def test_a_model_that_fixes_its_length(apps):
    model = functional([layers.Embedding(258, 4), layers.Flatten(), layers.Dense(1)], 64)
    found = plan(apps, model, None, memory="1GB")
    assert (found.arrays["tokens"].shape, found.memory.largest_length, found.recommended) == ([BATCH, 64], 64, {})
    with pytest.raises(shardsmith.UsageError, match=r"cannot take a batch of .*int32 \[8, 65\].*Keras says: .*256"):
        plan(apps, model, 65)


class OwnAttention(layers.Layer):
    def call(self, x):
        scores = ops.matmul(x, ops.transpose(x, (0, 2, 1))) + ops.tril(ops.ones((ops.shape(x)[1],) * 2))
        return ops.matmul(ops.softmax(scores), x)


@pytest.mark.parametrize(
    "attend",
    [
        lambda x: layers.MultiHeadAttention(1, 4)(value=x, query=x, use_causal_mask=True),
        lambda x: layers.GroupQueryAttention(4, 1, 1)(x, x),
        lambda x: layers.Attention()([x, x]),
        lambda x: ops.dot_product_attention(x[:, :, None], x[:, :, None], x[:, :, None]),
        OwnAttention(),
    ],
)
def test_attention_grows_with_the_square_of_the_length(apps, attend):
    model = functional([layers.Embedding(258, 4), attend])
    scores = BATCH * 4 * 200_000**2  # which no machine could allocate
    assert 2 <= plan(apps, model, 200_000).model.activations / scores < 3.1


def test_wrappers_mixed_precision_and_frozen_layers(apps):
    def kept(*parts):
        return plan(apps, functional([layers.Embedding(258, 4), *parts])).model

    assert kept(layers.TimeDistributed(layers.Dense(9))).activations == kept(layers.Dense(9)).activations
    assert 2 <= kept(layers.Bidirectional(layers.GRU(64))).activations / kept(layers.GRU(64)).activations + 0.1 < 2.2
    whole, mixed = (plan(apps, functional(stack(dtype=dtype))).model for dtype in ("float32", "mixed_float16"))
    assert (2 * mixed.activations, mixed.weights) == (whole.activations, whole.weights)
    frozen = plan(apps, functional([*stack(trainable=False)[:4], layers.Dense(1, name="head")])).model
    assert (list(frozen.layers), frozen.gradients, frozen.weights) == (["head"], 4 * 33, whole.weights)


@pytest.mark.parametrize("view", ["Windows({}, 50)", "Pack({}, separator=256)"])
def test_the_largest_length_of_views_that_make_their_own_samples(apps, view):
    def verdict(length):
        return plan(apps, functional(stack()), views={"tokens": view.format(length)}, memory="9MB").memory

    length = verdict(100).largest_length  # which is low for a tiny dataset, as longer samples are also fewer
    assert [verdict(round(length * share)).fits for share in (1, 2)] == [True, False]


def test_the_model_gets_what_map_returns(apps):
    def shifted(batch, rng):
        return {"tokens": np.repeat(batch[0]["tokens"], 2, 1)}, batch[1]

    model = functional(stack())
    mapped, plain = plan(apps, model, 100, map=shifted, memory="9MB"), plan(apps, model, 200, memory="9MB")
    assert (mapped.model, "map=shifted" in mapped.code) == (plain.model, True)
    assert mapped.memory.largest_length == pytest.approx(plain.memory.largest_length / 2, rel=0.05)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.SGD(momentum=0.9),
        lambda: keras.optimizers.RMSprop(centered=True),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(amsgrad=True)),
    ],
)
def test_a_file_gives_the_plan_of_its_model_with_its_own_optimizer(apps, tmp_path, optimizer):
    model = functional(stack())
    model.compile(optimizer(), lambda truth, guess: guess)
    model.optimizer.build(model.trainable_weights)
    model.save(tmp_path / "m.keras")
    words = [
        "plan",
        str(apps),
        "--model",
        str(tmp_path / "m.keras"),
        "--view=tokens=Window(100)",
        "--batch-size=8",
        "--json",
    ]
    found = json.loads(CliRunner().invoke(command, words, catch_exceptions=False).stdout)["model"]
    assert found == vars(plan(apps, model).model)
    assert found["optimizer_state"] == sum(each.numpy().nbytes for each in model.optimizer.variables if each.ndim)
    assert plan(apps, model, optimizer="sgd").model.optimizer_state == 0


def test_files_that_hold_code_or_no_model_are_refused(apps, tmp_path):
    functional([layers.Lambda(lambda x: x + 1)]).save(tmp_path / "lambda.keras")
    (tmp_path / "text.keras").write_text("weights")
    zipfile.ZipFile(tmp_path / "empty.keras", "w").close()
    for name, message in [
        ("lambda.keras", "in safe mode.*Keras says: .*Lambda"),
        ("text.keras", "not a zip file"),
        ("empty.keras", "config.json"),
        ("absent.keras", "not a local .keras file"),
    ]:
        with pytest.raises(shardsmith.UsageError, match=message):
            plan(apps, tmp_path / name)
    with pytest.raises(shardsmith.UsageError, match="expected a Keras model"):
        plan(apps, layers.Dense(1))


def test_without_a_model_nothing_is_said_to_fit(apps):
    found = plan(apps, None, memory="8GB")
    assert (found.memory.fits, found.memory.needed + found.memory.left) == (None, 8 * 10**9)
    assert ("fits" in str(found), "for the model" in " ".join(str(found).split())) == (False, True)
    assert plan(apps, None, memory="1KB").memory.fits is False


def test_the_estimate_is_near_the_peak_of_a_real_step(apps):
    import measure_steps

    estimate, peak = measure_steps.measure("opcode", apps, 32)
    assert 1 / 1.5 < estimate / peak < 1.5


@pytest.mark.parametrize(("name", "arrays"), [("relu", 1), ("silu", 2), ("gelu", 4)])
def test_an_activation_counts_its_intermediate_arrays(apps, name, arrays):
    fused = plan(apps, functional([layers.Embedding(258, 4), layers.Dense(32, name, name="wide")])).model
    apart = plan(apps, functional([layers.Embedding(258, 4), layers.Dense(32), layers.Activation(name)])).model
    assert fused.layers["wide"] == arrays * BATCH * 100 * 32 * 4
    assert name == "relu" or apart.activations == fused.activations
