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

    - The function may be a lambda or a closure. For `module:name`, the module is looked for beside the recipe, in the
      current folder, and on Python's path. The workers of a Dask cluster need it too.
    - A folder stands for all files below it, apart from hidden ones. Use a glob to take only some.
    - A file that gives one record is split by its contents, so its copies stay together. One that gives several, or is
      empty, is split by `source`.
    - The local copy of a file in an object store has a path that ends in the same folders and name.
    - The records of a file wait until the function has ended, beyond 64 MB in a temporary file.
    - Before the first conversion, the function runs on a sample of the files to find the features and the classes. If a
      later file shows that guess to be wrong, it runs on all files a second time. Later runs call it for new files, and
      for the files that share a task with a changed one.
    - `verify --repair` does not have the function. To replace a missing shard, run the conversion again, and add
      `--rebuild` for a damaged one.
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
