"""Recognises folders whose data files alone do not give the right rows: Delta Lake, Iceberg, Hudi and Hive."""

import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterable, Sequence

from shardsmith import filesystems
from shardsmith.discovery.walking import FolderWalker
from shardsmith.filesystems.base import AccessDenied
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.notes import Doubt, Note

_PARTITION = re.compile(r"/([^/=]+)=[^/]*")


def check_table_formats(files: Sequence[str], walker: FolderWalker) -> list[Doubt]:
    """Returns a doubt for each table that holds some of these real paths. Only its own library knows its rows."""
    folders: set[str] = set()
    for parent in {path.rpartition("/")[0] for path in files}:
        for folder in paths.ancestors(parent or "/"):
            if folder in folders:
                break
            folders.add(folder)
    found = []
    for folder in sorted(folders):
        if walker.has_marker(folder, "_delta_log"):
            name, rows = "a Delta", "deltalake.DeltaTable(PATH).to_pyarrow_dataset().scanner().to_reader()"
        elif walker.has_marker(folder, ".hoodie"):
            name, rows = "a Hudi", "hudi.HudiTable(PATH).read_stream()"
        elif walker.has_marker(folder, "metadata") and _has_iceberg_metadata(folder):
            name, rows = (
                "an Iceberg",
                "pyiceberg.catalog.load_catalog().load_table(NAME).scan().to_arrow_batch_reader()",
            )
        else:
            continue
        cause = f"{folder} is {name} table, whose files can hold rows that were deleted, replaced or never committed."
        fix = f"In Python, stream its current rows with shardsmith.convert(shardsmith.Table({rows}), OUT)."
        found.append(Doubt("table-format", wording.printable(cause), fix))
    return found


def _has_iceberg_metadata(folder: str) -> bool:
    with contextlib.suppress(AccessDenied, PermissionError):  # an unrelated folder above the inputs may be closed
        inside = filesystems.listing(os.path.join(folder, "metadata"))
        return any(path.endswith((".metadata.json", ".metadata.json.gz")) for path in inside)
    return False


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
