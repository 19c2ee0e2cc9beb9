"""Looks up the splits that a published dataset has for some inputs, so that a later run can keep them."""

import contextlib
import functools
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardsmith.conversion.planning.changes import positions
from shardsmith.conversion.provenance import stored_path
from shardsmith.discovery.split_folders import MIXED_SPLITS, common_folder
from shardsmith.kernels import arrays
from shardsmith.options.errors import DatasetError
from shardsmith.store import parquet
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest


class PublishedSplits:
    """Reads nothing until it is asked, which happens only where inputs are named like splits."""

    def __init__(self, folder: DatasetFolder) -> None:
        self._folder = folder

    @functools.cached_property
    def _manifest(self) -> Manifest | None:
        return self._folder.latest() if self._folder.is_published() else None

    def is_mixed(self) -> bool:
        return bool(self._manifest and any(doubt.check == MIXED_SPLITS for doubt in self._manifest.doubts))

    def has_old_rules(self) -> bool:
        return bool(self._manifest and self._manifest.has_old_rules)

    def feature_names(self) -> set[str]:
        return {feature.name for feature in self._manifest.features} if self._manifest else set()

    def splits_of(self, paths: Sequence[str], top: str) -> dict[str, set[str | None]]:
        """Returns the splits of those inputs that the dataset has. `top` holds them all, and may have been moved."""
        if not (rows := self._rows()):
            return {}
        import pyarrow.compute as pc

        wanted, top = [*map(stored_path, paths)], stored_path(top)
        if not pc.any(pc.starts_with(rows["path"], f"{top}/")).as_py():
            before = common_folder(map(os.path.dirname, pc.min_max(rows["path"]).as_py().values()))
            wanted = [before + path[len(top) :] for path in wanted]
        places = positions(rows["path"], arrays.from_strings(wanted))
        splits = arrays.to_strings(rows["split"].take(arrays.from_ints(np.flatnonzero(places >= 0))).combine_chunks())
        found: dict[str, set[str | None]] = {}
        for place, split in zip(places[places >= 0].tolist(), splits, strict=True):
            found.setdefault(paths[place], set()).add(split)
        return found

    def _rows(self) -> pa.Table | None:
        if self._manifest:
            with contextlib.suppress(DatasetError):  # the run reports that, unless it is a rebuild
                parts = (self._folder.read(files.inputs) for files in self._folder.provenance(self._manifest))
                return pa.concat_tables([parquet.from_bytes(part, ("path", "split")) for part in parts])
        return None
