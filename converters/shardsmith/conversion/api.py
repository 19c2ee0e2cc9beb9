"""`shardsmith.convert` and `shardsmith.run`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardsmith.conversion import recipe_file
from shardsmith.conversion import run as running
from shardsmith.conversion.summary import Summary
from shardsmith.options import validation
from shardsmith.options.errors import UsageError
from shardsmith.options.recipe import Recipe
from shardsmith.options.source import Source


def convert(
    source: Source | Sequence[Source],
    output: str | os.PathLike[str],
    *,
    split: Mapping[str, float] | str | None = None,
    split_by: str | None = None,
    split_values: Mapping[str, Sequence[object]] | None = None,
    split_from: Mapping[str, object] | None = None,
    split_last: Mapping[str, object] | None = None,
    seed: int | None = None,
    shard_size: int | str | None = None,
    compression: str | None = None,
    layout: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    max_bad: int | str | None = None,
    on_missing: str | None = None,
    grow_vocab: bool = False,
    add_columns: bool = False,
    stall_timeout: float | None = None,
    schema_from: str | os.PathLike[str] | None = None,
    checks: Mapping[str, float | str] | None = None,
    allow: Sequence[str] | None = None,
    refit: bool = False,
    rebuild: bool = False,
    dry_run: bool = False,
) -> Summary:
    """Publishes the sources as a version of the dataset in `output`, or raises and publishes nothing.

    Running it again converts only the inputs that have changed, and those whose results are missing.

        source = shardsmith.Table("logs/*.csv", label="clicked")
        summary = shardsmith.convert(source, "clicks", split={"train": 0.9, "val": 0.1})

    Args:
        source: One source or several.
        output: A new or empty folder, or a dataset to update. Like a source, it may be an `s3://` or `gs://` URL.
        split: Shares that add up to 1, such as `{"train": 0.9, "val": 0.1}`. By default all records go to train.
        split_by: A feature whose equal values stay in one split.
        split_values: For each split, the values of `split_by` whose records go there.
        split_from: For each split, the first time or number of `split_by` whose records go there. Text is
            ordered by its numbers, and must all be written like the start, as in "W9" or "2024-9".
        split_last: For each split, the latest period of `split_by` whose records go there, such as `{"val": "7d"}`.
            Rows that `on_missing="keep"` has kept move too.
        seed: The seed of the hash that assigns records to splits. The default is 0.
        shard_size: The maximum size of a shard, in bytes or as text. The default is "128MB".
        compression: "gzip" compresses the shards. `shard_size` counts their bytes before compression.
        layout: "rows" writes one Example for each row. "packed" writes one for each block of rows, which is several
            times smaller and faster to read. The default is the dataset's current layout, or "rows" for a new one.
        workers: The number of processes, by default one for each core. On a cluster, the most tasks that run at once.
        scheduler: The address of a Dask cluster to do the work on.
        max_bad: The rejected records to allow, as a count or a share such as "0.1%". The default is 0.
        on_missing: What to do with the records of an input that is gone: "fail", the default, "keep" or "drop".
            For an input that has shrunk, "keep" stores the old records under a name such as "app.csv (version 3)",
            without those whose values the input still has. From then on, it does so whenever the input loses most
            of its records. Otherwise a rewritten input that keeps half of its length replaces its records.
        grow_vocab: Add new words and classes to the vocabularies, with the next free ids.
        add_columns: Let a file bring a new column. Other records have it as missing, and their shards stay.
            In a first conversion, one file must have only the columns that all files share. The type is inferred
            and then frozen, and a column without values becomes text. In that run, `types`, `multi`, `vocab` and
            `hash` may gain entries for it without `rebuild`. If it is hashed, a missing or empty value is stored as
            missing. If it is tokenized, or the source has a `function`, all inputs are converted again.
        stall_timeout: The seconds after which a worker that makes no progress is stopped. The default is 900.
        schema_from: A dataset to take the types, transforms, vocabularies and classes from. Its side tables are read
            from their original paths unless you name others. If a sample's name does not match the dataset's
            `extract` patterns or naming scheme, the features that come from the name are missing.
        checks: Limits that a version must meet, such as `{"min_new_records": 1000}`. The new records are those of
            the tasks that ran, without the earlier records of tasks that only grew.
        allow: The named checks to accept, such as `["total-row"]`. The error of a failed check gives its name.
        refit: Compute the figures of `Standardize` and `Quantiles` again. They are otherwise frozen.
        rebuild: Convert everything again, which allows changed options and new columns.
        dry_run: Write nothing, and only list in `would_run` the work that would be done and why.

    Returns:
        The `version`, the `records` of each split, the numbers `rejected` and `skipped`, and `notes` on what
        was detected, renamed or rounded.
    """
    given = {name: value for name, value in locals().items() if name in Recipe.model_fields and value is not None}
    sources = tuple(source) if isinstance(source, list | tuple) else (source,)
    if not all(isinstance(each, Source) for each in sources):
        raise UsageError("convert takes sources, such as shardsmith.Table(path) or shardsmith.Table(dataframe).")
    return running.run(Recipe(sources=sources, **given), rebuild=rebuild, dry_run=dry_run)


def run(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    max_bad: int | str | None = None,
    on_missing: str | None = None,
    grow_vocab: bool | None = None,
    add_columns: bool | None = None,
    stall_timeout: float | None = None,
    schema_from: str | os.PathLike[str] | None = None,
    checks: Mapping[str, float | str] | None = None,
    allow: Sequence[str] | None = None,
    refit: bool | None = None,
    rebuild: bool = False,
    dry_run: bool = False,
) -> Summary:
    """Publishes the dataset that a TOML recipe describes, or raises and publishes nothing.

        summary = shardsmith.run("clicks.toml", checks={"min_new_records": 1000})

    The keyword arguments are those of `convert` that do not change the records. Each overrides the recipe's value,
    except that `checks` and `allow` add to the recipe's.

    Args:
        recipe: The TOML file. Paths in it are relative to the file.
        output: The folder or URL to write the dataset to, instead of the one in the recipe.

    Returns:
        The same summary as `convert`.
    """
    given = {name: value for name, value in locals().items() if name in Recipe.model_fields and value is not None}
    output = None if output is None else validation.path("output", output)
    loaded = recipe_file.load(Path(validation.path("recipe", recipe)), output)
    merged = Recipe(**dict(loaded) | given)
    all_checks = loaded.checks.model_copy(update=merged.checks.model_dump(exclude_none=True))
    merged = merged.model_copy(update={"checks": all_checks, "allow": (*loaded.allow, *merged.allow)})
    return running.run(merged, rebuild=rebuild, dry_run=dry_run)
