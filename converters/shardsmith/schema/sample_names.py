"""Joins names, such as those in a label list, to the samples that they mean.

A name fits a sample if it is the end of the sample's path, with or without the file extension. It also fits if it ends
in the sample's whole `source`, as a path from another machine does. The fit with the most folders wins.
"""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.discovery import split_names
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.schema.columns.joins import KeyIndex

Respell = Callable[[str], str]

_IRREGULAR_PATH = re.compile(r"\\|//|\./|/$", re.MULTILINE)


@dataclass(frozen=True)
class NameMatches:
    """How each of some names fits the samples."""

    samples: NDArray[np.int64]  # the one that fits best, or -1
    rivals: NDArray[np.int64]  # another that fits as well, or -1
    depths: NDArray[np.int64]  # how many parts at the end of the name were compared
    is_whole: arrays.Mask  # whether those are all of its parts
    is_respelt: arrays.Mask  # whether the name had to be changed, as by dropping its extension


class SampleNames:
    """An index of samples by the ends of their paths."""

    def __init__(self, sources: Mapping[str, str], loose: Respell | None = None) -> None:
        """`sources` has the path of each sample, with the part of it that is below the source's folder.

        With `loose`, a name also fits a sample in any other folder, and if `loose` spells both alike.
        """
        self.paths, self.sources, self._loose = list(sources), list(sources.values()), loose
        self._composed = _composed(self.paths)
        self._depths = _depths(self.sources)
        self._top = os.path.commonprefix(self._composed).split("/")[:-1]  # noqa: RUF071
        self._most_below_top = int(_depths(self.paths).max(initial=0)) - len(self._top)
        self._index = functools.cache(self._new_index)

    def join(
        self, names: Sequence[str], place: Callable[[int], str], folders: Callable[[int], Sequence[str]]
    ) -> list[str | None]:
        """Returns the path of the sample that each name means. All names must come from one list.

        `place` says where a name is written. `folders` gives those that it may be relative to, if it fits several.
        """
        names = _regular(names)
        found = self.find(names)
        if len(unclear := np.flatnonzero(found.rivals >= 0).tolist()):
            owners = [(row, folder) for row in unclear for folder in folders(row)]
            again = self.find([f"{folder}/{names[row]}" for row, folder in owners])
            for place_again in np.flatnonzero(again.is_whole & (again.rivals < 0))[::-1].tolist():
                row = owners[place_again][0]
                found.samples[row], found.rivals[row] = again.samples[place_again], -1
        samples = np.where(self._is_credible(names, found), found.samples, -1)
        for row in np.flatnonzero((samples >= 0) & (found.rivals >= 0))[:1].tolist():
            first, second = (shown(self.paths[each[row]]) for each in (samples, found.rivals))
            raise DataError(
                f"{place(row)}: {wording.quote(names[row], 200)} could be {first} or {second}. "
                "Write it with its folder."
            )
        choices = [*self.paths, None]
        return [choices[sample] for sample in samples.tolist()]

    def find(self, names: Sequence[str]) -> NameMatches:
        """Looks up each name by itself."""
        names = _regular(names)
        own_depths, (samples, rivals, depths) = _depths(names), np.full((3, len(names)), -1)
        is_respelt = np.zeros(len(names), np.bool_)
        for depth in range(min(own_depths.max(initial=0), len(self._top) + self._most_below_top), 0, -1):
            rows = np.flatnonzero((samples < 0) & (own_depths >= depth))
            if depth > self._most_below_top:  # this spares an index of all samples for each folder of a foreign path
                shared = "/".join(self._top[self._most_below_top - depth :]) + "/"
                rows = rows[np.array([shared in names[row] for row in rows.tolist()], np.bool_)]
            ends = _ends([names[row] for row in rows.tolist()], depth)
            for respell_name, respell_path in self._spellings():
                if not len(rows):
                    break
                index, firsts, seconds = self._index(depth, respell_path)
                numbers = index.find([arrays.from_strings([*map(respell_name, ends)])])
                fits = numbers >= 0
                if not self._loose:
                    fits &= (own_depths[rows] == depth) | (self._depths[firsts[numbers]] <= depth)
                done, numbers = rows[fits], numbers[fits]
                samples[done], rivals[done], depths[done] = firsts[numbers], seconds[numbers], depth
                is_respelt[done] = respell_name is not str
                rows, ends = rows[~fits], [ends[i] for i in np.flatnonzero(~fits).tolist()]
        return NameMatches(samples, rivals, depths, depths == own_depths, is_respelt)

    def _spellings(self) -> Iterator[tuple[Respell, Respell]]:
        """Yields how to write a name and a path before they are compared, the most exact way first."""
        for respell_name in (str, _without_extension):
            for respell_path in (str, _without_extension):
                yield respell_name, respell_path
        if self._has_padded_numbers:
            yield _without_zeros, _without_zeros
        if self._loose:
            yield self._loose, self._loose

    @functools.cached_property
    def _has_padded_numbers(self) -> bool:
        return bool(re.search(r"(?m)^(.*/)?0[0-9]+(\.\w+)?$", "\n".join(each for each in self.sources if "0" in each)))

    def _new_index(self, depth: int, respell: Respell) -> tuple[KeyIndex, NDArray[np.int64], NDArray[np.int64]]:
        """Indexes the last parts of the paths. Returns also the best sample for each key, and an equal one or -1."""
        index = KeyIndex([arrays.from_strings([*map(respell, _ends(self._composed, depth))])])
        is_deeper = self._depths > depth  # `1.jpg` means the sample of that name, and not `cats/1.jpg`
        order = np.lexsort((is_deeper, index.numbers))
        starts = np.flatnonzero(np.diff(index.numbers[order], prepend=-1))
        firsts, following = order[starts], order[np.minimum(starts + 1, len(order) - 1)]
        is_tied = (np.diff(starts, append=len(order)) > 1) & (is_deeper[firsts] == is_deeper[following])
        return index, firsts, np.where(is_tied, following, -1)

    def _is_credible(self, names: Sequence[str], found: NameMatches) -> arrays.Mask:
        """Rules out the names that fit a sample only in part, and seem to mean a file that is not among the samples."""
        is_credible = found.samples >= 0
        if not is_credible.any():
            return is_credible
        partial = np.flatnonzero(is_credible & ~found.is_whole)
        if self._loose:  # a name that is only a number repeats in every folder
            for row in partial[found.depths[partial] < self._depths[found.samples[partial]]].tolist():
                is_credible[row] = not _without_extension(names[row].rpartition("/")[2]).isdigit()
            return is_credible
        # If train/2.jpg fits with its folder, then test/1.jpg is not the sample 1.jpg in that folder.
        surplus = found.depths - self._depths[found.samples]
        is_credible[partial] = surplus[partial] == surplus[is_credible].max()
        if split_names.may_name_splits([names[row] for row in partial.tolist()], 0, with_train=True):
            for row in np.flatnonzero(is_credible & ~found.is_whole).tolist():
                both = names[row], self.paths[found.samples[row]]
                listed, own = (_split_above(path, int(found.depths[row])) for path in both)
                is_credible[row] = not (listed and own and listed != own)
        # a.png does not mean a.jpg where that has a row of its own.
        exact = found.samples[is_credible & ~found.is_respelt]
        return is_credible & ~(found.is_respelt & np.isin(found.samples, exact))


