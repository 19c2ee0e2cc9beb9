"""Compares a version's new data with the previous version, and applies the recipe's checks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.results import TaskResult, merged_statistics
from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options.checks import Checks
from shardsmith.options.notes import FailedLimits
from shardsmith.store.manifest import Split

Drift = dict[str, Any]  # as --json prints it. Each figure is a pair of the old value and the new one.

_NOTABLE = 0.05
_SHOWN = 8


def _totals(results: Iterable[TaskResult]) -> defaultdict[str, Statistics]:
    """Returns the statistics of each feature over all splits."""
    return defaultdict(Statistics, merged_statistics(output for each in results for output in each.outputs.values()))


def _added(fresh: Statistics, replaced: Statistics) -> Statistics:
    """Subtracts the earlier records of tasks that have only grown, so that they do not hide the new records."""
    counts = {
        name: value - (getattr(replaced, name) or 0)
        for name in ("present", "missing", "unknown", "total_length", "finite")
        if (value := getattr(fresh, name)) is not None
    }
    classes = fresh.merge(Statistics(classes=tuple(-count for count in replaced.classes or ()))).classes or ()
    if min([*counts.values(), *classes]) < 0 or not counts["present"] + counts["missing"]:
        return fresh
    mean = fresh.mean
    if mean is not None and replaced.mean is not None and counts["finite"]:
        mean += (mean - replaced.mean) * (replaced.finite or 0) / counts["finite"]
    return fresh.model_copy(update={**counts, "mean": mean, "classes": fresh.classes and classes})


def _figures(feature: Feature, found: Statistics, classes: Sequence[str]) -> dict[str, Any]:
    if not found.present + found.missing:
        return {}
    figures: dict[str, Any] = {} if feature.role == "label" else {"missing_rate": found.missing_rate}
    if found.unknown is not None:
        figures["unknown_rate"] = found.unknown_rate
    if found.classes and found.present and not feature.is_annotation:
        figures["class_shares"] = {
            name: n / found.present for name, n in zip(classes, found.classes, strict=False) if n
        }
    if feature.element.is_quantity:
        figures |= {"min": found.min, "max": found.max, "mean": found.mean}
    return figures | ({} if found.max_length is None else {"max_length": found.max_length})


def compare(
    published: PublishedVersion | None,
    features: Sequence[Feature],
    classes: Sequence[str],
    splits: dict[str, Split],
    results: Sequence[TaskResult],
) -> Drift:
    old = published.manifest if published else None
    before = {feature.name for feature in old.features} if old else set()
    earlier, keys = published.provenance.results if published else {}, {result.key: result for result in results}
    fresh = [result for key, result in keys.items() if key not in earlier or earlier[key].outputs != result.outputs]
    replaced = [result for key, result in earlier.items() if key not in keys or keys[key].outputs != result.outputs]
    # A task that has only gained columns has another key, but the same records.
    widened = {shard.hash for result in fresh for shard in result.shards() if shard.absent}
    fresh, replaced = (
        [r for r in each if widened.isdisjoint(s.hash for s in r.shards())] for each in (fresh, replaced)
    )
    compared, gained, lost = {}, _totals(fresh), _totals(replaced)
    if fresh:
        for feature in features:
            was = _figures(feature, old.overall(feature.name), classes) if old and feature.name in before else {}
            now = _figures(feature, _added(gained[feature.name], lost[feature.name]), classes)
            compared[feature.name] = {name: [was.get(name), value] for name, value in now.items()}
    counts = [{name: split.records for name, split in each.items()} for each in (old.splits if old else {}, splits)]
    return {
        "previous_version": old and old.version,
        "records": {name: [each.get(name, 0) for each in counts] for name in counts[0] | counts[1]},
        "new_features": [feature.name for feature in features if old and feature.name not in before],
        "lost_features": sorted(before - {feature.name for feature in features}),
        "features": compared,
    }


def _shifts(drift: Drift) -> list[tuple[float, str]]:
    """Returns how far each class's share has moved, and a phrase for it."""
    pairs = [figures["class_shares"] for figures in drift["features"].values() if "class_shares" in figures]
    return [
        (
            abs(new.get(name, 0) - old.get(name, 0)),
            f"class {wording.quote(name)} is {new.get(name, 0):.1%} of the new records, and was {old.get(name, 0):.1%}",
        )
        for old, new in pairs
        if old
        for name in old | new
    ]


def _rates(drift: Drift, kind: str) -> Iterator[tuple[float | None, float, str]]:
    for name, figures in drift["features"].items():
        if pair := figures.get(f"{kind}_rate"):
            old, new = pair
            was = "" if old is None else f", and was {old:.1%}"
            yield old, new, f"{wording.quote(name)} is {new:.1%} {kind} in the new records{was}"


def lines(drift: Drift, features: Sequence[Feature]) -> list[str]:
    """Returns the change in records, and then what has moved most."""
    if not drift["previous_version"]:
        return []
    changes = ", ".join(f"{name} {new - old:+,}" for name, (old, new) in drift["records"].items())
    findings = [
        f"{verb} {wording.listing(drift[key])}"
        for verb, key in (("new features:", "new_features"), ("removed features:", "lost_features"))
        if drift[key]
    ]
    moved = [
        (abs(new - old), text)
        for kind in ("missing", "unknown")
        for old, new, text in _rates(drift, kind)
        if old is not None
    ]
    findings += [text for size, text in sorted([*moved, *_shifts(drift)], reverse=True) if size >= _NOTABLE]
    for feature in (feature for feature in features if feature.element.is_quantity and not feature.element.is_time):
        (low, new_low), (high, new_high) = (
            drift["features"].get(feature.name, {}).get(end, (None, None)) for end in ("min", "max")
        )
        if None not in (low, new_low) and max(low - new_low, new_high - high) > _NOTABLE * (high - low):
            now, before = f"{new_low:g} to {new_high:g}", f"{low:g} to {high:g}"
            findings.append(
                f"{wording.quote(feature.name)} ranges from {now} in the new records, and from {before} before"
            )
    more = [f"  and {len(findings) - _SHOWN} more, which --json lists"] if len(findings) > _SHOWN else []
    title = f"Change in records since version {drift['previous_version']}: {changes}."
    return [title, *(f"  {text}" for text in findings[:_SHOWN]), *more]


def check(drift: Drift, checks: Checks) -> None:
    old, new = (sum(pair[i] for pair in drift["records"].values()) for i in (0, 1))
    measured = {
        "min_records": [(new, f"there are {wording.count(new, 'record')}")],
        "min_new_records": [(max(new - old, 0), f"the records change by {new - old:+,}")],
        "max_shrink": [(1 - new / old, f"the records fall from {old:,} to {new:,}")] if old else [],
        "max_missing_rate": [(rate, text) for _, rate, text in _rates(drift, "missing")],
        "max_missing_rise": [(rate - was, text) for was, rate, text in _rates(drift, "missing") if was is not None],
        "max_unknown_rate": [(rate, text) for _, rate, text in _rates(drift, "unknown")],
        "max_class_shift": _shifts(drift),
    }
    failed = [
        (name, f"{name} is {limit:g}, but {text}.")
        for name, found in measured.items()
        if (limit := getattr(checks, name)) is not None
        for value, text in found
        if (value < limit if name.startswith("min") else value > limit + 1e-12)
    ]
    if failed:
        summary = "a check failed, so nothing was published. Fix the input or change the check. Finished work is kept."
        names, lines = zip(*failed, strict=True)
        raise FailedLimits("\n".join([summary, *lines[:_SHOWN]]), list(dict.fromkeys(names)))
