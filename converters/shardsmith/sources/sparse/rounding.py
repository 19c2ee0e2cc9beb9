"""Finds the columns whose values float32 would blur, such as times, in memory that does not grow with the width.

A single zero spreads a column so widely that rounding cannot matter. So only a column that has an entry in every row
is at risk, and only if its values lie close together, which a few rows of each block show.
"""

import functools

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt
from shardsmith.parsing import cells
from shardsmith.parsing.spread import Spread
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.sparse.sparse_rows import CsrRows

_SAMPLED_ROWS = 4
_MOST_COLUMNS = 32  # of one block, the largest values first
_CLOSE = 0.01  # as a share of the value. In a column at risk, the standard deviation is below 0.00006 of it.


def tally(name: str, rows: CsrRows, summary: InputSummary) -> None:
    """Adds the spread of each column at risk to the summary. The rows must be canonical."""
    if rows.values is None or not len(rows):
        return
    values = rows.values
    sample = [slice(*rows.bounds[row : row + 2]) for row in np.linspace(0, len(rows) - 1, _SAMPLED_ROWS, dtype=int)]
    shared = functools.reduce(np.intersect1d, (rows.indices[row] for row in sample))
    sampled = np.array([values[row][rows.indices[row].searchsorted(shared)] for row in sample])  # [row, column]
    with np.errstate(all="ignore"):
        is_close = (np.ptp(sampled, axis=0) < _CLOSE * np.abs(sampled[0])) & (sampled[0] != 1)
    suspects = shared[is_close][np.argsort(-np.abs(sampled[0, is_close]), kind="stable")][:_MOST_COLUMNS]
    for index in suspects.tolist():
        places = np.minimum(rows.bounds[:-1] + rows.indices[sample[0]].searchsorted(index), rows.bounds[1:] - 1)
        is_aligned = (places >= rows.bounds[:-1]).all() and (rows.indices[places] == index).all()  # as in dense data
        own = values[places if is_aligned else rows.indices == index]
        if len(own) == len(rows):
            column = summary.column(f"{index} {name}")
            column.spread = column.spread.merge(Spread.of(cells.of_array(arrays.from_values(pa.float64(), own))))


def doubts(summary: InputSummary) -> list[Doubt]:
    found = []
    for key, column in summary.columns.items():
        spread, (index, _, name) = column.spread, key.partition(" ")
        if spread.size == summary.rows.total() and spread.squares and not spread.fits_float32:
            cause = (
                f"Sparse values are stored as float32, which changes those in column {index} of {wording.quote(name)} "
                f"by up to {spread.float32_error:.3g}, and their standard deviation is only {spread.std:.3g}."
            )
            found.append(Doubt("float32-rounding", cause, f"Subtract an offset such as {spread.mean:.7g} from them."))
    return found
