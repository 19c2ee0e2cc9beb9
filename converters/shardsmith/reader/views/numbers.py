"""Views that encode, scale or bucket numbers."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels.jit import Doubles, Ints, OutDoubles, OutInts, kernel
from shardsmith.kernels.machine import double_of, load64, opaque
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import integer
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.fill import Fill, ListEnd
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

Matrix = NDArray[np.float64]

MAX_QUANTILES = 10_000

_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class OneHot(View):
    """One-hot encodes a class, an id or an integer, as float32 `[B, depth]`.

    A list gives a 1 for each of its items, and a missing value gives only zeros. By default `depth` is the number of
    classes or ids, or the highest value plus one.
    """

    depth: int | None = None

    def _bind(self, context: ViewContext) -> BoundView:
        element, whole = context.require("OneHot", "classes, ids and whole numbers").element, context.overall
        low, high = int(whole.min or 0), int(whole.max or 0)
        known = len(whole.classes or ()) or context.feature.id_count or element.id_count or max(high + 1, 2)
        depth = known if self.depth is None else integer("depth", self.depth, 1)
        if low < 0 or high >= depth:
            raise OptionError(
                "views",
                f"OneHot takes values from 0 to {depth - 1:,}, but {wording.quote(context.name)} runs from "
                f"{low:,} to {high:,}.",
            )
        return _BoundOneHot(context.feature, ArraySpec(context.name, _FLOAT, (depth,)))


class _BoundOneHot(BoundView):
    """Sets a 1 for each value of a row."""

    def __init__(self, feature: Feature, field: ArraySpec) -> None:
        self._feature, self.fields = feature, [field]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        [column] = columns
        out, values = np.zeros((len(samples), *self.fields[0].shape), _FLOAT), np.asarray(column.items)
        if column.bounds is None:
            out[column.present, values[column.present]] = 1
        else:
            rows = np.repeat(np.arange(len(out)), np.diff(column.bounds))
            if (gaps := self._feature.item_gaps(self._feature.element.to_batch(values))) is not None:
                rows, values = rows[~gaps], values[~gaps]
            out[rows, values] = 1
        return [out]


class NumberView(View):
    """A view that maps each number of a scalar or a list to another."""

    mask: bool
    length: int | None
    keep: ListEnd


@dataclass(frozen=True)
class Standardize(NumberView):
    """Gives float32 `(value - mean) / std`, with the mean and the standard deviation of `train`.

    They are frozen at the dataset's first version. One that was converted with `schema_from` uses the original's.

    A value that is missing or not finite becomes 0, which stands for the mean. With `mask`, the batch also has
    `NAME_mask`, which is True for all other values. `length` and `keep` pad or crop a list, as in `Fill`.
    """

    mask: bool = False
    length: int | None = None
    keep: ListEnd = "head"

    def _bind(self, context: ViewContext) -> BoundView:
        context.require("Standardize", "numbers")
        if not (scaling := context.moments):
            raise OptionError(
                "views", f"Standardize needs the mean of {wording.quote(context.name)} in train, but it has none."
            )
        mean, std = scaling
        return _BoundNumbers(self, context, _standardize, (mean, std or 1.0), _FLOAT)


@dataclass(frozen=True)
class Log(NumberView):
    """Gives float32 `log(1 + value)`, which evens out skewed numbers. A negative value gives `-log(1 - value)`.

    A value that is missing or not finite becomes 0. With `mask`, the batch also has `NAME_mask`, which is True for all
    other values. `length` and `keep` pad or crop a list, as in `Fill`.
    """

    mask: bool = False
    length: int | None = None
    keep: ListEnd = "head"

    def _bind(self, context: ViewContext) -> BoundView:
        context.require("Log", "numbers")
        return _BoundNumbers(self, context, _take_logarithms, (), _FLOAT)


@dataclass(frozen=True)
class Quantiles(NumberView):
    """Gives int64 buckets from 0 to `n - 1`, each of which holds about the same share of the values in `train`.

    Equal values always share a bucket, so some buckets stay empty where many values are equal. The boundaries are
    frozen at the dataset's first version. One that was converted with `schema_from` uses the original's.

    Args:
        n: The number of buckets.
        missing: The bucket for missing values, NaN and the padding of a list. `n` gives them a bucket of their own.
        mask: Whether to add `NAME_mask`, which is True where a value is real.
        length: The length to which a list is padded or cropped, as in `Fill`.
        keep: The end of a longer list to keep, as in `Fill`.
        boundaries: The `n - 1` boundaries to use instead, such as those of `Dataset.quantiles`. The bucket of a value
            is the number of boundaries that are less than or equal to it.
    """

    n: int
    _: KW_ONLY
    missing: int = 0
    mask: bool = False
    length: int | None = None
    keep: ListEnd = "head"
    boundaries: Sequence[float] | None = None

    def __post_init__(self) -> None:
        integer("n", self.n, 2, MAX_QUANTILES)
        integer("missing", self.missing, -1, self.n)
        if self.boundaries is not None:
            try:
                given = np.array(self.boundaries, np.float64)
            except (TypeError, ValueError):
                given = np.zeros(0)
            if given.shape != (self.n - 1,) or not np.isfinite(given).all() or (given[1:] < given[:-1]).any():
                raise UsageError(
                    f"boundaries must be {wording.count(self.n - 1, 'finite number')} in rising order, for "
                    f"{self.n} buckets. Got {wording.quote(self.boundaries)}."
                )
            object.__setattr__(self, "boundaries", tuple(given.tolist()))

    def _bind(self, context: ViewContext) -> BoundView:
        context.require("Quantiles", "numbers")
        boundaries = self.boundaries or ()  # a loader fills them in; `plan` also binds it for its shape alone
        padding = [np.nan] * ((1 << len(boundaries).bit_length()) - 1 - len(boundaries))  # which no value reaches
        return _BoundNumbers(self, context, _find_buckets, (*boundaries, *padding), np.dtype(np.int64), self.missing)


class _BoundNumbers(BoundView):
    """Applies a function to the values that `Fill` gives. A result that is not finite counts as missing.

    The function takes a copy of the values as [row, column] and the parameters as [column, parameter], and replaces
    the values with its results. All numbers of one feature are one column.
    """

    def __init__(
        self,
        view: NumberView,
        context: ViewContext,
        function: Callable[[Matrix, Matrix], None],
        parameters: Sequence[float],
        dtype: np.dtype[Any],
        filler: int = 0,
    ) -> None:
        self._filled = Fill(mask=True, length=view.length, keep=view.keep)._bind(context)
        self._function, self._parameters, self._filler = function, np.array([parameters], np.float64), filler
        values, real = self._filled.fields
        self.fields = [replace(values, dtype=dtype), real] if view.mask else [replace(values, dtype=dtype)]
        self.matrix_key = self._filled.matrix_key, function, len(parameters), filler, view.mask

    def joined(self, views: Sequence[Self]) -> BoundView:
        joined = copy.copy(self)
        joined._parameters = np.concatenate([view._parameters for view in views])
        return joined

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        values, real = self._filled.apply(columns, samples)
        results = values.astype(np.float64, order="C")
        self._function(results.reshape(-1, len(self._parameters)), self._parameters)
        real = real & np.isfinite(results)
        if np.count_nonzero(real) < real.size:
            results[~real] = self._filler
        return [results.astype(self.fields[0].dtype), real][: len(self.fields)]


def _standardize(values: Matrix, parameters: Matrix) -> None:
    _scale(values.ravel(), *parameters.T.copy())


@kernel
def _scale(values: OutDoubles, means: Doubles, divisors: Doubles) -> None:
    if len(means) == 1:  # the compiler vectorizes only the inner loop
        mean, divisor = means[0], divisors[0]
        for i in range(len(values)):
            values[i] = (values[i] - mean) / divisor
        return
    for first in range(0, len(values), len(means)):
        row = values[first:]
        for k in range(len(means)):
            row[k] = (row[k] - means[k]) / divisors[k]


def _take_logarithms(values: Matrix, parameters: Matrix) -> None:
    np.multiply(np.sign(values), np.log1p(np.abs(values)), out=values)


def _find_buckets(values: Matrix, boundaries: Matrix) -> None:
    """Counts the boundaries that each value reaches. Each column has one fewer of them than a power of two."""
    firsts = np.arange(len(boundaries)) * boundaries.shape[1]
    _search(values.ravel(), boundaries.ravel(), firsts, np.empty(values.size, np.int64))


@kernel
def _search(values: OutDoubles, boundaries: Doubles, firsts: Ints, places: OutInts) -> None:
    """Takes each step of a binary search for all values at once, without branches that the CPU would mispredict."""
    for row in range(0, len(values), len(firsts)):
        for k in range(len(firsts)):
            places[row + k] = firsts[k]
    step = (len(boundaries) // len(firsts) + 1) >> 1
    while step:
        for i in range(len(values)):
            is_reached = double_of(load64(boundaries, 8 * (places[i] + step - 1))) <= values[i]
            places[i] += step & opaque(-int(is_reached))
        step >>= 1
    for row in range(0, len(values), len(firsts)):
        for k in range(len(firsts)):
            if not math.isnan(values[row + k]):
                values[row + k] = places[row + k] - firsts[k]
