"""Lists the files, and has the user's function read each of them."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import hashing
from shardsmith.parsing import names
from shardsmith.schema import sample_labels
from shardsmith.schema.columns import rules
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import LabelResolver, SampleOrigin
from shardsmith.sources import sample_lists
from shardsmith.sources.kinds import Kind
from shardsmith.sources.own_files import calling, schema_guess
from shardsmith.sources.own_files.options import Files
from shardsmith.sources.own_files.piece import BYTES_PER_FILE, FunctionPiece
from shardsmith.sources.own_files.whole import WholeFileReader, WholeFileRules, with_label
from shardsmith.store.manifest import CONTENTS
from shardsmith.store.schema import Schema


class FilesKind(Kind):
    """Each file is one piece. New files go into new tasks, so that a nightly run leaves the old files alone."""

    is_ordered = False
    are_inputs_samples = True
    remembered = ()

    _lists: list[LabelList]

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        self._origins: dict[str, SampleOrigin] = {}
        found = []
        for source in self._sources:
            own = sample_lists.own_files(source)
            for match in finder.matches(source):
                origin = SampleOrigin(match.root, match.split, source)
                for input in finder.files_of(match, self.is_data):
                    if not own or own.isdisjoint((input.path, finder.real(input.path))):
                        self._origins.setdefault(input.path, origin)
                        found.append((input, source))
        return finder.in_order(found)

    def with_named_splits(self, found: list[tuple[Input, Any]], finder: InputFinder) -> list[tuple[Input, Any]]:
        found, self._lists = super().with_named_splits(found, finder), []
        if not self.options.shared("labels"):
            return found
        self._origins = {input.path: self._origins[input.path]._replace(split=input.split) for input, _ in found}
        self._lists = sample_lists.read(self.options, self._origins, self.notes)
        self.skipped += sum(len(listed.names) - len(listed.samples) for listed in self._lists)
        return sample_lists.with_splits(found, self._origins, self._lists, self.options, finder)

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
            name=sample_labels.name_below(self._origins[input.path].root, input.path),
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
        pieces, listed = self._with_lists(pieces, policy)
        options = with_label(self.options, listed.label.name) if listed.label else self.options
        sampled = pieces
        if policy.frozen and not policy.is_open:
            bare = {piece.input.split: piece for piece in pieces if piece.input.split in policy.frozen.unlabelled}
            sampled = [*(piece for piece in pieces if not piece.digest), *bare.values()] or pieces[:1]
        guess = rules.infer(options, policy, sampled, self._read_blocks)
        guess = schema_guess.improved(guess, pieces) if policy.is_open else guess
        has_source = not any(names.is_excluded(calling.SOURCE, source.exclude) for source in self._sources)
        own = {
            "version": self.options.shared("version"),
            "listed": listed,
            "split_key": CONTENTS if has_source else None,
        }
        whole = WholeFileRules(**{f.name: getattr(guess.rules, f.name) for f in dataclasses.fields(guess.rules)} | own)
        return pieces, dataclasses.replace(guess, rules=whole, schema=whole.schema(guess.prior, guess.schema.spelling))

    def _with_lists(self, pieces: list[FunctionPiece], policy: SchemaPolicy) -> tuple[list[FunctionPiece], Schema]:
        """Gives the files their rows of the lists, and returns the features of those."""
        if not self._lists:
            return pieces, Schema(features=())
        labels = LabelRules(sample_labels.label_name(self.options, {calling.SOURCE}), self.options.destinations, policy)
        origins = {piece.input.path: self._origins[piece.input.path] for piece in pieces}
        resolver = LabelResolver(self.options, origins, {}, self._lists, labels, self.notes)
        listed = resolver.meta_columns({calling.SOURCE, labels.name})
        described = [resolver.describe(path, None) for path in origins]
        if label := resolver.feature:
            listed.features.insert(0, label)
            listed.values[label.name] = sample_labels.column([each["label"] for each in described], label)
        pieces = [piece.replace(problem=each["problem"]) for piece, each in zip(pieces, described, strict=True)]
        pieces = sample_lists.with_side_table(pieces, listed, self.scratch)
        return pieces, Schema(features=listed.features, classes=resolver.classes)

    def apply_schema(self, pieces: list[FunctionPiece], schema: Schema) -> tuple[list[Any], FixedSchema]:
        origins = {piece.input.path: self._origins[piece.input.path] for piece in pieces}
        listed = sample_lists.for_prediction(self.options, origins, schema, {calling.SOURCE})
        pieces, fixed = super().apply_schema(sample_lists.with_side_table(pieces, listed, self.scratch), schema)
        return pieces, dataclasses.replace(fixed, reader=WholeFileReader)
