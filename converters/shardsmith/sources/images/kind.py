"""Finds image files, and makes a record of each."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from shardsmith.discovery import files
from shardsmith.discovery.files import ABSENT, Input, InputFinder, PathMatch
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.discovery.pieces import Scan
from shardsmith.features import image
from shardsmith.features.image import ImageFeature
from shardsmith.kernels import arrays
from shardsmith.media import checking, decoding
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.parsing.rejects import Rejected
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import LabelResolver
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.images.annotations import columns, placing
from shardsmith.sources.images.annotations.columns import ImageContents
from shardsmith.sources.images.annotations.listing import SourceAnnotations
from shardsmith.sources.images.annotations.resolver import AnnotationResolver
from shardsmith.sources.images.annotations.table import ImageBoxes
from shardsmith.sources.images.options import Images
from shardsmith.sources.sample_kind import SampleKind
from shardsmith.sources.sample_reading import SamplePiece, SampleRules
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
    """One image file. Its options are `short_side` and `pixels`."""

    boxes: ImageBoxes | None = None
    mask: Input | None = None
    mask_classes: int | None = None  # the number of classes that a class file gives the mask
    annotated_on: str | None = None

    def member_files(self) -> Sequence[str]:
        return [] if self.input.size == ABSENT else [self.input.path]

    def identity(self) -> list[Any]:
        if not self.boxes and not self.mask:
            return super().identity()
        boxes = self.boxes and self.boxes._replace(objects=self.boxes.objects.hex())  # type: ignore[arg-type]
        return [*super().identity(), boxes, self.mask, self.mask_classes, self.annotated_on]

    @property
    def estimated_cost(self) -> int:
        return self.input.size * (16 if self.options[0] else 4) + (32 << 10)

    def raw_pixel_bytes(self) -> int:
        return checking.raw_bytes(self.input.path, self.options[0])


@dataclass(frozen=True, kw_only=True)
class ImageRules(SampleRules):
    """The schema of images, which their contents cannot change."""

    pixels: Literal["raw"] | None

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        return self.with_contents(ImageFeature(name="image", pixels=self.pixels))

    def column(self, values: list[Any], feature: Any) -> pa.Array:
        if feature.role == "input":
            return arrays.from_bytes([each.data for each in values], pa.binary())
        return columns.column(values, feature)

    def columns(self, values: list[Any], schema: Schema) -> dict[str, pa.Array]:
        own = (f for f in schema.features if f.role == "input" or f.is_annotation or (f.role == "meta" and f.is_list))
        return {feature.name: self.column(values, feature) for feature in own}

    def notes(self, summary: InputSummary, schema: Schema, pieces: object) -> list[Note]:
        return [*checking.notes(summary.counts, "image"), *placing.notes(summary)]


class ImagesKind(SampleKind):
    """Image files, each of which is one sample."""

    content_names = ("image",)
    names_omit_split = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._annotations: dict[int, SourceAnnotations] = {}  # by the `id` of a source that has any

    def find_in(self, spec: Images, finder: InputFinder, found: list[tuple[Input, Any]]) -> None:
        if spec.boxes or spec.masks:
            self._annotations[id(spec)] = SourceAnnotations(spec, self.notes)
        super().find_in(spec, finder, found)

    def own_files(self, spec: Images) -> set[str]:
        annotations = self._annotations.get(id(spec))
        return super().own_files(spec) | (annotations.own_files if annotations else set())

    def matches(self, spec: Images, finder: InputFinder) -> Iterable[PathMatch]:
        annotations = self._annotations.get(id(spec))
        return annotations.matches(finder, _is_image) if annotations else finder.matches(spec)

    def with_named_splits(self, found: list[tuple[Input, Any]], finder: InputFinder) -> list[tuple[Input, Any]]:
        for annotations in self._annotations.values():
            absent = annotations.join(self.options, self.origins)
            kept = [pair for pair in found if pair[0].path in self.origins]
            self.skipped += len(found) - len(kept)
            found = [*kept, *((input, annotations.spec) for input in absent)]
            self.lists += [*annotations.split_lists, *annotations.boxes, *annotations.masks]
        return super().with_named_splits(found, finder)

    def label_resolver(self, policy: SchemaPolicy) -> Callable[..., LabelResolver]:
        published = policy.frozen.label if policy.frozen and not policy.rebuild else None
        if not self._annotations and not (published and published.is_annotation):
            return LabelResolver
        boxes = [listed for each in self._annotations.values() for listed in each.boxes]
        masks = [listed for each in self._annotations.values() for listed in each.masks]
        return functools.partial(AnnotationResolver, boxes, masks)

    def discover(self, match: PathMatch, spec: Images, finder: InputFinder, passed_over: list[str]) -> Iterator[Input]:
        if not match.is_folder:
            if match.base is None or _is_image(match.path):
                yield Input.of(match.path, match.split)
            else:
                passed_over.append(match.path)
            return
        inside = finder.walk(match.path)
        passed_over += itertools.filterfalse(_is_image, inside)
        yield from Input.of_each(natural_sorted(filter(_is_image, inside)), match.split)

    def cut(self, input: Input, spec: Images, scan: Scan) -> list[ImagePiece]:
        size, options = max(input.size, 0), (spec.short_side, self.options.shared("pixels"))
        return [ImagePiece(input=input, estimated_bytes=max(size, _LEAST_BYTES), input_bytes=size, options=options)]

    @staticmethod
    def read(piece: ImagePiece, reader: InputReader) -> Iterator[tuple[ImageContents, str]]:
        digests: dict[str, bytes] = {}
        [(path, data)] = checking.read_files([piece.input.path], digests)
        piece.input.check_unchanged()
        short_side, pixels = piece.options
        try:
            stored, size = checking.stored(
                path, data, short_side, reader.summary.counts, checking.FOR_IMAGES.storing(pixels)
            )
        except Rejected:
            if path.lower().endswith(_UNREADABLE):
                raise Rejected(path, "its format cannot be read, so it must be saved as a JPEG or PNG") from None
            raise
        contents = ImageContents(stored, size)
        if piece.boxes or piece.mask:
            orientation, stored_size = decoding.orientation_of(data), image.size_of(stored)
            placer = placing.AnnotationPlacer(path, size, stored_size, orientation, piece.annotated_on, reader.summary)
            objects = placer.objects(piece.boxes) if piece.boxes else None
            mask = placer.mask(piece.mask, piece.mask_classes) if piece.mask else None
            contents = ImageContents(stored, size, stored_size, objects, mask)
        yield contents, files.combine_digests(digests.values())

    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        if not common.label and not labels.policy.frozen:
            self.notes += _label_hint([piece.source for piece in pieces])
        return SchemaInference.sample(
            [], ImageRules(read=self.read, labels=labels, common=common, pixels=self.options.shared("pixels"))
        )


def _is_image(path: str) -> bool:
    return path.lower().endswith(_EXTENSIONS)


def _label_hint(names: Sequence[str]) -> list[str]:
    """Points out labels in names such as cat.1.jpg and dog.1.jpg."""
    matches = [*map(re.compile(_LABEL_IN_NAME).search, names)]
    classes = sorted({match[1] for match in matches if match})
    if not all(matches) or not 2 <= len(classes) <= len(names) / 2:
        return []
    return [
        f"To take the classes {wording.listing(classes, 3)} from the names, use --extract 'label={_LABEL_IN_NAME}'."
    ]
