"""Reads a dataset's files before they are published."""

import os

import numpy as np
from numpy.typing import NDArray

from shardsmith.store.blocks import Ints
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File
from shardsmith.store.staging import Staging


class StagedFolder(DatasetFolder):
    """Reads the files of tasks, whether they are published or wait in staging."""

    def __init__(self, staging: Staging) -> None:
        super().__init__(staging.root)
        self._staging = staging

    def locate(self, file: File) -> str:
        return self._staging.find(file) or super().locate(file)

    def _found(self, file: File) -> File:
        return file.model_copy(update={"path": os.path.relpath(self.locate(file), self.root)})

    def read(self, file: File) -> bytes:
        return super().read(self._found(file))

    def read_ranges(
        self, file: File, offsets: Ints, sizes: Ints, out: NDArray[np.uint8], at: Ints, gap: int | None = None
    ) -> None:
        super().read_ranges(self._found(file), offsets, sizes, out, at, gap)
