import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import shardsmith
from shardsmith import reader
from shardsmith.reader.views.sparse import SparseBatch
from shardsmith.tools.plan import id_counts, measure
from shardsmith.tools.plan.memory import OPTIMIZER_SLOTS
from shardsmith.tools.plan.padding import PaddingSummary, ViewFit, recommend

CASES = [
    ("table", {}, {}),
    ("table", {"tags": "Fill(mask=True)", "ad": "OneHot()", "price": "Standardize()"}, {"world_size": 3}),
    ("tokens", {}, {}),
    ("tokens", {"tokens": "Buckets([32, 128, 512], keep='head', mask=True)"}, {"drop_remainder": True}),
    ("tokens", {"tokens": "Buckets([32, 128, 60000])"}, {"split": "val"}),
    ("smali", {"tokens": "Window(100)"}, {}),
    ("sparse", {}, {}),
    ("sparse", {"features": "Padded(8)"}, {}),
    ("pairs", {}, {"world_size": 2}),
    ("frames", {"frames": "Clip(6, 16, stride=2, clips=3)", "label": "OneHot()"}, {}),
]


def flags(views, options):
    own = [f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}" for name, value in options.items()]
    return ["--batch-size=4", *own, *(f"--view={name}={view}" for name, view in views.items())]


def loader(path, views, options):
    return reader.Loader(path, batch_size=4, views={n: eval(f"reader.{v}") for n, v in views.items()}, **options)


def size(array):
    if isinstance(array, SparseBatch):
        return array.indices.nbytes + array.values.nbytes
    return sum(24 + len(text.encode()) for text in array.flat) if array.dtype == object else array.nbytes


@pytest.mark.parametrize(("kind", "views", "options"), CASES)
def test_bytes_and_steps_are_those_of_real_batches(cli, kinds, kind, views, options):
    plan, batches = (
        cli("plan", kinds[kind], "--json", *flags(views, options)),
        list(loader(kinds[kind], views, options)),
    )
    sizes = [sum(map(size, [*features.values(), label])) for features, label in batches]
    mean = 4 * sum(sizes) / sum(len(label) for _, label in batches)
    # Of text, the plan knows the mean of the whole split, and one rank sees a part.
    assert plan["batch_bytes"] == pytest.approx(mean, abs=0.51, rel=0.03 * (kind == "table" and bool(options)))
    assert plan["steps"] == len(batches)
    if kind not in ("table", "sparse"):
        assert plan["batch_bytes"] <= max(sizes) <= plan["largest_batch_bytes"]
    assert f"An epoch has {len(batches)} steps" in cli("plan", kinds[kind], *flags(views, options))


def wasted(batches, name):
    """No word, opcode, tag or value of these datasets is 0 or empty."""
    arrays = [features[name] for features, _ in batches]
    return 1 - sum(map(np.count_nonzero, arrays)) / sum(array.size for array in arrays)


@pytest.mark.parametrize(("kind", "views", "options"), CASES)
def test_padding_is_that_of_real_batches(cli, kinds, kind, views, options):
    found = cli("plan", kinds[kind], "--json", *flags(views, options))["padding"]
    assert found
    for name, padding in found.items():
        for fit in filter(None, [padding["planned"], *padding["suggested"]]):
            own = views if fit is padding["planned"] else views | {name: fit["view"]}
            batches = list(loader(kinds[kind], own, {} if kind == "table" else options))
            if kind == "frames":
                clips = np.concatenate([features[name] for features, _ in batches])
                real = 1 - sum(len(np.unique(clip, axis=0)) for clip in clips) / (6 * len(clips))
            else:
                real = wasted(batches, f"{name}_values" if kind == "sparse" else name)
            assert fit["waste"] == pytest.approx(real)


def test_suggested_buckets_waste_less_and_windows_say_what_they_lose(cli, kinds):
    padding = cli("plan", kinds["tokens"], "--json", "--batch-size=4")["padding"]["tokens"]
    lengths = np.array([len(row) for row in reader.open(kinds["tokens"]).read()["tokens"]])
    window, *_, buckets = padding["suggested"]
    assert (buckets["lost"], buckets["length"] < padding["planned"]["length"]) == (0, True)
    assert window["cropped"] == pytest.approx(np.mean(lengths > window["length"]))
    assert window["lost"] == pytest.approx(np.maximum(lengths - window["length"], 0).sum() / lengths.sum())


