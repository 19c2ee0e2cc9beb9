"""Finds videos, by walking folders or by following lists."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith import filesystems
from shardsmith.discovery import split_names
from shardsmith.discovery.files import ABSENT, Input, InputFinder, PathMatch
from shardsmith.discovery.pieces import Scan
from shardsmith.discovery.split_folders import MIXED_SPLITS
from shardsmith.media import video
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import normal, shown
from shardsmith.schema import lists
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import SampleOrigin
from shardsmith.sources.frames import flow, folders, splits, video_record
from shardsmith.sources.frames.list_format import ListedNumbers, ListInterpreter
from shardsmith.sources.frames.options import Frames
from shardsmith.sources.frames.splits import VideoEntry
from shardsmith.sources.frames.video_record import FrameRules, VideoPiece
from shardsmith.sources.sample_kind import SampleKind, SamplePiece
from shardsmith.store.manifest import CONTENTS
from shardsmith.store.schema import Schema

_NTU = re.compile(r"S\d{3}C\d{3}P\d{3}R\d{3}A(\d{3})[^/]*$")
_UCF = re.compile(r"v_[^/]+_g\d+_c\d+[^/]*$")
# The meta features that are extracted by default from the video names of these two datasets.
_KNOWN = {
    _NTU: {"performer": r"C\d{3}P(\d{3})R", "camera": r"S\d{3}C(\d{3})P", "setup": r"S(\d{3})C\d{3}P"},
    _UCF: {"group": r"v_([^/]+_g\d+)_c\d"},
}
_GROUPS_NOTE = "Videos of one group stay in one split. Use --split-by to split by another feature."


class FramesKind(SampleKind):
    """Videos, as folders of images or as files."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._entries: dict[str, VideoEntry] = {}
        self._group: str | None = None
        self._has_flow = bool(self.options.shared("flow"))
        self._has_label_lists = False
        self._repeating: set[str] = set()  # the lists that name a video several times with different numbers

    def has_counts(self, file: str, lines: Sequence[Any], spec: Any, notes: list[Note]) -> bool:
        return ListInterpreter(spec, notes, self._has_label_lists).has_counts(file, lines)

    def class_order(self) -> ClassOrder:
        numbered = {e.class_name: int(e.number) for e in self._entries.values() if e.class_name and e.number}
        return tuple(sorted(numbered, key=numbered.__getitem__))

    def _candidates(self, match: PathMatch, finder: InputFinder, passed_over: list[str]) -> Iterator[str]:
        """Yields the videos at or below a match. An empty folder is included, so that it is rejected and not missed."""
        if not match.is_folder:
            yield from [match.path] * (match.base is None or video.is_video(match.path))
            return
        for folder, inside, below in finder.levels(match.path):
            names = {os.path.basename(each) for each in below}
            videos = [p for p in inside if video.is_video(p) and os.path.splitext(os.path.basename(p))[0] not in names]
            has_frames = any(map(folders.is_frame, inside)) and not videos
            if has_frames or not (below or videos or (folder == match.path and match.base is None)):
                yield folder
            else:
                yield from sorted(videos)
                passed_over += set(inside) - set(videos)

    def _input(self, path: str, split: str | None, spec: Frames, finder: InputFinder) -> Input:
        if filesystems.is_folder(path):
            return finder.folder_input(path, split, lambda inside: folders.members(inside, spec.images, self._has_flow))
        video.require(path)
        return Input.of(path, split)

    def discover(self, match: PathMatch, spec: Frames, finder: InputFinder, passed_over: list[str]) -> Iterator[Input]:
        return (self._input(path, match.split, spec, finder) for path in self._candidates(match, finder, passed_over))

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        found = super().list_inputs(finder)
        self.notes += flow.separate_folder_notes([input.path for input, _ in found])
        is_flat = {input.path: os.path.dirname(input.path) == self.origins[input.path].root for input, _ in found}
        if all(is_flat.values()):
            return found
        # Among class folders, an empty one is a class without videos.
        return [pair for pair in found if pair[0].size or not is_flat[pair[0].path] or pair[0].path in self._entries]

    def find_in(self, spec: Any, finder: InputFinder, found: list[tuple[Input, Any]]) -> None:
        if not spec.lists:
            super().find_in(spec, finder, found)
            return
        matches = list(finder.matches(spec))
        roots = {path: self.root(match, path) for match in matches for path in self._candidates(match, finder, [])}
        names, class_file = splits.VideoFinder(roots), self.options.shared("classes")
        classes = lists.classes(lists.locate(class_file[0])) if class_file else None
        listed = list(InputFinder(self.notes).matches(spec, spec.lists))
        entries = [entry for each in listed for entry in splits.entries(lists.locate(each.path), each.split)]
        self.notes += _mixed_lists(listed, entries)
        are_classes = splits.folders_are_classes(entries)
        for entry in (entry for entry in entries if entry.is_used):
            if path := names.find(entry):
                input, root = self._input(path, entry.split, spec, finder), roots[path]
            else:
                root = matches[0].base or matches[0].path if matches else os.getcwd()
                name = os.path.splitext(entry.name)[0] if video.is_video(entry.name) else entry.name
                input = Input(normal(os.path.join(root, name.lstrip(os.sep))), entry.split, ABSENT)
            label, complaint = _label(entry, input.path[len(root) + 1 :], classes, are_classes)
            self.place(found, input, SampleOrigin(root, entry.split, spec, label, complaint, entry.frames is not None))
            if self._entries.setdefault(input.path, entry) is not entry:
                self._repeat(input.path, entry, label)
        if unlisted := sorted(roots.keys() - self.origins.keys()):
            self.skipped += len(unlisted)
            self.notes.append(f"Skipped videos that are in no list: {wording.listing(map(shown, unlisted), 2)}.")

    def _repeat(self, path: str, entry: VideoEntry, label: str | None) -> None:
        """A video that is listed again is stored once, unless the entries disagree."""
        self.skipped += 1
        earlier, numbers = self.origins[path], [each.naming(path).numbers for each in (self._entries[path], entry)]
        differ = numbers[0] != numbers[1] and max(map(len, numbers)) > 1
        if differ:
            self._repeating.add(entry.file)
        if differ or str(earlier.label or "").casefold() != (label or "").casefold():
            complaint = f"{self._entries[path].place} and {entry.place} give it different labels"
            self.origins[path] = earlier._replace(complaint=complaint)

    def cut(self, input: Input, spec: Frames, scan: Scan) -> list[VideoPiece]:
        entry, size = self._entries.get(input.path), max(input.size, 0)
        problem = (f"{entry.place} lists it, and it is missing", None, None) if entry and input.size == ABSENT else None
        options = spec.short_side, spec.fps, spec.images, entry and entry.frames
        estimated_bytes = size * (8 if video.is_video(input.path) else 1) + 100
        piece = VideoPiece(input=input, estimated_bytes=estimated_bytes, input_bytes=size, options=options)
        return [piece.replace(problem=problem, has_flow=self._has_flow)]

    def infer_schema(
        self, pieces: list[SamplePiece], policy: SchemaPolicy
    ) -> tuple[list[SamplePiece], SchemaInference]:
        return super().infer_schema(self._with_listed_numbers(pieces, policy), policy)

    def apply_schema(self, pieces: list[SamplePiece], schema: Schema) -> tuple[list[SamplePiece], FixedSchema]:
        return super().apply_schema(self._with_listed_numbers(pieces, SchemaPolicy(schema)), schema)

    def _with_listed_numbers(self, pieces: list[SamplePiece], policy: SchemaPolicy) -> list[SamplePiece]:
        """Decides which numbers in the lists are labels, which needs the lengths of the listed videos."""
        self._has_label_lists = bool(policy.frozen and policy.frozen.label and policy.frozen.label.is_list)
        numbers: dict[str, ListedNumbers] = {}
        for spec in self.options.of_kind(Frames):
            own = {path: entry for path, entry in self._entries.items() if self.origins[path].spec is spec}
            numbers |= ListInterpreter(spec, self.notes, self._has_label_lists).numbers(own, self._repeating)
        has_several = any(len(each.labels) > 1 for each in numbers.values())
        for path, entry in self._entries.items() if has_several else ():
            at = self.origins[path]
            if found := numbers.get(path):
                label = found.labels if len(found.labels) > 1 else found.labels[0]
                self.origins[path] = at._replace(label=label, is_id=found.frames is not None)
            elif not (entry.class_name and self.options.shared("classes")):
                self.origins[path] = at._replace(label=None)  # its folder is not one of the numbered classes
        return [
            piece.replace(options=(*piece.options[:-1], numbers[piece.input.path].frames))
            if piece.input.path in numbers
            else piece
            for piece in pieces
        ]

    def patterns(self, paths: list[str], policy: SchemaPolicy) -> dict[str, str]:
        patterns = super().patterns(paths, policy)
        for names, known in _KNOWN.items():
            applies = all(map(names.search, paths))
            if policy.frozen and not policy.rebuild:
                is_new_data = bool(getattr(self.options, "schema_from", None))  # whose files may have any names
                applies = all(map(policy.frozen.feature, known)) and (is_new_data or any(map(names.search, paths)))
            if not applies:
                continue
            if names is _UCF:
                self._group = "group"
                is_divided = len(self.options.split) > 1 and any(self.origins[p].split is None for p in paths)
                if is_divided and not self.options.split_by:
                    self.notes.append(_GROUPS_NOTE)
            patterns |= {name: pattern for name, pattern in known.items() if name not in patterns}
            for path in paths if names is _NTU else ():
                at = self.origins[path]
                if (action := _NTU.search(path)) and not at.spec.labels and not _has_numbers(at):
                    self.origins[path] = at._replace(label=str(int(action[1]) - 1), is_id=True)
        return patterns

    @staticmethod
    def read(piece: VideoPiece, reader: InputReader) -> Iterator[tuple[Any, str]]:
        yield video_record.read(piece, reader.rules.scratch.folder, reader.summary.counts)

    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        if not common.label and not labels.policy.frozen:
            self._note_separate_images([piece.input.path for piece in pieces])
        rules = FrameRules(
            read=self.read,
            labels=labels,
            common=common,
            scratch=self.scratch,
            split_key=self._group or CONTENTS,
            has_flow=self._has_flow,
        )
        return SchemaInference.sample([], rules)

    def _note_separate_images(self, paths: list[str]) -> None:
        names = sorted({os.path.basename(path) for path in paths if not video.is_video(path)})
        if names and not self._entries and folders.look_like_classes(names):
            self.notes.append(
                f"Each folder became one video without a label: {wording.listing(names, 3)}. "
                "If they hold separate images, use shardsmith convert images, which makes a record of each."
            )


