"""The options of a source of videos."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from shardsmith.options.errors import OptionError
from shardsmith.options.model import Flag
from shardsmith.options.sample_source import SampleSource
from shardsmith.options.source import Paths


class Frames(SampleSource):
    """Videos. Each is a folder of numbered images or, with the video extra, a file such as .mp4 or .avi.

    Video files:
    - A rotation in the header is rounded to a quarter turn, and non-square pixels are scaled to the displayed width.
    - A file is truncated if it has fewer bytes than its container declares. Durations are not compared, so a variable
      frame rate or a longer audio track is fine.

    Lists:
    - Videos in no list are counted as skipped. One that is listed twice is stored once, or rejected if the labels
      differ.
    - If the folders and the numbers of a UCF101 list do not match one to one, as in `videos/a.mp4 7`, the number is the
      label.
    - A folder may have up to two more frames than its TSN line says, because such lists often count flow images.
    - For lines such as `name 30 2`, the frames of up to eight videos are counted. If the first numbers match, they are
      `n_frames`. Otherwise all numbers are labels if some line has only one number or a first number of 0, or if the
      dataset already has several labels for a video. Any other list stops the run with the check ambiguous-list, and is
      read as TSN if that is allowed. `list_format` also applies to a list in `labels`.

    Optical flow:
    - The first pair of flow images belongs to the first frame.
    - A grey JPEG is stored byte for byte, a lossless image as a PNG, and any other or scaled one as a JPEG of quality
      95.
    """

    implementation = "shardsmith.sources.frames.kind:FramesKind"
    example = "jpegs/ -o out --list train=trainlist01.txt --list test=testlist01.txt --classes classInd.txt"
    path_options = (*SampleSource.path_options, "lists")
    shared_options = (*SampleSource.shared_options, "flow", "pixels")

    kind: Literal["frames"] = "frames"

    lists: Annotated[Paths, Flag("SPLIT=FILE", name="--list", repeats=True)] = ()
    """Convert only the videos in this UCF101, TSN, NTU, HMDB51 or Kinetics list, and put them in that split."""

    list_format: Annotated[Literal["tsn", "labels"] | None, Flag("tsn|labels")] = None
    """Whether list lines are `name n_frames label...` (tsn) or `name label...`. By default this is detected."""

    short_side: Annotated[Annotated[int, Field(ge=8, le=1 << 14)] | None, Flag("N")] = None
    """Scale larger frames down so that their shorter side has this many pixels. By default they keep their size."""

    pixels: Annotated[Literal["raw"] | None, Flag("raw")] = None
    """Store frames decoded, after --short-side. They are read several times faster, and take more disk."""

    fps: Annotated[Annotated[float, Field(gt=0, le=1000)] | None, Flag("RATE")] = None
    """How many frames to take from each second of a video file. By default all frames are taken."""

    images: Annotated[str | None, Flag("GLOB")] = None
    """Which files in a folder are its frames, such as 'img_*'. By default all images except optical flow."""

    flow: Annotated[bool, Flag()] = False
    """Also store the optical flow images of each folder, such as flow_x_1.jpg and flow_y_1.jpg, as the feature flow."""

    @property
    def has_lists(self) -> bool:
        return bool(self.labels or self.lists)

    @pydantic.model_validator(mode="after")
    def _flow_is_not_extracted(self) -> Self:
        if self.flow and "flow" in self.extract:
            raise OptionError("extract", '"flow" is the feature that holds the optical flow. Choose another name.')
        return self
