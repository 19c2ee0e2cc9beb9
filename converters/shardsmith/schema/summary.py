"""Counts of what some input holds, from which its schema follows. The counts of any parts add up to the whole's."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, Field, field_serializer

from shardsmith.options.notes import Doubt, Note
from shardsmith.parsing.spread import Spread
from shardsmith.parsing.tally import CellTally

_MOST_NOTES = 10  # of each check, and of those that are facts
MOST_EXAMPLES = 5

Report = Mapping[str, Any]  # what a reader found out, as JSON


class JoinTally(BaseModel):
    """How the rows fared with one side table."""

    rows: int = 0
    unmatched: int = 0
    keyless: int = 0
    examples: dict[str, str] = Field(default_factory=dict)  # the first keys without a match, and the place of each
    stretch_rows: int = 0  # those of the rows that are in a block without any match
    foreign_input: str | None = None  # the first input that begins with such a block, and has many keys in it

    def update(self, other: "JoinTally") -> None:
        self.rows += other.rows
        self.unmatched += other.unmatched
        self.keyless += other.keyless
        self.stretch_rows += other.stretch_rows
        self.foreign_input = self.foreign_input or other.foreign_input
        for key, place in other.examples.items():
            if len(self.examples) < MOST_EXAMPLES:
                self.examples.setdefault(key, place)


class EdgeRow(BaseModel):
    """A row at the start or the end of an input that may not be a record."""

    line: int
    is_named: bool  # whether it is called a total
    is_blank: bool  # whether it has nothing but numbers
    has_amounts: bool  # whether it has no other name than that, and figures that are text
    values: dict[str, float]


class PieceSums(BaseModel):
    """What one piece contributes to finding a row of totals in its input."""

    path: str
    split: str | None
    start: int
    end: int
    spreads: dict[str, Spread]
    first: EdgeRow | None
    footer: list[EdgeRow]


class InputSummary(BaseModel):
    """What a reader has seen. A kind fills only the fields that it needs. Datasets store it, so names must stay."""

    high: int = -1  # of the ids or indices that were within the limit
    limit: int | None = None
    counts: Counter[str] = Field(default_factory=Counter)  # "beyond" the limit, and what a kind adds
    maxima: Counter[str] = Field(default_factory=Counter)  # like counts, but the whole has the highest of any part
    label: CellTally = Field(default_factory=CellTally)  # of a label that is not one of the columns
    columns: dict[str, CellTally] = Field(default_factory=dict)  # in the order that they were met
    plain_text: set[str] = Field(default_factory=set)  # the columns whose cells were not looked at
    excluded: set[str] = Field(default_factory=set)
    classes: set[str] = Field(default_factory=set)
    class_orders: set[tuple[str, ...]] = Field(default_factory=set)  # of a label that is an ordered categorical
    # By the split that the input is bound to, or "" where the hash decides.
    rows: Counter[str] = Field(default_factory=Counter)
    labelled: Counter[str] = Field(default_factory=Counter)
    joins: dict[str, JoinTally] = Field(default_factory=dict)  # by the number of the side table
    sums: list[PieceSums] = Field(default_factory=list)  # of the inputs that have several pieces
    notes: list[Note] = Field(default_factory=list)  # that need no other task's input

    @field_serializer("classes", "class_orders", "excluded", "plain_text")
    def _in_order(self, names: set[Any]) -> list[Any]:
        return sorted(names)

    def column(self, name: str) -> CellTally:
        if name not in self.columns:
            self.columns[name] = CellTally()
        return self.columns[name]

    def join(self, number: int | str) -> JoinTally:
        return self.joins.setdefault(str(number), JoinTally())

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Keeps the first few distinct notes of each check, so that a million inputs cannot swell the summary."""
        for note in notes:
            if note not in self.notes and sum(_check(each) == _check(note) for each in self.notes) < _MOST_NOTES:
                self.notes.append(note)

    @classmethod
    def of(cls, *parts: "InputSummary") -> "InputSummary":
        return cls.total(parts)

    @classmethod
    def total(cls, parts: Iterable["InputSummary"]) -> "InputSummary":
        """Adds up parts one at a time, so that they need not all be in memory."""
        whole = cls()
        for part in parts:
            whole.high = max(whole.high, part.high)
            for field in ("counts", "excluded", "classes", "class_orders", "rows", "labelled"):
                getattr(whole, field).update(getattr(part, field))
            whole.maxima |= part.maxima
            whole.label.update(part.label)
            whole.add_notes(part.notes)
            whole.sums += part.sums
            for name, tally in part.columns.items():
                whole.column(name).update(tally)
            for number, joined in part.joins.items():
                whole.join(number).update(joined)
        return whole


def _check(note: Note) -> str | None:
    return note.check if isinstance(note, Doubt) else None
