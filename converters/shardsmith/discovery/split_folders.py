"""The one rule by which files and folders such as `train.csv` and `test/` are splits, for every kind of input.

Only the top level of the sources gives splits. Whatever else looks held out and would reach training raises a doubt.
"""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from shardsmith.discovery import split_names
from shardsmith.discovery.split_names import SPLIT_WORDS, TRAIN, NamedSplits
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import ancestors, shown

MIXED_SPLITS = "mixed-splits"

Entries = dict[str, list[str]]  # the inputs at or below each of some files and folders
Splits = dict[str, str | None]  # by entry; None is train, which --split may divide


class EarlierSplits(Protocol):
    """The splits of the published version, if there is one."""

    def splits_of(self, paths: Sequence[str], top: str) -> Mapping[str, Collection[str | None]]:
        """Returns the splits of those inputs that the dataset has. None stands for those of `--split`."""

    def is_mixed(self) -> bool:
        """Whether the dataset was allowed to mix its splits."""

    def has_old_rules(self) -> bool:
        """Whether the dataset was first written before format 3."""

    def feature_names(self) -> Collection[str]:
        """Returns the names of the features, which show whether names such as `x_eval` were taken for splits."""


@dataclass(frozen=True)
class SplitContext:
    """What the rule needs to know beside the paths."""

    earlier: EarlierSplits | None = None
    listed: Collection[str] = ()  # the values of --split-values, which places the records that have them
    has_train_in_memory: bool = False
    divides_into_train: bool = True  # whether train is among the splits of --split


class NamedSplit(NamedTuple):
    """A file or folder that is a split."""

    path: str
    split: str | None  # None for train, so that --split can divide it
    inputs: list[str]


@dataclass
class SplitAssignment:
    """The splits among some inputs, and the files beside them that are not converted."""

    named: list[NamedSplit] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def at(self, path: str) -> NamedSplit | None:
        """Returns the split that a path is in, whether or not it is one of the inputs."""
        return next(filter(None, map(self._by_path.get, ancestors(path))), None)

    @functools.cached_property
    def _by_path(self) -> dict[str, NamedSplit]:
        return {each.path: each for each in self.named}

    def held_out(self) -> dict[str, str]:
        """Returns the split of each input that is not for training."""
        return {path: each.split for each in self.named if each.split for path in each.inputs}


@dataclass(frozen=True)
class SplitRule:
    """Finds the splits among the inputs whose sources name none."""

    roots: Collection[str]  # of those sources, and of the ones that are given as train
    context: SplitContext
    notes: list[Note]
    has_train: bool  # whether a source is given as train
    are_samples: bool  # whether an input is one sample, which may be called anything
    skips_loose_files: bool  # whether samples beside split folders are left out

    def assign(self, paths: Sequence[str]) -> SplitAssignment:
        top = common_folder(self.roots)
        if self.has_train and not self.context.divides_into_train:  # none of them is trained on
            return SplitAssignment()
        if not split_names.may_name_splits(paths, len(top), with_train=True):
            return SplitAssignment()
        entries, found = self._top_level(paths, top)
        before, unexplained = self._published(entries, top), self._unexplained(found, entries)
        splits = self._chosen(found, before, may_be_classes=self.are_samples and bool(unexplained))
        skipped = sorted(set(found.others).difference(unexplained, splits)) if splits else []
        result = SplitAssignment([NamedSplit(path, split, entries[path]) for path, split in splits.items()], skipped)
        if any(splits.values()):
            self.notes.append(_taken_note(result.named))
        if mixed := [path for path in found.held_out if not splits.get(path)]:
            self.notes.append(_published_doubt(mixed) if mixed[0] in before else _mixed_doubt(mixed))
        elif unexplained := [path for path in unexplained if path not in splits]:
            self.notes.append(_beside_doubt(unexplained, result.named))
        self._check_below(top, {path: inputs for path, inputs in entries.items() if not splits.get(path)})
        return result

    def _chosen(self, found: NamedSplits, before: Splits, *, may_be_classes: bool) -> Splits:
        """An entry that the dataset has keeps its split. A dataset that has mixed its splits goes on mixing them."""
        earlier, kept = self.context.earlier, {path: split for path, split in before.items() if split}
        if found.held_out and not kept:
            is_mixed = any(path in before for path in found.held_out) or bool(earlier and earlier.is_mixed())
            if is_mixed or may_be_classes:
                return {}
        named = {path: None if split == TRAIN or path in before else split for path, split in found.splits.items()}
        return named | kept

    def _top_level(self, paths: Sequence[str], top: str) -> tuple[Entries, NamedSplits]:
        """Returns the files and folders at the top of the sources, and what their names say.

        With several sources, the splits may be folders above them, as with `a/train/cat` and `a/test/cat`, the sources
        themselves, as with `a/train` and `b/test`, or what they hold, as with `a/train.csv` and `b/test.csv`.
        """
        entries = _entries(paths, lambda _: top)
        found = self._read(entries)
        if len(self.roots) == 1 or found.held_out:
            return entries, found
        roots = {folder: self._root_of(folder) for folder in {path.rpartition("/")[0] for path in paths}}
        sources = _entries(paths, lambda path: roots[path.rpartition("/")[0]].rpartition("/")[0])
        if (found := self._read(sources)).splits and found.held_out:
            return sources, found
        entries = _entries(paths, lambda path: roots[path.rpartition("/")[0]])
        found = self._read(entries)
        are_samples = self.are_samples and any(_is_input(path, entries) for path in found.splits)
        return entries, NamedSplits() if are_samples and found.others else found  # as in the sources benign and malware

    def _root_of(self, folder: str) -> str:
        return next((each for each in reversed([*ancestors(folder)]) if each in self.roots), folder)

    def _read(self, entries: Entries) -> NamedSplits:
        paths = self._unlisted(entries)
        found = split_names.read_all(paths, has_train=self.has_train, may_be_classes=self.are_samples)
        if self.are_samples:
            found.doubtful = [path for path in found.doubtful if not _is_input(path, entries)]
        folders = [path for path in paths if not _is_input(path, entries)]
        if not found.splits and len(folders) == 1 and (name := os.path.basename(folders[0]).lower()) in SPLIT_WORDS:
            split, others = name.replace("training", TRAIN), [path for path in entries if path != folders[0]]
            if not others or (split == TRAIN and self.skips_loose_files and len(paths) == len(entries)):
                return NamedSplits({folders[0]: split}, others=others)  # a folder is a split even on its own
        return found

    def _unlisted(self, paths: Iterable[str]) -> list[str]:
        if not (listed := self.context.listed):
            return list(paths)
        return [path for path in paths if os.path.basename(path).rpartition("=")[2] not in listed]

    def _unexplained(self, found: NamedSplits, entries: Entries) -> list[str]:
        """Returns what lies beside the splits, apart from the files that are known to be no part of the data."""
        skips_all_files = self.skips_loose_files and not any(_is_input(path, entries) for path in found.splits)
        return [
            path
            for path in found.others
            if not (_is_input(path, entries) and (skips_all_files or split_names.is_submission(path)))
        ]

    def _published(self, entries: Entries, top: str) -> Splits:
        """Returns the split of each entry that has a held-out name and is in the dataset."""
        named = [path for path in entries if (name := split_names.read(path.rpartition("/")[2])) and name.is_held_out]
        if not named or not self.context.earlier:
            return {}
        known = self.context.earlier.splits_of([input for path in named for input in entries[path]], top)
        result: Splits = {}
        for path in named:
            if splits := {split for input in entries[path] for split in known.get(input, ())}:
                result[path] = splits.pop() if len(splits) == 1 and TRAIN not in splits else None
        return result

    def _check_below(self, top: str, trained: Entries) -> None:
        """Raises a doubt about a train beside a test further down. Samples may have any names there."""
        places = [path for inputs in trained.values() for path in inputs]
        if not split_names.may_name_splits(places, len(top), with_train=False):
            return
        folders: dict[str, list[str]] = {}
        seen = set(trained)
        for place in {path.rpartition("/")[0] for path in places} if self.are_samples else places:
            while len(place) > len(top) and place not in seen:
                seen.add(place)
                folders.setdefault(parent := place.rpartition("/")[0], []).append(place)
                place = parent
        for folder in sorted(folders):
            found = split_names.read_all(self._unlisted(folders[folder]))
            if TRAIN in found.splits.values():
                fix = f"Only the top level gives splits, so give {shown(folder)} as a source, and any folder like it."
                self.notes.append(replace(_mixed_doubt(sorted(found.held_out)), fix=fix))
                return


