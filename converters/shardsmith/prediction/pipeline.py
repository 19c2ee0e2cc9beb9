"""Composes the steps of a prediction: values or files -> Arrow -> join, type, transform -> views.

They are the steps of a conversion and of a loader, without labels, splits, shards and the checks of a whole dataset.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.source import Source
from shardsmith.options.table_source import TableSource
from shardsmith.prediction import cells, matrices, records, streaming
from shardsmith.prediction.kept_columns import KeptColumns
from shardsmith.prediction.needed_columns import NeededColumns
from shardsmith.prediction.records import IN_MEMORY, NewRecords
from shardsmith.prediction.row_parser import RowParser
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.source_reading import SourceReading
from shardsmith.prediction.stacking import ColumnStacker
from shardsmith.prediction.transforming import FeatureTransformer, TextLookups
from shardsmith.prediction.viewing import Features, RecordViewer
from shardsmith.reader import stacks
from shardsmith.sources import kinds
from shardsmith.store.scratch import Scratch
from shardsmith.values import frames

_LAG_OPTIONS = ("lags", "min_lags", "horizon", "series", "time")


class NewSource(NamedTuple):
    """Files or a frame to predict on."""

    options: Source
    may_hold_texts: bool  # whether it may have the texts of pairs in place of their ids


class PredictionPipeline:
    """Turns new input into a model's arrays. Threads may share one pipeline."""

    def __init__(self, snapshot: Snapshot, lookups: TextLookups, function: Callable[[Any], Any] | None) -> None:
        self._snapshot, self._function = snapshot, function
        self._options = options = snapshot.data_options(function)
        self.transformer, self.viewer = FeatureTransformer(snapshot, lookups, options), RecordViewer(snapshot)
        self.needed = NeededColumns.all_of(snapshot.source_schema, snapshot.features)
        self._parser: RowParser | None = None
        self._lists_parser: RowParser | None = None  # for rows that have their own lists of earlier values
        self._stacker: ColumnStacker | None = None
        self._unstacked: PredictionPipeline | None = None  # for the features that the stacker leaves out
        if snapshot.has_columns:
            self._parser = RowParser(snapshot, options, self.transformer, has_history=True)
            self.needed = self._parser.needed
            if self.needed.lags:
                self._lists_parser = RowParser(snapshot, options, self.transformer, has_history=False)
            elif not (function or self.viewer.spec.windows):
                stacker = ColumnStacker(snapshot, self._parser, self.transformer.plan, self.viewer)
                self._stacker = stacker if stacker.stacks else None
                if stacker.stacks and stacker.others:
                    self._unstacked = PredictionPipeline(snapshot.only(stacker.others), lookups, None)

    def source(self, given: Any) -> NewSource:
        if self.takes_texts and (frames.is_table(given) or isinstance(given, TableSource)):
            return NewSource(given if isinstance(given, TableSource) else KINDS["table"](given), may_hold_texts=True)
        source = self._snapshot.new_source(given, self._function)
        if self._snapshot.source.get("lags") and not self.needed.lags:  # the model takes no lags, so no row is history
            source = source.model_copy(update=dict.fromkeys(_LAG_OPTIONS))
        return NewSource(source, may_hold_texts=self.takes_texts and not isinstance(given, Source))

    def features(self, inputs: Any) -> Any:
        """Returns one batch with all samples of the input, in whichever form that comes."""
        return self._delivered(self._separate_features(inputs))

    def _separate_features(self, inputs: Any) -> Features:
        known = self.needed.schema.features if self._parser else self._snapshot.features
        names = (*self.needed.names, *self.needed.lists) if self._parser else tuple(f.name for f in known)
        if self._parser and cells.is_plain_row(inputs):  # asking about every other form would take a tenth of the time
            return self._of_cells(*cells.of_rows([inputs], names))
        if isinstance(inputs, str | os.PathLike | Source):
            return self._of_paths([inputs])
        if (found := matrices.by_feature(inputs, self._snapshot)) is not None:
            return self.viewer.batch(self._stored(matrices.parse(found, self._snapshot)))
        inputs = cells.collected(inputs)
        columns = cells.of_columns(inputs, known, names)
        if not (columns or frames.is_table(inputs)):
            inputs = cells.as_list(inputs)
            if inputs and all(isinstance(each, str | os.PathLike) for each in inputs):
                # Each path is its own source, so that one given twice is two samples. Lags need them as one source.
                return self._of_paths([inputs] if self.needed.lags else inputs)
        if not (self._parser or self.takes_texts) and (columns or len(inputs)):
            forms = "paths or SciPy matrices" if "matrix" in self._snapshot.source_class.model_fields else "paths"
            raise UsageError(
                f"a preprocessor for the kind {self._snapshot.source['kind']} takes {forms}, and does not take rows or "
                "other values in memory. Save the input to a file, and pass its path."
            )
        return self._of_cells(*columns or cells.columns(inputs, known, names))

    def batches(
        self, source: NewSource, size: int, keep: KeptColumns
    ) -> Generator[tuple[Any, dict[str, Any]], None, None]:
        with contextlib.closing(self._read([source], keep, is_stream=True)) as parts:
            for features, origins in streaming.batches(parts, self.viewer, size):
                origin = {"source": origins.sources, "line": origins.lines} | origins.kept
                yield self._delivered(features, origins), origin

    def _delivered(self, features: Features, origins: NewRecords | None = None) -> Any:
        try:
            features = stacks.joined(self.viewer.stacks, features)
        except stacks.InexactInteger as error:
            where = origins.place(error.sample) if origins else f"sample {error.sample + 1:,}"
            remedy = "Fix the input, or train with this column scaled or in a matrix of integers."
            raise records.bad_value(where, error.name, f"has {error.finding}", None, remedy) from None
        return features if self._snapshot.as_dict else features.popitem()[1]

    def _of_paths(self, entries: Iterable[Any]) -> Features:
        sources = [self.source(entry) for entry in entries]
        return self.viewer.batch(NewRecords.joined(list(self._read(sources, KeptColumns(), is_stream=False))))

    def _of_cells(self, given: dict[str, cells.Cells], count: int) -> Features:
        if not count:
            raise UsageError("the input is empty. Give at least one row or path.")
        if self._stacker and (found := self._stacker.arrays(given, count)):
            return self.viewer.named(found | self._unstacked._of_cells(given, count) if self._unstacked else found)
        parser = self._lists_parser if self._lists_parser and given.keys() >= {*self.needed.lists} else self._parser
        parsed = parser.parse(given, count) if parser else self._parse_texts(given, count)
        return self.viewer.batch(self._stored(parsed))

    def _parse_texts(self, given: dict[str, cells.Cells], count: int) -> NewRecords:
        cells.require(given, [feature.name for feature in self._snapshot.features], count)
        takes_ids = not self._snapshot.tokenizer
        texts = {name: cells.as_texts(name, values, takes_ids=takes_ids) for name, values in given.items()}
        batch = self._kind().parse_texts(texts, self._snapshot.source_schema)
        if batch.rejects:
            raise records.rejected(batch.rejects[0])
        return NewRecords.of(batch.columns, IN_MEMORY, np.arange(1, count + 1))

    @functools.cached_property
    def takes_texts(self) -> bool:
        """Whether a record is made of one text for each feature, as a pair is."""
        return not self._parser and type(self._kind()).parse_texts is not kinds.Kind.parse_texts

    def _kind(self, scratch: Scratch | None = None) -> kinds.Kind:
        return kinds.of(self._options, scratch or Scratch("", ""), [])

    def _jobs(self, source: NewSource, reading: SourceReading) -> list[streaming.Job]:
        saved, options = self._snapshot, reading.keep.included_in(source.options)
        kind = reading.kind_of(options)
        if source.may_hold_texts:
            own = kind if isinstance(options, saved.source_class) else self._kind(reading.scratch)
            wanted = [feature.name for feature in saved.features]
            kind = own.for_texts(options, saved.source_schema, wanted, is_certain=saved.is_one_side) or kind
        return reading.jobs(kind, options)

    def _read(
        self, sources: Iterable[NewSource], keep: KeptColumns, *, is_stream: bool
    ) -> Generator[NewRecords, None, None]:
        """A stream says where each sample came from, so a file or a row may give none."""
        finish, is_empty = functools.partial(self._stored, may_drop=is_stream), True
        with streaming.scratch_folder() as folder:
            reading = SourceReading(self.needed, self._snapshot.allowed, Scratch(folder, ""), finish, keep, is_stream)
            jobs = (job for source in sources for job in self._jobs(source, reading))
            with contextlib.closing(streaming.in_order(jobs, reads_ahead=is_stream)) as parts:
                for part in parts:
                    is_empty = False
                    yield part
            reading.conclude()
        if is_empty and not (is_stream and self._snapshot.function_version):
            raise DataError("the input has no records to predict on. Check the paths.")

    def _stored(self, parsed: NewRecords, *, may_drop: bool = False) -> NewRecords:
        """Returns the values that a conversion would store, provided that they fit the model."""
        stored = self.transformer.apply(parsed, may_drop=may_drop)
        if len(stored):
            self.viewer.check(stored)
        return stored
