"""The values that a kind of input and a conversion exchange: pieces of input, and batches with their rejects."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.options import wording
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.records import arrays
from shardsmith.sources import files
from shardsmith.sources.files import Input
from shardsmith.store.schema import Schema

Report = Mapping[str, Any]  # what a reader found out, as JSON


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A run of whole records in one input, which is the smallest unit of work.

    Its public members are `input.path`, `input.size`, `start`, `end`, `open` and `divide`.
    """

    input: Input
    start: int = 0  # in the format's own unit: bytes, row groups or rows
    end: int = 0
    digest: str = ""  # of its content; empty for a whole input that nobody has read yet
    estimated_bytes: int = 0  # about how many bytes of shards it will make
    input_bytes: int = 0  # what its batches add up to, for the progress bar

    def identity(self) -> list[Any]:
        """Returns plain values that, with its digest, decide its records and rejects."""
        return [self.input.path, self.input.split, self.start, self.end]

    @property
    def estimated_cost(self) -> int:
        """The bytes of shards that a table would make in the time that this takes."""
        return self.estimated_bytes

    def but(self, **changes: Any) -> Self:
        """Does what `dataclasses.replace` does, in a fifth of the time, which counts for 50,000 files."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, **changes)
        return changed

    def open(self) -> AbstractContextManager[IO[bytes]]:
        """Opens the whole file, local or remote, for reading bytes. A name such as `x.gz` has it decompressed."""
        return text.open_binary(self.input.path)

    def divide(self, bounds: Sequence[int]) -> list[Self]:
        """Returns a piece from each bound to the next. The bounds count records, or any unit that `read` can find."""
        count, digest = max(len(bounds) - 1, 1), self.read_digest()
        sizes = {"estimated_bytes": self.estimated_bytes // count, "input_bytes": self.input_bytes // count}
        return [self.but(start=int(a), end=int(b), digest=digest, **sizes) for a, b in itertools.pairwise(bounds)]

    def member_files(self) -> Sequence[str]:
        """Returns the files that make up its input."""
        return [self.input.path]

    def read_digest(self) -> str:
        """Returns the digest that a reader would report for a piece that came without one."""
        return files.digest(self.member_files())

    @property
    def declares_features(self) -> bool:
        """Whether its features are known before it is read. In JSON Lines, each record names its own."""
        return True

    def variant(self) -> object:
        """Returns plain values that differ between pieces which `infer_schema` would judge differently.

        A nightly run shows `infer_schema` only the inputs near a change, and one input of each variant.
        """
        return type(self).__name__

    def input_holds(self, ranges: Sequence[tuple[int, int, str]]) -> bool:
        """Whether the whole input has these contents, each given as the start, end and digest of an earlier piece.

        This tells a file that has grown from one that was rewritten. Only formats that can be appended to answer yes.
        """
        return False


@dataclass(frozen=True)
class Scan:
    """The size of the pieces to cut an input into, and where to report progress and notes."""

    estimated_bytes: int  # the most bytes of shards that a piece should make
    report: Callable[[int], None]  # is called with each count of scanned bytes, and raises if the scan should stop
    notes: list[Note] = field(default_factory=list)
    text_limit: int | None = None  # the bytes of a text file to read, if its last row is still being written


@dataclass(frozen=True, slots=True)
class Reject:
    """A record that is not stored, with its place and the reason."""

    file: str
    line: int  # from 1; the row, where the format has no lines; 0 for a whole file or folder
    reason: str
    column: str | None = None
    value: str | None = None
    record: str | None = None
    remedy: str | None = None  # an option that would let the record in

    def brief(self) -> "Reject":
        """Returns a copy without the parts that `message` does not show."""
        return replace(self, value=self.value and wording.shorten(self.value, 100), record=None)

    def message(self, *, is_allowed: bool = False) -> str:
        place = f"{shown(self.file)}:{self.line}" if self.line else shown(self.file)
        subject = "" if self.column is None else f"column {wording.quote(self.column)} "
        value = "" if self.value is None else f", got {wording.quote(self.value)}"
        fix = "Fix the row" if self.record is not None or self.column is not None else "Fix it"
        others = ["allow it with --max-bad"] * (not is_allowed) + [f"use {self.remedy}"] * (self.remedy is not None)
        ways = ", ".join([fix, *others[:-1], *(f"or {last}" for last in others[-1:])]) + "."
        return wording.printable(f"{place}: {subject}{self.reason}{value}. {ways}")


class Rejected(Exception):
    """Is raised to reject a record that is a whole file or folder."""

    def __init__(self, path: str, reason: str, value: object = None, remedy: str | None = None, line: int = 0) -> None:
        self.reject = Reject(path, line, reason, value=None if value is None else str(value), remedy=remedy)


@dataclass(kw_only=True)
class RawBlock:
    """Some rows of a piece, before they have the schema's types. A subclass adds their values."""

    line: Callable[[int], int]  # of a row
    record: Callable[[int], str] = lambda _: ""  # a row as its file has it, for the rejects
    rejects: list[Reject] = field(default_factory=list)  # the lines that could not be read as rows at all
    skipped: int = 0
    input_bytes: int = 0
    places: dict[str, str] = field(default_factory=dict)  # by feature or "label", its file, where that is not the input

    def sift(self, path: str, length: int, faults: Sequence["RowFault"]) -> arrays.Mask:
        """Rejects each row for the first of its faults, and returns the rows that have none."""
        kept = np.ones(length, np.bool_)
        for fault in faults:
            self.rejects += [fault.reject(path, self, row) for row in np.flatnonzero(fault.rows & kept).tolist()]
            kept &= ~fault.rows
        return kept


