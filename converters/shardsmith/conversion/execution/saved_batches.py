"""Keeps the typed batches that counting vocabularies has read, so that the task need not parse its input again."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.schema.batch import Batch
from shardsmith.schema.summary import Report
from shardsmith.tables import spool

SplitBatch = tuple[Batch, dict[str, arrays.Mask]]  # with the rows of each split

_SPLIT = "/"  # begins the name of a split's column. No feature's name has a slash.


@dataclass
class SavedBatches:
    """The batches of one group of pieces, and what their reader found. Their columns are in a temporary file."""

    path: Path
    batches: list[Batch] = field(default_factory=list)  # without their columns
    report: Report = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    def saving(self, batches: Iterable[SplitBatch]) -> Iterator[SplitBatch]:
        """Passes batches on. It gives up, and deletes the file, at one with rejects or with several samples."""
        batches = iter(batches)
        with spool.BatchSpool(self.path) as file:
            for batch, splits in batches:
                if batch.rejects or batch.pieces is not None:
                    self.path.unlink()
                    yield batch, splits
                    break
                self.batches.append(replace(batch, columns={}, kept=None, line=None))
                if batch.length:
                    masks = {_SPLIT + name: arrays.from_values(pa.bool_(), rows) for name, rows in splits.items()}
                    file.add(pa.RecordBatch.from_pydict(batch.columns | masks))
                yield batch, splits
        yield from batches

    def take(self) -> Generator[SplitBatch, None, None]:
        """Yields the batches again, and deletes their file."""
        with self.path.open("rb") as file:
            self.path.unlink()
            stored = spool.read(file)
            for batch in self.batches:
                found = next(stored) if batch.length else pa.record_batch({})
                columns = dict(zip(found.schema.names, found.columns, strict=True))
                names = [name for name in columns if name.startswith(_SPLIT)]
                splits = {name[1:]: arrays.values(columns.pop(name), np.bool_) for name in names}
                yield replace(batch, columns=columns), splits
