"""The steps by which a kind whose inputs are samples uses the lists of `--labels`."""

import os
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Piece
from shardsmith.discovery.split_folders import MIXED_SPLITS, common_folder
from shardsmith.discovery.split_names import TRAIN
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import ListedSource
from shardsmith.schema.columns import joins
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.label_lists import label_list, list_values, split_column
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.label_lists.list_values import ListedColumns
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import SampleOrigin, name_below
from shardsmith.schema.sample_names import SampleNames
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch
from shardsmith.transforms.split import row_hashes

P = TypeVar("P", bound=Piece)

_PATH = "/path"  # the key of the side table, which no column can be called


def own_files(spec: ListedSource) -> set[str]:
    """Returns the paths of a source's lists and class file, which are no samples wherever they lie."""
    own = {*(input.path for input in _files(spec)), *map(paths.absolute, spec.classes)}
    return own | {os.path.realpath(path) for path in own}


def _files(spec: ListedSource) -> list[Input]:
    """The lists do not take the split of their source, because they may divide train."""
    return label_list.files(spec.model_copy(update={"split": None}), spec.labels)


def read(options: DataOptions, origins: Mapping[str, SampleOrigin], notes: list[Note]) -> list[LabelList]:
    """Reads the lists of each source, and finds its samples in them."""
    found: list[LabelList] = []
    for spec in (spec for spec in options.of_kind(ListedSource) if spec.labels):
        if sources := {path: name_below(at.root, path) for path, at in origins.items() if at.spec is spec}:
            samples = SampleNames(sources)
            found += (own := [label_list.read(input, spec, samples, notes) for input in _files(spec)])
            if not any(listed.samples for listed in own):
                listed, actual = (wording.quote(next(iter(names)), 200) for names in (own[0].names, sources.values()))
                raise DataError(
                    f"{shown(own[0].path)}: no row names a sample. It has names such as {listed}, and the samples have "
                    f"names such as {actual}. Check the path, or choose another column with --name-column."
                )
    for each in found:
        if unused := [name for row, name in enumerate(each.names) if row not in each.samples]:
            notes.append(f"{shown(each.path)}: no sample is called {wording.listing(unused, 3)}.")
    return found


def with_splits(
    found: list[tuple[Input, Any]],
    origins: MutableMapping[str, SampleOrigin],
    lists: Sequence[LabelList],
    options: DataOptions,
    finder: InputFinder,
) -> list[tuple[Input, Any]]:
    """Puts the samples that the lists hold out into their splits. One that is held out already stays where it is.

    Those that the lists put in train stay without a split, so that `--split` can divide them.
    """
    if not lists:
        return found
    trained, earlier = {input.path for input, _ in found if input.split in (None, TRAIN)}, finder.split_context.earlier
    parts = [(listed, split_column.take(listed, options, finder.notes)) for listed in lists]
    parts = [(listed, splits) for listed, splits in parts if not trained.isdisjoint(listed.samples.values())]
    finder.notes += split_column.mixed_lists(parts, "--labels")
    splits = list_values.by_sample(parts, "splits", lists[0].problems)
    held = {path: split for path, split in splits.items() if split != TRAIN and path in trained}
    unsplit = [path for listed, own in parts if not any(own) for path in listed.samples.values() if path not in splits]
    asked = [*held, *filter(trained.__contains__, unsplit)]
    published = earlier.splits_of(asked, common_folder(map(os.path.dirname, trained))) if asked and earlier else {}
    was_held = [path for path, own in published.items() if any(split not in (None, TRAIN) for split in own)]
    if lost := [path for path in was_held if path not in held]:
        cause = f"The dataset has held out {shown(lost[0])}, but its label list now gives no splits."
        finder.notes.append(Doubt(MIXED_SPLITS, cause, "Restore them, or such samples would go into training."))
    if not was_held and (path := next((path for path in published if path in held), None)):
        cause = f"A label list puts {shown(path)} in {held[path]}, but the dataset has not held it out."
        finder.notes.append(Doubt(MIXED_SPLITS, cause, "Convert into a new folder to take the splits from the list."))
        return found
    for path, split in held.items():
        origins[path] = origins[path]._replace(split=split)
    return [(input._replace(split=held[input.path]) if input.path in held else input, spec) for input, spec in found]


def for_prediction(
    options: DataOptions, origins: Mapping[str, SampleOrigin], schema: Schema, taken: Collection[str]
) -> ListedColumns:
    """Returns the meta features that the lists of new samples give them. `taken` has those that come from paths."""
    lists = [(listed, ()) for listed in read(options, origins, [])]
    found = list_values.meta_columns(lists, list(origins), taken, SchemaPolicy(schema), [], may_lack=True)
    found.values = {name: column for name, column in found.values.items() if column.null_count < len(column)}
    return found


def with_side_table(pieces: list[P], listed: ListedColumns, scratch: Scratch) -> list[P]:
    """Gives the pieces a side table that has their listed values by path. It lasts only for the run.

    The task of a piece depends on the digest of its own row alone, so other rows can change freely.
    """
    if not listed.values:
        return pieces
    paths = list(dict.fromkeys(piece.input.path for piece in pieces))  # a large text has several pieces
    columns = {_PATH: arrays.from_strings(paths), **listed.values}
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
    stored = StoredJoin(keys=(_PATH,), columns=tuple(listed.values), digest="")
    side = SideTable(stored, table, shared=joins.share(table, scratch))
    digests = dict(zip(paths, row_hashes(listed.values, len(paths)).tolist(), strict=True))
    return [
        piece.replace(side=side, side_digest=digests[path], problem=listed.problems.get(path, piece.problem))  # type: ignore[attr-defined]
        for piece, path in ((piece, piece.input.path) for piece in pieces)
    ]


def joined_columns(side: SideTable, sample_paths: Sequence[str]) -> dict[str, pa.Array]:
    return side.take(side.index.find([arrays.from_strings(sample_paths)]), side.stored.columns)
