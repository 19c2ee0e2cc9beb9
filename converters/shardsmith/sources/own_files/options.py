"""The options of a source of files that the user's function reads."""

from typing import ClassVar, Literal, Self

import pydantic
from pydantic import Field

from shardsmith.options.functions import FunctionOption, FunctionVersion
from shardsmith.options.sample_source import ListedSource
from shardsmith.options.source import ColumnSource


class Files(ListedSource, ColumnSource):
    """Files of any format, each of which your function turns into one record or several.

    The function takes a path. It returns a dict of scalars, strings and NumPy arrays, or yields several.
    If it raises an exception, the whole file is rejected with that message.

        shardsmith.Files("clips/**/*.wav", read=read_clip, version="1", label="label")
    """

    implementation = "shardsmith.sources.own_files.kind:FilesKind"
    example = "'clips/**/*.wav' -o out --read audio:read_clip --version 1 --label label"
    shared_options = (*ListedSource.shared_options, "version")
    function_options = ("read", "version")
    changeable_options = ("version",)
    needs: ClassVar[dict[str, str]] = {"classes": "labels"}

    kind: Literal["files"] = "files"

    read: FunctionOption = Field(default=None, exclude=True)
    """The function that takes the path of a file, and returns a dict or yields dicts."""

    version: FunctionVersion = None
    """The version of your function. Change it when the function changes, so that all files are converted again."""

    @property
    def excluded_columns(self) -> tuple[str, ...]:
        return (*self.exclude_columns, *self.exclude)

    @pydantic.model_validator(mode="after")
    def _has_function(self) -> Self:
        if self.read is None:
            raise ValueError('the option "read" is required. It names the function that reads one file.')
        if not self.version:
            raise ValueError('the option "version" is required. Start with "1", and change it when the function does.')
        return self
