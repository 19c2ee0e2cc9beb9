"""Copies the records of some pieces from published shards, because their inputs are gone or need not be read."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardsmith.conversion.execution.writer import TaskWriter
from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.results import SplitOutput, TaskResult
from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.kernels.arrays import Mask
from shardsmith.layouts.catalog import LAYOUTS
from shardsmith.parsing.rejects import Reject
from shardsmith.records.streaming import Items
from shardsmith.schema.summary import Report
from shardsmith.store import parquet, split_key
from shardsmith.store.blocks import Blocks, Ints
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.staging import Staging


def origin(piece: Piece) -> str | None:
    return piece.result.key if isinstance(piece, KeptPiece) else None


def copy(
    pieces: Mapping[int, Piece],
    staging: Staging,
    writer: TaskWriter,
    report: Callable[[int], None],
    divide: Callable[[Sequence[pa.Array]], Mapping[str, Mask]] | None = None,
) -> list[Report]:
    """Takes kept pieces of one result, by their places in the new task. Returns that result's reports.

    Records stay in their splits, unless `divide` is there to return the rows of each split.
    """
    kept = {place: piece for place, piece in pieces.items() if isinstance(piece, KeptPiece)}
    first = next(iter(kept.values()))
    folder, result = DatasetFolder(staging.root), first.result
    places, own_rejects = np.full(len(result.skipped), -1), rejects(folder, result)
    for place, piece in kept.items():
        places[piece.place] = place
        left = (reject for reject in own_rejects[piece.place] if reject.record not in piece.omitted_rejects)
        writer.leave_out(place, left, result.skipped[piece.place])
    for split, output in result.outputs.items():
        owners, starts = np.repeat(places, output.records), np.cumsum([0, *output.records])
        for piece in kept.values():
            if split in piece.omitted:
                owners[starts[piece.place] + np.flatnonzero(piece.omitted[split])] = -1
        has_keys = all(shard.key_hashes for shard in output.shards)
        keys = np.concatenate([split_key.hashes(folder, shard) for shard in output.shards]) if has_keys else None
        for columns, numbers in records(folder, output, first.features, writer.features, owners >= 0):
            rows = divide(columns) if divide else {split: np.ones(len(numbers), np.bool_)}
            writer.add(columns, rows, owners[numbers], None if keys is None else keys[numbers])
            report(0)
    report(sum(piece.input_bytes for piece in pieces.values()))
    return list(result.conditions.reports)


def rejects(folder: DatasetFolder, result: TaskResult) -> list[list[Reject]]:
    """Returns the rejects of each of a task's pieces."""
    every = (Reject(**row) for file in result.rejects for row in parquet.from_bytes(folder.read(file)).to_pylist())
    return [list(itertools.islice(every, count)) for count in result.rejected]


def _as_now(feature: Feature, stored: tuple[Feature, pa.Array] | None, length: int) -> pa.Array:
    if stored is None:  # the column has been added since
        return pa.nulls(length, feature.stored_type)
    old, column = stored
    return column if old.form() == feature.form() else column.cast(feature.stored_type)  # token ids have grown wider


def records(
    folder: DatasetFolder, output: SplitOutput, features: Sequence[Feature], wanted: Sequence[Feature], mask: Mask
) -> Iterator[tuple[list[pa.Array], Ints]]:
    """Yields some records with their numbers in the output. They are stored as `features`, and come as `wanted`."""
    blocks, names = Blocks(folder, output.shards), {feature.name for feature in wanted}
    decoded = [feature for feature in features if feature.name in names] or features
    layout = LAYOUTS[output.shards[0].layout](features, decoded, [output.statistics])
    streamed = [feature.name for feature in decoded if feature.is_always_long]
    needed = np.flatnonzero(np.logical_or.reduceat(mask, blocks.first[:-1]))
    one_by_one = (blocks.fetch(block, layout) for block in needed[:, None])
    for fetched in one_by_one if streamed else blocks.scan(layout, needed, whole=True):
        numbers = fetched.numbers(np.arange(len(fetched.starts)))
        stored = {old.name: (old, each) for old, each in zip(decoded, fetched.stored(mask[numbers]), strict=True)}
        for name in streamed:
            stored[name] = stored[name][0], _stream(blocks, name, int(fetched.chosen[0]))
        numbers = numbers[mask[numbers]]
        yield [_as_now(new, stored.get(new.name), len(numbers)) for new in wanted], numbers


def _stream(blocks: Blocks, name: str, block: int) -> Items:
    segments = blocks.segments[name]
    numbers = segments.of_block(block)
    data = (blocks.read_segments(name, numbers[i : i + 1])[0] for i in range(len(numbers)))
    return Items(segments.sizes[numbers].tolist(), data)
