"""Turns the names of arrays into features and splits, so that `x_train` is the feature `x` in the split `train`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from shardsmith.discovery.split_names import SPLIT_WORDS
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.parsing import names

_SPLIT = f"(?P<split>{'|'.join(sorted(SPLIT_WORDS))})"
_BARE = "x"  # the feature of arrays that are called just train and test
_PATTERNS = [
    re.compile(each, re.IGNORECASE) for each in (rf"(?P<name>.+)[-_./]{_SPLIT}", rf"{_SPLIT}[-_./](?P<name>.+)")
]


@dataclass(frozen=True)
class ArrayGroup:
    """Arrays whose rows belong together."""

    split: str | None  # that their names give
    features: dict[str, str]  # the name of each array's feature


def _parts(name: str) -> tuple[str, str] | None:
    match = next(filter(None, (pattern.fullmatch(name) for pattern in _PATTERNS)), None)
    return (match["split"].lower().removesuffix("ing"), match["name"]) if match else None


def without_split(array: str) -> str:
    return parts[1] if (parts := _parts(array)) else array


def excluded(arrays: Collection[str], exclude: Sequence[str]) -> dict[str, str]:
    """Returns the arrays to leave out, each with the name that fits a pattern: its own, or that without its split."""
    spellings = ((array, clean(name)) for array in arrays for name in (without_split(array), array))
    return {array: name for array, name in spellings if names.is_excluded(name, exclude)}


def groups(arrays: Sequence[str], label: str | None, place: str, stored: Collection[str]) -> list[ArrayGroup]:
    """Names give splits only if all of them do, and if the label is not one of them in full. Train comes first.

    `stored` has the features of the published dataset, which keep their names.
    """
    is_whole_label = label is not None and clean(label) in map(clean, arrays)
    if (label is None or is_whole_label) and any(clean(array) in stored for array in arrays):
        return [ArrayGroup(None, {array: array for array in arrays})]
    parts = {array: found for array in arrays if (found := _parts(array))}
    bare = {array: (array.lower().removesuffix("ing"), _BARE) for array in arrays if array.lower() in SPLIT_WORDS}
    if len(bare) + len(parts) == len(arrays) and (len(bare) > 1 or _BARE in stored):
        parts |= bare
    if is_whole_label or len(parts) < len(arrays):
        if not is_whole_label and len({split for split, _ in parts.values()}) > 1:
            others = [array for array in arrays if array not in parts]
            verb = "does" if len(others) == 1 else "do"
            raise DataError(
                f"{place}: arrays such as {wording.quote(next(iter(parts)))} name their splits, and "
                f"{wording.listing(others, 4)} {verb} not. Leave those out with --exclude."
            )
        return [ArrayGroup(None, {array: array for array in arrays})]
    splits = sorted({split for split, _ in parts.values()}, key=lambda split: (split != "train", split))
    return [ArrayGroup(split, {a: name for a, (own, name) in parts.items() if own == split}) for split in splits]


def count_rows(shapes: Mapping[str, tuple[int, ...]], place: str) -> int:
    """Returns the first dimension that all arrays share."""
    if single := [name for name, shape in shapes.items() if not shape]:
        raise DataError(
            f"{place}: {wording.quote(single[0])} is a single value, and each array needs a row for every record. "
            f"Leave it out with --exclude {wording.quote(single[0])}."
        )
    if len(counts := {shape[0] for shape in shapes.values()}) > 1:
        sizes = [f"{wording.quote(name)} has {shape[0]:,}" for name, shape in shapes.items()]
        raise DataError(
            f"{place}: the arrays must have the same first dimension, but {', '.join(sizes[:8])}"
            f"{', ...' if len(sizes) > 8 else ''}. Leave some out with --exclude. If they are chunks of one array, "
            "give each chunk a folder or an .npz file of its own."
        )
    return counts.pop()
