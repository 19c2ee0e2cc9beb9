"""Passes columns of new input, such as ids, through to the origin of its samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.parsing import names
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.schema.batch import Batch


@dataclass(frozen=True)
class KeptColumns:
    """The columns that `batches(keep=)` names, as the user spells them."""

    wanted: tuple[str, ...] = ()

    @classmethod
    def of(cls, keep: str | Sequence[str]) -> Self:
        given = (keep,) if isinstance(keep, str) else keep
        if not isinstance(given, Sequence) or not all(isinstance(name, str) for name in given):
            raise UsageError(f"keep must be a column name or a list of them, got {keep!r}.")
        return cls(tuple(given))

    def included_in(self, source: Source) -> Source:
        """Returns a source that reads these columns. An id is often excluded from the dataset itself."""
        spellings = {spelling for name in self.wanted for spelling in (name, names.loose(name))}
        patterns = getattr(source, "exclude", ())
        others = tuple(
            pattern
            for pattern in patterns
            if not any(names.is_excluded(name, [pattern, names.loose(pattern)]) for name in spellings)
        )
        return source if len(others) == len(patterns) else source.model_copy(update={"exclude": others})

    def values(self, cells: Mapping[str, RawColumn], batch: Batch, path: str) -> dict[str, NDArray[Any]]:
        """Takes each column from the `cells` that a batch was made of, or else from the batch, as for a joined one."""
        found = {}
        for name in self.wanted:
            if (own := _named(name, cells)) is not None:
                found[name] = _as_numpy(cells[own], name, path)[batch.kept]
            elif (own := _named(name, batch.columns)) is not None and isinstance(batch.columns[own], pa.Array):
                found[name] = _as_numpy(batch.columns[own], name, path)
            else:
                raise DataError(
                    f"{shown(path) if path else 'the input'} has no column {wording.quote(name)} to keep. It has "
                    f"{wording.listing(list(cells or batch.columns))}."
                )
        return found


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """NumPy would round large integers beside floats, so parts of different types become objects."""
    return np.concatenate(parts, dtype=None if len({part.dtype for part in parts}) == 1 else object)


def _named(name: str, columns: Mapping[str, object]) -> str | None:
    if name in columns:
        return name
    return next((each for each in columns if names.loose(each) == names.loose(name)), None)


def _as_numpy(column: RawColumn, name: str, path: str) -> NDArray[Any]:
    """Text stays as it is written, and typed values keep their type."""
    if isinstance(column, Spans):
        try:
            column = column.to_arrow(pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            raise DataError(
                f"{shown(path)}: column {wording.quote(name)} is not valid UTF-8. Pass a source with its encoding."
            ) from None
    array = column.array if isinstance(column, UntypedText) else column
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count and pa.types.is_integer(array.type):  # Arrow would make floats of them
        return np.array(array.to_pylist(), object)
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False, writable=True)
    return values