def _composed(texts: Sequence[str]) -> Sequence[str]:
    """macOS writes an accent in a file name as a character of its own."""
    return texts if "".join(texts).isascii() else [unicodedata.normalize("NFC", text) for text in texts]


def _regular(names: Sequence[str]) -> Sequence[str]:
    """Writes names as the paths of samples are written."""
    whole = "\n".join(names)
    if "\\" in whole or ("/" in whole and _IRREGULAR_PATH.search(whole)):
        names = [name and paths.normal(name.replace("\\", "/")) for name in names]
    return _composed(names)


def _depths(names: Sequence[str]) -> NDArray[np.int64]:
    return np.array([name.count("/") + 1 for name in names], np.int64)


def _ends(names: Sequence[str], depth: int) -> list[str]:
    if depth == 1:
        return [name.rpartition("/")[2] for name in names]
    return ["/".join(name.split("/")[-depth:]) for name in names]


def _without_extension(name: str) -> str:
    """`1.5` has no extension, but `1.0` is how pandas writes the id 1 in a column with gaps."""
    stem, _, extension = name.rpartition(".")
    return stem if stem and extension.isalnum() and (extension == "0" or not extension.isdigit()) else name


def _without_zeros(name: str) -> str:
    """A spreadsheet, or a column of integers, has 139 for the file 000139.jpg."""
    folder, slash, base = _without_extension(name).rpartition("/")
    return folder + slash + (base.lstrip("0") or "0") if base.isdigit() else name


def _split_above(path: str, depth: int) -> str | None:
    """Returns the split that the folder above the last parts of a path is named like."""
    name = split_names.read(path.split("/")[-depth - 1 :][0])
    return name.split[:3] if name else None  # val, valid and validation are the same
