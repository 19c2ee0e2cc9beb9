"""Gives samples their labels: from class folders, from a list, or from a pattern in their paths."""

import contextlib
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith.discovery.split_folders import MIXED_SPLITS
from shardsmith.discovery.split_names import SPLIT_WORDS
from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import SampleSource
from shardsmith.parsing import cells
from shardsmith.parsing.spread import Spread
from shardsmith.parsing.tally import number_type
from shardsmith.schema import lists
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.lists import Label
from shardsmith.schema.sample_names import SampleNames
from shardsmith.schema.summary import InputSummary

_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")
_NO_LABELS = "No sample has a label. To add labels, use class folders, --labels or --extract."

# Why a sample is rejected, with the value and an option that would accept it.
Problem = tuple[str, str | None, str | None]


class SampleOrigin(NamedTuple):
    """Where a sample was found."""

    root: str  # the folder that its name is relative to
    split: str | None
    spec: SampleSource
    label: Label = None  # from a list of samples, such as UCF101's
    complaint: str | None = None  # why that label cannot be used
    is_id: bool = False  # whether that label counts from 0, whatever numbers a class file has


class LabelResolver:
    """Decides the label of each sample, and from all of them the label's feature and its classes."""

    def __init__(
        self,
        options: DataOptions,
        origins: Mapping[str, SampleOrigin],
        patterns: Mapping[str, re.Pattern[str]],
        rules: LabelRules,
        notes: list[Note],
        has_counts: Callable[..., bool],
        order: ClassOrder = (),
    ) -> None:
        """`has_counts` is the kind's method of that name, and `order` the result of its `class_order`."""
        self._has_counts, self._order = has_counts, order
        self.name, self._rules = rules.name, rules
        self.unused_entries = 0
        self._origins, self._patterns, self._policy, self._notes = origins, patterns, rules.policy, notes
        self._sources = {path: _name_below(at.root, path) for path, at in origins.items()}
        self._problems: dict[str, Problem] = {
            p: (at.complaint, None, None) for p, at in origins.items() if at.complaint
        }
        self._labels: dict[str, Any]
        self._why_no_label = "it is in no class folder"
        self._class_file: lists.ClassFile | None = None
        self.classes: tuple[str, ...] = ()
        for path in map(lists.locate, options.shared("classes") or ()):
            self._class_file = lists.classes(path, options.shared("encoding"))
            self.classes = self._class_file.names
            known = self._policy.frozen.classes if self._policy.frozen and not self._policy.rebuild else ()
            if self.classes[: len(known)] != known:
                raise DataError(
                    f"{shown(path)} does not begin with the dataset's classes, so their ids would change. "
                    "Add new classes at its end, or use --rebuild to renumber them."
                )
        is_listed = any(at.label is not None or at.spec.labels for at in origins.values())
        if self.name in patterns:
            self._why_no_label = "its path does not match the label's --extract"
            self._labels = {path: _extract(patterns[self.name], name) for path, name in self._sources.items()}
        elif is_listed:
            self._why_no_label = "no list gives it a label"
            self._labels = {path: at.label for path, at in origins.items()} | self._from_lists(options)
        else:
            self._labels = self._from_folders()
        # A class from a name that is not UTF-8 is stored with escapes, and must match that form on later runs.
        for path, label in self._labels.items():
            if isinstance(label, str) and not label.isascii():
                self._labels[path] = label.encode(errors="backslashreplace").decode()

        bound = Counter({at.split or "" for at in origins.values()})
        labelled = Counter({origins[path].split or "" for path, label in self._labels.items() if label is not None})
        # With --schema-from, the new files need not have the names from which the original dataset took features.
        is_new_data = bool(getattr(options, "schema_from", None))
        self._optional = {
            name
            for name, pattern in patterns.items()
            if is_new_data
            and name != options.split_by
            and not (labelled and any(map(pattern.search, self._sources.values())))
        }
        if not labelled and (is_listed or self.name in patterns.keys() - self._optional):
            labelled = bound
        self.unlabelled = rules.unlabelled(InputSummary(rows=bound, labelled=labelled))
        self._labelled_splits = {s or None for s in bound if not set(options.destinations(s)) <= set(self.unlabelled)}
        self.feature = self._choose_feature(is_listed and self.name not in patterns)

    def _from_folders(self) -> dict[str, str | None]:
        """The first folder below a source is the class, unless the sources are the class folders themselves."""
        roots = {(at.split, at.root) for at in self._origins.values()}
        flat = {(at.split, at.root) for path, at in self._origins.items() if os.sep not in self._sources[path]}
        known = self._policy.frozen.classes if self._policy.frozen else ()
        splits = [split for split, _ in roots]
        if any(splits.count(split) > 1 or os.path.basename(root) in known for split, root in flat):
            for path, at in self._origins.items():
                self._sources[path] = os.path.join(os.path.basename(at.root), self._sources[path])
        labels = {path: name.partition(os.sep)[0] if os.sep in name else None for path, name in self._sources.items()}
        names = {label for label in set(labels.values()) if label}
        if names and names.isdisjoint(known) and SPLIT_WORDS.issuperset(map(str.lower, names)):
            folder = next(path[: -len(self._sources[path])] + label for path, label in labels.items() if label)
            raise DataError(
                f"{shown(folder)} looks like a split, not like a class. Give each such folder as a source of its "
                f"own, as in {os.path.basename(folder).lower()}={shown(folder)}."
            )
        return labels

    def _from_lists(self, options: DataOptions) -> dict[str, Label]:
        found: dict[str, Label] = {}
        for spec in options.of_kind(SampleSource):
            known = SampleNames({path: self._sources[path] for path, at in self._origins.items() if at.spec is spec})
            for file in map(lists.locate, spec.labels):
                for path, line, label in self._from_list(file, spec, known):
                    if found.setdefault(path, label) != label:
                        reason = f"{shown(file)}:{line} gives it a second label"
                        self._problems[path] = reason, " ".join(label) if isinstance(label, tuple) else label, None
        return found

    def _from_list(self, file: str, spec: SampleSource, known: SampleNames) -> list[tuple[str, int, Label]]:
        """Returns the sample, the line and the label of each entry that names a sample."""
        folder = os.path.dirname(file)
        entries = lists.labels(file, lambda name: bool(known.find(name, folder)))
        frozen = None if self._policy.rebuild else self._policy.frozen
        has_classes = bool(frozen and frozen.label and frozen.label.has_classes)
        labels = lists.labels_of(file, entries, self._class_file, has_classes, self._notes)
        found, unused, lines = [], [], []
        for i, (entry, label) in enumerate(zip(entries, labels, strict=True)):
            paths = known.find(entry.name, folder)
            if len(paths) > 1:
                raise DataError(
                    f"{shown(file)}:{entry.line}: {wording.quote(entry.name)} could be {shown(paths[0])} or "
                    f"{shown(paths[1])}. Write it with its folder."
                )
            if paths:
                found.append((paths[0], entry.line, label))
                lines.append((paths[0], entry.cells))
            elif i or label in labels[1:] or _NUMBER.fullmatch("".join(entry.cells)):  # otherwise it is a header
                unused.append(entry.name)
        if (column := lists.split_column(file)) and any(self._origins[path].split is None for path, _, _ in found):
            cause = f"{shown(file)}: the column {wording.quote(column)} gives splits, but --labels reads only labels."
            fix = "To keep those splits apart, give each as a source of its own, as in train=PATH test=PATH."
            self._notes.append(Doubt(MIXED_SPLITS, cause, fix))
        if unused:
            self.unused_entries += len(unused)
            self._notes.append(f"{shown(file)}: no sample is called {wording.listing(unused, 3)}.")
        if self._has_counts(file, lines, spec, self._notes):
            return [(path, line, _without_count(label)) for path, line, label in found]
        return found

    def _choose_feature(self, is_listed: bool) -> Feature | None:
        """Decides whether the labels are lists, numbers or classes, and converts them to that form."""
        frozen, class_file = self._policy.frozen, self._class_file
        old = frozen.label if frozen else None
        several = {path: label for path, label in self._labels.items() if isinstance(label, tuple)}
        if (old and old.is_list) or (several and (old is None or self._policy.rebuild)):
            return self._as_lists()
        for path, items in several.items():
            self._labels[path], self._problems[path] = None, ("it has several labels", " ".join(items), "--rebuild")
        texts = {label for label in self._labels.values() if label is not None}
        if not texts and not class_file:
            self._notes += [_NO_LABELS] * (not old)
            return old
        numbers = sum(bool(_NUMBER.fullmatch(label)) for label in self._labels.values() if label is not None)
        are_numbers = 100 * numbers >= 99 * sum(label is not None for label in self._labels.values())
        if not class_file and (not old.has_classes if old else is_listed and are_numbers):
            return self._as_numbers(texts, old)
        if class_file:
            self._by_class_file(class_file, is_listed)
        else:
            order = tuple(name for name in self._order if name in texts)
            self.classes = self._rules.classes(frozen.classes if frozen else (), texts, [order])
            if is_listed:
                self._notes += lists.joined_classes(self.classes)
        known, (where, remedy) = set(self.classes), ("class file", None) if class_file else ("dataset", "--grow-vocab")
        for path, label in self._labels.items():
            if label is not None and label not in known:
                self._problems[path] = f"its class is not in the {where}", label, remedy
        return ClassId(name=self.name, role="label")

    def _by_class_file(self, listed: lists.ClassFile, is_listed: bool) -> None:
        for sample, text in self._labels.items():
            if text is not None:
                # Without numbers in the file, a list counts from 0, and a path from 1, as A001 does.
                found = listed.find(text, is_listed and self._origins[sample].is_id, first=int(not is_listed))
                self._labels[sample] = text if found is None else listed.names[found]

    def _as_lists(self) -> Feature:
        """Makes each label a tuple of integers: the numbers as they are written, or ids in the class file."""
        for path, label in self._labels.items():
            if label is None:
                continue
            items = label if isinstance(label, tuple) else (label,)
            ids = [lists.id_of(item, self._class_file, self._origins[path].is_id) for item in items]
            self._labels[path] = tuple(each for each in ids if each is not None)
            if None in ids and self._class_file:
                self._problems[path] = "its class is not in the class file", items[ids.index(None)], None
            elif None in ids:
                reason = "where samples have several labels, each must be a whole number or be in a class file"
                self._problems[path] = reason, items[ids.index(None)], "--classes"
        self._notes.append("Some samples have several labels, so the label is a list.")
        return List(name=self.name, role="label", item="int64")

    def _as_numbers(self, texts: set[str], old: Feature | None) -> Feature:
        values: dict[str, float] = {}
        for text in filter(_NUMBER.fullmatch, texts):
            values[text] = float(text)
            with contextlib.suppress(ValueError):
                values[text] = int(text)
        has_fractions = any(isinstance(value, float) for value in values.values())
        spread = _spread([values[text] for text in self._labels.values() if text in values] if has_fractions else [])
        is_wide = any(abs(value) > 1 << 24 for value in values.values())
        was_float64 = old is not None and old.dtype == np.float64
        kind = number_type(has_fractions, is_wide or was_float64 or not spread.fits_float32)
        feature = old if old and not self._policy.rebuild else SCALARS[kind](name=self.name, role="label")
        most = {"int64": 2**63 - 1, "float32": 1 << 24, "float64": math.inf}[feature.type]
        for path, text in self._labels.items():
            value = self._labels[path] = values.get(text)
            if text is not None and (value is None or abs(value) > most or (feature.dtype == np.int64 and value % 1)):
                self._problems[path] = f"its label must be a number that {feature.type} holds", text, None
        self._notes += self._rules.lost_digits(feature, spread)
        return feature

    def describe(self, path: str, problem: Problem | None) -> dict[str, Any]:
        """Returns the fields of a sample's piece."""
        source, label, extracted = self._sources[path], self._labels[path], []
        problem = problem or self._problems.get(path)
        if label is None and self._origins[path].split in self._labelled_splits:
            problem = problem or (self._why_no_label, None, None)
        for name, pattern in self._patterns.items():
            if name != self.name:
                extracted.append(found := _extract(pattern, source))
                if not found and name not in self._optional:
                    problem = problem or (f"its path does not match --extract {name}", source, None)
        return {"source": source, "label": label, "extracted": tuple(extracted), "problem": problem}


