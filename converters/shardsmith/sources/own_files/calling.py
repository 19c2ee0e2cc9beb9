"""Calls the user's function on one file, and turns the dicts that it gives into Arrow batches."""

import contextlib
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.parsing import names
from shardsmith.parsing.rejects import Rejected
from shardsmith.tables import block
from shardsmith.values.dict_rows import BadRow, RowCollector
from shardsmith.values.python_values import ValueRules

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


def records(function: Callable[[str], Any], path: str, local: str) -> Iterator[Mapping[Any, Any]]:
    """Yields what the function gives for `local`, the copy of `path`. It raises `Rejected` for a failure."""
    for record in _results(function, path, local):
        if not isinstance(record, Mapping) or not record:
            got = "an empty dict" if isinstance(record, Mapping) else type(record).__name__
            raise Rejected(path, f"the function must give a dict of values for each record, and gave {got}")
        yield record


def batches(
    given: Iterable[Mapping[Any, Any]], path: str, source: str, exclude: tuple[str, ...], rules: ValueRules
) -> Iterator[pa.RecordBatch]:
    """Yields the records of a file, with `source` in each. It raises `Rejected` for one that cannot be stored."""
    rows, source = RowCollector(exclude, rules, block.BLOCK_BYTES), source.encode("utf-8", "backslashreplace").decode()
    try:
        for number, record in enumerate(given, 1):
            if SOURCE in record and not names.is_excluded(SOURCE, exclude):
                reason = f"the function's \"{SOURCE}\" is the name of the feature that holds a record's file. Rename it"
                raise Rejected(path, reason, line=number)
            if rows.add({**record, SOURCE: source}):
                yield from rows.take()
        yield from rows.take()
    except BadRow as bad:
        raise Rejected(path, bad.reason, line=bad.row + 1) from None


def _results(function: Callable[[str], Any], path: str, local: str) -> Iterator[Any]:
    try:
        found = function(local)
        is_several = isinstance(found, Iterable) and not isinstance(found, Mapping | str | bytes)
        yield from found if is_several and not hasattr(found, "shape") else [found]
    except MemoryError:  # which says nothing about the file
        raise
    except (Exception, SystemExit) as error:
        # The function's own words may name the temporary copy, which differs from run to run.
        message = wording.shorten(str(error).replace(local, path), _MESSAGE_LENGTH).rstrip(".")
        cause = f"{type(error).__name__}: {message}" if message else type(error).__name__
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if last.filename == __file__ else f" (in {os.path.basename(last.filename)}, line {last.lineno})"
        raise Rejected(path, f"the function raised {cause}{where}") from None
