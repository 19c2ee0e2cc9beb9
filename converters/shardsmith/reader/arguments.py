"""Checks of the arguments that loaders, selections and views have in common."""

import math
import numbers
import operator
from collections.abc import Collection, Sequence
from typing import Any

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.store.manifest import SOURCE, Manifest

RECORD_NUMBER = "record_number"


def choose(manifest: Manifest, names: Sequence[str], option: str) -> list[Feature]:
    """Returns the features with these names, each once. `option` is the argument that an error names."""
    known = {feature.name: feature for feature in manifest.features}
    for name in names:
        if name == SOURCE and name not in known:
            raise OptionError(option, f'"{SOURCE}" is not stored in this dataset. Name it in features=, by= or where.')
        if name not in known:
            choices = wording.choices(str(name), known)
            raise OptionError(option, f"there is no feature {wording.quote(name)}. {choices}")
    return [known[name] for name in dict.fromkeys(names)]


def require_scalar(feature: Feature, option: str) -> Feature:
    if not feature.is_scalar or feature.is_annotation:
        name = wording.quote(feature.name)
        raise UsageError(f"{option} needs a feature with one value in each row, but {name} is {feature.describe()}.")
    return feature


def require_unused(name: str, taken: Collection[str], option: str) -> None:
    if name in taken:
        raise UsageError(f'{option} adds "{name}", but a feature has that name. Leave it out with features=.')


def factor(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise UsageError(f"{name} must be a number of 0 or more, got {value!r}.")
    return float(value)


def integer(name: str, value: Any, low: int, high: int = (1 << 63) - 1) -> int:
    if not hasattr(value, "__index__") or not low <= value <= high:
        limits = f"of {low} or more" if high >> 62 else f"from {low} to {high}"
        raise UsageError(f"{name} must be a whole number {limits}, got {value!r}.")
    return operator.index(value)


def image_size(name: str, value: object) -> int | tuple[int, ...]:
    """Checks the side of a square, or a height and a width."""
    if isinstance(value, Sequence) and len(value) == 2:
        return tuple(integer(name, side, 1, 1 << 16) for side in value)
    return integer(name, value, 1, 1 << 16)


def height_and_width(size: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(size) if isinstance(size, Sequence) else (size, size)


def one_of(name: str, value: object, *known: str | None) -> None:
    if value not in known:
        raise UsageError(f"{name} cannot be {value!r}. {wording.choices(str(value), filter(None, known))}")
