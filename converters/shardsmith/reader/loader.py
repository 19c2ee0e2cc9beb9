"""`Loader` and `load`, which deliver a split or a selection in batches."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import UsageError
from shardsmith.options.model import parse_size
from shardsmith.reader import filling, process_group, quantiles, stacks, targets
from shardsmith.reader import state as states
from shardsmith.reader.adapters.cursor import EpochCursor
from shardsmith.reader.arguments import integer
from shardsmith.reader.batch_function import BatchFunction, Function
from shardsmith.reader.batch_spec import BatchParts, BatchSpec
from shardsmith.reader.dataset import Dataset
from shardsmith.reader.order import EpochOrder
from shardsmith.reader.sampler import Sampler
from shardsmith.reader.selection.agreement import joint_manifest
from shardsmith.reader.selection.fetching import JoinedBlocks
from shardsmith.reader.selection.packing import PackedPopulation
from shardsmith.reader.selection.populations import BlockTable, ExpandedPopulation, Population, RepeatedPopulation
from shardsmith.reader.selection.resuming import rest_of_epoch
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.sampling import PositionOrder, SelectionSampler, position_ranges
from shardsmith.reader.selection.selections import Selection, SourcePlaces
from shardsmith.reader.stream import BatchStream
from shardsmith.reader.views.base import BoundView, View
from shardsmith.reader.views.fill import Fill
from shardsmith.reader.views.pack import BoundPack, packed_feature
from shardsmith.store.blocks import Blocks
from shardsmith.store.manifest import SOURCE
from shardsmith.store.source_names import RowSources

if TYPE_CHECKING:
    import tensorflow
    from torch.utils.data import DataLoader

_SHUFFLE_BYTES = 128 << 20
_ORDERED_BYTES = 32 << 20  # the window size without shuffling, where it affects only memory use


class Loader:
    """Yields batches of NumPy arrays, in an order that depends only on the version, the epoch and these options.

        loader = reader.Loader("clicks", "train", batch_size=256)
        for features, label in loader:
            ...

    A batch is `(features, label)`, where `features` is a dict of arrays. If there is no label, it is only the dict.
    With `weight`, it is `(features, label, weight)`. Each iteration over the loader is the next epoch.

    Args:
        path: The dataset's folder or URL, an open `Dataset`, or a `Selection`.
        split: The split to read. Do not give it with a selection.
        batch_size: The number of samples in a batch of this process.
        features: The names of the features to deliver. The default is all inputs. The label need not be listed.
        views: A dict from feature names to views, which turn stored values into arrays.
        stack: A dict from new names to a glob or a list of features, such as `{"numbers": "I*"}`. Each entry replaces
            those features with one matrix `[B, columns]` of what their views give. Integers alone give int64. With
            decimals they give float32, or float64 if a column has that type.
        fill: The value for missing numbers and for padding, unless a view sets one. Without it, missing numbers are an
            error, and so is padding with a 0 that is also a real value. Ids and text have values of their own.
        training: Whether views make random choices. The default is true if the rows are from "train", unless they are
            new rows without labels that were converted with `schema_from`.
        shuffle: Whether to shuffle. The default is the value of `training`. Without it, records come in source order.
        shuffle_bytes: How much data is shuffled at a time, in bytes or as text such as "1GB". The reader keeps
            twice this much in memory.
        seed: The seed for shuffling and for random views.
        drop_remainder: Whether to drop the last samples of an epoch if they do not fill a batch.
        rank: The number of this process in distributed training, from 0 to `world_size - 1`. A training loader needs
            it under a process group of PyTorch, JAX or TensorFlow.
        world_size: The number of processes. All take the same number of steps, and together see each sample once.
        version: The number of an earlier version to read. The default is the published version.
        cache_dir: A local folder in which to cache what is read from an object store. Processes can share it.
        cache_bytes: The size limit of the cache, in bytes or as text such as "200GB".
        label: The name of the feature to deliver as the label, a list of names to get a dict of labels, or None for
            no label. The default, True, is the dataset's own label.
        weight: The name of the feature that holds each sample's weight, a dict of weights by class, or "balanced",
            which gives every class the same total weight.
        record_number: Whether to add "record_number" to the features. It is each sample's row in the selected splits.
        as_dict: With False, the only input is a bare array instead of a dict, as `keras.Sequential` takes it.
        map: A function `map(batch, rng)` that returns a new batch. It runs on each NumPy batch in the reader's
            threads, on several at once. `rng` is a NumPy generator that depends only on the seed, the epoch, the step
            and the rank. `tf` and `keras_inputs` first try it on a few batches, to learn which arrays it returns.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Dataset | Selection,
        split: str = "train",
        *,
        batch_size: int = 32,
        features: Sequence[str] | None = None,
        views: Mapping[str, View] | None = None,
        stack: stacks.StackOption | None = None,
        fill: float | None = None,
        training: bool | None = None,
        shuffle: bool | None = None,
        shuffle_bytes: int | str = _SHUFFLE_BYTES,
        seed: int = 0,
        drop_remainder: bool = False,
        rank: int = process_group.UNSET_RANK,
        world_size: int = 1,
        version: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int | str = "20GB",
        label: targets.Label = True,
        weight: targets.Weight = None,
        record_number: bool = False,
        as_dict: bool = True,
        map: Function | None = None,
    ) -> None:
        selection = _selected(path, split, version)
        manifest, split = joint_manifest(selection._sources)
        views, fill = views or {}, filling.checked(fill)
        if not isinstance(views, Mapping):
            raise UsageError(f"views must be a dict by feature name, such as {{NAME: {views!r}}}.")
        names = [features] if isinstance(features, str) else features
        labels = targets.labels(manifest, split, None if label is True and packed_feature(views, names) else label)
        parts = BatchParts(labels, None, bool(record_number), selection._width, bool(as_dict))
        training = targets.is_for_training(selection, parts.labels) if training is None else bool(training)
        shuffle = training if shuffle is None else bool(shuffle)
        self._needs_rank = training and rank is process_group.UNSET_RANK
        self._check_rank()
        for feature in parts.labels:
            if training or feature.name not in views:
                targets.require_present(feature, selection)
        parts = replace(parts, weights=targets.weights(manifest, parts.label, weight, selection, views, fill))
        if names and SOURCE in names and not manifest.stores_source:
            parts = replace(parts, sources=RowSources.joined([source.sources for source in selection._sources]))
        fitted = quantiles.fitted(views, selection._sources[0].folder, selection._sources[0].manifest)
        spec = BatchSpec(manifest, split, names, fitted, training, parts, fill, stacks.checked(stack))
        joined = _open_blocks(selection, spec, shuffle, cache_dir, parse_size(cache_bytes))
        world_size, window_bytes = integer("world_size", world_size, 1), parse_size(shuffle_bytes)
        options: dict[str, Any] = {
            "batch_size": integer("batch_size", batch_size, 1),
            "window_bytes": window_bytes if shuffle else min(window_bytes, _ORDERED_BYTES),
            "shuffle": shuffle,
            "seed": integer("seed", seed, 0),
            "drop_remainder": bool(drop_remainder),
            "rank": integer("rank", rank, 0, world_size - 1),
            "world_size": world_size,
        }
        sampler = _sampler(selection, joined, spec, training, options)
        spec.check(min(sampler.order.batch_size, len(sampler.order.run)))
        filling.require_filled(spec, selection)
        _require_exact(spec, selection)
        function = None if map is None else BatchFunction(map, options["seed"], options["rank"])
        self._stream = BatchStream(joined, sampler, spec, function)
        self._identity = states.identity(self._stream, selection, split, views, training)
        self._history: states.History = []  # of the epoch that `resume` has divided among a new number of ranks
        self._cursor = EpochCursor(sampler.order.steps)

    def __repr__(self) -> str:
        order, fields = self._stream.order, self._stream.spec.fields
        shown = [f"{each.name!r}: {each.type_name} {[order.batch_size, *each.static_shape]}" for each in fields[:12]]
        more = f" and {len(fields) - len(shown):,} more" if len(fields) > len(shown) else ""
        how = "shuffled" if order.shuffle else "in order"
        if order.world_size > 1:
            how += f", rank {order.rank} of {order.world_size}"
        more += ", before map" if self._stream.function else ""
        return f"<Loader of {wording.count(len(self), 'batch')}, {how}, with {', '.join(shown)}{more}>"

    def __len__(self) -> int:
        """Returns the number of steps, which is the same in every epoch and on every rank."""
        return self._stream.order.steps

    def __iter__(self) -> Iterator[Any]:
        """Returns an iterator over the batches of the next epoch."""
        return self.epoch(self._cursor.take().start // len(self))

    def epoch(self, number: int, start_step: int = 0) -> Iterator[Any]:
        """Returns an iterator over one epoch from `start_step` on. It does not depend on what was read before."""
        self._check_rank()
        return self._stream.batches(integer("number", number, 0), integer("start_step", start_step, 0, len(self)))

    def state(self, step: int) -> dict[str, Any]:
        """Returns a JSON-serializable dict to save with a model that has trained on `step` batches in total.

        You must count the steps yourself, across all epochs, because frameworks prefetch batches that they have not
        trained on yet. All ranks return the same state.
        """
        return states.at_step(self._identity, integer("step", step, 0), len(self), self._history)

    def resume(self, state: Mapping[str, Any]) -> int:
        """Checks a dict that `state` returned, and returns the step at which to continue.

        It raises `UsageError` if the state was saved with different data, options or shuffle algorithm. `world_size`
        may differ if `batch_size * world_size` is the same. This loader then finishes the interrupted epoch with its
        share of the samples that no rank has seen. If fewer are left than there are ranks, some ranks get the same
        sample, and a warning is logged. Resuming reads at most one shuffle window of data that it does not deliver.
        """
        step, history = states.read(state, self._identity, len(self))
        if history != self._history:
            stream, epoch = self._stream, step // len(self)
            within = [(world_size, stopped % len(self)) for world_size, stopped in history]
            rest = rest_of_epoch(stream.sampler, stream.joined.tables[0], epoch, within) if history else None
            stream.resumed, self._history = (epoch, rest) if rest else None, history
        return step

    def tf(self, initial_epoch: int = 0) -> "tensorflow.data.Dataset":
        """Returns a `tf.data.Dataset` of `len(self)` batches. Each iteration over it is the next epoch.

        In a forked process, it and its iterators raise `UsageError`. A dataset that is derived from it hangs there,
        like any other TensorFlow dataset.
        """
        extras.require_framework("tensorflow", "Loader.tf")
        from shardsmith.reader.adapters import tf_data

        return tf_data.epochs(self._stream, self._cursor_at(initial_epoch))

    def tf_stream(self, start_step: int = 0) -> "tensorflow.data.Dataset":
        """Returns an endless `tf.data.Dataset` of one epoch after another.

        `start_step` counts across all epochs. Every iteration over the dataset starts there and gives the same batches.
        """
        extras.require_framework("tensorflow", "Loader.tf_stream")
        from shardsmith.reader.adapters import tf_data

        self._check_rank()
        return tf_data.endless(self._stream, integer("start_step", start_step, 0))

    def tf_distribute(
        self, strategy: "tensorflow.distribute.Strategy", start_step: int = 0
    ) -> "tensorflow.distribute.DistributedDataset":
        """Distributes `tf_stream` with a strategy. Each worker is a rank, and divides its batches among its devices."""
        extras.require_framework("tensorflow", "Loader.tf_distribute")
        from shardsmith.reader.adapters import tf_distribute

        return tf_distribute.endless(self._stream, strategy, integer("start_step", start_step, 0))

    def keras(self, initial_epoch: int = 0) -> Any:
        """Returns data for `fit(..., shuffle=False)` on any backend, with `len(self)` steps and a new order each epoch.

        The result is the same as `tf()` on the TensorFlow backend, and a `keras.utils.PyDataset` on the others.
        """
        extras.require_framework("keras", "Loader.keras")
        from shardsmith.reader.adapters import keras_data

        return keras_data.epochs(self._stream, self._cursor_at(initial_epoch))

    def keras_inputs(self) -> Any:
        """Returns a new `keras.Input` of the right name, shape and type for each input array, nested as in a batch.

        A size is None where a later version may have longer values. If a SavedModel cannot hold a column's name, the
        input is named without spaces and accents. Its key stays the column's name, so pass the whole dict to the model.
        """
        extras.require_framework("keras", "Loader.keras_inputs")
        from shardsmith.reader.adapters import keras_data

        return keras_data.inputs(self._stream)

    def torch(self, start_step: int = 0, **options: Any) -> "DataLoader":
        """Returns a PyTorch `DataLoader`. Each iteration over it is the next epoch, with any number of workers.

        The first iteration begins at `start_step`, which counts across all epochs. `options` are passed to
        `DataLoader`, for example `num_workers` and `pin_memory`. Each worker decodes only its own batches, but keeps
        the rank's whole shuffle window in memory. Sparse rows are COO tensors, and text is a NumPy array of `str`.
        """
        extras.require_framework("torch", "Loader.torch")
        from shardsmith.reader.adapters import torch_data

        self._check_rank()
        return torch_data.data_loader(self._stream, integer("start_step", start_step, 0), options)

    def _check_rank(self) -> None:
        """It runs again whenever reading begins, because a process group can start after the loader was made."""
        if self._needs_rank:
            process_group.require_none()

    def _cursor_at(self, initial_epoch: int) -> EpochCursor:
        self._check_rank()
        return EpochCursor(len(self), integer("initial_epoch", initial_epoch, 0) * len(self))


def _selected(path: str | os.PathLike[str] | Dataset | Selection, split: str, version: int | None) -> Selection:
    if isinstance(path, Dataset):
        return (path if version is None else Dataset(path._folder.root, version)).select(split)
    if not isinstance(path, Selection):
        return Dataset(path, version).select(split)
    if split != "train" or version is not None:
        raise UsageError(
            "split and version cannot be given with a selection, which already has its own. "
            "Choose them when you make it: reader.open(path, version=...).select(split)."
        )
    path._require_rows("Loader")
    return path


def _open_blocks(
    selection: Selection, spec: BatchSpec, shuffle: bool, cache_dir: str | os.PathLike[str] | None, cache_bytes: int
) -> JoinedBlocks:
    """Reads the indexes of a selection's shards, with the lengths of those sequences that the order depends on."""
    measured = list(spec.buckets) if shuffle else []
    if spec.windows:
        measured.append(spec.windows.fields[0].name)
    blocks, layouts = [], []
    for source in selection._sources:
        blocks.append(Blocks(source.folder.with_cache(cache_dir, cache_bytes), source.shards, measured))
        layouts.append(spec.layout if source.manifest is spec.manifest else spec.layout_of(source.manifest))
    return JoinedBlocks(blocks, layouts)


def _require_exact(spec: BatchSpec, selection: Selection) -> None:
    """Finds the integers that a matrix would change before training starts, instead of in the batch that has them."""
    features = {feature.name: feature for feature in spec.input_features if feature.is_scalar}
    for stack in spec.stacks:
        low, high = stack.exact_range()
        for member in stack.members:
            feature, view = features.get(member.name), spec.views.get(member.name)
            if not feature or member.dtype.kind not in "iu" or not isinstance(view, Fill | None):
                continue
            found = spec.manifest.splits[spec.split].statistics[feature.name]
            if view and view.value and filling.has_missing(selection, feature):
                stack.require_exact([feature.name], np.array([view.value], member.dtype))
            if (found.min or 0) < low or (found.max or 0) > high:
                for source, rows in selection._row_sets():
                    for _, values in source.scan(rows, [feature], "stack"):
                        stack.require_exact([feature.name], feature.flat_numbers(values[0]))


def _sampler(
    selection: Selection, joined: JoinedBlocks, spec: BatchSpec, training: bool, options: dict[str, Any]
) -> Sampler | SelectionSampler:
    """Returns the sampler for a selection. `options` are the keyword arguments of `EpochOrder`."""
    if selection._is_whole and not spec.windows:
        [blocks] = joined.sources
        sizes = spec.layout.window_sizes(blocks, options["window_bytes"])
        order = EpochOrder(blocks.records * spec.repeats, sizes, **options)
        return Sampler(order, spec.repeats, spec.buckets, blocks.lengths)
    tables = {source.key: table for source, table in zip(selection._sources, joined.tables, strict=True)}
    if spec.windows:
        expand = functools.partial(_expanded, spec.windows, joined.lengths[spec.windows.fields[0].name])
        population = selection._population(SourcePlaces(tables, expand))
    else:
        population = selection._population(SourcePlaces(tables))
        population = RepeatedPopulation(population, spec.repeats) if spec.repeats > 1 else population
    order = PositionOrder(**position_ranges(population, options["window_bytes"]), **options)
    return SelectionSampler(order, 1 if spec.pack else spec.repeats, spec.buckets, joined.lengths, population, training)


def _expanded(view: BoundView, lengths: NDArray[np.int32], table: BlockTable, rows: RowSet) -> Population:
    """Returns the samples that a view makes of some rows, where their number depends on the rows' lengths."""
    if isinstance(view, BoundPack):
        return PackedPopulation(view, lengths, table, rows)
    return ExpandedPopulation(table, rows, functools.partial(_window_counts, view, lengths[table.offset :]), "parts")


def _window_counts(view: BoundView, lengths: NDArray[np.int32], rows: NDArray[np.int64]) -> NDArray[np.int64]:
    return view.counts(lengths[rows])


class _Options(TypedDict, total=False):
    """The keyword arguments of `Loader`, so that type checkers know those of `load`."""

    batch_size: int
    features: Sequence[str] | None
    views: Mapping[str, View] | None
    stack: stacks.StackOption | None
    fill: float | None
    training: bool | None
    shuffle: bool | None
    shuffle_bytes: int | str
    seed: int
    drop_remainder: bool
    rank: int
    world_size: int
    version: int | None
    cache_dir: str | os.PathLike[str] | None
    cache_bytes: int | str
    label: targets.Label
    weight: targets.Weight
    record_number: bool
    as_dict: bool
    map: Function | None


def load(
    path: str | os.PathLike[str] | Dataset | Selection, split: str = "train", **options: Unpack[_Options]
) -> "tensorflow.data.Dataset":
    """Returns a `tf.data.Dataset` of batches. Each iteration over it is the next epoch, with its own shuffle.

        model.fit(reader.load("clicks", "train", batch_size=256), epochs=5, shuffle=False)

    It takes the same arguments as `Loader`, and is short for `Loader(...).tf()`.
    """
    return Loader(path, split, **options).tf()
