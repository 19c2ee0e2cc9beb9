"""Lists the files, and has the user's function read each of them."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import hashing
from shardsmith.parsing import names
from shardsmith.schema.columns import rules
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.sources.kinds import Kind
from shardsmith.sources.own_files import calling, sampling
from shardsmith.sources.own_files.options import Files
from shardsmith.sources.own_files.piece import BYTES_PER_FILE, FunctionPiece
from shardsmith.sources.own_files.whole import WholeFileReader, WholeFileRules
from shardsmith.store.manifest import CONTENTS
from shardsmith.store.schema import Schema


class FilesKind(Kind):
    """Each file is one piece. New files go into new tasks, so that a nightly run leaves the old files alone."""

    is_ordered = False
    are_inputs_samples = True
    remembered = ()

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        self._names: dict[str, str] = {}
        found = []
        for source in self.options.sources:
            for match in finder.matches(source):
                for input in finder.files_of(match, self.is_data):
                    self._names.setdefault(input.path, input.path[len(match.root.rstrip("/")) + 1 :])
                    found.append((input, source))
        return finder.in_order(found)

    @functools.cached_property
    def _source_keys(self) -> list[str]:
        """Functions are not among the stored options, so different ones are told apart by their order."""
        functions = [source.read for source in self._sources]
        return [hashing.digest([each.reading_options(), functions.index(each.read)]) for each in self._sources]

    @property
    def _sources(self) -> list[Files]:
        return self.options.of_kind(Files)

    def cut(self, input: Input, source: Files, scan: Scan) -> Sequence[FunctionPiece]:
        assert source.read
        piece = FunctionPiece(
            input=input,
            name=self._names[input.path],
            function=source.read,
            exclude=source.exclude,
            source_key=self.source_key(source),
            estimated_bytes=input.size + BYTES_PER_FILE,
            input_bytes=input.size,
        )
        return [piece]

    @staticmethod
    def read(piece: FunctionPiece, reader: InputReader) -> Iterator[Any]:
        return piece.batches(reader)

    def infer_schema(self, pieces: list[FunctionPiece], policy: SchemaPolicy) -> tuple[list[Any], SchemaInference]:
        """Under a published schema, only new files and those of splits without labels are sampled."""
        sampled = pieces
        if policy.frozen and not policy.is_open:
            bare = {piece.input.split: piece for piece in pieces if piece.input.split in policy.frozen.unlabelled}
            sampled = [*(piece for piece in pieces if not piece.digest), *bare.values()] or pieces[:1]
        guess = rules.infer(self.options, policy, sampled, self._read_blocks)
        guess = sampling.improved(guess, pieces) if policy.is_open else guess
        has_source = not any(names.is_excluded(calling.SOURCE, source.exclude) for source in self._sources)
        own = {"version": self.options.shared("version"), "split_key": CONTENTS if has_source else None}
        whole = WholeFileRules(**{f.name: getattr(guess.rules, f.name) for f in dataclasses.fields(guess.rules)} | own)
        return pieces, dataclasses.replace(guess, rules=whole, schema=whole.schema(guess.prior, guess.schema.spelling))

    def apply_schema(self, pieces: list[FunctionPiece], schema: Schema) -> tuple[list[Any], FixedSchema]:
        pieces, fixed = super().apply_schema(pieces, schema)
        return pieces, dataclasses.replace(fixed, reader=WholeFileReader)
