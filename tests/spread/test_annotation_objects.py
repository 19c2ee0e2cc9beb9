"""Boxes and masks in an object store."""

import numpy as np
import pytest

import scenes
import shardsmith
from helpers import write_files
from shardsmith import reader

SCENES = scenes.scenes(range(4))


@pytest.mark.parametrize("boxes", ["a.json", "xml", "labels"])
def test_annotations_in_a_store_give_the_records_of_local_ones(bucket, tmp_path, boxes):
    files = scenes.images("images", SCENES) | scenes.masks("masks", SCENES) | scenes.voc("xml", SCENES)
    files |= scenes.yolo("labels", SCENES) | {"a.json": scenes.coco_text(SCENES), "data.yaml": "names: [r, g, b]"}
    bucket.mirror(write_files(tmp_path / "raw", files), "raw")

    def converted(root, name):
        source = shardsmith.Images(f"{root}/images", boxes=f"{root}/{boxes}", masks=f"{root}/masks")
        data = reader.open(shardsmith.convert(source, tmp_path / name, workers=1).path)
        return data.vocabulary("label"), data.read().to_pylist()

    assert converted(f"{bucket.url}/raw", "remote") == converted(tmp_path / "raw", "local")


def test_crops_of_raw_pixels_come_from_a_store_as_from_a_disk(bucket, tmp_path):
    some = SCENES | {"005": scenes.scene(5, 300, 400)}
    folder = write_files(tmp_path, scenes.images("images", some) | scenes.voc("xml", some))
    source, batches = shardsmith.Images(folder / "images", boxes=folder / "xml", pixels="raw"), []
    for out in (bucket.url, tmp_path / "out"):
        shardsmith.convert(source, out, workers=1)
        batches += reader.Loader(out, views={"image": reader.Image(32, flip=True)})
    np.testing.assert_equal(*batches)
