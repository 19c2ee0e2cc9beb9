"""Remembers in which version each row entered its split, so that `since` needs no earlier version.

A row gets a serial number when it enters a split, and keeps it for as long as it stays there. The high bits of that
number are the version. A version stores the numbers of its rows, in their order, as runs of consecutive ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shardsmith.kernels import arrays
from shardsmith.options.errors import DatasetError, OptionError
from shardsmith.store import parquet
from shardsmith.store.blocks import Ints
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Arrivals, File, Manifest
from shardsmith.store.staging import Staging

NEW = -1  # in place of the earlier row that a run begins with
_VERSION_SHIFT = 40


class Runs(NamedTuple):
    """Runs of consecutive numbers."""

    firsts: Ints
    counts: Ints

    def cut(self, bounds: Ints) -> tuple["Runs", Ints]:
        """Cuts the runs at some ascending numbers. Also returns how many of those are at or before each part."""
        ends = self.firsts + self.counts
        lowest = bounds.searchsorted(self.firsts, "right")
        parts = bounds.searchsorted(ends - 1, "right") - lowest + 1
        places = arrays.joined_ranges(lowest, parts)
        padded = np.concatenate([[0], bounds, [np.iinfo(np.int64).max]])
        firsts = np.maximum(self.firsts.repeat(parts), padded[places])
        return Runs(firsts, np.minimum(ends.repeat(parts), padded[places + 1]) - firsts), places

    def joined(self) -> "Runs":
        """Joins each run that continues the one before it to that one."""
        firsts, counts = self.firsts[self.counts > 0], self.counts[self.counts > 0]
        kept = np.flatnonzero(firsts != np.append(-2, (firsts + counts)[:-1]))
        return Runs(firsts[kept], np.add.reduceat(counts, kept))


_NO_RUNS = Runs(np.zeros(0, np.int64), np.zeros(0, np.int64))


def _read(folder: DatasetFolder, file: File) -> dict[str, Runs]:
    table = parquet.from_bytes(folder.read(file))
    columns = {name: arrays.values(table[name][0].values, np.int64) for name in table.column_names}
    splits = [name.removesuffix("/first") for name in columns if name.endswith("/first")]
    return {split: Runs(columns[f"{split}/first"], columns[f"{split}/rows"]) for split in splits}


def serial_numbers(folder: DatasetFolder, manifest: Manifest) -> dict[str, Runs]:
    """Returns the serial numbers of the rows of each split."""
    arrivals = manifest.row_arrivals
    if arrivals.file:
        return _read(folder, arrivals.file)
    first = np.array([arrivals.first_version << _VERSION_SHIFT])
    return {name: Runs(first, np.array([split.records])) for name, split in manifest.splits.items()}


def follow(
    folder: DatasetFolder, published: Manifest, origins: Mapping[str, Runs], staging: Staging
) -> Arrivals | None:
    """Returns the arrivals of the next version. `origins` has, for its rows, the published rows that they are."""
    try:
        earlier, columns = serial_numbers(folder, published), {}
    except DatasetError:  # a run must be able to replace a damaged file, so the arrivals begin again
        return None
    for split, (firsts, counts) in origins.items():
        old, is_new = earlier.get(split, _NO_RUNS), firsts == NEW
        # The new rows are taken from one more run after the old ones.
        bounds = np.append(0, np.cumsum(old.counts))
        firsts = np.where(is_new, bounds[-1] + np.cumsum(counts * is_new) - counts, firsts)
        parts, places = Runs(firsts[counts > 0], counts[counts > 0]).cut(bounds[1:])
        serials = np.append(old.firsts, (published.version + 1) << _VERSION_SHIFT)
        runs = Runs(serials[places] + parts.firsts - bounds[places], parts.counts).joined()
        for name, values in zip(("first", "rows"), runs, strict=True):
            columns[f"{split}/{name}"] = arrays.from_items(
                np.array([0, len(values)], np.int32), arrays.from_ints(values)
            )
    before = published.row_arrivals
    undone = {version: file if file and staging.find(file) else None for version, file in before.undone.items()}
    file = staging.add("inputs", parquet.to_bytes(columns))
    return Arrivals(first_version=before.first_version, file=file, undone=undone)


def after_rollback(restored: Manifest, undone: Mapping[int, Arrivals | None]) -> Arrivals:
    """The rows of the `undone` versions do not follow from the restored ones, so their files stay."""
    own, files = restored.row_arrivals, dict[int, File | None]()
    for version, theirs in undone.items():
        if not theirs or theirs.first_version != own.first_version:
            files[version] = None
        elif theirs.file != own.file:
            files[version] = theirs.file
    return own.model_copy(update={"undone": own.undone | files})


def rows_since(folder: DatasetFolder, manifest: Manifest, split: str, version: int) -> Runs:
    """Returns the rows of a split that an earlier version did not have in it."""
    arrivals = manifest.row_arrivals
    if version > manifest.version:
        raise OptionError("since", f"{folder.root} is open at version {manifest.version}, which is before {version}.")
    if 0 < version < arrivals.first_version or arrivals.undone.get(version, True) is None:
        raise OptionError(
            "since",
            f"{folder.root} has no record of which rows version {version} had, because that version has format 1 or 2 "
            f"or the record was lost. Train on the whole split once, and then use since={manifest.version}.",
        )
    bounds = np.array([0, (version + 1) << _VERSION_SHIFT])  # of the serial numbers that it had, in pairs
    if file := arrivals.undone.get(version):
        firsts, counts = _read(folder, file).get(split, _NO_RUNS)
        bounds = np.sort(np.concatenate([firsts, firsts + counts]))
    parts, places = serial_numbers(folder, manifest)[split].cut(bounds)
    is_new = places % 2 == 0
    return Runs((np.cumsum(parts.counts) - parts.counts)[is_new], parts.counts[is_new])
