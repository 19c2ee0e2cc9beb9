"""The rows of images with boxes."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from benchmarks.bench import Bench, Row, rates, require_same
from benchmarks.frames import picture
from benchmarks.images import write_images
from benchmarks.meter import measure, timed
from shardsmith import reader

_WIDTH, _HEIGHT, _CROP, _BATCH = 640, 480, 512, 16


def write_coco(path: Path, names: list[str], width: int, height: int, points: int) -> None:
    """As in COCO, an image has about 7 objects, and a few have more than 50. `points` are those of each polygon."""
    random = np.random.default_rng(0)
    polygon = json.dumps([random.uniform(0, 640, 2 * points).round(2).tolist()])
    images = [{"id": i, "file_name": name, "width": width, "height": height} for i, name in enumerate(names)]
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    owners = np.arange(len(names)).repeat(random.geometric(1 / 8, len(names)) - 1)
    boxes = (random.uniform(0.01, 0.5, (len(owners), 4)) * [width, height, width, height]).round(2)
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": [')
        for i, (owner, box) in enumerate(zip(owners.tolist(), boxes.tolist(), strict=True)):
            fields = f'"id": {i}, "image_id": {owner}, "category_id": {i % 80 + 1}, "bbox": {box}, "iscrowd": 0'
            file.write(f'{"," if i else ""}{{"segmentation": {polygon}, {fields}}}')
        file.write("]}")


def rows(bench: Bench) -> Iterator[Row]:
    raw, pictures = bench.folder / "raw", [picture(seed, _WIDTH, _HEIGHT) for seed in range(64)]
    write_coco(
        coco := bench.folder / "instances.json", write_images(raw, bench.scaled(3000), pictures), _WIDTH, _HEIGHT, 24
    )
    bench.convert("Images", raw, None, {"boxes": coco}, repeats=1)
    ours, without = measure("boxes.crops", bench.folder / "out", bench.repeats).values()
    require_same("The crops", ours["digest"], without["digest"])
    title = f"Read {_CROP} x {_CROP} crops of photos with their boxes, against the same crops without boxes"
    *cells, ratio = rates(title, "images", ours, without)
    yield *cells, f"{ratio}, {without['cpu'] / ours['cpu']:.2f}x in CPU time"


def limits(bench: Bench) -> Iterator[Row]:
    """The file has as many images and objects as COCO's training set. The images are tiny, to save time."""
    raw, count = bench.folder / "raw", bench.scaled(118_000)
    raw.mkdir()
    for number in range(count):
        if not number % 10_000:  # a file system limits the links to one file
            (photo := bench.folder / f"{number}.jpg").write_bytes(picture(number, 64, 48))
        (raw / f"{number:012}.jpg").hardlink_to(photo)
    write_coco(coco := bench.folder / "instances.json", [f"{number:012}.jpg" for number in range(count)], 64, 48, 32)
    ours, without = (bench.convert("Images", raw, None, options, repeats=1) for options in ({"boxes": coco}, {}))
    require_same("The images", ours["items"], without["items"])
    title = f"Convert {count:,} images with a COCO file of {coco.stat().st_size / 1e6:.0f} MB, against without it"
    ratio = f"{ours['peak'] / without['peak']:.2f}x the memory"
    yield title, *(f"{run['peak'] / 1e6:.0f} MB" for run in (ours, without)), ratio


def crops(dataset: str, repeats: int) -> dict[str, Any]:
    """Times epochs with and without the boxes in turn, after one that loads the kernels and hashes the pixels."""
    options = {"batch_size": _BATCH, "views": {"image": reader.Image(_CROP, flip=True)}, "training": True}
    loaders = {"with": reader.Loader(dataset, **options), "without": reader.Loader(dataset, label=None, **options)}
    found, runs = {}, {name: [] for name in loaders}
    for name, loader in loaders.items():
        hasher = xxhash.xxh3_64()
        for batch in loader:
            hasher.update((batch[0] if name == "with" else batch)["image"])
        found[name] = {"digest": hasher.hexdigest(), "items": reader.open(dataset).splits["train"]}
    for _ in range(repeats):
        for name, loader in loaders.items():
            with timed(figures := {}):
                for _ in loader:
                    pass
            runs[name].append(figures)
    for name, own in runs.items():
        found[name] |= {figure: statistics.median(run[figure] for run in own) for figure in ("wall", "cpu")}
    return found
