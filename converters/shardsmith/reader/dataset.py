"""`Dataset` and `open`, which describe one version of a dataset and return its stored records."""

import operator
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardsmith.messages import text_layout, wording
from shardsmith.options import extras
from shardsmith.options.errors import UsageError
from shardsmith.reader import quantiles
from shardsmith.reader.arguments import choose, integer
from shardsmith.reader.selection.row_selection import RowSelection
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.reader.selection.selections import Selection
from shardsmith.reader.views.numbers import MAX_QUANTILES
from shardsmith.store import overview, parquet
from shardsmith.store.blocks import Blocks
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import SOURCE
from shardsmith.store.source_names import UNSTORED_SOURCE

if TYPE_CHECKING:
    import pandas

_READ_BYTES = 8 << 20


class _Features(dict[str, Any]):
    """The stored features by name."""

    def __missing__(self, name: str) -> Any:
        if name != SOURCE:
            raise KeyError(name)
        return UNSTORED_SOURCE


class Dataset:
    """One version of a dataset, as returned by `reader.open`. It keeps that version when newer ones are published.

    Use it to look at the features and the stored records, and to start a selection. To train, use `Loader`.

        data = reader.open("clicks")
        print(data.splits, data.statistics("price"))
    """

    def __init__(self, path: str | os.PathLike[str], version: int | None = None) -> None:
        self._folder = DatasetFolder(path)
        self._manifest = self._folder.open_version(None if version is None else integer("version", version, 0))

    def __repr__(self) -> str:
        return f"<Dataset {str(self._folder.root)!r}, version {self.version}, {self.splits}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows the splits and the features, as plain text."""
        title = f"Dataset {self._folder.root}, version {self.version}, {self.layout} layout"
        lines = [title, "Splits:", *overview.splits(self._manifest), "Features:", *overview.features(self._manifest)]
        printer.text(text_layout.joined(lines))

    @property
    def version(self) -> int:
        """The number of this version. The first version of a dataset is 1."""
        return self._manifest.version

    @property
    def layout(self) -> str:
        """The layout: "rows" if each record of a shard is one row, or "packed" if it is a block of rows."""
        return self._manifest.layout

    @property
    def splits(self) -> dict[str, int]:
        """The number of records in each split."""
        return {name: split.records for name, split in self._manifest.splits.items()}

    @property
    def features(self) -> dict[str, Any]:
        """The features by name, in the order of the source. Each has a `name`, a `role` and a `type`.

        A `source` that is not stored is not listed, but can be looked up.
        """
        return _Features((feature.name, feature) for feature in self._manifest.features)

    def statistics(self, name: str, split: str = "train") -> dict[str, Any]:
        """Returns the statistics that apply to a feature's type, such as its counts, range, mean and lengths."""
        choose(self._manifest, [name], "statistics")
        return self._manifest.split(split).statistics[name].model_dump(exclude_none=True)

    def quantiles(self, name: str, n: int) -> list[float]:
        """Returns the `n - 1` boundaries that the view `Quantiles(n)` uses for a feature. It reads `train`.

        They lie halfway between neighbouring values, and equal values get the bucket of their middle rank. They are
        exact up to 131,071 values. Beyond that, the error of a rank is below 0.02%. Every process gets the same result.
        """
        choose(self._manifest, [name], "quantiles")
        return list(quantiles.boundaries({name: integer("n", n, 2, MAX_QUANTILES)}, self._folder, self._manifest)[name])

    def vocabulary(self, name: str) -> list[str]:
        """Returns a feature's vocabulary, or a label's class names. The position of each value is its id."""
        [feature] = choose(self._manifest, [name], "vocabulary")
        if name not in self._manifest.vocabularies:
            raise UsageError(f"{wording.quote(name)} has no vocabulary: it is stored as {feature.describe()}.")
        return self._folder.vocabulary(self._manifest.vocabularies[name])

    def files(self, split: str | None = None) -> list[str]:
        """Returns the absolute paths of the shards of a split, or of all splits."""
        return self._folder.shard_paths(self._manifest, split)

    def select(self, *splits: str, since: int | None = None) -> Selection:
        """Returns a `Selection` of all rows in the given splits, or in "train" if none is given.

        With `since`, it has only the rows that this earlier version did not have in their split, even if `gc` has
        deleted that version. With 0, it has all rows.
        """
        source = SelectedSplits(self._folder, self._manifest, splits or ["train"])
        rows = None if since is None else source.since(integer("since", since, 0))
        return RowSelection(source, rows, "train" in source.names)

    def read(self, split: str = "train", *, features: Sequence[str] | None = None) -> pa.Table:
        """Reads a whole split into an Arrow table, in source order and without views. Missing values are null."""
        names = list(self.features) if features is None else [features] if isinstance(features, str) else features
        if SOURCE in names and not self._manifest.stores_source:
            return self.select(split).read(features=list(names))
        chosen = choose(self._manifest, names, "features")
        blocks = Blocks(self._folder, self._manifest.split(split).shards)
        layout, whole = self._manifest.decoder(chosen), any(feature.can_be_long for feature in chosen)
        names = [feature.name for feature in chosen]
        parts = (fetched.stored() for fetched in blocks.scan(layout, whole=whole, run_bytes=_READ_BYTES))
        return pa.Table.from_batches([pa.RecordBatch.from_arrays(values, names=names) for values in parts])

    def to_pandas(self, split: str = "train", *, features: Sequence[str] | None = None) -> "pandas.DataFrame":
        """Reads a whole split into a DataFrame, without rounding any value.

        A class label or a feature with a vocabulary becomes a categorical whose codes are the ids. An integer or
        boolean feature gets a nullable pandas type if any of its values is missing anywhere in the dataset.
        """
        import pandas as pd

        table, columns = self.read(split, features=features), {}
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in self._manifest.vocabularies and pa.types.is_integer(column.type):
                columns[name] = pd.Categorical.from_codes(column.fill_null(-1).to_numpy(), self.vocabulary(name))
            else:
                has_gaps = column.null_count or (column.type in nullable and self._manifest.overall(name).missing)
                columns[name] = column.to_pandas(types_mapper=nullable.get if has_gaps else None)
        return pd.DataFrame(columns, copy=False)

    def record(self, number: int, split: str = "train") -> dict[str, Any]:
        """Returns one row of `read` as a dict, and reads only the block that holds it.

        Rows are numbered from 0. A negative number counts from the end, so -1 is the last row.
        """
        total, features = self._manifest.split(split).records, self._manifest.features
        if not (hasattr(number, "__index__") and -total <= operator.index(number) < total):
            is_huge = isinstance(number, int) and number.bit_length() > 128  # Python refuses to print the largest
            raise UsageError(
                f"there is no record {'with so large a number' if is_huge else repr(number)}: {split} has "
                f"{wording.count(total, 'record')}. The number must be a whole number from {-total} to {total - 1}."
            )
        blocks, block, row = next(self._blocks_from(split, operator.index(number) % total))
        values = blocks.fetch(np.array([block]), self._manifest.decoder(), whole=True).stored([row])
        return {feature.name: column[0].as_py() for feature, column in zip(features, values, strict=True)}

    def rejects(self) -> pa.Table:
        """Returns the rejected records that `--max-bad` allowed, with file, line, column, value, reason and text."""
        tables = [parquet.from_bytes(self._folder.read(file)) for file in self._manifest.rejects]
        return pa.concat_tables([parquet.REJECTS.empty_table(), *tables])

    def parse(self, records: Any, *, fill: float | None = None) -> Any:
        """Parses one serialized record, or a vector of them, using only TensorFlow operations.

        The result has the same structure as a batch from `load`, but no views are applied. A packed record gives a
        batch of its rows, and several give one batch of all their rows. In a split without labels, the label is -1
        or NaN. `fill` is the value for missing numbers and for padding, as in `Loader`.

        In the packed layout, a damaged block raises `InvalidArgumentError`, and so does a list that is longer than
        any in this version. Text is not checked to be UTF-8, nor numbers to lie within the manifest's statistics.
        """
        extras.require_framework("tensorflow", "Dataset.parse")
        from shardsmith.reader.adapters import tf_parse

        return tf_parse.parse(self._manifest, records, fill)

    def _blocks_from(self, split: str, start: int) -> Iterator[tuple[Blocks, int, int]]:
        """Yields each block from record `start` on, with its first row to take. Opens only the shards it reaches."""
        for shard in self._manifest.split(split).shards:
            if start < shard.records:
                blocks = Blocks(self._folder, [shard])
                for block in np.flatnonzero(blocks.first[1:] > start).tolist():
                    yield blocks, block, max(start - int(blocks.first[block]), 0)
            start = max(start - shard.records, 0)


def open(path: str | os.PathLike[str], *, version: int | None = None) -> Dataset:
    """Opens the dataset in a folder or at a URL. `version` selects an earlier version than the published one."""
    return Dataset(path, version)
