"""What a loader delivers from a selection: the samples of every kind, their labels and their weights."""

import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
from sklearn.utils.class_weight import compute_sample_weight

import selecting
import shardsmith
from helpers import files_in
from selecting import FRAME
from shardsmith import reader


def test_a_whole_split_as_a_selection_has_its_usual_order_and_state(numbered):
    usual, selected = (
        reader.Loader(numbered, batch_size=999),
        reader.Loader(reader.open(numbered).select(), batch_size=999),
    )
    assert (selecting.steps(selected, 1), selected.state(3)) == (selecting.steps(usual, 1), usual.state(3))


@pytest.mark.parametrize("kind", ["table", "tokens", "sparse", "pairs", "frames"])
def test_every_kind_gives_the_same_samples_in_a_selection(kinds, kind, tmp_path):
    views = {
        "tokens": {"tokens": reader.Window(30)},
        "sparse": {"x": reader.Padded()},
        "pairs": {"query": reader.Window(9)},
        "frames": {"frames": reader.Clip(2, 8, clips=2)},
    }.get(kind, {})
    before, data = files_in(kinds / kind), reader.open(kinds / kind)
    views = {next(iter(data.features)) if kind == "sparse" else name: view for name, view in views.items()}

    def samples(rows):
        loader = reader.Loader(
            rows, batch_size=4, views=views, features=list(views) or None, training=False, shuffle=True, fill=0
        )
        return Counter(
            repr([y[i], *(v[i : i + 1].tolist() for v in x.values())]) for x, y in loader for i in range(len(y))
        )

    whole, (first, second) = samples(data.select()), data.select().distinct().folds(2, stratify=True)[0]
    assert samples(first) + samples(second) == samples(data.select().distinct())
    copy = reader.open(shutil.copytree(kinds / kind, tmp_path / "copy"))
    assert samples(reader.mix([data.select(), copy.select()])) == whole + whole
    assert sum(
        len(y)
        for _, y in reader.Loader(reader.mix([first, copy.select()]), views=views if kind == "frames" else {}, fill=0)
    ) > len(first)
    assert data.select().where(pc.field("label") == data.record(2)["label"]).read().to_pylist() == [data.record(2)]
    assert files_in(kinds / kind) == before


def test_rows_that_are_far_larger_than_their_neighbours_fit(tmp_path):
    frame = selecting.frame(400).assign(word=lambda f: ["x" * (3000 if i % 50 == 0 else 1) for i in f["id"]])
    for layout in ("rows", "packed"):
        rows = selecting.convert(tmp_path / layout, frame, layout).select().where(pc.utf8_length(pc.field("word")) > 1)
        assert next(iter(reader.Loader(rows, fill=0)))[0]["word"].tolist() == ["x" * 3000] * 8


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_damage_is_found_while_selecting_and_while_loading(tmp_path, layout):
    data = selecting.convert(tmp_path, selecting.frame(300), layout)
    rows, [path] = data.select().sample(0.5), data.files()
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2] ^= 1
    Path(path).chmod(0o644)
    Path(path).write_bytes(content)
    for work in (lambda: list(reader.Loader(rows, fill=0)), rows.read):
        with pytest.raises(shardsmith.DatasetError, match="checksum"):
            work()


def test_labels_can_be_chosen(table):
    def first(**options):
        return next(iter(reader.Loader(table.select(), batch_size=5, shuffle=False, fill=0, **options)))

    features, label = first(label="day", features=["id", "kind"])
    assert (list(features), label.tolist()) == (["id", "kind"], [0] * 5)
    features, label = first(label=["kind", "w"])
    assert (list(label), label["w"].tolist()) == (["kind", "w"], FRAME["w"][:5].tolist())
    assert not {"kind", "w"} & set(features)
    assert list(first(label=None)) == [name for name in FRAME if name != "kind"]


def test_weights_are_a_feature_or_follow_the_class(table):
    rows, kinds = table.select().where(pc.field("day") < 3), FRAME["kind"][:1500].to_numpy(str)
    for weight, expected in (
        ("w", FRAME["w"][:1500].to_numpy(float)),
        ("balanced", compute_sample_weight("balanced", kinds)),
        ({"ant": 10, 2: 0.5}, compute_sample_weight({"ant": 10, "bee": 1, "cow": 0.5}, kinds)),
    ):
        [(features, _, found)] = reader.Loader(rows, batch_size=1500, weight=weight, record_number=True, fill=0)
        assert (found.dtype, "w" in features) == (np.float32, weight != "w")
        assert found == pytest.approx(expected[features["id"]])
        assert (features["record_number"] == features["id"]).all()
    assert set(next(iter(reader.Loader(rows.balance(), weight="balanced", fill=0)))[2]) == {1}


def test_a_loader_of_a_selection_can_be_pickled(table):
    loader = reader.Loader(reader.mix([table.select().balance(), table.select().sample(0.1)]), batch_size=999, fill=0)
    assert selecting.steps(pickle.loads(pickle.dumps(loader))) == selecting.steps(loader)
