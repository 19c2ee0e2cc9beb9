"""The options of a source of images."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from shardsmith.options.errors import OptionError
from shardsmith.options.model import Flag
from shardsmith.options.sample_source import SampleSource


class Images(SampleSource):
    """Image files, labelled by their class folders, by a list or by their names.

    Each file becomes one record with the features `image`, `label` and `source`. Folders named train, val and test
    above the class folders become the splits.
    """

    implementation = "shardsmith.sources.images.kind:ImagesKind"
    example = "photos/ -o out --split train=0.9,val=0.1 --short-side 256"
    shared_options = (*SampleSource.shared_options, "pixels")

    kind: Literal["images"] = "images"

    short_side: Annotated[Annotated[int, Field(ge=8, le=1 << 14)] | None, Flag("N")] = None
    """Scale larger images down so that their shorter side has this many pixels. By default they keep their size."""

    pixels: Annotated[Literal["encoded", "raw"], Flag("encoded|raw")] = "encoded"
    """With raw, store images decoded, after --short-side. They are read several times faster, and take more disk."""

    @pydantic.model_validator(mode="after")
    def _image_is_not_extracted(self) -> Self:
        if "image" in self.extract:
            raise OptionError("extract", '"image" is the feature that holds the pixels. Choose another name.')
        return self
