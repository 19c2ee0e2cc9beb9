"""The rows of image folders."""

import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks import contenders
from benchmarks.bench import Bench, Row, rates, require_same
from benchmarks.frames import picture
from shardsmith import reader

_WIDTH, _HEIGHT, _CROP, _SIDE, _BATCH = 500, 375, 224, 256, 64
_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
VIEW = {"image": ("Image", _CROP, True)}


def write_images(root: Path, count: int, pictures: list[bytes], extension: str = "jpg") -> list[str]:
    paths = [root / f"class{i % 10}" / f"{i}.{extension}" for i in range(count)]
    for i, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures[i % len(pictures)])
    return [str(path) for path in paths]


def rows(bench: Bench) -> Iterator[Row]:
    raw, out, small = bench.folder / "raw", bench.folder / "out", bench.folder / "small"
    pictures = [picture(seed, _WIDTH, _HEIGHT) for seed in range(64)]
    paths = write_images(raw, bench.scaled(4000), pictures)
    write_images(small, 20, pictures)
    ours, peer = bench.convert("Images", raw, small, {}), bench.peer("images.decode_all", paths)
    require_same("The images", reader.open(out).splits["train"], peer["items"])
    yield rates("Convert 500 x 375 JPEGs, against only decoding each in processes", "images", ours, peer)
    ours, tf_data = bench.read({"batch_size": _BATCH}, VIEW), bench.peer("images.tf_crops", out)
    require_same("The crops", ours["items"], tf_data["items"])
    yield rates("Read 224 x 224 random resized crops of them, against tf.data", "images", ours, tf_data)
    bench.convert("Images", raw, None, {"short_side": _SIDE}, repeats=1)
    ours, pillow = bench.read({"batch_size": _BATCH}, VIEW), bench.peer("images.pillow_crops", paths[::2])
    yield rates("The same, converted with `--short-side 256`, against that tf.data pipeline", "images", ours, tf_data)
    yield rates("The same, against PIL in processes", "images", ours, pillow)
    yield _raw_pixels(bench, "The same, also with `--pixels raw`", raw, {"short_side": _SIDE}, _CROP, ours)
    tiny = bench.folder / "tiny"
    write_images(tiny, bench.scaled(30_000), [picture(seed, 32, 32, "PNG") for seed in range(256)], "png")
    bench.convert("Images", tiny, None, {}, repeats=1)
    ours = bench.read({"batch_size": _BATCH}, {"image": ("Image", 32, True)})
    yield _raw_pixels(bench, "Read random crops of 32 x 32 PNGs with `--pixels raw`", tiny, {}, 32, ours)


def _raw_pixels(bench: Bench, title: str, source: Path, options: dict[str, Any], crop: int, encoded: Any) -> Row:
    bench.convert("Images", source, None, options | {"pixels": "raw"}, repeats=1)
    ours = bench.read({"batch_size": _BATCH}, {"image": ("Image", crop, True)}, epochs=3)
    require_same("The crops", ours["items"], 3 * encoded["items"])
    return rates(f"{title}, against Shardsmith without that option", "images", ours, encoded)


def decode_all(paths: list[str], workers: int, repeats: int) -> dict[str, Any]:
    def decode(paths: list[str]) -> int:
        return sum(simplejpeg.decode_jpeg(Path(path).read_bytes()).size > 0 for path in paths)

    return contenders.in_processes(decode, paths, workers, repeats)


def random_box(draw: random.Random) -> tuple[int, int, int, int]:
    """Returns the top, left, height and width of a random resized crop, as `reader.Image` distributes them."""
    while True:
        area, ratio = _WIDTH * _HEIGHT * draw.uniform(*_SCALE), math.exp(draw.uniform(*map(math.log, _RATIO)))
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if height <= _HEIGHT and width <= _WIDTH:
            return draw.randint(0, _HEIGHT - height), draw.randint(0, _WIDTH - width), height, width


def pillow_crops(paths: list[str], workers: int, repeats: int) -> dict[str, Any]:
    """It scales only the crop's box, and does not pay for sending the batches to the trainer."""

    def crops(paths: list[str]) -> int:
        draw, batch = random.Random(0), np.empty((_BATCH, _CROP, _CROP, 3), np.uint8)
        for i, path in enumerate(paths):
            top, left, height, width = random_box(draw)
            with Image.open(path) as image:
                crop = image.resize((_CROP, _CROP), Image.BILINEAR, (left, top, left + width, top + height))
            batch[i % _BATCH] = crop.transpose(Image.FLIP_LEFT_RIGHT) if draw.random() < 0.5 else crop
        return len(paths)

    return contenders.in_processes(crops, paths, workers, repeats)


def tf_crops(dataset: str, workers: int, repeats: int) -> dict[str, Any]:
    """It decodes only the crop's box. It takes the boxes from a table, and so does not pay for choosing them."""
    import tensorflow as tf

    draw = random.Random(0)
    boxes = tf.constant([random_box(draw) for _ in range(4096)])

    def crop(record: Any) -> Any:
        spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_single_example(record, spec)
        box = boxes[tf.random.uniform([], 0, len(boxes), tf.int32)]
        pixels = tf.image.resize(tf.io.decode_and_crop_jpeg(parsed["image"], box, 3), (_CROP, _CROP))
        return {"image": tf.image.random_flip_left_right(tf.cast(pixels, tf.uint8))}, parsed["label"]

    def make() -> Any:
        records = contenders.shuffled_records(dataset, 1024)
        return records.map(crop, workers, deterministic=False).batch(_BATCH).prefetch(2)

    return contenders.through_tf(make, 1, repeats)
