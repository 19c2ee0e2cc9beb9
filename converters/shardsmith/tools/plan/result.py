"""What `shardsmith.plan` returns. Its fields are what `plan --json` prints."""

from dataclasses import dataclass, field

from shardsmith.messages.command_result import CommandResult
from shardsmith.tools.plan.ids import IdSummary
from shardsmith.tools.plan.measure import Measurement
from shardsmith.tools.plan.memory import EmbeddingSize, MemoryVerdict
from shardsmith.tools.plan.padding import PaddingSummary


@dataclass(frozen=True)
class ArrayPlan:
    dtype: str
    shape: list[int | None]
    sparse: bool
    bytes: float  # in a full batch, on average


@dataclass(frozen=True)
class TrainingPlan(CommandResult):
    """What training on one split needs.

    Attributes:
        path, version, split, batch_size, world_size, optimizer: What was planned.
        records: The number of records in the split.
        samples: The number of samples in an epoch, on all ranks together.
        steps: The number of batches in an epoch, on each rank.
        batch_bytes, largest_batch_bytes: The size of an average batch and of the largest one.
        split_bytes: The size of the whole split as arrays.
        reader_bytes: The most memory that the reader holds.
        arrays: The `dtype`, `shape`, `sparse` and `bytes` of each array in a batch.
        padding: For each padded feature, its `lengths`, and how the `planned` and `suggested` views fit them.
        recommended: The views that `code` adds to the planned ones because they pad less, by feature.
        embeddings: The `rows`, `width`, `bytes` and `training_bytes` of each embedding.
        ids: For each feature with ids or text, its `distinct` values, vocabulary coverage and hash `collisions`.
        memory: With `memory=`, whether the plan `fits`, and the `largest_batch_size` that would.
        measured: With `measure=True`, the `batches_per_second` and the `slowest` stage.
        notes: Warnings and advice.
        code: Python code that loads the batches and makes the `keras.Input`s.
    """

    path: str
    version: int
    split: str
    records: int
    samples: int
    batch_size: int
    world_size: int
    steps: int
    batch_bytes: int
    largest_batch_bytes: int
    split_bytes: int
    reader_bytes: int
    arrays: dict[str, ArrayPlan] = field(repr=False)
    padding: dict[str, PaddingSummary] = field(repr=False)
    recommended: dict[str, str]
    optimizer: str
    embeddings: dict[str, EmbeddingSize] = field(repr=False)
    ids: dict[str, IdSummary] = field(repr=False)
    memory: MemoryVerdict | None
    measured: Measurement | None
    notes: list[str] = field(repr=False)
    code: str = field(repr=False)

    def _lines(self) -> list[str]:
        from shardsmith.tools.plan import text  # which imports this module

        return text.lines(self)