@dataclass
class RowFault:
    """The rows of a block that cannot be stored for one reason."""

    rows: arrays.Mask
    reason: str
    remedy: str | None = None
    feature: str = "label"
    value: Callable[[int], object] | None = None  # that is at fault in a row; by default the whole row is shown

    def reject(self, path: str, block: Any, row: int) -> Reject:
        path, record = block.places.get(self.feature, path), block.record(row)
        value = str(self.value(row)) if self.value else record or None
        return Reject(path, block.line(row), self.reason, None, value, record, self.remedy)


@dataclass
class Batch:
    """Records with the schema's types, but for a class label and for words, which are still text."""

    columns: dict[str, pa.Array]
    length: int
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0
    input_bytes: int = 0
    piece: int = 0  # the place of its piece among those that are being read
    pieces: NDArray[np.int64] | None = None  # or that of each record; they all have the split of `piece`
    kept: arrays.Mask | None = None  # the rows of its block that it holds, if it was made of a block
    line: Callable[[int], int] | None = None  # of a row of that block, until the next batch is taken

    @classmethod
    def of(cls, columns: dict[str, pa.Array], kept: arrays.Mask, rejects: list[Reject], skipped: int) -> Self:
        """Keeps only some rows of the columns, and puts the rejects in the order of their lines."""
        if not kept.all():
            mask = arrays.from_values(pa.bool_(), kept)
            columns = {name: column.filter(mask) for name, column in columns.items()}
        rejects = sorted(rejects, key=lambda reject: reject.line)
        return cls(columns, int(np.count_nonzero(kept)), rejects, skipped, kept=kept)


@dataclass(frozen=True)
class SchemaPolicy:
    """What an earlier version has settled, and how far this run may go beyond it."""

    frozen: Schema | None = None
    rebuild: bool = False  # columns may come and go, and forms may widen
    grow: bool = False  # vocabularies, classes and widths may grow
    is_predicting: bool = False  # labels and unknown columns are ignored, and samples keep their order

    @property
    def is_open(self) -> bool:
        """Whether the input decides the features."""
        return self.frozen is None or self.rebuild

    @property
    def may_grow(self) -> bool:
        return self.is_open or self.grow
