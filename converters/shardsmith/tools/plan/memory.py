"""The bytes of embeddings and of the reader, and what a budget leaves room for."""

import bisect
from collections.abc import Collection
from dataclasses import dataclass

from shardsmith.layouts.base import ROW_OVERHEAD
from shardsmith.reader import stream

# How many arrays of a weight's size each of Keras's optimizers keeps beside it. "momentum" is SGD with momentum.
OPTIMIZER_SLOTS = {"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "lion": 1, "adam": 2, "adamw": 2, "ftrl": 2}


@dataclass(frozen=True)
class EmbeddingSize:
    """The size of one embedding table."""

    rows: int
    width: int
    bytes: int
    training_bytes: int  # with the optimizer's state


class ReaderMemory:
    """The most memory that the reader holds, for any batch size."""

    def __init__(self, running: stream.BatchStream, sample_bytes: float) -> None:
        """`sample_bytes` is the size of one sample in the longest bucket."""
        order = running.order
        held = min(int(order.sizes.sum()) // order.world_size, 2 * order.window_bytes)
        samples = held * int(order.records.sum()) // int(order.sizes.sum())
        layout = running.spec.layout
        # A small window of packed blocks holds more than its size once they are unpacked.
        held = held * int(layout.memory_sizes(running.blocks).sum()) // int(order.sizes.sum())
        lengths = sum(each.nbytes for each in running.blocks.lengths.values())
        self._window_bytes = held + (ROW_OVERHEAD - layout.counted_row_overhead) * samples + lengths
        self._sample_bytes, self._split_bytes = sample_bytes, sample_bytes * len(order.run)

    def bytes(self, batch_size: int) -> int:
        """One batch is in use and one is being handed over, while more are decoded ahead."""
        batch = self._sample_bytes * batch_size
        return self._window_bytes + round(min(max(stream._AHEAD_BYTES, batch) + 2 * batch, self._split_bytes))


@dataclass(frozen=True)
class MemoryVerdict:
    """What fits in a memory budget.

    Each limit holds while the rest stays as planned, and is 0 where nothing would fit.
    """

    budget: int
    fits: bool
    largest_batch_size: int
    largest_width: int | None  # of all embeddings
    most_rows: int | None  # of all embeddings together


def check_budget(
    budget: int, held: ReaderMemory, batch_size: int, max_batch_size: int, tables: Collection[EmbeddingSize]
) -> MemoryVerdict:
    """`max_batch_size` is the largest that the reader takes."""
    weights, room = sum(table.training_bytes for table in tables), max(budget - held.bytes(batch_size), 0)
    largest = bisect.bisect_right(range(1, max_batch_size + 1), budget - weights, key=held.bytes)
    return MemoryVerdict(
        budget,
        weights + held.bytes(batch_size) <= budget,
        largest,
        room // sum(table.training_bytes // table.width for table in tables) if tables else None,
        room * sum(table.rows for table in tables) // weights if tables else None,
    )
