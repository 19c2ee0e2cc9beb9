"""What the lists of UCF101, HMDB51, NTU and TSN mean. They have no header, so the numbers after a name need a reading.

UCF101      Class/video.avi [number of the class]
HMDB51      video.avi 0|1|2, which is unused, train or test; the name of the list gives the class
TSN, NTU    folder n_frames label...
others      video label...
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, cast

from shardsmith import filesystems
from shardsmith.discovery.split_names import TRAIN
from shardsmith.discovery.walking import FolderWalker
from shardsmith.media import video
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Rejected
from shardsmith.schema.class_file import ClassFile
from shardsmith.schema.label_lists.column_types import AMBIGUOUS_LIST
from shardsmith.schema.label_lists.joining import LabelList
from shardsmith.schema.label_lists.list_table import Cell, ListTable
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.frames import folders
from shardsmith.sources.frames.options import Frames

NTU_NAME = re.compile(r"S\d{3}C\d{3}P\d{3}R\d{3}A(\d{3})[^/]*$")

_HMDB_NAME = re.compile(r"(.+)_test_split[0-9]+\.txt")
_NUMBERS = re.compile(r'[\s,;|"\[\]]*([0-9]{1,9}([\s,;|"\[\]]+|$))+')
_AVA_ROW = re.compile(r"[0-9]+( [01]\.[0-9]+){4}( [0-9]+){1,2}")
_MEASURED_VIDEOS = 8
_WAY_OUT = "Use --list-format labels if it is a label, or --list-format tsn if it is a number of frames."

# The first number is: the length, a label, about the length as at another frame rate, or unlike the length.
_FirstNumber = Literal["tsn", "labels", "near", "far"]


class _VideoRow(NamedTuple):
    row: int
    path: str
    cell: Cell  # all that follows the name
    numbers: tuple[int, ...]  # in that, unless it holds anything else


def loose_name(name: str) -> str:
    """Lists differ from the folders in case, in the extension of the video, and in NTU's `_rgb`."""
    return (os.path.splitext(name)[0] if video.is_video(name) else name).casefold().removesuffix("_rgb")


def refuse_ava(table: ListTable) -> None:
    if len(table.columns) in (7, 8) and _AVA_ROW.fullmatch(
        " ".join(table.texts(name)[0] for name in table.columns[1:])
    ):
        raise DataError(
            f"{shown(table.path)} gives boxes at single moments, as AVA does, and a record has labels for a whole "
            "video. Write a list with a name and a label in each line, and give that instead."
        )


def hmdb51_splits(listed: LabelList) -> list[str | None] | None:
    """Returns the split of each row, or None for a row that is not used, if this is a list of HMDB51."""
    if not _hmdb51_class(listed):
        return None
    splits = {"1": TRAIN, "2": "test"}
    if listed.split:  # any name but train takes the videos for testing
        splits = {"1" if listed.split == TRAIN else "2": listed.split}
    return [splits.get(cell) for cell in listed.table.texts(listed.columns[0])]


def _hmdb51_class(listed: LabelList) -> str | None:
    name = _HMDB_NAME.fullmatch(os.path.basename(listed.table.path))
    is_marked = name and len(listed.columns) == 1 and {*listed.table.cells(listed.columns[0])} <= {"0", "1", "2"}
    return name[1] if name and is_marked else None


