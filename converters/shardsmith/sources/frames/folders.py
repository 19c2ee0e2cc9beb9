"""Tells which files of a folder are its frames, and in which order."""

import fnmatch
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence

from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.parsing import text
from shardsmith.parsing.rejects import Rejected

COUNT_FILE = "n_frames"
IF_SEPARATE = "shardsmith convert images if these are separate images"  # the remedy for what a folder of photos has
FLOW_PLACE = "optical flow images must be in the same folder as their frames"

_ENDINGS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)\.[a-zA-Z]+", re.DOTALL)
_FLOW = re.compile(
    r"(?i)(?:(?:.*[-_])?flow[-_]?[xyuv]?|[xy])[-_]?[0-9]+\.[a-z]+|.*[0-9][-_]?(?:flow[-_]?)?[xy]\.[a-z]+"
)


def is_image(path: str) -> bool:
    return path.lower().endswith(_ENDINGS)


def is_frame(path: str) -> bool:
    return is_image(path) and bool(_NUMBERED.fullmatch(path.rpartition(os.sep)[2]))


def is_flow(path: str) -> bool:
    return is_image(path) and bool(_FLOW.fullmatch(path.rpartition(os.sep)[2]))


def members(inside: Sequence[str], pattern: str | None, with_flow: bool = False) -> list[str]:
    """Returns the files that decide a folder's record."""

    def is_member(name: str) -> bool:
        is_wanted = fnmatch.fnmatchcase(name, pattern) if pattern else not _FLOW.fullmatch(name)
        return name == COUNT_FILE or (is_image(name) and is_wanted) or (with_flow and is_flow(name))

    return sorted(path for path in inside if is_member(path.rpartition(os.sep)[2]))


def series(folder: str, own: Sequence[str]) -> list[tuple[int, str]]:
    """Returns the numbered images with their last numbers, in order. They must be one series without a gap."""
    matches = [(path, match) for path in own if (match := _NUMBERED.fullmatch(path.rpartition(os.sep)[2]))]
    names = {(match[1], match[3]): match[0] for _, match in matches}
    if not names:
        reason = f"the folder is empty: it has no numbered images, or only optical flow ({FLOW_PLACE})"
        raise Rejected(folder, reason, remedy=IF_SEPARATE if any(map(is_image, own)) else None)
    if len(names) > 1:
        reason = f"the folder has several series of images, such as {wording.listing(sorted(names.values()), 3)}"
        raise Rejected(folder, reason, remedy=f"--images to choose one, or {IF_SEPARATE}")
    numbered = sorted((int(match[2]), path) for path, match in matches)
    for (before, earlier), (number, path) in itertools.pairwise(numbered):
        if number != before + 1:
            name = wording.quote(os.path.basename(earlier))
            reason = f"there is a gap before it: frame {before + 1} should follow {name}, and is missing"
            reason = f"it has the same number as {name}" if number == before else reason
            raise Rejected(path, reason, remedy=None if is_flow(path) else IF_SEPARATE)
    return numbered


def look_like_classes(names: Sequence[str]) -> bool:
    """Whether these folders are named as classes are: cat and dog, 0 to 9, or n01440764 as in ImageNet."""
    is_counted = len(names) <= 100 and set(names) == set(map(str, range(len(names))))
    return is_counted or 2 * sum(bool(re.fullmatch(r"\D+|n\d{8}", name)) for name in names) > len(names)


def frames(folder: str, own: Sequence[str], listed: int | None, counts: Counter[str]) -> list[str]:
    """Returns the frames among `members`, ordered by their last numbers. `listed` is their count in a list."""
    counts["unnumbered"] += sum(is_image(path) and not is_frame(path) for path in own)
    numbered = series(folder, own)
    counts["late start"] += numbered[0][0] > 1
    if (count_file := os.path.join(folder, COUNT_FILE)) in own:
        try:
            said = " ".join(line for _, line in text.lines(count_file))
        except DataError:
            said = ""
        if said.lstrip("0") != str(numbered[-1][0]).lstrip("0") or not said:
            raise Rejected(count_file, f"it must hold the highest number of a frame, which is {numbered[-1][0]}", said)
    # Lists often count the flow images, of which there are one or two fewer.
    if listed is not None and not 0 <= len(numbered) - listed <= 2:
        reason = f"its list says that n_frames is {listed}, but it has {len(numbered)} frames"
        raise Rejected(folder, reason, remedy="--list-format labels if that number is a label")
    counts["uncounted"] += listed is not None and listed < len(numbered)
    return [path for _, path in numbered]
