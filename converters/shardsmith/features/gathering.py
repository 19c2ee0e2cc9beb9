"""Gathers the statistics of one feature in one split, batch by batch.

`Feature.gatherer` makes the right gatherer. Its `add` takes `rows` rows, of which `chosen` marks those with a value.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.statistics import Statistics, finite_or_none
from shardsmith.kernels import addresses, arrays
from shardsmith.kernels.addresses import OFFSET, PRESENT, VALUES, bit_run
from shardsmith.kernels.jit import (
    Bytes,
    Int32s,
    Ints,
    IntTable,
    OutBytes,
    OutInts,
    OutIntTable,
    inline,
    kernel,
    summing_kernel,
)
from shardsmith.kernels.machine import bits_of, double_of, load8, load32, load64, shift_right, store8, store64
from shardsmith.records.streaming import Items

_MAX = (1 << 63) - 1
_INFINITY = 0x7FF << 52

# The fields of a `ValueGatherer`'s state. _LOW and _HIGH compare as signed integers, and the last two are doubles.
_SOUGHT, _LENGTHS, _SHORTEST, _LONGEST, _TOTAL_LENGTH, _ITEMS, _FINITE, _ZEROS, _FOUND = range(9)
_LOW, _HIGH, _FIRST, _SUM, _SQUARES = range(9, 14)

_SIZES, _SIGNED, _UNSIGNED, _BOOLEANS, _SINGLES, _DOUBLES = range(6)
_KINDS = {
    **dict.fromkeys((pa.string().id, pa.binary().id, pa.list_(pa.null()).id), _SIZES),
    **dict.fromkeys((pa.int64().id, pa.timestamp("us").id), _SIGNED),
    pa.uint64().id: _UNSIGNED,
    pa.bool_().id: _BOOLEANS,
    pa.float32().id: _SINGLES,
    pa.float64().id: _DOUBLES,
}


def lengths(column: pa.Array | Items) -> NDArray[np.int32]:
    return np.array([len(column.sizes)], np.int32) if isinstance(column, Items) else np.diff(arrays.offsets(column))


class SequenceGatherer:
    """Collects the lengths of tokens, sparse rows and frames, and the range of their ids."""

    def __init__(self, unknown_id: int | None, *, is_sorted: bool = False) -> None:
        self._is_sorted = is_sorted  # whether the ids ascend in each row
        self._found, self._unknown_id = Statistics(unknown=None if unknown_id is None else 0), unknown_id

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        if isinstance(column, pa.StructArray):
            column = column.field(0)
        every = lengths(column)
        sizes = every[chosen]
        found = {"min_length": sizes.min(), "max_length": sizes.max(), "total_length": sizes.sum()}
        if self._is_sorted and found["total_length"]:
            indices = arrays.values(column.values, np.int64)
            found["min"], found["max"] = sorted_extremes(arrays.offsets(column), indices, chosen.view(np.uint8))
        elif not isinstance(column, Items) and found["total_length"]:
            bounds = arrays.offsets(column)
            ids = arrays.values(column.values, f"u{column.type.value_type.byte_width}")[bounds[0] : bounds[-1]]
            if len(sizes) < len(every):
                ids = ids[np.repeat(chosen, every)]
            found.update(min=ids.min(), max=ids.max())
            if self._unknown_id is not None:
                found["unknown"] = np.count_nonzero(ids == self._unknown_id)
        whole = {name: int(value) for name, value in found.items()}
        self._found = self._found.merge(Statistics.model_validate(whole | {"present": rows}))

    def result(self) -> Statistics:
        return self._found


class ValueGatherer:
    """Collects the counts, lengths, range and moments of scalars and lists.

    Sums are taken around a value of the data, which keeps the variance of large, close numbers accurate.
    """

    def __init__(self, dtype: np.dtype[Any], is_list: bool, has_classes: bool, unknown_id: int | None) -> None:
        self._dtype, self._is_list, self._has_unknown = dtype, is_list, unknown_id is not None
        self._classes = np.zeros(0, np.int64) if has_classes else None
        self._zeros = 0 if is_list and not dtype.hasobject else None
        self.is_batched = not (is_list or has_classes)  # whether its `state` and `rows` are all that `add` changes
        self.state = np.array([unknown_id or 0, 0, _MAX, 0, 0, 0, 0, 0, 0, _MAX, -_MAX - 1, 0, 0, 0])
        self.rows = 0

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        self.rows += rows
        _add_columns([column], chosen, self.state[None])
        if self._is_list and not self._dtype.hasobject:
            items = (column if chosen.all() else column.filter(arrays.from_values(pa.bool_(), chosen))).flatten()
            _add_columns([items], np.ones(len(items), np.bool_), self.state[None])
        if self._classes is not None:
            counts = np.bincount(arrays.values(column, np.int64)[chosen], minlength=len(self._classes))
            counts[: len(self._classes)] += self._classes
            self._classes = counts

    def result(self) -> Statistics:
        state, kind = self.state.tolist(), self._dtype.kind
        present = state[_LENGTHS if self._is_list or kind == "O" else _ITEMS]
        found: dict[str, object] = {"present": present, "missing": self.rows - present}
        found.update(unknown=state[_FOUND] if self._has_unknown else None)
        found.update(zeros=None if self._zeros is None else state[_ZEROS])
        if state[_LENGTHS]:
            found.update(min_length=state[_SHORTEST], max_length=state[_LONGEST], total_length=state[_TOTAL_LENGTH])
        if self._classes is not None:
            found["classes"] = self._classes.tolist()
        if kind != "O":
            found.update(finite=state[_FINITE], not_finite=state[_ITEMS] - state[_FINITE])
        if count := state[_FINITE]:
            total, squares = self.state[_SUM:].view(np.float64).tolist()
            if kind == "f":
                words = [word ^ _MAX if word < 0 else word for word in state[_LOW:_SUM]]
                low, high, first = np.array(words).view(np.float64).tolist()
            else:
                low, high, first = (word + ((kind == "u") << 63) for word in state[_LOW:_SUM])
            mean = total / count
            variance = finite_or_none(squares / count - mean * mean)
            std = None if variance is None else math.sqrt(max(variance, 0))
            found.update(min=low, max=high, mean=finite_or_none(first + mean), std=std)
        return Statistics.model_validate(found)


Gatherer = SequenceGatherer | ValueGatherer


class GathererGroup:
    """The gatherers of all features. Those of plain scalars take one compiled call together."""

    def __init__(self, gatherers: Sequence[Gatherer]) -> None:
        self.gatherers = gatherers
        self._batched = {i: g for i, g in enumerate(gatherers) if type(g) is ValueGatherer and g.is_batched}
        self._others = {i: gatherer for i, gatherer in enumerate(gatherers) if i not in self._batched}
        self._states = np.array([gatherer.state for gatherer in self._batched.values()])
        for gatherer, state in zip(self._batched.values(), self._states, strict=True):
            gatherer.state = state

    def add(self, columns: Sequence[pa.Array | Items], chosen: arrays.Mask) -> None:
        """Takes a column for each gatherer, and the rows to count."""
        rows = int(np.count_nonzero(chosen))
        if self._batched:
            _add_columns([columns[i] for i in self._batched], chosen, self._states)
        for batched in self._batched.values():
            batched.rows += rows
        for i, gatherer in self._others.items():
            column = columns[i]
            gatherer.add(column, chosen if isinstance(column, Items) else chosen & arrays.present(column), rows)


def _add_columns(columns: Sequence[pa.Array], chosen: arrays.Mask, states: NDArray[np.int64]) -> None:
    if set(map(len, columns)) != {len(chosen)}:
        raise ValueError("the columns must have one length")
    kinds = np.array([_KINDS[column.type.id] for column in columns])
    flags = np.empty((2, len(chosen)), np.uint8)
    flags[0] = chosen
    _add(addresses.table(columns), kinds, flags[0], flags[1], np.empty(len(chosen), np.int64), states)


@kernel
def sorted_extremes(bounds: Int32s, items: Ints, chosen: Bytes) -> tuple[int, int]:
    """Returns the lowest and the highest item in the chosen rows, each of which is sorted."""
    low, high = _MAX, -_MAX - 1
    for row in range(len(chosen)):
        if chosen[row] and bounds[row] < bounds[row + 1]:
            low, high = min(low, items[bounds[row]]), max(high, items[bounds[row + 1] - 1])
    return low, high


@summing_kernel
def _add(columns: IntTable, kinds: Ints, chosen: OutBytes, both: OutBytes, words: OutInts, states: OutIntTable) -> None:
    """Adds the chosen values of each array to its state. `both` and `words` are scratch space."""
    length = len(chosen)
    for number in range(len(columns)):
        kind, state, flags = kinds[number], states[number], both if columns[number, PRESENT] else chosen
        offset, values = columns[number, OFFSET], columns[number, VALUES]
        for start in range(0, length if columns[number, PRESENT] else 0, 64):
            run = min(64, length - start)
            present = bit_run(columns[number, PRESENT], offset + start, run)
            for k in range(run):
                store8(both, start + k, load8(chosen, start + k) & (present >> k))
        if kind == _SIZES:
            _add_lengths(values + 4 * offset, flags, state)
            continue
        _put_words(kind, values, offset, words)
        is_decimal = kind >= _SINGLES
        for row in range(length if state[_FINITE] == 0 else 0):
            if flags[row] and not (is_decimal and _is_not_finite(words[row])):
                state[_LOW] = state[_HIGH] = state[_FIRST] = words[row]
                break
        low, high, first, sought = state[_LOW], state[_HIGH], state[_FIRST], state[_SOUGHT]
        items = finite = zeros = found = 0
        total = squares = 0.0
        if is_decimal:
            shift = double_of(_ordered(first))
            for row in range(length):
                is_counted = load8(flags, row) & int(not _is_not_finite(words[row]))
                word = first ^ ((first ^ words[row]) & -is_counted)  # one that does not count is taken as the first
                value = double_of(_ordered(word))
                items, finite, zeros = (
                    items + load8(flags, row),
                    finite + is_counted,
                    zeros + (int(value == 0) & is_counted),
                )
                low, high = min(low, word), max(high, word)
                gap = value - shift
                total, squares = total + gap, squares + gap * gap
        else:
            zero = -_MAX - 1 if kind == _UNSIGNED else 0
            for row in range(length):
                is_counted = load8(flags, row)
                word = first ^ ((first ^ words[row]) & -is_counted)
                items, zeros = items + is_counted, zeros + (int(word == zero) & is_counted)
                low, high, found = min(low, word), max(high, word), found + (int(word == sought) & is_counted)
                gap = 2.0 * ((word >> 1) - (first >> 1)) + (
                    (word & 1) - (first & 1)
                )  # in halves, which cannot overflow
                total, squares = total + gap, squares + gap * gap
            finite = items
        state[_LOW], state[_HIGH], state[_ITEMS], state[_FINITE] = (
            low,
            high,
            state[_ITEMS] + items,
            state[_FINITE] + finite,
        )
        state[_ZEROS], state[_FOUND] = state[_ZEROS] + zeros, state[_FOUND] + found
        state[_SUM] = bits_of(double_of(state[_SUM]) + total)
        state[_SQUARES] = bits_of(double_of(state[_SQUARES]) + squares)


@inline
def _ordered(bits: int) -> int:
    """Turns the bits of a double into a word that compares as the double does, and such a word back."""
    return bits ^ shift_right(bits >> 63, 1)


@inline
def _is_not_finite(word: int) -> bool:
    return _ordered(word) & _INFINITY == _INFINITY


@inline
def _put_words(kind: int, values: int, offset: int, words: OutInts) -> None:
    """Turns numbers into words that compare as signed integers. Unsigned ones are 2^63 lower for that."""
    if kind == _BOOLEANS:
        for start in range(0, len(words), 64):
            run = min(64, len(words) - start)
            truths = bit_run(values, offset + start, run)
            for k in range(run):
                store64(words, 8 * (start + k), (truths >> k) & 1)
    elif kind == _SINGLES:
        for row in range(len(words)):
            words[row] = _ordered(bits_of(np.float64(np.uint32(load32(values, 4 * (offset + row))).view(np.float32))))
    else:
        flip, is_decimal = -_MAX - 1 if kind == _UNSIGNED else 0, kind == _DOUBLES
        for row in range(len(words)):
            word = load64(values, 8 * (offset + row))
            words[row] = _ordered(word) if is_decimal else word ^ flip


@inline
def _add_lengths(bounds: int, flags: OutBytes, state: OutInts) -> None:
    low, high, total, count = state[_SHORTEST], state[_LONGEST], 0, 0
    for row in range(len(flags)):
        mask = -load8(flags, row)
        size = (load32(bounds, 4 * row + 4) - load32(bounds, 4 * row)) & mask
        low, high, total, count = min(low, size | (~mask & _MAX)), max(high, size), total + size, count - mask
    state[_SHORTEST], state[_LONGEST] = low, high
    state[_TOTAL_LENGTH], state[_LENGTHS] = state[_TOTAL_LENGTH] + total, state[_LENGTHS] + count
