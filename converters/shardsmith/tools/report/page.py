"""Puts the page together."""

from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.reader import Dataset
from shardsmith.tools.formatting import share
from shardsmith.tools.report import charts, duplicates, features, records, versions
from shardsmith.tools.report.markup import Child, note, table, tag
from shardsmith.tools.report.split_scan import SplitSample

START = b'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="Shardsmith">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SPLITS = 8


def render(data: Dataset, budget: int) -> tuple[bytes, list[str]]:
    """Returns the page's HTML, and the findings at its top. It reads up to `budget` bytes of each split."""
    html, findings = _page(data, budget)
    return b"<!DOCTYPE html>\n" + ElementTree.tostring(html, "unicode", method="html").encode(), findings


def _page(data: Dataset, budget: int) -> tuple[ElementTree.Element, list[str]]:
    manifest, name = data._manifest, data._folder.root.rstrip("/").rpartition("/")[2]
    names = sorted(data.splits, key=lambda split: (split != "train", -data.splits[split]))
    seen = [SplitSample(data, split, budget) for split in names[:_SPLITS]]
    charted = seen[: charts.COLOURS]
    has_inputs = any(feature.role == "input" for feature in manifest.features)
    overlaps, classes = duplicates.overlaps(seen) if has_inputs else [], features.classes(data, charted)
    keys = [charts.key(place, each.name) for place, each in enumerate(charted)]
    whose = f"The line under each name covers all splits. Shares without a colour refer to {charted[0].name}."
    legend = tag("p.legend", *keys, tag("span.note", whose) if len(names) > 1 else None)
    groups = duplicates.DuplicateGroups(data, seen) if overlaps else None
    findings = list(
        _findings(data, overlaps, groups.conflicting if groups else 0, classes[:2] if classes else None, charted)
    )
    sections: dict[str, list[Child]] = {
        "Worth a look": [tag("ul.findings", *(tag("li", text) for text in findings))] if findings else [],
        "Splits": _splits(data, names, seen),
        "Class balance": features.balance(manifest.label.name, *classes, charted) if classes and manifest.label else [],
        "Features": [legend, *features.cards(data, charted)],
        "Lengths": features.lengths(data, charted),
        "Bytes per feature": features.sizes(data, seen),
        "Rejects": records.rejects(data),
        "Identical records": duplicates.identical(overlaps, seen) if has_inputs else [],
        "Duplicate groups": groups.section() if groups else [],
        "Versions": versions.section(data),
        "Sample records": records.samples(data, seen),
        "Notes": [tag("ul", *(tag("li", text) for text in manifest.notes))] if manifest.notes else [],
    }
    anchors = {title: title.lower().replace(" ", "-") for title, children in sections.items() if children}
    figures = {
        "records": f"{manifest.records:,}",
        "features": f"{len(manifest.features):,}",
        "layout": manifest.layout,
        "on disk": wording.size(sum(shard.bytes for shard in manifest.shards)),
        "rejected": f"{manifest.rejected:,}",
    }
    style = tag("style")
    style.text = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content="Shardsmith"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name}, version {data.version}"),
        tag("link", rel="icon", href="data:,"),
        style,
    )
    header = tag(
        "header",
        tag("h1", name, tag("small", f"version {data.version}")),
        tag("div.figures", *(tag("div", tag("b", value), what) for what, value in figures.items())),
    )
    links = tag("nav", *(tag("a", title, href=f"#{anchor}") for title, anchor in anchors.items()))
    main = tag("main", *(tag("section", tag("h2", title), *sections[title], id=id) for title, id in anchors.items()))
    return tag("html", head, tag("body", header, links, main), lang="en"), findings


def _splits(data: Dataset, names: Sequence[str], seen: Sequence[SplitSample]) -> list[Child]:
    read, rows = {each.name: each for each in seen}, list[list[Child]]()
    for place, name in enumerate(names):
        split, own, is_charted = data._manifest.splits[name], read.get(name), place < charts.COLOURS
        part = split.records / data._manifest.records
        bar = charts.bar(part, place if is_charted else 0)
        stored = [f"{len(split.shards):,}", wording.size(split.bytes)]
        looked_at = [share(own.share if own else 0), share(own.rows / split.records if own and is_charted else 0)]
        rows.append([charts.key(place, name), f"{split.records:,}", share(part), bar, *stored, *looked_at])
    caption = "This page covers every record."
    if len(names) > charts.COLOURS or any(each.rows < each.split.records for each in seen):
        caption = (
            "This page samples the data. Counts, ranges and means are exact. Charts and bytes per feature are based on "
            "the charted records, which are drawn from all over a split. Duplicates are found among the records read."
        )
    if any(feature.is_sequence for feature in data.features.values()):
        caption += f" The most frequent tokens are counted in up to {wording.size(features.TOKEN_BYTES)} of a split."
    header = ["split", "records", "share", "", "shards", "bytes", "read", "charted"]
    return [table(header, rows, (1, 2, 4, 5, 6, 7)), note(caption)]


def _findings(
    data: Dataset,
    overlaps: Sequence[duplicates.Overlap],
    conflicts: int,
    classes: tuple[list[str], NDArray[np.int64]] | None,
    seen: Sequence[SplitSample],
) -> Iterator[str]:
    manifest = data._manifest
    for each in [overlap for overlap in overlaps if overlap.split is not overlap.other][:3]:
        yield (
            f"{each.split.name} has {wording.count(each.records, 'record')} "
            f"({share(each.records / each.split.records)}) whose inputs are also in {each.other.name}."
        )
    if conflicts:
        yield f"Found {wording.count(conflicts, 'group')} of records with identical inputs and conflicting labels."
    if manifest.rejected:
        yield f"The conversion rejected {wording.count(manifest.rejected, 'record')}."
    if classes and (counts := classes[1][:, 0]).any():
        if lacking := [classes[0][row] for row in np.flatnonzero((counts == 0) & classes[1].any(axis=1))]:
            yield f"{seen[0].name} shows no record of the classes {wording.listing(lacking, 4)}."
        if np.count_nonzero(counts) == 1 and counts.sum() > 1:
            yield f"{seen[0].name} shows only one class, {wording.quote(classes[0][int(counts.argmax())])}."
        if (ratio := counts.max() / counts[counts > 0].min()) >= 10:
            yield f"The largest class of {seen[0].name} has {ratio:,.0f} times as many records as the smallest."
    wholes = {f.name: manifest.overall(f.name) for f in manifest.features if f.role == "input"}
    odd = {
        "Missing in most records": [n for n, s in wholes.items() if s.missing > s.present],
        "Always the same": [n for n, s in wholes.items() if s.std == 0 and s.min == s.max and not s.missing],
        "Contains NaN or infinity": [n for n, s in wholes.items() if s.not_finite],
        "More than 10% of the values in some split are not in the vocabulary": [
            name
            for name in manifest.counted
            if any(split.statistics[name].unknown_rate > 0.1 for split in manifest.splits.values())
        ],
    }
    yield from (f"{what}: {wording.listing(names, 6)}." for what, names in odd.items() if names)
