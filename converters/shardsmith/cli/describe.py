"""Datasets, records and conversions, as lines for people."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from shardsmith.cli import terminal
from shardsmith.features.base import Feature
from shardsmith.spec import wording
from shardsmith.spec.errors import DatasetError
from shardsmith.store import history
from shardsmith.store.folder import Folder
from shardsmith.store.manifest import Manifest
from shardsmith.store.statistics import Statistics

_UNITS = {"text": "bytes", "bytes": "bytes", "tokens": "long", "frames": "frames", "sparse": "entries"}

if TYPE_CHECKING:
    from shardsmith.build.run import Summary


def conversion(summary: "Summary", manifest: Manifest, output: str) -> list[str]:
    """The last line is the Python that reads the result."""
    from shardsmith.build import drift

    total = wording.count(sum(summary.records.values()), "record")
    title = f"Published version {summary.version} of {output}: {total} in {summary.seconds:.1f} s."
    if not summary.published:
        title = f"Nothing changed: {output} stays at version {summary.version}, with {total}."
    kinds = Counter(
        feature.type if feature.type in ("id", "hashed") else feature.describe()
        for feature in manifest.features
        if feature.role == "input"
    )
    features = "Inputs: " + (", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "none") + "."
    if label := manifest.label:
        classes = next(iter(manifest.splits.values())).statistics[label.name].classes
        kind = wording.count(len(classes), "class") if classes else label.describe()
        features += f" Label: {wording.quote(label.name)}, {kind}."
    split = "train" if "train" in manifest.splits else next(iter(manifest.splits))
    path = json.dumps(output, ensure_ascii=not output.isprintable())
    return [
        title,
        *_splits(manifest),
        features,
        *_left_out(manifest, output),
        *summary.notes,
        *(drift.lines(summary.drift, manifest.features) if summary.drift else ()),
        f'from shardsmith import reader; batches = reader.load({path}, "{split}", batch_size=256)',
    ]


def preview(summary: "Summary") -> list[str]:
    lines = summary.would_run or ()
    title = (
        f"Would run {wording.count(summary.tasks_run, 'task')} and reuse {summary.tasks_reused:,}. Nothing was written."
    )
    more = [f"  and {len(lines) - 40:,} more, which --json lists"] * (len(lines) > 40)
    return [title, *(f"  {line}" for line in lines[:40]), *more, *summary.notes]


def versions(folder: Folder) -> list[dict[str, Any]]:
    found = []
    for number, time in history.published_at(folder, folder.manifest()).items():
        entry = {"version": number, "published": datetime.fromtimestamp(time).astimezone().isoformat(" ", "seconds")}
        try:
            manifest = folder.manifest(number)
        except DatasetError:
            found.append(entry | {"records": None, "origin": "damaged"})
        else:
            found.append(
                entry
                | {
                    "records": sum(s.records for s in manifest.splits.values()),
                    "origin": manifest.origin or "conversion",
                }
            )
    return found


def _versions(folder: Folder) -> list[str]:
    found = versions(folder)
    rows = [
        [str(each["version"]), each["published"], f"{each['records'] or 0:,}", each["origin"]] for each in found[-10:]
    ]
    earlier = [f"{len(found) - 10:,} earlier ones start at {found[0]['version']}."] if len(found) > 10 else []
    return ["", *terminal.table([["version", "published", "records", "made by"], *rows], right=(0, 2)), *earlier]


def _splits(manifest: Manifest) -> list[str]:
    total = sum(split.records for split in manifest.splits.values())
    rows = [
        [
            "",
            name,
            wording.count(s.records, "record"),
            f"{s.records / total:.1%}",
            wording.count(len(s.shards), "shard"),
            wording.size(s.bytes),
        ]
        for name, s in manifest.splits.items()
    ]
    return terminal.table(rows, right=(2, 3, 4, 5))


def _left_out(manifest: Manifest, output: str) -> list[str]:
    lines = []
    if manifest.rejected:
        lines.append(f"Rejected {wording.count(manifest.rejected, 'record')}; {output}/rejects lists them.")
    if manifest.skipped:
        lines.append(f"Skipped {manifest.skipped:,} that are no records, such as blank lines, titles and headers.")
    return lines


def dataset(folder: Folder, manifest: Manifest) -> list[str]:
    rows = [["feature", "role", "type", "missing", "values"]]
    for feature in manifest.features:
        whole = manifest.overall(feature.name)
        vocabulary = manifest.vocabularies.get(feature.name)
        is_class = vocabulary and feature.type == "class"
        values = _classes(folder.vocabulary(vocabulary), whole) if vocabulary and is_class else _values(feature, whole)
        missing = f"{whole.missing:,}" if whole.missing else ""
        rows.append([wording.shorten(feature.name, 40), feature.role, feature.describe(), missing, values])
    title = f"{folder.root}: version {manifest.version}"
    remarks = [*_left_out(manifest, str(folder.root)), *manifest.notes]
    return [
        title,
        *_splits(manifest),
        "",
        *terminal.table(rows, right=(3,)),
        *_versions(folder),
        *([""] if remarks else []),
        *remarks,
    ]


def _classes(names: list[str], whole: Statistics) -> str:
    shown = [
        f"{i} = {wording.quote(name, 24)} ({count:,})"
        for i, (name, count) in enumerate(zip(names[:6], whole.classes or (), strict=False))
    ]
    return ", ".join(shown) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")


def _values(feature: Feature, whole: Statistics) -> str:
    parts = []
    if whole.max_length is not None:
        parts.append(f"{whole.min_length:,} to {whole.max_length:,} {_UNITS.get(feature.type, 'items')}")
    if whole.min is not None and whole.max is not None:
        kind = feature.element.type
        parts.append(f"{_number(whole.min, kind)} to {_number(whole.max, kind)}")
        if whole.mean is not None and kind not in ("timestamp", "id", "hashed"):
            parts.append(f"mean {whole.mean:.4g}")
    if whole.unknown:
        parts.append(f"{whole.unknown:,} unknown")
    if whole.not_finite:
        parts.append(f"{whole.not_finite:,} NaN or infinite")
    return ", ".join(parts)


def _number(value: float, kind: str) -> str:
    import numpy as np

    if kind == "timestamp":
        return str(np.datetime64(int(value), "us").astype("datetime64[s]")).removesuffix("T00:00:00")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def records(found: Sequence[dict[str, Any]]) -> list[str]:
    """A row for each record where that fits the terminal, and else a column."""
    rows = [[wording.shorten(name, 40) for name in found[0]], *([*map(_cell, record.values())] for record in found)]
    lines = terminal.table(rows)
    if terminal.fits(lines):
        return lines
    lines = terminal.table(list(zip(*rows, strict=True)))
    if terminal.fits(lines):
        return lines
    return [line for row in rows[1:] for line in [*terminal.table(list(zip(rows[0], row, strict=True))), ""]][:-1]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return (
            wording.shorten(value, 40)
            if value.strip() == value and value not in ("", "null")
            else wording.quote(value, 40)
        )
    return "null" if value is None else wording.shorten(str(value), 40)
