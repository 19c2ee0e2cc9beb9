"""Finds image files, and makes a record of each."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardsmith.features.image import ImageFeature
from shardsmith.options import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.records import arrays
from shardsmith.sources import files, split_folders
from shardsmith.sources.base import Rejected, Scan
from shardsmith.sources.files import Input, InputFinder, PathMatch
from shardsmith.sources.images.options import Images
from shardsmith.sources.imaging import checking
from shardsmith.sources.inference import InputReader, SchemaInference
from shardsmith.sources.labels import LabelRules
from shardsmith.sources.ordering import natural_sorted
from shardsmith.sources.samples import SampleKind, SamplePiece, SampleRules
from shardsmith.sources.split_folders import top_folder
from shardsmith.sources.summary import InputSummary
from shardsmith.store.schema import Schema

# Photos in these formats are rejected and not skipped, so that a user cannot overlook that they are left out.
_UNREADABLE = (".heic", ".heif", ".jxl", ".jp2")
_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", *_UNREADABLE),
)
_LABEL_IN_NAME = r"([^/]+)[._-]\d+\.\w+$"
_LEAST_BYTES = 4 << 10  # that an image counts as, so that many tiny ones are still shared among the workers


@dataclass(frozen=True, kw_only=True)
class ImagePiece(SamplePiece):
    """One image file. Its only option is the short side."""

    @property
    def estimated_cost(self) -> int:
        return self.input.size * (16 if self.options[0] else 4) + (32 << 10)


@dataclass(frozen=True, kw_only=True)
class ImageRules(SampleRules):
    """The schema of images, which their contents cannot change."""

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        return self.with_contents(ImageFeature(name="image"))

    def column(self, values: list[Any], feature: Any) -> pa.Array:
        return arrays.from_bytes(values, pa.binary())

    def notes(self, summary: InputSummary, schema: Schema, pieces: object) -> list[Note]:
        return checking.notes(summary.counts, "image")


class ImagesKind(SampleKind):
    """Finds image files, and takes top folders such as train and test for splits."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._with_splits: set[str] = set()  # the sources whose subfolders are splits

    def discover(self, match: PathMatch, spec: Images, finder: InputFinder, passed_over: list[str]) -> Iterator[Input]:
        if not match.is_folder:
            if match.base is None or _is_image(match.path):
                yield Input.of(match.path, match.split)
            else:
                passed_over.append(match.path)
            return
        inside = finder.walk(match.path)
        images = natural_sorted(filter(_is_image, inside))
        passed_over += itertools.filterfalse(_is_image, inside)
        by_folder: dict[str, list[str]] = {}
        for path in images if match.split is None and match.base is None else ():
            by_folder.setdefault(top_folder(path, match.path), []).append(path)
        way_out = f"If all of them are classes, give the source as '{shown(match.path)}/*'."
        if not (splits := split_folders.of_top_folders(match.path, by_folder, way_out, self.notes)):
            yield from Input.of_each(images, match.split)
            return
        self._with_splits.add(match.path)
        passed_over += by_folder.pop("", [])
        for name, own in by_folder.items():
            yield from Input.of_each(own, splits[name])

    def root(self, match: PathMatch, path: str) -> str:
        if match.path in self._with_splits:
            return os.path.join(match.path, top_folder(path, match.path))
        return super().root(match, path)

    def cut(self, input: Input, spec: Images, scan: Scan) -> list[ImagePiece]:
        size, options = max(input.size, 0), (spec.short_side,)
        return [ImagePiece(input=input, estimated_bytes=max(size, _LEAST_BYTES), input_bytes=size, options=options)]

    @staticmethod
    def read(piece: ImagePiece, reader: InputReader) -> Iterator[tuple[bytes, str]]:
        digests: dict[str, bytes] = {}
        [(path, data)] = checking.read_files([piece.input.path], digests)
        piece.input.check_unchanged()
        try:
            image, _ = checking.stored(path, data, piece.options[0], reader.summary.counts, checking.FOR_IMAGES)
        except Rejected:
            if path.lower().endswith(_UNREADABLE):
                raise Rejected(path, "its format cannot be read, so it must be saved as a JPEG or PNG") from None
            raise
        yield image, files.combine_digests(digests.values())

    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        if not common.label and not labels.policy.frozen:
            self.notes += _label_hint([piece.source for piece in pieces])
        if not labels.policy.frozen:
            self.notes += _untrained_classes(pieces) + _single_class(pieces, common.classes)
        return SchemaInference.sample([], ImageRules(read=self.read, labels=labels, common=common))


def _is_image(path: str) -> bool:
    return path.lower().endswith(_EXTENSIONS)


def _untrained_classes(pieces: Sequence[SamplePiece]) -> list[str]:
    """Points out classes that only held-out splits have, such as `images` in Tiny ImageNet's `val/images/1.JPEG`."""
    found = {(piece.input.split, piece.label) for piece in pieces if isinstance(piece.label, str)}
    trained = {label for split, label in found if split in (None, "train")}
    if not trained or not (others := sorted({label for _, label in found} - trained)):
        return []
    return [
        f"No training image has the class {wording.listing(others, 3)}. If such a folder is not a class, give the "
        "labels with --labels, or give that folder as a source of its own, as in test=PATH."
    ]


def _single_class(pieces: Sequence[SamplePiece], classes: Sequence[str]) -> list[str]:
    """Points out a source that is one level too high, as when an archive unpacks into a folder of its own."""
    if len(classes) != 1 or not all(piece.source.startswith(f"{classes[0]}/") for piece in pieces):
        return []
    if len({top_folder(piece.source, classes[0]) for piece in pieces} - {""}) < 2:
        return []
    name = wording.quote(classes[0])
    return [f"All images have the class {name}. If its subfolders are the classes, give that folder as the source."]


def _label_hint(names: Sequence[str]) -> list[str]:
    """Points out labels in names such as cat.1.jpg and dog.1.jpg."""
    matches = [*map(re.compile(_LABEL_IN_NAME).search, names)]
    classes = sorted({match[1] for match in matches if match})
    if not all(matches) or not 2 <= len(classes) <= len(names) / 2:
        return []
    return [
        f"To take the classes {wording.listing(classes, 3)} from the names, use --extract 'label={_LABEL_IN_NAME}'."
    ]
