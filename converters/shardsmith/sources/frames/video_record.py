"""Makes the record of one video. The frames of a large video are buffered on disk."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith import filesystems
from shardsmith.discovery import files
from shardsmith.discovery.files import ABSENT
from shardsmith.discovery.walking import FolderWalker
from shardsmith.features.flow import FlowFeature
from shardsmith.features.frames import FramesFeature
from shardsmith.media import checking, video
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.parsing.rejects import Rejected
from shardsmith.records.streaming import MAX_RECORD, Items
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.frames import flow, folders
from shardsmith.sources.sample_reading import SamplePiece, SampleRules
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch

StoredImages = Iterator[tuple[str, bytes, tuple[int, ...]]]  # each with its file, and its size there

_MAX_BYTES_IN_MEMORY = 32 << 20
_NOTES = {  # by the name of a count, what it counts and the note about it
    "stretched": ("video", "Scaled {} with non-square pixels to the width that a player displays."),
    "flow recoded": ("flow image", "Converted {} to grey JPEG."),
    "flow repeated": ("video", "Repeated the last flow images in {}, so that every frame has a pair."),
    "unnumbered": ("image", "Skipped {} without a number in the file name."),
    "late start": ("folder", "In {}, the first frame has a number above 1."),
    "uncounted": ("folder", "Found one or two more frames than the list says in {}. All frames are stored."),
}


@dataclass(frozen=True, kw_only=True)
class VideoPiece(SamplePiece):
    """One video. Its options are `short_side`, `fps`, `images`, `pixels`, and its number of frames in a list."""

    has_flow: bool = False

    def identity(self) -> list[Any]:
        return [*super().identity(), self.has_flow]

    @property
    def estimated_cost(self) -> int:
        return self.input.size * (200 if video.is_video(self.input.path) else 16 if self.options[0] else 4)

    def raw_pixel_bytes(self) -> int:
        members, (short_side, fps, *_) = self.member_files(), self.options
        if members == [self.input.path]:
            return video.raw_bytes(self.input.path, short_side, fps)
        flows = set(filter(folders.is_flow, members)) if self.has_flow else set()
        series = {3: [path for path in members if path not in flows], 1: sorted(flows)}  # by their channels
        return sum(len(own) * checking.raw_bytes(own[0], short_side, n) for n, own in series.items() if own)

    def member_files(self) -> list[str]:
        path = self.input.path
        if self.input.size == ABSENT:
            return []
        is_folder = filesystems.is_folder(path)
        return folders.members(FolderWalker().listing(path)[0], self.options[2], self.has_flow) if is_folder else [path]


@dataclass(frozen=True)
class VideoContents:
    """The images of one video, by feature."""

    items: dict[str, Items]


@dataclass(frozen=True, kw_only=True)
class FrameRules(SampleRules):
    """The schema of videos, which their contents cannot change."""

    scratch: Scratch
    has_flow: bool
    pixels: Literal["raw"] | None

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        frames = FramesFeature(name="frames", pixels=self.pixels)
        flows = [FlowFeature(name="flow", pixels=frames.pixels)] if self.has_flow else []
        return self.with_contents(frames, *flows)

    def columns(self, values: list[Any], schema: Schema) -> dict[str, pa.Array]:
        return {name: self.column(values, schema.feature(name)) for name in values[0].items}

    def column(self, values: list[Any], feature: Any) -> pa.Array:
        [contents] = values
        return contents.items[feature.name]

    def notes(self, summary: InputSummary, schema: Schema, pieces: object) -> list[Note]:
        counts = summary.counts
        own = [note.format(wording.count(counts[name], noun)) for name, (noun, note) in _NOTES.items() if counts[name]]
        return checking.notes(counts, "frame") + own


def read(piece: VideoPiece, folder: Path, counts: Counter[str]) -> tuple[VideoContents, str]:
    path, members = piece.input.path, piece.member_files()
    digests: dict[str, bytes] = {}
    is_file = members == [path]
    series = _from_video(piece, counts) if is_file else _from_folder(piece, members, digests, counts)
    found, first, total = {}, None, 0
    with contextlib.ExitStack() as stack:
        for name, images in series.items():
            spool = stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, dir=str(folder)))
            sizes: list[int] = []
            for place, data, size in images:
                if (first := first or size) != size:
                    reason = f"frames are of mixed size: the first is {first[1]}x{first[0]}"
                    remedy = folders.IF_SEPARATE if name == "frames" and not is_file else None
                    raise Rejected(place, reason, f"{size[1]}x{size[0]}", remedy)
                sizes.append(spool.write(data))
                if (total := total + len(data) + 6) > MAX_RECORD:
                    reason = f"its frames are past the limit of {wording.size(MAX_RECORD)} for a record"
                    raise Rejected(path, reason, remedy="--short-side")
            if not sizes:
                raise Rejected(path, "it is empty: it has no frames")
            found[name] = Items(sizes, _replay(spool, sizes))
        piece.input.check_unchanged(None if is_file else members)
        digest = files.combine_digests(digests.get(member) or files.digest_of(member) for member in members)
        stack.pop_all()
    return VideoContents(found), digest


def _replay(spool: IO[bytes], sizes: list[int]) -> Iterator[Any]:
    with spool:
        spool.seek(0)
        yield from (np.frombuffer(spool.read(size), np.uint8) for size in sizes)


def _from_video(piece: VideoPiece, counts: Counter[str]) -> dict[str, StoredImages]:
    path, (short_side, fps, _, form, _) = piece.input.path, piece.options
    formats = checking.FOR_FRAMES.storing(form)
    if piece.has_flow:
        raise Rejected(path, "--flow is given, and only a folder of images can hold optical flow")

    def frames() -> StoredImages:
        for pixels, times in video.frames(path, fps, counts):
            yield from [
                (path, checking.encode(path, pixels, short_side, pixels.shape[:2], formats), pixels.shape[:2])
            ] * times

    return {"frames": frames()}


def _from_folder(
    piece: VideoPiece, members: list[str], digests: dict[str, bytes], counts: Counter[str]
) -> dict[str, StoredImages]:
    folder, (short_side, _, _, form, listed) = piece.input.path, piece.options
    formats = checking.FOR_FRAMES.storing(form)
    of_flow = set(filter(folders.is_flow, members)) if piece.has_flow else set()
    frames = folders.frames(folder, [path for path in members if path not in of_flow], listed, counts)
    contents = checking.read_files(frames, digests)
    found: dict[str, StoredImages] = {"frames": checking.stored_frames(contents, short_side, counts, formats)}
    if piece.has_flow:
        images = checking.read_files(flow.ordered(folder, sorted(of_flow), len(frames), counts), digests)
        found["flow"] = ((path, *flow.stored(path, data, short_side, counts, formats.is_raw)) for path, data in images)
    return found
