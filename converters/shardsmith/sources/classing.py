"""Gives samples their labels: from class folders, from a list, or from a pattern in their paths."""

import contextlib
import math
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.features.scalars import SCALARS
from shardsmith.sources import lists
from shardsmith.sources.base import Freedom
from shardsmith.sources.files import shown
from shardsmith.sources.table import findings
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError
from shardsmith.spec.paths import is_url, normal
from shardsmith.spec.recipe import DataOptions
from shardsmith.spec.samples import Samples

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")

Problem = tuple[str, str | None, str | None]


class Placed(NamedTuple):
    """Where a sample was found."""

    root: str  # the folder that its name is relative to
    split: str | None
    spec: Samples
    label: str | None = None  # that a list of samples gave it
    complaint: str | None = None  # about that label
    is_id: bool = False  # whether that label counts from 0, whatever numbers a class file has


class Classing:
    def __init__(
        self,
        options: DataOptions,
        placed: Mapping[str, Placed],
        patterns: Mapping[str, re.Pattern[str]],
        freedom: Freedom,
        notes: list[str],
    ) -> None:
        self.name = options.shared("label") or "label"
        self.unused_entries = 0
        self._placed, self._patterns, self._freedom, self._notes = placed, patterns, freedom, notes
        self._sources = {path: path[len(at.root.rstrip(os.sep)) + 1 :] for path, at in placed.items()}
        self._problems: dict[str, Problem] = {p: (at.complaint, None, None) for p, at in placed.items() if at.complaint}
        self._labels: dict[str, Any]
        self._lack = "it is in no class folder"
        is_listed = any(at.label is not None or at.spec.labels for at in placed.values())
        if self.name in patterns:
            self._lack = "its path does not match the label's --extract"
            self._labels = {path: _extract(patterns[self.name], name) for path, name in self._sources.items()}
        elif is_listed:
            self._lack = "no list gives it a label"
            self._labels = {path: at.label for path, at in placed.items()} | self._from_lists(options)
        else:
            self._labels = self._from_folders()

        labelled = {placed[path].split for path, label in self._labels.items() if label is not None}
        self._must_have = (
            labelled if labelled or not (is_listed or self.name in patterns) else {at.split for at in placed.values()}
        )
        bare = {at.split for at in placed.values()} - self._must_have
        reached = [
            {name for split in each for name in ([split] if split else options.free_splits)}
            for each in (bare, labelled)
        ]
        self.unlabelled = tuple(sorted(reached[0] - reached[1]))
        self._must_have |= {split for split in bare if (split or options.free_splits[0]) not in self.unlabelled}
        self.classes: tuple[str, ...] = ()
        self.feature = self._settle(options.shared("classes"), is_listed and self.name not in patterns)

    def _from_folders(self) -> dict[str, str | None]:
        """The first folder below a source is the class, unless the sources are the class folders themselves."""
        roots = {(at.split, at.root) for at in self._placed.values()}
        flat = {(at.split, at.root) for path, at in self._placed.items() if os.sep not in self._sources[path]}
        known = self._freedom.frozen.classes if self._freedom.frozen else ()
        splits = [split for split, _ in roots]
        if any(splits.count(split) > 1 or os.path.basename(root) in known for split, root in flat):
            for path, at in self._placed.items():
                self._sources[path] = os.path.join(os.path.basename(at.root), self._sources[path])
        labels = {path: name.partition(os.sep)[0] if os.sep in name else None for path, name in self._sources.items()}
        if (names := {label for label in labels.values() if label}) and {
            name.lower() for name in names
        } <= _SPLIT_NAMES:
            folder = next(path[: -len(self._sources[path])] + label for path, label in labels.items() if label)
            raise DataError(
                f"{shown(folder)} looks like a split, not like a class. Give each such folder as a source of its "
                f"own, as in {os.path.basename(folder).lower()}={shown(folder)}."
            )
        return labels

    def _from_lists(self, options: DataOptions) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for spec in options.of_kind(Samples):
            known = _by_name({path: self._sources[path] for path, at in self._placed.items() if at.spec is spec})
            for file in map(lists.locate, spec.labels):
                entries, unused = lists.labels(file), []
                for i, (line, name, label) in enumerate(entries):
                    paths = _look_up(known, name, os.path.dirname(file))
                    if len(paths) > 1:
                        raise DataError(
                            f"{shown(file)}:{line}: {wording.quote(name)} could be {shown(paths[0])} or "
                            f"{shown(paths[1])}. Write it with its folder."
                        )
                    is_header = (
                        i == 0 and all(label != other for _, _, other in entries[1:]) and not _NUMBER.fullmatch(label)
                    )
                    unused += [name] if not paths and not is_header else []
                    if paths and found.setdefault(paths[0], label or None) != (label or None):
                        self._problems[paths[0]] = f"{shown(file)}:{line} gives it a second label", label, None
                if unused:
                    self.unused_entries += len(unused)
                    self._notes.append(f"{shown(file)}: no sample is called {wording.listing(unused, 3)}.")
        return found

    def _settle(self, class_file: tuple[str, ...] | None, is_listed: bool) -> Feature | None:
        frozen = self._freedom.frozen
        old = frozen.label if frozen else None
        texts = {label for label in self._labels.values() if label is not None}
        if not texts and not class_file:
            self._notes += ["No sample has a label. They come from class folders, --labels or --extract."] * (not old)
            return old
        numbers = sum(bool(_NUMBER.fullmatch(label)) for label in self._labels.values() if label is not None)
        are_numbers = 100 * numbers >= 99 * sum(label is not None for label in self._labels.values())
        if not class_file and (not isinstance(old, ClassId) if old else is_listed and are_numbers):
            return self._as_numbers(texts, old)
        self.classes = frozen.classes if frozen else ()
        if class_file:
            self._by_class_file(lists.locate(class_file[0]), is_listed)
        elif self._freedom.may_grow:
            self.classes += tuple(sorted(texts - set(self.classes)))
        known = set(self.classes)
        for path, label in self._labels.items():
            if label is not None and label not in known:
                problem = ("its class is not in the class file", label, None)
                self._problems[path] = (
                    problem if class_file else ("its class is not in the dataset", label, "--grow-vocab")
                )
        self._notes += findings.alike_classes(self.classes, "Give them one name if they are one class.")
        return ClassId(name=self.name, role="label")

    def _by_class_file(self, path: str, is_listed: bool) -> None:
        listed = lists.classes(path)
        if listed.names[: len(self.classes)] != self.classes and not self._freedom.rebuild:
            raise DataError(
                f"{shown(path)} does not begin with the dataset's classes, so ids would move. "
                "Add new classes at its end, or use --rebuild to number them anew."
            )
        self.classes = listed.names
        known = {name.casefold(): name for name in listed.names} | {name: name for name in listed.names}
        # Without numbers in the file, a list counts from 0, and a path from 1, as A001 does.
        first = int(not is_listed) if listed.first is None else listed.first
        for sample, text in self._labels.items():
            if text is None:
                continue
            self._labels[sample] = known.get(text) or known.get(text.casefold(), text)
            is_id = is_listed and self._placed[sample].is_id
            if re.fullmatch(r"[0-9]{1,9}", text) and (is_id or text not in known):
                place = int(text) - (0 if is_id else first)
                self._labels[sample] = listed.names[place] if 0 <= place < len(listed.names) else text

    def _as_numbers(self, texts: set[str], old: Feature | None) -> Feature:
        values: dict[str, float] = {}
        for text in filter(_NUMBER.fullmatch, texts):
            values[text] = float(text)
            with contextlib.suppress(ValueError):
                values[text] = int(text)
        kind = "int64" if all(isinstance(value, int) for value in values.values()) else "float32"
        kind = "float64" if kind == "float32" and max(map(abs, values.values())) > 1 << 24 else kind
        feature = old if old and not self._freedom.rebuild else SCALARS[kind](name=self.name, role="label")
        most = {"int64": 2**63 - 1, "float32": 1 << 24, "float64": math.inf}[feature.type]
        for path, text in self._labels.items():
            value = self._labels[path] = values.get(text)
            if text is not None and (value is None or abs(value) > most or (feature.type == "int64" and value % 1)):
                self._problems[path] = f"its label must be a number that {feature.type} holds", text, None
        if feature.type == "float32" and any(float(str(np.float32(value))) != value for value in values.values()):
            self._notes.append("Some labels lost digits as float32.")
        return feature

    def describe(self, path: str, problem: Problem | None) -> dict[str, Any]:
        """Returns the fields of a sample's piece."""
        source, label, extracted = self._sources[path], self._labels[path], []
        problem = problem or self._problems.get(path)
        if label is None and self._placed[path].split in self._must_have:
            problem = problem or (self._lack, None, None)
        for name, pattern in self._patterns.items():
            if name != self.name:
                extracted.append(found := _extract(pattern, source))
                problem = problem or (None if found else (f"its path does not match --extract {name}", source, None))
        return {"source": source, "label": label, "extracted": tuple(extracted), "problem": problem}


def _extract(pattern: re.Pattern[str], source: str) -> str | None:
    """The last match counts, since a folder above a sample may match by chance."""
    matches = list(pattern.finditer(source))
    return (matches[-1][pattern.groups] or None) if matches else None


def _by_name(sources: Mapping[str, str]) -> list[dict[str, list[str]]]:
    """Returns the samples by the ways in which a list can call them, the most exact first."""
    ways: list[dict[str, list[str]]] = [{}, {}, {}, {}, {}]
    for path, source in sources.items():
        base = os.path.basename(source)
        for way, name in zip(
            ways, (path, source, os.path.splitext(source)[0], base, os.path.splitext(base)[0]), strict=True
        ):
            way.setdefault(name, []).append(path)
    return ways


def _look_up(ways: list[dict[str, list[str]]], name: str, folder: str) -> list[str]:
    name = name.replace("\\", os.sep)
    spellings = (normal(name), normal(name if is_url(name) else os.path.join(folder, name)), os.path.splitext(name)[0])
    return next((way[spelling] for spelling in spellings for way in ways if spelling in way), [])
