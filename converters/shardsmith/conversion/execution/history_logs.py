"""Stores the logs of `--lags` with the dataset, so that any task can run without reading the inputs before it."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.results import StoredLog
from shardsmith.conversion.staged_folder import StagedFolder
from shardsmith.kernels import arrays, hashing
from shardsmith.schema.columns import lagging
from shardsmith.schema.columns.lagging import LagHistory, LogLoader
from shardsmith.store.manifest import LargeFile
from shardsmith.store.schema import Schema
from shardsmith.store.staging import Staging
from shardsmith.transforms.lags import LagOptions
from shardsmith.transforms.series import PIECE, SeriesLog


def digest(logs: Iterable[StoredLog]) -> str:
    return hashing.digest([(log.file.hash, log.split, log.is_cut) for log in logs])


class StoredHistory(LagHistory):
    """The history of one task, which begins with the logs of the tasks before it and adds `written`."""

    def __init__(self, lags: LagOptions, schema: Schema, staging: Staging, earlier: Sequence[StoredLog]) -> None:
        super().__init__(lags, schema, self._write)
        self.written: list[StoredLog] = []
        self._first_piece = 0  # the place in the task of the first piece that is being read
        self._staging, self._folder = staging, StagedFolder(staging)
        for log in earlier:
            self.logs[log.split].append(functools.partial(self._read, log))

    def _read(self, log: StoredLog) -> SeriesLog:
        return SeriesLog(lagging.from_bytes(self._folder.read(log.file)), log.is_cut)

    def _write(self, log: SeriesLog, split: str | None) -> LogLoader:
        """Pieces count from the log's first one, so that its bytes do not depend on its place in the task."""
        pieces = arrays.values(log.table[PIECE], np.int32)
        first = int(pieces.min()) if len(pieces) else 0
        file = self._staging.add("inputs", lagging.to_bytes(_with_pieces(log.table, pieces - first)), "arrow")
        stored = StoredLog(
            file=LargeFile(**dict(file)), split=split, is_cut=log.is_cut, piece=self._first_piece + first
        )
        self.written.append(stored)
        return functools.partial(self._read, stored)

    def begin(self, place: int, kept: Mapping[int, KeptPiece]) -> None:
        """Begins a run of the task's pieces. If they are kept from a published task, it copies their rows."""
        self._first_piece = 0 if kept else place
        if not kept:
            return
        result = next(iter(kept.values())).result
        places = np.full(len(result.skipped) + 1, -1, np.int32)
        for new_place, piece in kept.items():
            if not any(mask.any() for mask in piece.omitted.values()):  # otherwise an input has some of them again
                places[piece.place] = new_place
        for log in result.logs:
            table = self._read(log).table
            pieces = places[log.piece + arrays.values(table[PIECE], np.int32)]
            if (pieces >= 0).any():
                table = _with_pieces(table, pieces).filter(arrays.from_values(pa.bool_(), pieces >= 0))
                self.logs[log.split].append(self._write(SeriesLog(table, log.is_cut), log.split))


def _with_pieces(table: pa.RecordBatch, pieces: np.typing.NDArray[np.int32]) -> pa.RecordBatch:
    return table.set_column(table.schema.get_field_index(PIECE), PIECE, arrays.from_values(pa.int32(), pieces))
