"""Records as plain Python values to show: an id comes as its name, a time as text, and frames as their count."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shardsmith import filesystems
from shardsmith.features.base import Feature
from shardsmith.messages import text_layout, wording
from shardsmith.options import paths, validation
from shardsmith.options.errors import DataError, UsageError
from shardsmith.reader import Dataset
from shardsmith.store.blocks import Blocks
from shardsmith.tools import formatting


class RecordPreviewer:
    """Reads records from any place in a split, as the values that `head` and `report` show."""

    def __init__(self, data: Dataset, items: int | None = None) -> None:
        """Of a list, only the first `items` are taken. The rest of a long record is then not read."""
        self._data, self._items = data, items
        self._layout = data._manifest.decoder()
        self._names = {name: data._folder.words(file) for name, file in data._manifest.vocabularies.items()}

    def records(self, split: str, start: int, count: int) -> Iterator[dict[str, Any]]:
        if start >= (total := self._data._manifest.split(split).records):
            raise UsageError(
                f"--skip {start:,} leaves no records, because the split {split} has {wording.count(total, 'record')}."
            )
        features = self._data._manifest.features
        for blocks, block, row in self._data._blocks_from(split, start):
            stored = blocks.fetch(np.array([block]), self._layout).stored(slice(row, row + count))
            columns = [
                [self._long(feature, blocks, block)]
                if feature.can_be_long and blocks.is_long[block]
                else feature.preview(column, self._names.get(feature.name), self._items)
                for feature, column in zip(features, stored, strict=True)
            ]
            yield from (dict(zip(self._data.features, values, strict=True)) for values in zip(*columns, strict=True))
            if not (count := count - len(stored[0])):
                return

    def _long(self, feature: Feature, blocks: Blocks, block: int) -> object:
        segments, names = blocks.segments[feature.name], self._names.get(feature.name)
        own = segments.of_block(block)
        sizes, limit = segments.sizes[own], self._items
        return feature.preview_long(sizes, lambda n: blocks.read_segments(feature.name, own[:n])[0], names, limit)


def first_records(
    dataset: str,
    split: str | None,
    count: int,
    skip: int,
    features: Sequence[str],
    version: int | None,
    items: int | None,
) -> Iterable[dict[str, Any]]:
    """Returns the records that `head` prints. `dataset` may also be one TFRecord file."""
    count, skip = validation.whole_number("count", count), validation.whole_number("skip", skip, 0)
    version = validation.optional_number("version", version)
    records: Iterable[dict[str, Any]]
    if not (found := filesystems.entry(paths.absolute(dataset))) or found.kind != "file":
        data = Dataset(dataset, version)
        names = validation.feature_names(features, data.features)
        records = RecordPreviewer(data, items).records(validation.chosen_split(data.splits, split), skip, count)
    elif split is not None or version:
        raise UsageError(f"--split and --version need a dataset, but {wording.quote(dataset, 200)} is a file.")
    else:
        records = of_file(paths.expanded(dataset), skip, count, items)
        names = validation.feature_names(features, records[0])
    return ({name: record[name] for name in names} for record in records) if names else records


def of_file(path: str, start: int, count: int, items: int | None = None) -> list[dict[str, Any]]:
    """Returns records of a TFRecord file of any writer."""
    from shardsmith.tools import infer_features

    features, table = infer_features.head(path, count, start)
    if not len(table):
        where = f" from {start:,} on" if start else ""
        raise DataError(f"{wording.printable(path)} has no record with values{where}.")
    columns = ([v for part in table[f.name].chunks for v in f.preview(part, None, items)] for f in features)
    return [dict(zip(table.column_names, values, strict=True)) for values in zip(*columns, strict=True)]


def lines(found: Sequence[dict[str, Any]]) -> list[str]:
    """Gives each record a row if that fits the terminal. Otherwise each gets a column or, failing that, a paragraph."""
    names = [wording.shorten(name, 40) for name in found[0]]

    def cells(width: int) -> list[list[str]]:
        return [[formatting.brief(value, width) for value in record.values()] for record in found]

    for width in (100, 70, 40):
        if text_layout.fits(table := text_layout.table([names, *cells(width)])):
            return table
    if text_layout.fits(table := text_layout.table(list(zip(names, *cells(40), strict=True)))):
        return table
    rows = cells(max(text_layout.columns() - max(map(text_layout.width, names)) - 2, 24))
    return [line for row in rows for line in [*text_layout.table(list(zip(names, row, strict=True))), ""]][:-1]