@pytest.mark.parametrize("kind", ["tokens", "smali", "pairs"])
def test_each_suggestion_pads_or_crops_less_than_the_plan(cli, kinds, kind):
    for padding in cli("plan", kinds[kind], "--json")["padding"].values():
        planned = padding["planned"]
        assert all(fit["waste"] < planned["waste"] or fit["lost"] < planned["lost"] for fit in padding["suggested"])


def test_notes_name_what_xla_refuses_and_a_small_split_is_no_limit_of_memory(cli, kinds):
    [text], [sparse] = (cli("plan", kinds[kind], "--json")["notes"] for kind in ("table", "sparse"))
    assert ('no text, as in "city", "tags"' in text, 'no SparseTensor, as in "features"' in sparse) == (True, True)
    shown = cli("plan", kinds["table"], "--features=price", "--memory=1GB")
    assert f"room for a whole epoch as one batch of {reader.open(kinds['table']).splits['train']}." in shown


def test_sequences_that_the_reader_would_refuse_get_a_window(cli, kinds, monkeypatch):
    for module in ("reader.bound_views", "tools.plan.planning"):
        monkeypatch.setattr(f"shardsmith.{module}.MAX_UNASKED_BYTES", 100_000)
    with pytest.raises(shardsmith.Error):
        reader.Loader(kinds["tokens"])
    plan = cli("plan", kinds["tokens"], "--json")
    assert ("reader.Window(" in plan["code"], "Whole sequences" in plan["notes"][0]) == (True, True)


@pytest.mark.parametrize(("kind", "views", "options"), [CASES[i] for i in (0, 1, 3, 6, 9)])
def test_the_pasted_code_runs_and_its_inputs_are_the_loaders(cli, kinds, kind, views, options):
    import tensorflow as tf

    shown = cli("plan", kinds[kind], *flags(views, options))
    exec(code := shown.partition("To paste:\n")[2], names := {})
    assert code.splitlines()[-2:] == ["batches = loader.keras()", "inputs = loader.keras_inputs()"]
    assert (type(names["loader"]), "reader.load" in shown) == (reader.Loader, False)
    real = loader(kinds[kind], views, options)
    pasted, own = (
        {name: (each.name, each.shape, each.dtype, each.sparse) for name, each in inputs.items()}
        for inputs in (names["inputs"], real.keras_inputs())
    )
    specs = names["batches"].element_spec[0]
    assert (pasted, names["batches"].cardinality()) == (own, len(real))
    assert {
        name: (spec.shape.is_subtype_of(tf.TensorShape(pasted[name][1])), spec.dtype.name)
        for name, spec in specs.items()
    } == {name: (True, dtype) for name, (_, _, dtype, _) in pasted.items()}


@pytest.mark.parametrize("more", [0, 60])
def test_odd_and_many_names_survive_pasting(cli, convert, more):
    names = ["it's", 'a "b"\\', "\x9b2J\U000e0001", "a=b,c", *(f"c{i}" for i in range(more))]
    path = convert(pd.DataFrame([range(len(names))], columns=names), workers=1).path
    shown = cli("plan", path, "--view=a=b,c=Fill(mask=True)")
    exec(shown.partition("To paste:\n")[2], found := {})
    assert (set(found["inputs"]), shown.replace("\n", "").isprintable()) == ({*names, "a=b,c_mask"}, True)


def test_2_to_the_26_ids_of_95_floats_take_25_5_gb(cli, kinds):
    shown = cli("plan", kinds["table"], "--embedding", 95, "--features", "user", "--memory", "8GB")
    assert re.search(r"user +67,108,864 .* 95 +25\.5 GB +76\.5 GB", shown)
    assert "76.5 GB, which does not fit in 8.0 GB" in " ".join(shown.split())


@pytest.mark.parametrize("optimizer", OPTIMIZER_SLOTS)
def test_optimizer_state_is_what_keras_allocates(cli, kinds, optimizer):
    import keras

    table = cli("plan", kinds["table"], "--json", "--embedding=ad=5", "--optimizer", optimizer)["embeddings"]["ad"]
    layer = keras.layers.Embedding(reader.open(kinds["table"]).features["ad"].size, 5)
    layer.build()
    real = keras.optimizers.SGD(momentum=0.9) if optimizer == "momentum" else keras.optimizers.get(optimizer)
    real.build(layer.weights)
    assert table["training_bytes"] == sum(v.numpy().nbytes for v in [*layer.weights, *real.variables] if len(v.shape))


