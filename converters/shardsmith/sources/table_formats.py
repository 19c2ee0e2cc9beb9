"""Recognises folders whose data files alone do not give the right rows: Delta Lake, Iceberg, Hudi and Hive."""

import contextlib
import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardsmith import filesystems
from shardsmith.filesystems.base import AccessDenied
from shardsmith.options import paths, wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.sources.walking import FolderWalker

_EXPORT = "Export the table's current rows to plain Parquet files, and convert those."
_COMMIT = re.compile(r"([0-9]+)\.json")
_CHECKPOINT = re.compile(r"([0-9]+)\.checkpoint(?:\.[0-9]+\.([0-9]+)|\.[\w-]+)?\.(?:parquet|json)")
_PARTITION = re.compile(r"/([^/=]+)=[^/]*")


def check_table_formats(files: Sequence[str], walker: FolderWalker) -> list[str]:
    """Returns a warning for each table that holds some of these real paths, or refuses files with deleted rows."""
    folders: set[str] = set()
    for parent in {path.rpartition("/")[0] for path in files}:
        for folder in paths.ancestors(parent or "/"):
            if folder in folders:
                break
            folders.add(folder)
    warnings = []
    for folder in sorted(folders):
        if walker.has_marker(folder, "_delta_log"):
            name, detail = "a Delta", _check_delta(folder, [path for path in files if path.startswith(f"{folder}/")])
        elif walker.has_marker(folder, ".hoodie"):
            name, detail = "a Hudi", ""
        elif walker.has_marker(folder, "metadata") and _has_iceberg_metadata(folder):
            name, detail = "an Iceberg", ""
        else:
            continue
        warnings.append(
            f"{wording.printable(folder)} is {name} table. Its files are read as they are, so they may hold rows "
            f"that were deleted, replaced or never committed. {detail}{_EXPORT}"
        )
    return warnings


def _has_iceberg_metadata(folder: str) -> bool:
    with contextlib.suppress(AccessDenied, PermissionError):  # an unrelated folder above the inputs may be closed
        inside = filesystems.listing(os.path.join(folder, "metadata"))
        return any(path.endswith((".metadata.json", ".metadata.json.gz")) for path in inside)
    return False


def _check_delta(table: str, files: Sequence[str]) -> str:
    """Replays the log, and refuses files that hold deleted rows. Returns a sentence about files that it lacks."""
    checkpoint, commits = _delta_log(table)
    problems: dict[str, str | None] = {}
    for actions in filesystems.of(table).map(_delta_actions, [*checkpoint, *commits]):
        for path, problem in actions:
            problems[_delta_path(table, path)] = problem
    unknown = [path for path in files if path not in problems and path.endswith(".parquet")]
    if checkpoint:  # which lists every current file, and forgets the removed ones after some days
        problems |= dict.fromkeys(unknown, "does not list this file as current")
    if wrong := [path for path in files if problems.get(path)]:
        others = f" The same goes for {wording.count(len(wrong) - 1, 'other file')}." * (len(wrong) > 1)
        raise DataError(
            f"{wording.printable(wrong[0])}: the log of the Delta table {wording.printable(table)} "
            f"{problems[wrong[0]]}, so converting it would store deleted rows.{others} {_EXPORT}"
        )
    return f"Its log does not list {wording.listing(map(os.path.basename, unknown), 3)}. " * bool(unknown)


def _delta_log(table: str) -> tuple[list[str], list[str]]:
    """Returns the parts of the last complete checkpoint, and the commits after it in order."""
    commits: dict[int, str] = {}
    checkpoints: dict[tuple[int, int], list[str]] = {}  # by version and number of parts
    for path in filesystems.listing(f"{table}/_delta_log"):
        if match := _COMMIT.fullmatch(name := os.path.basename(path)):
            commits[int(match[1])] = path
        elif match := _CHECKPOINT.fullmatch(name):
            checkpoints.setdefault((int(match[1]), int(match[2] or 1)), []).append(path)
    last = max((key for key, parts in checkpoints.items() if len(parts) >= key[1]), default=(-1, 0))
    return checkpoints.get(last, []), [commits[version] for version in sorted(commits) if version > last[0]]


def _delta_actions(log_file: str) -> list[tuple[str, str | None]]:
    """Returns each data file's path with its problem. Removals come first, since a commit can add a file back."""
    removed, added = [], []
    try:
        for action in _log_records(log_file):
            if remove := action.get("remove"):
                removed.append((str(remove["path"]), "has removed this file"))
            if add := action.get("add"):
                has_deletions = (vector := add.get("deletionVector")) and vector.get("cardinality") != 0
                added.append((str(add["path"]), "has a deletion vector for this file" if has_deletions else None))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OSError, pa.ArrowException) as error:
        raise DataError(
            wording.printable(f"{log_file}: this Delta log cannot be read ({error}), so deleted rows are unknown. ")
            + _EXPORT
        ) from None
    return [*removed, *added]


def _log_records(path: str, *, is_sidecar: bool = False) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet as pq

    if path.endswith(".json"):
        records = (json.loads(line) for line in filesystems.read(path).splitlines() if line.strip())
    else:
        columns = ["add.path", "add.deletionVector", "remove.path", "sidecar.path"]
        batches = pq.ParquetFile(pa.BufferReader(filesystems.read(path))).iter_batches(columns=columns)
        records = (record for batch in batches for record in batch.to_pylist())
    for record in records:
        if (sidecar := record.get("sidecar")) and not is_sidecar:  # a checkpoint can keep its actions in other files
            name = os.path.basename(urllib.parse.unquote(sidecar["path"]))
            yield from _log_records(f"{os.path.dirname(path)}/_sidecars/{name}", is_sidecar=True)
        yield record


def _delta_path(table: str, uri: str) -> str:
    """The log names a file by a URI, which is absolute or relative to the table."""
    path = re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//[^/]*)?", "", urllib.parse.unquote(uri)))
    return path if "://" in path else os.path.realpath(path) if os.path.isabs(path) else paths.normal(f"{table}/{path}")


def partition_folders(files: Iterable[str]) -> dict[str, str]:
    """Returns each column that Hive partition folders such as `day=1` hold, with the path of one such folder.

    Above the folder that all files share, only those count that follow each other without a gap.
    """
    folders = sorted({path.rpartition("/")[0] for path in files if "=" in path})
    shared = os.path.commonprefix([f"{folder}/" for folder in folders]).rpartition("/")[0]  # noqa: RUF071
    while "=" in os.path.basename(shared):
        shared = os.path.dirname(shared).rstrip("/")
    found: dict[str, str] = {}
    for folder in folders:
        for match in _PARTITION.finditer(folder, len(shared)):
            found.setdefault(urllib.parse.unquote(match[1]), folder[: match.end()])
    return found


def partition_notes(left_out: dict[str, str], remedy: str) -> list[Note]:
    """Returns the note about those of the `partition_folders` whose values are not stored, if there are any."""
    if not left_out:
        return []
    example = wording.quote(os.path.basename(next(iter(left_out.values()))))
    return [
        f"Left out the partition {'columns' if len(left_out) > 1 else 'column'} {wording.listing(left_out)}, whose "
        f"values are only in the names of folders such as {example}. {remedy}"
    ]
