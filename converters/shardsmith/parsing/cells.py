"""Cells, classified: the one form in which text and typed columns meet the rules for types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import addresses, span_table
from shardsmith.kernels.addresses import OFFSET, PRESENT, VALUES, bit_run
from shardsmith.kernels.jit import Bytes, Int32Table, Ints, IntTable, OutByteTable, OutInts, OutIntTable, inline, kernel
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
)
from shardsmith.kernels.span_table import TILE, SpanTable, TableColumn, fetch_next_tile
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import dates, numbers
from shardsmith.parsing.codes import BOOL, DATE, DECIMAL, EMPTY, INT, KIND, LONG_DECIMAL, UINT, WHOLE, WORD

RUN = 64  # the cells whose codes a kernel compares at once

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
        return cls(codes, np.empty((columns, room), np.int64), length, np.zeros(columns, np.int64))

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
        work = np.array(chosen).reshape(-1, 3)
        _classify_text(spans.data, spans.starts, spans.sizes, work, table.codes, table.values, kinds, table.filled)
    if unfinished := np.flatnonzero(kinds & (1 << LONG_DECIMAL | 1 << WORD)).tolist():
        span_table.pack(columns[number] for number in unfinished if kinds[number] & 1 << WORD)
        for number in unfinished:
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
    if kinds & 1 << WORD and dates.may_occur(spans.data, spans.starts, spans.sizes, cells.codes):
        dates.parse(spans.data, spans.starts, spans.sizes, spelling.date_order == "mdy", cells.codes, cells.values)


@kernel
def _classify_text(
    data: Bytes,
    starts: Int32Table,
    sizes: Int32Table,
    columns: IntTable,
    codes: OutByteTable,
    values: OutIntTable,
    kinds: OutInts,
    filled: OutInts,
) -> None:
    """A row of `columns` has a column of the spans, its place in the results, and its decimal mark.

    `kinds` gets a bit for each kind of cell other than a short integer.
    """
    rows, width = starts.shape
    limit = len(data) - numbers.READ_AHEAD
    for first in range(0, rows, TILE):
        last = min(first + TILE, rows)
        for number in range(len(columns)):
            place, mark = columns[number, 1], columns[number, 2]
            own_codes, own_values = codes[place], values[place]
            fetch_next_tile(data, starts, sizes, first, number, len(columns))
            prefetch(own_codes, first + 2 * TILE)
            for line in range(0, 8 * TILE, 64):
                prefetch(own_values, 8 * last + line)
            row, cell, count, found = first, 4 * (first * width + columns[number, 0]), 0, 0
            while row < last and load32(starts, cell) <= limit:
                size = load32(sizes, cell)
                code, value = numbers.short_integer(data, load32(starts, cell), size)
                if code == numbers.UNUSUAL:
                    break
                store8(own_codes, row, code)
                store64(own_values, 8 * row, value)
                row, cell, count = row + 1, cell + 4 * width, count + int(size > 0)
            while row < last:
                at, size = load32(starts, cell), load32(sizes, cell)
                code, value = _usual(data, at, size, mark) if at <= limit else (numbers.UNUSUAL, 0)
                if code == numbers.UNUSUAL:
                    code, value = numbers.cell(data, at, at + size, mark)
                store8(own_codes, row, code)
                store64(own_values, 8 * row, value)
                row, cell, count, found = row + 1, cell + 4 * width, count + int(size > 0), found | 1 << (code & KIND)
            kinds[place] |= found
            filled[place] += count


@inline
def _usual(data: Bytes, at: int, size: int, mark: int) -> tuple[int, int]:
    if dates.starts_as_iso(data, at, size):
        return dates.iso(data, at, size)
    if load8(data, at) >= 65:  # a letter
        return numbers.UNUSUAL, 0
    return numbers.plain(data, at, size, mark)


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
