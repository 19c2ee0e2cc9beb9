"""The sections on single records: rejected ones and samples."""

import base64
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from shardsmith.features import image
from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.reader import Dataset
from shardsmith.store import overview, parquet
from shardsmith.store.blocks import Blocks
from shardsmith.tools import formatting
from shardsmith.tools.head import RecordPreviewer
from shardsmith.tools.report import charts, features, overlays
from shardsmith.tools.report.markup import Child, note, table, tag
from shardsmith.tools.report.split_scan import SplitSample

_REJECTS = 100_000
_CAUSES = 20
_SAMPLES = 5
_COLUMNS = 60
_FRAMES, _FRAME_HEIGHT = 8, 96


def rejects(data: Dataset) -> list[Child]:
    manifest, causes = data._manifest, Counter[tuple[str, str]]()
    examples: dict[tuple[str, str], dict[str, Any]] = {}
    for file in itertools.takewhile(lambda _: causes.total() < _REJECTS, manifest.rejects):
        for row in parquet.from_bytes(data._folder.read(file))[: _REJECTS - causes.total()].to_pylist():
            row = {name: wording.shorten(v, 200) if isinstance(v, str) else v for name, v in row.items()}
            causes[cause := (row["column"] or "", row["reason"] or "")] += 1
            examples.setdefault(cause, row)

    def cells(cause: tuple[str, str], count: int) -> list[Child]:
        row = examples[cause]
        place = f"{row['file']}:{row['line']}" if row["line"] else row["file"]
        value = row["record"] if row["value"] is None else row["value"]
        return [f"{count:,}", *cause, place, None if value is None else tag("code", formatting.brief(value, 80))]

    introduction = [f"{wording.count(manifest.rejected, 'record')} rejected." if causes else "No record was rejected."]
    if causes.total() < manifest.rejected:
        introduction.append(f"The first {causes.total():,} are counted here.")
    if len(causes) > _CAUSES:
        introduction.append(f"These are the most frequent of {len(causes):,} causes.")
    if manifest.skipped:
        introduction.append(overview.skipped(manifest))
    header = ["records", "column", "reason", "first at", "value"]
    rows = itertools.starmap(cells, causes.most_common(_CAUSES))
    return [note(" ".join(introduction)), table(header, rows, (0,)) if causes else None]


def samples(data: Dataset, seen: Sequence[SplitSample]) -> list[Child]:
    head, found = RecordPreviewer(data, 100), list[Child]()
    videos = [name for name, feature in data.features.items() if feature.takes_view("Clip")]
    stills = [feature for feature in data.features.values() if feature.takes_view("Image")]
    shown, cut = features.first(data, _COLUMNS)
    names, width = [feature.name for feature in shown], 140 if len(shown) < 7 else 48
    introduction = f"Evenly spaced through each split, with long values shortened. {cut}".strip()
    for place, sample in enumerate(seen):
        numbers = np.unique(np.linspace(0, sample.split.records - 1, _SAMPLES).astype(np.int64)).tolist()
        rows = {number: next(head.records(sample.name, number, 1)) for number in numbers}
        cells = {number: [formatting.brief(row[name], width) for name in names] for number, row in rows.items()}
        found.append(tag("h3", charts.key(place, sample.name)))
        for feature in stills:
            found.append(tag("figure.strip", tag("div", *(_still(data, sample.blocks, feature, n) for n in numbers))))
        if (label := data._manifest.label) and label.parts:
            found.append(_legend(data, label, {name for row in rows.values() for name in row[label.name] or ()}))
        if not videos:
            lines: list[list[Child]] = [[str(n), *(tag("span.cell", cell) for cell in row)] for n, row in cells.items()]
            found.append(table(["record", *(wording.shorten(name, 40) for name in names)], lines, (0,)))
        for number, name in itertools.product(numbers, videos):
            caption = tag("figcaption", " · ".join([f"record {number}", *cells[number]]))
            found.append(tag("figure.strip", caption, tag("div", *_strip(sample.blocks, name, number))))
    return [note(introduction), *found]


def _legend(data: Dataset, boxes: Feature, shown: set[str]) -> Element:
    legend = tag("p.legend")
    for class_id, name in enumerate(data.vocabulary(boxes.name)):
        if name in shown:
            swatch = tag("i", style=f"--own:#{bytes(overlays.box_colour(boxes, class_id)).hex()}")
            legend.append(tag("span.key", swatch, wording.shorten(name, 40)))
    return legend


def _still(data: Dataset, blocks: Blocks, feature: Feature, record: int) -> Element:
    block = blocks.block_of(record)
    annotations = [each for each in data.features.values() if each.is_annotation]
    fetched = blocks.fetch(np.array([block]), data._manifest.decoder([feature, *annotations]), whole=True)
    stored, *values = (column[0].as_py() for column in fetched.stored([record - blocks.first[block]]))
    present = [pair for pair in zip(annotations, values, strict=True) if pair[1]]
    return _thumbnail(blocks, block, np.frombuffer(stored, np.uint8), f"record {record}", present)


def _strip(blocks: Blocks, name: str, record: int) -> list[Element]:
    block = blocks.block_of(record)
    first, last = blocks.segments[name].bounds[block : block + 2]
    numbers = np.unique(np.linspace(first, last - 1, _FRAMES).astype(np.int64))
    data, bounds = blocks.read_segments(name, numbers)
    parts = zip(numbers - first, itertools.pairwise(bounds), strict=True)
    return [_thumbnail(blocks, block, data[start:end], f"frame {number}") for number, (start, end) in parts]


def _thumbnail(
    blocks: Blocks, block: int, data: NDArray[np.uint8], title: str, annotations: Sequence[tuple[Feature, Any]] = ()
) -> Element:
    from shardsmith.features.pixels import BoxDecoder  # which loads OpenCV

    try:
        height, width = size = image.size_of(data)
        most = 2 * _FRAME_HEIGHT if annotations else _FRAME_HEIGHT
        scale = min(most / height, 2 * most / width, 1)
        small = np.empty((max(round(height * scale), 1), max(round(width * scale), 1), 3), np.uint8)
        BoxDecoder().scaled(data, size, (0, 0, *size), small)
        overlays.draw(small, annotations)
    except ValueError as error:
        raise blocks.damaged(block, 0, f"has a frame or an image that does not decode ({error})") from None
    source = "data:image/jpeg;base64," + base64.b64encode(simplejpeg.encode_jpeg(small, 80)).decode()
    return tag("img", src=source, alt=title, title=f"{title}, {width} x {height}")
