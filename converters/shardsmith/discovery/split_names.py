"""Says which of some files and folders are splits, from their names alone.

A name is plain if it says nothing but the split, as `train`, `test_set.csv`, `val2017` and `split=dev` do. A name with
other words counts only beside one that has the same words and another split, so `blood_test.csv` is no split, and
`mnist_test.csv` beside `mnist_train.csv` is one.
"""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardsmith.parsing.text import COMPRESSED_ENDINGS

TRAIN = "train"
# Without a train beside them, `valid`, `dev` and `eval` are more often a class, an environment or a log.
_UNMISTAKABLE = {"val", "validation", "test", "testing", "holdout", "heldout"}
SPLIT_WORDS = {TRAIN, "training", *_UNMISTAKABLE, "valid", "validate", "dev", "eval", "evaluation"}

_HELD_OUT_PARTS = ("test", "val", "dev", "hold", "held", ".t\0", ".t.")
_FILLERS = {"set", "data", "dataset", "subset", "split", "partition", "part", "shard", "chunk", "batch", "list"}
_FOLDS = {"fold", "cv"}
_JOINED = re.compile(rf"({'|'.join(sorted(SPLIT_WORDS))})(?:{'|'.join(sorted(_FILLERS))})?")
_GLUED = re.compile(r"(.+)(train|test|val)")  # as in mnisttrain; `latest` never finds a partner
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_SHARD = re.compile(r"[0-9]+-of-[0-9]+.*", re.DOTALL)
_TWO_WORDS = re.compile(r"(?i)(h[oe]ld)[-_ ]?out")
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)


class SplitName(NamedTuple):
    """A name with one word for a split."""

    split: str
    others: tuple[str, ...]  # its other words
    is_at_edge: bool  # whether it is a word of its own, and the first or the last
    is_extension: bool  # as in adult.test

    @property
    def is_plain(self) -> bool:
        return not self.others

    @property
    def is_held_out(self) -> bool:
        return self.split != TRAIN


def may_name_splits(paths: Sequence[str], start: int, *, with_train: bool) -> bool:
    """Quickly rules out paths that have no word for a split from the character at `start` on."""
    text = "\0".join([*(path[start:] for path in paths), ""]).lower()
    return (with_train and TRAIN in text) or any(part in text for part in _HELD_OUT_PARTS)


def read(name: str) -> SplitName | None:
    """Returns what the name of a file or folder says about its split."""
    return _parsed(name.translate(_DIGITS_AS_ZEROS))[0]


def _words(name: str) -> tuple[str, ...]:
    return _parsed(name.translate(_DIGITS_AS_ZEROS))[1]


@functools.lru_cache(1 << 12)
def _parsed(name: str) -> tuple[SplitName | None, tuple[str, ...]]:
    """Returns a name's split, and its words without numbers, fillers and the file extension."""
    stem, extension = os.path.splitext(name.rpartition(".")[0] if name.lower().endswith(COMPRESSED_ENDINGS) else name)
    stem = _TWO_WORDS.sub(lambda match: f"{match[1].lower()}out", _SHARD.sub("", stem))
    words = [match[1] if (match := _JOINED.fullmatch(each)) else each for each in map(str.lower, _WORD.findall(stem))]
    words = [word for word in words if word not in _FILLERS]
    ending = "test" if extension == ".t" else extension[1:].lower()  # LIBSVM has a9a and a9a.t
    if is_extension := ending in SPLIT_WORDS:
        words.append(ending)
    others = tuple(word for word in words if word not in SPLIT_WORDS)
    splits = {TRAIN if word == "training" else word for word in words if word in SPLIT_WORDS}
    if not splits and words and (glued := _GLUED.fullmatch(words[-1])):
        return SplitName(glued[2], (*words[:-1], glued[1]), is_at_edge=False, is_extension=False), tuple(words)
    if len(splits) != 1 or (extension == ".t" and not others):
        return None, tuple(words)
    return SplitName(splits.pop(), others, not SPLIT_WORDS.isdisjoint((words[0], words[-1])), is_extension), tuple(
        words
    )


