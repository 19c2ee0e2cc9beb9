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
    """Finds the input of each row. The rows come in runs, and each run has one path, one name and a count."""

    def __init__(self, paths: Sequence[str], names: pa.Array, counts: Ints) -> None:
        self._paths, self._names, self._counts, self._ends = paths, names, counts, np.cumsum(counts)

    @classmethod
    def of(cls, folder: DatasetFolder, manifest: Manifest, splits: Sequence[str]) -> "RowSources":
        """A split has the rows of its tasks in order, and a task those of its pieces."""
        parts = folder.provenance(manifest)
        inputs = pa.concat_tables(parquet.from_bytes(folder.read(p.inputs), ("path", "split", "hash")) for p in parts)
        tasks = [task for part in parts for task in json.loads(folder.read(part.tasks))]
        found = [list(_converted(tasks, split)) if tasks else _adopted(inputs, manifest, split) for split in splits]
        if [(len(each), sum(each)) for each in found] != [(len(inputs), manifest.split(s).records) for s in splits]:
            raise folder.damaged(manifest.tasks, "its counts do not add up to the records of the splits")
        counts = np.array(found, np.int64)  # [split, piece]
        every = arrays.to_strings(inputs["path"].combine_chunks())
        used = [str(every[piece]) for piece in counts.nonzero()[1].tolist()]
        return cls(used, arrays.from_strings(list(map(SourceNames(manifest.recipe).of, used))), counts[counts > 0])

    @classmethod
    def joined(cls, parts: Sequence["RowSources"]) -> "RowSources":
        """Numbers the rows of several datasets end to end."""
        every, names = [path for part in parts for path in part._paths], pa.concat_arrays([p._names for p in parts])
        return cls(every, names, np.concatenate([part._counts for part in parts]))

    def paths(self, rows: Ints) -> list[str]:
        return [self._paths[run] for run in self._ends.searchsorted(rows, "right")]

    def names(self, rows: Ints) -> pa.Array:
        return self._names.take(arrays.from_ints(self._ends.searchsorted(rows, "right")))


def shown_paths(folder: DatasetFolder, manifest: Manifest, split: str, rows: Ints) -> list[str | None]:
    """Returns the path of each row's input for a message, or None if the version's list of inputs is damaged."""
    try:
        return [paths.shown(path) for path in RowSources.of(folder, manifest, [split]).paths(rows)]
    except DatasetError:
        return [None] * len(rows)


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
