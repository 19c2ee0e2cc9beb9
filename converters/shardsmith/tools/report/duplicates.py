"""The sections on records with identical inputs: how many each pair of splits shares, and the groups they form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardsmith.messages import wording
from shardsmith.reader import Dataset
from shardsmith.store import source_names
from shardsmith.store.blocks import Ints
from shardsmith.tools import formatting
from shardsmith.tools.report.markup import Child, note, table, tag
from shardsmith.tools.report.split_scan import NO_LABEL, SplitSample

_GROUPS = 200
_MEMBERS = 10  # that are shown of one group


@dataclass(frozen=True)
class Overlap:
    """Records of `split` whose inputs are also in `other`, or earlier in `split` itself."""

    split: SplitSample
    other: SplitSample
    records: int
    example: tuple[int, int]


def overlaps(seen: Sequence[SplitSample]) -> list[Overlap]:
    found = []
    for place, other in enumerate(seen):
        known = np.sort(other.fingerprints)
        for split in seen[place:]:
            if split is other:
                repeated = known[1:][known[1:] == known[:-1]]
            else:
                ours = np.sort(split.fingerprints)
                repeated = ours[known[known[:-1].searchsorted(ours)] == ours]
            if len(repeated):
                later, first = (np.flatnonzero(each.fingerprints == repeated[0]) for each in (split, other))
                example = int(split.numbers(later)[-1]), int(other.numbers(first)[0])
                found.append(Overlap(split, other, len(repeated), example))
    return sorted(found, key=lambda overlap: overlap.split is overlap.other)


def identical(found: Sequence[Overlap], seen: Sequence[SplitSample]) -> list[Child]:
    caption = ["Two records count as identical if all their stored inputs are equal, whatever their labels are."]
    if parts := [f"{formatting.share(each.share)} of {each.name}" for each in seen if each.share < 1]:
        caption.append(
            f"Only {' and '.join(parts)} was compared, so there can be many more. Use --sample to read more."
        )
    if not found:
        caption.append("No identical records were found.")
    elif len(seen) > 1 and all(each.split is each.other for each in found):
        caption.append("No record is in two splits.")
    rows: Iterator[list[Child]] = (
        [
            each.split.name,
            "the same split" if each.split is each.other else tag("strong", each.other.name),
            f"{each.records:,}",
            formatting.share(each.records / each.split.records),
            f"{each.split.name} record {each.example[0]} = {each.other.name} record {each.example[1]}",
        ]
        for each in found
    )
    header = ["split", "also in", "records", "share", "example"]
    return [note(" ".join(caption)), table(header, rows, (2, 3)) if found else None]


class DuplicateGroups:
    """The groups of records with identical inputs, among all that were read.

    Those with conflicting labels come first, then those that span splits, and then the larger ones.
    """

    def __init__(self, data: Dataset, seen: Sequence[SplitSample]) -> None:
        self._data, self._seen = data, seen
        self._first = np.cumsum([0, *(each.records for each in seen)])  # of each split, among all that were read
        keys = np.concatenate([each.fingerprints for each in seen])
        order = np.argsort(keys, kind="stable")
        is_repeat = np.diff(keys[order]) == 0
        starts_group = np.append(True, ~is_repeat)
        is_member = np.append(is_repeat, False) | ~starts_group
        self._members = order[is_member]  # group by group
        starts = np.flatnonzero(starts_group[is_member])
        self._bounds = np.append(starts, len(self._members))
        self._splits = self._first.searchsorted(self._members, "right") - 1
        self._labels = np.concatenate([each.label_fingerprints for each in seen])[self._members]
        highest = np.maximum.reduceat(self._labels, starts)  # NO_LABEL is the lowest of all
        differs = (self._labels != NO_LABEL) & (self._labels != np.repeat(highest, np.diff(self._bounds)))
        self._conflicts = np.logical_or.reduceat(differs, starts)
        spans_splits = self._splits[starts] != self._splits[self._bounds[1:] - 1]
        self._ranking = np.lexsort((self._members[starts], -np.diff(self._bounds), ~spans_splits, ~self._conflicts))
        self.count, self.conflicting = len(starts), int(self._conflicts.sum())

    def section(self) -> list[Child]:
        if not self.count:
            return []
        groups = self._ranking[:_GROUPS].tolist()
        shown = [self._shown(group) for group in groups]
        cells, rows = self._describe(np.concatenate(shown)), list[list[Child]]()
        for number, (group, members) in enumerate(zip(groups, shown, strict=True), 1):
            size = int(self._bounds[group + 1] - self._bounds[group])
            mark = tag("strong", "conflicting labels") if self._conflicts[group] else None
            for place, member in enumerate(members.tolist()):
                rows.append([*([None] * 3 if place else [str(number), f"{size:,}", mark]), *cells[member]])
            if size > len(members):
                rows.append([*[None] * 5, f"and {size - len(members):,} more", None])
        caption = f"Found {wording.count(self.count, 'group')} of records with identical inputs"
        caption += f", {self.conflicting:,} with conflicting labels." if self._data._manifest.label else "."
        if self.count > _GROUPS:
            caption += (
                f" These are the first {_GROUPS}: those with conflicts, those in several splits, and the largest."
            )
        caption += " `shardsmith head --split NAME --skip RECORD` prints a record."
        return [note(caption), table(["group", "size", "", "split", "record", "file", "label"], rows, (0, 1, 4))]

    def _shown(self, group: int) -> Ints:
        """Returns some members of a group. Each label and each split in it comes once before any repeats."""
        own = np.arange(self._bounds[group], self._bounds[group + 1])
        firsts = (
            own[np.unique(values[own], return_index=True)[1][:_MEMBERS]] for values in (self._labels, self._splits)
        )
        return np.sort(list(dict.fromkeys(np.concatenate([*firsts, own[:_MEMBERS]]).tolist()))[:_MEMBERS])

    def _describe(self, members: Ints) -> dict[int, list[Child]]:
        """Returns the split, record number, file and label of each member."""
        folder, manifest, found = self._data._folder, self._data._manifest, {}
        for place, sample in enumerate(self._seen):
            own = members[self._splits[members] == place]
            numbers = sample.numbers(self._members[own] - self._first[place])
            files = source_names.shown_paths(folder, manifest, sample.name, numbers) if len(own) else []
            for member, number, file, label in zip(
                own, numbers, files, self._label_texts(sample, numbers), strict=True
            ):
                found[int(member)] = list[Child]([sample.name, str(number), file and wording.shorten(file, 300), label])
        return found

    def _label_texts(self, sample: SplitSample, numbers: Ints) -> list[str | None]:
        manifest, texts = self._data._manifest, list[str | None]([None] * len(numbers))
        if not (label := manifest.label) or label.can_be_long or not len(numbers):
            return texts
        vocabulary, layout = manifest.vocabularies.get(label.name), manifest.decoder([label])
        names = self._data._folder.words(vocabulary) if vocabulary else None
        blocks = sample.blocks.first.searchsorted(numbers, "right") - 1
        for block in np.unique(blocks):
            places = np.flatnonzero(blocks == block)
            [column] = sample.blocks.fetch(np.array([block]), layout).stored(
                numbers[places] - sample.blocks.first[block]
            )
            for place, value in zip(places, label.preview(column, names, 20), strict=True):
                texts[place] = None if value is None else formatting.brief(value, 60)
        return texts
