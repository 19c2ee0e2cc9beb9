"""Cells, classified: the one form in which text and typed columns meet the rules for types."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Doubles, OutBytes, OutInts, kernel
from shardsmith.kernels.machine import bits_of
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import dates, numbers
from shardsmith.parsing.codes import BOOL, DATE, DECIMAL, INT, KIND, LONG_DECIMAL, UINT, WHOLE, WORD


@dataclass(frozen=True, slots=True)
class Cells:
    """What each cell of a column is, as one of `codes`, and its 64 bits of value."""

    codes: NDArray[np.uint8]
    values: NDArray[np.int64]


def classify(spans: Spans, spelling: Spelling) -> Cells:
    cells = Cells(np.empty(len(spans), np.uint8), np.empty(len(spans), np.int64))
    mark = ord(spelling.decimal or ".")
    kinds = numbers.parse(spans.data, spans.starts, spans.sizes, mark, cells.codes, cells.values)
    if kinds & 1 << LONG_DECIMAL:
        _finish_decimals(spans, mark, cells)
    if kinds & 1 << WORD and dates.may_occur(spans.data, spans.starts, spans.sizes, cells.codes):
        dates.parse(spans.data, spans.starts, spans.sizes, spelling.date_order == "mdy", cells.codes, cells.values)
    return cells


def _finish_decimals(spans: Spans, mark: int, cells: Cells) -> None:
    rows = np.flatnonzero(cells.codes & KIND == LONG_DECIMAL)
    spans = spans[rows]
    bounds, data = np.zeros(len(rows) + 1, np.int32), np.empty(int(spans.sizes.sum()) + 1, np.uint8)
    numbers.respell(spans.data, spans.starts, spans.sizes, mark, bounds, data)
    values = arrays.values(arrays.from_heap(pa.string(), bounds, data).cast(pa.float64()), np.float64)
    cells.values[rows] = values.view(np.int64)
    # 68e10123 is an id, not infinity. None of these cells is zero, so a zero is lost too.
    cells.codes[rows] = np.where(np.isinf(values) | (values == 0), WORD, cells.codes[rows] - LONG_DECIMAL + DECIMAL)


def of_array(array: pa.Array) -> Cells:
    """Classifies int64, uint64, float32, float64, bool or timestamp values."""
    kind = array.type
    if pa.types.is_floating(kind):
        codes, values = np.empty(len(array), np.uint8), np.empty(len(array), np.int64)
        _classify_decimals(arrays.values(array.cast(pa.float64()), np.float64), codes, values)
    else:
        values = arrays.values(array, np.int64).astype(np.int64, copy=False)
        code = BOOL if pa.types.is_boolean(kind) else DATE if pa.types.is_timestamp(kind) else INT
        codes = np.full(len(array), code, np.uint8)
        if pa.types.is_uint64(kind):
            codes[values < 0] = UINT
    return Cells(codes * arrays.present(array), values)


@kernel
def _classify_decimals(decimals: Doubles, codes: OutBytes, values: OutInts) -> None:
    """Comparing bits keeps -0.0 a decimal."""
    for row in range(len(decimals)):
        bits = bits_of(decimals[row])
        integer = int(decimals[row] if abs(decimals[row]) < 2.0**63 else 0.0)
        is_whole = bits_of(float(integer)) == bits
        codes[row] = WHOLE if is_whole else DECIMAL
        values[row] = integer if is_whole else bits
