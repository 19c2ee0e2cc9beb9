"""Finds the files that a source names, and tells whether they have changed."""

import contextlib
import functools
import glob
import os
import re
import stat
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import xxhash

from shardsmith.spec import paths, wording
from shardsmith.spec.errors import DataError, UsageError
from shardsmith.spec.paths import is_url
from shardsmith.spec.source import Source
from shardsmith.store import locations, objects
from shardsmith.store.publish import MARKER

S = TypeVar("S", bound=Source)

ABSENT = -1  # the size of an input that a list names and that is not there

_LITTER = re.compile(
    r"\..*|~\$.*|Thumbs\.db|desktop\.ini|__MACOSX|_SUCCESS|_temporary|_(common_)?metadata|@eaDir", re.DOTALL
)


class Input(NamedTuple):
    """A file, or a folder whose files make one whole. The times of a folder are hashes of all theirs."""

    path: str  # absolute
    split: str | None  # None leaves it to the hash
    size: int
    mtime_ns: int = 0
    ctime_ns: int = 0  # which also moves when a file is replaced by one of the same size and age

    @classmethod
    def of(cls, path: str, split: str | None) -> "Input":
        if is_url(path):
            return cls(path, split, *_states([path]))
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{shown(path)} is not a regular file. Inputs are read twice, so save it first.")
        return cls(path, split, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @classmethod
    def of_all(cls, path: str, split: str | None, members: Sequence[str]) -> "Input":
        states = _states(members)
        modified = os.fsencode("\0".join(members)) + (states[::3] + states[1::3]).tobytes()
        hashes = (xxhash.xxh3_64_intdigest(part) >> 1 for part in (modified, states[2::3].tobytes()))
        return cls(path, split, sum(states[::3]), *hashes)

    def check_unchanged(self, members: Sequence[str] | None = None) -> None:
        now = Input.of(self.path, self.split) if members is None else Input.of_all(self.path, self.split, members)
        if (now.size, now.mtime_ns) != (self.size, self.mtime_ns):
            raise self.changed()

    def changed(self) -> DataError:
        return DataError(f"{shown(self.path)} changed while it was being read. Run again once it is complete.")


def _states(members: Sequence[str]) -> "array[int]":
    """Returns the size and both times of each file, end to end."""
    states = array("q")
    if not members or not (is_url(members[0]) or is_url(members[-1])):  # only a matrix and its labels can lie apart
        for status in map(os.stat, members):
            states.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return states
    # An object's time is in seconds, so a fresh one could yet change unseen. This has the next run read it again.
    fresh = time.time_ns() - 5 * 10**9
    for entry in map(locations.required, members, locations.entries(members)):
        states.extend((entry.size, entry.mtime_ns, entry.mtime_ns > fresh))
    return states


class Match(NamedTuple):
    """A file or folder that an entry of a source names."""

    path: str  # absolute
    split: str | None
    base: str | None  # of a glob, the folder above its first wildcard


class Finder:
    def __init__(
        self, notes: list[str], *, may_be_gone: bool = False, spread: Callable[..., Iterable[Input]] = map
    ) -> None:
        """With `may_be_gone`, an entry that leads to nothing is no error. `spread` maps, perhaps in workers."""
        self.notes, self.spread, self._may_be_gone = notes, spread, may_be_gone

    def nothing_in(self, place: str, problem: str) -> None:
        if not self._may_be_gone:
            raise DataError(f"{wording.printable(place)}: {problem}")

    def matches(self, source: Source, entries: Iterable[str] | None = None) -> Iterator[Match]:
        for entry in source.paths if entries is None else entries:
            split, pattern = paths.split_prefix(entry)
            pattern = paths.expanded(pattern)
            if split and source.split and split != source.split:
                raise UsageError(
                    f"{wording.quote(entry, 200)} names one split, and its source another: {source.split}."
                )
            if locations.exists(pattern):
                yield Match(paths.absolute(pattern), split or source.split, None)
                continue
            found = sorted(_without_litter(locations.matches(pattern)), key=natural_key)
            if not found:
                problem = "no file matches" if glob.has_magic(pattern) else "no such file or folder"
                self.nothing_in(pattern, f"{problem}. Check the path.")
            base = paths.absolute(os.path.dirname(re.split(r"[*?[]", pattern)[0]))
            yield from (Match(paths.absolute(path), split or source.split, base) for path in found)

    def files(self, source: Source, is_data: Callable[[str], bool]) -> Iterator[Input]:
        """Yields a source's files. Inside a folder, only those whose names `is_data` accepts."""
        for match in self.matches(source):
            found = [match.path]
            if locations.is_folder(match.path):
                found = self.choose(match, sorted(walk(match.path), key=natural_key), is_data)
            yield from (Input.of(path, match.split) for path in found)

    def choose(self, folder: Match, files: list[str], is_data: Callable[[str], bool]) -> list[str]:
        wanted = [file for file in files if is_data(file)]
        if not wanted:  # names without an ending, such as part-00000 or day_0
            wanted = [file for file in files if "." not in os.path.basename(file).removesuffix(".gz")]
        hint = "Check the path."
        if others := sorted(set(files) - set(wanted), key=natural_key):
            names = wording.listing((os.path.relpath(file, folder.path) for file in others), 3)
            hint = f"{shown(folder.path)}: passed over {names}. Name such a file, or use a glob, to convert it."
            self.notes.append(hint)
        if not wanted and folder.base is None:
            self.nothing_in(shown(folder.path), f"there are no input files in it. {hint}")
        return wanted

    def in_order(self, found: Iterable[tuple[Input, S]]) -> list[tuple[Input, S]]:
        """Returns each input once, in natural order."""
        once: dict[str, tuple[Input, S]] = {}
        for input, source in found:
            real = input.path if is_url(input.path) else os.path.realpath(input.path)
            earlier, spec = once.setdefault(real, (input, source))
            if earlier.split != input.split or (spec is not source and spec != source):
                raise named_twice(input.path)
            if earlier.path != input.path:
                self.notes.append(f"{shown(input.path)} is the same file as {shown(earlier.path)}, and is read once.")
        return sorted(once.values(), key=lambda pair: natural_key(pair[0].path))


def named_twice(path: str) -> UsageError:
    return UsageError(f"{shown(path)} is named twice, with different splits or options. Name it once.")


def shown(path: str) -> str:
    """Returns a path as its user would have typed it."""
    return wording.printable(path.removeprefix(os.path.join(os.getcwd(), "")))


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    """Sorts `chunk2` before `chunk10`."""
    parts = (re.split(r"([0-9]+)", part) for part in path.split(os.sep))
    return [[int(run) if i % 2 else run for i, run in enumerate(part)] for part in parts], path


def _without_litter(matches: list[str]) -> Iterator[str]:
    """Also leaves out what lies in a dataset. One that is itself a match has an empty `listing`."""

    @functools.cache
    def is_in_dataset(folder: str) -> bool:
        above = os.path.dirname(folder)
        with contextlib.suppress(objects.Refused):  # the user may have no right to look above the inputs
            if locations.exists(os.path.join(folder, MARKER)):
                return True
        return above not in (folder, "s3:", "gs:") and is_in_dataset(above)

    for path in matches:
        folder, name = os.path.split(paths.absolute(path))
        if not _LITTER.fullmatch(name) and not is_in_dataset(folder):
            yield path


def listing(folder: str) -> tuple[list[str], list[str]]:
    """Returns the paths of a folder's files and of its folders, without litter. A dataset has neither."""
    if is_url(folder):
        return _sorted_out(locations.listing(folder))
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not _LITTER.fullmatch(entry.name):
                (folders if entry.is_dir() else files).append(entry.path)
            elif entry.name == MARKER:  # the output may lie among the inputs
                return [], []
    return files, folders


def _sorted_out(entries: objects.Listing) -> tuple[list[str], list[str]]:
    names = {os.path.basename(path): path for path in entries}
    kept = [] if MARKER in names else [path for name, path in names.items() if not _LITTER.fullmatch(name)]
    return [p for p in kept if entries[p].kind == "file"], [p for p in kept if entries[p].kind == "folder"]


def levels(top: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yields each folder with its `listing`, whose folders the caller may remove. It follows links, not in circles."""
    waiting: list[tuple[str, frozenset[tuple[int, int]]]] = [(top, frozenset())]
    tree = objects.listings(top, deep=True) if is_url(top) else None
    while waiting:
        folder, above = waiting.pop()
        if tree is not None:
            files, folders = _sorted_out(tree[folder])
            yield folder, files, folders
            waiting += [(inner, above) for inner in sorted(folders, reverse=True)]
            continue
        status = os.stat(folder)
        if (real := (status.st_dev, status.st_ino)) not in above:
            files, folders = listing(folder)
            yield folder, files, folders
            waiting += [(inner, above | {real}) for inner in sorted(folders, reverse=True)]


def walk(top: str) -> list[str]:
    return [file for _, files, _ in levels(top) for file in files]


def tops(members: Sequence[str], size: int) -> Iterator[bytes]:
    """Yields up to `size` bytes of each file."""

    def top(path: str) -> bytes:
        with locations.open(path) as file:
            data: bytes = file.read(min(size, locations.size_of(file)))
        return data

    return locations.each(top, members, members[0] if members else "")


def digest(members: Sequence[str]) -> str:
    """Returns the digest of the contents of some files."""
    return joined(locations.each(digest_of, members, members[0] if members else ""))


def digest_of(path: str) -> bytes:
    return bytes.fromhex(locations.hash_of(path))


def joined(digests: Iterable[bytes]) -> str:
    """Returns what `digest` would, given the XXH3-128 of each file."""
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
