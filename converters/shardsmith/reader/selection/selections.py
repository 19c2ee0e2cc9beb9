"""`Selection`, which lets a loader read something other than one whole split.

Its subclasses are in `rows.py`, `balanced.py`, `grouped.py` and `mixed.py`.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.arguments import RECORD_NUMBER, integer, require_unused
from shardsmith.reader.selection import folding, rowset
from shardsmith.reader.selection.folding import Fold, FoldDraw, FoldRequest
from shardsmith.reader.selection.keys import By
from shardsmith.reader.selection.populations import BlockTable, EpochKey, Population, RowPopulation
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits, SourceKey

if TYPE_CHECKING:
    import pyarrow.compute

Folds = list[tuple["Selection", "Selection"]]

MAX_SAMPLES = 1 << 44


@dataclass(frozen=True)
class SourcePlaces:
    """Where the rows of each source lie, by its key, and how a view makes samples of rows if not one for each."""

    tables: Mapping[SourceKey, BlockTable]
    expand: Callable[[BlockTable, RowSet], Population] | None = None

    def population(self, source: SelectedSplits, rows: RowSet) -> Population:
        """Returns the samples that these rows give."""
        return (self.expand or RowPopulation)(self.tables[source.key], rows)


class Selection(abc.ABC):
    """An immutable choice of rows. Create one with `Dataset.select`, refine it, and pass it to a `Loader`.

        rows = data.select("train").where(pc.field("price") > 0).balance()
        loader = reader.Loader(rows, batch_size=256)

    Each method returns a new selection, and none changes the dataset. `where`, `sample`, `distinct` and `folds` always
    choose among the stored rows. If you call one after `balance`, `groups` or `mix`, that earlier step is applied
    again to the remaining rows.
    """

    _sources: list[SelectedSplits]
    _training: bool
    _width: int | None = None  # the rows of a sample, if samples are groups
    _groupings: tuple[tuple[str, ...], ...] = ()  # the features that it, or each of its parts, is grouped by
    _outer_folds: tuple[FoldDraw, ...] = ()  # of the folds that it is a part of

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of samples in an epoch. A view such as `Windows` can give a loader more than that."""

    def __repr__(self) -> str:
        steps = self._describe(with_digests=False)
        datasets = dict.fromkeys(f"{each.folder.root!r} version {each.manifest.version}" for each in self._sources)
        samples = wording.count(len(self), "sample")
        return wording.printable(f"<Selection of {samples} from {' and '.join(datasets)}: {steps}>")

    def where(self, expression: "pyarrow.compute.Expression") -> "Selection":
        """Keeps the rows for which a pyarrow expression is true. A comparison never matches a missing value.

        A stored NaN is not missing, so find it with `is_nan()`. Write an integer from 2^63 on as
        `pa.scalar(n, pa.uint64())`. To compare names that are numbers by size, use `pc.field(name).cast("int64")`.
        """
        return self._map(lambda rows: rows.where(expression))

    def sample(self, share: float, *, seed: int = 0, by: By = None) -> "Selection":
        """Keeps about this fraction of the rows. A row that is kept is still kept after data has been added.

        Rows with the same values of the features in `by` are kept or dropped together. The default is the meta
        feature `source` where each record comes from a file of its own, and otherwise the row's values. In those,
        words that a vocabulary has gained since the first version count as unknown, so that `grow_vocab` moves no row.
        The hash is independent of the one that assigns splits.
        """
        return self._map(lambda rows: rows.sample(share, seed=seed, by=by))

    def distinct(self, by: By = None) -> "Selection":
        """Drops duplicates. It keeps the first row for each value of the features in `by`, by default all inputs.

        Like `groups`, it compares keys by a 64-bit hash. With 100 million different keys, the probability that any two
        collide is about 1 in 4,000. Above 2 million rows, it needs 16 bytes for each in the system's temporary folder.
        """
        return self._map(lambda rows: rows.distinct(by))

    def balance(self, weights: Mapping[Any, float] | None = None, *, by: str | None = None) -> "Selection":
        """Undersamples every class to the size of the smallest. In training, each epoch uses the next rows of a class.

        With `weights`, the size of each class that it names is multiplied by its weight instead, so a weight above 1
        repeats rows. The classes are the values of the feature `by`, which defaults to the label.
        """
        return self._map(lambda rows: rows.balance(weights, by=by))

    def groups(self, by: str | Sequence[str], size: int | None = None, positives: int | None = None) -> "Selection":
        """Combines the rows that have the same value of `by` into one sample, with arrays of shape `[B, size, ...]`.

        `size` defaults to the size of the largest group. A smaller group is padded, and the feature "mask" is true
        for its real rows. A larger group gives new random rows in each epoch of training, and otherwise its first rows.
        With `positives`, a sample has that many rows whose label is above 0, or all that its group has, and other
        rows fill the rest. Groups without such a row are left out.
        """
        return self._map(lambda rows: rows.groups(by, size, positives))

    def folds(self, k: int, *, by: By = None, stratify: bool | str = False, seed: int = 0) -> Folds:
        """Returns `k` pairs `(train, val)` of selections for cross-validation. Each row is in exactly one `val`.

        Rows with the same values of `by` go to the same fold, and a row stays in its fold when data is added. The
        default is the dataset's split key, so rows that stay together in a split stay together in a fold.
        `stratify=True` gives each fold an equal share of each class. It is meant for small datasets, and its folds
        can change when data is added. The classes are the values of the label, or of the feature that `stratify` names.
        """
        k, seed = integer("k", k, 2, folding.MAX_FOLDS), integer("seed", seed, 0)
        self._require_rows("folds")
        request = FoldRequest(k, by, stratify, seed, self._groupings, self._outer_folds)
        pairs = []
        for fold in folding.assign(self._row_sets(), request):
            held_out = self._held_out(fold)
            assert held_out is not None  # no fold is empty
            pairs.append((self._trained_on(fold), held_out))
        return pairs

    def read(self, *, features: Sequence[str] | None = None, record_number: bool = False) -> pa.Table:
        """Returns the stored values of the rows that a loader with `training=False` delivers, in its order.

        Groups are returned as their rows, one group after another. `record_number=True` adds a column of that name.
        """
        first = self._sources[0]
        chosen = first.manifest.features if features is None else first.features(features, "features")
        if record_number:
            require_unused(RECORD_NUMBER, [feature.name for feature in chosen], "record_number=True")
        offsets = np.cumsum([0, *(source.size for source in self._sources)]).tolist()
        pairs = list(zip(self._sources, offsets, strict=False))
        numbers = np.zeros(0, np.int64)
        if len(self):
            places = SourcePlaces({s.key: BlockTable(s.blocks.first, s.blocks.held, offset) for s, offset in pairs})
            numbers = self._population(places).epoch(EpochKey())(np.arange(len(self))).rows.ravel()
            numbers = numbers[numbers >= 0]
        own = ((s, numbers[(numbers >= offset) & (numbers < offset + s.size)] - offset) for s, offset in pairs)
        table = pa.concat_tables([source.read(rowset.some_rows(source.size, rows), chosen) for source, rows in own])
        if (np.diff(numbers) <= 0).any():
            table = table.take(rowset.some_rows(offsets[-1], numbers).ranks(numbers))
        return table.append_column(RECORD_NUMBER, arrays.from_ints(numbers)) if record_number else table

    @abc.abstractmethod
    def _map(self, step: Callable[["Selection"], "Selection"]) -> "Selection":
        """Applies `step` to the selections that this one is built from, and builds it again from the results."""

    def _trained_on(self, fold: Fold) -> "Selection":
        """Returns the training rows of a fold."""
        return self._map(lambda rows: rows._trained_on(fold))

    @abc.abstractmethod
    def _held_out(self, fold: Fold) -> "Selection | None":
        """Returns the validation rows of a fold, which are neither balanced nor weighted, or None if there are none."""

    @abc.abstractmethod
    def _row_sets(self) -> list[tuple[SelectedSplits, RowSet]]:
        """Returns the stored rows that its samples are drawn from."""

    @abc.abstractmethod
    def _population(self, places: SourcePlaces) -> Population:
        """Returns its samples in the form that a sampler draws from."""

    @abc.abstractmethod
    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        """Returns how many rows of an epoch have each value."""

    @abc.abstractmethod
    def _describe(self, *, with_digests: bool) -> str:
        """Lists its steps. Saved states add digests, which tell apart different selections of the same shards."""

    @property
    def _is_whole(self) -> bool:
        """Whether it is all rows of its splits."""
        return False

    def _require_rows(self, option: str) -> None:
        if not len(self):
            raise OptionError(
                option, "the selection is empty. Loosen its filters, or check len() first, as since= may find no rows."
            )


class DerivedSelection(Selection):
    """A selection that makes its samples from the rows of a `base`, which is one set of rows of one source."""

    def __init__(self, base: Selection) -> None:
        [(self._source, self._rows)] = base._row_sets()
        self._base, self._sources = base, base._sources
        self._training, self._outer_folds = base._training, base._outer_folds

    def _row_sets(self) -> list[tuple[SelectedSplits, RowSet]]:
        return [(self._source, self._rows)]
