"""The kernel that finds the parts of libsvm and libffm lines. `data` must go on for 4 bytes after the last line."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, Int32s, OutInt32Table, OutIntTable, inline, kernel
from shardsmith.kernels.machine import load8, load32, widen
from shardsmith.kernels.spans import Spans

# What is noted of a line: its counts, its qid or -1, the place of a fault or else one of the two states, and the start
# and size of its weight. Without a weight, the size is -1.
LABELS, ENTRIES, QID, FAULT, WEIGHT_START, WEIGHT_SIZE = range(6)
SOUND, BLANK = -1, -2

_QID_WORD = int.from_bytes(b"qid:", "little")
_HASH, _COMMA, _COLON = b"#,:"


@dataclass(frozen=True)
class LibsvmLines:
    """The parts of some lines. Those of a line with a fault are left out."""

    notes: NDArray[np.int64]  # [LABELS..WEIGHT_SIZE, line]
    labels: Spans
    indices: NDArray[np.int64]
    fields: NDArray[np.int64]
    values: Spans


def parse(lines: Spans, has_fields: bool, has_weights: bool) -> LibsvmLines:
    room = int(lines.sizes.sum()) // 2 + len(lines) + 1
    notes = np.empty((WEIGHT_SIZE + 1, len(lines)), np.int64)
    numbers, spans = np.empty((2, room), np.int64), np.empty((4, room), np.int32)
    _parse(lines.data, lines.starts.copy(), lines.sizes, has_fields, has_weights, notes, numbers, spans)
    labels, entries = int(notes[LABELS].sum()), int(notes[ENTRIES].sum())
    indices, fields = numbers[:, :entries]
    return LibsvmLines(
        notes, Spans(lines.data, *spans[:2, :labels]), indices, fields, Spans(lines.data, *spans[2:, :entries])
    )


@inline
def _digits(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Returns a whole number and its end. It is -1 if there is none, or if it is too large."""
    start, value = at, 0
    while at < end and 48 <= load8(data, at) <= 57:
        value = -1 if value < 0 or value > 922337203685477579 else 10 * value + load8(data, at) - 48
        at += 1
    return (value if at > start else -1), at


@kernel
def _parse(
    data: Bytes,
    starts: Int32s,
    sizes: Int32s,
    has_fields: bool,
    has_weights: bool,
    notes: OutIntTable,
    numbers: OutIntTable,
    spans: OutInt32Table,
) -> None:
    """Fills `numbers` with indices and fields, and `spans` with the starts and sizes of labels and then of values."""
    labels = entries = 0
    for row in range(len(starts)):
        at, end = widen(starts[row]), widen(starts[row]) + sizes[row]
        first_label, first_entry, qid, fault = labels, entries, -1, BLANK
        notes[WEIGHT_START, row], notes[WEIGHT_SIZE, row] = 0, -1
        in_labels = after_comma = True
        while at < end and load8(data, at) != _HASH and fault < 0:
            stop, colons = at, 0
            while stop < end and load8(data, stop) > 32 and load8(data, stop) != _HASH:
                colons += int(load8(data, stop) == _COLON)
                stop += 1
            if stop == at:
                fault = at if load8(data, at) == 0 else fault
                at += 1
                continue
            fault = SOUND
            # The labels go on past white space only beside a comma, as in `1, 3`.
            in_labels = in_labels and (after_comma or load8(data, at) == _COMMA)
            in_labels = in_labels and colons <= int(has_weights) and load32(data, at) != _QID_WORD
            if in_labels:
                last = stop
                if colons:
                    last = at
                    while load8(data, last) != _COLON:
                        last += 1
                    notes[WEIGHT_START, row], notes[WEIGHT_SIZE, row] = last + 1, stop - last - 1
                    in_labels = False
                for cut in range(at, last + 1):
                    if cut == last or load8(data, cut) == _COMMA:
                        spans[0, labels], spans[1, labels] = at, cut - at
                        labels, at = labels + int(cut > at), cut + 1
                after_comma = load8(data, stop - 1) == _COMMA
            elif load32(data, at) == _QID_WORD and qid < 0:
                qid, cut = _digits(data, at + 4, stop)
                fault = at if qid < 0 or cut != stop else fault
            else:
                field, cut = _digits(data, at, stop) if has_fields else (0, at - 1)
                is_sound = (
                    colons == 1 + int(has_fields) and 0 <= field <= 1 << 24 and (cut < at or load8(data, cut) == _COLON)
                )
                index, cut = _digits(data, cut + 1, stop)
                if not is_sound or index < 0 or load8(data, cut) != _COLON:
                    fault = at
                numbers[0, entries], numbers[1, entries] = index, field
                spans[2, entries], spans[3, entries] = cut + 1, stop - cut - 1
                entries += 1
            at = stop
        if fault >= 0:
            labels, entries = first_label, first_entry
        notes[LABELS, row], notes[ENTRIES, row] = labels - first_label, entries - first_entry
        notes[QID, row], notes[FAULT, row] = qid, fault
