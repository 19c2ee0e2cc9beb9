"""Counts distinct values in bounded memory, and builds a vocabulary from the counts.

Each task counts in a hash table. When the table is full, it is written to a file, grouped into parts by hash. Equal
values always fall into the same part, so the totals can be added up a few parts at a time.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays, lexicon
from shardsmith.kernels.jit import Ints, OutInts, kernel
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.store.scratch import Scratch

RESERVED = ("", "[UNK]")  # as in Keras's lookup layers
UNKNOWN = 1
MAX_SIZE = 1 << 24

_PARTS = 1024
_ENTRY = 32  # about the bytes that a value takes in a table, beyond its text
_MERGE_BYTES = 128 << 20
_MAX_BYTES = 512 << 20


@dataclass(frozen=True)
class VocabularyLimits:
    """Which of the counted values enter a vocabulary."""

    min_count: int = 1
    top_k: int | None = None


@dataclass(frozen=True)
class SpilledCounts:
    """An Arrow file of values and their counts, in the order of their parts."""

    scratch: Scratch
    name: str
    values: NDArray[np.int64]  # the bounds of each part, among the values
    text: NDArray[np.int64]  # and in their text

    @property
    def path(self) -> Path:
        return self.scratch.find(self.name)

    def read(self, first: int, last: int) -> tuple[Spans, NDArray[np.int64]]:
        with pa.memory_map(str(self.path)) as file:
            batch = pa.ipc.open_stream(file).read_next_batch()[self.values[first] : self.values[last]]
        return Spans.of(batch["value"]), arrays.values(batch["count"], np.int64)


class WordCounter:
    """Counts how often each text occurs, in a hash table that its owner spills when it grows too large."""

    def __init__(self) -> None:
        self._table, self._counts = Lexicon.empty(), np.zeros(0, np.int64)

    @property
    def bytes(self) -> int:
        return _ENTRY * len(self._table) + int(self._table.bounds[len(self._table)])

    def add(self, words: Spans, times: NDArray[np.int64] | None = None) -> None:
        numbers = self._table.add(words)
        if len(self._table) > len(self._counts):
            self._counts = np.concatenate([self._counts, np.zeros(len(self._table), np.int64)])
        _add(numbers, numbers[:0] if times is None else times, self._counts)

    def result(self) -> tuple[Spans, NDArray[np.int64]]:
        return Spans.of(self._table.words()), self._counts[: len(self._table)]

    def spill(self, scratch: Scratch) -> SpilledCounts:
        words, counts = self.result()
        parts = ((lexicon.hashes(words) >> 40) % _PARTS).astype(np.uint16)
        order = np.argsort(parts, kind="stable")
        batch = _batch(words[order], counts[order])
        with (path := scratch()).open("wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        values = np.concatenate([[0], np.cumsum(np.bincount(parts, minlength=_PARTS))])
        scratch.share(path)
        return SpilledCounts(scratch, path.name, values, arrays.offsets(batch["value"])[values].astype(np.int64))


def _batch(words: Spans, counts: NDArray[np.int64]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([words.to_arrow(pa.string()), arrays.from_ints(counts)], ["value", "count"])


@kernel
def _add(numbers: Ints, times: Ints, counts: OutInts) -> None:
    """Without any `times`, each number counts once."""
    for i in range(len(numbers)):
        counts[numbers[i]] += times[i] if len(times) else 1


def _totals(spills: Sequence[SpilledCounts]) -> Iterator[tuple[Spans, NDArray[np.int64]]]:
    sizes = sum((_ENTRY * spill.values + spill.text for spill in spills), np.zeros(_PARTS + 1, np.int64))
    cuts = np.unique([0, _PARTS, *sizes.searchsorted(np.arange(_MERGE_BYTES, sizes[-1], _MERGE_BYTES))])
    for first, last in itertools.pairwise(cuts.tolist()):
        counts = WordCounter()
        for spill in spills:
            counts.add(*spill.read(first, last))
        yield counts.result()


def vocabulary(name: str, spills: Sequence[SpilledCounts], known: pa.Array, cut: VocabularyLimits) -> pa.Array:
    """Returns `known`, then the new values within the limits: the most frequent first, and ties in byte order."""
    import pyarrow.compute as pc

    room = MAX_SIZE if cut.top_k is None else max(cut.top_k + len(RESERVED) - len(known), 0)
    old = Lexicon.of(known)
    kept: list[pa.RecordBatch] = []
    least, worst = cut.min_count, None

    def best(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        whole = pa.concat_batches(batches)
        return whole.take(pc.sort_indices(whole, [("count", "descending"), ("value", "ascending")])[:room])

    for words, counts in _totals(spills if room else []):
        rows = np.flatnonzero(counts >= least)
        rows = rows[old.find(words[rows]) < 0]
        batch = _batch(words[rows], counts[rows])
        if worst is not None:  # what cannot beat the last that is in need not be sorted
            beats = (counts[rows] > least) | arrays.values(pc.less(batch["value"], worst), np.bool_)
            batch = batch.filter(arrays.from_values(pa.bool_(), beats))
        kept.append(batch)
        if cut.top_k is not None and sum(map(len, kept)) > room:
            kept = [best(kept)]
            worst, least = kept[0]["value"][-1], kept[0]["count"][-1].as_py()
        if len(known) + sum(map(len, kept)) > MAX_SIZE + len(RESERVED) or sum(b.nbytes for b in kept) > _MAX_BYTES:
            raise DataError(
                f"the vocabulary of {wording.quote(name)} would pass the limit of {MAX_SIZE:,} entries or "
                f"{_MAX_BYTES >> 20} MiB. Limit it with --min-count or a smaller size, or hash the values."
            )
    return pa.concat_arrays([known, best(kept)["value"]]) if kept else known
