"""Finds the samples that names, such as those in a label list, mean.

A name fits a sample if it is the end of the sample's path, with or without the file extension. It also fits if it ends
in the sample's whole `source`, as a path from another machine does. The fit with the most folders wins.
"""

import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from shardsmith.discovery import split_names
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import normal, shown

_HASH = re.compile(r"[0-9a-fA-F]{32,}")
# Any other part after a dot may belong to the name, as in com.shop.pro. `1.0` is how pandas writes the id 1.
_EXTENSIONS = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif", "heic", "heif", "jp2", "jxl"),
    *("ppm", "pgm", "pbm", "pnm", "dcm", "nii", "avi", "mp4", "m4v", "mov", "mkv", "webm", "mpg", "mpeg", "flv", "wmv"),
    *("ogv", "3gp", "mts", "wav", "apk", "dex", "jar", "smali", "out", "opseq", "bin", "dat", "txt", "md", "pdf"),
    *("csv", "tsv", "json", "xml", "npy", "npz", "zip", "gz", "bz2", "xz", "zst", "0"),
}


class NameFit(NamedTuple):
    paths: list[str]  # of the samples that fit equally well
    agreement: int  # 2 for their very path, 1 if a folder above their `source` agrees too, and else 0
    is_whole: bool  # whether all folders in the name agree
    is_respelt: bool  # whether the name had to be changed, as by dropping its extension


class SampleNames:
    """An index of samples by the ends of their paths."""

    def __init__(self, sources: Mapping[str, str], loose: Callable[[str], str] | None = None) -> None:
        """`sources` has the path of each sample, with the part of it that is below the source's folder.

        With `loose`, a name also fits a sample in any other folder, and if `loose` spells both alike.
        """
        self.sources, self._is_loose = sources, bool(loose)
        endings = Counter(os.path.splitext(path)[1][1:].lower() for path in sources)
        usual = {each for each, count in endings.items() if 2 * count > len(sources) and not each.isdigit()}
        stem = functools.partial(_stem, extensions=_EXTENSIONS | (usual - {""}))
        last = loose or (lambda name: _as_number(stem(name)) or name)
        self._spellings = (str, str), (str, stem), (stem, str), (stem, stem), (last, last)  # of a name and a path
        self._index = functools.cache(self._new_index)
        # The folders further up are the same for all samples.
        shared = os.path.commonprefix(list(sources)).count("/")  # noqa: RUF071
        depths = (max(path.count("/") - shared, source.count("/")) for path, source in sources.items())
        self._max_depth = max(depths, default=0) + 2

    def find(self, name: str) -> NameFit | None:
        if name in self.sources:
            return NameFit([name], 2, is_whole=True, is_respelt=False)
        name = _composed(name)
        parts = normal(name.replace("\\", "/")).split("/") if "/" in name or "\\" in name else [name]
        for depth in range(min(len(parts), self._max_depth), 0, -1):
            end, is_whole = "/".join(parts[-depth:]), depth == len(parts)
            for respell_name, respell_path in self._spellings:
                if not (paths := self._index(depth, respell_path).get(respell_name(end))):
                    continue
                covered = [path for path in paths if self.sources[path].count("/") < depth]
                if is_whole or (self._is_loose and not _stem(end).isdigit()):  # a mere number repeats in every folder
                    paths = covered or paths
                else:
                    paths = [path for path in covered if not _are_other_splits(parts, path.split("/"), depth)]
                if paths:
                    agreement = int(depth > self.sources[paths[0]].count("/") + 1)
                    return NameFit(paths, agreement, is_whole or self._is_loose, respell_name is not str)
        return None

    def join(self, names: Sequence[str], place: Callable[[int], str]) -> dict[int, str]:
        """Takes all names of one list. Returns, by row, the path of the sample that each means, if there is one."""
        fits = {row: fit for row, name in enumerate(names) if (fit := self.find(name))}
        # If train/2.jpg fits with its folder, then test/1.jpg is not the sample 1.jpg in that folder.
        best = max((fit.agreement for fit in fits.values()), default=0)
        fits = {row: fit for row, fit in fits.items() if fit.is_whole or fit.agreement == best}
        # a.png is not a.jpg, if that is listed too.
        exact = {fit.paths[0] for fit in fits.values() if not fit.is_respelt}
        fits = {row: fit for row, fit in fits.items() if not (fit.is_respelt and exact.issuperset(fit.paths))}
        for row, fit in fits.items():
            if len(fit.paths) > 1:
                raise DataError(
                    f"{place(row)}: {wording.quote(names[row], 200)} could be {shown(fit.paths[0])} or "
                    f"{shown(fit.paths[1])}. Write it with its folder."
                )
        return {row: fit.paths[0] for row, fit in fits.items()}

    def _new_index(self, depth: int, respell: Callable[[str], str]) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self.sources:
            index.setdefault(respell("/".join(_composed(path).split("/")[-depth:])), []).append(path)
        return index


def _composed(name: str) -> str:
    """macOS writes an accent in a file name as a character of its own."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def _stem(name: str, extensions: Container[str] = _EXTENSIONS) -> str:
    stem, _, extension = name.rpartition(".")
    return stem if stem and extension.lower() in extensions else name


def _as_number(stem: str) -> str | None:
    """A spreadsheet has 139 for the file 000139.jpg, and a hash can be written in either case."""
    folder, slash, base = stem.rpartition("/")
    if _HASH.fullmatch(base):
        return folder + slash + base.lower()
    return folder + slash + (base.lstrip("0") or "0") if base.isdigit() else None


def _are_other_splits(one: Sequence[str], other: Sequence[str], depth: int) -> bool:
    """Whether the folders above the parts that two paths share are named like different splits."""
    first, second = (split_names.read(parts[-depth - 1 :][0]) for parts in (one, other))
    return bool(first and second and first.split[:3] != second.split[:3])  # val, valid and validation are the same
