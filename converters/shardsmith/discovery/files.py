"""Finds the files that a source names, and tells whether they have changed."""

import functools
import glob
import itertools
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import xxhash

from shardsmith import filesystems
from shardsmith.discovery import skipped_inputs
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.discovery.split_folders import SplitAssignment, SplitContext, SplitRule
from shardsmith.discovery.split_names import TRAIN
from shardsmith.discovery.table_formats import check_table_formats
from shardsmith.discovery.walking import FolderWalker
from shardsmith.filesystems.local import broken_link, is_broken_link
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.parsing import known_formats

S = TypeVar("S", bound=Source)

ABSENT = -1  # the size of an input that a list names and that is not there


class Input(NamedTuple):
    """A file, or a folder whose files make one whole. A folder's times are hashes of its files' times."""

    path: str  # absolute
    split: str | None  # None leaves it to the hash
    size: int
    mtime_ns: int = 0
    ctime_ns: int = 0  # which also moves when a file is replaced by one of the same size and age

    @classmethod
    def of(cls, path: str, split: str | None) -> "Input":
        return cls(path, split, *next(filesystems.of(path).states([path])))

    @classmethod
    def of_each(cls, paths: Sequence[str], split: str | None) -> list["Input"]:
        """Does what `of` does for files in one file system, in half the time."""
        states = filesystems.of(paths[0]).states(paths) if paths else ()
        return [tuple.__new__(cls, (path, split, *state)) for path, state in zip(paths, states, strict=True)]

    @classmethod
    def of_all(cls, path: str, split: str | None, members: Sequence[str]) -> "Input":
        groups = (system.states(list(own)) for system, own in itertools.groupby(members, filesystems.of))
        states = array("q", itertools.chain.from_iterable(itertools.chain.from_iterable(groups)))
        modified = os.fsencode("\0".join(members)) + (states[::3] + states[1::3]).tobytes()
        hashes = (xxhash.xxh3_64_intdigest(part) >> 1 for part in (modified, states[2::3].tobytes()))
        return cls(path, split, sum(states[::3]), *hashes)

    def check_unchanged(self, members: Sequence[str] | None = None) -> None:
        now = Input.of(self.path, self.split) if members is None else Input.of_all(self.path, self.split, members)
        if (now.size, now.mtime_ns) != (self.size, self.mtime_ns):
            raise self.changed()

    def changed(self) -> DataError:
        return DataError(f"{shown(self.path)} changed while it was being read. Run again once it is complete.")


class PathMatch(NamedTuple):
    """A file or folder that an entry of a source names."""

    path: str  # absolute
    split: str | None
    base: str | None  # of a glob, the folder above its first wildcard

    is_folder: bool

    @property
    def root(self) -> str:
        """The folder that was named, the folder above a glob's first wildcard, or a named file's own folder."""
        return self.base or (self.path if self.is_folder else os.path.dirname(self.path))


