"""A hash table of byte strings, which numbers them in the order that they were added."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.hashing import GAMMA, first_bytes, hash_bytes, last_word, mix
from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutBytes, OutInt32s, OutInts, OutIntTable, inline, kernel
from shardsmith.kernels.machine import load64, move, opaque, prefetch, shift_right, trailing_zeros, widen, wrapping_mul
from shardsmith.kernels.spans import Spans

_AHEAD, _STEP = 16, 256
_CACHED_SLOTS = 1 << 15  # the words of a larger table are fetched ahead too
_RECENT_BITS = 14
_TRIAL = 2048  # the first words, which show whether enough of them repeat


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

    def find(self, words: Spans, absent: int = -1) -> NDArray[np.int64]:
        """Returns the number of each word, or `absent`."""
        words, places = _without_repeats(words)
        numbers = hashes(words)
        _find(self.slots, self.bounds, self.heap, words.data, words.starts, words.sizes, absent, numbers)
        return numbers if places is None else numbers.take(places, mode="wrap")

    def add(self, words: Spans) -> NDArray[np.int64]:
        """Returns the number of each word. Those that are new get the next numbers."""
        words, places = _without_repeats(words)
        most, used = self._size + len(words), int(self.bounds[self._size])
        if (room := used + int(words.sizes.sum())) >= 1 << 31:
            raise OverflowError("the distinct values take more than 2 GiB")
        self.heap, self.bounds = _grown(self.heap, used, room), _grown(self.bounds, self._size + 1, most + 1)
        if 3 * most > 2 * len(self.slots):
            self.slots = _slots(most, self.bounds, self.heap, self._size)
        numbers = hashes(words)
        tables = self.slots, self.bounds, self.heap
        self._size = _add(*tables, self._size, words.data, words.starts, words.sizes, numbers)
        return numbers if places is None else numbers.take(places, mode="wrap")


def _without_repeats(words: Spans) -> tuple[Spans, NDArray[np.int64] | None]:
    """Drops most repeats of short words, in a third of the time of looking them up. Also returns each word's place."""
    if len(words) < 2 * _TRIAL:
        return words, None
    recent, scratch = np.zeros((1 << _RECENT_BITS, 3), np.int64), np.empty((3, _STEP), np.int64)
    (starts, sizes), places = arrays.pooled((2, len(words)), np.int32), arrays.pooled((len(words),), np.int64)
    count = _drop_repeats(words.data, words.starts, words.sizes, recent, scratch, starts, sizes, places)
    return (Spans(words.data, starts[:count], sizes[:count]), places) if count else (words, None)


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
            short = mix(size ^ first_bytes(own[k], size))
            own[k] = mix(short ^ first_bytes(seconds[k], size - 8)) if size > 8 else short
        for k in range(len(own) if others else 0):
            if lengths[k] > 16 or places[k] + 16 > len(data):
                own[k] = hash_bytes(data, widen(places[k]), widen(places[k]) + lengths[k])


@inline
def _fetch_ahead(slots: Int32s, codes: Ints, i: int) -> None:
    prefetch(slots, 4 * (codes[min(i + _AHEAD, len(codes) - 1)] & (len(slots) - 1)))


@inline
def _first_candidate(slots: Int32s, codes: Ints, i: int) -> int:
    return max(widen(slots[codes[min(i, len(codes) - 1)] & (len(slots) - 1)]), 0)


@kernel
def _drop_repeats(
    data: Bytes,
    starts: Int32s,
    sizes: Int32s,
    recent: OutIntTable,
    scratch: OutIntTable,
    kept_starts: OutInt32s,
    kept_sizes: OutInt32s,
    places: OutInts,
) -> int:
    """Returns how many words it kept, or 0 if it gave up. A row of `recent` has a word and its place among the kept.

    A word of up to 15 bytes is held in two integers, with its size in the last byte. No row matches any other word.
    """
    heads, tails, slots, count = scratch[0], scratch[1], scratch[2], 0
    for first in range(0, len(places), _STEP):
        own, at, lengths = places[first : first + _STEP], starts[first:], sizes[first:]
        for k in range(len(own)):
            if at[k] + 16 <= len(data):
                heads[k], tails[k], slots[k] = load64(data, at[k]), load64(data, at[k] + 8), lengths[k]
            else:
                slots[k] = 16
        for k in range(len(own)):
            size = slots[k]
            head, tail = first_bytes(heads[k], size), first_bytes(tails[k], size - 8) | (size + 1) << 56
            heads[k], tails[k] = head, tail | (15 - size) >> 63
            slots[k] = shift_right(wrapping_mul(head ^ shift_right(head, 31) ^ tail, GAMMA), 64 - _RECENT_BITS)
        for k in range(len(own)):
            slot = recent[np.uint64(slots[k])]
            if opaque((slot[0] ^ heads[k]) | (slot[1] ^ tails[k])):
                slot[0], slot[1], slot[2] = heads[k], max(tails[k], 0), count
                kept_starts[count], kept_sizes[count] = at[k], lengths[k]
                count += 1
            own[k] = slot[2]
        if first + _STEP == _TRIAL and 4 * count > 3 * _TRIAL:
            return 0
    return count


@kernel
def _find(
    slots: Int32s, bounds: Int32s, heap: Bytes, data: Bytes, starts: Int32s, sizes: Int32s, absent: int, out: OutInts
) -> None:
    """`out` comes with the words' hashes."""
    for i in range(len(out)):
        _fetch_ahead(slots, out, i)
        if len(slots) > _CACHED_SLOTS:
            prefetch(bounds, 4 * _first_candidate(slots, out, i + _AHEAD // 2))
            prefetch(heap, bounds[_first_candidate(slots, out, i + _AHEAD // 4)])
        number = slots[slot_of(slots, bounds, heap, data, widen(starts[i]), widen(sizes[i]), out[i])]
        out[i] = absent if number < 0 else number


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
