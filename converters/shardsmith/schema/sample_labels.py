"""Gives samples their labels: from class folders, from lists, or from a pattern in their paths."""

import glob
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith.discovery.split_names import SPLIT_WORDS
from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, OptionError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import ListedSource
from shardsmith.schema import class_file
from shardsmith.schema.class_file import ClassFile
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.columns import doubts, rules
from shardsmith.schema.columns.reading_rules import has_donor
from shardsmith.schema.label_lists import label_columns, list_values
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.label_lists.list_values import ListedColumns
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.schema.summary import InputSummary

_NO_LABELS = "No sample has a label. To add labels, use class folders, --labels or --extract."


class SampleOrigin(NamedTuple):
    """Where a sample was found."""

    root: str  # the folder that its name is relative to
    split: str | None
    spec: ListedSource
    label: str | None = None  # that the kind of input reads from its name


def label_name(options: DataOptions, taken: Collection[str]) -> str:
    """Returns the name of the label's feature. It is that of `--label`, if that names one column or pattern."""
    name = clean(options.shared("label") or "label")
    return "label" if "," in name or glob.has_magic(name) or name in taken else name


def name_below(root: str, path: str) -> str:
    return path[len(root.rstrip(os.sep)) + 1 :]


class LabelResolver:
    """Decides the label of each sample, and from all of them the label's feature and its classes."""

    def __init__(
        self,
        options: DataOptions,
        origins: Mapping[str, SampleOrigin],
        patterns: Mapping[str, re.Pattern[str]],
        lists: Sequence[LabelList],
        rules: LabelRules,
        notes: list[Note],
        order: ClassOrder = (),
    ) -> None:
        """`order` is the one that the lists give the classes, if they give one."""
        self.name, self._rules, self._policy, self._notes = rules.name, rules, rules.policy, notes
        self._options, self._origins, self._patterns, self._lists = options, origins, patterns, lists
        self._sources = {path: name_below(at.root, path) for path, at in origins.items()}
        self._class_file = class_file.of(options)
        self._problems = {path: each for listed in lists for path, each in listed.problems.items()}
        self.classes: tuple[str, ...] = ()
        self.features: list[Feature] = []  # the label, and any features that come with it
        self._find_labels(order)
        self._find_unlabelled_splits()

    @property
    def feature(self) -> Feature | None:
        return next(iter(self.features), None)

    def _find_labels(self, order: ClassOrder) -> None:
        options, origins, patterns, lists = self._options, self._origins, self._patterns, self._lists
        published = None if self._policy.rebuild else self._policy.frozen
        reader = label_columns.LabelColumnReader(options, self._class_file, published, self._notes)
        self._label_columns = [[] for _ in lists] if self.name in patterns else reader.choose(lists)
        parts = zip(lists, self._label_columns, strict=True)
        given = [
            (each, reader.read(each, own)) for each, own in parts if (own if each.labels is None else any(each.labels))
        ]
        self._is_listed = self.name not in patterns and bool(given or any(at.label for at in origins.values()))
        self._labels: dict[str, Any]
        if self.name in patterns:
            self._no_label = SampleProblem("unmatched", (self.name,))
            self._labels = {path: _extract(patterns[self.name], name) for path, name in self._sources.items()}
        elif self._is_listed:
            self._no_label, listed = SampleProblem("unlisted"), list_values.by_sample(given, "labels", self._problems)
            self._labels = {path: listed.get(path, at.label) for path, at in origins.items()}
        else:
            self._no_label, self._labels = SampleProblem("no class folder"), self._from_folders()
        # A class from a name that is not UTF-8 is stored with escapes, and must match that form on later runs.
        for path, label in self._labels.items():
            if isinstance(label, str) and not label.isascii():
                self._labels[path] = label.encode(errors="backslashreplace").decode()
        self._written = dict(self._labels)  # among numbers, a text such as NA turns out to be no label
        if feature := self._choose_feature(reader.classes or order, has_columns=bool(reader.classes)):
            self.features.append(feature)

    def meta_columns(self, taken: Collection[str]) -> ListedColumns:
        """Returns the other columns of the lists, with a row for each sample. `taken` has the other features' names."""
        if not self._lists and not has_donor(self._options):
            return ListedColumns()
        lists, paths = list(zip(self._lists, self._label_columns, strict=True)), list(self._origins)
        may_lack, may_add = has_donor(self._options), self._options.adds_columns
        return list_values.meta_columns(
            lists, paths, taken, self._policy, self._notes, may_lack=may_lack, may_add=may_add
        )

    def describe(self, path: str, problem: SampleProblem | None) -> dict[str, Any]:
        """Returns the fields of a sample's piece."""
        source, label, extracted = self._sources[path], self._labels[path], []
        problem = problem or self._problems.get(path)
        if label is None and self._origins[path].split in self._labelled_splits:
            problem = problem or self._no_label._replace(value=self._written[path])
        for name, pattern in self._patterns.items():
            if name != self.name:
                extracted.append(found := _extract(pattern, source))
                if not found and name not in self._optional:
                    problem = problem or SampleProblem("unmatched", (name,), source)
        return {"source": source, "label": label, "extracted": tuple(extracted), "problem": problem}

    def _from_folders(self) -> dict[str, str | None]:
        """The first folder below a source is the class, unless the sources are the class folders themselves."""
        if self.name != "label" and not has_donor(self._options):
            raise OptionError(
                "label",
                f"{wording.quote(self.name)} is not extracted, and no list has it. Add --extract NAME=REGEX for it, or "
                "give a list with --labels.",
            )
        roots = {(at.split, at.root) for at in self._origins.values()}
        flat = {(at.split, at.root) for path, at in self._origins.items() if os.sep not in self._sources[path]}
        known = self._policy.frozen.classes if self._policy.frozen else ()
        splits = [split for split, _ in roots]
        if any(splits.count(split) > 1 or os.path.basename(root) in known for split, root in flat):
            for path, at in self._origins.items():
                self._sources[path] = os.path.join(os.path.basename(at.root), self._sources[path])
        labels = {path: name.partition(os.sep)[0] if os.sep in name else None for path, name in self._sources.items()}
        if not self._are_classes(labels):
            return dict.fromkeys(labels)
        names = {label for label in set(labels.values()) if label}
        if names and names.isdisjoint(known) and SPLIT_WORDS.issuperset(map(str.lower, names)):
            if self._lists:  # such as those of a test set, which have no labels
                return dict.fromkeys(labels)
            folder = next(path[: -len(self._sources[path])] + label for path, label in labels.items() if label)
            raise DataError(
                f"{shown(folder)} looks like a split, not like a class. Give each such folder as a source of its "
                f"own, as in {os.path.basename(folder).lower()}={shown(folder)}."
            )
        return labels

    def _are_classes(self, folders: Mapping[str, str | None]) -> bool:
        """Where labels are optional, the folders are classes if there are several and no sample lies beside them."""
        choices = {spec.uses_class_folders for spec in self._options.of_kind(ListedSource)} - {None}
        if choices:
            return True in choices
        if self._policy.frozen and not self._policy.rebuild:
            return self._policy.frozen.label is not None
        splits = {self._origins[path].split for path, folder in folders.items() if folder}
        if loose := next(
            (path for path, at in self._origins.items() if at.split in splits and not folders[path]), None
        ):
            self._notes.append(
                f"The folders are not taken as classes, because {shown(loose)} lies beside them. To take them, use "
                "--class-folders."
            )
        return not loose and len(set(folders.values()) - {None}) > 1

    def _find_unlabelled_splits(self) -> None:
        origins, patterns, options = self._origins, self._patterns, self._options
        bound = Counter({at.split or "" for at in origins.values()})
        labelled = Counter({origins[path].split or "" for path, label in self._labels.items() if label is not None})
        # With --schema-from, the new files need not have the names from which the original dataset took features.
        self._optional = {
            name
            for name, pattern in patterns.items()
            if has_donor(options)
            and name != options.split_by
            and not (labelled and any(map(pattern.search, self._sources.values())))
        }
        # Labels are due if the dataset has them, or if a list of --labels gives nothing else.
        is_bare = len(bound) == 1 and "" in bound and any(each.spec.labels and not each.columns for each in self._lists)
        are_due = self._is_listed or (self._lists and (self.feature or is_bare) and not has_donor(options))
        if not labelled and (are_due or self.name in patterns.keys() - self._optional):
            labelled = bound
        self.unlabelled = self._rules.unlabelled(InputSummary(rows=bound, labelled=labelled))
        self._labelled_splits = {s or None for s in bound if not set(options.destinations(s)) <= set(self.unlabelled)}

    def _choose_feature(self, order: ClassOrder, *, has_columns: bool) -> Feature | None:
        """Decides whether the labels are lists, numbers or classes, and converts them to that form.

        With `has_columns`, each class in `order` has a column in a list, whether or not any sample has that class.
        """
        frozen, listed_classes, is_listed = self._policy.frozen, self._class_file, self._is_listed
        old = frozen.label if frozen and frozen.label and frozen.label.name == self.name else None
        known = frozen.classes if frozen and old else ()
        if listed_classes:
            self.classes = listed_classes.extending(() if self._policy.rebuild else known)
        elif has_columns:
            self.classes = self._rules.classes(known if old and old.is_list else (), {*order}, [order])
        several = {path: label for path, label in self._labels.items() if isinstance(label, tuple)}
        if (old and old.is_list) or (several and (old is None or self._policy.rebuild)):
            self.classes = self.classes or (() if self._policy.rebuild else known)
            ids = listed_classes or (ClassFile(self.classes) if self.classes else None)
            return self._as_lists(
                ids, is_multi_hot=bool(old.id_count) if old and not self._policy.rebuild else has_columns
            )
        for path, items in several.items():
            self._labels[path], self._problems[path] = None, SampleProblem("several labels", value=" ".join(items))
        texts = set(self._labels.values()) - {None}
        if not texts and not listed_classes:
            self.classes = known
            if not old:
                self._notes.append(_NO_LABELS)
            return old
        if listed_classes:
            # Without numbers in the file, a list counts from 0, and a path from 1, as A001 does.
            found = {text: listed_classes.find(text, first=int(not is_listed)) for text in texts}
            names = {text: listed_classes.names[each] for text, each in found.items() if each is not None}
            self._labels = {path: names.get(text, text) for path, text in self._labels.items()}
        else:
            may_be_numbers, cells = not old.has_classes if old else is_listed, list(self._labels.values())
            tally = list_values.convert(cells, "text", places=list(self._labels))[1] if may_be_numbers else None
            if tally and (old or rules.scalar_type(tally) not in ("text", "timestamp")):
                return self._as_numbers(rules.scalar_type(tally), old)
            self.classes = self._rules.classes(known, texts, [tuple(name for name in order if name in texts)])
            if tally:
                fix = "Correct such cells. If the values are classes, list them in a file, and give it with --classes."
                self._notes += doubts.numbers_as_classes(self.name, tally, len(self.classes), fix)
            if is_listed:
                self._notes += label_columns.joined_classes(self.classes)
        classes = set(self.classes)
        for path, label in self._labels.items():
            if label is not None and label not in classes:
                self._problems[path] = SampleProblem(
                    "not in class file" if listed_classes else "new class", value=label
                )
        return ClassId(name=self.name, role="label")

    def _as_lists(self, classes: ClassFile | None, *, is_multi_hot: bool) -> Feature:
        """Makes each label a tuple of integers: the numbers as they are written, or the ids of classes."""
        cause = "not in class file" if self._class_file else "new class" if classes else "several names"
        converted: dict[object, tuple[tuple[int, ...], SampleProblem | None]] = {}
        for label in set(self._labels.values()) - {None}:
            items = label if isinstance(label, tuple) else (label,)
            ids = [classes.find(item) if classes else _whole_number(item) for item in items]
            problem = SampleProblem(cause, value=items[ids.index(None)]) if None in ids else None
            converted[label] = tuple(each for each in ids if each is not None), problem
        for path, label in self._labels.items():
            if label is not None:
                self._labels[path], problem = converted[label]
                if problem:
                    self._problems[path] = problem
        if not is_multi_hot:
            self._notes.append("Some samples have several labels, so the label is a list.")
        return List(name=self.name, role="label", item="int64", size=len(self.classes) if is_multi_hot else None)

    def _as_numbers(self, kind: str, old: Feature | None) -> Feature:
        """`kind` is the type that the labels call for. A rebuild takes it, unless it is less precise or no number."""
        is_worse = kind in ("text", "timestamp") or (kind == "float32" and old and old.dtype == np.float64)
        if old and (is_worse or not self._policy.rebuild):
            kind = old.type
        feature = SCALARS[kind](name=self.name, role="label")
        fitted, tally = list_values.convert(list(self._labels.values()), kind)
        misfits = itertools.repeat(False) if fitted.misfits is None else fitted.misfits
        for (path, text), value, is_misfit in zip(
            self._written.items(), fitted.array.to_pylist(), misfits, strict=False
        ):
            self._labels[path] = value
            if is_misfit or value in (math.inf, -math.inf):  # infinity would make the loss NaN
                self._labels[path], self._problems[path] = 0, SampleProblem("misfit", (self.name, kind), text)
        self._notes += self._rules.lost_digits(feature, tally.spread)
        return feature


def without_label(path: str, origin: SampleOrigin, patterns: Iterable[re.Pattern[str]]) -> dict[str, Any]:
    """Returns the fields of the piece of a sample to predict on. What its path does not give is missing."""
    source = name_below(origin.root, path)
    return {"source": source, "extracted": tuple(_extract(pattern, source) for pattern in patterns)}


def column(labels: list[Any], feature: Feature) -> pa.Array:
    """Returns the labels that a `LabelResolver` gave some samples. Classes are still text."""
    if feature.has_classes:
        return arrays.from_strings(labels)
    present = np.array([label is not None for label in labels])
    if not feature.is_list:
        return arrays.from_values(feature.arrow_type, np.array([each or 0 for each in labels], feature.dtype), present)
    bounds = arrays.bounds_of(np.array([len(each or ()) for each in labels]))
    return arrays.from_items(bounds, arrays.from_ints([item for each in labels for item in each or ()]), present)


def _whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _extract(pattern: re.Pattern[str], source: str) -> str | None:
    """The last match counts, since a folder above a sample may match by chance."""
    matches = list(pattern.finditer(source))
    return (matches[-1][pattern.groups] or None) if matches else None
