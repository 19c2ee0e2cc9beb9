"""A table on disk from ids to texts. One process writes it, and workers look texts up without loading them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.discovery.chunks import PADDING
from shardsmith.kernels import arrays, lexicon, ranges
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.sources.pairs.texts import Part
from shardsmith.store.scratch import Scratch

ABSENT, AMBIGUOUS = -1, -2

_ARRAYS = (("slots", np.int32), ("bounds", np.int32), ("heap", np.uint8), ("offsets", np.int64), ("sizes", np.int32))


@dataclass(frozen=True)
class TextStore:
    """The files of a table from ids to texts: the texts end to end, and then one for each of `_ARRAYS`."""

    scratch: Scratch
    names: tuple[str, ...]

    @classmethod
    def at(cls, scratch: Scratch) -> "TextStore":
        return cls(scratch, tuple(scratch.name() for _ in range(1 + len(_ARRAYS))))

    def write(self, parts: Iterable[Part]) -> None:
        ids, at = Lexicon.empty(), 0
        offsets, sizes, codes = (np.zeros(0, kind) for kind in (np.int64, np.int32, np.int64))
        paths = [self.scratch.folder / name for name in self.names]
        with paths[0].open("wb") as file:
            for names, texts, *_ in parts:
                known, numbers = len(ids), ids.add(names)
                if len(ids) > len(sizes):
                    room = len(ids) * 5 // 4
                    offsets, sizes, codes = (np.pad(array, (0, room - len(array))) for array in (offsets, sizes, codes))
                bounds, data = texts.packed()
                file.write(data[: bounds[-1]].data)
                is_new, hashes = numbers >= known, lexicon.hashes(texts)
                new = numbers[is_new]
                offsets[new] = at + bounds[:-1][is_new].astype(np.int64)
                sizes[new], codes[new] = texts.sizes[is_new], hashes[is_new]
                sizes[numbers[codes[numbers] != hashes]] = AMBIGUOUS
                at += int(bounds[-1])
        count = len(ids)
        found = ids.slots, ids.bounds[: count + 1], ids.heap[: ids.bounds[count]], offsets[:count], sizes[:count]
        for path, array in zip(paths[1:], found, strict=True):
            with path.open("wb") as file:
                file.write(np.asarray(array).data)
                file.write(bytes(8))  # an empty file cannot be mapped
        for path in paths:
            self.scratch.share(path)


class TextLookup:
    """Finds the texts of ids in a `TextStore`, whose arrays it maps into memory."""

    def __init__(self, table: TextStore) -> None:
        self._path, *others = map(table.scratch.find, table.names)
        slots, bounds, heap, self._offsets, self._sizes = (
            np.asarray(np.memmap(path, kind, "r"))[: -8 // np.dtype(kind).itemsize]
            for path, (_, kind) in zip(others, _ARRAYS, strict=True)
        )
        self._ids = Lexicon(slots, bounds, heap, len(self._sizes))

    def __len__(self) -> int:
        return len(self._sizes)

    def example(self) -> str:
        """Returns a phrase that shows the last id. It reveals a file whose lines were split in the wrong place."""
        if not len(self):
            return " (there are none)"
        last = self._ids.heap[self._ids.bounds[-2] : self._ids.bounds[-1]].tobytes()
        return f" (such as {wording.quote(last.decode('utf-8', 'replace'), 30)})"

    def find(self, ids: Spans) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Returns the number of each id, and the size of its text, or ABSENT or AMBIGUOUS."""
        numbers = self._ids.find(ids)
        sizes = np.full(len(numbers), ABSENT, np.int32)
        sizes[numbers >= 0] = self._sizes[numbers[numbers >= 0]]
        return numbers, sizes

    def texts(self, numbers: NDArray[np.int64]) -> Spans:
        """Returns the text of each number. A text that is requested several times is read only once."""
        distinct, places = np.unique(numbers, return_inverse=True)
        sizes = np.maximum(self._sizes[distinct], 0)
        bounds = arrays.bounds_of(sizes)
        data = np.full(bounds[-1] + PADDING, 10, np.uint8)
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            ranges.read(descriptor, self._offsets[distinct], sizes.astype(np.int64), data, bounds[:-1].astype(np.int64))
        finally:
            os.close(descriptor)
        return Spans(data, bounds[:-1], sizes)[places]