def _mixed_lists(listed: Sequence[PathMatch], entries: Sequence[VideoEntry]) -> list[Note]:
    """Raises a doubt about lists such as trainlist01.txt and testlist01.txt that are given without their splits."""
    unbound = {entry.file for entry in entries if entry.split is None}
    has_train = any(entry.split == split_names.TRAIN for entry in entries)
    found = split_names.read_all((each.path for each in listed if shown(each.path) in unbound), has_train=has_train)
    if not found.held_out:
        return []
    path = shown(found.held_out[0])
    cause = f"{path} looks like the list of a held-out split, but its videos would be mixed with the training data."
    return [Doubt(MIXED_SPLITS, cause, f"Give each list its split, as in --list test={path}.")]


def _has_numbers(at: SampleOrigin) -> bool:
    return isinstance(at.label, tuple) or (at.label or "").isdigit()


def _label(
    entry: VideoEntry, source: str, classes: lists.ClassFile | None, are_classes: bool
) -> tuple[str | None, str | None]:
    """Returns the label that an entry gives, and a complaint if its class and its number disagree."""
    loose = [name.casefold() for name in classes.names] if classes else []
    if classes and entry.class_name and entry.class_name.casefold() in loose:
        if entry.number and int(entry.number) - loose.index(entry.class_name.casefold()) not in (0, classes.first):
            return entry.class_name, f"{entry.place} gives it the number {entry.number}, unlike the class file"
        return entry.class_name, None
    if not are_classes or (entry.number and (classes or not entry.class_name)):
        return entry.number, None
    return entry.class_name or source.rpartition(os.sep)[0].partition(os.sep)[0] or None, None
