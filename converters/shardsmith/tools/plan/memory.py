"""The bytes of embeddings, of a model and of the reader, and what a budget leaves room for."""

import bisect
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from shardsmith.layouts.base import ROW_OVERHEAD
from shardsmith.reader import stream

# How many arrays of a weight's size each of Keras's optimizers keeps beside it. "momentum" is SGD with momentum.
OPTIMIZER_SLOTS = {
    "sgd": 0,
    **dict.fromkeys(("momentum", "adagrad", "rmsprop", "lion"), 1),
    **dict.fromkeys(("adam", "adamw", "adamax", "adadelta", "nadam", "lamb", "ftrl"), 2),
}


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
        self._sample_bytes, self._samples = sample_bytes, len(order.run)

    def bytes(self, batch_size: int, more_sample_bytes: int = 0) -> int:
        """One batch is in use and one is being handed over, while more are decoded ahead."""
        sample = self._sample_bytes + more_sample_bytes
        batch = sample * batch_size
        return self._window_bytes + round(min(max(stream._AHEAD_BYTES, batch) + 2 * batch, sample * self._samples))


@dataclass(frozen=True)
class ModelSize:
    """The bytes of a model's training step on a batch of `batch_size`."""

    batch_size: int
    weights: int
    gradients: int
    optimizer_state: int
    activations: int  # of all layers, which are kept for the backward pass
    backward: int  # what the backward pass of one layer needs besides, at most
    update: int  # what the optimizer needs while it updates the largest weight
    layers: dict[str, int]  # the activations of each, the largest first
    largest_layer: str | None  # by its activations and its weights together

    def temporary(self, batch_size: int) -> int:
        return max(self.backward * batch_size // self.batch_size, self.update)

    def bytes(self, batch_size: int) -> int:
        activations = self.activations * batch_size // self.batch_size
        return self.weights + self.gradients + self.optimizer_state + activations + self.temporary(batch_size)


@dataclass(frozen=True)
class MemoryVerdict:
    """What fits in a memory budget.

    Each limit holds while the rest stays as planned, and is 0 where nothing would fit.
    """

    budget: int
    needed: int  # by the reader, and by the model or else by the embeddings
    left: int
    fits: bool | None  # None if only the model can tell
    largest_batch_size: int
    largest_length: int | None = None  # of the longest sequences or clips, with a model
    largest_width: int | None = None  # of all embeddings, without a model
    most_rows: int | None = None  # of all embeddings together, without a model


def check_input(
    budget: int, reading: ReaderMemory, batch_size: int, max_batch_size: int, tables: Collection[EmbeddingSize]
) -> MemoryVerdict:
    """Checks the reader and the embeddings. `max_batch_size` is the largest that the reader takes."""
    weights, room = sum(table.training_bytes for table in tables), max(budget - reading.bytes(batch_size), 0)
    verdict = check_budget(budget, lambda size: weights + reading.bytes(size), batch_size, max_batch_size)
    return replace(
        verdict,
        fits=None if verdict.fits else False,
        largest_width=room // sum(table.training_bytes // table.width for table in tables) if tables else None,
        most_rows=room * sum(table.rows for table in tables) // weights if tables else None,
    )


def check_budget(budget: int, needs: Callable[[int], int], batch_size: int, max_batch_size: int) -> MemoryVerdict:
    """`needs` returns the bytes for a batch size."""
    needed, largest = needs(batch_size), bisect.bisect_right(range(1, max_batch_size + 1), budget, key=needs)
    return MemoryVerdict(budget, needed, max(budget - needed, 0), needed <= budget, largest)
