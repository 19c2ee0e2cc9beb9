"""Cells, classified: the one form in which text and typed columns meet the rules for types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import addresses, arrays
from shardsmith.kernels.addresses import OFFSET, PRESENT, VALUES, bit_run
from shardsmith.kernels.jit import (
    Bytes,
    Int32Table,
    Ints,
    IntTable,
    OutBytes,
    OutByteTable,
    OutInts,
    OutIntTable,
    inline,
    kernel,
    outline,
)
from shardsmith.kernels.machine import (
    bits_of,
    bytes_equal,
    double_of,
    load8,
    load32,
    load64,
    prefetch,
    store8,
    store64,
    trailing_zeros,
    wrapping_add,
)
from shardsmith.kernels.span_table import TILE, SpanTable, TableColumn, fetch_next_tile
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import dates, numbers, plain_numbers
from shardsmith.parsing.codes import BOOL, DATE, DECIMAL, EMPTY, INT, KIND, LONG_DECIMAL, UINT, WHOLE, WORD
from shardsmith.parsing.plain_numbers import UNUSUAL

RUN = TILE  # the cells whose codes a kernel compares at once

# Where the kernel gathers the start and size of each cell of a tile, and words of its text.
_AT, _SIZE, _LAST, _START, _FIRST, _SECOND, _THIRD, _SCRATCH = range(0, 8 * TILE, TILE)
_SINGLE = -1  # stands for a float32 where the other types are given by a code
_TYPE_CODES = {
    pa.int64().id: INT,
    pa.uint64().id: UINT,
    pa.float32().id: _SINGLE,
    pa.float64().id: DECIMAL,
    pa.bool_().id: BOOL,
    pa.timestamp("us").id: DATE,
}


@dataclass(frozen=True, slots=True)
class Cells:
    """What each cell of a column is, as one of `codes`, and its 64 bits of value."""

    codes: NDArray[np.uint8]
    values: NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class CellTable:
    """The cells of columns of one length, as [column, row]. EMPTY codes fill up each column's last run."""

    codes: NDArray[np.uint8]
    values: NDArray[np.int64]
    length: int
    filled: NDArray[np.int64]  # of each column of text, the cells that have any bytes

    @classmethod
    def empty(cls, columns: int, length: int) -> Self:
        room = (-(-length // RUN) | 1) * RUN  # an odd number of runs keeps the columns apart in the processor's cache
        codes = np.empty((columns, room), np.uint8)
        codes[:, length:] = EMPTY
        return cls(codes, arrays.pooled((columns, room), np.int64), length, np.zeros(columns, np.int64))

    @classmethod
    def of(cls, cells: Cells) -> Self:
        codes = np.zeros((1, len(cells.codes) + RUN), np.uint8)
        codes[0, :-RUN] = cells.codes
        return cls(codes, np.ascontiguousarray(cells.values)[None], len(cells.codes), np.zeros(1, np.int64))

    def column(self, number: int) -> Cells:
        return Cells(self.codes[number, : self.length], self.values[number, : self.length])


def classify(spans: Spans, spelling: Spelling) -> Cells:
    return classify_all([spans], [spelling]).column(0)


def of_array(array: pa.Array) -> Cells:
    return classify_all([array], [Spelling()]).column(0)


def classify_all(columns: Sequence[Spans | pa.Array], spellings: Sequence[Spelling]) -> CellTable:
    """Takes text, and arrays of int64, uint64, float32, float64, bool or timestamp values.

    The columns of one `SpanTable` take one compiled call together, and so do all arrays.
    """
    if len(set(map(len, columns))) != 1:
        raise ValueError("the columns must have one length")
    table = CellTable.empty(len(columns), len(columns[0]))
    texts: dict[SpanTable, list[int]] = {}  # three numbers for each column, as `_classify_text` takes them
    typed = []
    for number, (column, spelling) in enumerate(zip(columns, spellings, strict=True)):
        mark = ord(spelling.decimal or ".")
        if isinstance(column, TableColumn):
            texts.setdefault(column.table, []).extend((column.number, number, mark))
        elif isinstance(column, Spans):
            texts[SpanTable(column.data, column.starts[:, None], column.sizes[:, None])] = [0, number, mark]
        else:
            typed.append(number)
    if typed:
        places = addresses.table([columns[number] for number in typed])
        kinds = np.array([_TYPE_CODES[columns[number].type.id] for number in typed])  # type: ignore[union-attr]
        _classify_typed(places, kinds, np.array(typed), table.length, table.codes, table.values)
    kinds = np.zeros(len(columns), np.int64)
    for spans, chosen in texts.items():
        work, scratch = np.array(chosen).reshape(-1, 3), np.zeros(_SCRATCH, np.int64)
        _classify_text(
            spans.data, spans.starts, spans.sizes, work, scratch, table.codes, table.values, kinds, table.filled
        )
    for number in np.flatnonzero(kinds & (1 << LONG_DECIMAL | 1 << WORD)).tolist():
        _finish(columns[number], spellings[number], int(kinds[number]), table.column(number))
    return table


def _finish(spans: Spans, spelling: Spelling, kinds: int, cells: Cells) -> None:
    """Reads the rare decimals and the forms of dates that the kernel has left."""
    if kinds & 1 << LONG_DECIMAL:
        for row in np.flatnonzero(cells.codes & KIND == LONG_DECIMAL).tolist():
            value = cells.values.view(np.float64)[row] = numbers.long_decimal(spans.item(row), spelling.decimal or ".")
            # 68e10123 is an id, not infinity. None of these cells is zero, so a zero is lost too.
            is_lost = math.isinf(value) or value == 0
            cells.codes[row] = WORD if is_lost else cells.codes[row] - LONG_DECIMAL + DECIMAL
    if kinds & 1 << WORD:
        words = spans[rows := np.flatnonzero(cells.codes == WORD)]
        if dates.may_occur(words.data, words.starts, words.sizes):
            dates.parse(
                words.data, words.starts, words.sizes, rows, spelling.date_order == "mdy", cells.codes, cells.values
            )


@kernel
def _classify_text(
    data: Bytes,
    starts: Int32Table,
    sizes: Int32Table,
    columns: IntTable,
    words: OutInts,
    codes: OutByteTable,
    values: OutIntTable,
    kinds: OutInts,
    filled: OutInts,
) -> None:
    """A row of `columns` has a column of the spans, its place in the results, and its decimal mark.

    `kinds` gets a bit for each kind of cell that took the general steps.
    """
    rows, width = starts.shape
    for first in range(0, rows, TILE):
        count = min(TILE, rows - first)
        for number in range(len(columns)):
            cell, place, mark = 4 * (first * width + columns[number, 0]), columns[number, 1], columns[number, 2]
            own_codes, own_values = codes[place, first:], values[place, first:]
            fetch_next_tile(data, starts, sizes, first, number, len(columns))
            prefetch(own_codes, TILE)
            for line in range(8 * TILE, 16 * TILE, 64):
                prefetch(own_values, line)
            for k in range(count):
                at, size = load32(starts, cell + 4 * width * k), load32(sizes, cell + 4 * width * k)
                words[_AT + k], words[_SIZE + k] = at, size
                words[_LAST + k] = load64(data, at + size - 8) if 8 <= at + size <= len(data) else -1
            with_bytes = with_few = 0
            for k in range(count):
                size = words[_SIZE + k]
                own_codes[k], own_values[k] = plain_numbers.short_integer(words[_LAST + k], size)
                with_bytes, with_few = with_bytes + int(size > 0), with_few + int(size <= 8)
            filled[place] += with_bytes
            if bytes_equal(own_codes, 0, UNUSUAL):
                kinds[place] |= _classify_rest(
                    data, words, count, with_few > count - with_bytes, mark, own_codes, own_values
                )


@outline
def _classify_rest(
    data: Bytes, words: OutInts, count: int, has_short: bool, mark: int, codes: OutBytes, values: OutInts
) -> int:
    """Reads the cells of a tile that are still UNUSUAL: short ones, then long ones or dates, and then one by one."""
    for k in range(count if has_short else 0):
        code, values[k] = plain_numbers.short(words[_LAST + k], words[_SIZE + k], mark)
        codes[k] = code if words[_SIZE + k] <= 8 else UNUSUAL
    long = 0
    for k in range(count):
        long |= int(words[_SIZE + k] > 8) << k
    if long and dates.starts_as_iso(data, words[_AT + trailing_zeros(long)], words[_SIZE + trailing_zeros(long)]):
        for k in range(count):
            _gather(data, words[_AT + k], words[_AT + k], words, k)
        for k in range(count):
            code, value = dates.iso(
                words[_FIRST + k], words[_SECOND + k], words[_THIRD + k], words[_LAST + k], words[_SIZE + k]
            )
            codes[k], values[k] = _either(long >> k, code, codes[k]), _either(long >> k, value, values[k])
    elif long:
        for k in range(count):
            _gather(data, words[_AT + k], words[_AT + k] + words[_SIZE + k] - 24, words, k)
        for k in range(count):
            code, value = plain_numbers.long(
                words[_START + k], words[_FIRST + k], words[_SECOND + k], words[_THIRD + k], words[_SIZE + k], mark
            )
            codes[k], values[k] = _either(long >> k, code, codes[k]), _either(long >> k, value, values[k])
    left, kinds = bytes_equal(codes, 0, UNUSUAL), 0
    while left:
        k = trailing_zeros(left)
        at, size = words[_AT + k], words[_SIZE + k]
        code, value = (WORD, 0) if dates.starts_as_iso(data, at, size) else numbers.cell(data, at, at + size, mark)
        codes[k], values[k] = code, value
        left, kinds = left & wrapping_add(left, -1), kinds | 1 << (code & KIND)
    return kinds


@inline
def _gather(data: Bytes, at: int, start: int, words: OutInts, k: int) -> None:
    """Copies three words from `start`, and the word at the cell's own start. Out of bounds, the cell stays UNUSUAL."""
    if start >= 0 and max(start + 24, at + 8) <= len(data):
        words[_START + k], words[_FIRST + k] = load64(data, at), load64(data, start)
        words[_SECOND + k], words[_THIRD + k] = load64(data, start + 8), load64(data, start + 16)
    else:
        words[_FIRST + k] = words[_THIRD + k] = -1


@inline
def _either(flags: int, first: int, second: int) -> int:
    return second ^ ((first ^ second) & -(flags & 1))


@inline
def _classify_decimal(decimal: float) -> tuple[int, int]:
    """Comparing bits keeps -0.0 a decimal."""
    integer = int(decimal if abs(decimal) < 2.0**63 else 0.0)
    is_whole = bits_of(float(integer)) == bits_of(decimal)
    return (WHOLE if is_whole else DECIMAL), (integer if is_whole else bits_of(decimal))


@kernel
def _classify_typed(
    columns: IntTable, kinds: Ints, places: Ints, length: int, codes: OutByteTable, values: OutIntTable
) -> None:
    """`columns` are the addresses of arrays, and `places` say where each belongs in the results."""
    for number in range(len(columns)):
        kind, source, offset = kinds[number], columns[number, VALUES], columns[number, OFFSET]
        own_codes, own_values = codes[places[number]], values[places[number]]
        if kind == DECIMAL:
            for row in range(length):
                own_codes[row], own_values[row] = _classify_decimal(double_of(load64(source, 8 * (offset + row))))
        elif kind == _SINGLE:
            for row in range(length):
                single = np.uint32(load32(source, 4 * (offset + row))).view(np.float32)
                own_codes[row], own_values[row] = _classify_decimal(float(np.float64(single)))
        elif kind == BOOL:
            for first in range(0, length, RUN):
                flags = bit_run(source, offset + first, min(RUN, length - first))
                for k in range(RUN):
                    store8(own_codes, first + k, BOOL if first + k < length else EMPTY)
                    store64(own_values, 8 * (first + k), (flags >> k) & 1)
        else:
            for row in range(length):
                own_values[row] = value = load64(source, 8 * (offset + row))
                own_codes[row] = INT if (kind == UINT) & (value >= 0) else kind
        if columns[number, PRESENT]:
            for first in range(0, length, RUN):
                flags = bit_run(columns[number, PRESENT], offset + first, min(RUN, length - first))
                for k in range(RUN):
                    store8(own_codes, first + k, load8(own_codes, first + k) & -((flags >> k) & 1))


@inline
def next_code(codes: Bytes, first: int, left: int) -> tuple[int, int]:
    """Takes a bit for each cell of a run that is still to be seen. Returns one's code, and all cells that have it."""
    code = load8(codes, first + trailing_zeros(left))
    return code, bytes_equal(codes, first, code)
