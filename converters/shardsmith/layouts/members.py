"""A compressed shard is many gzip members, so that any range of its records can be read without the rest."""

from collections.abc import Callable

import numpy as np
from isal import igzip_lib
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# At levels 1 and 2, what ISA-L writes now and then depends on where its state lies in memory.
_LEVEL = 3


class MemberCompressor:
    """Compresses a stream. Where members end depends on `begin` alone, not on how the bytes arrive."""

    def __init__(self, put: Callable[[bytes], None]) -> None:
        self._put, self._waiting, self._most = put, bytearray(), 0
        self._blocks: list[list[tuple[int, int]]] = []

    def begin(self, most: int) -> None:
        """Starts a block, whose members each hold up to `most` bytes."""
        self._flush()
        self._most = most
        self._blocks.append([])

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            room = self._most - len(self._waiting)
            self._waiting += rest[:room]
            rest = rest[room:]
            if len(self._waiting) == self._most:
                self._flush()

    def finish(self) -> "Members":
        self._flush()
        plain, packed = np.array([member for block in self._blocks for member in block], np.int32).T
        return Members(np.cumsum([0, *map(len, self._blocks)], dtype=np.int32), plain, packed)

    def _flush(self) -> None:
        if self._waiting:  # TensorFlow takes an empty member for the end of the file
            member = igzip_lib.compress(self._waiting, _LEVEL, igzip_lib.COMP_GZIP)
            self._put(member)
            self._blocks[-1].append((len(self._waiting), len(member)))
            self._waiting.clear()


class DamagedMember(Exception):
    """A gzip member that does not decompress to what was written."""


class Members:
    """The gzip members of one shard, through which ranges of its decompressed bytes are read."""

    def __init__(self, bounds: NDArray[np.int32], plain: NDArray[np.int32], packed: NDArray[np.int32]) -> None:
        """`bounds` delimits each block's members. `plain` and `packed` are their sizes before and after compression."""
        self.bounds, self.plain, self.packed = bounds, plain, packed
        self._edges = [np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]) for sizes in (plain, packed)]

    def read_ranges(
        self,
        fetch: Callable[[Ints, Ints, NDArray[np.uint8], Ints], None],
        offsets: Ints,
        sizes: Ints,
        out: NDArray[np.uint8],
        at: Ints,
    ) -> None:
        """Puts range i of the unpacked shard at `at[i]` in `out`. `fetch` does the same for the file."""
        plain_at, packed_at = self._edges
        firsts, lasts = plain_at.searchsorted(offsets, "right") - 1, plain_at.searchsorted(offsets + sizes)
        wanted: dict[int, list[tuple[int, int, int]]] = {}  # by member, the ranges that reach into it
        for first, last, *wish in zip(*(each.tolist() for each in (firsts, lasts, offsets, sizes, at)), strict=True):
            for member in range(first, last):
                wanted.setdefault(member, []).append(tuple(wish))
        members = np.array(sorted(wanted), np.int64)
        bounds = np.concatenate([[0], np.cumsum(self.packed[members], dtype=np.int64)])
        packed = np.empty(bounds[-1], np.uint8)
        fetch(packed_at[members], np.diff(bounds), packed, bounds[:-1])
        for i, member in enumerate(members.tolist()):
            data, begins = self._unpack(member, packed[bounds[i] : bounds[i + 1]]), int(plain_at[member])
            for offset, size, place in wanted[member]:
                start, stop = max(offset, begins), min(offset + size, begins + len(data))
                out[place + start - offset : place + stop - offset] = data[start - begins : stop - begins]

    def _unpack(self, member: int, packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
        size, inflater = int(self.plain[member]), igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        try:
            data = inflater.decompress(packed.data, size + 1)  # one more, so that it goes on to the member's CRC
        except igzip_lib.IsalError:  # type: ignore[misc]  # its stubs call the class an instance
            data = b""
        if len(data) != size or not inflater.eof:
            raise DamagedMember(f"the gzip member at byte {self._edges[1][member]:,} is not the one that was written")
        return np.frombuffer(data, np.uint8)
