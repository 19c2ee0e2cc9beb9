"""The annotation files of public video datasets that are more than lists of names and labels."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import names, text

_KINETICS_COLUMNS = ("youtubeid", "timestart", "timeend")  # as `names.loose` spells them
_MAX_TITLE_LINES = 10
_AVA_LINE = re.compile(r"[^,]+,[0-9]+(,[01]\.[0-9]+){4},[0-9]+(,[0-9]+)?")
_WRITE_A_LIST = "Write a text file with a name and a label in each line, and give that instead."


class KineticsRow(NamedTuple):
    line: int
    names: tuple[str, str]  # that download tools give the video: ID_START_END with six digits each, or only ID
    label: str | None
    split: str | None


def lines(path: str) -> list[tuple[int, str]]:
    """Returns the numbered lines of a list, and says what the file is if it is another kind of annotation."""
    if path.lower().endswith((".pkl", ".pickle")):
        raise DataError(f"{shown(path)} is a pickle, which is never loaded because that can run code. {_WRITE_A_LIST}")
    found = list(text.lines(path))
    first = found[0][1] if found else ""
    if re.match(r'[\[{]\s*($|\{|"[^"]*"\s*:)', first):
        raise DataError(f"{shown(path)} holds JSON, and annotations in JSON cannot be read. {_WRITE_A_LIST}")
    if _AVA_LINE.fullmatch(first):
        raise DataError(
            f"{shown(path)} gives boxes at single moments, as AVA does, and a record has labels for a whole video. "
            f"{_WRITE_A_LIST}"
        )
    return found


def kinetics(
    path: str, numbered: Sequence[tuple[int, str]], is_sample: Callable[[str], bool] = lambda _: False
) -> list[KineticsRow] | None:
    """Returns the rows of a Kinetics CSV file, which is recognised by its header, or None for any other list.

    A row needs no valid times if `is_sample` says that its id alone names a video.
    """
    if not (found := _kinetics_header(numbered)):
        return None
    place, delimiter, header = found
    rows = []
    for number, line in numbered[place + 1 :]:
        row: dict[str, str] = {}
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            row = dict(zip(header, map(str.strip, cells), strict=False))
            video, start, end = (row[name] for name in _KINETICS_COLUMNS)
            whole = f"{video}_{int(float(start)):06d}_{int(float(end)):06d}" if len(cells) == len(header) else None
        except (KeyError, ValueError, OverflowError, csv.Error):
            whole = None
        video = row.get("youtubeid", "")
        if not (whole or is_sample(video)):
            raise DataError(
                f"{shown(path)}:{number}: a line must have the {len(header)} cells of the header, with times in "
                f"seconds, got {wording.quote(line)}. Fix the line."
            )
        rows.append(KineticsRow(number, (whole or video, video), row.get("label") or None, row.get("split") or None))
    return rows


def _kinetics_header(numbered: Sequence[tuple[int, str]]) -> tuple[int, str, list[str]] | None:
    """Returns the index of the header, its delimiter and its names. Only a title or comments may be above it."""
    for place, (_, line) in enumerate(numbered[:_MAX_TITLE_LINES]):
        for delimiter in ",;\t":
            header = [names.loose(name.strip('" ')) for name in line.split(delimiter)]
            if set(_KINETICS_COLUMNS) <= set(header):
                above = (sum(map(bool, title.split(delimiter))) for _, title in numbered[:place])
                return (place, delimiter, header) if all(cells < len(_KINETICS_COLUMNS) for cells in above) else None
    return None
