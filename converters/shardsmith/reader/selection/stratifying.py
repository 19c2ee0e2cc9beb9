"""Deals rows or groups to folds so that each fold gets an equal share of each class."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Doubles, Ints, OutInts, OutIntTable, kernel
from shardsmith.reader.selection import keys


def of_rows(codes: NDArray[np.int64], numbers: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Returns the fold of each row, given the number of its class and its own number."""
    places = np.empty(len(codes), np.int64)
    places[np.lexsort((keys.draws(numbers, "folds", seed), codes))] = np.arange(len(codes)) % count
    return places


def of_groups(codes: NDArray[np.int64], groups: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Returns the fold of each row, given the numbers of its class and of its group."""
    sizes, totals = np.bincount(groups), np.bincount(codes)
    pairs, members = np.unique(groups * len(totals) + codes, return_counts=True)
    owners, own_codes = np.divmod(pairs, len(totals))
    bounds = owners.searchsorted(np.arange(len(sizes) + 1))
    # The largest group goes first, so that small ones can even things out.
    order = np.lexsort((keys.draws(np.arange(len(sizes)), "folds", seed), -sizes))
    held, places = np.zeros((len(totals), count), np.int64), np.empty(len(sizes), np.int64)
    _deal(order, bounds, own_codes, members, totals.astype(np.float64) ** 2, held, np.zeros(count, np.int64), places)
    return places[groups]


@kernel
def _deal(
    order: Ints,
    bounds: Ints,
    codes: Ints,
    members: Ints,
    squares: Doubles,
    held: OutIntTable,
    sizes: OutInts,
    places: OutInts,
) -> None:
    """Gives each group in turn to the fold that has least of its classes, or of two such folds to the smaller.

    Group g has `members[i]` rows of the class `codes[i]`, for each i from `bounds[g]` to `bounds[g + 1]`. `held` counts
    rows by class and fold, and `sizes` by fold. `squares` has the square of the size of each class.
    """
    for turn in range(len(order)):
        group, best, least = order[turn], turn, np.inf
        if turn >= len(sizes):  # every fold has a group by now
            for fold in range(len(sizes)):
                load = 0.0
                for i in range(bounds[group], bounds[group + 1]):
                    load += held[codes[i], fold] * members[i] / squares[codes[i]]
                if load < least or (load == least and sizes[fold] < sizes[best]):
                    best, least = fold, load
        for i in range(bounds[group], bounds[group + 1]):
            held[codes[i], best] += members[i]
            sizes[best] += members[i]
        places[group] = best
