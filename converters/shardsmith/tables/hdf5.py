"""Reads the datasets of an HDF5 file as arrays, with h5py. No other file is ever opened on its behalf."""

import contextlib
import functools
import math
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

_FAILURES = (OSError, RuntimeError, KeyError, TypeError, ValueError)  # h5py maps HDF5's errors to all of these


class Hdf5Array:
    """One dataset. It has the members of `NpyArray` that a source of arrays needs."""

    is_compressed = False  # each chunk is compressed on its own, so reading can start at any row

    def __init__(self, h5py: Any, file: Any, path: str, name: str) -> None:
        self._path, self._name = path, name
        if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
            raise self._error(f"is a link to the file {wording.quote(link.filename, 200)}", "Convert that file")
        self._dataset = dataset = file[name]
        self._check_storage(h5py)
        self.shape: tuple[int, ...] = (*(dataset.shape or ()), *dataset.dtype.shape)
        self.dtype: np.dtype[Any] = dataset.dtype.base
        strings = h5py.check_string_dtype(self.dtype)
        self._rows = dataset.asstr() if strings and strings.encoding == "utf-8" else dataset
        if self._rows is not dataset:
            self.dtype = np.dtype(object)

    def _check_storage(self, h5py: Any) -> None:
        dataset = self._dataset
        if dataset.is_virtual or dataset.external:
            raise self._error("keeps its values in other files", "Convert those, or copy the values into this file")
        if h5py.check_ref_dtype(dataset.dtype):
            raise self._error("holds references to other objects", "Store the values themselves")
        if dataset.size and not dataset.id.get_storage_size():
            raise self._error(f"has the shape {dataset.shape}, but no value was ever written to it", "Write it again")
        if dataset.size == 0 and len(dataset) > npy.MAX_EMPTY_ROWS:
            raise self._error(f"has no data, and more than {npy.MAX_EMPTY_ROWS:,} rows", "Write it again")
        if packing := [name for name in ("scale_factor", "add_offset") if name in dataset.attrs]:
            raise self._error(f"is packed with a NetCDF {packing[0]}", "Read it with xarray, and pass a dict of arrays")
        settings = dataset.id.get_create_plist()
        for number, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(number):
                plugin = wording.quote(name.decode(errors="replace") or number)
                raise self._error(f"needs the HDF5 plugin {plugin}", "Name the plugin's folder in HDF5_PLUGIN_PATH")

    def _error(self, problem: str, fix: str) -> DataError:
        array = wording.quote(self._name)
        return DataError(f"{shown(self._path)}: the array {array} {problem}. {fix}, or leave it out with --exclude.")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        try:
            values: NDArray[Any] = self._rows[rows]
        except _FAILURES as error:
            raise self._error(f"cannot be read ({wording.printable(str(error))})", "Write it again") from None
        return values

    def blocks(self, start: int, stop: int, count: int) -> Iterator[NDArray[Any]]:
        """Yields the rows from `start` to `stop`, `count` at a time.

        A chunk is decompressed again for every read that touches it, so a read takes several chunks' rows if they fit.
        """
        chunk_rows = self._dataset.chunks[0] if self._dataset.chunks and not self.dtype.hasobject else 0
        fitting = npy.SLAB_BYTES // max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)
        slab_rows = max(min(4 * chunk_rows, fitting) // count, 1) * count
        for first in range(start, stop, slab_rows):
            slab = self[first : min(first + slab_rows, stop)]
            yield from (slab[at : at + count] for at in range(0, len(slab), count))

    def verify(self, report: Callable[[int], None]) -> None:
        """HDF5 checks the checksums that a dataset has when it reads the rows."""


@contextlib.contextmanager
def archive(path: str) -> Iterator[dict[str, Callable[[], Hdf5Array]]]:
    """Gives a function that opens each dataset, by its path in the file, such as `train/images`."""
    h5py = extras.library("hdf5", f"{shown(path)} is an HDF5 file, which")
    with contextlib.ExitStack() as stack:
        # h5py reads a local file faster by its name. Many network file systems cannot lock one.
        source = path if filesystems.of(path).is_local else stack.enter_context(filesystems.open(path))
        with _naming_damage(path):
            file = stack.enter_context(h5py.File(source, "r", locking=False))
            names = _array_names(h5py, file, path)

        def open_array(name: str) -> Hdf5Array:
            with _naming_damage(path):
                return Hdf5Array(h5py, file, path, name)

        yield {name: functools.partial(open_array, name) for name in names}


def _array_names(h5py: Any, file: Any, path: str) -> list[str]:
    """A soft link is only a second name for a dataset. A link to another file is listed, so that it can be refused."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    names = []
    for name, link in links.items():
        if isinstance(link, h5py.SoftLink):
            continue
        if isinstance(link, h5py.ExternalLink) or isinstance(found := file[name], h5py.Dataset):
            names.append(name)
        elif "pandas_type" in found.attrs:
            raise DataError(
                f"{shown(path)} is a pandas HDFStore, whose arrays are not its columns. Read it with pandas.read_hdf, "
                "and pass the result to shardsmith.Table."
            )
    npy.check_count(path, len(names))
    return names


@contextlib.contextmanager
def _naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        problem = wording.printable(str(error))
        raise DataError(f"{shown(path)} is not a complete HDF5 file ({problem}). Copy or write it again.") from None
