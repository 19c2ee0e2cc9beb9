"""Recognises folders such as `train/` and `test/`, so that test data never goes into training unnoticed."""

import itertools
import os
import re
from collections.abc import Callable, Iterable

from shardsmith.options import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.sources.files import Input, InputFinder, PathMatch

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(sorted(SPLIT_NAMES))})(?:set|data)?(?![a-z])")


def top_folder(path: str, root: str) -> str:
    """Returns the first folder on the way from `root` to a file, or "" if the file lies directly in `root`."""
    return path[len(root.rstrip("/")) + 1 :].rpartition("/")[0].partition("/")[0]


def _root_of(match: PathMatch) -> str:
    """Returns the folder that was named, the folder above a glob's first wildcard, or a named file's own folder."""
    return match.base or (match.path if match.is_folder else os.path.dirname(match.path))


def of_top_folders(root: str, folders: Iterable[str], way_out: str, notes: list[Note]) -> dict[str, str | None]:
    """Returns the split of each folder in `root` if all of them are named like splits, and otherwise nothing.

    The train folder gets None, so that `--split` can divide it. A single such name among others is no split: CIFAR-100
    has a class "train". `way_out` tells the user how to have none of the folders taken for a split.
    """
    names = sorted(filter(None, folders))
    splits = [name for name in names if name.lower() in SPLIT_NAMES]
    if others := [name for name in names if name not in splits]:
        if len(splits) < 2:
            return {}
        sources = " ".join(f"{name.lower()}={shown(os.path.join(root, name))}" for name in splits)
        raise DataError(
            f"{shown(root)} has folders that look like splits, and also {wording.listing(others, 3)}. "
            f"Give each split as a source of its own, as in {sources}. {way_out}"
        )
    found = {name: None if name.lower() in ("train", "training") else name.lower() for name in splits}
    if any(found.values()):
        notes.append(f"{shown(root)}: each of its folders is a split: {wording.listing(splits)}.")
    return found


def inputs(source: Source, finder: InputFinder, is_data: Callable[[str], bool]) -> list[tuple[Input, str]]:
    """Returns the files that `finder.files` would, each with the folder that its name is relative to.

    A file gets the split that its source names, or else that of its top folder.
    """
    found = [
        (match, finder.choose(match, finder.walk(match.path), is_data) if match.is_folder else [match.path])
        for match in finder.matches(source)
    ]
    folders: dict[str, set[str]] = {}
    for match, paths in found:
        if match.split is None:
            folders.setdefault(root := _root_of(match), set()).update(top_folder(path, root) for path in paths)
    way_out = "If none of them is a split, give each folder as a source of its own, without a split name."
    splits = {root: of_top_folders(root, names, way_out, finder.notes) for root, names in folders.items()}
    result = []
    for match, paths in found:
        root = _root_of(match)
        own = {} if match.split else splits[root]
        for input in Input.of_each(paths, match.split):
            result.append((input._replace(split=own.get(top_folder(input.path, root))) if own else input, root))
    return result


def mixing_notes(unbound: Iterable[str]) -> list[Note]:
    """Takes the paths of the inputs that have no split, and warns about names such as `train_set` and `test_set`."""
    paths = sorted(set(unbound))
    if len(paths) < 2:
        return []
    shared = sum(
        1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(paths[0], paths[-1], strict=False))
    )
    start = paths[0].rfind("/", 0, shared) + 1  # folders above all the inputs say nothing
    examples: dict[str, str] = {}
    for path in paths:
        if word := _SPLIT_WORD.search(path.lower(), start):
            examples.setdefault(word[1].removesuffix("ing"), path.split("/")[word.string.count("/", 0, word.start())])
    is_whole_name = any(os.path.splitext(name.lower())[0] in SPLIT_NAMES for name in examples.values())
    if len(examples) < 2 and ("train" in examples or not is_whole_name):
        return []
    return [
        f"Paths with {wording.listing(examples.values())} look like splits, but they are mixed with the other inputs. "
        "To keep them apart, give each as a source of its own, as in train=PATH test=PATH."
    ]
