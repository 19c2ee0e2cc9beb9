"""Delivers batches to PyTorch through a `DataLoader`.

The sampler stays in the main process and assigns steps to the workers in turn. So workers share no state, and the
batches and their order are the same with any number of them.
"""

from typing import Any

import torch
from torch.utils import data

from shardsmith.options.errors import UsageError
from shardsmith.reader.adapters.cursor import EpochCursor, StepReader
from shardsmith.reader.stream import BatchStream
from shardsmith.reader.views.sparse import SparseBatch

_LOADER_OPTIONS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "in_order")


def data_loader(stream: BatchStream, start_step: int, options: dict[str, Any]) -> data.DataLoader:
    if taken := [name for name in _LOADER_OPTIONS if name in options]:
        raise UsageError(
            f"torch() takes no {taken[0]}, because the Loader decides the batches and their order. "
            "Pass batch_size, shuffle, drop_remainder, rank and world_size to the Loader instead."
        )
    # Each epoch draws a seed for the workers. From the global generator, that would shift dropout after a resume.
    options = {"generator": torch.Generator().manual_seed(stream.order.seed), **options}
    sampler = EpochCursor(stream.order.steps, start_step)
    return data.DataLoader(_StepDataset(stream), batch_size=None, sampler=sampler, **options)


class _StepDataset(data.Dataset):  # type: ignore[misc]
    """The `DataLoader`'s dataset, which is indexed by step number and returns whole batches."""

    def __init__(self, stream: BatchStream) -> None:
        self._steps = StepReader(stream, _tensor)

    def __getitem__(self, step: int) -> Any:
        worker = data.get_worker_info()
        return self._steps.batch(step, worker.num_workers if worker else 1)


def _tensor(_: object, values: Any) -> Any:
    if isinstance(values, SparseBatch):
        indices, weights = torch.from_numpy(values.indices.T.copy()), torch.from_numpy(values.values)
        shape = values.dense_shape.tolist()
        return torch.sparse_coo_tensor(indices, weights, shape, is_coalesced=True, check_invariants=False)
    return values if values.dtype.hasobject else torch.from_numpy(values)
