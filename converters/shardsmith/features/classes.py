"""A label that was text, as its place in the dataset's vocabulary for it, in `int64_list`."""

from typing import Literal

from shardsmith.features.base import Feature
from shardsmith.features.text import Text


class ClassId(Feature):
    """The id of a label's class."""

    type: Literal["class"] = "class"

    has_classes = True
    range_prefix = None

    @property
    def as_read(self) -> Feature:
        return Text(name=self.name)
