"""Rows that a program hands to `Table`: an Arrow stream, or an iterable of dicts or of Arrow batches.

Reading an iterator uses it up. This module makes sure that one which was begun is never read again from the middle.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Set, Sized, ValuesView
from typing import Any

from shardsmith.options.errors import UsageError
from shardsmith.values.dict_rows import BATCH_ROWS
from shardsmith.values.frames import is_arrow, is_frame, is_table

# By id, the iterators that have lost items but have not reached their end. They are held, so that no id is used again.
_begun: dict[int, "RowStream"] = {}


class DictRun(list[dict[Any, Any]]):
    """Consecutive rows of a list. Unlike those of a generator, they do not change while later ones are read."""


class RowStream:
    """Data in a program, which a conversion reads exactly once from start to end."""

    def __init__(self, data: Any) -> None:
        self._data, self._is_spent = data, False
        self._head: list[Any] = []  # the item that was taken from an iterator to see what it yields

    def __reduce__(self) -> tuple[Any, ...]:
        return RowStream, ((),)  # workers get the options, but they read the spooled copy

    @property
    def is_single(self) -> bool:
        """Whether it is one Arrow stream, so that all its rows have the same columns."""
        return is_arrow(self._data)

    @property
    def frame(self) -> Any:
        """The data if it is a frame, whose rows are all in memory, and otherwise None."""
        return self._data if is_frame(self._data) else None

    def items(self) -> Iterator[Any]:
        """Yields dicts, `DictRun`s and Arrow streams. Raises `UsageError` if an earlier call has used any up."""
        if self._is_spent:
            raise UsageError(
                f"this {type(self._data).__name__} has already been read, by an earlier conversion or a dry run. "
                "It can be read only once. Make a new one, or pass something that can be read again, such as a list."
            )
        if isinstance(self._data, Iterator) or not isinstance(self._data, Sized):  # it may hide an iterator
            self._is_spent, _begun[id(self._data)] = True, self
        return self._all()

    def _all(self) -> Iterator[Any]:
        if isinstance(self._data, list | tuple):
            for start in range(0, len(self._data), BATCH_ROWS):
                run = DictRun(self._data[start : start + BATCH_ROWS])
                yield from [run] if set(map(type, run)) == {dict} else run
        else:
            yield from [self._data] if self.is_single else itertools.chain(self._head, self._data)
        _begun.pop(id(self._data), None)
        self._is_spent = isinstance(self._data, Iterator)  # anything else that was used up now has no rows


class _LazyBatches:
    """Runs the query of a Polars LazyFrame each time that it is iterated."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __iter__(self) -> Iterator[Any]:
        yield from self._frame.collect_batches()


def _names_paths(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


def paths_or_stream(given: Any) -> Any:
    """Returns a `RowStream` if `given` holds rows. Anything else is returned as paths, which are checked later."""
    if id(given) in _begun:
        return _begun[id(given)]
    if type(given).__name__ == "LazyFrame":
        if not hasattr(given, "collect_batches"):
            raise UsageError("this version of Polars cannot stream a LazyFrame. Upgrade it, or call .collect() first.")
        return RowStream(_LazyBatches(given))
    if is_table(given):
        return RowStream(given)
    if isinstance(given, Mapping) and not all(map(_names_paths, given.values())):
        raise UsageError(
            "a table reads a dict as the paths of each split, and this one holds other values. If it is a dict of "
            "columns, pass pyarrow.table(columns) instead. For data in memory, make one Table(data, split=NAME) for "
            "each split."
        )
    if isinstance(given, str | bytes | os.PathLike | Mapping) or given is None:
        return given
    is_iterable = isinstance(given, Iterable) or hasattr(type(given), "__getitem__")
    stream = RowStream(given)
    if isinstance(given, Iterator):
        if not (head := list(itertools.islice(given, 1))):
            raise UsageError(f"the {type(given).__name__} yields nothing. If it has been read before, make a new one.")
        if isinstance(head[0], str | os.PathLike):
            return [*head, *given]
        stream._head, _begun[id(given)] = head, stream
    elif isinstance(given, list | tuple | Set | ValuesView):
        if all(isinstance(item, str | os.PathLike) for item in itertools.islice(given, 1)):
            return given
    elif not is_iterable or hasattr(given, "dtype"):
        raise UsageError(
            "a table takes paths, a pandas DataFrame, an object with __arrow_c_stream__ or an iterable of dicts, "
            f"got {type(given).__name__}.{' Pass its .to_batches().' if hasattr(given, 'to_batches') else ''}"
        )
    return stream
