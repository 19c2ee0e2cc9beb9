"""The options of a source of arrays."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from shardsmith.options.errors import UsageError
from shardsmith.options.model import Flag
from shardsmith.options.source import ColumnSource


def _is_paths(value: object) -> bool:
    items = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, str | os.PathLike) for item in items)


class Arrays(ColumnSource):
    """Arrays from .npz files, HDF5 files or folders of .npy files. In Python, also from a dict of arrays.

    Each array is a feature, and its first axis counts the records. Arrays that are named like x_train and x_test
    are the feature x in the splits train and test.

        shardsmith.convert(shardsmith.Arrays("mnist.npz", label="y"), "out")
    """

    implementation = "shardsmith.sources.arrays.kind:ArraysKind"
    example = "mnist.npz -o out --label y"

    kind: Literal["arrays"] = "arrays"

    arrays: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)

    label: Annotated[str | None, Flag("ARRAY")] = None
    """The array to predict. Strings become classes, which get their ids in sorted order."""

    def __init__(self, paths: Any = None, **options: Any) -> None:
        """`paths` is a path, a list of them, a dict from split to paths, or a dict from names to arrays."""
        if "arrays" in options and not isinstance(options["arrays"], Mapping):
            raise UsageError('there is no option "arrays". A dict of arrays takes the place of the paths.')
        if isinstance(paths, Mapping):
            arrays = dict(paths)
            if not all(map(_is_paths, arrays.values())):
                options["arrays"], paths = arrays, ()
        elif any(hasattr(each, "shape") for each in (paths if isinstance(paths, list | tuple) else [paths])):
            raise UsageError('arrays in memory need names. Give them in a dict, as in Arrays({"x": x, "y": y}).')
        super().__init__(paths=paths, **options)

    @property
    def in_memory(self) -> bool:
        return self.arrays is not None