class InputFinder(FolderWalker):
    """Turns the paths, folders and globs of sources into inputs, and makes sure that each is read once."""

    def __init__(
        self,
        notes: list[Note],
        *,
        may_be_gone: bool = False,
        spread: Callable[..., Iterable[Any]] = map,
        splits: SplitContext | None = None,
    ) -> None:
        """With `may_be_gone`, an entry that leads to nothing is no error. `spread` is a parallel `map`."""
        super().__init__()
        self.notes, self.spread, self._may_be_gone = notes, spread, may_be_gone
        self._made_of_links: dict[str, str] = {}  # what each folder of linked files stands for
        self.split_context = splits or SplitContext()
        self._roots: set[str] = set()  # of the sources that name no split, or train
        self._repeated: list[tuple[str, str]] = []

    def nothing_in(self, place: str, problem: str, skipped: Iterable[str] = ()) -> None:
        """Raises for an entry without inputs. One of the `skipped` files may be the data, in another format."""
        if not self._may_be_gone:
            known = known_formats.first_by_name(skipped)
            raise DataError(f"{wording.printable(place)}: {problem}" + (f" {known.error()}" if known else ""))

    @property
    def has_old_rules(self) -> bool:
        """Whether the dataset was first written before format 3, when folders gave fewer formats."""
        earlier = self.split_context.earlier
        return bool(earlier and earlier.has_old_rules())

    def matches(self, source: Source, entries: Iterable[str] | None = None) -> Iterator[PathMatch]:
        """Yields what each entry names, by default each of the source's paths. A glob's matches are in order."""
        for match in self._matches(source, source.paths if entries is None else entries):
            if entries is None and match.split in (None, TRAIN):
                self._roots.add(match.root)
            yield match

    def _matches(self, source: Source, entries: Iterable[str]) -> Iterator[PathMatch]:
        for entry in entries:
            split, pattern = paths.split_prefix(entry)
            pattern = paths.expanded(pattern)
            if split and source.split and split != source.split:
                raise UsageError(
                    f"{wording.quote(entry, 200)} names the split {split}, but its source has the split "
                    f"{source.split}. Give the split in only one of the two places."
                )
            split = split or source.split
            if named := filesystems.entry(pattern):
                self.add(path := paths.absolute(pattern))
                yield PathMatch(path, split, None, named.kind == "folder")
            elif is_broken_link(pattern) and not self._may_be_gone:
                raise broken_link(pattern)
            elif not glob.has_magic(pattern):
                filesystems.listing(pattern)  # which fails if it is the bucket that is missing
                self.nothing_in(pattern, "no such file or folder. Check the path.")
            else:
                start = re.split(r"[*?[]", pattern)[0].rfind("/") + 1
                files, folders = self.glob(base := paths.absolute(pattern[:start]), pattern[start:])
                if not files and not folders:
                    self.nothing_in(pattern, "no file matches. Check the path.")
                are_folders = set(folders)
                for path in natural_sorted(files + folders):
                    yield PathMatch(path, split, base, path in are_folders)

    def files(self, source: Source, is_data: Callable[[str], bool]) -> Iterator[Input]:
        """Yields a source's files. Inside a folder, only those whose names `is_data` accepts."""
        for match in self.matches(source):
            yield from self.files_of(match, is_data)

    def files_of(self, match: PathMatch, is_data: Callable[[str], bool]) -> list[Input]:
        paths = self.choose(match, self.walk(match.path), is_data) if match.is_folder else [match.path]
        return Input.of_each(paths, match.split)

    def named_splits(
        self, found: Sequence[tuple[Input, S]], *, are_samples: bool, skips_loose_files: bool
    ) -> SplitAssignment:
        """Returns the files and folders that are splits by their names, among the inputs that have no split."""
        context = self.split_context
        has_train = context.has_train_in_memory or any(input.split == TRAIN for input, _ in found)
        rule = SplitRule(self._roots, context, self.notes, has_train, are_samples, skips_loose_files)
        return rule.assign([input.path for input, _ in found if not input.split])

    def with_named_splits(self, found: list[tuple[Input, S]], *, are_samples: bool = False) -> list[tuple[Input, S]]:
        """Gives the inputs the splits that their names say, and leaves out a competition's example of predictions."""
        assigned = self.named_splits(found, are_samples=are_samples, skips_loose_files=False)
        if assigned.skipped:
            names = wording.listing(map(shown, assigned.skipped), 3)
            self.notes.append(f"Skipped {names} beside the splits, as an example of predictions.")
        for link, kept in self._repeated:
            one, other = assigned.at(link), assigned.at(kept)
            if one and other and one.split != other.split:
                raise named_twice(Input(kept, other.split, 0), Input(link, one.split, 0))
        return with_splits(found, assigned)

    def choose(self, folder: PathMatch, files: list[str], is_data: Callable[[str], bool]) -> list[str]:
        """Returns the data files among those of a folder, in natural order, and adds a note about the others."""
        wanted = [file for file in files if is_data(file)]
        if not wanted:  # names without an extension, such as part-00000 or day_0
            wanted = [file for file in files if "." not in os.path.basename(file).removesuffix(".gz")]
        hint = "Check the path."
        if len(wanted) < len(files):
            others = natural_sorted(set(files).difference(wanted))
            names = wording.listing((file[len(folder.path) :].lstrip("/") for file in others), 3)
            hint = (
                f"Skipped {wording.count(len(others), 'file')} in {shown(folder.path)} because of the file extension: "
                f"{names}. To convert such a file, give its path or a glob."
            )
            self.notes += [hint, *skipped_inputs.of_same_series(wanted, others)]
        if not wanted and folder.base is None:
            self.nothing_in(shown(folder.path), f"there are no input files in it. {hint}", files)
        return natural_sorted(wanted)

    def folder_input(self, folder: str, split: str | None, members: Callable[[list[str]], list[str]]) -> Input:
        """Returns a folder as one input. `members` picks the files that make it up from those in a folder."""
        own = members(self.listing(folder)[0])
        if own and own[0] in self.links:
            targets = [*map(self.real, own)]
            is_whole = members(self.listing(home := os.path.dirname(targets[0]))[0]) == targets
            self._made_of_links[folder] = home if is_whole else "\0".join(targets)
        return Input.of_all(folder, split, own)

    def checked(self, found: Sequence[str]) -> list[str]:
        """Returns the real paths of all that was found, and adds the notes about links and table formats."""
        real = [*map(self.real, found)]
        self.notes += check_table_formats(real, self)
        if self.loops:
            loops = wording.listing(map(shown, sorted(self.loops)), 3)
            self.notes.append(f"Did not follow links that lead back to a folder above them: {loops}.")
        if self.links:
            inputs = set(found)

            def is_unchecked(link: str) -> bool:  # inputs and their files have been checked already
                folder, _, name = link.rpartition("/")
                return link not in inputs and not (folder in inputs and "." in name)

            if broken := self.broken_links(is_unchecked):
                self.notes.append(skipped_inputs.about_broken_links(broken, inputs))
        return real

    def repeats(self, found: Sequence[str]) -> list[list[int]]:
        """Returns the places of each group of paths that lead to one input, the path with the fewest links first."""
        real = self.checked(found)
        if self._made_of_links:
            real = [*map(self._made_of_links.get, found, real)]
        if len(set(real)) == len(real):
            return []
        firsts: dict[str, int] = {}
        groups: dict[int, list[int]] = {}
        for place, path in enumerate(real):
            if (first := firsts.setdefault(path, place)) != place:
                groups.setdefault(first, [first]).append(place)
        links_above = functools.cache(lambda folder: sum(map(os.path.islink, paths.ancestors(folder))))

        def links(place: int) -> int:
            path = found[place]
            return links_above(os.path.dirname(path)) + (path in self.links) + (path in self._made_of_links)

        return [sorted(group, key=links) for group in groups.values()]

    def note_repeats(self, repeated: Sequence[tuple[str, str]]) -> None:
        """Takes the paths that were left out, each with the path that is read in its place."""
        self._repeated += repeated
        if repeated:
            link, kept = map(shown, min(repeated))
            others = (
                f" The same goes for {wording.count(len(repeated) - 1, 'other path')}." if len(repeated) > 1 else ""
            )
            self.notes.append(f"{link} is the same file as {kept}, and is read once.{others}")

    def in_order(self, found: Iterable[tuple[Input, S]]) -> list[tuple[Input, S]]:
        """Returns each input once, in natural order."""
        pairs = list(found)
        dropped: dict[int, tuple[str, str]] = {}
        for first, *others in self.repeats([input.path for input, _ in pairs]):
            kept, kept_source = pairs[first]
            for place in others:
                input, source = pairs[place]
                if input.split != kept.split or (source is not kept_source and source != kept_source):
                    raise named_twice(kept, input)
                dropped[place] = input.path, kept.path
        self.note_repeats(list({(path, kept) for path, kept in dropped.values() if path != kept}))
        return natural_sorted((pair for i, pair in enumerate(pairs) if i not in dropped), lambda pair: pair[0].path)


