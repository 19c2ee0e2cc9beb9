"""The meta feature `source` of a dataset that does not store it. It follows from the list of inputs."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.text import Text
from shardsmith.kernels import arrays
from shardsmith.options import paths
from shardsmith.options.errors import DatasetError
from shardsmith.store import parquet
from shardsmith.store.blocks import Ints
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import SOURCE, Manifest

UNSTORED_SOURCE = Text(name=SOURCE, role="meta")
EARLIER_STATE = re.compile(r" \(version ([0-9]+)\)$")  # ends the path under which replaced records are kept
_BEFORE_WILDCARD = re.compile(r"(?:\[[*?[]\]|[^*?[])*")  # a wildcard in brackets is escaped


class SourceNames:
    """Names an input as the kinds that store `source` do: by its path below the folder or glob that has it."""

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        """`recipe` is as a manifest has it."""
        self._files, self._folders = set[str](), set[str]()
        for source in recipe["sources"]:
            for entry in source.get("paths", ()):
                path = re.sub(r"^[^/=]+=", "", entry)  # without its split
                fixed = _BEFORE_WILDCARD.findall(path)[0]
                self._files.add(path)
                self._folders.add(path)
                if fixed != path:
                    self._folders.add(re.sub(r"\[(.)\]", r"\1", os.path.dirname(fixed)))

    def of(self, path: str) -> str:
        path = EARLIER_STATE.sub("", path)
        if "/" in path and path not in self._files:
            for folder in paths.ancestors(os.path.dirname(path)):
                if folder in self._folders:
                    return path[len(folder.rstrip("/")) + 1 :]
        return os.path.basename(path)


class RowSources:
    """Finds the input of each row of some splits. A split has its tasks' rows in order, and a task its pieces'."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest, splits: Sequence[str]) -> None:
        parts = [
            (parquet.from_bytes(folder.read(files.inputs), ("path", "split", "hash")), folder.read(files.tasks))
            for files in folder.provenance(manifest)
        ]
        inputs = pa.concat_tables([table for table, _ in parts])
        tasks = [task for _, data in parts for task in json.loads(data)]
        found = [_converted(tasks, split) if tasks else _adopted(inputs, manifest, split) for split in splits]
        counts = [list(each) for each in found]
        if [(len(each), sum(each)) for each in counts] != [(len(inputs), manifest.split(s).records) for s in splits]:
            raise folder.damaged(manifest.tasks, "its counts do not add up to the records of the splits")
        self.paths = [str(path) for path in arrays.to_strings(inputs["path"].combine_chunks())]
        self._names = arrays.from_strings(list(map(SourceNames(manifest.recipe).of, self.paths)))
        self._ends = np.cumsum(counts)

    def places(self, rows: Ints) -> Ints:
        """Returns the place in `paths` of each row's input."""
        places: Ints = self._ends.searchsorted(rows, "right") % len(self.paths)
        return places

    def names(self, rows: Ints) -> pa.Array:
        return self._names.take(arrays.from_ints(self.places(rows)))


def shown_paths(folder: DatasetFolder, manifest: Manifest, split: str, rows: Ints) -> list[str | None]:
    """Returns the path of each row's input for a message, or None if the version's list of inputs is damaged."""
    try:
        sources = RowSources(folder, manifest, [split])
    except DatasetError:
        return [None] * len(rows)
    return [paths.shown(sources.paths[place]) for place in sources.places(rows)]


def _converted(tasks: Sequence[Mapping[str, Any]], split: str) -> Iterator[int]:
    """Yields how many records each piece of input has given a split."""
    for task in tasks:
        output = task.get("outputs", {}).get(split)
        yield from output["records"] if output else [0] * len(task["skipped"])


def _adopted(inputs: pa.Table, manifest: Manifest, split: str) -> list[int]:
    """An adopted file has no task. Its row has the hash of its first shard."""
    rows = list(zip(inputs["split"].to_pylist(), inputs["hash"].to_pylist(), strict=True))
    waiting = [place for place, (name, hash_) in enumerate(rows) if name == split and hash_][::-1]
    counts, current = [0] * len(rows), 0
    for shard in manifest.split(split).shards:
        if waiting and rows[waiting[-1]][1] == shard.hash:
            current = waiting.pop()
        counts[current] += shard.records
    return counts
