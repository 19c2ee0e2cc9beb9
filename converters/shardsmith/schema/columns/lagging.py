"""Adds the lists of `--lags` to a reader's batches, which it holds until they make a segment."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardsmith.discovery.pieces import Piece
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.schema.batch import Batch
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch
from shardsmith.transforms.lags import LagOptions
from shardsmith.transforms.series import OutOfOrder, Segment, SeriesLog, SeriesRows

_SEGMENT_ROWS, _SEGMENT_BYTES = 750_000, 48 << 20

LogLoader = Callable[[], SeriesLog]
LogKeeper = Callable[[SeriesLog, str | None], LogLoader]  # takes a log with the split that its inputs are bound to


def to_bytes(table: pa.RecordBatch) -> memoryview:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_batch(table)
    return memoryview(sink.getvalue()).cast("B")


def from_bytes(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()


def in_memory(log: SeriesLog, _split: str | None = None) -> LogLoader:
    return lambda: log


def on_disk(scratch: Scratch) -> LogKeeper:
    def keep(log: SeriesLog, _split: str | None) -> LogLoader:
        (path := scratch()).write_bytes(to_bytes(log.table))
        is_cut = log.is_cut
        return lambda: SeriesLog(from_bytes(path.read_bytes()), is_cut)

    return keep


class LagHistory:
    """The logs of all rows so far. Inputs that are bound to a split have a history of their own."""

    def __init__(self, lags: LagOptions, schema: Schema, keep: LogKeeper = in_memory) -> None:
        self.logs: dict[str | None, list[LogLoader]] = defaultdict(list)
        self._lags, self._time, self._keep = lags, lags.time_of(schema), keep

    def add_lists(self, batches: Iterable[Batch], pieces: Sequence[Piece]) -> Generator[Batch, None, None]:
        """Yields the batches with their lists. Rows with too little history are counted as skipped."""
        for held in _segments(batches, pieces):
            yield from held if held[0].series is None else self._with_log(held, pieces)

    def pass_over(self, batches: Iterable[Batch], pieces: Sequence[Piece], report: Callable[[int], None]) -> None:
        """Only keeps the logs that `add_lists` would."""
        for held in _segments(batches, pieces):
            if held[0].series is not None:
                self._keep(self._segment(held).log(), pieces[held[0].piece].input.split)
            report(sum(batch.input_bytes for batch in held))

    def _segment(self, held: Sequence[Batch]) -> Segment:
        return Segment(self._lags, ((_series(batch), batch.piece) for batch in held))

    def _with_log(self, held: Sequence[Batch], pieces: Sequence[Piece]) -> Iterator[Batch]:
        split, segment = pieces[held[0].piece].input.split, self._segment(held)
        earlier = list(self.logs[split])
        self.logs[split].append(self._keep(segment.log(), split))
        return self._with_lists(held, segment, earlier, pieces)

    def _with_lists(
        self, held: Sequence[Batch], segment: Segment, earlier: list[LogLoader], pieces: Sequence[Piece]
    ) -> Iterator[Batch]:
        starts = np.cumsum([0, *(len(_series(batch).rows) for batch in held)])
        try:
            windows = segment.windows((load() for load in reversed(earlier)), may_refuse=len(held) > 1)
        except OutOfOrder as error:
            place = int(starts.searchsorted(error.row, "right")) - 1
            raise self._out_of_order(held[place], error.row - starts[place], error, pieces) from None
        if windows is None:
            for half in (held[: len(held) // 2], held[len(held) // 2 :]):
                segment = self._segment(half)
                log = in_memory(segment.log())
                yield from self._with_lists(half, segment, earlier, pieces)
                earlier = [*earlier, log]
            return
        for batch, start in zip(held, starts, strict=False):
            assert batch.kept is not None
            lists, kept = windows.lists(_series(batch), start, batch.kept)
            columns, length = batch.columns, int(np.count_nonzero(kept))
            if length < batch.length:
                mask = arrays.from_values(pa.bool_(), kept[batch.kept])
                columns = {name: column.filter(mask) for name, column in columns.items()}
            skipped = batch.skipped + batch.length - length
            yield replace(batch, columns=columns | lists, length=length, skipped=skipped, kept=kept)

    def _out_of_order(self, batch: Batch, place: int, error: OutOfOrder, pieces: Sequence[Piece]) -> DataError:
        assert batch.kept is not None
        row, subject = _series(batch).rows[place], wording.quote(self._time)
        times = batch.columns[str(self._time)]
        if batch.kept[row]:
            subject += f" is {_quoted(times.slice(np.count_nonzero(batch.kept[:row]), 1))}, which"
        way_out = "" if self._lags.series else ", or name each row's series with --series"
        return DataError(
            f"{shown(pieces[batch.piece].input.path)}:{_series(batch).lines[row]}: {subject} is earlier than the row "
            f"before it in its series, which has {_quoted(error.latest(times.type))}. If the time of either row is "
            f"wrong, correct it. Otherwise sort the rows from old to new{way_out}."
        )


def _quoted(time: pa.Array) -> str:
    return wording.quote(time.cast(pa.string())[0].as_py().removesuffix(".000000"))


def _series(batch: Batch) -> SeriesRows:
    assert batch.series
    return batch.series


def _segments(batches: Iterable[Batch], pieces: Sequence[Piece]) -> Iterator[list[Batch]]:
    """A batch has no rows for the series if its reader has found the schema wrong."""
    for _, run in itertools.groupby(batches, lambda batch: (pieces[batch.piece].input.split, batch.series is None)):
        held, rows, size = list[Batch](), 0, 0
        for batch in run:
            held.append(batch)
            rows += batch.length + len(batch.rejects)
            size += sum(column.nbytes for column in batch.columns.values()) + 256 * len(batch.rejects)
            if rows >= _SEGMENT_ROWS or size >= _SEGMENT_BYTES:
                yield held
                held.clear()  # before the next ones are read
                rows = size = 0
        if held:
            yield held
