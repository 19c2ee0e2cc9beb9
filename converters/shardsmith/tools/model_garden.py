"""Writes a dataset of images with the keys that the decoders of TensorFlow's Model Garden read."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features import image
from shardsmith.features.boxes import CORNERS
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.records import wire
from shardsmith.records.encode import Encoder
from shardsmith.store.blocks import Blocks
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest

Example = dict[str, list[Any]]

_ITEM_TYPES = {wire.INT: pa.int64(), wire.FLOAT: pa.float32(), wire.BYTES: pa.binary()}
_KINDS = {
    **dict.fromkeys(("encoded", "format", "filename", "source_id", "class/text", "object/class/text"), wire.BYTES),
    **dict.fromkeys(("segmentation/class/encoded", "segmentation/class/format"), wire.BYTES),
    **dict.fromkeys(("height", "width", "class/label", "object/class/label", "object/is_crowd"), wire.INT),
    **dict.fromkeys(("object/area", *(f"object/bbox/{corner}" for corner in CORNERS)), wire.FLOAT),
}


class ModelGardenWriter:
    """Rewrites the shards of one version. What it has to change goes into `notes`."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest, notes: list[str]) -> None:
        label, self._numbers = manifest.label, itertools.count(1)
        if not any(feature.name == "image" and feature.takes_view("Image") for feature in manifest.features):
            raise UsageError(f"the format model-garden is for images, and {folder.root} has none. Use tfds or dali.")
        if label and not label.is_annotation and label.element.dtype.kind not in "ib":
            raise UsageError(f"Model Garden takes class ids, but {wording.quote(label.name)} is {label.describe()}.")
        wanted = ("image", "source", "image_id" if label and label.parts else "")
        self._features = [f for f in manifest.features if f.name in wanted or f.is_annotation or f.role == "label"]
        self._layout = manifest.decoder(self._features)
        file = manifest.vocabularies.get(label.name) if label else None
        self._names = folder.vocabulary(file) if file else []
        self._ids = list(range(len(self._names)))
        if label and label.parts:
            usable = [each for each in label.source_ids if isinstance(each, int) and each > 0]
            is_original = len(set(usable)) == len(self._names)
            self._ids = usable if is_original else [number + 1 for number in self._ids]
            ids = "their original ids" if is_original else "their ids plus 1"
            notes.append(f"Model Garden keeps 0 for the background, so the classes have {ids}. See classes.json.")

    def files(self) -> Iterator[tuple[str, str]]:
        """Yields names and contents."""
        if self._names:
            yield "classes.json", json.dumps(dict(zip(self._ids, self._names, strict=True)), indent=1) + "\n"

    def write(self, blocks: Blocks, target: Path) -> None:
        keys = [wire.Key(f"image/{name}", kind, many=True) for name, kind in _KINDS.items()]
        encoder = Encoder(keys)
        with target.open("xb") as file:
            for fetched in blocks.scan(self._layout, whole=True):
                rows = zip(*(column.to_pylist() for column in fetched.stored()), strict=True)
                examples = list(map(self._example, rows))
                columns = [
                    pa.array([each.get(name) for each in examples], pa.list_(_ITEM_TYPES[kind]))
                    for name, kind in _KINDS.items()
                ]
                encoder.bind(columns, len(examples))
                for data, _ in encoder.encode(np.arange(len(examples))):
                    file.write(data.data)

    def _example(self, values: tuple[Any, ...]) -> Example:
        row = {feature.name: value for feature, value in zip(self._features, values, strict=True) if value is not None}
        height, width = image.size_of(data := row["image"])
        example: Example = {
            "encoded": [data],
            "format": ["png" if image.is_png(data) else "jpeg"],
            "height": [height],
            "width": [width],
            "filename": [row.get("source", "")],
            "source_id": [str(row.get("image_id", next(self._numbers)))],  # which Model Garden parses as a number
        }
        for feature in (each for each in self._features if each.name in row):
            if feature.parts:
                for name, items in self._objects(row[feature.name], is_crowd=feature.role == "meta").items():
                    example.setdefault(f"object/{name}", []).extend(items)
            elif feature.is_annotation:
                example |= {"segmentation/class/encoded": [row[feature.name]], "segmentation/class/format": ["png"]}
            elif feature.role == "label":
                example["class/label"] = [*map(int, row[feature.name] if feature.is_list else [row[feature.name]])]
                example["class/text"] = [self._names[each] for each in example["class/label"] if self._names]
        return example

    def _objects(self, boxes: dict[str, list[Any]], *, is_crowd: bool) -> Example:
        (height, width), classes = boxes["size"], boxes["classes"]
        corners = np.array([boxes[name] for name in CORNERS])
        fractions = corners / np.array([[width], [height], [width], [height]])
        return {
            **{f"bbox/{name}": each for name, each in zip(CORNERS, fractions.tolist(), strict=True)},
            "class/label": [self._ids[each] for each in classes],
            "class/text": [self._names[each] for each in classes],
            "area": (corners[2:] - corners[:2]).prod(axis=0).tolist(),
            "is_crowd": [int(is_crowd)] * len(classes),
        }
