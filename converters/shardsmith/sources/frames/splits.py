"""The lists that come with UCF101, HMDB51, NTU and TSN, and the folders or files that their entries mean."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardsmith.media import video
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.schema import annotations

_LINE = re.compile(r'"?(.+?)"?(?:[\s,]+([0-9]{1,9}))?(?:[\s,]+([0-9]{1,9}))?,?')
# Labels that are written as one cell: `0,3` after white space, or any numbers inside quotes or brackets.
_GROUP = re.compile(
    r'"?(.*?[^\s,])"?(?:\s+([0-9]{1,9}(?:[,;|] ?[0-9]{1,9})+)|[\s,]+["\[]+([0-9]{1,9}(?:[\s,;|]+[0-9]{1,9})*)["\]]+),?'
)
_LAST_NUMBER = re.compile(r'(.*?[^\s,])"?[\s,]+([0-9]{1,9})')
_KINETICS_SPLITS = {"train": "train", "val": "val", "validate": "val", "test": "test"}
_HMDB = re.compile(r"(.+)_test_split[0-9]+\.txt")


class VideoEntry(NamedTuple):
    """One line of a list of videos."""

    place: str
    name: str
    split: str | None
    is_used: bool = True
    class_name: str | None = None
    number: str | None = None  # the label as a number
    frames: int | None = None
    numbers: tuple[str, ...] = ()  # all that follow the name
    grouped: int = 0  # how many of those are written as one cell of labels
    other_name: str | None = None  # that the video may have instead

    @property
    def file(self) -> str:
        return self.place.rpartition(":")[0]

    def readings(self) -> Iterator["VideoEntry"]:
        """Yields the entry with ever shorter names, since a number at the end of a name may be a label."""
        yield (entry := self)
        if self.other_name:
            yield self._replace(name=self.other_name)
        while entry.numbers and (match := _LAST_NUMBER.fullmatch(entry.name)):
            yield (entry := entry._replace(name=_name(match[1]), numbers=(str(int(match[2])), *entry.numbers)))

    def naming(self, path: str) -> "VideoEntry":
        """Returns the reading whose name is that of the video."""
        found = next((entry for entry in self.readings() if _key(entry.name) == _key(path)), self)
        return found if found.grouped <= len(found.numbers) else found._replace(grouped=0)


def entries(path: str, split: str | None) -> Iterator[VideoEntry]:
    numbered = annotations.lines(path)
    if (clips := annotations.kinetics(path, numbered)) is not None:
        for row in clips:
            place, own = f"{shown(path)}:{row.line}", split or _KINETICS_SPLITS.get((row.split or "").lower())
            if row.split and not own:
                raise DataError(
                    f"{place}: the split must be train, val, validate or test, got {wording.quote(row.split)}. "
                    "Fix the line, or name the split with --list SPLIT=FILE."
                )
            yield VideoEntry(place, row.names[0], own, class_name=row.label, other_name=row.names[1])
        return
    lines = [(number, *_parse(line)) for number, line in numbered]
    hmdb = _HMDB.fullmatch(os.path.basename(path))
    if hmdb and not all(line and line[2] in ("0", "1", "2") and not line[3] for _, line, _ in lines):
        hmdb = None
    for number, line, grouped in lines:
        if not line:
            raise DataError(
                f"{shown(path)}:{number}: a line must have a video's name, and perhaps numbers. Fix the line."
            )
        place, name = f"{shown(path)}:{number}", _name(line[1])
        if hmdb:  # its number is no label: 1 is train, 2 is test and 0 is unused
            is_train = line[2] == "1"
            is_used = line[2] != "0" and (split is None or is_train == (split == "train"))
            yield VideoEntry(place, name, split or ("train" if is_train else "test"), is_used, hmdb[1])
        elif line[3]:
            numbers = str(int(line[2])), str(int(line[3]))
            yield VideoEntry(
                place, name, split, number=numbers[1], frames=int(line[2]), numbers=numbers, grouped=grouped
            )
        else:
            folder, label = os.path.basename(os.path.dirname(name)) or None, line[2] and str(int(line[2]))
            yield VideoEntry(place, name, split, class_name=folder, number=label, numbers=(label,) if label else ())


def _parse(line: str) -> tuple[re.Match[str] | None, int]:
    """Returns a line's name with up to two last numbers, and how many numbers are written as one cell."""
    if not (group := _GROUP.fullmatch(line)):
        return _LINE.fullmatch(line), 0
    numbers = re.findall("[0-9]+", group[2] or group[3])
    return _LINE.fullmatch(" ".join([group[1], *numbers])), len(numbers) * (len(numbers) > 1)


def _name(text: str) -> str:
    return text.replace("\\", os.sep).rstrip(os.sep)


def folders_are_classes(listed: Sequence[VideoEntry]) -> bool:
    """They are not where one goes with several numbers, as `videos/` does, or a number with several of them."""
    pairs = {(entry.class_name.casefold(), entry.number) for entry in listed if entry.class_name and entry.number}
    return len(pairs) == len({name for name, _ in pairs}) == len({number for _, number in pairs})


def _key(path: str) -> str:
    name = os.path.basename(path)
    return (os.path.splitext(name)[0] if video.is_video(name) else name).casefold().removesuffix("_rgb")


class VideoFinder:
    """Finds a video whatever its case, its ending and the folders above it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: dict[str, list[str]] = {}
        for path in paths:
            self._paths.setdefault(_key(path), []).append(path)

    def find(self, entry: VideoEntry) -> str | None:
        return next(filter(None, map(self._find, entry.readings())), None)

    def _find(self, entry: VideoEntry) -> str | None:
        parent = (os.path.basename(os.path.dirname(entry.name)) or entry.class_name or "").casefold()
        stem = os.path.splitext(os.path.basename(entry.name))[0]

        def rank(path: str) -> tuple[bool, ...]:
            is_beside = os.path.basename(os.path.dirname(path)).casefold() == parent
            return is_beside, os.path.splitext(os.path.basename(path))[0] == stem, not video.is_video(path)

        found = sorted(self._paths.get(_key(entry.name), []), key=rank, reverse=True)
        if len(found) > 1 and rank(found[0]) == rank(found[1]):
            raise DataError(
                f"{entry.place}: {wording.quote(entry.name, 200)} could be {shown(found[0])} or {shown(found[1])}. "
                "Write it with its folder, or name only one of them as the source."
            )
        if found and parent and not rank(found[0])[0] and len(found) == 1 and stem.isdigit():
            return None  # such names repeat in every class, so this one is another class's
        return found[0] if found else None
