"""Boxes and masks are painted onto their images, and must be found in the same place after any view."""

import base64
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scenes
import shardsmith
from helpers import example_values, run_cli, write_files
from pictures import decoded
from shardsmith import Images, UsageError, reader

SCENES = scenes.scenes(range(16))
FORMS = {"plain": ({}, "rows"), "packed": ({}, "packed"), "raw": ({"short_side": 44, "pixels": "raw"}, "rows")}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    files = scenes.images("images", SCENES) | scenes.masks("masks", SCENES) | {"a.json": scenes.coco_text(SCENES)}
    folder = write_files(tmp_path_factory.mktemp("scenes"), files)
    for name, (options, layout) in FORMS.items():
        source = Images(folder / "images", boxes=folder / "a.json", masks=folder / "masks", **options)
        shardsmith.convert(source, folder / name, layout=layout, workers=1)
    return folder


@settings(max_examples=40, deadline=None)
@given(
    form=st.sampled_from(list(FORMS)),
    size=st.tuples(st.integers(24, 100), st.integers(24, 100)),
    fit=st.sampled_from([None, "crop", "pad"]),
    scale=st.sampled_from([(0.08, 1), (0.3, 0.8), (1, 1)]),
    training=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_boxes_and_masks_stay_on_their_pixels(datasets, form, size, fit, scale, training, seed):
    view = reader.Image(size, flip=True, fit=fit, scale=scale)
    options = {"features": ["image", "source"], "views": {"image": view}, "training": training, "seed": seed}
    [(features, labels)] = reader.Loader(datasets / form, **options)
    is_whole = fit == "pad" or not (fit or training)
    for image, source, boxes, classes, mask in zip(*features.values(), *labels.values(), strict=True):
        original, is_inside = SCENES[source[:3]], mask != 255
        slack = 1 + 4 * max(size) / 44  # the blur of scaling, at the greatest magnification
        slack = 1 + max(size) / 44 if is_whole else slack
        assert is_whole or is_inside.all()
        assert not image[~is_inside].any()
        assert (boxes[classes < 0] == -1).all()
        if is_whole:
            assert classes[classes >= 0].tolist() == [number for number, *_ in original[2]]
            height, width = is_inside.any(axis=1).sum(), is_inside.any(axis=0).sum()
            assert abs(width - height * original[1].shape[1] / original[1].shape[0]) < 3
        for number in range(3):
            painted, masked = image[..., number], (mask >> number & 1).astype(bool) & is_inside
            assert masked[painted == 255].all()
            assert not masked[painted == 0].any() or form == "raw"
            if number not in classes:  # then little is left of it
                assert masked.mean() < 0.2
            elif masked.any():
                [box] = boxes[classes == number]
                for rows, columns in (np.nonzero(masked), np.nonzero(painted >= min(128, painted.max()))):
                    found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                    assert np.abs(box - found).max() <= (1.01 if form != "raw" and is_whole else slack)


def test_annotations_have_no_view_of_their_own_and_come_as_stored_with_encoded_images(datasets):
    with pytest.raises(UsageError, match="moves with its image"):
        reader.Loader(datasets / "plain", views={"mask": reader.Image(8)})
    with pytest.raises(UsageError, match="Leave out center"):
        reader.Image(fit="pad", center=0.9)
    [(features, labels)] = reader.Loader(
        datasets / "plain", features=["image", "source"], views={"image": reader.Fill()}
    )
    for source, boxes, mask in zip(features["source"], labels["boxes"], labels["mask"], strict=True):
        _, expected, objects = SCENES[source[:3]]
        assert boxes[: len(objects)].tolist() == [box for _, *box in objects]
        assert np.array_equal(decoded(mask), expected)


def test_a_mask_is_no_class_to_balance(datasets):
    with pytest.raises(UsageError, match="one value in each row"):
        reader.Loader(datasets / "plain", label="mask", weight="balanced")


@pytest.mark.parametrize("images", [".", ["missing.png"], [SCENES["001"][0], SCENES["002"][0]]])
def test_boxes_go_back_only_to_files_or_sizes(datasets, images):
    with pytest.raises(UsageError, match="the path of each image"):
        shardsmith.Preprocessor(reader.Loader(datasets / "plain")).original_boxes([[[0, 0, 9, 9]]], images)


def test_the_box_layers_of_keras_and_parse_take_the_batches(datasets):
    import keras
    import tensorflow as tf

    loader = reader.Loader(datasets / "plain", views={"image": reader.Image(64)}, training=False)
    [(features, labels)] = loader.tf()
    assert list(loader.keras_inputs()) == ["image"]
    given = {"images": features["image"], "bounding_boxes": {key: labels[key] for key in ("boxes", "labels")}}
    boxes = keras.layers.Resizing(128, 128, bounding_box_format="xyxy")(given)["bounding_boxes"]["boxes"]
    is_real = labels["labels"] >= 0
    assert np.allclose(boxes[is_real], 2 * labels["boxes"][is_real], atol=1e-3)
    data = reader.open(datasets / "plain")
    [(features, labels)] = tf.data.TFRecordDataset(data.files()).batch(16).map(data.parse)
    expected = [box for name in data.read()["source"].to_pylist() for _, *box in SCENES[name[:3]][2]]
    assert labels["boxes"][labels["labels"] >= 0].numpy().tolist() == expected


@pytest.mark.parametrize("form", FORMS)
def test_model_garden_gets_its_keys(datasets, tmp_path, form):
    import tensorflow as tf

    shardsmith.export(datasets / form, tmp_path, format="model-garden")
    records = tf.data.TFRecordDataset(list(tmp_path.glob("*.tfrecord"))).as_numpy_iterator()
    examples = [{key.removeprefix("image/"): own for key, (_, own) in example_values(each).items()} for each in records]
    assert len(examples) == len(SCENES)
    for example in examples:
        _, mask, objects = SCENES[example["source_id"][0].decode().zfill(3)]
        shapes = (decoded(example[key][0]).shape[:2] for key in ("encoded", "segmentation/class/encoded"))
        assert {*shapes} == {(*example["height"], *example["width"])}
        corners = np.transpose([example[f"object/bbox/{key}"] for key in ("xmin", "ymin", "xmax", "ymax")])
        assert np.allclose(
            corners * np.tile(mask.shape[::-1], 2), np.reshape([box for _, *box in objects], (-1, 4)), atol=1e-3
        )
        assert list(example["object/class/label"]) == [scenes.COCO_IDS[number] for number, *_ in objects]
    assert json.loads((tmp_path / "classes.json").read_text()) == {"3": "red", "17": "green", "90": "blue"}


@pytest.mark.parametrize("form", FORMS)
def test_the_tools_work_and_the_report_draws_the_boxes(datasets, tmp_path, form):
    shardsmith.verify(datasets / form)
    assert "image" in str(shardsmith.plan(datasets / form))
    assert "red" in run_cli("head", datasets / form).stdout
    shardsmith.report(datasets / form, tmp_path / "a.html")
    pictures = [
        decoded(base64.b64decode(each))
        for each in re.findall(r'jpeg;base64,([^"]+)', (tmp_path / "a.html").read_text())
    ]
    assert max((np.abs(each.astype(int) - 128) < 90).any(axis=2).mean() for each in pictures) > 0.2  # tinted
    legend = dict(re.findall(r'--own:#(\w+)"></i>(\w+)', (tmp_path / "a.html").read_text()))
    assert sorted(legend.values()) == ["blue", "green", "red"]
