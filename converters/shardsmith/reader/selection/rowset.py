"""A set of row numbers that takes about one bit for each row."""

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardsmith.kernels.jit import Ints, OutInts, inline, kernel
from shardsmith.kernels.machine import count_ones, trailing_zeros

_STRIDE = 8  # words between the counts that are kept


class RowSet:
    """An immutable set of numbers. Bit `i % 64` of word `i // 64` says whether it has the number `i`."""

    def __init__(self, words: NDArray[np.int64]) -> None:
        """`words` come from `no_rows`, and were filled by `add_rows`."""
        self.words = words
        self._before = np.zeros(len(words) // _STRIDE + 1, np.int64)  # the members before every eighth word
        _count(words, self._before)

    def __len__(self) -> int:
        return int(self._before[-1])

    def without(self, other: "RowSet") -> "RowSet":
        return RowSet(self.words & ~other.words)

    def union(self, other: "RowSet") -> "RowSet":
        return RowSet(self.words | other.words)

    def intersection(self, other: "RowSet") -> "RowSet":
        return RowSet(self.words & other.words)

    def ranks(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns how many members are below each of these numbers."""
        _rank(self.words, self._before, rows, found := np.empty(len(rows), np.int64))
        return found

    def members(self, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the members that have these ranks. It is fastest on runs of consecutive ranks."""
        if len(ranks) and not 0 <= ranks.min() <= ranks.max() < len(self):
            raise IndexError("a rank is out of range")
        _select(self.words, self._before, ranks, found := np.empty(len(ranks), np.int64))
        return found

    def numbers(self) -> NDArray[np.int64]:
        """Returns all members in ascending order."""
        return self.members(np.arange(len(self)))

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.words.data)


def no_rows(size: int) -> NDArray[np.int64]:
    """Returns the words of an empty set that has room for the numbers up to and including `size`."""
    return np.zeros((size // (64 * _STRIDE) + 1) * _STRIDE, np.int64)


def all_rows(size: int) -> RowSet:
    add_range(words := no_rows(size), 0, size)
    return RowSet(words)


def some_rows(size: int, rows: NDArray[np.int64]) -> RowSet:
    add_rows(words := no_rows(size), rows)
    return RowSet(words)


def in_runs(size: int, firsts: NDArray[np.int64], counts: NDArray[np.int64]) -> RowSet:
    if len(firsts) and not 0 <= firsts.min() <= (firsts + counts).max() <= size:
        raise IndexError("a row is out of range")
    _add_runs(words := no_rows(size), firsts, counts)
    return RowSet(words)


def add_range(words: NDArray[np.int64], start: int, stop: int) -> None:
    first, last = min(-(-start // 64) * 64, stop), max(stop // 64 * 64, start)
    words[-(-start // 64) : stop // 64] = -1
    add_rows(words, np.concatenate([np.arange(start, first), np.arange(last, stop)]))


def has_rows(words: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns 1 for each row that is in the set, and 0 for each other."""
    found: NDArray[np.int64] = words[rows >> 6] >> (rows & 63) & 1
    return found


@kernel
def add_rows(words: OutInts, rows: Ints) -> None:
    for i in range(len(rows)):
        words[rows[i] >> 6] |= 1 << (rows[i] & 63)


@kernel
def _add_runs(words: OutInts, firsts: Ints, counts: Ints) -> None:
    for i in range(len(firsts)):
        row, end = firsts[i], firsts[i] + counts[i]
        while row < end:
            is_whole_word = row & 63 == 0 and end - row >= 64
            words[row >> 6] |= -1 if is_whole_word else 1 << (row & 63)
            row += 64 if is_whole_word else 1


@inline
def without_lowest(word: int) -> int:
    return word ^ (1 << trailing_zeros(word))


@kernel
def _count(words: Ints, before: OutInts) -> None:
    total = 0
    for i in range(len(words)):
        total += count_ones(words[i])
        before[i // _STRIDE + 1] = total


@kernel
def _rank(words: Ints, before: Ints, rows: Ints, out: OutInts) -> None:
    for i in range(len(rows)):
        last = rows[i] >> 6
        out[i] = before[last // _STRIDE] + count_ones(words[last] & ~(-1 << (rows[i] & 63)))
        for word in range(last - last % _STRIDE, last):
            out[i] += count_ones(words[word])


@kernel
def _select(words: Ints, before: Ints, ranks: Ints, out: OutInts) -> None:
    """`left` is what remains of word `at`, and `rank` is that of the next member from there."""
    at, left, rank = 0, words[0], 0
    for i in range(len(ranks)):
        wanted = ranks[i]
        if wanted < rank or wanted >= before[at // _STRIDE + 1]:
            low, high = 0, len(before) - 1
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if before[middle] <= wanted else (low, middle)
            at, left, rank = low * _STRIDE, words[low * _STRIDE], before[low]
        while left == 0 or (wanted > rank and wanted - rank >= count_ones(left)):
            rank += count_ones(left)
            at += 1
            left = words[at]
        for _ in range(wanted - rank):
            left = without_lowest(left)
        out[i] = 64 * at + trailing_zeros(left)
        left, rank = without_lowest(left), wanted + 1
