"""Checks the boxes and the mask of an image against it, and turns and scales them as its pixels are."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.features import mask
from shardsmith.media import checking, masks
from shardsmith.media.orientation import UPRIGHT, Orientation
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Rejected
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.images.annotations.table import OBJECT, ImageBoxes

# How far a box may reach past its image: by some pixels, or by a share of the image's side if that is more.
_OVERSHOOT_PIXELS, _OVERSHOOT_SHARE = 3, 0.02
_NOTES = {  # by the name of a count, with its noun
    "clipped": ("Clipped {} that reached slightly past the edge of the image.", "box"),
    "flat": ("Left out {} without any width or height.", "box"),
    "ignored": ('Stored {} marked as crowd or difficult in the meta feature "ignored".', "box"),
    "drawn stored": ("Turned the annotations of {} with the pixels, since they were made without the EXIF.", "image"),
}


@dataclass(frozen=True)
class AnnotationPlacer:
    """Moves annotations into the stored pixels of one image, or rejects the image."""

    path: str
    size: tuple[int, int]  # upright, and before it was scaled
    stored_size: tuple[int, ...]
    orientation: Orientation
    annotated_on: str | None  # the option
    summary: InputSummary

    def objects(self, boxes: ImageBoxes) -> NDArray[np.void]:
        objects, counts = np.frombuffer(boxes.objects, OBJECT).copy(), self.summary.counts
        if boxes.size or objects.size:
            turn = self._turn(self.path, "it was annotated at", boxes.size, may_doubt=not boxes.is_relative)
        if not objects.size:
            return objects
        limits = np.tile(turn.size(*self.size)[::-1], 2)
        corners = objects["corners"].astype(np.float64) * (limits if boxes.is_relative else 1)
        if not boxes.is_relative and np.abs(corners).max() < 2 < limits.min() and (corners % 1).any():
            raise Rejected(self.path, "its boxes are in fractions of the image, but their format needs pixels")
        clipped = self._clipped(corners, limits)
        objects["corners"] = turn.move(clipped, *self.size) * np.tile(np.divide(self.stored_size, self.size)[::-1], 2)
        has_area = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
        counts["flat"] += int(np.count_nonzero(~has_area))
        counts["ignored"] += int(np.count_nonzero(objects["is_ignored"] & has_area))
        return objects[has_area]

    def mask(self, file: Input, class_count: int | None) -> bytes:
        [(_, data)] = checking.read_files([file.path], {})
        file.check_unchanged()
        values = masks.read(file.path, data)
        if class_count and (is_beyond := (values >= class_count) & (values != mask.IGNORE)).any():
            raise Rejected(
                file.path, f"the class file has only {wording.count(class_count, 'class')}", values[is_beyond][0]
            )
        upright: Any = self._turn(file.path, "the mask has", values.shape, may_doubt=True).apply(values)
        return masks.encode(upright if upright.shape == self.stored_size else mask.resized(upright, *self.stored_size))

    def _turn(self, path: str, subject: str, stated: tuple[int, ...] | None, *, may_doubt: bool) -> Orientation:
        """Returns what makes annotations of this size upright. Tools differ in whether they heed EXIF."""
        unturned = self.orientation.size(*self.size)
        if stated not in (None, self.size, unturned):
            assert stated
            sizes = f"{stated[1]} x {stated[0]} pixels, but the image has {self.size[1]} x {self.size[0]}"
            raise Rejected(path, f"{subject} {sizes}")
        if self.orientation == UPRIGHT:
            return UPRIGHT
        if stated and unturned != self.size:
            drawn_on = "upright" if stated == self.size else "stored"
        elif not (drawn_on := self.annotated_on or ""):
            self.summary.add_notes([_exif_doubt(self.path)] if may_doubt else [])
            return UPRIGHT
        self.summary.counts[f"drawn {drawn_on}"] += 1
        return self.orientation if drawn_on == "stored" else UPRIGHT

    def _clipped(self, corners: NDArray[np.float64], limits: NDArray[np.int64]) -> NDArray[np.float64]:
        clipped: NDArray[np.float64] = corners.clip(0, limits)
        with np.errstate(invalid="ignore"):
            overshoot, sides = np.abs(corners - clipped), corners[:, 2:] - corners[:, :2]
        is_near = (overshoot <= np.maximum(_OVERSHOOT_PIXELS, _OVERSHOOT_SHARE * limits)).all(axis=1)
        is_outside = ~is_near | ((sides > 0) & (clipped[:, 2:] == clipped[:, :2])).any(axis=1)
        for is_wrong, problem in (((sides < 0).any(axis=1), "has a negative size"), (is_outside, "lies outside it")):
            if is_wrong.any():
                box = "({:g}, {:g}) to ({:g}, {:g})".format(*corners[is_wrong.argmax()])
                raise Rejected(self.path, f"the image has {limits[0]} x {limits[1]} pixels, and a box {problem}", box)
        self.summary.counts["clipped"] += int(np.count_nonzero((overshoot > 0.01).any(axis=1)))  # not by rounding
        return clipped


def notes(summary: InputSummary) -> list[Note]:
    """There is no doubt about EXIF if all images that can tell show that the annotations follow it."""
    counts: Counter[str] = summary.counts
    found = [note.format(wording.count(counts[name], noun)) for name, (note, noun) in _NOTES.items() if counts[name]]
    return [*found, *([] if counts["drawn upright"] and not counts["drawn stored"] else summary.notes[:1])]


def _exif_doubt(path: str) -> Doubt:
    return Doubt(
        "exif-annotations",
        f"{shown(path)} is turned or mirrored by its EXIF orientation, and nothing shows whether its annotations are.",
        "Use --annotated-on upright if they were drawn on the image as viewers show it, or else --annotated-on stored.",
    )
