"""The options of the sources in which one file or one folder is one record."""

import re
from typing import Annotated, ClassVar, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from shardsmith.messages import wording
from shardsmith.options.encodings import Encoding
from shardsmith.options.model import Flag, as_named
from shardsmith.options.source import Paths, Source


def _patterns(patterns: dict[str, str]) -> dict[str, str]:
    for name, pattern in patterns.items():
        if not re.fullmatch(r"[A-Za-z]\w*", name) or name in ("source", "tokens", "frames"):
            raise ValueError(f"{wording.quote(name)} cannot name a feature. Choose another word.")
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"{wording.quote(pattern)} is not a valid regular expression: {error}.") from None
        if groups > 1:
            raise ValueError(f"{wording.quote(pattern)} has {groups} groups. Write all but one as (?:...).")
    return patterns


class SampleSource(Source):
    """The options that say how samples get their labels and extracted features."""

    path_options: ClassVar[tuple[str, ...]] = ("paths", "labels", "classes")
    shared_options: ClassVar[tuple[str, ...]] = ("label", "classes", "extract")

    label: Annotated[str | None, Flag("FEATURE")] = None
    """The extracted feature to predict. By default the label is the class folder, or comes from a list."""

    extract: Annotated[
        dict[str, str], BeforeValidator(as_named), AfterValidator(_patterns), Flag("NAME=REGEX", repeats=True)
    ] = Field(default_factory=dict)
    """Add the feature NAME, for --label or --split-by. It is the last match in each path, or the match's group."""

    labels: Annotated[Paths, Flag("FILE", repeats=True)] = ()
    """A file with a sample's name and one or more labels on each line, to use instead of class folders."""

    classes: Annotated[Paths, Field(max_length=1), Flag("FILE")] = ()
    """A file with one class name on each line. Their order gives the class ids."""

    encoding: Encoding = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16. GLOB=CODEC sets it for some files only."""

    @pydantic.model_validator(mode="after")
    def _label_is_extracted(self) -> Self:
        if self.label not in (None, "label", *self.extract):
            raise ValueError(f"label: {wording.quote(self.label)} is not extracted. Add --extract NAME=REGEX for it.")
        if self.labels and (self.label or "label") in self.extract:
            raise ValueError("labels: the label is also extracted from the path. Keep one of the two.")
        return self
