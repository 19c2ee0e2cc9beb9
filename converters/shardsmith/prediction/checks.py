"""Applies the named checks of a conversion to new input."""

from collections.abc import Collection, Iterable, Sequence

from shardsmith.discovery.pieces import Piece
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note, doubts_in
from shardsmith.schema.inference import SchemaInference
from shardsmith.schema.summary import InputSummary

# These doubt how a dataset is built: its splits, classes, columns and types. New input cannot change those, and it may
# well be a few similar rows about users that no side table has.
_ABOUT_DATASETS = (
    "mixed-splits",
    "beside-splits",
    "one-class",
    "no-shared-class",
    "missing-as-class",
    "similar-classes",
    "numbers-as-classes",
    "partition-folders",
    "lag-order",
    "join-no-match",
    "float32-rounding",
    "lost-digits",
)


def names(allow: str | Sequence[str]) -> list[str]:
    return [allow] if isinstance(allow, str) else [*map(str, allow)]


def enforce(notes: Iterable[Note], allowed: Collection[str]) -> None:
    for doubt in doubts_in(notes):
        if doubt.check not in allowed and doubt.check not in _ABOUT_DATASETS:
            way_out = f'To accept it as it is, pass allow=["{doubt.check}"] to Preprocessor or Preprocessor.load.'
            raise DataError(wording.printable(f"{doubt.cause} {doubt.fix} {way_out}"))


class InputChecks:
    """Collects what the readers of some new sources have seen, since some doubts arise only from all of a source."""

    def __init__(self, allowed: Collection[str]) -> None:
        self.allowed = allowed
        self._sources: list[tuple[SchemaInference, Sequence[Piece], list[InputSummary]]] = []

    def summaries_of(self, inference: SchemaInference, pieces: Sequence[Piece]) -> list[InputSummary]:
        """Returns the list to which each reader of these pieces must add its summary when it is done."""
        self._sources.append((inference, pieces, []))
        return self._sources[-1][2]

    def conclude(self) -> None:
        for inference, pieces, summaries in self._sources:
            enforce(inference.rules.notes(InputSummary.total(summaries), inference.schema, pieces), self.allowed)
