"""What the lists of UCF101, HMDB51, NTU and TSN mean. They have no header, so their numbers must be interpreted.

UCF101      Class/video.avi [number of the class]
HMDB51      video.avi 0|1|2, which is unused, train or test; the name of the list gives the class
TSN, NTU    folder n_frames label...
others      video label...
"""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from shardsmith import filesystems
from shardsmith.discovery.split_names import TRAIN
from shardsmith.discovery.walking import FolderWalker
from shardsmith.media import video
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Rejected
from shardsmith.schema.class_file import ClassFile
from shardsmith.schema.label_lists.label_columns import label_in
from shardsmith.schema.label_lists.label_list import Label, LabelList
from shardsmith.schema.label_lists.list_values import AMBIGUOUS_LIST
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.frames import folders
from shardsmith.sources.frames.options import Frames

NTU_NAME = re.compile(r"S\d{3}C\d{3}P\d{3}R\d{3}A(\d{3})[^/]*$")

_NUMBERS = re.compile(r'["\[]*([0-9]{1,9}([\s,;|"\[\]]+|$))+')
_MEASURED_VIDEOS = 8


def loose_name(name: str) -> str:
    """Lists differ from the folders in case, in the extension of the video, and in NTU's `_rgb`."""
    return (os.path.splitext(name)[0] if video.is_video(name) else name).casefold().removesuffix("_rgb")


def take_hmdb51_splits(listed: LabelList) -> list[str | None] | None:
    """For a list of HMDB51, returns the split of each row, or None if it is unused. The class becomes the label."""
    name, cells = re.fullmatch(r"(.+)_test_split[0-9]+\.txt", os.path.basename(listed.path)), listed.columns.get("c1")
    if not (name and cells and {*cells} <= {"0", "1", "2"}):
        return None
    splits = {"1": TRAIN, "2": "test"}
    if listed.split:  # any name but train takes the videos for testing
        splits = {"1" if listed.split == TRAIN else "2": listed.split}
    listed.columns["c1"] = [name[1]] * len(cells)
    return [splits.get(cell) for cell in cells]


@dataclass
class VideoListReader:
    """Sets the labels of the lists that have no header."""

    class_file: ClassFile | None
    has_label_lists: bool  # whether the published dataset already has several labels for a video
    notes: list[Note]
    frame_counts: dict[str, int] = field(default_factory=dict)  # by path, as the lists of `--list` give them
    class_numbers: dict[str, int] = field(default_factory=dict)  # of the classes that are folders

    def read(self, listed: LabelList, *, is_selection: bool) -> None:
        """A list of `--labels` is read as for any kind of input, unless it is TSN's. One of `--list` is a selection."""
        rests = [" ".join(cells).strip() for cells in zip(*listed.columns.values(), strict=True)]
        numbers = {
            row: [*map(int, re.findall("[0-9]+", rests[row]))]
            for row in listed.samples
            if rests and _NUMBERS.fullmatch(rests[row])
        }
        has_counts = any(len(own) > 1 for own in numbers.values()) and self._has_counts(listed, numbers)
        if not (has_counts or (is_selection and (numbers or len(listed.columns) < 2))):
            return
        listed.labels = [label_in(rest, self.class_file) for rest in rests] or [None] * len(listed.names)
        for row, own in numbers.items():
            spell = str
            if has_counts and len(own) > 1 and is_selection:
                self.frame_counts.setdefault(listed.samples[row], own[0])
                spell = self.class_file.name_of if self.class_file else str  # type: ignore[assignment]
            labels = tuple(map(spell, own[1:] if has_counts and len(own) > 1 else own))
            listed.labels[row] = labels if len(labels) > 1 else labels[0]

    def take_class_folders(self, lists: Sequence[LabelList], sources: Mapping[str, str]) -> None:
        """The folder in a name is its class, as in UCF101, unless it goes with several numbers, as `videos/` does.

        `sources` has the name of each video below its source's folder.
        """
        rows: list[tuple[LabelList, int, str, str, Label]] = [
            (
                listed,
                row,
                path,
                os.path.basename(os.path.dirname(listed.names[row].replace("\\", "/"))),
                listed.labels[row],
            )
            for listed in lists
            for row, path in listed.samples.items()
            if listed.labels and path not in self.frame_counts and not NTU_NAME.search(path)
        ]
        if any(isinstance(label, tuple) for *_, label in rows):
            return
        numbered = {(folder, int(str(label))) for *_, folder, label in rows if folder and str(label).isdigit()}
        pairs = {(folder.casefold(), number) for folder, number in numbered}
        are_classes = len(pairs) == len(dict(pairs)) == len({number for _, number in pairs})
        self.class_numbers, classes = dict(sorted(numbered)), self.class_file
        for listed, row, path, folder, label in rows:
            if listed.labels is None or not (label is None or str(label).isdigit()):
                continue
            if classes and not folder.isdigit() and (class_id := classes.find(folder)) is not None:
                listed.labels[row] = folder
                if label and int(str(label)) - class_id not in (0, classes.first):
                    listed.problems[path] = SampleProblem("other number", (listed.place(row),), str(label))
            elif are_classes and (label is None or (folder and not classes)):
                listed.labels[row] = folder or os.path.dirname(sources.get(path, "")).partition("/")[0] or None

    def _has_counts(self, listed: LabelList, numbers: Mapping[int, list[int]]) -> bool:
        """Whether the first number after a name is the length of the video. A few videos from all over are measured."""
        spec, rows, file = cast(Frames, listed.spec), list(numbers), shown(listed.path)
        if spec.list_format:
            return spec.list_format == "tsn"
        chosen = rows[:: -(-len(rows) // _MEASURED_VIDEOS)]
        measured = [(numbers[row], length) for row in chosen if (length := _length(listed.samples[row], spec))]
        pairs = [(own[0] if len(own) > 1 else 0, length) for own, length in measured]
        if not pairs or 2 * sum(first > 0 and abs(first - length) <= 2 for first, length in pairs) > len(pairs):
            return True
        if self.has_label_lists:
            return False
        way_out = "Use --list-format labels if all numbers are labels"
        is_offset = all(len(own) == 3 for own in numbers.values()) and any(
            own != sorted(own) for own in numbers.values()
        )
        if is_offset and all(1 < count <= length + 1 - first for (first, count, _), length in measured):
            cause = f"{file}: its lines could be `name first_frame n_frames label`, which names a part of a video."
            self.notes.append(Doubt(AMBIGUOUS_LIST, cause, f"{way_out}, or put each part in a folder of its own."))
            return False
        without_count = sum(len(own) == 1 or own[0] == 0 for own in numbers.values())
        is_near = 2 * sum(length <= 3 * first <= 9 * length for first, length in pairs) > len(pairs)
        is_like_labels = without_count or any(len(own) > 2 for own in numbers.values())
        if 10 * without_count > len(rows) or (is_like_labels and not is_near):
            return False
        cause = f"{file}: the first number after a name would be read as its number of frames, but differs from that."
        self.notes.append(
            Doubt(AMBIGUOUS_LIST, cause, f"{way_out}, or --list-format tsn if it counts at another rate.")
        )
        return True


def _length(path: str, spec: Frames) -> int:
    """Returns the number of frames, or 0 for a video that is missing or damaged. Its task will say which."""
    if filesystems.is_folder(path):
        return sum(map(folders.is_frame, folders.members(FolderWalker().listing(path)[0], spec.images)))
    with contextlib.suppress(Rejected):
        return video.frame_count(path) if video.is_video(path) and filesystems.entry(path) else 0
    return 0
