"""Finds the files that a source names, in natural order."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from shardsmith.spec import paths, wording
from shardsmith.spec.errors import DataError, UsageError
from shardsmith.spec.source import Source
from shardsmith.store.publish import MARKER

_LITTER = re.compile(r"\..*|~\$.*|Thumbs\.db|desktop\.ini|__MACOSX|_SUCCESS|_temporary|_(common_)?metadata")


@dataclass(frozen=True)
class Input:
    path: str  # absolute
    split: str | None  # None leaves it to the hash
    size: int
    mtime_ns: int

    def check_unchanged(self) -> None:
        status = os.stat(self.path)
        if (status.st_size, status.st_mtime_ns) != (self.size, self.mtime_ns):
            raise self.changed()

    def changed(self) -> DataError:
        return DataError(f"{shown(self.path)} changed while it was being read. Run again once it is complete.")


def shown(path: str) -> str:
    """Returns a path as its user would have typed it."""
    return wording.printable(path.removeprefix(os.path.join(os.getcwd(), "")))


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    """Sorts `chunk2` before `chunk10`."""
    parts = (re.split(r"([0-9]+)", part) for part in path.split(os.sep))
    return [[int(run) if i % 2 else run for i, run in enumerate(part)] for part in parts], path


def find(source: Source, is_data: Callable[[str], bool], notes: list[str]) -> list[Input]:
    """Returns a source's files. Inside a folder, only those whose names `is_data` accepts."""
    inputs = []
    for entry in source.paths:
        split, pattern = paths.split_prefix(entry)
        pattern = os.path.expanduser(paths.check_local(pattern))
        if split and source.split and split != source.split:
            raise UsageError(f"{wording.quote(entry, 200)} names one split, and its source another: {source.split}.")
        said = len(notes)
        found = [file for match in _matches(pattern) for file in _files_in(match, is_data, notes)]
        if not found:
            hint = notes[-1] if len(notes) > said else "Check the path."
            raise DataError(f"{wording.printable(pattern)}: there are no input files in it. {hint}")
        for path in found:
            status = os.stat(path)
            inputs.append(Input(os.path.abspath(path), split or source.split, status.st_size, status.st_mtime_ns))
    return inputs


def _matches(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [pattern]
    matches = [
        match
        for match in glob.glob(pattern, recursive=True)
        if not _LITTER.fullmatch(os.path.basename(match)) and not _inside_dataset(match)
    ]
    if not matches:
        problem = "no file matches" if glob.has_magic(pattern) else "no such file or folder"
        raise DataError(f"{wording.printable(pattern)}: {problem}. Check the path.")
    return matches


def _inside_dataset(path: str) -> bool:
    return any((parent / MARKER).exists() for parent in Path(path).absolute().parents)


def _files_in(path: str, is_data: Callable[[str], bool], notes: list[str]) -> list[str]:
    if os.path.isfile(path):
        return [path]
    if not os.path.isdir(path):
        raise DataError(f"{wording.printable(path)} is not a regular file. Inputs are read twice, so save it first.")
    files = sorted(_walk(path, frozenset()), key=natural_key)
    wanted = [file for file in files if is_data(file)]
    if not wanted:  # names without an ending, such as part-00000 or day_0
        wanted = [file for file in files if "." not in os.path.basename(file).removesuffix(".gz")]
    if others := sorted(set(files) - set(wanted), key=natural_key):
        names = wording.listing((os.path.relpath(file, path) for file in others), 3)
        notes.append(f"{shown(path)}: passed over {names}. Name such a file, or use a glob, to convert it.")
    return wanted


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, but not in circles, and stays out of datasets: the output may lie among the inputs."""
    if (real := os.path.realpath(folder)) in above or os.path.exists(os.path.join(folder, MARKER)):
        return
    for name in os.listdir(folder):
        if not _LITTER.fullmatch(name):
            path = os.path.join(folder, name)
            yield from _walk(path, above | {real}) if os.path.isdir(path) else [path]