def top_folder(path: str, root: str) -> str:
    """Returns the first folder on the way from `root` to a file, or "" if the file lies directly in `root`."""
    return path[len(root.rstrip("/")) + 1 :].rpartition("/")[0].partition("/")[0]


def common_folder(folders: Iterable[str]) -> str:
    """Returns the deepest folder that holds all of these, without a slash at its end. It also works for URLs."""
    return os.path.commonprefix([os.path.join(each, "") for each in folders]).rpartition("/")[0]  # noqa: RUF071


def _entries(paths: Sequence[str], folder_of: Callable[[str], str]) -> Entries:
    """Groups paths by the first file or folder on their way down from another folder."""
    entries: Entries = {}
    for path in paths:
        end = path.find("/", len(folder_of(path)) + 1)
        entries.setdefault(path if end < 0 else path[:end], []).append(path)
    return entries


def _is_input(entry: str, entries: Entries) -> bool:
    """Whether an entry is an input itself, and not a folder of inputs."""
    return entries[entry][0] == entry


def _as_source(path: str) -> str:
    name = split_names.read(os.path.basename(path))
    return f"{name.split if name else 'test'}={shown(path)}"


def _taken_note(named: Sequence[NamedSplit]) -> str:
    firsts = {each.split or TRAIN: each.path for each in reversed(named)}
    parts = (f"{split} from {shown(path)}" for split, path in sorted(firsts.items()))
    return f"Took the splits from the names: {', '.join(parts)}{', and the like' if len(named) > len(firsts) else ''}."


def _mixed_doubt(paths: Sequence[str]) -> Doubt:
    cause = f"{_look_held_out(paths)}, but would be mixed with the training data."
    return Doubt(
        MIXED_SPLITS, cause, f"Give the inputs as separate sources, each with its split: {_as_source(paths[0])}."
    )


def _published_doubt(paths: Sequence[str]) -> Doubt:
    cause = f"{_look_held_out(paths)}, but the dataset has it among its training data."
    return Doubt(MIXED_SPLITS, cause, "Convert into a new folder, so that vocabularies and scaling are free of it too.")


def _look_held_out(paths: Sequence[str]) -> str:
    more = f", like {wording.count(len(paths) - 1, 'other path')}," if len(paths) > 1 else ""
    return f"{shown(paths[0])}{more} looks like a held-out split"


def _beside_doubt(paths: Sequence[str], named: Sequence[NamedSplit]) -> Doubt:
    example = next(each.path for each in sorted(named, key=lambda each: not each.split))
    return Doubt(
        "beside-splits",
        f"The split {shown(example)} lies beside {wording.listing(map(shown, paths), 3)}, which would be trained on "
        "and may hold the same records.",
        "Give only the inputs that you want as sources, each with its split, as in train=PATH test=PATH.",
    )