@dataclass
class VideoListReader:
    """Sets the labels of the lists that have no header."""

    class_file: ClassFile | None
    has_label_lists: bool  # whether the published dataset already has several labels for a video
    notes: list[Note]
    frame_counts: dict[str, int] = field(default_factory=dict)  # by path, as the lists of `--list` give them
    class_numbers: dict[str, int] = field(default_factory=dict)  # of the classes that are folders

    def read_labels(self, listed: LabelList) -> None:
        """Takes a list of `--labels`, which differs from those of other kinds of input only if it is TSN's."""
        refuse_ava(listed.table)
        if listed.table.has_header or not listed.columns:
            return
        rows = list(_rows(listed))
        finding = self._first_number(listed, rows)
        if finding == "tsn" or (finding == "near" and self._is_tsn_after_all(listed, rows, finding)):
            listed.labels = [None] * len(listed.table)
            for each in rows:
                listed.labels[each.row] = _as_label(each.numbers[1:]) if len(each.numbers) > 1 else each.cell

    def read_selections(self, lists: Sequence[LabelList], sources: dict[str, str]) -> None:
        """Takes the lists of `--list`. `sources` has the name of each video below its source's folder."""
        own = [(listed, list(_rows(listed))) for listed in lists if not listed.table.has_header]
        findings = [self._first_number(listed, rows) for listed, rows in own]
        plain: list[tuple[LabelList, _VideoRow]] = []  # with at most one number
        for (listed, rows), finding in zip(own, findings, strict=True):
            if finding in ("near", "far"):
                # A folder is checked against its number when it is read.
                has_files = any(video.is_video(each.path) for each in rows)
                is_tsn = "labels" not in findings and (not has_files or self._is_tsn_after_all(listed, rows, finding))
                finding = "tsn" if is_tsn else "labels"
            labels = listed.labels = [None] * len(listed.table)
            for each in rows:
                if len(each.numbers) > 1 and finding == "tsn":
                    self.frame_counts.setdefault(each.path, each.numbers[0])
                    labels[each.row] = _as_label(each.numbers[1:], self.class_file)
                elif len(each.numbers) > 1 or (each.cell and not each.numbers):
                    labels[each.row] = _as_label(each.numbers) if each.numbers else each.cell
                else:
                    plain.append((listed, each))
        has_several = any(isinstance(label, tuple) for listed, _ in own for label in listed.labels or ())
        self._from_folders(plain, sources, has_several=has_several)

    def _from_folders(
        self, rows: list[tuple[LabelList, _VideoRow]], sources: dict[str, str], *, has_several: bool
    ) -> None:
        """The folder in a name is its class, unless it goes with several numbers, as `videos/` does."""
        of_hmdb51 = {id(listed): _hmdb51_class(listed) for listed in {id(each): each for each, _ in rows}.values()}
        named = [
            (of_hmdb51[id(listed)], None)
            if of_hmdb51[id(listed)]
            else (_folder(listed.names[each.row]), each.numbers[0] if each.numbers else None)
            for listed, each in rows
        ]
        pairs = {(name.casefold(), number) for name, number in named if name and number is not None}
        are_classes = len(pairs) == len(dict(pairs)) == len({number for _, number in pairs}) and not has_several
        self.class_numbers |= {name: number for name, number in named if name and number is not None}
        ids = {name.casefold(): i for i, name in enumerate(self.class_file.names)} if self.class_file else {}
        for (listed, each), (name, number) in zip(rows, named, strict=True):
            assert listed.labels is not None
            if name and self.class_file and name.casefold() in ids and not (has_several and number is not None):
                listed.labels[each.row] = name
                if number is not None and number - ids[name.casefold()] not in (0, self.class_file.first):
                    listed.problems[each.path] = SampleProblem(
                        "other number", listed.table.place(each.row), str(number)
                    )
            elif not are_classes or (number is not None and (self.class_file or not name)):
                listed.labels[each.row] = None if number is None else str(number)
            elif not NTU_NAME.search(each.path):  # whose label is in its name
                listed.labels[each.row] = (
                    name or sources.get(each.path, "").rpartition("/")[0].partition("/")[0] or None
                )

    def _first_number(self, listed: LabelList, rows: Sequence[_VideoRow]) -> _FirstNumber | None:
        """Measures a few videos from all over a list. Returns None if no row has more than one number."""
        rows = [each for each in rows if each.numbers]
        if not (several := [each for each in rows if len(each.numbers) > 1]):
            return None
        spec = cast(Frames, listed.spec)
        if spec.list_format:
            return spec.list_format
        if grouped := next((each.cell for each in several if re.search(r"[0-9][,;|] ?[0-9]|\[", str(each.cell))), None):
            # Labels that are written as one cell, as in `0,3`, have a count before them or have none.
            return "tsn" if isinstance(grouped, tuple) or re.match(r'[0-9]+\s+["\[0-9]', grouped) else "labels"
        chosen = rows[:: -(-len(rows) // _MEASURED_VIDEOS)]
        measured = [(each.numbers, length) for each in chosen if (length := _length(each.path, spec))]
        pairs = [(numbers[0] if len(numbers) > 1 else 0, length) for numbers, length in measured]
        if not pairs or 2 * sum(first > 0 and abs(first - length) <= 2 for first, length in pairs) > len(pairs):
            return "tsn"
        if not self.has_label_lists and _could_be_parts(rows, measured):
            self._report_parts(listed, rows)
        without_count = sum(len(each.numbers) == 1 or each.numbers[0] == 0 for each in rows)
        if 10 * without_count > len(rows):
            return "labels"
        if 2 * sum(length <= 3 * first <= 9 * length for first, length in pairs) > len(pairs):
            return "near"
        return "labels" if without_count or any(len(each.numbers) > 2 for each in rows) else "far"

    def _is_tsn_after_all(self, listed: LabelList, rows: Sequence[_VideoRow], finding: _FirstNumber) -> bool:
        """Raises, or raises a doubt if the numbers may well count the frames at another rate."""
        doubt = f"{shown(listed.table.path)}: the first number after a name is not the number of frames in that video."
        if finding == "far" or not all(video.is_video(each.path) and len(each.numbers) <= 2 for each in rows):
            raise DataError(f"{doubt} {_WAY_OUT}")
        cause = f"{doubt} It is close, so it would be read as a count at another frame rate."
        self.notes.append(Doubt(AMBIGUOUS_LIST, cause, _WAY_OUT))
        return True

    def _report_parts(self, listed: LabelList, rows: Sequence[_VideoRow]) -> None:
        """Three labels in a line can look the same, so only a list that is unlike labels is refused."""
        file = shown(listed.table.path)
        form = "`name first_frame n_frames label`, which names a part of a video, and only whole videos can be stored"
        way_out = "Put each part in a folder of its own, or use --list-format labels if all three numbers are labels."
        has_repeats = len({(each.path, each.numbers) for each in rows}) > len({each.path for each in rows})
        # Labels would share one range of values.
        firsts, counts, labels = zip(*(each.numbers for each in rows), strict=True)
        is_descending = all(a > b > c for a, b, c in zip(firsts, counts, labels, strict=True))
        if has_repeats or (len(rows) > 1 and not is_descending and min(counts) > max(labels)):
            raise DataError(f"{file}: its lines look like {form}. {way_out}")
        cause = f"{file}: its lines would be read as three labels each. They could also be {form}."
        self.notes.append(Doubt(AMBIGUOUS_LIST, cause, way_out))


def _rows(listed: LabelList) -> Iterator[_VideoRow]:
    columns = [listed.table.cells(name) for name in listed.columns]
    for row, path in listed.rows():
        cells = tuple(filter(None, (column[row] for column in columns)))
        cell: Cell = tuple(map(str, cells)) if len(cells) > 1 else next(iter(cells), None)
        text = " ".join(cell) if isinstance(cell, tuple) else cell or ""
        yield _VideoRow(
            row, path, cell, tuple(map(int, re.findall("[0-9]+", text))) if _NUMBERS.fullmatch(text) else ()
        )


def _as_label(numbers: Sequence[int], ids_of: ClassFile | None = None) -> Cell:
    labels = tuple(map(ids_of.name_of if ids_of else str, numbers))
    return labels if len(labels) > 1 else labels[0]


def _folder(name: str) -> str:
    return os.path.basename(os.path.dirname(name.replace("\\", "/").rstrip("/")))


def _could_be_parts(rows: Sequence[_VideoRow], measured: Sequence[tuple[tuple[int, ...], int]]) -> bool:
    """Whether the rows fit mmaction2's format with an offset: three numbers, of which two are a range of frames."""
    if any(len(each.numbers) != 3 for each in rows) or all(a < b < c for a, b, c in (each.numbers for each in rows)):
        return False
    return all(1 < count <= length + 1 - first for (first, count, _), length in measured)


def _length(path: str, spec: Frames) -> int:
    """Returns the number of frames, or 0 for a video that is missing or damaged. Its task will say which."""
    if filesystems.is_folder(path):
        return sum(map(folders.is_frame, folders.members(FolderWalker().listing(path)[0], spec.images)))
    with contextlib.suppress(Rejected):
        return video.frame_count(path) if video.is_video(path) and filesystems.entry(path) else 0
    return 0
