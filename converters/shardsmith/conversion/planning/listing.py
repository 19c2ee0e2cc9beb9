"""The first stage: lists the inputs. It reads only folders, label lists, and the sizes and times of files."""

import contextlib
import functools
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardsmith.conversion.groups import REVISION
from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.provenance import integers, stored_path, to_rows, to_table
from shardsmith.conversion.published import stored_options, with_layout
from shardsmith.conversion.published_splits import PublishedSplits
from shardsmith.conversion.workers.pool import spread
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.split_folders import SplitContext
from shardsmith.discovery.split_names import TRAIN
from shardsmith.filesystems import object_store
from shardsmith.kernels import arrays, hashing
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Note
from shardsmith.options.recipe import Recipe
from shardsmith.options.source import Source
from shardsmith.sources.kinds import Kind
from shardsmith.store.folder import DatasetFolder


@dataclass(frozen=True)
class Listing:
    """The inputs in their order, as a table, so that a million of them cost no Python objects."""

    table: pa.Table  # the fields of `Input`, and the number of the source that named it
    sources: tuple[Source, ...]
    undecodable: dict[str, str]  # the paths that are not UTF-8, by how the table has them
    notes: tuple[Note, ...]
    stamp: str | None  # a digest of everything that the run depends on, if that is quick to compute
    is_self_contained: bool  # whether the records depend on no side file and no data in memory

    def inputs(self, table: pa.Table) -> list[tuple[Input, Source]]:
        """Returns the objects for some rows of the table."""
        rows = to_rows(table.select(Input._fields))
        found = (Input(self.undecodable.get(row.path, row.path), *row[1:5]) for row in rows)
        return list(zip(found, map(self.sources.__getitem__, integers(table["source"]).tolist()), strict=True))


def list_inputs(recipe: Recipe, kind: Kind, *, is_update: bool) -> Listing:
    """This comes before any write, so that a wrong path leaves nothing behind."""
    local = functools.partial(spread, None if recipe.scheduler else recipe.workers)
    splits = SplitContext(
        earlier=PublishedSplits(DatasetFolder(recipe.output)) if is_update else None,
        listed={value for values in recipe.split_values.values() for value in values},
        has_train_in_memory=any(source.in_memory and source.split == TRAIN for source in recipe.sources),
        divides_into_train=TRAIN in recipe.destinations(None),
    )
    finder = InputFinder(kind.notes, may_be_gone=is_update and recipe.on_missing != "fail", spread=local, splits=splits)
    with object_store.cached_listings():
        sides = _side_files(recipe)
        found = kind.with_named_splits(kind.list_inputs(finder), finder)
    inputs, places = [input for input, _ in found], {id(source): i for i, source in enumerate(recipe.sources)}
    sources = [places[id(source)] for _, source in found]
    bound = {input.split for input in inputs} | {source.split for source in recipe.sources if source.in_memory}
    if len(recipe.destinations(None)) > 1 and bound and all(bound):
        raise UsageError(
            "--split has no records to divide, because every source names its split or is named like one. Remove "
            "--split, or give a source without a split."
        )
    paths, stamp = [input.path for input in inputs], None
    if sides is not None:
        # The layout is left out, so that the stamp still holds after `compact` has changed it.
        options = json.dumps([REVISION, recipe.grow_vocab, with_layout(stored_options(recipe.data_options()), None)])
        states = [(*input, source) for input, source in zip(inputs, sources, strict=True)]
        stamp = hashing.digest([options, [*map(tuple, sides)], states])
    missing_inputs.check_compressed_copies(paths)
    return Listing(
        table=to_table(inputs, Input._fields).append_column("source", arrays.from_ints(np.array(sources))),
        sources=recipe.sources,
        undecodable={stored_path(path): path for path in paths if not path.isascii() and stored_path(path) != path},
        notes=tuple(kind.notes),
        stamp=stamp,
        is_self_contained=sides == [],
    )


def _side_files(recipe: Recipe) -> list[Input] | None:
    """Returns the lists, labels and texts beside the inputs, or None where their states would not be quick to tell.

    It is called before they are read, so that a change in between shows in the next run.
    """
    if any(source.in_memory for source in recipe.sources):
        return None
    with contextlib.suppress(DataError, OSError):  # whoever reads them gives the better message
        found = [match for source in recipe.sources for match in InputFinder([]).matches(source, source.side_paths())]
        if not any(match.is_folder for match in found):
            return [Input.of(match.path, match.split) for match in found]
    return None
