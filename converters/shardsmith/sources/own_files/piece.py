"""One file with the function that reads it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardsmith.discovery import files
from shardsmith.messages import wording
from shardsmith.parsing.rejects import Reject, Rejected
from shardsmith.schema.columns.arrow import FilePiece
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.inference import InputReader
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources import sample_lists
from shardsmith.sources.own_files import calling
from shardsmith.tables.spool import BatchSpool
from shardsmith.values.python_values import ValueRules

# What the function costs is unknown. These make even small files fill several tasks, and start the workers early.
BYTES_PER_FILE, _COST_PER_BYTE = 64 << 10, 4


@dataclass(frozen=True, kw_only=True)
class FunctionPiece(FilePiece):
    """A whole file, of which the user's function makes records."""

    keeps_float64 = True

    name: str  # its path below the folder or the glob that named it
    function: Callable[[str], Any] = field(repr=False, compare=False)
    side: SideTable | None = None  # with the labels and meta features that lists give the files
    side_digest: int = 0  # of its own row in that
    problem: SampleProblem | None = None
    records: Iterable[pa.RecordBatch] | None = field(default=None, repr=False, compare=False)  # once it has run

    def identity(self) -> list[object]:
        return [*super().identity(), self.name, self.side_digest, self.problem]

    @property
    def estimated_cost(self) -> int:
        return _COST_PER_BYTE * self.estimated_bytes

    def variant(self) -> object:
        return super().variant(), self.input.path.removesuffix(self.name)

    def call(self, spool: BatchSpool, reader: InputReader) -> Reject | None:
        """Runs the function to its end. If that fails, it returns why, and what the spool has must not be used."""
        path, rules = self.input.path, ValueRules(has_tensors=True, has_old_rules=reader.rules.policy.has_old_rules)
        with calling.local_copy(path) as local:
            reader.digests[path] = files.digest([local])
            try:
                if self.problem:
                    raise self.problem.rejected(path)
                records = calling.records(self.function, path, local)
                for batch in calling.batches(records, path, self.name, self.exclude, rules):
                    spool.add(self._with_listed(batch))
            except Rejected as failure:
                return failure.reject
        return None

    def _with_listed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        listed = sample_lists.joined_columns(self.side, [self.input.path] * len(batch)) if self.side else {}
        for name, column in listed.items():
            if name in batch.schema.names:
                reason = f"both the function and a list give {wording.quote(name)}"
                raise Rejected(self.input.path, reason, remedy="--exclude-columns")
            batch = batch.append_column(name, column)
        return batch

    def batches(self, reader: InputReader) -> Iterator[pa.RecordBatch]:
        """A file that fails yields nothing, so that it has no say in the schema."""
        if self.records is not None:
            yield from self.records
            return
        with BatchSpool() as spool:
            if failure := self.call(spool, reader):
                reader.reject(failure.reason, line=failure.line)
            else:
                yield from spool