def without_label(path: str, origin: SampleOrigin, patterns: Iterable[re.Pattern[str] | None]) -> dict[str, Any]:
    """Returns the fields of the piece of a sample to predict on. What its path does not give is missing."""
    source = _name_below(origin.root, path)
    return {"source": source, "extracted": tuple(pattern and _extract(pattern, source) for pattern in patterns)}


def _name_below(root: str, path: str) -> str:
    return path[len(root.rstrip(os.sep)) + 1 :]


def column(labels: list[Any], feature: Feature) -> pa.Array:
    """Returns the labels that a `LabelResolver` gave some samples. Classes are still text."""
    if feature.has_classes:
        return arrays.from_strings(labels)
    present = np.array([label is not None for label in labels])
    if not feature.is_list:
        return arrays.from_values(feature.arrow_type, np.array([each or 0 for each in labels], feature.dtype), present)
    bounds = arrays.bounds_of(np.array([len(each or ()) for each in labels]))
    return arrays.from_items(bounds, arrays.from_ints([item for each in labels for item in each or ()]), present)


def _spread(numbers: list[float]) -> Spread:
    return Spread.of(cells.of_array(arrays.from_values(pa.float64(), np.array(numbers, np.float64))))


def _without_count(label: Label) -> Label:
    if not isinstance(label, tuple) or len(label) < 2:
        return label
    return label[1:] if len(label) > 2 else label[1]


def _extract(pattern: re.Pattern[str], source: str) -> str | None:
    """The last match counts, since a folder above a sample may match by chance."""
    matches = list(pattern.finditer(source))
    return (matches[-1][pattern.groups] or None) if matches else None
