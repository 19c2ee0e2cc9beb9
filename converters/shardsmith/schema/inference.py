"""Settles the schema without a pass of its own: a guess from samples, which the tasks then confirm or refute.

Readers count what they see in an `InputSummary`. If the summaries of all tasks lead to another schema than the guess,
the tasks run again. This loop is the same for every kind of input, and `SchemaRules` holds what differs.
"""

import abc
import contextlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from shardsmith.discovery.pieces import Piece
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing.rejects import Reject
from shardsmith.schema.batch import Batch
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary, Report
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.schema import Schema
from shardsmith.transforms.lags import LagOptions

T = TypeVar("T")

_SAMPLING_ROUNDS = 5


class InputReader:
    """One task's pass over its pieces, which checks the schema as it goes. `Kind.read` gets it as an argument.

    Its public members are `source`, the options of the source that named the piece, and `reject`.
    """

    source: Any
    _piece: Piece

    def __init__(self, schema: Schema, rules: "ReadingRules", prior: InputSummary | None = None) -> None:
        """`prior` is the summary from which the schema was guessed. Without one, the schema is final."""
        self.schema, self._prior = schema, prior
        self.rules: Any = rules
        self.summary = InputSummary(limit=rules.limit)
        self.refuted = False  # the schema is wrong, so batches come empty and only the summary grows
        self.digests: dict[str, str] = {}  # by path, of the pieces that came without one
        self.rejects: list[Reject] = []  # those that are not yet part of a block
        self._kept: dict[object, Any] = {}

    def reject(self, reason: str, *, line: int = 0, value: object = None) -> None:
        """Reports a record that cannot be stored, or a whole file if `line` is 0. It counts towards `max_bad`."""
        self.rejects.append(Reject(self._piece.input.path, line, reason, value=None if value is None else str(value)))

    def kept(self, make: Callable[["InputReader"], T]) -> T:
        """Returns `make(self)`, which is called once for all pieces, so that they can share buffers."""
        if make not in self._kept:
            self._kept[make] = make(self)
        return self._kept[make]  # type: ignore[no-any-return]

    def batches(self, pieces: Sequence[Any]) -> Generator[Batch, None, None]:
        """Every record ends up in a batch, among its rejects, or counted as skipped."""
        for place, piece in enumerate(pieces):
            self._piece = piece
            for block in self.rules.read(piece, self):
                batch = self.convert(piece, block)
                batch.piece, batch.input_bytes, batch.line = place, block.input_bytes, batch.line or block.line
                yield batch
            self.end_piece(piece)

    def convert(self, piece: Any, block: Any) -> Batch:
        """Adds a block to the summary, and then gives its values the schema's types if that schema `holds`."""
        raise NotImplementedError

    def end_piece(self, piece: Any) -> None:
        self.check_digest(piece)

    def check_digest(self, piece: Piece) -> None:
        if piece.digest not in ("", self.digests.get(piece.input.path, piece.digest)):
            raise piece.input.changed()

    def holds(self) -> bool:
        """Whether all that has been seen so far still leads to the schema."""
        if self._prior is not None and not self.refuted:
            old = self.schema
            new = self.rules.schema(InputSummary.of(self._prior, self.summary), old.spelling)
            self.refuted = (new.form(), new.unlabelled, new.classes) != (old.form(), old.unlabelled, old.classes)
        return not self.refuted

    def report(self) -> Report:
        return self.summary.model_dump(exclude_defaults=True)


@dataclass(frozen=True, kw_only=True)
class ReadingRules:
    """How the pieces of one kind of input are read under a given schema."""

    read: Callable[[Any, Any], Iterable[Any]]  # the kind's method
    labels: LabelRules
    spelling: Spelling = field(default_factory=Spelling)  # as far as the options and the dataset settle it
    size: int | None = None  # that the user gave the vocabulary or the width
    frozen_size: int | None = None
    lags: LagOptions | None = None  # with which batches must pass through a `LagHistory`

    def notes(self, summary: InputSummary, schema: Schema, pieces: Sequence[Any]) -> list[Note]:
        """Returns the notes about the final schema, or raises if the input is ambiguous."""
        return []

    @property
    def policy(self) -> SchemaPolicy:
        return self.labels.policy

    @property
    def limit(self) -> int | None:
        """The number that ids or indices must be below, if there is one."""
        return self.size or (None if self.policy.may_grow else self.frozen_size)

    def size_for(self, summary: InputSummary) -> int:
        return self.limit or max(summary.high + 1, self.frozen_size or 1)

    def size_notes(self, summary: InputSummary, noun: str, flag: str) -> list[Note]:
        note = f"{noun} run up to {self.size_for(summary) - 1:,}. {flag} leaves room for more, and checks them."
        return [] if self.size else [note]

    def way_past_limit(self, flag: str) -> str:
        if not self.size:
            return "--grow-vocab"
        return f"a larger {flag} and --rebuild" if self.policy.frozen else f"a larger {flag}"


