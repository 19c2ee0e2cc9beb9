"""The form that rows have in memory, between their block and a batch.

A shuffled batch takes each row from another block. Taking its values from the columns would miss the cache once
for each value, so a block is transposed as it is loaded. A row in memory is some words of bit fields, which are
as narrow as the dataset's statistics allow, and then the bytes of its strings and lists in the order of the keys.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import pool
from shardsmith.records import keys as key_lookup
from shardsmith.records.wire import BYTES, FLOAT, Key

# The fields of a key's row in `RowFormat.columns`. A place is the number of a field's first bit in the row.
KIND, MANY, MISSING_PLACE, MAY_MISS, VALUE_PLACE, LOW, SPAN, ITEM_BYTES, UNIT, LONGEST, IS_TEXT, IS_PAIRED = range(12)
# The fields of a bit field's row in `RowFormat.fields`, and the tables to which it can be gathered.
PLACE, BITS, BASE, TARGET, TARGET_ROW = range(5)
PRESENT, WORDS, HALVES = range(3)
# The byte offsets in a group's row of a `MatrixFormat`. For each of its 8 fields, it has the number of its word, its
# shift, its mask and its base. Then it has the offset of the first word in a row.
WORD_NUMBERS, SHIFTS, MASKS, BASES, FIRST_WORD, GROUP_BYTES = range(0, 384, 64)

MAX_SIZE = (1 << 31) - 1
# What the format allows in one block. Buffers are sized by these, and places in them must stay below MAX_SIZE.
MAX_ROWS, MAX_VARIABLE_BYTES, MAX_BLOCK_BYTES = 1 << 16, 1 << 28, 1 << 30
_WORD = 1 << 64


@dataclass(frozen=True)
class KeyLimits:
    """What the values of a key can be. A block that has any other is damaged."""

    key: Key
    low: int  # of an integer or of a float's bits. If a single value can be missing, the range includes 0.
    high: int
    may_miss: bool
    longest: int  # the items of a list, or else the bytes of a string
    unit: int  # the size of a string is a multiple of this; if it is negative, exactly the opposite of this
    is_text: bool
    is_paired: bool  # whether its lists are as long as those of the key before it
    is_sparse: bool  # whether it is part of sparse rows, whose views take indices of any integer type

    @property
    def item_bytes(self) -> int:
        """The bytes that a number of a list takes in a row."""
        return next(size for size in (2, 4, 8) if self.high - self.low < 1 << 8 * size)

    @property
    def stays_narrow(self) -> bool:
        """Whether the numbers of its lists are delivered in `item_bytes` each."""
        return self.is_sparse and self.low >= 0 and self.high < 1 << 8 * self.item_bytes <= 1 << 32

    @property
    def field_bits(self) -> int:
        """The bits of its number, or of the size of its bytes."""
        if self.key.many:
            return (MAX_SIZE if self.key.kind == BYTES else min(self.longest * self.item_bytes, MAX_SIZE)).bit_length()
        return (self.longest if self.key.kind == BYTES else self.high - self.low).bit_length()


@dataclass(frozen=True)
class MatrixFormat:
    """Where a run of single numbers lies in a row. A group is 8 neighbouring keys, which are gathered together."""

    width: int
    start: int  # the first byte of a row that holds its fields
    value_groups: NDArray[np.int64]  # none for float32 numbers, which lie side by side from `start`
    present_groups: NDArray[np.int64]  # none if no value can be missing

    @classmethod
    def of(cls, key: Key, fields: NDArray[np.int64]) -> Self:
        """`fields` has those of each key's missing bit and of its value in turn."""
        flags, values = fields[0::2], fields[1::2]
        present_groups = _groups(flags if flags[:, BITS].any() else flags[:0])
        start = min(fields[fields[:, BITS] > 0, PLACE].tolist(), default=0) // 8
        return cls(len(values), start, _groups(values[:0] if key.kind == FLOAT else values), present_groups)


