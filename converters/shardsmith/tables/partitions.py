"""The columns that Hive folder names such as `day=3/` stand for."""

import glob
import os
import re
import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Literal

from shardsmith.discovery import split_names, table_formats
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import names
from shardsmith.tables.block import ColumnPiece, Partition

_MISSING = ("__HIVE_DEFAULT_PARTITION__", "")
_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)


class PartitionFinder:
    """Reads the partition of a file from its path. The result never depends on which other files there are.

    The folders that count are those below the path that the source names, and the partition folders directly above
    that. So `logs/day=3` has the column `day`, and a folder such as `run=7` further up is not taken for a partition.
    """

    def __init__(self, entries: Iterable[str]) -> None:
        self._roots = set(map(_root, entries))

    def partition(self, path: str, above: Literal["none", "adjacent", "nearest"]) -> Partition:
        """`above` says which folders count above the named path. "nearest" is for a file, and passes over others."""
        if "=" not in path:
            return ()
        root = [each for each in paths.ancestors(path) if each in self._roots][-1:] or [path]
        folders = path.split("/")[:-1]
        start = min(root[0].rstrip("/").count("/") + 1, len(folders))
        while above == "nearest" and root == [path] and start and not _FOLDER.fullmatch(folders[start - 1]):
            start -= 1
        while above != "none" and start and _FOLDER.fullmatch(folders[start - 1]):
            start -= 1
        found: dict[str, str | None] = {}
        for match in filter(None, map(_FOLDER.fullmatch, folders[start:])):
            name, text = (urllib.parse.unquote(part, errors="surrogateescape") for part in match.groups())
            value = None if text in _MISSING else text
            if found.setdefault(clean(name) or "unnamed_0", value) != value:
                raise DataError(
                    f"{shown(path)}: its folders give the column {wording.quote(name)} two values. Rename one of them."
                )
        return tuple(found.items())


def _root(entry: str) -> str:
    """Returns the file or folder that an entry names, or the folder above the first wildcard of a glob."""
    path = paths.expanded(paths.split_prefix(entry)[1])
    if glob.has_magic(path) and not os.path.lexists(path):
        path = path[: re.split(r"[*?[]", path)[0].rfind("/") + 1]
    return paths.absolute(path)


def align(pieces: list[ColumnPiece], known: Sequence[str]) -> list[ColumnPiece]:
    """Gives each partition column the spelling that it has in `known`, or else in the first file or folder."""
    forms = dict.fromkeys((*(piece.names or ()), *dict(piece.partition)) for piece in pieces)
    spellings = {names.loose(name): name for form in reversed([known, *forms]) for name in reversed(form)}
    respelt: dict[Partition, Partition] = {}
    for partition in {piece.partition for piece in pieces}:
        matched = {spellings[names.loose(name)]: value for name, value in partition}
        respelt[partition] = tuple(matched.items()) if len(matched) == len(partition) else partition
    return [piece.replace(partition=respelt[piece.partition]) for piece in pieces]


def without_split(partition: Partition, split: str, split_by: str | None) -> Partition:
    """Leaves out a folder such as `split=train` that names the file's own split. It must not become an input."""
    return tuple(pair for pair in partition if pair[0] == split_by or _split_of("{}={}".format(*pair)) != split)


def _split_of(folder: str) -> str | None:
    name = split_names.read(folder)
    return name.split if name and name.is_plain else None


def only(pieces: list[ColumnPiece], columns: Sequence[str]) -> list[ColumnPiece]:
    """Leaves out the partition columns that are not among these."""
    wanted = set(map(names.loose, columns))
    return [
        piece.replace(partition=tuple(pair for pair in piece.partition if names.loose(pair[0]) in wanted))
        if piece.partition
        else piece
        for piece in pieces
    ]


def left_out(pieces: Sequence[ColumnPiece], columns: Sequence[str], *, is_intended: bool) -> list[Note]:
    """Reports the partition folders whose values are in none of the `columns`."""
    forms = {piece.column_names for piece in pieces}
    stored = {names.loose(name) for each in (*forms, columns) for name in each}
    folders = table_formats.partition_folders(piece.input.path for piece in pieces if not piece.partition)
    lost = {
        name: folder
        for name, folder in folders.items()
        if names.loose(name) not in stored and not _split_of(os.path.basename(folder))
    }
    if is_intended or not lost:
        return table_formats.partition_notes(lost, "To store such a column, use --partitions and --rebuild.")
    cause = (
        f"The values of {wording.listing(lost)} are only in the names of folders such as "
        f"{shown(next(iter(lost.values())))}, which lie above the paths that were given, so they would be lost."
    )
    return [Doubt("partition-folders", cause, "Give the folder above those, or use --no-partitions.")]


def check(pieces: Sequence[ColumnPiece], *, are_required: bool) -> list[str]:
    """Refuses an input that lacks required partitions. Returns a note if some files lie under fewer than others."""
    forms = {frozenset(dict(piece.partition)): piece for piece in reversed(pieces)}
    if not (every := frozenset[str]().union(*forms)) and are_required:
        raise UsageError(
            f"--partitions: {shown(pieces[0].input.path)} is in no folder with a name such as day=3, and neither is "
            "any other input. Check the paths, or leave the option out."
        )
    return [
        f"{shown(piece.input.path)} is in no partition folder for {wording.listing(lacking)}, so its rows have a "
        "missing value there. The same goes for other files at its depth."
        for form, piece in reversed(forms.items())
        if (lacking := sorted(every - form - set(piece.names or ())))
    ]