def test_each_limit_of_a_memory_budget_just_fits(cli, kinds):
    def verdict(*options):
        return cli("plan", kinds["tokens"], "--json", "--memory=5MB", "--view=tokens=Window(50000)", *options)["memory"]

    width = verdict("--batch-size=1")["largest_width"]
    assert (width, verdict("--batch-size=1")["largest_batch_size"]) == (0, 0)  # the reader alone decodes more ahead
    roomy = ["--memory=30MB", "--batch-size=2"]
    width = verdict(*roomy)["largest_width"]
    assert [verdict(*roomy, f"--embedding={each}")["fits"] for each in (width, width + 1)] == [None, False]


def test_the_largest_batch_just_fits(cli, kinds, monkeypatch):
    monkeypatch.setattr("shardsmith.reader.stream._AHEAD_BYTES", 1)
    options = ["plan", kinds["tokens"], "--json", "--memory=5MB", "--view=tokens=Window(50000)"]
    most = cli(*options)["memory"]["largest_batch_size"]
    assert [cli(*options, f"--batch-size={size}")["memory"]["fits"] for size in (most, most + 1)] == [None, False]


@pytest.mark.parametrize(("kind", "name"), [("table", "ad"), ("table", "tags"), ("tokens", "tokens")])
def test_coverage_is_what_counting_gives(cli, kinds, kind, name):
    found = cli("plan", kinds[kind], "--json")["ids"][name]
    counts = sorted(Counter(np.hstack(reader.open(kinds[kind]).read()[name].to_pylist())).values(), reverse=True)
    for least, cut in found["min_count"].items():
        kept = [count for count in counts if count >= int(least)]
        assert cut == {"entries": len(kept), "coverage": pytest.approx(sum(kept) / sum(counts))}
    for top, cut in found["top_k"].items():
        assert cut["coverage"] == pytest.approx(sum(counts[: int(top)]) / sum(counts))
    assert (found["distinct"], len(found["min_count"]), bool(found["top_k"])) == (len(counts), 5, len(counts) > 10)


@pytest.mark.parametrize("room", [1 << 22, 1 << 14])
def test_collisions_and_coverage_hold_where_not_every_value_is_counted(cli, convert, monkeypatch, room):
    monkeypatch.setattr(id_counts, "_ROOM", room)
    users, words = [f"user{i}" for i in range(1 << 15)], np.random.default_rng(0).zipf(1.1, 1 << 15).astype(str)
    made = convert(pd.DataFrame({"user": users, "word": [f"w{w}" for w in words]}), hash={"user": 1 << 15}, workers=1)
    found = cli("plan", made.path, "--json")["ids"]
    in_bucket, counts = (np.array(list(Counter(values).values())) for values in (made.columns["user"], words))
    assert in_bucket[in_bucket > 1].sum() / len(users) == pytest.approx(0.63, abs=0.01)
    assert found["user"]["collisions"]["sharing"] == pytest.approx(0.63, abs=0.03)
    assert found["user"]["collisions"]["values"] == pytest.approx(len(users), rel=0.07)
    assert found["word"]["min_count"]["2"]["coverage"] == pytest.approx(counts[counts > 1].sum() / len(words), abs=0.02)
    assert (found["word"]["distinct"], found["word"]["exact"]) == (pytest.approx(len(counts), rel=0.05), room > 1 << 14)
    assert re.search(r"counted in \d\d\.\d% of the split", cli("plan", made.path, "--sample", "600kB"))


def test_full_buckets_are_not_taken_for_a_count(cli, convert):
    path = convert("a\n" + "".join(f"x{i}\n" for i in range(99)), hash={"a": 4}, workers=1).path
    assert re.search(r"a +4 +all full +most", cli("plan", path))