def with_splits(found: list[tuple[Input, S]], assigned: SplitAssignment) -> list[tuple[Input, S]]:
    held_out, skipped = assigned.held_out(), set(assigned.skipped)
    if not held_out and not skipped:
        return found
    return [
        (Input(input.path, held_out[input.path], *input[2:]) if input.path in held_out else input, source)
        for input, source in found
        if input.path not in skipped
    ]


def named_twice(first: Input, second: Input) -> UsageError:
    """Returns the error for two routes to one input that differ in their splits or in their sources' options."""
    also = f", also as {shown(second.path)}" if first.path != second.path else ""
    splits = " and ".join(wording.quote(each.split) if each.split else "none" for each in (first, second))
    difference = f"splits ({splits})" if first.split != second.split else "options"
    return UsageError(f"{shown(first.path)} is named twice{also}, with different {difference}. Name it once.")


def read_heads(members: Sequence[str], size: int) -> Iterator[bytes]:
    """Yields up to `size` bytes of each file."""

    def head(path: str) -> bytes:
        with filesystems.open(path) as file:
            return bytes(file.read(min(size, file.size)))

    return filesystems.of(members[0] if members else "").map(head, members)


def digest(members: Sequence[str]) -> str:
    """Returns the digest of the contents of some files."""
    return combine_digests(filesystems.of(members[0] if members else "").map(digest_of, members))


def digest_of(path: str) -> bytes:
    return bytes.fromhex(filesystems.hash_of(path))


def combine_digests(digests: Iterable[bytes]) -> str:
    """Returns what `digest` would, given the XXH3-128 of each file."""
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
