"""The pieces that make up one task, and the key that stands for the task's result."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from shardsmith.conversion.results import TaskResult
from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.kernels import hashing
from shardsmith.kernels.arrays import Mask
from shardsmith.messages import wording
from shardsmith.options.paths import shown

T = TypeVar("T")

# Raise this in a release that reads any input differently. The first run after the upgrade then converts all again.
REVISION = 2
MAX_TASK_PIECES = 20_000  # so that many small files still keep all workers busy, and a change repeats few of them


class NeedsAllInputs(Exception):
    """A plan that looked only at the inputs near a change has found that the change reaches further."""


@dataclass(frozen=True, kw_only=True)
class KeptPiece(Piece):
    """A piece whose records are copied from published shards, because its input is gone or need not be read."""

    result: TaskResult = field(repr=False)  # of the published task that has its records
    features: tuple[Feature, ...] = field(repr=False)  # as that task stored them
    place: int  # among that task's pieces
    known_as: str
    is_outdated: bool  # whether another revision of the converter wrote its records
    # What an input has again, and is therefore not copied: a mask over its records in each split, and rejects' texts.
    omitted: Mapping[str, Mask] = field(default_factory=dict, repr=False, compare=False)
    omitted_rejects: frozenset[str] = field(default=frozenset(), repr=False)


@dataclass(frozen=True, kw_only=True)
class SettledTask(Piece):
    """Stands for all pieces of a published task whose inputs are unchanged. Its input is the first of those."""

    result: TaskResult = field(repr=False)


def identity(piece: Piece) -> str:
    """Returns a digest of whatever decides a piece's records. Until it is read, file times stand in for its hash."""
    if isinstance(piece, KeptPiece):
        return piece.known_as
    return hashing.digest([piece.identity(), piece.digest or piece.input[2:]])


@dataclass(frozen=True)
class PieceGroup:
    """The pieces of one task."""

    pieces: tuple[Piece, ...]

    @property
    def settled(self) -> TaskResult | None:
        """The published result, if the task's inputs are unchanged and were therefore not planned."""
        return self.pieces[0].result if isinstance(self.pieces[0], SettledTask) else None

    @cached_property
    def identities(self) -> list[str]:
        return [identity(piece) for piece in self.pieces]

    def key(self, basis: str) -> str:
        """`basis` is a digest of the schema and the options."""
        return self.settled.key if self.settled else hashing.digest(basis + "".join(self.identities))

    @property
    def name(self) -> str:
        paths = list(dict.fromkeys(piece.input.path for piece in self.pieces))
        line = getattr(self.pieces[0], "line", 1)
        start = shown(paths[0]) + (f" from line {line:,}" if line > 1 else "")
        return f"{start} and {wording.count(len(paths) - 1, 'other input')}" if len(paths) > 1 else start

    @property
    def input_bytes(self) -> int:
        return sum(piece.input_bytes for piece in self.pieces)

    @property
    def estimated_cost(self) -> int:
        return sum(piece.estimated_cost for piece in self.pieces)


def fill(items: Iterable[T], size: Callable[[T], tuple[int, int]], max_bytes: int) -> list[list[T]]:
    """Divides items into runs that each fit into one task. `size` gives an item's bytes and its number of pieces."""
    runs: list[list[T]] = []
    total_bytes = total_pieces = 0
    for item in items:
        own_bytes, own_pieces = size(item)
        total_bytes, total_pieces = total_bytes + own_bytes, total_pieces + own_pieces
        if not runs or total_bytes > max_bytes or total_pieces > MAX_TASK_PIECES:
            runs.append([])
            total_bytes, total_pieces = own_bytes, own_pieces
        runs[-1].append(item)
    return runs