@pytest.mark.parametrize(
    ("slow", "stage"),
    [
        ("store.blocks.Blocks.read_ranges", "fetch"),
        ("records.decode.Decoder.decode", "decode"),
        ("reader.views.clips._BoundClip._decode", "views"),
    ],
)
def test_measuring_names_the_stage_in_which_the_clock_moves(cli, kinds, monkeypatch, slow, stage):
    import pkgutil
    import types

    clock, real = [0.0], pkgutil.resolve_name(f"shardsmith.{slow}")

    def slowed(*arguments):
        clock.append(1.0)
        return real(*arguments)

    def now():
        clock.append(0.01)  # so that measuring ends even if later epochs skip the slow stage
        return sum(clock)

    monkeypatch.setattr(f"shardsmith.{slow}", slowed)
    monkeypatch.setattr(measure, "time", types.SimpleNamespace(perf_counter=now))
    shown = cli("plan", kinds["frames"], "--measure", "--view=frames=Clip(2, 8)")
    assert f"The slowest stage is {stage}." in shown


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--view=Window(3)", "expected FEATURE=VIEW"),
        ("--view=ad=Fill(print(1))", "not a call with plain values"),
        ("--view=ad=Fill(", "not a call with plain values"),
        ("--view=ad=Fill(valeu=1)", "valeu"),
        ("--view=ads=Fill(1)", 'Did you mean "ad"'),
        ("--embedding=0", "expected a width"),
        ("--embedding=city=8", "brings no ids"),
        ("--memory=plenty", "--memory: expected a size"),
        ("--split=test", "there is no split"),
        ("--split=", "there is no split"),
    ],
)
def test_wrong_options_are_explained(cli, kinds, option, message):
    with pytest.raises(shardsmith.UsageError, match=message):
        cli("plan", kinds["table"], option)


@pytest.mark.parametrize("kind", ["tokens", "smali", "pairs"])
def test_the_code_has_the_recommended_views_which_pad_less(kinds, kind):
    plan = shardsmith.plan(kinds[kind], batch_size=4)
    assert plan.recommended or kind == "pairs"
    exec(plan.code, names := {})
    default, pasted = (list(reader.Loader(kinds[kind], batch_size=4, views=v)) for v in ({}, names.get("views", {})))
    for name, view in plan.recommended.items():
        assert re.search(rf"recommended +{re.escape(view)}", str(plan))
        assert wasted(pasted, name) < wasted(default, name)
        kept, stored = (sum(np.count_nonzero(x[name]) for x, _ in batches) for batches in (pasted, default))
        assert (kept == stored) == ("loses nothing" in " ".join(str(plan).split()))
        assert names["inputs"][name].shape[1] in (None, pasted[0][0][name].shape[1])


def test_stack_takes_names_and_globs(cli, tmp_path):
    source = shardsmith.Arrays({"a1": np.arange(4), "a2": np.arange(4), "b": np.ones((4, 3), np.float32)})
    path = shardsmith.convert(source, tmp_path / "out", workers=1).path
    arrays = cli("plan", path, "--stack", "x=b,a*", "--json")["arrays"]
    assert {name: (each["dtype"], each["shape"]) for name, each in arrays.items()} == {"x": ("float32", [4, 5])}


def test_a_view_that_was_asked_for_stays_in_the_code(kinds):
    view = reader.Buckets(np.array([50_000, 60_000]), mask=True)
    plan = shardsmith.plan(kinds["tokens"], views={"tokens": view})
    assert (plan.recommended, "reader.Buckets(lengths=(50000, 60000), mask=True)" in plan.code) == ({}, True)


@pytest.mark.parametrize(
    ("planned", "others", "wanted"),
    [
        ((100, 0.3, 0), {"whole": (98, 0.29, 0), "half": (20, 0.1, 0.5)}, None),
        ((100, 0.6, 0), {"whole": (70, 0.4, 0), "outliers": (40, 0.2, 0.01)}, "whole"),
        ((100, 0.8, 0), {"whole": (90, 0.7, 0), "outliers": (50, 0.5, 0.01), "half": (20, 0.1, 0.5)}, "outliers"),
        ((100, 0.8, 0), {"whole": (90, 0.7, 0), "tenth": (50, 0.5, 0.1)}, "whole"),
        ((100, 0.8, 0), {"tenth": (50, 0.5, 0.1), "half": (20, 0.1, 0.5)}, "tenth"),
    ],
)
def test_cropping_is_recommended_only_where_batches_are_mostly_padding(planned, others, wanted):
    """Each view has its length, its share of padding, and the share that it crops."""
    first, *rest = (ViewFit(name, *fit, fit[2]) for name, fit in ({"planned": planned} | others).items())
    found = recommend(PaddingSummary({}, first, rest, 1))
    assert (found and found.view) == wanted
