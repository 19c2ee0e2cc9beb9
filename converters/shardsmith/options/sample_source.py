"""The options of the sources in which one file or one folder is one record."""

import re
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from shardsmith.messages import wording
from shardsmith.options.encodings import Encoding
from shardsmith.options.model import STRING_OR_LIST, Flag, Names, as_named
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


def _as_one_text(value: object) -> object:
    return (
        ",".join(value) if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value) else value
    )


class ListedSource(Source):
    """The options of a source whose files or folders are samples, which label lists can describe."""

    path_options: ClassVar[tuple[str, ...]] = ("paths", "labels", "classes")
    shared_options: ClassVar[tuple[str, ...]] = ("label", "classes")
    syntax_options: ClassVar[tuple[str, ...]] = (*Source.syntax_options, "name_column")

    label: Annotated[
        str | None, BeforeValidator(_as_one_text), STRING_OR_LIST, Flag("NAME", repeats=True, commas=True)
    ] = None
    """The feature or the column of --labels to predict. Several columns of 0 and 1, or a glob, give several labels."""

    labels: Annotated[Paths, Flag("FILE", repeats=True)] = ()
    """A table or list with the names of the samples and their labels. Its other columns become meta features."""

    name_column: Annotated[str | None, Flag("COL")] = None
    """The column of --labels that names the samples. By default it is the only one that does."""

    exclude_columns: Annotated[Names, Flag("COLS", repeats=True, commas=True)] = ()
    """The columns of --labels to leave out, as names or globs separated by commas."""

    classes: Annotated[Paths, Field(max_length=1), Flag("FILE")] = ()
    """A file with one class name on each line, or the same in JSON. Their order gives the class ids."""

    encoding: Encoding = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16. GLOB=CODEC sets it for some files only."""

    @classmethod
    def per_file_options(cls) -> tuple[str, ...]:
        """The column of names may change without --rebuild, because only what the lists say about a sample counts."""
        return (*super().per_file_options(), "name_column")

    @property
    def has_lists(self) -> bool:
        return bool(self.labels)

    @property
    def uses_class_folders(self) -> bool | None:
        """Whether the first folder below it is a sample's class. None is yes if the folders look like classes."""
        return True

    @property
    def excluded_columns(self) -> tuple[str, ...]:
        """The patterns of the columns to leave out of its lists."""
        return self.exclude_columns


class SampleSource(ListedSource):
    """The options of a source whose samples can also get their labels and other features from their paths."""

    shared_options: ClassVar[tuple[str, ...]] = (*ListedSource.shared_options, "extract")

    extract: Annotated[
        dict[str, str], BeforeValidator(as_named), AfterValidator(_patterns), Flag("NAME=REGEX", repeats=True)
    ] = Field(default_factory=dict)
    """Add the feature NAME, for --label or --split-by. It is the last match in each path, or the match's group."""
