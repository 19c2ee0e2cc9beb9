"""Parquet as a contender: Polars writes it and pyarrow reads it. Reading a memory map is the limit."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import click_log
from benchmarks.meter import cache, repeated
from shardsmith import reader

Batch = dict[str, np.ndarray]


def polars_convert(log: str, small: str, output: str, workers: int, repeats: int) -> dict[str, Any]:
    import polars as pl

    schema = {name: pl.String if name in click_log.IDS else pl.Int64 for name in click_log.NAMES}

    def run(source: str) -> int:
        pl.scan_csv(source, schema=schema).sink_parquet(output, compression="snappy", statistics=False)
        return pq.read_metadata(output).num_rows

    run(small)
    return repeated(repeats, lambda: run(log), lambda: os.unlink(output))


def polars_rewrite(dataset: str, output: str, row_group_size: int | None = None) -> dict[str, int]:
    """Writes the stored values of a dataset as Parquet with Snappy, and returns its size."""
    import polars as pl

    table = pl.from_arrow(reader.open(dataset).read(), rechunk=False)
    table.write_parquet(output, compression="snappy", row_group_size=row_group_size)
    return {"bytes": os.path.getsize(output)}


def checksum(batches: Iterable[Batch]) -> list[int]:
    """Returns the number of rows and a sum over them, which depends on which values share a row but not on order."""
    rows = total = 0
    for batch in batches:
        mixed = sum(batch[name].astype(np.int64) * (2 * i + 1) ** 9 for i, name in enumerate(sorted(batch)))
        rows, total = rows + len(mixed), total + int((mixed * mixed).sum())
    return [rows, total % (1 << 64)]


def _timed(epoch: Callable[[int], Iterable[Batch]], repeats: int) -> dict[str, Any]:
    """The epoch that gives the checksum also warms up."""
    found, numbers = checksum(epoch(0)), itertools.count(1)
    figures = repeated(repeats, lambda: sum(len(batch[click_log.LABEL]) for batch in epoch(next(numbers))))
    return figures | {"checksum": found}


def shardsmith_epochs(dataset: str, features: list[str] | None, batch_size: int, repeats: int) -> dict[str, Any]:
    loader = reader.Loader(dataset, batch_size=batch_size, features=features, fill=0)
    for path in reader.open(dataset).files():
        cache(path)
    figures = _timed(lambda number: (each | {click_log.LABEL: y} for each, y in loader.epoch(number)), repeats)
    return figures | {"window": max(window.samples for window in loader._stream.order.windows(0))}


def pyarrow_epochs(path: str, window: int, batch_size: int, workers: int, repeats: int) -> dict[str, Any]:
    """Shuffles the row groups, and permutes about `window` rows at a time. Each column is a job for a thread."""
    metadata, pool = pq.read_metadata(path), ThreadPoolExecutor(workers)
    groups = max(round(window * metadata.num_row_groups / metadata.num_rows), 1)
    cache(path)

    def column(name: str, chosen: list[int], order: np.ndarray) -> np.ndarray:
        file = pq.ParquetFile(path, metadata=metadata, memory_map=True)
        values = file.read_row_groups(chosen, [name], use_threads=False).column(0)
        return (values.fill_null(0) if values.null_count else values).to_numpy().take(order, mode="wrap")

    def epoch(number: int) -> Iterator[Batch]:
        random = np.random.default_rng(number)
        shuffled = random.permutation(metadata.num_row_groups).tolist()

        def start(chosen: list[int]) -> dict[str, Any]:
            order = random.permutation(sum(metadata.row_group(group).num_rows for group in chosen))
            return {name: pool.submit(column, name, chosen, order) for name in click_log.NAMES}

        for jobs in _ahead((start(shuffled[at : at + groups]) for at in range(0, len(shuffled), groups)), 1):
            columns = {name: job.result() for name, job in jobs.items()}
            for at in range(0, len(columns[click_log.LABEL]), batch_size):
                yield {name: values[at : at + batch_size] for name, values in columns.items()}

    pa.set_cpu_count(workers)
    return _timed(epoch, repeats)


def memmap_epochs(dataset: str, path: str, batch_size: int, workers: int, repeats: int) -> dict[str, Any]:
    """Takes shuffled rows from an uncompressed int32 matrix, with no checksum. A column is a strided view."""
    data, pool = reader.open(dataset), ThreadPoolExecutor(workers)
    matrix = np.memmap(path, np.int32, "w+", shape=(data.splits["train"], len(click_log.NAMES)))
    table, done = data.read(features=click_log.NAMES), 0
    for part in table.to_batches():
        matrix[done : (done := done + len(part))] = np.stack([each.fill_null(0).to_numpy() for each in part.columns], 1)
    matrix.flush()
    rows, step = np.asarray(matrix), 8 * batch_size

    def epoch(number: int) -> Iterator[Batch]:
        order = np.random.default_rng(number).permutation(len(rows))
        jobs = (pool.submit(rows.take, order[at : at + step], 0, None, "wrap") for at in range(0, len(order), step))
        for job in _ahead(jobs, workers):
            for at in range(0, len(chunk := job.result()), batch_size):
                yield dict(zip(click_log.NAMES, chunk[at : at + batch_size].T, strict=True))

    return _timed(epoch, repeats)


def _ahead(jobs: Iterator[Any], count: int) -> Iterator[Any]:
    """Yields each job once `count` later ones have been started."""
    waiting = deque(itertools.islice(jobs, count))
    while waiting:
        waiting.extend(itertools.islice(jobs, 1))
        yield waiting.popleft()
