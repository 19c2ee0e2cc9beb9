"""Tells which files make one app."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from shardsmith import filesystems
from shardsmith.discovery.files import Input
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.discovery.walking import FolderWalker
from shardsmith.filesystems.local import broken_link
from shardsmith.options import paths
from shardsmith.options.errors import DataError
from shardsmith.parsing import text
from shardsmith.sources.smali import apk, dex

_CODE_FOLDER = re.compile(r"smali(_.+)?")
_CLASS = re.compile(rb"\.class [a-z ]*L([^\s;]+);")
_HASH_NAME = re.compile(r"([a-z]+_)?[0-9a-f]{32,}", re.IGNORECASE)  # as collections of malware name their files
_APP_ENDINGS = (".apk", ".dex", ".xapk", ".apks", ".apkm", ".aab")  # bundles are apps too, and so are rejected
_OTHER_ENDINGS = (".xml", ".png", ".jpg", ".webp", ".yml", ".json", ".csv", ".md", ".txt", ".so")  # not worth opening

_CLOCK_MARGIN_NS = 3 * 10**9  # some file systems round their times to two seconds


class AppListing(NamedTuple):
    """The names in a local app's folder, kept so that the worker that reads the app need not list it again."""

    files: str  # each relative to the app and beginning with a slash, separated by zeros
    folders: str  # in the same form
    listed_ns: int

    @classmethod
    def of(cls, app: str, files: list[str], folders: list[str], listed_ns: int) -> "AppListing":
        files_below, folders_below = ("\0".join([path[len(app) :] for path in each]) for each in (files, folders))
        return cls(files_below, folders_below, listed_ns)

    @property
    def size(self) -> int:
        return len(self.files) + len(self.folders)

    def members(self, app: str) -> list[str]:
        """Returns the app's files. They are listed again if any folder has changed since shortly before."""
        with contextlib.suppress(OSError):
            changed_ns = max(os.stat(app + folder).st_ctime_ns for folder in self.folders.split("\0"))
            if self.files and changed_ns < self.listed_ns - _CLOCK_MARGIN_NS:
                return [app + name for name in self.files.split("\0")]
        return members(app)


def is_smali(path: str) -> bool:
    return path.endswith(".smali") or (".smali" in path.lower() and text.ending(path) == ".smali")


def is_compiled(path: str) -> bool:
    """Whether a file is to be read as an APK or a dex file, which includes one whose start is damaged."""
    if is_smali(path) or text.ending(path) in _APP_ENDINGS:
        return not is_smali(path)
    with filesystems.open(path) as file:
        head = file.read(4096)
    name = os.path.basename(path)
    if head.startswith(apk.MAGIC):
        return "." not in name or not apk.has_no_code(path)
    return bool(dex.MAGIC.match(head) or (_HASH_NAME.fullmatch(name) and b".class " not in head))


def has_app_name(path: str) -> bool:
    """Whether a file's name alone shows that it is meant to be an APK or a dex file."""
    return text.ending(path) in _APP_ENDINGS or bool(_HASH_NAME.fullmatch(os.path.basename(path)))


def is_app_file(path: str) -> bool:
    """Whether a file that is not smali is a whole app. It is opened only if its name does not tell."""
    may_be_package = os.path.basename(path).count(".") > 1  # such as org.example.json
    if has_app_name(path) or (path.endswith(_OTHER_ENDINGS) and not may_be_package):
        return has_app_name(path)
    found = filesystems.entry(path)
    return found is not None and found.kind == "file" and is_compiled(path)


def decompiled_paths(path: str) -> list[str]:
    """Returns where tools put the smali of an APK or a dex file."""
    stem, ending = os.path.splitext(path)
    ends = ("", ".out", ".smali") if ending.lower() in (".apk", ".dex") else ()
    return [f"{path}.out", *(stem + end for end in ends)]


def members(app: str) -> list[str]:
    """Returns an app's files: `smali` before `smali_classes2` before `smali_classes10`, each sorted by path.

    A folder without smali gives its dex files.
    """
    return _files_and_folders(app)[0] if filesystems.is_folder(app) else [app]


def describe(split: str | None, max_bytes: int, app: str) -> tuple[Input, AppListing | None]:
    """Returns an app as an input, with its listing if that takes no more than `max_bytes`."""
    if not filesystems.is_folder(app):
        return Input.of(app, split), None
    listed_ns = time.time_ns()
    files, folders = _files_and_folders(app)
    listing = AppListing.of(app, files, folders, listed_ns)
    return Input.of_all(app, split, files), listing if listing.size <= max_bytes else None


