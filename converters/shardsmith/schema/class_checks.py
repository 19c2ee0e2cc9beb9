"""Checks the classes of any kind of input for signs that the labels were misread."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.recipe import DataOptions
from shardsmith.store.manifest import Split
from shardsmith.store.schema import Schema

_MARKERS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NaT", "NULL", "null", "(null)", "\\N"}
# These are classes too where another class looks like them, as None does beside Mild, and - beside +.
_MARKERS_UNLESS_BESIDE = {
    "None": r"[A-Z][a-z].*",
    "na": r"[a-z]{1,2}",
    **dict.fromkeys(("?", "-", "--", "."), r"[^\w\s]+"),
}
_MOST_COMPARED = 1000  # among more classes, such as words or products, some always have similar names


def class_notes(options: DataOptions, schema: Schema, splits: Mapping[str, Split]) -> list[Note]:
    """Returns the doubts and facts about the classes that have records."""
    if not schema.label:
        return []
    if not schema.classes:
        may_drift = options.split_by or options.transform("lags")  # as a count does from one period to the next
        return _untrained_numbers(schema.label, splits) if schema.label.is_scalar and not may_drift else []
    by_split: dict[str, list[str]] = {}
    for name, split in splits.items():
        if (statistics := split.statistics.get(schema.label.name)) and any(counts := statistics.classes or ()):
            by_split[name] = [each for each, count in zip(schema.classes, counts, strict=False) if count]
    can_map = options.transform("label_map") is not None
    rename = "merge them with --label-map" if can_map else "give them the same name"
    notes = _untrained(by_split, rename)
    if options.transform("classes"):  # the user has listed them
        return notes
    used = list(dict.fromkeys(name for names in by_split.values() for name in names))
    return notes + _markers(used, has_null_option=can_map) + _similar(used, rename)


def single_class(classes: Sequence[str], sample_names: Iterable[str]) -> list[Note]:
    """Finds a source that is one level too high, as when an archive unpacks into a folder of its own."""
    if len(classes) != 1:
        return []
    folders = {tuple(name.split("/")[:-1][:2]) for name in sample_names}
    if {each[:1] for each in folders} != {(classes[0],)} or sum(len(each) == 2 for each in folders) < 2:
        return []
    cause = f"All samples would have the class {wording.quote(classes[0])}, which is a folder with several subfolders."
    return [Doubt("one-class", cause, "If those are the classes, give that folder as the source.")]


def _untrained(by_split: Mapping[str, Sequence[str]], rename: str) -> list[Note]:
    if "train" not in by_split:
        return []
    trained, notes = set(by_split["train"]), list[Note]()
    for split, names in by_split.items():
        others = [name for name in names if name not in trained]
        if len(others) == len(names):
            cause = (
                f"The split {split} shares no class with train: it has {wording.listing(names, 3)}, and train has "
                f"{wording.listing(by_split['train'], 3)}."
            )
            fix = f"Check where its labels come from. If the classes are only spelt differently, {rename}."
            notes.append(Doubt("no-shared-class", cause, fix))
        elif others:
            notes.append(f"The split {split} has classes that train lacks: {wording.listing(others, 3)}.")
    return notes


def _untrained_numbers(label: Feature, splits: Mapping[str, Split]) -> list[Note]:
    """Integers are not counted by value, so this compares their ranges. They are classes if they are few and recur."""
    found = {name: split.statistics.get(label.name) for name, split in splits.items()}
    ranges = {
        name: range(each.min, each.max + 1)
        for name, each in found.items()
        if each and isinstance(each.min, int) and isinstance(each.max, int) and each.max - each.min < _MOST_COMPARED
    }
    trained = ranges.get("train", range(0))
    if len(trained) < 2 or splits["train"].records < 2 * len(trained):
        return []
    return [
        Doubt(
            "no-shared-class",
            f"The split {split} shares no class with train: its labels run from {own[0]} to {own[-1]}, and those of "
            f"train from {trained[0]} to {trained[-1]}.",
            "Check where its labels come from. If they only stand in for unknown ones, remove them from that split.",
        )
        for split, own in ranges.items()
        if own[0] > trained[-1] or own[-1] < trained[0]
    ]


def _markers(classes: Sequence[str], *, has_null_option: bool) -> list[Note]:
    def is_marker(name: str) -> bool:
        if pattern := _MARKERS_UNLESS_BESIDE.get(name):
            return not any(other != name and re.fullmatch(pattern, other) for other in classes)
        return name in _MARKERS

    doubts: list[Note] = []
    for name in filter(is_marker, classes):
        quoted = wording.quote(name)
        fix = "Give those records a label, or leave them out."
        if has_null_option:
            fix = f"To leave those rows out, read it as missing with --null {quoted}, and allow that with --max-bad."
        doubts.append(Doubt("missing-as-class", f"{quoted} would be a class, but usually marks a missing label.", fix))
    return doubts


def _similar(classes: Sequence[str], rename: str) -> list[Note]:
    """Single letters are left alone, since a and A are different classes in handwriting."""
    if len(classes) > _MOST_COMPARED:
        return []
    groups: dict[str, list[str]] = {}
    for name in classes:
        groups.setdefault(unicodedata.normalize("NFKC", name).strip().rstrip(".").casefold(), []).append(name)
    similar = [name for key, names in groups.items() if key and len(names) > 1 and len(names[0]) > 1 for name in names]
    if not similar:
        return []
    cause = f"The classes {wording.listing(similar)} differ only in case, spaces, Unicode form or a final period."
    return [Doubt("similar-classes", cause, f"If they are the same class, {rename}.")]
