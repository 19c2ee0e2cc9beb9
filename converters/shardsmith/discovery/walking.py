"""Walks folders and expands globs, by the same rules on a disk and in an object store."""

import contextlib
import fnmatch
import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from shardsmith import filesystems
from shardsmith.filesystems.base import AccessDenied, FolderNames
from shardsmith.filesystems.local import is_broken_link
from shardsmith.options import paths
from shardsmith.store.publish import MARKER

FilesAndFolders = tuple[list[str], list[str]]

_SKIPPED_PREFIXES = (".", "~$")
_SKIPPED_NAMES = {
    *("Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir", "lost+found"),
    *("_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_spark_metadata", "_delta_log", "_change_data"),
}
_MARKERS = {MARKER, "_delta_log", ".hoodie", "metadata"}  # the names that `has_marker` can be asked about


class FolderWalker:
    """Lists folders without the files that tools leave behind, and remembers the symbolic links that it meets.

    Every error is raised, so a folder that cannot be read is never taken for an empty one. All paths are absolute.
    """

    def __init__(self) -> None:
        self.links: set[str] = set()
        self.loops: set[str] = set()  # the links that were not followed
        self._unmarked: set[str] = set()  # folders that were listed and hold none of the markers
        self._real_folders: dict[str, str] = {}
        self._prefetched: dict[str, FolderNames] = {}

    def listing(self, folder: str, *, skip_folders: bool = True) -> FilesAndFolders:
        """Returns the paths of a folder's files and subfolders. A dataset has neither, as it may lie among inputs."""
        files, folders, links = self._prefetched.get(folder) or filesystems.of(folder).names(folder)
        if _MARKERS.isdisjoint(files) and _MARKERS.isdisjoint(folders):
            self._unmarked.add(folder)
        elif MARKER in files:
            return [], []
        prefix = os.path.join(folder, "")
        self.links.update(prefix + name for name in links)
        return _kept(prefix, files), _kept(prefix, folders) if skip_folders else [prefix + name for name in folders]

    def levels(self, top: str) -> Iterator[tuple[str, list[str], list[str]]]:
        """Yields each folder at or below `top` with its `listing`. The caller may remove subfolders from that list.

        A link to a folder that contains it is a loop, and is not followed. Any other link is followed once for each
        subfolder of `top`, so that links between folders cannot multiply the work.
        """
        if top not in self._prefetched:
            self._prefetched |= filesystems.of(top).prefetch_names(top)
        followed: set[tuple[str, str]] = set()
        # Each route holds the real places of the links that led to its folder. Those with fewer links go first.
        linked: deque[tuple[str, tuple[str, ...]]] = deque([(top, (self._real_place(top),))])
        while linked:
            start, route = linked.popleft()
            waiting = [(start, self._real_folder(start))]
            while waiting:
                folder, real = waiting.pop()
                self._real_folders[folder] = real
                files, folders = self.listing(folder)
                yield folder, files, folders
                for inner in sorted(folders, reverse=True):
                    place = os.path.join(real, os.path.basename(inner))
                    if inner not in self.links:
                        waiting.append((inner, place))
                    elif (key := (inner[len(top) + 1 :].partition("/")[0], place)) not in followed:
                        followed.add(key)
                        if not self._is_loop(inner, (*route, place)):
                            linked.append((inner, (*route, place)))

    def walk(self, top: str) -> list[str]:
        """Returns all files below a folder."""
        return [file for _, files, _ in self.levels(top) for file in files]

    def glob(self, base: str, pattern: str) -> FilesAndFolders:
        """Returns the files and the folders that a pattern matches below `base`.

        Wildcards skip what `listing` skips. A step names a skipped folder by beginning as it does, as `_temp*` does.
        """
        if not filesystems.is_folder(base):
            filesystems.listing(base)  # which fails if it is the bucket that is missing
            return [], []
        folders = [] if self._is_in_dataset(base) else [base]
        listed: dict[str, FilesAndFolders] = {}  # by `**`, so that the next step need not list them again
        *steps, last = pattern.split("/")
        for step in steps:
            folders = [path for each in dict.fromkeys(folders) for path in self._step(each, step, listed, False)[1]]
        found = [self._step(each, last, listed, True) for each in dict.fromkeys(folders)]
        return [path for each in found for path in each[0]], [path for each in found for path in each[1]]

    def _step(self, parent: str, step: str, listed: dict[str, FilesAndFolders], is_last: bool) -> FilesAndFolders:
        if step == "**":
            below = {folder: (files, folders) for folder, files, folders in self.levels(parent)}
            listed |= below
            if is_last:  # `parent` stands for its subfolders, which would otherwise each be walked again
                return [file for files, _ in below.values() for file in files], [parent]
            return [], list(below)
        if glob.has_magic(step):
            skip = is_last or step[0] not in "._@"
            files, folders = listed[parent] if skip and parent in listed else self.listing(parent, skip_folders=skip)
            fits, start = re.compile(fnmatch.translate(step)).match, len(os.path.join(parent, ""))
            folders = [path for path in folders if fits(path, start)]
            folders = [path for path in folders if path not in self.links or not self._is_loop(path, [parent])]
            return [path for path in files if is_last and fits(path, start)], folders
        if not filesystems.of(parent).is_local:
            self.listing(parent)  # one request that answers both questions below
        path = paths.normal(os.path.join(parent, step))
        if self.has_marker(parent, MARKER) or not (found := filesystems.entry(path)):
            return [], []
        self.add(path)
        return ([], [path]) if found.kind == "folder" else ([path], [])

    def add(self, path: str) -> None:
        """Takes note of a path that did not come from a listing."""
        if os.path.islink(path):
            self.links.add(path)

    def broken_links(self, is_relevant: Callable[[str], bool]) -> list[str]:
        """Returns the links met so far that lead to nothing. Listings show them as files, but they may be folders."""
        links = (link for link in self.links if is_relevant(link) and _kept("", [os.path.basename(link)]))
        return sorted(filter(is_broken_link, links))

    def has_marker(self, folder: str, name: str) -> bool:
        """Whether a folder holds one of the names that mark a dataset or a table format."""
        with contextlib.suppress(AccessDenied, PermissionError):  # the user may not look above the inputs
            return folder not in self._unmarked and filesystems.exists(os.path.join(folder, name))
        return False

    def _is_in_dataset(self, folder: str) -> bool:
        return any(self.has_marker(each, MARKER) for each in paths.ancestors(folder))

    def _is_loop(self, link: str, route: Sequence[str]) -> bool:
        target = os.path.join(self._real_folder(link), "")
        if is_loop := any(place.startswith(target) for place in (*route, self._real_place(link))):
            self.loops.add(link)
        return is_loop

    def real(self, path: str) -> str:
        """Does what `os.path.realpath` does for a path that was listed or added, mostly without a system call."""
        if path not in self.links:
            return self._real_place(path)
        target = self._real_place(os.path.join(os.path.dirname(path), os.readlink(path)))
        return os.path.realpath(target) if target.endswith((".", "/")) or os.path.islink(target) else target

    def _real_place(self, path: str) -> str:
        """Resolves the links above a path, but not the path itself."""
        folder, _, name = path.rpartition("/")
        real = self._real_folders.get(folder) or self._real_folder(folder)
        return path if real == folder else os.path.join(real, name)

    def _real_folder(self, folder: str) -> str:
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder) if folder.startswith("/") else folder
        return self._real_folders[folder]


def _kept(prefix: str, names: list[str]) -> list[str]:
    return [prefix + name for name in names if name not in _SKIPPED_NAMES and not name.startswith(_SKIPPED_PREFIXES)]