def _files_and_folders(app: str) -> tuple[list[str], list[str]]:
    walker = FolderWalker()
    top_files, top_folders = walker.listing(app)
    tops = natural_sorted(_code_folders(top_folders)) or [app]
    files, folders = [], [app]
    for top in tops:
        levels = list(walker.levels(top))
        files += sorted([path for _, inside, _ in levels for path in inside if is_smali(path)])
        folders += [folder for folder, _, _ in levels]

    def may_hold_code(link: str) -> bool:
        folder, name = os.path.split(link)
        return "." not in name and (folder != app or tops == [app] or bool(_code_folders([link])))

    if broken := walker.broken_links(may_hold_code):  # the app would be stored without a part of its code
        raise broken_link(broken[0])
    return files or _dex_files(top_files), folders


def _dex_files(files: list[str]) -> list[str]:
    return apk.in_order(
        path for path in files if path.endswith(".dex") and apk.DEX_NAME.fullmatch(os.path.basename(path))
    )


def _code_folders(folders: list[str]) -> list[str]:
    return [folder for folder in folders if _CODE_FOLDER.fullmatch(os.path.basename(folder))]


def find(top: str, root_of: Callable[[str], str], walker: FolderWalker) -> tuple[list[str], list[str]]:
    """Returns the folders and the combined files of smali below `top`, and the files that belong to none of them.

    Class folders lie directly in `root_of(file)`.
    """
    apps: dict[str, None] = {}
    combined: list[str] = []
    others: list[str] = []

    def is_taken(path: str) -> bool:
        while len(path) >= len(top) and path not in apps and path != os.sep:
            path = os.path.dirname(path)
        return path in apps

    for folder, inside, folders in walker.levels(top):
        own = sorted(path for path in inside if is_smali(path) or (path.endswith(".txt") and _classes(path)))
        if _code_folders(folders) or os.path.join(folder, "apktool.yml") in inside:
            apps[folder] = None
        elif own and not is_taken(folder) and (app := _app_around(own[0], top, root_of(own[0]))):
            apps[app] = None
        if is_taken(folder):
            folders.clear()
        combined += own
        others += set(inside) - set(own)
    found = [path for path in (*apps, *combined) if path == top or not is_taken(os.path.dirname(path))]
    return found, [path for path in others if not is_taken(path)]


def gather_compiled(files: list[str], is_class: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """Returns the APK files, dex files and unzipped APKs among some files, and the files that belong to none of them.

    A folder with a `classes.dex` is an unzipped APK, unless it `is_class` or has other apps beside its dex files.
    """
    are_apps = filesystems.of(files[0]).map(is_app_file, files) if files else ()
    by_folder: dict[str, list[str]] = {}
    for path in itertools.compress(files, are_apps):
        by_folder.setdefault(os.path.dirname(path), []).append(path)
    known = set(files)
    unzipped = {
        folder
        for folder, own in by_folder.items()
        if f"{folder}/classes.dex" in known
        and len(_dex_files(own)) == len(own)
        and (f"{folder}/AndroidManifest.xml" in known or not is_class(folder))
    }
    found = {*unzipped, *itertools.chain.from_iterable(by_folder.values())}
    outside = [
        path for path in sorted({*files, *unzipped}) if unzipped.isdisjoint(paths.ancestors(os.path.dirname(path)))
    ]
    return [path for path in outside if path in found], [path for path in outside if path not in found]


def _classes(path: str) -> list[str]:
    """Returns the names of the first two classes that a file declares."""
    try:
        found = _CLASS.finditer(text.raw_head(path, 1 << 20))
        return [os.fsdecode(match[1]) for match in itertools.islice(found, 2)]
    except DataError:
        return []


def _app_around(path: str, top: str, root: str) -> str | None:
    """Returns the folder that baksmali wrote a file into, or None for a file that is a whole app."""
    if len(classes := _classes(path)) > 1:
        return None
    package = os.path.dirname(classes[0]) if classes else ""
    folder = os.path.dirname(path)
    if package and folder.endswith(os.sep + package) and len(folder) - len(package) > len(top):
        return folder[: -len(package) - 1]
    steps = os.path.relpath(folder, root).split(os.sep)
    return max(top, os.path.join(root, *steps[:2]), key=len) if len(steps) > 1 else None
