"""Reads the paths in a YOLO dataset's YAML file, which has often been written on another machine."""

import os
from typing import NamedTuple, Self

from shardsmith import filesystems
from shardsmith.options.encodings import Encodings
from shardsmith.options.paths import normal
from shardsmith.schema import class_file


class YoloDataset(NamedTuple):
    """The top folder of a dataset, and the folders or lists that make up its splits."""

    path: str
    root: str
    entries: list[tuple[str, list[str]]]  # a split, and the existing paths that the entry can mean, the likeliest first

    @classmethod
    def read(cls, path: str, encodings: Encodings) -> Self:
        """The root is the file's own folder, unless more of the entries is found below its `path`."""
        document, folder = class_file.yaml_entries(path, encodings), os.path.dirname(path)
        written: list[tuple[str, str]] = []
        for split in ("train", "val", "valid", "validation", "test"):
            given = document.get(split)
            written += [(split, str(each)) for each in (given if isinstance(given, list) else [given]) if each]
        roots = (folder, *_places(folder, str(document.get("path", ""))))
        found = (cls(path, root, [(split, _places(root, entry)) for split, entry in written]) for root in roots)
        return max(found, key=lambda each: sum(len(own[0]) - len(each.root) for _, own in each.entries if own))


def _places(folder: str, entry: str) -> list[str]:
    """Tries the entry as it is written, and then without ever more of its first folders."""
    parts = entry.replace("\\", "/").rstrip("/").split("/")
    tried = (normal(os.path.join(folder, "/".join(parts[first:]))) for first in range(len(parts)))
    return [path for path in tried if filesystems.entry(path)]
