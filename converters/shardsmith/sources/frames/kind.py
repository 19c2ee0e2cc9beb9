"""Finds videos, by walking folders or by following lists."""

import os
import re
from collections.abc import Iterator
from typing import Any

from shardsmith import filesystems
from shardsmith.discovery.files import ABSENT, Input, InputFinder, PathMatch
from shardsmith.discovery.pieces import Scan
from shardsmith.media import video
from shardsmith.messages import wording
from shardsmith.options.paths import normal, shown
from shardsmith.schema import class_file
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.columns.reading_rules import has_donor
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.schema.label_lists import label_list, split_column
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_labels import SampleOrigin, name_below
from shardsmith.schema.sample_names import SampleNames
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.frames import flow, folders, video_lists, video_record
from shardsmith.sources.frames.options import Frames
from shardsmith.sources.frames.video_lists import NTU_NAME, VideoListReader
from shardsmith.sources.frames.video_record import FrameRules, VideoPiece
from shardsmith.sources.sample_kind import SampleKind
from shardsmith.sources.sample_reading import SamplePiece
from shardsmith.store.manifest import CONTENTS
from shardsmith.store.schema import Schema

_UCF = re.compile(r"v_[^/]+_g\d+_c\d+[^/]*$")
# The meta features that are extracted by default from the video names of these two datasets.
_KNOWN = {
    NTU_NAME: {"performer": r"C\d{3}P(\d{3})R", "camera": r"S\d{3}C(\d{3})P", "setup": r"S(\d{3})C\d{3}P"},
    _UCF: {"group": r"v_([^/]+_g\d+)_c\d"},
}
_GROUPS_NOTE = "Videos of one group stay in one split. Use --split-by to split by another feature."


