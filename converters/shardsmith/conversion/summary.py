"""What a conversion reports to its caller."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardsmith.conversion import snippet
from shardsmith.conversion.commit.drift import lines as drift_lines
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.results import TaskResult
from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.store import overview
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest

_LARGE_BYTES = 32_000_000  # of shards before compression, written in one run
_TASKS_SHOWN = 40


@dataclass(frozen=True)
class Summary(CommandResult):
    """What `convert`, `run` or `adopt` did.

    Attributes:
        path: The dataset's absolute path. A URL is a string.
        version: The current version afterwards.
        published: Whether a new version was published. It is False if nothing had changed, and in a dry run.
        records: The number of records in each split.
        rejected: The number of records that could not be stored.
        skipped: The number of records that were skipped on purpose, such as blank lines.
        tasks_run: The number of tasks that ran. A task is the part of the input that one worker converts in one go.
        tasks_reused: The number of tasks whose earlier results were kept.
        seconds: The time that it took.
        notes: Sentences on what was detected, renamed or rounded.
        drift: How the new data differs from the previous version.
        would_run: In a dry run, each task that would run, with the reason.
    """

    path: Path | str
    version: int
    published: bool
    records: dict[str, int]
    rejected: int
    skipped: int
    tasks_run: int
    tasks_reused: int
    seconds: float
    notes: tuple[str, ...]
    drift: dict[str, Any] | None = field(repr=False)
    would_run: tuple[str, ...] | None

    def _lines(self) -> list[str]:
        lines: list[str] = vars(self).get("_description", [repr(self)])
        return lines


def _conversion_lines(summary: Summary, manifest: Manifest, output: str, *, in_order: bool) -> list[str]:
    total = wording.count(sum(summary.records.values()), "record")
    title = f"Published version {summary.version} of {output}: {total} in {summary.seconds:.1f} s."
    if not summary.published:
        title = f"Nothing changed: {output} stays at version {summary.version}, with {total}."
    features = f"Input features: {_inputs([each for each in manifest.features if each.role == 'input'])}."
    if label := manifest.label:
        classes = next(iter(manifest.splits.values())).statistics[label.name].classes
        kind = wording.count(len(classes), "class") if classes else label.describe()
        if label.is_annotation:
            kind = " and ".join(each.describe() for each in manifest.features if each.role == "label")
            kind += f" of {wording.count(len(classes), 'class')}" if classes and manifest.vocabularies else ""
        features += f" Label: {wording.quote(label.name)}, {kind}."
    return [
        title,
        *overview.splits(manifest),
        features,
        *overview.left_out(manifest, output),
        *summary.notes,
        *(drift_lines(summary.drift, manifest.features) if summary.drift else ()),
        snippet.reading(manifest, output, in_order=in_order),
    ]


def _inputs(features: Sequence[Feature]) -> str:
    """Names the features if there are few, because views and models need the names. Otherwise counts their types."""
    if len(features) <= 3:
        return "; ".join(f"{wording.quote(each.name, 40)}, {each.describe()}" for each in features) or "none"
    kinds = Counter(each.family() for each in features)
    return ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())


def _dry_run_lines(summary: Summary) -> list[str]:
    tasks = summary.would_run or ()
    title = f"Would run {wording.count(summary.tasks_run, 'task')} and reuse {summary.tasks_reused:,}."
    meaning = " A task is the part of the input that one worker converts in one go." if tasks else ""
    lines = [f"{title} Nothing was written.{meaning}", *(f"  {task}" for task in tasks[:_TASKS_SHOWN])]
    if len(tasks) > _TASKS_SHOWN:
        lines.append(f"  and {len(tasks) - _TASKS_SHOWN:,} more, which --json lists")
    return [*lines, *summary.notes]


def layout_notes(folder: DatasetFolder, manifest: Manifest, results: Sequence[TaskResult]) -> list[str]:
    """After a large conversion to the `rows` layout, says how much smaller the packed layout would be."""
    sampled = [(shard, each.packed_row_bytes) for each in results if each.packed_row_bytes for shard in each.shards()]
    if sum(shard.plain_bytes for shard, _ in sampled) < _LARGE_BYTES:
        return []
    ratio = sum(shard.bytes for shard, _ in sampled) / sum(shard.records * size for shard, size in sampled)
    if ratio < 1.5:
        return []
    size = sum(shard.bytes for shard in manifest.shards)
    return [
        f"With --layout packed, the shards would be about {ratio:,.{int(ratio < 3)}f} times smaller "
        f"({wording.size(round(size / ratio))} instead of {wording.size(size)}), and faster to read. To switch, run "
        f"`shardsmith compact {folder.root} --layout packed`."
    ]


def summarize(
    output: str,
    versions: tuple[PublishedVersion | None, PublishedVersion | None],
    started: float,
    notes: Sequence[str],
    *,
    tasks: int,
    tasks_run: int,
    drift: dict[str, Any] | None = None,
    would_run: Sequence[str] | None = None,
    in_order: bool = False,
) -> Summary:
    """`versions` are those that were published before and after the run, which began at `started`."""
    before, after = versions
    folder, manifest = DatasetFolder(output), after.manifest if after else None
    summary = Summary(
        path=Path(folder.root) if folder.filesystem.is_local else folder.root,
        version=manifest.version if manifest else 0,
        published=after is not before,
        records={name: split.records for name, split in manifest.splits.items()} if manifest else {},
        rejected=manifest.rejected if manifest else 0,
        skipped=manifest.skipped if manifest else 0,
        tasks_run=tasks_run,
        tasks_reused=tasks - tasks_run,
        seconds=time.perf_counter() - started,
        notes=tuple(dict.fromkeys(notes)),
        drift=drift,
        would_run=None if would_run is None else tuple(would_run),
    )
    # The text needs the manifest, and is not a field of the result.
    if manifest and would_run is None:
        vars(summary)["_description"] = _conversion_lines(summary, manifest, output, in_order=in_order)
    else:
        vars(summary)["_description"] = _dry_run_lines(summary)
    return summary