@dataclass
class NamedSplits:
    """What the names of some files and folders say together. All fields hold their paths."""

    splits: dict[str, str] = field(default_factory=dict)  # those that clearly are splits
    doubtful: list[str] = field(default_factory=list)  # those that seem to be held out, although that is not clear
    others: list[str] = field(default_factory=list)  # the rest, in the folders that hold the splits

    @property
    def held_out(self) -> list[str]:
        return [*(path for path, split in self.splits.items() if split != TRAIN), *self.doubtful]


def read_all(paths: Iterable[str], *, has_train: bool = False, may_be_classes: bool = False) -> NamedSplits:
    """`has_train` says that another source is given as train.

    With `may_be_classes`, a name such as `test_tube` among many others raises no doubt.
    """
    names = {path: read(path.rpartition("/")[2]) for path in paths}
    named = {path: name for path, name in names.items() if name}
    if not named:
        return NamedSplits()
    unnamed = {path: _words(path.rpartition("/")[2]) for path, name in names.items() if not name}
    splits = _paired(named, has_train=has_train, is_all=not unnamed) | _by_extension(named, unnamed)
    if any(not _FOLDS.isdisjoint(named[path].others) for path in splits if path in named) and len(splits) > 3:
        return NamedSplits(doubtful=[path for path, split in splits.items() if split != TRAIN])  # folds overlap
    if splits:
        folders = set(map(os.path.dirname, splits))
        return NamedSplits(splits, others=[p for p in names if p not in splits and os.path.dirname(p) in folders])
    held_out = {path: name for path, name in named.items() if name.is_held_out}
    has_train = has_train or any(name.is_at_edge and not name.is_held_out for name in named.values())
    are_all_alike = not unnamed and len({(name.split, name.others) for name in named.values()}) == 1
    without_split = set(unnamed.values())

    def is_doubtful(name: SplitName) -> bool:
        if name.is_plain and name.split in _UNMISTAKABLE and not are_all_alike:
            return True
        if may_be_classes and unnamed:
            return False
        is_variant = name.others in without_split and name.split in _UNMISTAKABLE  # sales.csv and sales_test.csv
        return name.is_at_edge and (has_train or is_variant)

    return NamedSplits(doubtful=[path for path, name in held_out.items() if is_doubtful(name)])


def _paired(named: dict[str, SplitName], *, has_train: bool, is_all: bool) -> dict[str, str]:
    """Returns the splits of the names that differ from a name for train in nothing but their split."""
    groups: dict[tuple[str, ...], set[str]] = {(): {TRAIN}} if has_train else {}
    for name in named.values():
        groups.setdefault(name.others, set()).add(name.split)
    paired = {others for others, splits in groups.items() if len(splits) > 1 and TRAIN in splits}
    if is_all and list(groups) == [()] and len(groups[()]) > 1:  # val and test, with nothing else
        paired.add(())
    return {path: name.split for path, name in named.items() if name.others in paired}


def _by_extension(named: dict[str, SplitName], unnamed: dict[str, tuple[str, ...]]) -> dict[str, str]:
    """Takes `adult.data` for train beside `adult.test`, if no other file has that name."""
    held_out = {path: name for path, name in named.items() if name.is_extension and name.is_held_out and name.others}
    if not held_out:
        return {}
    counts = Counter(unnamed.values())
    paired = {name.others for name in held_out.values() if counts[name.others] == 1}
    splits = {path: TRAIN for path, words in unnamed.items() if words in paired}
    return splits | {path: name.split for path, name in held_out.items() if name.others in paired}


def is_submission(path: str) -> bool:
    """Whether a file is named like a competition's example of predictions, which holds no data."""
    return "submission" in _words(path.rpartition("/")[2])
