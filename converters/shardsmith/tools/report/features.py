"""The sections on values: the label's balance, a card for each feature, lengths, and bytes."""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.reader import Dataset
from shardsmith.tools import formatting
from shardsmith.tools.plan.padding import percentiles
from shardsmith.tools.report import charts
from shardsmith.tools.report.markup import Child, note, table, tag
from shardsmith.tools.report.split_scan import SplitSample

TOKEN_BYTES = 4_000_000

_CARDS = 200
_TOP = 8
_FEW = 12  # numbers with no more distinct values than this are counted one by one
_CLASSES = 40
_NUMBERS = 500_000  # of a tensor that are charted, in each split


def _names(data: Dataset, feature: Feature, items: pa.Array, width: int) -> list[str]:
    file = data._manifest.vocabularies.get(feature.name)
    return [formatting.brief(item, width) for item in feature.element.preview(items, file and data._folder.words(file))]


def _items(feature: Feature, seen: SplitSample) -> pa.Array:
    if feature.is_sequence:
        ids = np.concatenate(list(seen.resized(TOKEN_BYTES).tokens(feature)))
        return arrays.from_values(pa.from_numpy_dtype(ids.dtype), ids)
    return feature.items(seen.columns[feature.name])


def _counts(splits: Sequence[pa.Array]) -> tuple[pa.Array, NDArray[np.int64]]:
    """Returns the distinct values in order, and their counts as [value, split]."""
    values = pc.unique(pa.concat_arrays(splits))
    values = values.take(pc.sort_indices(values))
    places = (arrays.values(pc.index_in(each, value_set=values), np.int32) for each in splits)
    return values, np.stack([np.bincount(each, minlength=len(values)) for each in places], axis=1)


