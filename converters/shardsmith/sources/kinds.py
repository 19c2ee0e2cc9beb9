"""The source API. Every kind of input, built in or from another package, is a subclass of `Kind`."""

import functools
import pkgutil
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels import hashing
from shardsmith.kernels.spans import Spans
from shardsmith.options.kinds import KINDS
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import Source
from shardsmith.parsing import text
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns import arrow, column_reader, rules
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch


class Kind:
    """Lists the inputs of one kind, cuts them into pieces, and reads a piece. Each run makes one instance.

    A new kind sets `extensions` and writes `read`. It may also override `list_inputs` and `cut`. The other members
    are private. The instance is copied to the workers, so it should not hold much data. The extensions also match
    compressed files, as in `.fa.gz`.
    """

    extensions: ClassVar[tuple[str, ...]] = ()  # in lower case, of the files to take from a folder; by default all
    is_ordered: ClassVar[bool] = True  # whether records must keep the order of their sources
    are_inputs_samples: ClassVar[bool] = False  # whether an input is one sample, and not a collection of records
    can_read_ahead: ClassVar[bool] = False  # whether a batch stays valid while the next one is read
    max_unscanned_bytes: ClassVar[int] = -1  # `cut` reads no input of up to this size

    def __init__(self, options: DataOptions, scratch: Scratch, notes: list[Note]) -> None:
        """`scratch` gives new names for files that workers can read, and that go when the run ends."""
        self.options, self.scratch, self.notes = options, scratch, notes
        self.skipped = 0  # the number of files that were skipped on purpose

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        """Returns the inputs in order, each with the source that named it. An override may leave some out."""
        sources = self.options.sources
        return finder.in_order((input, source) for source in sources for input in finder.files(source, self.is_data))

    def with_named_splits(self, found: list[tuple[Input, Any]], finder: InputFinder) -> list[tuple[Input, Any]]:
        """Puts inputs such as `test.csv` into their splits. It takes what `list_inputs` has returned."""
        kept = finder.with_named_splits(found, are_samples=self.are_inputs_samples)
        self.skipped += len(found) - len(kept)
        return kept

    def cut(self, input: Input, source: Any, scan: Scan) -> Sequence[Piece]:
        """Returns the pieces of an input: one, unless an override calls `divide` on it. Threads may call it at once."""
        key, size = self.source_key(source), input.size
        piece = arrow.FilePiece(input=input, exclude=source.exclude, source_key=key)
        return [piece.replace(estimated_bytes=size + 100, input_bytes=size)]

    def read(self, piece: Any, reader: InputReader) -> Iterable[Any]:
        """Yields the records of a piece as `pyarrow.RecordBatch`es, and gives those that it cannot read to `reject`.

        It may be called several times for one piece, in any process, and must yield the same records each time.
        An exception fails the run with the file's name. A value that does not fit its column's type is rejected with
        its number among the piece's records, counted on from `start`.

        A built-in kind yields blocks that are not parsed yet, and has its own `infer_schema` to give them types.
        """
        raise NotImplementedError("its Kind has no read method")

    def infer_schema(self, pieces: list[Any], policy: SchemaPolicy) -> tuple[list[Any], SchemaInference]:
        """Returns the pieces, made to agree with each other, and a first guess at their schema."""
        return pieces, rules.infer(self.options, policy, pieces, self._read_blocks)

    def apply_schema(self, pieces: list[Any], schema: Schema) -> tuple[list[Any], FixedSchema]:
        """Returns the pieces of input to predict on, in their order, and what reads them under a dataset's schema.

        A kind that overrides `infer_schema` to store more than plain columns overrides this too.
        """
        return pieces, column_reader.fixed_schema(self.options, schema, pieces, self._read_blocks)

    @property
    def _read_blocks(self) -> arrow.Read:
        sources = {self.source_key(source): source for source in self.options.sources}
        return functools.partial(arrow.blocks, self.read, sources)

    def is_data(self, path: str) -> bool:
        extensions = self.extensions
        return not extensions or path.lower().endswith(extensions) or text.ending(path) in extensions

    def in_memory(self, source: Any, scan: Scan) -> Sequence[Piece]:
        return []

    def parse_texts(self, texts: dict[str, Spans], schema: Schema) -> Batch:
        """Makes records of one text for each feature. Only a kind that overrides this takes rows in a preprocessor."""
        raise NotImplementedError

    def for_texts(self, source: Source, schema: Schema, wanted: Sequence[str], *, is_certain: bool) -> "Kind | None":
        """Returns the kind that reads new input which holds the `wanted` texts themselves, or None if it does not.

        `source` is a table, or has paths that may also be what this kind converts, unless `is_certain`.
        """
        return None

    def why_skipped(self) -> str | None:
        """Returns a sentence for the error when the input has rows, and all of them were skipped."""
        return None

    def prepare(self) -> None:
        """Makes what readers need from outside their pieces. It is called only if there is a piece to read."""

    @property
    def remembered(self) -> tuple[type, ...]:
        """If `cut` reads its input, the classes that its result is made of, so that later runs can restore that."""
        return () if type(self).cut is Kind.cut else (arrow.FilePiece,)

    def source_key(self, source: Any) -> str:
        """Returns a digest of the options that decide how one of the sources is read."""
        sources = self.options.sources
        place = next((place for place, each in enumerate(sources) if each is source), None)
        return self._source_keys[sources.index(source) if place is None else place]

    @functools.cached_property
    def _source_keys(self) -> list[str]:
        return [hashing.digest(source.reading_options()) for source in self.options.sources]


def of(options: DataOptions, scratch: Scratch, notes: list[Note]) -> Kind:
    found = KINDS[options.sources[0].kind].implementation_for(options.sources)
    kind: type[Kind] = pkgutil.resolve_name(found) if isinstance(found, str) else found
    return kind(options, scratch, notes)
