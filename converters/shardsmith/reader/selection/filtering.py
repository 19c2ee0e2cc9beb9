"""Finds the rows for which a pyarrow expression is true."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.reader.selection import block_skipping, expression_tree, rowset
from shardsmith.reader.selection.binding import BoundFilter
from shardsmith.reader.selection.expression_tree import Constant
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.store.source_names import UNSTORED_SOURCE


def matching(source: SelectedSplits, rows: RowSet, expression: object) -> RowSet:
    """Returns those of `rows` for which the expression is true. It is not true where it gives null."""
    if not isinstance(expression, pc.Expression):
        raise UsageError(
            f'where needs a pyarrow expression such as pc.field("price") > 0, got {wording.quote(expression)}.'
        )
    with _explained(expression):
        bound = BoundFilter(source, expression_tree.parse(expression))
    words = rowset.no_rows(source.size)
    if isinstance(bound.root, Constant):
        return rows if bound.root.value.as_py() else RowSet(words)
    is_indexed = all(feature is not UNSTORED_SOURCE for feature in bound.features.values())
    blocks = block_skipping.possible_blocks(source, bound) if is_indexed else None
    for numbers, values in source.scan(rows, [*bound.features.values()], "where", blocks):
        with _explained(expression):
            found = bound.evaluate(values)
        rowset.add_rows(words, numbers[arrays.values(found, np.bool_) & arrays.present(found)])
    return RowSet(words)


@contextlib.contextmanager
def _explained(expression: pc.Expression) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (pa.ArrowException, TypeError, ValueError) as error:
        reason = wording.printable(wording.shorten(str(error).partition("\n")[0], 300))
        raise UsageError(f"where cannot evaluate {wording.quote(expression, 200)}: {reason}") from None
