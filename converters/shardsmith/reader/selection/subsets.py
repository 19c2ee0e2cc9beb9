"""Computes `sample` and `distinct`, which each keep some rows by the hash of their key."""

import math
from collections.abc import Iterable

from shardsmith.options.errors import OptionError
from shardsmith.reader.selection import keys, rowset
from shardsmith.reader.selection.keys import By, RowKey
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits


def sample(source: SelectedSplits, rows: RowSet, share: float, by: By, seed: int) -> RowSet:
    if by is None:
        key = keys.whole_row([source])
    else:
        key = keys.named([source], by)
        key.require_known(source, rows, "sample")
    words, limit = rowset.no_rows(source.size), int(share * (1 << keys.DRAW_BITS))
    for numbers, found in key.hashes(source, rows, "sample"):
        rowset.add_rows(words, numbers[keys.draws(found, "sample", seed) < limit])
    kept = RowSet(words)
    require_sizes(key, [len(kept)], share * len(rows), "sample")
    return kept


def require_sizes(key: RowKey, sizes: Iterable[int], expected: float, option: str) -> None:
    """Refuses a key that treats different rows as equal, if chance does not explain the sizes that it gave."""
    tolerance = max(6 * math.sqrt(expected) + 6, expected / 10)
    for size in sizes:
        if min(key.max_conflated_rows, abs(size - expected)) > tolerance:
            raise OptionError(
                option,
                f"expected about {round(expected):,} rows and got {size:,}. Too many rows differ only in "
                "values that a vocabulary lacks or could gain, and so count as equal. Name the features that tell the "
                "rows apart in by=.",
            )


def distinct(source: SelectedSplits, rows: RowSet, by: By) -> RowSet:
    inputs = [feature.name for feature in source.manifest.features if feature.role == "input"]
    key = keys.named([source], inputs if by is None else by)
    if by is not None or len(inputs) == 1:  # beside other inputs, a bucket is part of what makes rows alike to a model
        key.require_unhashed(source, "distinct")
    kept = keys.first_of_each(source, rows, key)
    key.require_known(source, rows.without(kept), "distinct")
    return kept
