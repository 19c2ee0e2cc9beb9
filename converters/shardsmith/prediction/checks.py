"""Applies the named checks of a conversion to new input."""

from collections.abc import Collection, Iterable, Sequence

from shardsmith.discovery.pieces import Piece
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note, doubts_in
from shardsmith.schema.inference import FixedSchema
from shardsmith.schema.summary import InputSummary

# Listing files also checks how they would be divided into splits, which does not matter for new input.
_ABOUT_SPLITS = ("mixed-splits", "beside-splits")


def names(allow: str | Sequence[str]) -> list[str]:
    return [allow] if isinstance(allow, str) else [*map(str, allow)]


def enforce(notes: Iterable[Note], allowed: Collection[str]) -> None:
    for doubt in doubts_in(notes):
        if doubt.check not in allowed and doubt.check not in _ABOUT_SPLITS:
            way_out = f'To accept it as it is, pass allow=["{doubt.check}"] to Preprocessor or Preprocessor.load.'
            raise DataError(wording.printable(f"{doubt.cause} {doubt.fix} {way_out}"))


class InputChecks:
    """Collects what the readers of some new sources have seen, since some doubts arise only from all of a source."""

    def __init__(self, allowed: Collection[str]) -> None:
        self.allowed = allowed
        self._sources: list[tuple[FixedSchema, Sequence[Piece], list[InputSummary]]] = []

    def summaries_of(self, fixed: FixedSchema, pieces: Sequence[Piece]) -> list[InputSummary]:
        """Returns the list to which each reader of these pieces must add its summary when it is done."""
        self._sources.append((fixed, pieces, []))
        return self._sources[-1][2]

    def conclude(self) -> None:
        for fixed, pieces, summaries in self._sources:
            enforce(fixed.rules.notes(InputSummary.total(summaries), fixed.schema, pieces), self.allowed)
