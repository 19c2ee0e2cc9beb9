"""`Preprocessor`, which turns new raw input into the arrays that a model was trained on."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import UsageError
from shardsmith.prediction import capturing, snapshot, streaming
from shardsmith.prediction.kept_columns import KeptColumns
from shardsmith.prediction.pipeline import PredictionPipeline
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.transforming import TextLookups
from shardsmith.reader import Loader
from shardsmith.reader.arguments import integer

if TYPE_CHECKING:
    from keras import Model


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
        if loader._stream.function:
            raise UsageError(
                "this loader has a map function, which a preprocessor cannot repeat, so their arrays could differ. "
                "Make it from a loader with the same options but without map. If the model needs what the function "
                "does to its inputs, do that to the preprocessor's result."
            )
        saved, contents = capturing.capture(loader._stream.blocks.folder, loader._stream.spec, _as_names(allow))
        self._set_up(saved, contents, function, function_version)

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
        saved = saved.model_copy(update={"allowed": tuple(sorted({*saved.allowed, *_as_names(allow)}))})
        loaded._set_up(saved, contents, function, function_version)
        loaded._require_pipeline()
        return loaded

    def _set_up(self, saved: Snapshot, contents: dict[str, bytes], function: Any, version: str | None) -> None:
        self._snapshot, self._files, self._function = saved, contents, function
        expected = saved.function_version
        if expected is None and (function or version):
            raise UsageError("the dataset was converted without a function. Leave out function and function_version.")
        if expected is not None and (function or version) and version != expected:
            raise UsageError(
                f"function_version must be {wording.quote(expected)}, which the dataset was converted with, got "
                f"{version!r}. Pass that version of the function together with this function_version."
            )
        # Without its function, a preprocessor can still be saved.
        is_complete = expected is None or function
        self._pipeline = PredictionPipeline(saved, TextLookups.of(saved, contents), function) if is_complete else None

    def _require_pipeline(self) -> PredictionPipeline:
        if self._pipeline is None:
            raise UsageError(
                "the dataset was converted with a function, and code is never stored. Pass it again, as in "
                f"function=..., function_version={self._snapshot.function_version!r}."
            )
        return self._pipeline

    def __reduce__(self) -> tuple[Any, ...]:
        version = self._snapshot.function_version if self._function else None
        return _restored, (self._snapshot, self._files, self._function, version)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder of JSON and Parquet files, which is all that `load` needs."""
        snapshot.save(path, self._snapshot, self._files)

    @property
    def classes(self) -> list[str] | None:
        """The label's class names in the order of their ids, or None if there is no label or it has no classes."""
        other = self._snapshot.other_classes
        return list(self._snapshot.source_schema.classes if other is None else other) or None

    @property
    def original_ids(self) -> list[int | str | None] | None:
        """For each of `classes`, the id that it has in the COCO or YOLO files of boxes. It is None without those."""
        label = self._snapshot.source_schema.label
        return list(label.source_ids) if label and label.source_ids else None

    def __call__(self, inputs: Any) -> Any:
        """Returns a dict of arrays with a sample for each input, in order, or one array after `as_dict=False`.

        Tables and pairs take a list of rows, one row, a dict of columns, a DataFrame or an Arrow table. Sparse rows
        take a SciPy matrix, or a dict of matrices by feature. Arrays take a dict of arrays or a list of rows. Every
        kind also takes a path or a list of paths.

        - Tables: the empty string is a real value only in a column where the dataset has stored one. A column that
          `add_columns` has added may be left out.
        - Lags: a row gives a sample only if it has a full history before it, or as much as `min_lags` asks for. A
          list of lags holds the original values, not ids, with "" or NaN for a missing one.
        - Arrays: numbers are cast to the stored dtype. The name of an `.npy` file is the name of its feature.
        - Sparse rows: a matrix may be narrower than the dataset. Wrap a dense array in `scipy.sparse.csr_array`.
        - Where `keras_inputs` has the size None, a value may be longer than any in the dataset.
        """
        return self._require_pipeline().features(inputs)

    def batches(
        self, sources: Any, batch_size: int = 32, *, keep: str | Sequence[str] = ()
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yields `(features, origin)` for any number of files, in order. The files are parsed on all cores.

        `origin["source"]` has the path of each sample, and `origin["line"]` has its line number, counted from 1. In a
        format without lines it is the row number, and for a sample that is a whole file or folder it is 0. A header
        counts as a line. Blank lines give no sample, and neither do rows that only serve as the history for lags.

        A file that is named twice is read once. A compressed file, an `.npz` file and a table with lags are each read
        by one thread. In a forked process, the iterator reads the files again up to its position, and continues there.

        Args:
            sources: A path, a glob or a list of them. A source such as `shardsmith.Table(paths, delimiter=";")` can
                say how the new files are written, if that differs from the dataset's files. For pairs, a path
                with the columns `query` and `document` is read as texts if most rows have several words and name no
                known id, and otherwise as relations.
            batch_size: The number of samples in each batch. The last batch can be smaller.
            keep: Columns of the input, such as ids, to add to `origin` as they are written in the files.
        """
        pipeline = self._require_pipeline()
        source, size = pipeline.source(sources), integer("batch_size", batch_size, 1)
        start = functools.partial(pipeline.batches, source, size, KeptColumns.of(keep))
        return streaming.across_forks(start, can_repeat=not source.options.in_memory)

    def side(self, name: str) -> "Preprocessor":
        """Returns the preprocessor of the queries or the documents of pairs, for the tower that embeds them.

        It takes rows with that one text, and files in any of the forms that `queries` and `documents` have.

        Args:
            name: `"query"` or `"document"`.
        """
        saved = self._snapshot
        if not self._require_pipeline().takes_texts:
            raise UsageError(f"side() is only for pairs, but this dataset is of kind {saved.source['kind']}.")
        if name not in (sides := [feature.name for feature in saved.features if feature.role == "input"]):
            raise UsageError(f"the side must be one that the loader has ({wording.listing(sides)}), got {name!r}.")
        return _restored(saved.only([name]).model_copy(update={"is_one_side": True}), self._files, None, None)

    def original_boxes(self, boxes: Any, images: Any) -> NDArray[np.float32]:
        """Moves boxes from the images that the model saw to the pixels of the original images, as they are displayed.

        Args:
            boxes: `[B, N, 4]` as xmin, ymin, xmax and ymax. The result has the same form, and keeps padding of -1.
            images: The B paths, such as `origin["source"]`, or a dataset's feature `original_size`.
        """
        from shardsmith.prediction import original_boxes

        framing = self._require_pipeline().viewer.framing()
        return original_boxes.moved_back(boxes, images, framing, self._snapshot.source.get("short_side"))

    def keras(self) -> "Model":
        """Returns a Keras model of standard layers that maps a table's raw columns to the same features.

        It needs TensorFlow. If such layers cannot express some options, it raises a `UsageError` that names them.
        Besides tokenizers, joins, tensors, functions, timestamps and `multi`, these are:

        - Lists of different lengths, and a list with `OneHot` or with a `length` other than its own.
        - A cross of more than two columns, or of integers with missing values.
        - A `Fill` value for text, and `null` for a text that stays text or is crossed.
        - A `null` such as -1 for a column that has both missing values and the real value -1.0.

        The model does not validate its input. Without a view or `fill`, NaN stays NaN, and an integer that a matrix of
        floats cannot hold becomes NaN.
        """
        saved = self._snapshot
        if not saved.has_columns:
            raise UsageError(f"keras() is only for tables, but this dataset is of kind {saved.source['kind']}.")
        if shaped := [feature.name for feature in saved.features if feature.is_tensor]:
            raise UsageError(f"keras() cannot express the tensors {wording.listing(shaped)}. Call the preprocessor.")
        if saved.function_version:
            raise UsageError("keras() cannot express the option function, which is Python code. Call the preprocessor.")
        if (pipeline := self._require_pipeline()).needed.joins:
            raise UsageError("keras() cannot express the option join, which needs a side table. Call the preprocessor.")
        extras.require_framework("tensorflow", "Preprocessor.keras")
        from shardsmith.prediction import keras_model

        return keras_model.build(saved, pipeline.transformer, pipeline.viewer)


def _restored(*state: Any) -> Preprocessor:
    restored = Preprocessor.__new__(Preprocessor)
    restored._set_up(*state)
    return restored


def _as_names(allow: str | Sequence[str]) -> list[str]:
    return [allow] if isinstance(allow, str) else [*map(str, allow)]