def _chart(data: Dataset, feature: Feature, seen: Sequence[SplitSample]) -> list[Child]:
    if feature.chart == "examples":
        return [note("The sample records show some of the images.")]
    if feature.chart == "frame_sizes":
        sizes = [each.blocks.segments[feature.name].sizes for each in seen]
        thinned = [each[:: len(each) // 100_000 + 1] for each in sizes]
        return [tag("h4", "Bytes of a frame"), charts.histogram(thinned)]
    splits, element = [_items(feature, each) for each in seen], feature.element
    if feature.chart == "numbers" and any(map(len, splits)):
        numbers, random = [arrays.values(each, feature.dtype) for each in splits], np.random.default_rng(0)
        drawn = [each if len(each) <= _NUMBERS else random.choice(each, _NUMBERS) for each in numbers]
        return [charts.histogram(drawn)]
    values, counts = _counts(splits) if any(map(len, splits)) else (splits[0], np.zeros(0, np.int64))
    if not len(values):
        has_some = data._manifest.overall(feature.name).present
        return [note("It has no values in the sampled records." if has_some else "It has no values.")]
    if element.is_quantity and len(values) > _FEW:
        return [charts.histogram([arrays.values(each, element.dtype) for each in splits], is_time=element.is_time)]
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    top = np.lexsort(-counts.T[::-1])[:_TOP]
    top = np.arange(len(values)) if element.is_quantity else top
    names = _names(data, feature, values.take(arrays.from_ints(top)), 80)
    if counts.sum(axis=1).max() == 1 and len(values) > _TOP:
        return [note(f"All {len(values):,} values seen differ. Some are:"), *(tag("p.value", n) for n in names[:4])]
    more = note(f"The most frequent of {len(values):,} {element.values_noun} seen.") if len(values) > len(top) else None
    return [charts.bars(list(zip(names, shares[top].tolist(), strict=True))), more]


def _card(feature: Feature, facts: Sequence[str], body: Sequence[Child]) -> Element:
    kind = feature.describe() if feature.role == "input" else f"{feature.describe()}, {feature.role}"
    title = tag("h3", tag("span.value", feature.name, title=feature.name), tag("small", kind))
    return tag("article", title, tag("p.facts", " · ".join(facts)), *body)


def first(data: Dataset, most: int) -> tuple[list[Feature], str]:
    """Returns the first features and the label, which often comes last, and a sentence if that is not all."""
    shown = [each for place, each in enumerate(data.features.values()) if place < most or each.role == "label"]
    if len(shown) == len(data.features):
        return shown, ""
    label = ", and the label" if len(shown) > most else ""
    return shown, f"These are the first {most:,} of {len(data.features):,} features{label}."


def cards(data: Dataset, seen: Sequence[SplitSample]) -> list[Child]:
    (features, caption), found = first(data, _CARDS), []
    for feature in features:
        whole = data._manifest.overall(feature.name)
        missing = [f"{formatting.share(whole.missing_rate)} missing"] if whole.missing else []
        found.append(_card(feature, [*formatting.summary(feature, whole), *missing], _chart(data, feature, seen)))
    return [note(caption) if caption else None, tag("div.cards", *found)]


def _lengths(feature: Feature, seen: SplitSample) -> NDArray[Any]:
    if feature.can_be_long:
        every = seen.blocks.lengths[feature.name]
        return every[:: len(every) // 1_000_000 + 1]
    column = seen.columns[feature.name]
    return feature.lengths(column)[arrays.present(feature.measured(column))]


def lengths(data: Dataset, seen: Sequence[SplitSample]) -> list[Child]:
    """Short text is left out, since its card shows it."""
    found = []
    wholes = {name: data._manifest.overall(name) for name in data.features}
    features = [
        feature
        for name, feature in data.features.items()
        if wholes[name].min_length != wholes[name].max_length
        and (feature.length_unit != "byte" or (wholes[name].max_length or 0) > 64)
    ]
    for feature in features[:_CARDS]:
        splits = [_lengths(feature, each) for each in seen]
        if len(every := np.concatenate(splits)):
            whole = wholes[feature.name]
            marks = percentiles(every) | {"min": whole.min_length or 0, "max": whole.max_length or 0}
            facts = [f"In {feature.length_unit}s", *(f"{name} {length:,}" for name, length in marks.items())]
            found.append(_card(feature, facts, [charts.histogram(splits, is_length=True)]))
    more = note(f"These are the first {_CARDS:,} of {len(features):,} features.") if len(features) > _CARDS else None
    return [more, tag("div.cards.wide", *found)] if found else []


def classes(data: Dataset, seen: Sequence[SplitSample]) -> tuple[list[str], NDArray[np.int64], bool] | None:
    """Returns the label's classes, their records as [class, split], and whether those are exact."""
    if not (label := data._manifest.label) or label.chart != "values":
        return None
    if label.is_list and any(isinstance(source.get("horizon"), list) for source in data._manifest.recipe["sources"]):
        return None  # it has a number for each of several steps
    own = [each.split.statistics[label.name] for each in seen]
    whole = data._manifest.overall(label.name)
    if label.has_mean and label.dtype.kind in "ib" and (whole.min, whole.max) == (0, 1):  # the mean says how many are 1
        ones = np.array([round((each.mean or 0) * each.present) for each in own])
        names = [str(label.dtype.type(value)) for value in (0, 1)]
        return names, np.stack([[each.present for each in own] - ones, ones]), True
    if not whole.present:
        return None
    if label.has_classes or (label.is_annotation and whole.classes):
        names = data.vocabulary(label.name)
        counts = np.zeros((len(names), len(seen)), np.int64)
        for place, each in enumerate(own):
            counts[: len(each.classes or ()), place] = each.classes or ()
        return [formatting.brief(name, 60) for name in names], counts, True
    values, counts = _counts([_items(label, each) for each in seen])
    if not 0 < len(values) <= (_FEW if label.element.dtype.kind == "f" else 1000) or len(values) > counts.sum() / 2:
        return None
    scales = [each.split.records / each.rows for each in seen]
    return _names(data, label, values, 60), np.rint(counts * scales).astype(np.int64), max(scales) == 1


def balance(
    label: str, names: list[str], counts: NDArray[np.int64], is_exact: bool, seen: Sequence[SplitSample]
) -> list[Child]:
    shares, shown, remarks = counts / np.maximum(counts.sum(axis=0), 1), np.arange(len(names)), []
    if len(names) > _CLASSES:
        order, half = np.argsort(-counts.sum(axis=1), kind="stable"), _CLASSES // 2
        shown = np.concatenate([order[:half], order[-half:]])
        remarks.append(f"These are the {half} largest and the {half} smallest of {len(names):,} classes.")
    if not is_exact:
        remarks.append("The counts are estimated from the rows that were charted.")
    places = np.flatnonzero(counts.sum(axis=0)).tolist()

    def cells(row: int, place: int) -> list[Child]:
        part = shares[row, place]
        return [f"{counts[row, place]:,}", formatting.share(part), charts.bar(part / shares.max(), place)]

    header: list[Child] = [wording.shorten(label, 40)]
    header += [cell for place in places for cell in (charts.key(place, seen[place].name), "share", "")]
    rows = [[names[row], *(cell for place in places for cell in cells(row, place))] for row in shown.tolist()]
    if len(names) > _CLASSES:
        rows.insert(_CLASSES // 2, [tag("em", f"{len(names) - _CLASSES:,} more"), *[None] * (len(header) - 1)])
    return [note(" ".join(remarks)) if remarks else None, table(header, rows, [i for i in range(len(header)) if i % 3])]


def sizes(data: Dataset, seen: Sequence[SplitSample]) -> list[Child]:
    by_split = [each.feature_bytes() for each in seen]
    found = {name: sum(each[name] for each in by_split) for name in data.features}
    records, stored = sum(each.split.records for each in seen), sum(int(each.blocks.size.sum()) for each in seen)
    ranked: list[tuple[Child, float]] = sorted(found.items(), key=lambda pair: -pair[1])
    if len(ranked) > 31:
        ranked[30:] = [(tag("em", f"{len(ranked) - 30:,} others"), sum(size for _, size in ranked[30:]))]
    ranked.append((tag("em", "framing and checksums"), max(stored - sum(found.values()), 0)))
    total, most = sum(size for _, size in ranked), max(size for _, size in ranked)
    rows = (
        [name, wording.size(size), f"{size / records:,.1f}", formatting.share(size / total), charts.bar(size / most)]
        for name, size in ranked
    )
    return [
        note("These are the sizes in the shards before compression, including the features' names."),
        table(["feature", "bytes", "a record", "share", ""], rows, (1, 2, 3)),
    ]
