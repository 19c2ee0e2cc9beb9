"""What a source hands to the build: pieces of input to share out, and then batches with their rejects."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from shardsmith.sources.files import Input, shown
from shardsmith.spec import wording


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A run of whole records in one input."""

    input: Input
    start: int  # in the format's own unit: bytes, row groups or rows
    end: int
    digest: str  # of its content
    weight: int  # about how many bytes of shards it will make
    work: int  # what its batches' `work` adds up to, for the progress bar

    def identity(self) -> list[Any]:
        """Returns, as JSON values, all that decides its records and rejects."""
        return [self.input.path, self.input.split, self.start, self.end, self.digest]


@dataclass(frozen=True)
class Scan:
    """How to cut an input into pieces, and where to tell of it."""

    weight: int  # the most bytes of shards that a piece should make
    report: Callable[[int], None]  # hears of bytes that were passed, and raises if the scan should stop
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Reject:
    file: str
    line: int  # from 1; the row, where the format has no lines
    reason: str
    column: str | None = None
    value: str | None = None
    record: str | None = None
    remedy: str | None = None  # an option that would let the record in

    def brief(self) -> "Reject":
        """Returns as much as `message` needs."""
        return replace(self, value=self.value and wording.shorten(self.value, 100), record=None)

    def message(self) -> str:
        subject = "" if self.column is None else f"column {wording.quote(self.column)} "
        value = "" if self.value is None else f", got {wording.quote(self.value)}"
        ways = f"Fix the row, allow it with --max-bad, or use {self.remedy}."
        if self.remedy is None:
            ways = "Fix the row, or allow it with --max-bad."
        return wording.printable(f"{shown(self.file)}:{self.line}: {subject}{self.reason}{value}. {ways}")


@dataclass
class Batch:
    """Records with the schema's types, but for a class label, which is still text."""

    columns: dict[str, pa.Array]
    length: int
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0
    work: int = 0
