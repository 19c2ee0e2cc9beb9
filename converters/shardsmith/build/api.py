"""`shardsmith.convert`."""

import os
from collections.abc import Mapping, Sequence

from shardsmith.build import run
from shardsmith.build.run import Summary
from shardsmith.spec.errors import UsageError
from shardsmith.spec.recipe import Recipe
from shardsmith.spec.table import Table


def convert(
    source: Table | Sequence[Table],
    output: str | os.PathLike[str],
    *,
    split: Mapping[str, float] | str | None = None,
    split_by: str | None = None,
    seed: int | None = None,
    shard_size: int | str | None = None,
    workers: int | None = None,
    max_bad: int | str | None = None,
    rebuild: bool = False,
) -> Summary:
    """Publishes the sources as a version of the dataset in `output`, or raises and publishes nothing.

    Running it again does only the tasks whose inputs changed or whose results are missing.

    Args:
        source: One source or several.
        output: A new or empty folder, or a dataset to update.
        split: Shares that add up to 1, such as `{"train": 0.9, "val": 0.1}`. By default all is train.
        split_by: A feature whose equal values stay in one split.
        seed: Of the split's hash. The default is 0.
        shard_size: The most that a shard holds, in bytes or as text. The default is "128MB".
        workers: Processes. The default is one for each core.
        max_bad: Rejects to accept, as a count or as a share such as "0.1%". The default is 0.
        rebuild: Convert everything again, and accept changed options, new columns and lost inputs.

    Returns:
        The `version`, the `records` of each split, the numbers `rejected` and `skipped`, and `notes` on what
        was detected, renamed or rounded.
    """
    sources = tuple(source) if isinstance(source, list | tuple) else (source,)
    if not all(isinstance(each, Table) for each in sources):
        raise UsageError("convert takes sources, such as shardsmith.Table(path) or shardsmith.Table(dataframe).")
    options = {
        "split": split,
        "split_by": split_by,
        "seed": seed,
        "shard_size": shard_size,
        "workers": workers,
        "max_bad": max_bad,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return run.run(Recipe(sources=sources, output=output, **given), rebuild=rebuild)[0]
