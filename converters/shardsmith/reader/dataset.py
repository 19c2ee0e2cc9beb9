"""One version of a dataset: what it holds, and its records as stored."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.reader import layout
from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError
from shardsmith.store import parquet
from shardsmith.store.blocks import Blocks, Fetched
from shardsmith.store.folder import Folder

_READ_BYTES = 8 << 20


class Dataset:
    """A version of a dataset. It stays that version while newer ones are published."""

    def __init__(self, path: str | os.PathLike[str], version: int | None = None) -> None:
        self._folder = Folder(path)
        self._manifest = self._folder.manifest(version)

    def __repr__(self) -> str:
        return f"<Dataset {str(self._folder.root)!r}, version {self.version}, {self.splits}>"

    @property
    def version(self) -> int:
        return self._manifest.version

    @property
    def splits(self) -> dict[str, int]:
        """The number of records in each split."""
        return {name: split.records for name, split in self._manifest.splits.items()}

    @property
    def features(self) -> dict[str, Feature]:
        """In the order of the source. Each has a `name`, a `role` and a `type`."""
        return {feature.name: feature for feature in self._manifest.features}

    def statistics(self, name: str, split: str = "train") -> dict[str, Any]:
        """Returns the counts, range, mean and lengths of a feature, as far as its type has them."""
        layout.choose(self._manifest, [name], "statistics")
        return self._manifest.split(split).statistics[name].model_dump(exclude_none=True)

    def vocabulary(self, name: str) -> list[str]:
        """Returns the text that each id of a feature stands for."""
        [feature] = layout.choose(self._manifest, [name], "vocabulary")
        if name not in self._manifest.vocabularies:
            raise UsageError(f"{wording.quote(name)} has no vocabulary: it is stored as {feature.describe()}.")
        return self._folder.vocabulary(self._manifest.vocabularies[name])

    def files(self, split: str | None = None) -> list[str]:
        """Returns the absolute paths of the shards of a split, or of all splits."""
        return self._folder.shard_paths(self._manifest, split)

    def read(self, split: str = "train", *, features: Sequence[str] | None = None) -> pa.Table:
        """Returns a whole split in memory: the stored values in source order, with null for what is missing."""
        return pa.Table.from_batches(list(self._batches(split, features, _READ_BYTES)))

    def rejects(self) -> pa.Table:
        """Returns a row for each record that `--max-bad` let go: its file, line, column, value, reason and text."""
        tables = [parquet.from_bytes(self._folder.read(file)) for file in self._manifest.rejects]
        return pa.concat_tables([parquet.REJECTS.empty_table(), *tables])

    def parse(self, records: Any) -> Any:
        """Turns serialized records, one or a batch, into what `load` gives, with TensorFlow's operations alone.

        In a split without labels, the label is -1 or NaN.
        """
        from shardsmith.reader import tf_parse

        return tf_parse.parse(self._manifest, records)

    def _batches(self, split: str, names: Sequence[str] | None, step: int) -> Iterator[pa.RecordBatch]:
        """Yields the stored values, from about `step` bytes of shards at a time."""
        features = layout.choose(self._manifest, list(self.features) if names is None else names, "features")
        blocks = Blocks(self._folder, self._manifest.split(split).shards)
        decoder = layout.decoder(self._manifest, features)
        for chosen in blocks.runs(np.arange(len(blocks)), step):
            fetched = Fetched(blocks, chosen, whole=any(feature.can_be_long for feature in features)).read_all()
            values = fetched.stored(decoder, features, fetched.starts)
            yield pa.RecordBatch.from_arrays(values, names=[feature.name for feature in features])


def open(path: str | os.PathLike[str], *, version: int | None = None) -> Dataset:
    """Opens the published version of a dataset, or an earlier one."""
    return Dataset(path, version)
