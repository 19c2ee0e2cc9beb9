"""The second stage: which inputs a run must look at, and which published tasks it can leave as they are."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.conversion.provenance import Provenance, integers
from shardsmith.kernels import arrays


@dataclass(frozen=True)
class Changes:
    """The part of the listing and of the published version that is planned in detail."""

    inputs: pa.Table  # rows of the listing
    known: pa.Table  # the published rows of those inputs, and of the inputs that are gone
    settled: pa.Table  # the first published row of each task that stays as it is


def everything(listing: pa.Table, published: Provenance) -> Changes:
    """Leaves no task as it is. Those whose inputs are unchanged are still found by their keys, and are not run."""
    return Changes(listing, published.all_rows(), published.states.slice(0, 0))


def compare(listing: pa.Table, published: Provenance, *, is_ordered: bool) -> Changes:
    """Picks the new inputs, those of the tasks that have changed or may be crossed by a start, and one of each variant.

    The last kind lets schema inference judge the new inputs as it would with all the old ones beside them, and
    shows whether the new inputs change how the settled ones are read.
    """
    rows, starts = published.states, published.bounds[:-1]
    place = positions(rows["path"], listing["path"])  # of each published row's input
    is_same = place >= 0
    if not is_same.any():
        return everything(listing, published)
    for name in ("size", "mtime_ns", "ctime_ns"):
        is_same &= integers(rows[name]) == integers(listing[name])[place]
    splits = listing["split"].unique()
    is_same &= positions(rows["split"], splits) == positions(listing["split"], splits)[place]

    is_new = np.ones(len(listing), np.bool_)
    is_new[place[place >= 0]] = False
    is_settled = np.logical_and.reduceat(is_same, starts) & np.array(
        [key in published.results and not published.results[key].will_move for key in published.keys]
    )
    if is_ordered:  # a new input that sorts into a task must be converted with it
        new_before = np.cumsum(is_new)[place]
        is_settled &= np.minimum.reduceat(new_before, starts) == np.maximum.reduceat(new_before, starts)

    is_wanted, stays = is_new, np.repeat(is_settled, np.diff(published.bounds))
    is_wanted[place[~stays & (place >= 0)]] = True
    variants = positions(rows["variant"], rows["variant"].unique())
    is_wanted[place[stays][np.unique(variants[stays], return_index=True)[1]]] = True
    return Changes(
        inputs=listing.take(arrays.from_ints(np.flatnonzero(is_wanted))),
        known=published.take(np.flatnonzero((place < 0) | is_wanted[place])),
        settled=rows.take(arrays.from_ints(starts[is_settled])),
    )


def positions(values: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
    """Returns where each value first occurs among the others, or -1."""
    import pyarrow.compute as pc

    found = pc.index_in(values, value_set=among).combine_chunks()
    return np.where(arrays.present(found), arrays.values(found, np.int32), -1)
