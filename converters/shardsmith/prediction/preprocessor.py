"""`Preprocessor`, which turns new raw input into the arrays that a model was trained on."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import ColumnSource, Source
from shardsmith.prediction import capturing, cells, checks, files, matrices, records, snapshot, streaming
from shardsmith.prediction.checks import InputChecks
from shardsmith.prediction.records import IN_MEMORY, NewRecords
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.stacking import ColumnStacker
from shardsmith.prediction.tables import RowParser
from shardsmith.prediction.transforming import FeatureTransformer, TextLookups
from shardsmith.prediction.viewing import RecordViewer
from shardsmith.reader import Loader
from shardsmith.reader.arguments import integer
from shardsmith.sources import kinds
from shardsmith.store.scratch import Scratch
from shardsmith.system import resources

if TYPE_CHECKING:
    from keras import Model

_MOST_THREADS = 16
_LAG_OPTIONS = ("lags", "horizon", "series", "time")


class Preprocessor:
    """Turns new raw input into exactly the arrays that a loader would deliver for it with `training=False`.

    It holds the dataset's schema, source options, vocabularies and statistics, and the loader's features and views.
    It does not need the dataset afterwards, and several threads may call it at once.

        prepare = shardsmith.Preprocessor(loader)
        model.predict(prepare([{"price": "3.5", "site": "a"}]))

    Args:
        loader: A `reader.Loader` of any split.
        function: The `function` that a table was converted with, if any, or the `read` function of `Files`.
        function_version: That function's version, which must be the one that the dataset was converted with.
        allow: The named checks that new input need not pass, beside those that the dataset's conversion has allowed.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        function: Callable[[Any], Any] | None = None,
        function_version: str | None = None,
        allow: str | Sequence[str] = (),
    ) -> None:
        if not isinstance(loader, Loader):
            raise UsageError(
                f"Preprocessor takes a reader.Loader, got {type(loader).__name__}. Make one with the options that the "
                "model was trained with, or use Preprocessor.load for a saved preprocessor."
            )
        saved, contents = capturing.capture(loader._stream.blocks.folder, loader._stream.spec, checks.names(allow))
        self._set_up(saved, contents, function, function_version)
        if saved.source_schema.joins or (self._table and not function):
            used = (self._table, self._transformer) if self._table and not function else None
            self._set_up(*capturing.reduced(saved, contents, used), function, function_version)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        function: Callable[[Any], Any] | None = None,
        function_version: str | None = None,
        allow: str | Sequence[str] = (),
    ) -> Self:
        """Returns the preprocessor that `save` wrote. Code is never saved, so a `function` must be passed again."""
        loaded, (saved, contents) = cls.__new__(cls), snapshot.load(path)
        saved = saved.model_copy(update={"allowed": tuple(sorted({*saved.allowed, *checks.names(allow)}))})
        loaded._set_up(saved, contents, function, function_version)
        loaded._check_function()
        return loaded

    def _set_up(self, saved: Snapshot, contents: dict[str, bytes], function: Any, version: str | None) -> None:
        self._snapshot, self._files, self._function = saved, contents, function
        self._model = KINDS[saved.source["kind"]]
        expected = self._version = saved.source.get(self._model.function_options[1])
        if expected is None and (function or version):
            raise UsageError("the dataset was converted without a function. Leave out function and function_version.")
        if expected is not None and (function or version) and version != expected:
            raise UsageError(
                f"function_version must be {wording.quote(expected)}, which the dataset was converted with, got "
                f"{version!r}. Pass that version of the function together with this function_version."
            )
        self._viewer = RecordViewer(saved)
        self._table: RowParser | None = None
        if expected is None or function:  # without its function, it can still be saved
            self._options = DataOptions(sources=[self._source(["rows"])])
            lookups = TextLookups.of(saved, contents)
            self._transformer = FeatureTransformer(saved, lookups, self._options)
            parser = functools.partial(RowParser, saved, self._options, self._transformer)
            is_table = issubclass(self._model, ColumnSource)
            self._table = parser(has_history=True) if is_table else None
            self._own_lags = parser(has_history=False) if self._table and self._table.lags else None
            self._stacker = None
            if self._table and not (self._own_lags or function or self._table.joins or self._viewer.spec.windows):
                self._stacker = ColumnStacker(saved, lookups, self._options, self._table, self._viewer)

    def _check_function(self) -> None:
        if (version := self._version) and not self._function:
            raise UsageError(
                "the dataset was converted with a function, and code is never stored. Pass it again, as in "
                f"function=..., function_version={version!r}."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        version = self._function and self._version
        return _restored, (self._snapshot, self._files, self._function, version)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder of JSON and Parquet files, which is all that `load` needs."""
        snapshot.save(path, self._snapshot, self._files)

    @property
    def classes(self) -> list[str] | None:
        """The label's class names in the order of their ids, or None if there is no label or it has no classes."""
        other = self._snapshot.other_classes
        return list(self._snapshot.source_schema.classes if other is None else other) or None

    def __call__(self, inputs: Any) -> dict[str, Any]:
        """Returns a dict of arrays with a sample for each input, in order.

        Tables and pairs take a list of rows, one row, a dict of columns, a DataFrame or an Arrow table. Sparse rows
        take a SciPy matrix, or a dict of matrices by feature. Arrays take a dict of arrays or a list of rows. Every
        kind also takes a path or a list of paths.
        """
        self._check_function()
        if isinstance(inputs, str | os.PathLike | Source):
            return self._viewer.batch(self._read_all([inputs]))
        if (found := matrices.by_feature(inputs, self._snapshot)) is not None:
            return self._viewer.batch(self._finish(matrices.parse(found, self._snapshot, self._source)))
        known = self._table.schema.features if self._table else self._snapshot.features
        names = self._table.names if self._table else tuple(feature.name for feature in known)
        names += tuple(self._own_lags.lists if self._own_lags else ())
        inputs = cells.collected(inputs)
        columns = cells.of_columns(inputs, known, names)
        if not (columns or cells.is_table(inputs)):
            inputs = cells.as_list(inputs)
            if inputs and all(isinstance(each, str | os.PathLike) for each in inputs):
                # Each path is its own source, so that one given twice is two samples. Lags need them as one source.
                return self._viewer.batch(self._read_all([inputs] if self._own_lags else inputs))
        if not self._takes_rows and (columns or len(inputs)):
            kind, others = self._snapshot.source["kind"], " or SciPy matrices" * ("matrix" in self._model.model_fields)
            raise UsageError(
                f"a preprocessor for the kind {kind} takes paths{others}, and does not take rows or other values in "
                "memory. Save the input to a file, and pass its path."
            )
        given, count = columns or cells.columns(inputs, known, names)
        if not count:
            raise UsageError("the input is empty. Give at least one row or path.")
        if self._stacker and (features := self._stacker.features(given, count)):
            return features
        return self._viewer.batch(self._finish(self._parse_rows(given, count)))

    def batches(self, sources: Any, batch_size: int = 32) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Yields `(features, origin)` for any number of files, in order. The files are parsed on all cores.

        `origin["source"]` has the path of each sample, and `origin["line"]` has its line number, counted from 1. In a
        format without lines it is the row number, and for a sample that is a whole file or folder it is 0.

        Args:
            sources: A path, a glob or a list of them. A source such as `shardsmith.Table(paths, delimiter=";")` can
                say how the new files are written, if that differs from the dataset's files.
            batch_size: The number of samples in each batch. The last batch can be smaller.
        """
        self._check_function()
        source, size = self._source(sources), integer("batch_size", batch_size, 1)
        return streaming.across_forks(functools.partial(self._batches, source, size), can_repeat=not source.in_memory)

    def keras(self) -> "Model":
        """Returns a Keras model of standard layers that maps a table's raw columns to the same features.

        It needs TensorFlow. If such layers cannot express some options, it raises a `UsageError` that names them.
        """
        if not issubclass(self._model, ColumnSource):
            raise UsageError(
                f"keras() is only for tables, but this dataset is of kind {self._snapshot.source['kind']}."
            )
        if shaped := [feature.name for feature in self._snapshot.features if feature.is_tensor]:
            raise UsageError(
                f"keras() cannot express tensors, such as {wording.listing(shaped)}. Call the preprocessor."
            )
        if self._version:
            raise UsageError("keras() cannot express the option function, which is Python code. Call the preprocessor.")
        if self._table and self._table.joins:
            raise UsageError("keras() cannot express the option join, which needs a side table. Call the preprocessor.")
        from shardsmith.prediction import keras_model

        return keras_model.build(self._snapshot, self._transformer, self._viewer)

    def _source(self, given: Any) -> Source:
        """Returns a source with the dataset's options. If `given` is a source already, its format options are kept."""
        options = dict(self._snapshot.source)
        if self._function:
            options[self._model.function_options[0]] = self._function
        if not isinstance(given, Source):
            return self._model(given, **options)
        if not isinstance(given, self._model):
            raise UsageError(f"the dataset is of kind {options['kind']}, but the source is of kind {given.kind}.")
        own = {name: value for name, value in given if name in given.model_fields_set}
        kept = {name: value for name, value in options.items() if name not in given.syntax_options}
        source, trained = self._model(**kept | own), self._model(["rows"], **options)
        for name in (*given.shared_options, *given.merged_options):
            may_differ, expected = name in (*given.path_options, *given.syntax_options), getattr(trained, name)
            if not may_differ and getattr(source, name) != expected:
                raise UsageError(f"{name} is {expected!r} in the dataset, but differs in this source. Leave it out.")
        return source

    def _batches(self, source: Source, size: int) -> Generator[tuple[dict[str, Any], dict[str, Any]], None, None]:
        with contextlib.closing(self._read([source], may_drop=True)) as parts:
            yield from streaming.batches(parts, self._viewer, size, _threads())

    def _read(self, sources: Iterable[Source], *, may_drop: bool) -> Generator[NewRecords, None, None]:
        schema, required = self._snapshot.source_schema, list[str]()
        if self._table:
            schema, required = self._table.schema, self._table.required
            if not self._table.lags:  # the model takes no lags, so every row gives a sample
                sources = [s.model_copy(update={n: None for n in _LAG_OPTIONS if hasattr(s, n)}) for s in sources]
        finish = functools.partial(self._finish, may_drop=may_drop)
        input_checks, is_empty = InputChecks(self._snapshot.allowed), True
        with streaming.scratch_folder() as folder:
            scratch, joins = Scratch(folder, ""), self._table.joins if self._table else ()
            jobs_of = functools.partial(files.jobs, joins=joins, may_drop=may_drop, whole=self._snapshot.source_schema)
            arguments = schema, required, scratch, finish, _threads(), input_checks
            jobs = (job for each in sources for job in jobs_of(each, *arguments))
            with contextlib.closing(streaming.in_order(jobs, _threads())) as parts:
                for part in parts:
                    is_empty = False
                    yield part
            input_checks.conclude()
        if is_empty and not (may_drop and self._function):
            raise DataError("the input has no records to predict on. Check the paths.")

    def _finish(self, parsed: NewRecords, *, may_drop: bool = False) -> NewRecords:
        stored = self._transformer.apply(parsed, may_drop=may_drop)
        if len(stored):
            self._viewer.check(stored)
        return stored

    def _read_all(self, entries: Iterable[Any]) -> NewRecords:
        return NewRecords.joined(list(self._read([*map(self._source, entries)], may_drop=False)))

    @functools.cached_property
    def _takes_rows(self) -> bool:
        return bool(self._table) or type(self._kind()).parse_texts is not kinds.Kind.parse_texts

    def _kind(self) -> kinds.Kind:
        return kinds.of(self._options, Scratch("", ""), [])

    def _parse_rows(self, given: dict[str, cells.Cells], count: int) -> NewRecords:
        if parser := self._own_lags if self._own_lags and given.keys() >= {*self._own_lags.lists} else self._table:
            return parser.parse({name: given[name] for name in parser.names if name in given}, count)
        cells.require(given, [feature.name for feature in self._snapshot.features], count)
        kind, takes_ids = self._kind(), not self._snapshot.tokenizer
        texts = {name: cells.as_texts(name, values, takes_ids=takes_ids) for name, values in given.items()}
        batch = kind.parse_texts(texts, self._snapshot.source_schema)
        if batch.rejects:
            raise records.rejected(batch.rejects[0])
        return NewRecords.of(batch.columns, IN_MEMORY, np.arange(1, count + 1))


def _restored(*state: Any) -> Preprocessor:
    restored = Preprocessor.__new__(Preprocessor)
    restored._set_up(*state)
    return restored


def _threads() -> int:
    return min(resources.cpu_count(), _MOST_THREADS)
