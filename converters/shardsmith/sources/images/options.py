"""The options of a source of images."""

import os
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from shardsmith.options.errors import OptionError
from shardsmith.options.model import Flag
from shardsmith.options.sample_source import SampleSource
from shardsmith.options.source import Paths


class Images(SampleSource):
    """Image files, labelled by their class folders, by a list or by their names, or with boxes or masks.

    Each file becomes one record with the features `image`, `label` and `source`. Folders named train, val and test
    above the class folders become the splits.

    Images:
    - In a folder, files without the extension of an image are skipped and listed.
    - The size is checked before any pixel is decoded. A large JPEG takes little memory, unless it is progressive or
      must be rotated without `short_side`. Then it takes up to 6 bytes a pixel.
    - The other pages of a TIFF count as previews if they are marked so, or are at most half as wide and high.
    - A TIFF is rejected if it has bands other than colours and alpha, signed bytes, deep values in which zero is white,
      or one of a few planar and big-endian layouts. The message names the layout.
    - The JPEGs that Shardsmith writes have a restart marker after each tile of 16 x 16 pixels. That adds about 5% to
      their size, and lets the reader jump to the tiles of a crop.

    Boxes:
    - Of a folder, the VOC files are read if there are any, or else the COCO files (only `instances*` if there are
      such), or else the YOLO files.
    - A COCO file is streamed, so its polygons take no memory.
    - If no names are found for YOLO's classes, they are called by their numbers.
    """

    implementation = "shardsmith.sources.images.kind:ImagesKind"
    example = "photos/ -o out --split train=0.9,val=0.1 --short-side 256"
    shared_options = (*SampleSource.shared_options, "pixels")
    path_options = (*SampleSource.path_options, "boxes", "masks")
    syntax_options = (*SampleSource.syntax_options, "annotated_on")
    changeable_options = ("annotated_on",)

    kind: Literal["images"] = "images"

    short_side: Annotated[Annotated[int, Field(ge=8, le=1 << 14)] | None, Flag("N")] = None
    """Scale larger images down so that their shorter side has this many pixels. By default they keep their size."""

    pixels: Annotated[Literal["raw"] | None, Flag("raw")] = None
    """Store images decoded, after --short-side. They are read several times faster, and take more disk."""

    boxes: Annotated[Paths, Flag("PATH", repeats=True)] = ()
    """The bounding boxes to predict: a COCO file, a folder of COCO, VOC or YOLO files, or YOLO's data.yaml."""

    masks: Annotated[Paths, Flag("DIR", repeats=True)] = ()
    """The segmentation masks to predict: a folder of PNGs that are named like the images, and hold class ids."""

    annotated_on: Annotated[Literal["upright", "stored"] | None, Flag("upright|stored")] = None
    """Whether boxes and masks were drawn after or before EXIF rotation, for images whose sizes do not show that."""

    @property
    def has_lists(self) -> bool:
        return bool(self.labels or self.boxes or self.masks)

    def side_paths(self) -> list[str]:
        """A YOLO dataset's YAML file stands for its folder."""
        folders = [os.path.dirname(path) or "." for path in self.boxes if path.lower().endswith((".yaml", ".yml"))]
        return [*super().side_paths(), *folders]

    @pydantic.model_validator(mode="after")
    def _image_is_not_extracted(self) -> Self:
        if "image" in self.extract:
            raise OptionError("extract", '"image" is the feature that holds the pixels. Choose another name.')
        return self
