"""The contenders for converting a click log. Each converts a small one first, so that start-up is left out.

The peers get every core, are told the columns' types and that no cell is quoted, and do not wait for the disk.
"""

import csv
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import click_log
from benchmarks.meter import repeated

_BLOCK = 1 << 20  # the fastest of 256 KiB to 16 MiB for tfx-bsl


def tfx_bsl(*arguments: Any) -> dict[str, Any]:
    return _under_joblib(_encode_with_tfx, *arguments)


def example_loop(*arguments: Any) -> dict[str, Any]:
    return _under_joblib(_encode_by_constructors, *arguments)


def tuned_loop(*arguments: Any) -> dict[str, Any]:
    return _under_joblib(_encode_in_place, *arguments)


def pyarrow_parse(source: str, repeats: int) -> dict[str, Any]:
    """Only parses, in one thread, which is how it takes the least CPU time."""
    reading = pyarrow.csv.ReadOptions(use_threads=False)
    converting = pyarrow.csv.ConvertOptions(column_types=click_log.TYPES, strings_can_be_null=True)
    return repeated(repeats, lambda: sum(map(len, pyarrow.csv.open_csv(source, reading, convert_options=converting))))


def _under_joblib(
    encode: Callable[..., Iterator[bytes]], source: str, rows: int, small: str, output: str, workers: int, repeats: int
) -> dict[str, Any]:
    Path(output).mkdir(exist_ok=True)
    files = [f"{output}/{part}" for part in range(4 * workers)]

    def convert(path: str) -> int:
        calls = [joblib.delayed(_write)(encode, path, part, len(files), file) for part, file in enumerate(files)]
        joblib.Parallel(workers, batch_size=1)(calls)
        return rows

    convert(small)
    return repeated(repeats, lambda: convert(source), lambda: [*map(os.unlink, files)]) | {"files": files}


def _write(encode: Callable[..., Iterator[bytes]], source: str, part: int, parts: int, target: str) -> str:
    import tensorflow as tf

    with tf.io.TFRecordWriter(target) as writer:
        for record in encode(_blocks(source, part, parts)):
            writer.write(record)
    return target


def _blocks(source: str, part: int, parts: int) -> Iterator[bytes]:
    """Yields the whole lines of one part of a file. The first line of the first part is the header."""
    size = os.path.getsize(source)
    with open(source, "rb") as file:
        file.seek(size * part // parts)
        file.readline()
        while (left := size * (part + 1) // parts - file.tell()) >= 0:
            if not (block := file.read(min(left, _BLOCK)) + file.readline()):
                break
            yield block


def _encode_with_tfx(blocks: Iterator[bytes]) -> Iterator[bytes]:
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    encoder = RecordBatchToExamplesEncoder()
    reading = pyarrow.csv.ReadOptions(column_names=click_log.NAMES, use_threads=False, block_size=2 * _BLOCK)
    converting = pyarrow.csv.ConvertOptions(column_types=click_log.TYPES, strings_can_be_null=True)
    for block in blocks:
        for batch in pyarrow.csv.read_csv(pa.BufferReader(block), reading, convert_options=converting).to_batches():
            offsets = pa.array(np.arange(len(batch) + 1, dtype=np.int32))
            lists = [pa.ListArray.from_arrays(offsets, column, mask=column.is_null()) for column in batch.columns]
            yield from encoder.encode(pa.RecordBatch.from_arrays(lists, names=click_log.NAMES))


def _encode_by_constructors(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The loop as it is usually written."""
    import tensorflow as tf

    train, ids = tf.train, set(click_log.IDS)
    for block in blocks:
        for row in csv.reader(io.StringIO(block.decode())):
            feature = {
                name: train.Feature(bytes_list=train.BytesList(value=[cell.encode()]))
                if name in ids
                else train.Feature(int64_list=train.Int64List(value=[int(cell)]))
                for name, cell in zip(click_log.NAMES, row, strict=True)
                if cell
            }
            yield train.Example(features=train.Features(feature=feature)).SerializeToString()


def _encode_in_place(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The fastest loop that we know."""
    import tensorflow as tf

    integers, ids = [click_log.LABEL, *click_log.INTEGERS], click_log.IDS
    for block in blocks:
        for row in csv.reader(io.StringIO(block.decode())):
            example = tf.train.Example()
            feature = example.features.feature
            for name, cell in zip(integers, row, strict=False):
                if cell:
                    feature[name].int64_list.value.append(int(cell))
            for name, cell in zip(ids, row[len(integers) :], strict=True):
                if cell:
                    feature[name].bytes_list.value.append(cell.encode())
            yield example.SerializeToString()
