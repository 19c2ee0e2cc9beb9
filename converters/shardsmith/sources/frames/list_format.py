"""Tells `name n_frames label`, as in TSN's lists, from `name label label`, by the lengths of the listed videos."""

import contextlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shardsmith import filesystems
from shardsmith.discovery.walking import FolderWalker
from shardsmith.media import video
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Rejected
from shardsmith.schema.lists import AMBIGUOUS_LIST
from shardsmith.sources.frames import folders
from shardsmith.sources.frames.options import Frames
from shardsmith.sources.frames.splits import VideoEntry

_SAMPLE = 8
_WAY_OUT = "Use --list-format labels if it is a label, or --list-format tsn if it is a number of frames."

Line = tuple[str, tuple[str, ...]]  # a video's path, and the numbers after its name
# The first number is: the length, a label, about the length as at another frame rate, or unlike the length.
Finding = Literal["tsn", "labels", "near", "far"]


class ListedNumbers(NamedTuple):
    frames: int | None
    labels: tuple[str, ...]


@dataclass(frozen=True)
class ListInterpreter:
    """Decides what the numbers in the lists of one source mean, and raises a doubt where that is unclear."""

    spec: Frames
    notes: list[Note]
    has_label_lists: bool  # whether the published dataset already has several labels for a video

    def numbers(self, entries: Mapping[str, VideoEntry], repeating: Container[str]) -> dict[str, ListedNumbers]:
        """Returns what the numbers of each video's entry mean. The result is empty if no entry has more than one.

        `repeating` holds the lists that name a video several times with different numbers.
        """
        by_file: dict[str, dict[str, VideoEntry]] = {}
        for path, entry in entries.items():
            if entry.numbers:
                by_file.setdefault(entry.file, {})[path] = entry.naming(path)
        findings = {
            file: self.spec.list_format or self._of_entries(file, own, file in repeating)
            for file, own in by_file.items()
            if any(len(entry.numbers) > 1 for entry in own.values())
        }
        found = {}
        for file, own in by_file.items() if findings else ():
            finding = findings.get(file, "labels")
            if finding in ("near", "far"):
                if "labels" in findings.values():
                    finding = "labels"
                elif any(map(video.is_video, own)):  # a folder is checked against its number when it is read
                    finding = self._in_doubt(file, _lines(own), finding)
            for path, entry in own.items():
                if finding == "labels" or len(entry.numbers) == (entry.grouped or 1):
                    found[path] = ListedNumbers(None, entry.numbers)
                else:
                    found[path] = ListedNumbers(int(entry.numbers[0]), entry.numbers[1:])
        return found

    def has_counts(self, file: str, lines: Sequence[Line]) -> bool:
        """Whether the first numbers in a list of `--labels` are the lengths of the videos."""
        numbered = [line for line in lines if line[1] and all(cell.isdecimal() and len(cell) < 10 for cell in line[1])]
        if not any(len(cells) > 1 for _, cells in numbered):
            return False
        has_repeats = len(set(numbered)) > len(dict(numbered))
        finding = self.spec.list_format or self._of_lines(shown(file), numbered, has_repeats)
        if finding == "near":
            finding = self._in_doubt(shown(file), numbered, finding)
        return finding == "tsn"

    def _in_doubt(self, file: str, lines: Sequence[Line], finding: Finding) -> Finding:
        doubt = f"{file}: the first number after a name is not the number of frames in that video."
        is_plausible = finding == "near" and all(video.is_video(path) and len(numbers) <= 2 for path, numbers in lines)
        if not is_plausible:
            raise DataError(f"{doubt} {_WAY_OUT}")
        cause = f"{doubt} It is close, so it would be read as a count at another frame rate."
        self.notes.append(Doubt(AMBIGUOUS_LIST, cause, _WAY_OUT))
        return "tsn"

    def _of_entries(self, file: str, entries: Mapping[str, VideoEntry], has_repeats: bool) -> Finding:
        if grouped := next((entry for entry in entries.values() if entry.grouped), None):
            return "labels" if len(grouped.numbers) == grouped.grouped else "tsn"
        return self._of_lines(file, _lines(entries), has_repeats)

    def _of_lines(self, file: str, lines: Sequence[Line], has_repeats: bool) -> Finding:
        """Measures a few videos from all over the list."""
        sample = lines[:: -(-len(lines) // _SAMPLE)]
        measured = [(numbers, length) for path, numbers in sample if (length := _length(path, self.spec))]
        pairs = [(int(numbers[0]) if len(numbers) > 1 else 0, length) for numbers, length in measured]
        if not pairs or 2 * sum(first > 0 and abs(first - length) <= 2 for first, length in pairs) > len(pairs):
            return "tsn"
        if _could_be_parts(lines, measured):
            self._report_parts(file, is_likely=has_repeats or _counts_exceed_labels(lines))
        without_count = sum(len(numbers) == 1 or int(numbers[0]) == 0 for _, numbers in lines)
        if 10 * without_count > len(lines):
            return "labels"
        if 2 * sum(length <= 3 * first <= 9 * length for first, length in pairs) > len(pairs):
            return "near"
        return "labels" if without_count or any(len(numbers) > 2 for _, numbers in lines) else "far"

    def _report_parts(self, file: str, *, is_likely: bool) -> None:
        """Three labels in a line can look the same, so only a list that is unlike labels is refused."""
        form = "`name first_frame n_frames label`, which names a part of a video, and only whole videos can be stored"
        way_out = "Put each part in a folder of its own, or use --list-format labels if all three numbers are labels."
        if is_likely and not self.has_label_lists:
            raise DataError(f"{file}: its lines look like {form}. {way_out}")
        if not self.has_label_lists:
            cause = f"{file}: its lines would be read as three labels each. They could also be {form}."
            self.notes.append(Doubt(AMBIGUOUS_LIST, cause, way_out))


def _lines(entries: Mapping[str, VideoEntry]) -> list[Line]:
    return [(path, entry.numbers) for path, entry in entries.items()]


def _could_be_parts(lines: Sequence[Line], measured: Sequence[tuple[tuple[str, ...], int]]) -> bool:
    """Whether the lines fit mmaction2's format with an offset: three numbers, of which two are a range of frames."""
    if any(len(numbers) != 3 for _, numbers in lines):
        return False
    is_in_order = all(int(a) < int(b) < int(c) for _, (a, b, c) in lines)
    return not is_in_order and all(1 < int(count) <= length + 1 - int(first) for (first, count, _), length in measured)


def _counts_exceed_labels(lines: Sequence[Line]) -> bool:
    """Whether every second number is above every third one. Labels would share one range of values."""
    is_descending = all(int(a) > int(b) > int(c) for _, (a, b, c) in lines)
    counts, labels = ([int(numbers[place]) for _, numbers in lines] for place in (1, 2))
    return len(lines) > 1 and not is_descending and min(counts) > max(labels)


def _length(path: str, spec: Frames) -> int:
    """Returns the number of frames, or 0 for a video that is missing or damaged. Its task will say which."""
    if filesystems.is_folder(path):
        return sum(map(folders.is_frame, folders.members(FolderWalker().listing(path)[0], spec.images)))
    with contextlib.suppress(Rejected):
        return video.frame_count(path) if video.is_video(path) and filesystems.entry(path) else 0
    return 0
