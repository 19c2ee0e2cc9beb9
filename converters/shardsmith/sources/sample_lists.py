"""The steps by which a kind whose inputs are samples uses the lists of `--labels`."""

import os
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import Any

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.split_names import TRAIN
from shardsmith.options import paths
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import ListedSource
from shardsmith.schema.label_lists import joining, meta_columns, split_column
from shardsmith.schema.label_lists.joining import LabelList
from shardsmith.schema.label_lists.meta_columns import MetaColumns
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import SampleOrigin, name_below
from shardsmith.schema.sample_names import SampleNames
from shardsmith.store.schema import Schema


def own_files(spec: ListedSource) -> set[str]:
    """Returns the paths of a source's lists and class file, which are no samples wherever they lie."""
    own = {*(input.path for input in joining.label_files(spec)), *map(paths.absolute, spec.classes)}
    return own | {os.path.realpath(path) for path in own}


def join(options: DataOptions, origins: Mapping[str, SampleOrigin], notes: list[Note]) -> list[LabelList]:
    """Joins the lists of each source to its samples."""
    found: list[LabelList] = []
    for spec in (spec for spec in options.of_kind(ListedSource) if spec.labels):
        if sources := {path: name_below(at.root, path) for path, at in origins.items() if at.spec is spec}:
            found += joining.join_all(spec, SampleNames(sources), options, notes)
    return found


def with_splits(
    found: list[tuple[Input, Any]],
    origins: MutableMapping[str, SampleOrigin],
    lists: Sequence[LabelList],
    options: DataOptions,
    finder: InputFinder,
) -> list[tuple[Input, Any]]:
    """Puts the samples that the lists hold out into their splits. One that is held out already stays where it is."""
    trained = {input.path for input, _ in found if input.split in (None, TRAIN)} if lists else set()
    if not (held := split_column.held_out(lists, trained, options, finder.split_context.earlier, finder.notes)):
        return found
    for path, split in held.items():
        origins[path] = origins[path]._replace(split=split)
    return [(input._replace(split=held[input.path]) if input.path in held else input, spec) for input, spec in found]


def for_prediction(
    options: DataOptions, origins: Mapping[str, SampleOrigin], schema: Schema, taken: Collection[str]
) -> MetaColumns:
    """Returns the meta features that the lists of new samples give them. `taken` has those that come from paths."""
    if not any(feature.role == "meta" and feature.name not in taken for feature in schema.features):
        return MetaColumns()
    lists = [(listed, ()) for listed in join(options, origins, [])]
    found = meta_columns.read(lists, list(origins), taken, SchemaPolicy(schema), [], may_lack=True)
    found.features = [each for each in found.features if found.values[each.name].null_count < len(origins)]
    found.values = {each.name: found.values[each.name] for each in found.features}
    return found
