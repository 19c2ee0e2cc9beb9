"""The named checks for records that are in the wrong split."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.provenance import Provenance, TaskRecord, integers, to_table
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.options.sample_source import SampleSource
from shardsmith.store.manifest import CONTENTS, SOURCE, Split, SplitKey
from shardsmith.transforms.split import MISORDERED, UNMATCHED


def doubts(
    context: RunContext, key: SplitKey, default: str | None, splits: Mapping[str, Split], tasks: Sequence[TaskRecord]
) -> Iterator[Doubt]:
    """`default` is the key that a new dataset of this kind has."""
    recipe = context.recipe
    reports = [report for task in tasks if task.result for report in task.result.conditions.reports]
    if any(report.get("counts", {}).get(UNMATCHED) for report in reports):
        [name] = recipe.split
        yield Doubt(
            "unmatched-split",
            f"Some values of {wording.quote(key.feature)} match no rule of --split-from or --split-values. Their "
            f"records follow --split, and so go to {name}, although a rule says which records {name} has.",
            "To set them aside, add --split others=1.",
        )
    if any(report.get("counts", {}).get(MISORDERED) for report in reports):
        yield Doubt(
            "alphabetical-split",
            f"This dataset compares {wording.quote(key.feature)} with --split-from letter by letter, as it always has. "
            "That is not the order of the times or numbers in it, so later records can be in an earlier split.",
            "Convert into a new folder, and train again.",
        )
    if len(recipe.split) == 1 or key.feature not in (None, CONTENTS) or default is None:
        return
    if key.feature == CONTENTS and recipe.of_kind(SampleSource):  # each sample or document is split by its own contents
        return
    if default == CONTENTS and key.row == (SOURCE,):
        yield from _copies_in_two_splits(
            key, tasks, context.published.provenance if context.published else Provenance()
        )
    elif key.feature is None:
        yield from _key_in_two_splits(default, [split for name, split in splits.items() if name in recipe.split])


def _key_in_two_splits(name: str, splits: Sequence[Split]) -> Iterator[Doubt]:
    """Judges by the ranges of an integer feature, which overlap as soon as one value is in two splits."""
    found = [split.statistics[name] for split in splits if name in split.statistics]
    ranges = sorted((each.min, each.max) for each in found if each.min is not None and each.max is not None)
    if any(low <= high for (_, high), (low, _) in itertools.pairwise(ranges)):
        yield Doubt(
            "split-leak",
            f"This dataset is split row by row, so rows with the same {wording.quote(name)} can be in several splits.",
            f"Use --split-by {name} with --rebuild --refit, or convert into a new folder, and train again.",
        )


def _copies_in_two_splits(key: SplitKey, tasks: Sequence[TaskRecord], published: Provenance) -> Iterator[Doubt]:
    """Finds two files with the same contents that their paths have sent to different splits."""
    outputs = [output for task in tasks if task.result for output in task.result.outputs.values()]
    if key.feature == CONTENTS and all(max(output.records) <= 1 for output in outputs):
        return
    parts = defaultdict(list)
    for task in tasks:
        if not task.result:
            continue
        rows = published.of_task(task.key) if task.rows is None else to_table(task.rows)
        # Empty files do not count as copies, because their records can only come from their names.
        is_free = ~arrays.present(rows["split"].combine_chunks()) & (integers(rows["size"]) > 0)
        for split, output in task.result.outputs.items():
            has_records = is_free & (np.array(output.records) > 0)
            parts[split].append(rows.select(["path", "hash"]).take(arrays.from_ints(np.flatnonzero(has_records))))
    for first, second in itertools.combinations(map(pa.concat_tables, parts.values()), 2):
        if copies := _same_contents(first, second):
            yield Doubt(
                "split-leak",
                f"{shown(copies[0])} and {shown(copies[1])} have the same contents, but are in different splits, "
                "because they are split by their paths.",
                "Remove the copies." if key.feature else "Remove the copies, or convert into a new folder.",
            )


def _same_contents(first: pa.Table, second: pa.Table) -> tuple[str, str] | None:
    """Returns the path of a file in each table, if two have the same hash."""
    import pyarrow.compute as pc

    places = pc.index_in(second["hash"], value_set=first["hash"]).combine_chunks()
    if places.null_count == len(places):
        return None
    row = int(arrays.present(places).argmax())
    return first["path"][places[row].as_py()].as_py(), second["path"][row].as_py()
