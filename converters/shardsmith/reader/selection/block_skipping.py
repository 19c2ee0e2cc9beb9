"""Finds the packed blocks that can hold a match, from the lowest and the highest value of each column in them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.arrays import Mask
from shardsmith.reader.selection import comparisons, expression_tree
from shardsmith.reader.selection.binding import BoundFilter
from shardsmith.reader.selection.expression_tree import Constant, ExpressionNode, FeatureReference, FunctionCall
from shardsmith.reader.selection.scanning import SelectedSplits

# Whether a comparison holds for a value below the constant, equal to it, and above it.
_HOLDS = {
    "less": (True, False, False),
    "less_equal": (True, True, False),
    "equal": (False, True, False),
    "not_equal": (True, False, True),
    "greater_equal": (False, True, True),
    "greater": (False, False, True),
}


class BlockOutcomes(NamedTuple):
    """For each block, whether a condition may be true in some row, and whether it may be false. Null is neither."""

    may_be_true: Mask
    may_be_false: Mask


def possible_blocks(source: SelectedSplits, bound: BoundFilter) -> NDArray[np.int64] | None:
    """Returns None if all blocks must be read."""
    if bound.needs_every_row or not source.size:
        return None
    rows, ranges = source.blocks.records, {}
    for name, feature in bound.features.items():
        if pa.types.is_nested(feature.stored_type):
            return None
        if (entries := source.manifest.decoder([feature]).column_entries(source.blocks)) is None:
            return None
        ranges[name] = _ColumnRanges(feature, np.concatenate(list(entries))[:, 0], rows)
    anything = BlockOutcomes(*np.ones((2, len(rows)), np.bool_))

    def visit(node: ExpressionNode, inner: list[BlockOutcomes]) -> BlockOutcomes:
        if not isinstance(node, FunctionCall):
            return anything
        match node.function, node.arguments:
            case "invert", _:
                return BlockOutcomes(inner[0].may_be_false, inner[0].may_be_true)
            case "and_kleene", _:
                return BlockOutcomes(
                    inner[0].may_be_true & inner[1].may_be_true, inner[0].may_be_false | inner[1].may_be_false
                )
            case "or_kleene", _:
                return BlockOutcomes(
                    inner[0].may_be_true | inner[1].may_be_true, inner[0].may_be_false & inner[1].may_be_false
                )
            case "is_null", [FeatureReference(name)]:
                return ranges[name].is_null()
            case "is_valid", [FeatureReference(name)]:
                return BlockOutcomes(*ranges[name].is_null()[::-1])
            case "is_in", [FeatureReference(name), Constant(members)]:
                return ranges[name].is_in(members.values) or anything
            case function, [FeatureReference(name), Constant(value)] if function in _HOLDS:
                return ranges[name].compared(_HOLDS[function], value) or anything
            case function, [Constant(value), FeatureReference(name)] if function in _HOLDS:
                return ranges[name].compared(_HOLDS[function][::-1], value) or anything
        return anything

    return np.flatnonzero(expression_tree.fold(bound.root, visit).may_be_true)


class _ColumnRanges:
    """What the index entries of one column say about each block. A method returns None where they say nothing."""

    def __init__(self, feature: Feature, entries: NDArray[Any], rows: NDArray[np.int64]) -> None:
        self._feature = feature
        self._has_missing, self._has_values = entries["missing"] > 0, entries["missing"] < rows
        ends = np.stack([entries["min"], entries["max"]])
        if feature.is_string:  # the first 8 bytes of each, as a number that sorts as they do
            self._low, self._high = ends.byteswap().view(np.uint64)
        else:
            self._low, self._high = ends.astype(f"i{feature.dtype.itemsize}").view(feature.dtype)
        self._has_nan = np.isnan(self._low) | np.isnan(self._high)  # which hides that end of the range

    def is_null(self) -> BlockOutcomes:
        return BlockOutcomes(self._has_missing | self._has_nan, self._has_values)  # an option counts NaN as null

    def is_in(self, members: pa.Array) -> BlockOutcomes | None:
        if (keys := self._keys(members)) is None:
            return None
        keys = np.sort(keys)
        has_member = keys.searchsorted(self._high, "right") > keys.searchsorted(self._low)
        return BlockOutcomes(self._has_values & (has_member | self._has_nan), self._has_values)

    def compared(self, holds: tuple[bool, ...], value: pa.Scalar) -> BlockOutcomes | None:
        if not value.is_valid or (sides := self._sides(value)) is None:
            return None
        is_true = np.array(holds)
        may_be = (self._has_values & (sides[own].any(axis=0) | self._has_nan) for own in (is_true, ~is_true))
        return BlockOutcomes(*may_be)

    def _sides(self, value: pa.Scalar) -> Mask | None:
        """Returns whether a block may have a value below this one, equal to it, and above it, as [side, block]."""
        kind = self._feature.stored_type
        if self._feature.is_string:
            if (keys := self._keys(pa.repeat(value, 1))) is None:
                return None
            below, above = self._low <= keys[0], self._high >= keys[0]  # equal prefixes leave the order open
            return np.stack([below, below & above, above])
        if value.type != kind and not (comparisons.is_number(kind) and comparisons.is_number(value.type)):
            return None

        def fails(ends: NDArray[Any], function: str) -> Mask:
            """Asks for the opposite of what is wanted, so that comparing with NaN leaves every side open."""
            return ~arrays.values(comparisons.compare(function, arrays.from_values(kind, ends), value), np.bool_)

        equal = fails(self._low, "greater") & fails(self._high, "less")
        return np.stack([fails(self._low, "greater_equal"), equal, fails(self._high, "less_equal")])

    def _keys(self, values: pa.Array) -> NDArray[Any] | None:
        """Returns constants in the form of the ends of the ranges."""
        if self._feature.is_string and values.type in (pa.string(), pa.binary()):
            return np.array(values.view(pa.binary()).to_pylist(), "S8").view(">u8").astype(np.uint64)
        return arrays.values(values, self._feature.dtype) if values.type == self._feature.stored_type else None
