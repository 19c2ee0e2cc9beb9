"""The class of each row of a selection, for balancing, class weights and stratified folds."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Ints, IntTable, OutInts, kernel
from shardsmith.kernels.machine import trailing_zeros
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import factor, require_scalar
from shardsmith.reader.selection import keys, rowset
from shardsmith.reader.selection.rowset import RowSet, without_lowest
from shardsmith.reader.selection.scanning import SelectedSplits

_MAX_CLASSES = 1 << 16
_GOLDEN = (math.sqrt(5) - 1) / 2


def class_feature(source: SelectedSplits, by: str | None, option: str) -> Feature:
    if not isinstance(by, str | None):
        raise OptionError(option, f"by must be the name of one feature, got {wording.quote(by)}.")
    if not (feature := source.manifest.label if by is None else source.features([by], "by")[0]):
        raise UsageError(f"{option} needs classes, but {source.folder.root} has no label. Convert it with --label.")
    return feature


class RowClasses:
    """The classes of some rows, numbered in order of first occurrence and stored as one bit plane for each bit."""

    def __init__(self, source: SelectedSplits, rows: RowSet, feature: Feature, option: str) -> None:
        self.source, self.rows, self.feature = source, rows, require_scalar(feature, option)
        codes: dict[Any, int] = {}
        planes, counts, name = [rowset.no_rows(source.size)], np.zeros(_MAX_CLASSES, np.int64), feature.name
        for some, values in source.scan(rows, [feature], option):
            encoded = values[0].dictionary_encode()
            if values[0].null_count or any(value != value for value in encoded.dictionary.to_pylist()):
                raise OptionError(
                    option,
                    f"some rows have no value in {wording.quote(name)}, so they have no class. Leave them "
                    f"out with where(~pc.field({name!r}).is_null(nan_is_null=True)).",
                )
            own = np.array([codes.setdefault(value, len(codes)) for value in encoded.dictionary.to_pylist()])
            if len(codes) > _MAX_CLASSES:
                raise OptionError(
                    option, f"{wording.quote(name)} has more than {_MAX_CLASSES:,} classes. Use a feature with fewer."
                )
            found = own[arrays.values(encoded.indices, np.int32)]
            counts[: len(codes)] += np.bincount(found, minlength=len(codes))
            planes += [rowset.no_rows(source.size) for _ in range(len(planes), (len(codes) - 1).bit_length())]
            for bit, words in enumerate(planes):
                rowset.add_rows(words, some[found >> bit & 1 > 0])
        self.values, self.counts, self._planes = list(codes), counts[: len(codes)].copy(), np.stack(planes)

    def of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the number of each row's class."""
        found = np.zeros(len(rows), np.int64)
        for bit, words in enumerate(self._planes):
            found |= rowset.has_rows(words, rows) << bit
        return found

    def only(self, code: int) -> RowSet:
        words = self.rows.words.copy()
        for bit, plane in enumerate(self._planes):
            words &= plane if code >> bit & 1 else ~plane
        return RowSet(words)

    def thinned(self, counts: NDArray[np.int64], seed: int, epoch: int) -> RowSet:
        """Returns exactly `counts[c]` rows of each class c, spread evenly over it.

        The rows of a class are permuted by a stride near the golden section of their number, and each epoch takes the
        next stretch of that permutation. So the rows take turns, and none is used again before all have been.
        """
        offsets = keys.draws(np.arange(len(counts)), "balance", seed).tolist()
        sizes = self.counts.tolist()
        at = np.array([(o - epoch * k) % n for o, k, n in zip(offsets, counts.tolist(), sizes, strict=True)])
        strides = np.array([next(s for s in range(round(n * _GOLDEN), n + 1) if math.gcd(s, n) == 1) for n in sizes])
        _thin(self.rows.words, self._planes, self.counts, counts, strides, at, words := np.zeros_like(self.rows.words))
        return RowSet(words)


@kernel
def _thin(words: Ints, planes: IntTable, sizes: Ints, counts: Ints, strides: Ints, at: OutInts, out: OutInts) -> None:
    for i in range(len(words)):
        left = words[i]
        while left:
            bit, left, code = trailing_zeros(left), without_lowest(left), 0
            for plane in range(len(planes)):
                code |= (planes[plane, i] >> bit & 1) << plane
            out[i] |= int(at[code] < counts[code]) << bit
            at[code] += strides[code]
            at[code] -= sizes[code] * (at[code] >= sizes[code])


def by_class(
    source: SelectedSplits, feature: Feature, weights: object, values: Sequence[Any], option: str
) -> list[float]:
    """Returns the weight of each stored value. Keys are class names or values, and the default weight is 1."""
    if not isinstance(weights, Mapping):
        raise UsageError(
            f"{option} must be a dict of weights by class, such as {{0: 0.1, 1: 1}}, got {wording.quote(weights)}."
        )
    file = source.manifest.vocabularies.get(feature.name)
    names = source.folder.vocabulary(file) if file else []
    ids, known = {name: place for place, name in enumerate(names)}, {*values, *range(len(names))}
    overall, found = source.manifest.overall(feature.name), {}
    # A fold or a filter may have left no row of a class that the dataset has.
    is_integer = feature.dtype.kind in "iub" and overall.min is not None and overall.max is not None
    between = range(int(overall.min or 0), int(overall.max or 0) + 1) if is_integer else range(0)
    for key, weight in weights.items():
        if (value := ids.get(key, key)) not in known and not (isinstance(value, int) and value in between):
            choices = wording.choices(str(key), names or map(str, sorted(values)))
            raise OptionError(option, f"{wording.quote(feature.name)} has no class {key!r}. {choices}")
        found[value] = factor(f"{option}: the weight of class {key!r}", weight)
    return [found.get(value, 1.0) for value in values]
