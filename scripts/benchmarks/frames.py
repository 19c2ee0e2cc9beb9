"""The rows of frame folders."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks import contenders
from benchmarks.bench import Bench, Row, peak, rates, require_same
from shardsmith import reader

_LENGTH, _CROP, _SIDE, _BATCH = 32, 160, 192, 16
CLIP = {"frames": ("Clip", _LENGTH, _CROP, _SIDE)}


def picture(seed: int, width: int, height: int, form: str = "JPEG") -> bytes:
    """A part of one of scikit-learn's two photos, at quality 90. A larger picture repeats the photo."""
    from sklearn.datasets import load_sample_image

    photo = load_sample_image(("china.jpg", "flower.jpg")[seed % 2])
    top, left = np.random.default_rng(seed).integers(np.maximum(np.subtract(photo.shape[:2], (height, width)), 1))
    pixels = photo.take(range(top, top + height), 0, mode="wrap").take(range(left, left + width), 1, mode="wrap")
    Image.fromarray(pixels).save(data := io.BytesIO(), form, quality=90)
    return data.getvalue()


def write_videos(root: Path, count: int, frames: int, pictures: list[bytes]) -> list[str]:
    folders = [root / f"class{i % 10}" / f"video{i}" for i in range(count)]
    for i, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for frame in range(frames):
            (folder / f"image_{frame + 1:05d}.jpg").write_bytes(pictures[(i + frame) % len(pictures)])
    return [str(folder) for folder in folders]


def rows(bench: Bench) -> Iterator[Row]:
    pictures = [picture(seed, 320, 240) for seed in range(64)]
    videos = write_videos(bench.folder / "raw", bench.scaled(96), 100, pictures)
    write_videos(bench.folder / "small", 8, 10, pictures)
    ours, peer = (
        bench.convert("Frames", bench.folder / "raw", bench.folder / "small", {}),
        bench.peer("frames.decode_all", videos),
    )
    require_same("The frames", reader.open(bench.folder / "out").statistics("frames")["total_length"], peer["items"])
    title = "Convert frame folders, CPU time against decoding each frame once"
    yield title, f"{ours['cpu']:.1f} s", f"{peer['cpu']:.1f} s", f"{ours['cpu'] / peer['cpu']:.2f}x as much"
    ours, peer = bench.read({"batch_size": _BATCH}, CLIP), bench.peer("frames.tf_clips", bench.folder / "out")
    yield rates("Read clips of 32 x 160 x 160, short side 192, against tf.data", "clips", ours, peer)
    yield peak("Reading them at batch 64, beyond TensorFlow", bench.read({"batch_size": 64}, CLIP, repeats=1))
    bench.convert("Frames", bench.folder / "raw", None, {"short_side": _SIDE}, repeats=1)
    ours, peer = bench.read({"batch_size": _BATCH}, CLIP), bench.peer("frames.pillow_clips", videos)
    yield rates("The same, converted with `--short-side 192`, against PIL in processes", "clips", ours, peer)
    bench.convert("Frames", bench.folder / "raw", None, {"short_side": _SIDE, "pixels": "raw"}, repeats=1)
    raw = bench.read({"batch_size": _BATCH}, CLIP, epochs=5)
    require_same("The clips", raw["items"], 5 * ours["items"])
    yield rates("The same, also with `--pixels raw`, against `--short-side 192` alone", "clips", raw, ours)


def limits(bench: Bench) -> Iterator[Row]:
    write_videos(bench.folder / "long", 1, bench.scaled(1800), [picture(seed, 1920, 1080) for seed in range(4)])
    yield peak(
        "Converting a 1080p video of 1,800 frames", bench.convert("Frames", bench.folder / "long", None, {}, repeats=1)
    )


def _paths(video: str) -> list[str]:
    return [f"{video}/{name}" for name in sorted(os.listdir(video))]


def decode_all(videos: list[str], workers: int, repeats: int) -> dict[str, Any]:
    def decode(videos: list[str]) -> int:
        return sum(
            simplejpeg.decode_jpeg(Path(path).read_bytes()).size > 0 for video in videos for path in _paths(video)
        )

    return contenders.in_processes(decode, videos, workers, repeats)


def pillow_clips(videos: list[str], workers: int, repeats: int) -> dict[str, Any]:
    """It scales only the crop's box, and does not pay for sending the clips to the trainer."""

    def clips(videos: list[str]) -> int:
        random, size = np.random.default_rng(0), 240 * _CROP // _SIDE
        for video in videos:
            paths, clip = _paths(video), np.empty((_LENGTH, _CROP, _CROP, 3), np.uint8)
            start, left, top = (random.integers(room + 1) for room in (len(paths) - _LENGTH, 320 - size, 240 - size))
            for frame, path in zip(clip, paths[start:], strict=False):
                with Image.open(path) as image:
                    frame[:] = image.resize((_CROP, _CROP), Image.BILINEAR, (left, top, left + size, top + size))
        return len(videos)

    return contenders.in_processes(clips, videos, workers, repeats)


def tf_clips(dataset: str, workers: int, repeats: int) -> dict[str, Any]:
    """It decodes only the crop's box of the chosen frames, and scales only that."""
    import tensorflow as tf

    size = 240 * _CROP // _SIDE

    def clip(record: Any) -> Any:
        spec = {"frames": tf.io.RaggedFeature(tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_single_example(record, spec)
        rooms = (tf.size(parsed["frames"]) - _LENGTH, 240 - size, 320 - size)
        start, top, left = (tf.random.uniform([], 0, room + 1, tf.int32) for room in rooms)
        box = tf.stack([top, left, size, size])
        pixels = tf.stack([tf.io.decode_and_crop_jpeg(parsed["frames"][start + i], box, 3) for i in range(_LENGTH)])
        return {"frames": tf.cast(tf.image.resize(pixels, (_CROP, _CROP)), tf.uint8)}, parsed["label"]

    def make() -> Any:
        return (
            contenders.shuffled_records(dataset, 16).map(clip, workers, deterministic=False).batch(_BATCH).prefetch(2)
        )

    return contenders.through_tf(make, 1, repeats)
