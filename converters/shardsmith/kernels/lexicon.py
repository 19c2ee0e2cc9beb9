"""A hash table of byte strings, which numbers them in the order that they were added."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.hashing import hash_bytes, last_word, mix
from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutBytes, OutInt32s, OutInts, inline, kernel
from shardsmith.kernels.machine import load64, move, opaque, prefetch, trailing_zeros, widen
from shardsmith.kernels.spans import Spans

_AHEAD, _STEP = 16, 256


class Lexicon:
    """Its three arrays are all its state, so they can be saved, and mapped by other processes."""

    def __init__(self, slots: NDArray[np.int32], bounds: NDArray[np.int32], heap: NDArray[np.uint8], size: int) -> None:
        self.slots, self.bounds, self.heap, self._size = slots, bounds, heap, size

    @classmethod
    def empty(cls) -> Self:
        return cls(np.full(16, -1, np.int32), np.zeros(9, np.int32), np.empty(0, np.uint8), 0)

    @classmethod
    def of(cls, words: pa.Array) -> Self:
        """Makes one that numbers distinct `words` as they stand, and shares their memory."""
        bounds, heap = arrays.offsets(words), arrays.heap(words)
        return cls(_slots(len(words), bounds, heap, len(words)), bounds, heap, len(words))

    def __len__(self) -> int:
        return self._size

    def words(self) -> pa.Array:
        return arrays.from_heap(pa.string(), self.bounds[: self._size + 1], self.heap)

    def find(self, words: Spans) -> NDArray[np.int64]:
        """Returns the number of each word, or -1."""
        numbers = hashes(words)
        _find(self.slots, self.bounds, self.heap, words.data, words.starts, words.sizes, numbers)
        return numbers

    def add(self, words: Spans) -> NDArray[np.int64]:
        """Returns the number of each word. Those that are new get the next numbers."""
        most, used = self._size + len(words), int(self.bounds[self._size])
        if (room := used + int(words.sizes.sum())) >= 1 << 31:
            raise OverflowError("the distinct values take more than 2 GiB")
        self.heap, self.bounds = _grown(self.heap, used, room), _grown(self.bounds, self._size + 1, most + 1)
        if 3 * most > 2 * len(self.slots):
            self.slots = _slots(most, self.bounds, self.heap, self._size)
        numbers = hashes(words)
        tables = self.slots, self.bounds, self.heap
        self._size = _add(*tables, self._size, words.data, words.starts, words.sizes, numbers)
        return numbers


def hashes(words: Spans) -> NDArray[np.int64]:
    found = np.empty(len(words), np.int64)
    _hash(words.data, words.starts, words.sizes, np.empty(_STEP, np.int64), found)
    return found


def _grown(array: NDArray[Any], used: int, size: int) -> NDArray[Any]:
    if len(array) >= size:
        return array
    grown = np.empty(2 * size, array.dtype)  # pages that are never touched cost nothing
    grown[:used] = array[:used]
    return grown


def _slots(room: int, bounds: NDArray[np.int32], heap: NDArray[np.uint8], size: int) -> NDArray[np.int32]:
    """A small table is kept sparse, because each collision is a mispredicted branch."""
    slots = np.full(1 << max(room * 3 // 2, min(16 * room, 1 << 16), 1 << 10).bit_length(), -1, np.int32)
    _place(slots, bounds[: size + 1], heap)
    return slots


@inline
def _are_equal(data: Bytes, at: int, heap: Bytes, start: int, size: int) -> bool:
    if size <= 16 and at + 16 <= len(data) and start + 16 <= len(heap):  # the length of a word then causes no branch
        same = trailing_zeros(load64(data, at) ^ load64(heap, start))
        return (
            same + (trailing_zeros(load64(data, at + 8) ^ load64(heap, start + 8)) & opaque(-(same >> 6))) >= 8 * size
        )
    done = 0
    while size - done > 8 and load64(data, at + done) == load64(heap, start + done):
        done += 8
    return size - done <= 8 and last_word(data, at + done, at + size) == last_word(heap, start + done, start + size)


@inline
def slot_of(slots: Int32s, bounds: Int32s, heap: Bytes, data: Bytes, at: int, size: int, code: int) -> int:
    """Returns the slot that holds the number of the word whose hash is `code`, or the free one that would."""
    slot = code & (len(slots) - 1)
    while slots[slot] >= 0:
        start, end = widen(bounds[slots[slot]]), widen(bounds[slots[slot] + 1])
        if end - start == size and _are_equal(data, at, heap, start, size):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _hash(data: Bytes, starts: Int32s, sizes: Int32s, seconds: OutInts, out: OutInts) -> None:
    """Gives what `hash_bytes` does. Words of up to 16 bytes are gathered first, and then mixed with vectors."""
    for first in range(0, len(out), _STEP):
        own, places, lengths, others = out[first : first + _STEP], starts[first:], sizes[first:], 0
        for k in range(len(own)):
            if lengths[k] <= 16 and places[k] + 16 <= len(data):
                own[k], seconds[k] = load64(data, places[k]), load64(data, places[k] + 8)
            else:
                others += 1
        for k in range(len(own) if others < len(own) else 0):
            size = widen(lengths[k])
            short = mix(size ^ _first_bytes(own[k], size))
            own[k] = mix(short ^ _first_bytes(seconds[k], size - 8)) if size > 8 else short
        for k in range(len(own) if others else 0):
            if lengths[k] > 16 or places[k] + 16 > len(data):
                own[k] = hash_bytes(data, widen(places[k]), widen(places[k]) + lengths[k])


@inline
def _first_bytes(word: int, count: int) -> int:
    return word if count >= 8 else word & ~(-1 << (8 * count & 63))


@inline
def _fetch_ahead(slots: Int32s, codes: Ints, i: int) -> None:
    prefetch(slots, 4 * (codes[min(i + _AHEAD, len(codes) - 1)] & (len(slots) - 1)))


@kernel
def _find(slots: Int32s, bounds: Int32s, heap: Bytes, data: Bytes, starts: Int32s, sizes: Int32s, out: OutInts) -> None:
    """`out` comes with the words' hashes."""
    for i in range(len(out)):
        _fetch_ahead(slots, out, i)
        out[i] = slots[slot_of(slots, bounds, heap, data, widen(starts[i]), widen(sizes[i]), out[i])]


@kernel
def _add(
    slots: OutInt32s,
    bounds: OutInt32s,
    heap: OutBytes,
    count: int,
    data: Bytes,
    starts: Int32s,
    sizes: Int32s,
    out: OutInts,
) -> int:
    for i in range(len(out)):
        _fetch_ahead(slots, out, i)
        slot = slot_of(slots, bounds, heap, data, widen(starts[i]), widen(sizes[i]), out[i])
        if slots[slot] < 0:
            move(heap, bounds[count], data, starts[i], sizes[i])
            slots[slot], bounds[count + 1] = count, bounds[count] + sizes[i]
            count += 1
        out[i] = slots[slot]
    return count


@kernel
def _place(slots: OutInt32s, bounds: Int32s, heap: Bytes) -> None:
    for number in range(len(bounds) - 1):
        slot = hash_bytes(heap, widen(bounds[number]), widen(bounds[number + 1])) & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = number