class RowFormat:
    """Gives each key a bit for a missing value, and a field for its number or for the size of its bytes."""

    def __init__(self, limits: Sequence[KeyLimits], matrix_widths: Sequence[int] = ()) -> None:
        """The last keys are gathered in runs of `matrix_widths`, so the fields of each run lie in its order."""
        bounds = itertools.accumulate(matrix_widths, initial=len(limits) - sum(matrix_widths))
        runs = [range(*each) for each in itertools.pairwise(bounds)]
        keys = [each.key for each in limits]
        self.limits, self.keys, self.lookup = limits, keys, key_lookup.build(keys)
        self.variable = [i for i, key in enumerate(keys) if key.many or key.kind == BYTES]
        # The rows of HALVES are the sizes of all variable keys, and then the floats.
        floats = [i for i, key in enumerate(keys) if key.kind == FLOAT and not key.many]
        halves = {i: row for row, i in enumerate([*self.variable, *floats])}
        words = {i: row for row, i in enumerate(i for i in range(len(keys)) if i not in halves)}
        self.rows_in = {WORDS: words, HALVES: halves}

        columns, fields = [], []
        for i, each in enumerate(limits):
            low, span = signed(each.low), signed(each.high - each.low)
            checks = each.unit, each.longest, each.is_text, each.is_paired
            columns.append((each.key.kind, each.key.many, 0, each.may_miss, 0, low, span, each.item_bytes, *checks))
            target = (low, WORDS, words[i]) if i in words else (0, HALVES, halves[i])
            fields += [(0, int(each.may_miss), 0, PRESENT, i), (0, each.field_bits, *target)]

        self.columns = np.array(columns, np.int64).reshape(-1, IS_PAIRED + 1)
        table = np.array(fields, np.int64).reshape(-1, TARGET_ROW + 1)
        in_order = [[*(2 * i + 1 for i in run), *(2 * i for i in run)] for run in runs]
        table[:, PLACE], self.words = _placed(table[:, BITS].tolist(), in_order)
        self.columns[:, MISSING_PLACE], self.columns[:, VALUE_PLACE] = table[0::2, PLACE], table[1::2, PLACE]
        # The index counts 8 bytes for an item of a list. This is the most that any takes here.
        self.widest_item = max((8 if keys[i].kind == BYTES else limits[i].item_bytes for i in self.variable), default=0)
        self.matrices = [MatrixFormat.of(keys[run.start], table[2 * run.start : 2 * run.stop]) for run in runs]

        # The other keys are gathered one by one, to this many rows of each table.
        table = table[: 2 * (len(keys) - sum(matrix_widths))]
        self.fields = table[np.argsort(table[:, PLACE], kind="stable")]
        self.heights = np.bincount(table[:, TARGET], minlength=HALVES + 1).tolist()

    def room(self, rows: NDArray[np.int64], variable_bytes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the most that each block takes. Rows of one size are end to end, and other rows need some slack."""
        return rows * 8 * self.words + variable_bytes * self.widest_item // 8 + 64 * bool(self.variable)


def signed(value: int) -> int:
    return (value + _WORD // 2) % _WORD - _WORD // 2


def _groups(fields: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns a row for every 8 fields. They follow one another, so they lie within 8 words."""
    padded = np.pad(fields[:, [PLACE, BITS, BASE]], ((0, -len(fields) % 8), (0, 0)))
    places, bits, bases = padded.T.reshape(3, len(padded) // 8, 8)
    firsts = np.where(bits > 0, places, places.max(axis=1, keepdims=True)).min(axis=1, keepdims=True) >> 6
    masks = np.where(bits == 64, -1, (1 << (bits & 63)) - 1)
    table = pool.empty((len(places), GROUP_BYTES // 8), np.int64)  # which is aligned to the lines of the cache
    table[:, : FIRST_WORD // 8] = np.hstack([np.maximum((places >> 6) - firsts, 0), places & 63, masks, bases])
    table[:, FIRST_WORD // 8 :] = 8 * firsts
    return table


def _placed(widths: list[int], runs: Sequence[Sequence[int]]) -> tuple[list[int], int]:
    """Returns the place of each field and the number of words.

    The fields of each run follow one another from a new word. Of the others, the widest goes first, into the fullest
    word it fits.
    """
    places, words = [0] * len(widths), 0
    by_room: defaultdict[int, list[int]] = defaultdict(list)
    for run in runs:
        room = 0
        for field in filter(widths.__getitem__, run):
            if widths[field] > room:
                by_room[room].append(words - 1)
                words, room = words + 1, 64
            places[field], room = 64 * words - room, room - widths[field]
        by_room[room].append(words - 1)
    for field in sorted(set(range(len(widths))).difference(*runs), key=lambda i: (-widths[i], i)):
        if not (width := widths[field]):
            break
        if not (room := next((room for room in range(width, 64) if by_room[room]), 0)):
            by_room[room := 64].append(words)
            words += 1
        word = by_room[room].pop()
        places[field] = 64 * word + 64 - room
        by_room[room - width].append(word)
    return places, max(words, 1)
