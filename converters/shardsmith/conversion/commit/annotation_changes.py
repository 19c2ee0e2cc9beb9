"""Stops an update in which the images are all there, but their annotations are lost or have changed their meaning."""

import functools
from collections.abc import Mapping

from shardsmith.features import mask
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.store.manifest import Manifest, Split

_FEW_BOXES = 3  # which a correction can remove from a tiny split


def check(published: Manifest, splits: Mapping[str, Split], *, may_shrink: bool) -> None:
    for name, before in published.splits.items():
        if before.labelled and name in splits and not splits[name].labelled:
            raise DataError(
                f"the annotations of split {wording.quote(name)} are gone, so nothing was published. Restore them, "
                "or use --rebuild to store its images without labels."
            )
    for feature in (each for each in published.features if each.is_annotation and each.role == "label"):
        found = {name: split.statistics[feature.name] for name, split in splits.items()}
        if not feature.parts:
            _check_padding(published.overall(feature.name), functools.reduce(Statistics.merge, found.values()))
        elif not may_shrink:
            for name in (each for each in published.splits if each in found):
                _check_boxes(name, published.splits[name].statistics[feature.name], found[name])


def _check_boxes(split: str, before: Statistics, now: Statistics) -> None:
    """An image whose YOLO file has vanished looks like one without objects."""
    had, has = sum(before.classes or ()), sum(now.classes or ())
    if had - has > max(has, _FEW_BOXES) and 2 * has * before.present < had * now.present:
        raise DataError(
            f"split {wording.quote(split)} had {had:,} boxes and would now have {has:,}, so nothing was published. "
            "Restore the annotations, or use --on-missing drop to accept that."
        )


def _check_padding(before: Statistics, now: Statistics) -> None:
    if mask.is_black_and_white(before) and now.max:
        raise DataError(
            f"the masks held only 0 and 255, but one now holds {now.max:g}, so 255 would change from the foreground "
            "to padding. Fix the new masks, or use --rebuild to accept that."
        )
