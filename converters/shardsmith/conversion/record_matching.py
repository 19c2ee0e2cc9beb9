"""Finds the records that an earlier and a later state of an input have in common, given a hash of each record."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.arrays import Mask
from shardsmith.kernels.jit import Ints, OutBytes, kernel

Hashes = NDArray[np.int64]

_RARE = 0.01  # a share of equal records, up to which a match by chance is not to be expected
_CONVINCING_RUN = 16  # equal records in a row
_BASE = np.uint64(0x9E3779B97F4A7C15)


def common(old: Hashes, new: Hashes) -> tuple[Mask, Mask]:
    """Returns which of the old and which of the new records are in both. Each record is matched at most once.

    Where many records are equal anyway, a new one can equal an old one by chance. Then only a run counts that the new
    records begin with, and that the old ones begin or end with.
    """
    old_mask, new_mask = in_both(old, new)
    if not new_mask.any():
        return old_mask, new_mask
    counts = np.unique(old, return_counts=True)[1]
    chance = counts[counts > 1].sum() / len(old)
    if chance <= _RARE or new_mask.mean() > (1 + chance) / 2:
        return old_mask, new_mask
    shortest = min(len(old), len(new))
    head = int(np.argmin(np.append(old[:shortest] == new[:shortest], False)))
    length = max(head, _overlap(old[-shortest:], new[:shortest]))
    if length < min(shortest, _CONVINCING_RUN):
        length = 0
    places = np.arange(len(old))
    return (places < length if length == head else places >= len(old) - length), np.arange(len(new)) < length


def in_both(old: Hashes, new: Hashes) -> tuple[Mask, Mask]:
    """Returns which of the old and which of the new records are in both."""
    if len(old) > len(new):
        return in_both(new, old)[::-1]
    found = np.zeros(len(new), np.uint8)
    if _find_in_order(old, new, found) == len(old):  # as is usual, and sorting takes a hundred times as long
        return np.ones(len(old), np.bool_), found.view(np.bool_)
    return _among(old, new), _among(new, old)


@kernel
def _find_in_order(wanted: Ints, values: Ints, out: OutBytes) -> int:
    """Marks each of `wanted` at its first place after that of the one before. Returns how many it has found."""
    count = 0
    for i in range(len(values)):
        if count < len(wanted) and values[i] == wanted[count]:
            out[i] = 1
            count += 1
    return count


def _among(values: Hashes, others: Hashes) -> Mask:
    """Of the values that are equal, marks the first ones, as many as `others` has."""
    order, others = np.argsort(values, kind="stable"), np.sort(others)
    ordered = values[order]
    earlier_equals = np.arange(len(values)) - ordered.searchsorted(ordered)
    mask = np.empty(len(values), np.bool_)
    mask[order] = earlier_equals < others.searchsorted(ordered, "right") - others.searchsorted(ordered)
    return mask


def _overlap(first: Hashes, second: Hashes) -> int:
    """Returns the length of the longest end of `first` that `second` begins with. Both have the same length."""
    powers = np.cumprod(np.full(len(first), _BASE))  # polynomial hashes, modulo 2**64
    ends = np.cumsum((first.view(np.uint64) * powers)[::-1]) * _BASE
    beginnings = np.cumsum(second.view(np.uint64) * powers) * powers[::-1]
    lengths = np.flatnonzero(ends == beginnings)[::-1] + 1
    return next((int(length) for length in lengths if np.array_equal(first[-length:], second[:length])), 0)
