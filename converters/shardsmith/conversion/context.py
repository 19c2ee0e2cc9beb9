"""What all stages of one run share."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.workers.pool import WorkerPool
from shardsmith.filesystems import os_errors
from shardsmith.options.recipe import Recipe
from shardsmith.sources.kinds import Kind
from shardsmith.store.folder import DatasetFolder
from shardsmith.transforms.plan import keep_only


@dataclass(frozen=True)
class RunContext:
    """The options and resources of one run."""

    recipe: Recipe
    kind: Kind
    workers: WorkerPool  # with the staging area that they write to
    published: PublishedVersion | None
    donor: PublishedVersion | None = None  # the dataset that --schema-from names
    rebuild: bool = False
    may_recount: bool = False  # whether a lost vocabulary is counted again, to see if it comes out the same
    function_digests: tuple[str, ...] = ()  # that the next version records


@contextlib.contextmanager
def explaining(folder: DatasetFolder) -> Iterator[None]:
    """Gives the operating system's errors a place and a remedy, and frees the vocabularies that a run has loaded."""
    try:
        with os_errors.explained(folder.root, "Finished work is kept."):
            yield
    finally:
        keep_only({})
