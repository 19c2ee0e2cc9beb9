"""The table that every format of annotations is read into. It is a label list with one row for each image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardsmith.discovery import split_names
from shardsmith.discovery.files import Input
from shardsmith.messages import wording
from shardsmith.options.paths import shown
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.sample_problems import SampleProblem

# The corners are xmin, ymin, xmax and ymax, on axes that begin at the outer edge of the first pixel.
OBJECT = np.dtype([("corners", "<f4", 4), ("class", "<i4"), ("is_ignored", "?")])

MAX_FILE_BYTES = 16 << 20  # of the annotations of one image

ObjectFields = tuple[Sequence[float], int, bool]


class ImageBoxes(NamedTuple):
    """The objects that a file gives one image."""

    objects: bytes = b""  # of `OBJECT`s. Their classes count among those of their list, until they get their ids.
    size: tuple[int, int] | None = None  # the height and the width that were annotated, if the file states them
    is_relative: bool = False  # whether the corners are fractions of the image


Annotation = ImageBoxes | Input | SampleProblem  # an `Input` is the file of a mask


@dataclass
class AnnotationList(LabelList):
    """The annotations in one COCO file, or in one folder that has a file for each image.

    A name is the path that an image would have if it lay beside its annotation.
    """

    other_names: list[str] = field(default_factory=list)  # to try if no image has the name
    files: list[str] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    original_ids: list[int | str] = field(default_factory=list)  # of the classes, if the format numbers them
    yaml: str | None = None  # the file that describes its YOLO dataset
    omits_empty: bool = False  # whether an image without a row has no objects

    @property
    def named_split(self) -> str | None:
        """The split that it was given with, or that its name or that of its folder has."""
        names = filter(None, map(split_names.read, reversed(self.path.split("/")[-2:])))
        return self.split or next((name.split for name in names), None)

    def add(self, file: str, name: str, other_name: str, annotation: Annotation) -> None:
        self.files.append(file)
        self.names.append(name)
        self.other_names.append(other_name)
        self.annotations.append(annotation)
        self.lines.append(0)

    def place(self, row: int) -> str:
        return shown(self.files[row])


def packed(objects: Sequence[ObjectFields]) -> bytes:
    with np.errstate(over="ignore"):  # such a box is rejected as lying outside its image
        return np.array(objects, OBJECT).tobytes()


def stated_size(height: object, width: object) -> tuple[int, int] | None:
    """Tools that do not know the size of an image leave it out, or write 0."""
    try:
        size = round(float(str(height))), round(float(str(width)))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def too_large(path: str) -> SampleProblem:
    return invalid(shown(path), f"the annotations are past the limit of {wording.size(MAX_FILE_BYTES)} for an image")


def invalid(place: str, cause: str, value: object = None) -> SampleProblem:
    return SampleProblem("bad annotation", (place, cause), None if value is None else str(value))
