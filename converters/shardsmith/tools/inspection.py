"""What `inspect` shows of a dataset: its splits, split key, features, statistics and versions."""

import contextlib
import textwrap
from datetime import datetime
from typing import Any

from shardsmith.features.base import Feature
from shardsmith.layouts.catalog import DEFAULT_LAYOUT
from shardsmith.messages import text_layout, wording
from shardsmith.options import validation
from shardsmith.options.errors import DatasetError
from shardsmith.store import history, overview, split_key
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest
from shardsmith.tools import formatting


def open_version(dataset: validation.StrPath, version: int | None) -> tuple[DatasetFolder, Manifest]:
    """Checks both arguments, and returns the dataset's folder and the manifest of that version."""
    folder = DatasetFolder(validation.path("dataset", dataset))
    return folder, folder.open_version(validation.optional_number("version", version))


def versions(folder: DatasetFolder) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for number, time in history.published_at(folder, folder.manifest()).items():
        published = datetime.fromtimestamp(time).astimezone().isoformat(" ", "seconds")
        found.append({"version": number, "published": published, "records": None, "origin": "damaged"})
        with contextlib.suppress(DatasetError):
            manifest = folder.manifest(number)
            found[-1] |= {"records": manifest.records, "origin": manifest.origin or "conversion"}
    return found


def _versions(folder: DatasetFolder) -> list[str]:
    found = versions(folder)
    rows = [[str(one["version"]), one["published"], f"{one['records'] or 0:,}", one["origin"]] for one in found[-10:]]
    earlier = [f"There are {len(found) - 10:,} more, from version {found[0]['version']} on."] if len(found) > 10 else []
    return ["", *text_layout.table([["version", "published", "records", "made by"], *rows], right=(0, 2)), *earlier]


def lines(folder: DatasetFolder, manifest: Manifest) -> list[str]:
    rows, values = [["feature", "role", "type", "missing"]], ["values"]
    for feature in manifest.features:
        name, missing = wording.shorten(feature.name, 40), manifest.overall(feature.name).missing
        rows.append([name, feature.role, feature.describe(), f"{missing:,}" if missing else ""])
        values.append(_values(folder, manifest, feature))
    notes = [*overview.left_out(manifest, folder.root), *manifest.notes]
    if any(feature.role == "meta" for feature in manifest.features):
        notes.insert(0, "A meta feature is stored, but a batch includes it only if you name it in features=.")
    layout = "" if manifest.layout == DEFAULT_LAYOUT else f", {manifest.layout} layout"
    key = split_key.describe(split_key.of(manifest))
    return [
        f"{folder.root}: version {manifest.version}{layout}",
        *overview.splits(manifest),
        *text_layout.wrap([f"Split key: {key}. --split and folds keep records with the same key together."]),
        "",
        *_beside(text_layout.table(rows, right=(3,)), values),
        *_versions(folder),
        *([""] if notes else []),
        *text_layout.wrap(list(map(wording.printable, notes))),
    ]


def _beside(lines: list[str], texts: list[str]) -> list[str]:
    """Adds a last column to a table, and wraps it. In a narrow terminal each text goes under its row."""
    taken, found = text_layout.width(lines[0]) + 2, []
    for row, (line, text) in enumerate(zip(lines, texts, strict=True)):
        if (room := text_layout.columns() - taken) < 30:
            below = textwrap.wrap(text, max(text_layout.columns() - 4, 20)) if row else []
            found += [line, *(f"    {part}" for part in below)]
        else:
            first, *rest = textwrap.wrap(text, room, break_on_hyphens=False) or [""]
            found += [
                (line + " " * (taken - text_layout.width(line)) + first).rstrip(),
                *(" " * taken + p for p in rest),
            ]
    return found


def _values(folder: DatasetFolder, manifest: Manifest, feature: Feature) -> str:
    whole = manifest.overall(feature.name)
    parts = formatting.summary(feature, whole)
    if file := manifest.vocabularies.get(feature.name):
        names = folder.words(file)
        if whole.classes:
            counts = zip(names[:6].to_pylist(), whole.classes, strict=False)
            shown = [f"{i} = {wording.quote(name, 24)} ({count:,})" for i, (name, count) in enumerate(counts)]
        else:
            names = names[(names[0].as_py() == "") + (feature.name in manifest.counted) :]  # after padding and unknown
            shown = [wording.quote(name, 24) for name in names[:3].to_pylist()]
        more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
        return "; ".join(filter(None, [", ".join(parts), ", ".join(shown) + more]))
    return ", ".join(parts)
