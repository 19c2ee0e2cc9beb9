"""Reads the datasets of an HDF5 file as arrays, with h5py. No other file is ever opened on its behalf."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.tables import npy


class Hdf5Array:
    """One dataset. It has the members of `NpyArray` that a source of arrays needs."""

    def __init__(self, h5py: Any, file: Any, path: str, name: str) -> None:
        if problem := _problem(h5py, file, name):
            raise DataError(
                f"{shown(path)}: the array {wording.quote(name)} {problem}, or leave it out with --exclude."
            )
        dataset = file[name]
        is_text = getattr(h5py.check_string_dtype(dataset.dtype), "encoding", None) == "utf-8"
        self.shape: tuple[int, ...] = (*(dataset.shape or ()), *dataset.dtype.shape)
        self.dtype: np.dtype[Any] = np.dtype(object) if is_text else dataset.dtype.base
        self._rows = dataset.asstr() if is_text else dataset
        # Each read decompresses all chunks that it touches.
        self.rows_together = 4 * dataset.chunks[0] if dataset.chunks and not self.dtype.hasobject else 0

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return np.asarray(self._rows[rows])

    def rows(self, first: int, count: int) -> NDArray[Any]:
        return self[first : first + count]


def _problem(h5py: Any, file: Any, name: str) -> str | None:
    """Returns why a dataset's values cannot be taken as they are, and what to do."""
    if isinstance(file.get(name, getlink=True), h5py.ExternalLink) or file[name].is_virtual or file[name].external:
        return "keeps its values in other files. Convert those"
    if file[name].shape and len(file[name]) and not file[name].id.get_storage_size():
        return f"has the shape {file[name].shape}, but no value was ever written to it. Write it again"
    if {"scale_factor", "add_offset"} & file[name].attrs.keys():
        return "has a NetCDF scale or offset. Read the file with xarray"
    if "pandas_type" in file[name].parent.attrs:
        return "is part of a pandas HDFStore. Pass the result of pandas.read_hdf to shardsmith.Table"
    return None


@contextlib.contextmanager
def archive(path: str) -> Iterator[dict[str, Callable[[], Hdf5Array]]]:
    """Gives a function that opens each dataset, by its path in the file. A soft link is only a second name for one."""
    h5py, links = extras.library("hdf5", f"{shown(path)} is an HDF5 file, which"), dict[str, Any]()
    try:
        with filesystems.open(path) as raw, h5py.File(raw, "r") as file:
            file.visititems_links(links.__setitem__)
            external = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
            own = [name for name, link in links.items() if isinstance(link, h5py.HardLink)]
            names = [name for name in own if isinstance(file[name], h5py.Dataset)] + external
            npy.check_count(path, len(names))
            yield {name: functools.partial(Hdf5Array, h5py, file, path, name) for name in names}
    except (OSError, RuntimeError, KeyError, UnicodeError) as error:  # h5py maps HDF5's errors to the first three
        raise DataError(
            f"{shown(path)} cannot be read as HDF5 ({wording.printable(str(error))}). Copy or write it again. If it "
            "needs a compression plugin, name the plugin's folder in HDF5_PLUGIN_PATH."
        ) from None