@dataclass(frozen=True)
class FixedSchema:
    """A schema that no input can change, with the reader that gives new input its types.

    Such a reader leaves out the steps that only a dataset needs, such as checking labels and looking for totals.
    """

    schema: Schema
    rules: ReadingRules
    reader: type[InputReader]

    def reading(self) -> InputReader:
        return self.reader(self.schema, self.rules)


@dataclass(frozen=True, kw_only=True)
class SchemaRules(ReadingRules, abc.ABC):
    """Adds what a conversion needs: which schema a summary calls for, and which earlier results are still valid."""

    reader: ClassVar[type[InputReader]]

    # The default split key: a feature, if the schema has it, or CONTENTS. None is the whole row.
    split_key: str | None = None

    @abc.abstractmethod
    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        """`read_as` is the spelling under which the summary was gathered."""

    def basis(self) -> object:
        """Returns, as JSON, what decides the records beside the pieces and the schema's form."""
        return None

    def side_tables(self) -> list[tuple[StoredJoin, bytes]]:
        """Returns each side table that the dataset must store, with its Parquet file."""
        return []

    def column_reader(self, schema: Schema, name: str) -> InputReader | None:
        """Returns a reader that yields only this feature, if that is quicker than reading whole records."""
        return None

    def check_names(self, inference: "SchemaInference", options: DataOptions, pieces: Sequence[Any]) -> None:
        """Refuses options that name features which the input lacks."""

    def combine(self, prior: InputSummary, reported: InputSummary, is_all: bool) -> InputSummary:
        return InputSummary.of(prior, reported)

    def reads_alike(self, first: Schema, second: Schema) -> bool:
        """Whether reading under either schema gathers the same summary."""
        return True

    def accepts(self, report: Report) -> bool:
        """Whether a reader with the same basis gave the records that one with these rules would."""
        limit = self.limit
        is_within = not report.get("counts", {}).get("beyond") and (limit is None or report.get("high", -1) < limit)
        return is_within or report.get("limit") == limit


def spread(pieces: Sequence[Any], most: int, *, with_last: bool = False) -> list[Any]:
    """Returns about `most` pieces from all over the input, and the first of each split."""
    if not most:
        return []
    firsts = {piece.input.split: i for i, piece in reversed(list(enumerate(pieces)))}
    places = {*range(0, len(pieces), -(-len(pieces) // most)), *firsts.values()}
    if with_last:
        places.add(len(pieces) - 1)
    return [pieces[i] for i in sorted(places)]


@dataclass(frozen=True)
class SchemaInference:
    """A schema to convert with, and what is needed to judge it. It travels to the workers."""

    schema: Schema
    rules: SchemaRules
    prior: InputSummary  # on which the schema rests
    is_final: bool = False  # whether the prior covers all of the input

    @classmethod
    def sample(cls, pieces: Sequence[Any], rules: SchemaRules, known: InputSummary | None = None) -> "SchemaInference":
        """Guesses from the first block of each piece."""
        known = known or InputSummary()
        guess = cls(Schema(features=(), spelling=rules.spelling), rules, known)
        for _ in range(_SAMPLING_ROUNDS):
            reader = guess.reading()
            reader.refuted = True  # only its summary is wanted
            for piece in pieces:
                with contextlib.closing(reader.batches([piece])) as batches:
                    next(batches, None)
            summary = InputSummary.of(known, reader.summary)
            guess = cls(rules.schema(summary, reader.schema.spelling), rules, summary)
            if rules.reads_alike(reader.schema, guess.schema):
                break
        return guess

    def reading(self) -> InputReader:
        return self.rules.reader(self.schema, self.rules, None if self.is_final else self.prior)

    def reading_column(self, name: str) -> InputReader:
        """Returns a reader whose batches have this feature. They may have rows that a task would leave out."""
        return self.rules.column_reader(self.schema, name) or self.reading()

    def revise(self, reports: Sequence[Report], *, is_all: bool = True) -> "SchemaInference":
        """Returns the inference that follows from the reports on all of the input, or on more of it."""
        rules = self.rules
        whole = rules.combine(self.prior, InputSummary.total(map(InputSummary.model_validate, reports)), is_all)
        # The samples' date order is a guess like any other. The decimal mark is not, because cells were read by it.
        spelling = Spelling(decimal=self.schema.spelling.decimal, date_order=rules.spelling.date_order)
        schema = rules.schema(whole, spelling)
        return SchemaInference(schema, rules, whole, is_all and rules.reads_alike(self.schema, schema))

    def conclude(self, options: DataOptions, pieces: Sequence[Any], has_records: bool) -> list[Note]:
        """Returns the notes for the summary, unless the input is ambiguous."""
        if has_records:
            self.rules.check_names(self, options, pieces)
        notes = self.rules.notes(self.prior, self.schema, pieces)
        if self.schema.label and self.schema.unlabelled:
            notes.append(f"No record has a label in {wording.listing(self.schema.unlabelled)}.")
        return notes
