"""Calls the user's function on one file, and turns the dicts that it gives into Arrow batches."""

import contextlib
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.parsing import names
from shardsmith.parsing.rejects import Rejected
from shardsmith.tables import block
from shardsmith.values import numpy_values
from shardsmith.values.numpy_values import Form, UnstorableValue

SOURCE = "source"  # the feature that names each record's file

_MESSAGE_LENGTH = 1000


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """Gives a path that `open` takes. The copy of a remote file ends in the same folders and name."""
    if filesystems.of(path).is_local:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
        copy = os.path.join(folder, *(part for part in path.split("/")[1:] if part not in ("", ".", "..")))
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with filesystems.open(path) as remote, open(copy, "wb") as file:
            shutil.copyfileobj(remote, file, block.BLOCK_BYTES)
        yield copy


def batches(function: Callable[[str], Any], path: str, source: str, exclude: tuple[str, ...]) -> Iterator[Any]:
    """Yields the records of a file, with `source` in each. It raises `Rejected` for a failure of the function."""
    rows = _RecordBuffer()
    for number, record in enumerate(_records(function, path), 1):
        if not isinstance(record, Mapping) or not record:
            got = "an empty dict" if isinstance(record, Mapping) else type(record).__name__
            raise Rejected(path, f"the function must give a dict of values for each record, and gave {got}")
        cells: dict[str, tuple[Form | None, Any]] = {}
        for name, value in _flat(record, ""):
            try:
                cells[name] = (None, None) if names.is_excluded(name, exclude) else _classify(name, value, cells)
            except UnstorableValue as problem:
                raise Rejected(path, f"the function's {wording.quote(name)} {problem}", line=number) from None
        cells[SOURCE] = ("text",), source.encode("utf-8", "backslashreplace")
        if not rows.takes(cells):
            yield rows.to_batch()
            rows = _RecordBuffer()
        rows.add(cells)
    if rows.count:
        yield rows.to_batch()


def _classify(name: str, value: Any, earlier: Container[str]) -> tuple[Form | None, Any]:
    if name == SOURCE:
        raise UnstorableValue("has the name of the feature that holds each record's file. Rename it")
    if name in earlier:
        raise UnstorableValue("is given twice. Rename one")
    try:
        return numpy_values.classify(value)
    except (UnstorableValue, MemoryError):
        raise
    except Exception as error:  # the value's own code runs, as when a PyTorch tensor becomes an array
        raise UnstorableValue(f"cannot be made an array ({type(error).__name__}: {error})") from None


def _records(function: Callable[[str], Any], path: str) -> Iterator[Any]:
    try:
        found = function(path)
        is_several = isinstance(found, Iterable) and not isinstance(found, Mapping | str | bytes)
        yield from found if is_several and not hasattr(found, "shape") else [found]
    except MemoryError:  # which says nothing about the file
        raise
    except (Exception, SystemExit) as error:
        message = wording.shorten(str(error), _MESSAGE_LENGTH).rstrip(".")
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = f" (in {os.path.basename(last.filename)}, line {last.lineno})" * (last.filename != __file__)
        raise Rejected(
            path, f"the function raised {type(error).__name__}{': ' * bool(message)}{message}{where}"
        ) from None


def _flat(record: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Names the fields of a nested dict `parent.field`, as tables do."""
    for key, value in record.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(clean(f"{prefix}{key}"), value)]


class _RecordBuffer:
    """Collects records for as long as the values under each name have one form."""

    def __init__(self) -> None:
        self.count = self._bytes = 0
        self._forms: dict[str, Form | None] = {}
        self._values: dict[str, list[Any]] = {}

    def takes(self, cells: Mapping[str, tuple[Form | None, Any]]) -> bool:
        if self.count >= block.rows_per_block(len(self._forms)) or self._bytes >= block.BLOCK_BYTES:
            return False
        return all(form is None or self._forms.get(name) in (None, form) for name, (form, _) in cells.items())

    def add(self, cells: Mapping[str, tuple[Form | None, Any]]) -> None:
        for name, (form, value) in cells.items():
            self._forms[name] = form or self._forms.get(name)
            values = self._values.setdefault(name, [])
            values += [*[None] * (self.count - len(values)), value]
            self._bytes += len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 8)
        self.count += 1

    def to_batch(self) -> pa.RecordBatch:
        padded = {name: [*values, *[None] * (self.count - len(values))] for name, values in self._values.items()}
        columns = [numpy_values.column(self._forms[name], values) for name, values in padded.items()]
        return pa.RecordBatch.from_arrays(columns, list(padded))