class FramesKind(SampleKind):
    """Videos, as folders of images or as files."""

    content_names = ("frames", "flow")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._selections: list[LabelList] = []  # the lists of --list
        self._absent: dict[str, str] = {}  # the videos that they name in vain, each with the place
        self._group: str | None = None
        self._has_flow = bool(self.options.shared("flow"))

    def _candidates(self, match: PathMatch, finder: InputFinder, passed_over: list[str]) -> Iterator[str]:
        """Yields the videos at or below a match. An empty folder is included, so that it is rejected and not missed."""
        if not match.is_folder:
            if match.base is None or video.is_video(match.path):
                yield match.path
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
        return [pair for pair in found if pair[0].size or not is_flat[pair[0].path] or pair[1].lists]

    def find_in(self, spec: Any, finder: InputFinder, found: list[tuple[Input, Any]]) -> None:
        if not spec.lists:
            super().find_in(spec, finder, found)
            return
        matches = list(finder.matches(spec))
        roots = {path: self.root(match, path) for match in matches for path in self._candidates(match, finder, [])}
        samples = SampleNames({path: name_below(root, path) for path, root in roots.items()}, video_lists.loose_name)
        default_root = matches[0].base or matches[0].path if matches else os.getcwd()
        parts = []
        for file in label_list.files(spec, spec.lists):
            self._selections.append(listed := label_list.read(file, spec, samples, self.notes))
            marked = video_lists.take_hmdb51_splits(listed)
            parts.append((listed, splits := marked or split_column.take(listed, self.options, self.notes)))
            matched, listed.samples = listed.samples, {}
            for row, (name, split) in enumerate(zip(listed.names, splits, strict=True)):
                if (marked and not split) or not name:
                    continue
                if path := matched.get(row):
                    input = self._input(path, split, spec, finder)
                else:
                    name = (os.path.splitext(name)[0] if video.is_video(name) else name).replace("\\", "/")
                    input = Input(normal(os.path.join(default_root, name.lstrip("/"))), split, ABSENT)
                    self._absent.setdefault(input.path, listed.place(row))
                listed.samples[row] = input.path
                self.skipped += input.path in self.origins  # a video that is listed again is stored once
                self.place(found, input, SampleOrigin(roots.get(input.path, default_root), split, spec))
        self.notes += split_column.mixed_lists(parts, "--list")
        if unlisted := sorted(roots.keys() - self.origins.keys()):
            self.skipped += len(unlisted)
            self.notes.append(f"Skipped videos that are in no list: {wording.listing(map(shown, unlisted), 2)}.")

    def cut(self, input: Input, spec: Frames, scan: Scan) -> list[VideoPiece]:
        size, place = max(input.size, 0), self._absent.get(input.path)
        options, problem = (
            (spec.short_side, spec.fps, spec.images, self.options.shared("pixels"), None),
            place and SampleProblem("absent", (place,)),
        )
        estimated_bytes = size * (8 if video.is_video(input.path) else 1) + 100
        piece = VideoPiece(input=input, estimated_bytes=estimated_bytes, input_bytes=size, options=options)
        return [piece.replace(problem=problem, has_flow=self._has_flow)]

    def described_lists(
        self, pieces: list[SamplePiece], policy: SchemaPolicy
    ) -> tuple[list[SamplePiece], list[LabelList], ClassOrder]:
        """Decides which numbers in the lists are labels, which needs the lengths of the listed videos."""
        if not self.lists and not self._selections:
            return pieces, [], ()
        has_label_lists = bool(policy.frozen and policy.frozen.label and policy.frozen.label.is_list)
        reader = VideoListReader(class_file.of(self.options), has_label_lists, self.notes)
        selections = [listed for listed in self._selections if not listed.has_header]
        for listed in selections:
            reader.read(listed, is_selection=True)
        reader.take_class_folders(selections, {path: name_below(at.root, path) for path, at in self.origins.items()})
        for listed in (listed for listed in self.lists if not listed.has_header):
            reader.read(listed, is_selection=False)
        relabelled = {path for listed in self.lists for path in listed.samples.values()}  # --labels wins over --list
        for listed in self._selections:
            listed.samples = {row: path for row, path in listed.samples.items() if path not in relabelled}
        counts, numbers = reader.frame_counts, reader.class_numbers
        pieces = [
            piece.replace(options=(*piece.options[:-1], counts[piece.input.path]))
            if piece.input.path in counts
            else piece
            for piece in pieces
        ]
        return pieces, [*self._selections, *self.lists], tuple(sorted(numbers, key=numbers.__getitem__))

    def patterns(self, paths: list[str], policy: SchemaPolicy) -> dict[str, str]:
        patterns = super().patterns(paths, policy)
        for names, known in _KNOWN.items():
            applies = all(map(names.search, paths))
            if policy.frozen and not policy.rebuild:
                is_new_data = has_donor(self.options)  # whose files may have any names
                applies = all(map(policy.frozen.feature, known)) and (is_new_data or any(map(names.search, paths)))
            if not applies:
                continue
            if names is _UCF:
                self._group = "group"
                is_divided = len(self.options.split) > 1 and any(self.origins[p].split is None for p in paths)
                if is_divided and not self.options.split_by:
                    self.notes.append(_GROUPS_NOTE)
            patterns |= {name: pattern for name, pattern in known.items() if name not in patterns}
            if names is NTU_NAME:
                self._take_ntu_labels(paths)
        return patterns

    def _take_ntu_labels(self, paths: list[str]) -> None:
        classes = class_file.of(self.options)
        for path in paths:
            if (action := NTU_NAME.search(path)) and not (at := self.origins[path]).spec.labels:
                number = int(action[1]) - 1
                self.origins[path] = at._replace(label=classes.name_of(number) if classes else str(number))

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
            pixels=self.options.shared("pixels"),
        )
        return SchemaInference.sample([], rules)

    def _note_separate_images(self, paths: list[str]) -> None:
        names = sorted({os.path.basename(path) for path in paths if not video.is_video(path)})
        if names and not self._selections and folders.look_like_classes(names):
            self.notes.append(
                f"Each folder became one video without a label: {wording.listing(names, 3)}. "
                "If they hold separate images, use shardsmith convert images, which makes a record of each."
            )
