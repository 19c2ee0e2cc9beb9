"""The pieces that an input is cut into, which are the units of work."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar, Self

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.options.notes import Note
from shardsmith.parsing import text


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A run of whole records in one input, which is the smallest unit of work.

    Its public members are `input.path`, `input.size`, `start`, `end`, `open` and `divide`.
    """

    is_text: ClassVar[bool] = False  # whether `--encoding` applies to its input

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

    def raw_pixel_bytes(self) -> int:
        """Returns about how many bytes its images take as raw pixels, without decoding them."""
        return 0

    @property
    def known_columns(self) -> int:
        """The number of its columns, or 0 if that is not known before it is read."""
        return 0

    @property
    def innermost(self) -> "Piece":
        """The piece that reads its input, which is another one if this one only wraps that."""
        return self

    def replace(self, **changes: Any) -> Self:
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
        return [self.replace(start=int(a), end=int(b), digest=digest, **sizes) for a, b in itertools.pairwise(bounds)]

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
    has_old_rules: bool = False  # whether data in memory is for a dataset from before format 3
