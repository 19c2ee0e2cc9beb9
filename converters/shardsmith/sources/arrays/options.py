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

    Files:
    - A folder is searched at every depth, and `chunk10` follows `chunk2`. To take only some `.npy` files, name them or
      use a glob.
    - Files are read about 8 MB at a time, or 128 MB in Fortran order. Byte order and Fortran order do not change the
      values. Workers share the rows of a large file, unless it is a compressed `.npz`.
    - A file that is cut short, or an `.npz` that fails its checksums, stops the run. An `.npy` file has no checksum.
    - If one file of a chunk changes, the whole chunk is converted again. With `add_columns`, a new chunk can bring a
      new array, unless its first axis is variable. A dict is hashed in every run, and its changed parts are converted.

    HDF5:
    - UTF-8 strings are text, other strings are bytes, and rows of variable length are variable tensors. Attributes and
      soft links are ignored.
    - These stop the run unless they are excluded: external links and storage, virtual datasets, a dataset that was
      never written, one that NetCDF has packed with a `scale_factor` or an `add_offset`, and one whose compression
      plugin is not in `HDF5_PLUGIN_PATH`.
    - In a folder that has NumPy files too, an HDF5 file is read only if it has their arrays.

    Names and types:
    - `_`, `-`, `.` or `/` joins a split to a name. Arrays that are called just `train` and `test` are the feature x. If
      `label` is the whole name of an array, such as `y_train`, no name is changed and none gives a split.
    - `longdouble` is not supported. A variable tensor can be missing only as the label of a split without labels.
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
