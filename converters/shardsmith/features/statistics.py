"""The statistics of one feature in one split. Merging those of the parts gives those of the whole."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import pydantic


class Statistics(pydantic.BaseModel):
    """Of a list, the numbers describe its items."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    present: int = 0
    missing: int = 0

    finite: int | None = None
    """The numbers behind min, max, mean and std."""

    not_finite: int | None = None

    zeros: int | None = None
    """Among the numbers of lists and of tensors with a variable axis, which are padded with 0. Since format 3."""

    min: int | float | None = None
    max: int | float | None = None
    mean: float | None = None

    std: float | None = None
    """Of the population. Like the mean, it is left out where it overflows."""

    min_length: int | None = None
    """In bytes for text, in items for a list."""

    max_length: int | None = None
    total_length: int | None = None

    unknown: int | None = None
    """Values that the vocabulary lacks, and that are stored as 1."""

    classes: tuple[int, ...] | None = None
    """Records by class id."""

    @property
    def missing_rate(self) -> float:
        return self.missing / max(self.missing + self.present, 1)

    @property
    def unknown_rate(self) -> float:
        """The share of its values, or of the items of a list, that the vocabulary lacks."""
        return (self.unknown or 0) / (self.total_length or self.present or 1)

    @property
    def has_item_gaps(self) -> bool:
        """Of lists of numbers, whether some items are missing or not finite."""
        return (self.total_length or 0) > (self.finite or 0)

    @property
    def length_varies(self) -> bool:
        return self.min_length != self.max_length

    @property
    def holds_zero(self) -> bool | None:
        """Whether one of the numbers is 0, or None if the statistics cannot tell."""
        if self.min is None or self.max is None or not self.min <= 0 <= self.max:
            return False
        if 0 in (self.min, self.max):
            return True
        return None if self.zeros is None else self.zeros > 0

    def merge(self, other: "Statistics") -> "Statistics":
        merged: dict[str, Any] = dict(vars(self), mean=None, std=None)
        for name, theirs in vars(other).items():
            if theirs is not None and name in _MERGES:
                merged[name] = theirs if merged[name] is None else _MERGES[name](merged[name], theirs)
        if (self.finite and self.zeros is None) or (other.finite and other.zeros is None):
            merged["zeros"] = None
        if not self.finite or not other.finite:
            only = self if self.finite else other
            merged.update(mean=only.mean, std=only.std)
        elif self.mean is not None and other.mean is not None:
            share = other.finite / merged["finite"]
            gap = other.mean - self.mean
            merged["mean"] = finite_or_none(self.mean + gap * share)
            if self.std is not None and other.std is not None:
                parts = self.std * math.sqrt(1 - share), other.std * math.sqrt(share)
                merged["std"] = finite_or_none(math.hypot(*parts, gap * math.sqrt(share * (1 - share))))
        return Statistics.model_validate(merged)


def finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


_MERGES: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("present", "missing", "finite", "not_finite", "zeros", "total_length", "unknown"), operator.add),
    **dict.fromkeys(("min", "min_length"), min),
    **dict.fromkeys(("max", "max_length"), max),
    "classes": lambda *pair: tuple(map(sum, itertools.zip_longest(*pair, fillvalue=0))),
}
