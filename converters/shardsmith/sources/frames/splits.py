"""The lists that come with UCF101, HMDB51, NTU and TSN, and the folders or files that their entries mean."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardsmith.sources import chunks
from shardsmith.sources.files import shown
from shardsmith.sources.frames import video
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError

_LINE = re.compile(r'"?(.+?)"?(?:[\s,]+([0-9]{1,9}))?(?:[\s,]+([0-9]{1,9}))?,?')
_HMDB = re.compile(r"(.+)_test_split[0-9]+\.txt")


class Entry(NamedTuple):
    place: str
    name: str
    split: str | None
    is_used: bool = True
    class_name: str | None = None
    number: str | None = None  # the label as a number
    frames: int | None = None


def entries(path: str, split: str | None) -> Iterator[Entry]:
    lines = [(number, _LINE.fullmatch(line)) for number, line in chunks.lines(path)]
    hmdb = _HMDB.fullmatch(os.path.basename(path))
    if hmdb and not all(line and line[2] in ("0", "1", "2") and not line[3] for _, line in lines):
        hmdb = None
    for number, line in lines:
        if not line:
            raise DataError(
                f"{shown(path)}:{number}: a line must have a video's name, and perhaps numbers. Fix the line."
            )
        place, name = f"{shown(path)}:{number}", line[1].replace("\\", os.sep).rstrip(os.sep)
        if hmdb:  # its number is no label: 1 is train, 2 is test and 0 is unused
            is_train = line[2] == "1"
            is_used = line[2] != "0" and (split is None or is_train == (split == "train"))
            yield Entry(place, name, split or ("train" if is_train else "test"), is_used, hmdb[1])
        elif line[3]:
            yield Entry(place, name, split, number=str(int(line[3])), frames=int(line[2]))
        else:
            folder = os.path.basename(os.path.dirname(name)) or None
            yield Entry(place, name, split, class_name=folder, number=line[2] and str(int(line[2])))


def folders_are_classes(listed: Sequence[Entry]) -> bool:
    """They are not where one goes with several numbers, as `videos/` does, or a number with several of them."""
    pairs = {(entry.class_name.casefold(), entry.number) for entry in listed if entry.class_name and entry.number}
    return len(pairs) == len({name for name, _ in pairs}) == len({number for _, number in pairs})


def _key(path: str) -> str:
    name = os.path.basename(path)
    return (os.path.splitext(name)[0] if video.is_video(name) else name).casefold().removesuffix("_rgb")


class Names:
    """Finds a video whatever its case, its ending and the folders above it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths: dict[str, list[str]] = {}
        for path in paths:
            self._paths.setdefault(_key(path), []).append(path)

    def find(self, entry: Entry) -> str | None:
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
