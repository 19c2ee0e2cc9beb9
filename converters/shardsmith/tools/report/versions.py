"""The section on versions: what each holds, and what moved since the one before."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options.errors import DatasetError
from shardsmith.reader import Dataset
from shardsmith.store import history
from shardsmith.store.manifest import Manifest
from shardsmith.tools.formatting import number, share
from shardsmith.tools.report import charts
from shardsmith.tools.report.markup import Child, note, table, tag

_SHOWN = 20
_CHANGES = 4
_NOTABLE = 0.01  # of the records, or ten times this of a deviation or a range


def section(data: Dataset) -> list[Child]:
    times = history.published_at(data._folder, data._manifest)
    if len(times) < 2:
        return [note("There is no earlier version to compare with.")]
    label = data._manifest.label
    classes = data.vocabulary(label.name) if label and label.has_classes else []
    found: list[tuple[list[Child], int, list[Child]]] = []
    old = None
    for version in list(times)[-_SHOWN - 1 :]:
        time = datetime.fromtimestamp(times[version], UTC).strftime("%Y-%m-%d %H:%M")
        try:
            new = data._folder.manifest(version)
        except DatasetError:
            found.append(([str(version), time, "", ""], 0, ["", "Its manifest is damaged."]))
            continue
        # The current names apply to a version's ids only if its classes are the first of the current ones.
        known = classes if label and _has_classes(data, new, label.name, classes) else []
        changes: list[str] = _changes(old, new, known) if old else []
        if new.origin:
            changes.insert(0, f"A {new.origin}.")
        growth = f"{new.records - old.records:+,}" if old else ""
        first: list[Child] = [str(version), time, f"{new.records:,}", growth]
        found.append((first, new.records, [f"{new.rejected:,}", tag("ul", *(tag("li", each) for each in changes))]))
        old = new
    most = max(total for _, total, _ in found)
    rows = ([*first, charts.bar(total / most), *last] for first, total, last in reversed(found[-_SHOWN:]))
    caption = "Each version is compared as a whole with the one before it."
    if len(times) > _SHOWN:
        caption += f" These are the last {_SHOWN} of {len(times):,}."
    header = ["version", "published (UTC)", "records", "change", "", "rejected", "what moved"]
    return [note(caption), table(header, rows, (0, 2, 3, 5))]


def _has_classes(data: Dataset, manifest: Manifest, label: str, classes: list[str]) -> bool:
    own = data._folder.vocabulary(file) if classes and (file := manifest.vocabularies.get(label)) else []
    return own == classes[: len(own)]


def _changes(old: Manifest, new: Manifest, classes: list[str]) -> list[str]:
    counts = [{name: split.records for name, split in each.splits.items()} for each in (old, new)]
    growth = {name: counts[1].get(name, 0) - counts[0].get(name, 0) for name in counts[0] | counts[1]}
    caption = (
        [", ".join(f"{name} {n:+,}" for name, n in growth.items())] if len(growth) > 1 and any(growth.values()) else []
    )
    before, after = ({feature.name: feature for feature in each.features} for each in (old, new))
    for verb, own, others in (("New", after, before), ("Lost", before, after)):
        if names := [name for name in own if name not in others]:
            caption.append(f"{verb}: {wording.listing(names, 4)}")
    moved = sorted(
        (
            (size, f"{wording.quote(name, 40)}: {text}")
            for name, feature in after.items()
            if name in before
            for size, text in _moves(before[name], feature, old.overall(name), new.overall(name), classes)
            if size >= _NOTABLE
        ),
        reverse=True,
    )
    more = [f"and {len(moved) - _CHANGES:,} more"] if len(moved) > _CHANGES else []
    return [*caption, *(text for _, text in moved[:_CHANGES]), *more]


def _moves(
    was: Feature, feature: Feature, old: Statistics, new: Statistics, classes: list[str]
) -> Iterator[tuple[float, str]]:
    def rate(what: str, before: float, after: float) -> tuple[float, str]:
        return abs(after - before), f"{what} {share(before)} → {share(after)}"

    if was.describe() != feature.describe():
        yield 1, f"{was.describe()} → {feature.describe()}"
    yield rate("missing", old.missing_rate, new.missing_rate)
    if not old.present or not new.present or was.element.type != feature.element.type:
        return
    yield rate("unknown", old.unknown_rate, new.unknown_rate)
    for i, (a, b) in enumerate(itertools.zip_longest(old.classes or (), new.classes or (), fillvalue=0)):
        name = wording.quote(classes[i], 40) if i < len(classes) else i
        yield rate(f"class {name}", a / old.present, b / new.present)
    if old.max_length and new.max_length:
        growth = abs(new.max_length / old.max_length - 1) / 10
        yield growth, f"longest {old.max_length:,} → {wording.count(new.max_length, feature.length_unit)}"
    if feature.element.has_mean and old.std and None not in (old.mean, new.mean):
        yield abs((new.mean or 0) - (old.mean or 0)) / old.std / 10, f"mean {old.mean:.4g} → {new.mean:.4g}"
        low, high, new_low, new_high = (value or 0 for value in (old.min, old.max, new.min, new.max))
        stretch = max(abs(new_low - low), abs(new_high - high)) / ((high - low) or 1) / 10
        yield stretch, f"range {number(low)} to {number(high)} → {number(new_low)} to {number(new_high)}"
