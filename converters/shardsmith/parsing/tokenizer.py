"""Kernels that find the rows and cells of delimited text, as RFC 4180 has them.

A line ends in LF, CR LF, CR CR LF or CR. A quote opens a cell only as its first character. A row whose quote
does not close properly is given up at the end of its first line, so it never swallows the rows after it.
With ESCAPES, a quoted cell may also write a quote or a backslash with a backslash before it.

`data[end]` must be a line feed, with 64 readable bytes after it.
"""

from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInt32s, OutInt32Table, inline, kernel, outline
from shardsmith.kernels.machine import (
    bytes_equal,
    count_ones,
    leading_zeros,
    load8,
    load64,
    opaque,
    shift_right,
    store8,
    store32,
    trailing_zeros,
    wrapping_add,
)

MAX_ROW = 64 << 20

# What is noted of each row. CELLS is a count, or one of the two states below. FILLED counts cells' bytes.
START, END, LINE, CELLS, FILLED = range(5)
BAD_QUOTE, _CUT_OFF = -1, -2
# The settings of a scan. DELIMITER holds its bytes, and QUOTE is NO_BYTE where quotes are plain characters.
DELIMITER, DELIMITER_SIZE, QUOTE, TRIM, ESCAPES, FINAL = range(6)
NO_BYTE = -1

_LF, _CR, _SPACE, _QUOTE, _BACKSLASH = 10, 13, 32, 34, 92


@inline
def _marks(data: Bytes, at: int, delimiter: int) -> int:
    return opaque(bytes_equal(data, at, delimiter) | bytes_equal(data, at, _LF) | bytes_equal(data, at, _CR))


@inline
def _is_delimiter(data: Bytes, at: int, settings: Ints) -> bool:
    return load64(data, at) & shift_right(-1, 64 - 8 * settings[DELIMITER_SIZE]) == settings[DELIMITER]  # type: ignore[no-any-return]


@inline
def _after_line_end(data: Bytes, at: int, end: int) -> int:
    if load8(data, at) == _CR:
        if load8(data, at + 1) == _CR and load8(data, at + 2) == _LF and at + 2 < end:
            return at + 3
        if load8(data, at + 1) == _LF:
            return at + 2
    return at + 1


@kernel
def tokenize(
    data: OutBytes,
    at: int,
    until: int,
    end: int,
    settings: Ints,
    rows: OutInt32Table,
    starts: OutInt32Table,
    sizes: OutInt32Table,
) -> tuple[int, int, int]:
    """Reads the rows that start before `until`, while `rows` has room. Returns their count, end and lines.

    `starts` and `sizes` are [row, cell], and cells past their width are only counted. A cell with doubled
    quotes is copied, undoubled, to the part of `data` from `end + 128`.
    """
    delimiter, step = settings[DELIMITER] & 0xFF, settings[DELIMITER_SIZE]
    quote, trim = settings[QUOTE], settings[TRIM]
    width = starts.shape[1]
    count = lines = 0
    spill = end + 128
    while at < until and count < rows.shape[1]:
        first = base = stop = at
        cells = filled = inner_lines = marks = 0
        if step + trim == 1:
            cells, stop = _plain_row(data, at, delimiter, quote, starts[count], sizes[count])
            filled = stop - at - cells + 1 if cells else 0
        is_plain = cells > 0
        if not is_plain:
            marks = _marks(data, base, delimiter)
        while not is_plain:
            if trim:
                while load8(data, at) == _SPACE:
                    at += 1
            start = at
            if load8(data, at) == quote:
                start, size, stop, inner_lines, spill = _quoted(data, first, at, end, settings, inner_lines, spill)
                if size < 0:
                    cells, inner_lines = size, 0
                    break
                base = stop + 1
                marks = _marks(data, min(base, end), delimiter)
            else:
                while True:
                    while marks == 0:
                        base += 64
                        marks = _marks(data, base, delimiter)
                    stop = base + trailing_zeros(marks)
                    marks &= wrapping_add(marks, -1)
                    if step + trim == 1:
                        break
                    if stop >= at and (load8(data, stop) != delimiter or _is_delimiter(data, stop, settings)):
                        break
                size = stop - start
                if trim:
                    while size and load8(data, start + size - 1) == _SPACE:
                        size -= 1
                    if delimiter == _SPACE and size == 0 and cells:  # spaces at the end of the line
                        break
            if cells < width:
                starts[count, cells], sizes[count, cells] = start, size
            cells += 1
            filled += size
            if load8(data, stop) != delimiter or delimiter == _LF:
                break
            at = stop + step
        if cells == _CUT_OFF or (stop + 2 >= end and not settings[FINAL]):
            return count, first, lines
        at = min(_after_line_end(data, stop, end), end)
        rows[START, count], rows[END, count], rows[LINE, count] = first, stop, lines
        rows[CELLS, count], rows[FILLED, count] = cells, filled
        lines += inner_lines + 1
        count += 1
    return count, at, lines


@inline
def _plain_row(
    data: Bytes, at: int, delimiter: int, quote: int, starts: OutInt32s, sizes: OutInt32s
) -> tuple[int, int]:
    """Returns the cells and the end of a row, or no cells if it has a quote or does not fit."""
    cells, base = 0, at
    while True:
        stops = opaque(bytes_equal(data, base, _LF) | bytes_equal(data, base, _CR))
        if quote != NO_BYTE:
            stops |= opaque(bytes_equal(data, base, quote))
        last = stops & ~wrapping_add(stops, -1)  # the lowest bit
        marks = (opaque(bytes_equal(data, base, delimiter)) & wrapping_add(last, -1)) | last
        if cells + count_ones(marks) > len(starts):
            return 0, at
        while marks:
            stop = base + trailing_zeros(marks)
            store32(starts, 4 * cells, at)
            store32(sizes, 4 * cells, stop - at)
            cells, at = cells + 1, stop + 1
            marks &= wrapping_add(marks, -1)
        if stops:
            return (0 if load8(data, at - 1) == quote else cells), at - 1
        base += 64


@outline
def _quoted(
    data: OutBytes, first: int, at: int, end: int, settings: Ints, lines: int, spill: int
) -> tuple[int, int, int, int, int]:
    """Reads the quoted cell at `at`. Returns its start and size, the mark after it, `lines` and `spill`.

    In place of a size comes _CUT_OFF, or BAD_QUOTE with the end of the row's first line as the mark.
    """
    start = close = at + 1
    limit = min(end, first + MAX_ROW)
    escapes = settings[ESCAPES] != 0
    doubled = escapes
    while close < limit:
        marks = _marks(data, close, _QUOTE)
        close += trailing_zeros(marks)
        if marks == 0 or close >= limit:
            continue
        if load8(data, close) != _QUOTE:
            close = _after_line_end(data, close, end)
            lines += 1
        elif escapes and _is_escaped(data, close):
            close += 1
        elif load8(data, close + 1) == _QUOTE:
            doubled = True
            close += 2
        else:
            break
    stop = min(close + 1, end)
    while load8(data, stop) == _SPACE and not _is_delimiter(data, stop, settings):
        stop += 1
    if stop + 8 >= end and not settings[FINAL] and close < first + MAX_ROW:
        return 0, _CUT_OFF, stop, lines, spill
    mark = load8(data, stop)
    if close >= limit or not (mark == _LF or mark == _CR or _is_delimiter(data, stop, settings)):
        while load8(data, first) != _LF and load8(data, first) != _CR:
            first += 1
        return 0, BAD_QUOTE, first, lines, spill
    if not doubled:
        return start, close - start, stop, lines, spill
    if spill + close - start > len(data) - 64:  # rows that were given up have used the room
        return 0, _CUT_OFF, stop, lines, spill
    copy = spill
    while start < close:
        byte, following = load8(data, start), load8(data, start + 1)
        is_pair = byte == _QUOTE or (escapes and byte == _BACKSLASH and (following == _QUOTE or following == byte))
        store8(data, spill, following if is_pair else byte)
        start += 2 if is_pair else 1
        spill += 1
    return copy, spill - copy, stop, lines, spill


@inline
def _is_escaped(data: Bytes, at: int) -> bool:
    """Whether an odd number of backslashes stands before a place in a quoted cell, whose opening quote ends them."""
    before = at - 1
    while load8(data, before) == _BACKSLASH:
        before -= 1
    return (at - before) % 2 == 0


@kernel
def skim(data: Bytes, at: int, until: int, quote: int, delimiter: int) -> tuple[int, int]:
    """Passes whole rows before `until` while their ends are beyond doubt. Returns their end and their lines.

    It passes quotes only if they enclose whole cells between the `delimiter`s, and none if that is NO_BYTE.
    """
    lines = passed = is_open = 0
    for base in range(at, until - 64, 64):
        ends = feeds = bytes_equal(data, base, _LF)
        doubt = bytes_equal(data, base, _CR) & ~bytes_equal(data, base + 1, _LF)
        if quote != NO_BYTE and delimiter == NO_BYTE:
            doubt |= bytes_equal(data, base, quote)
        elif quote != NO_BYTE:
            left = quotes = bytes_equal(data, base, quote)
            inside = -is_open  # from each opening quote up to its closing one
            while left:
                inside ^= ~wrapping_add(left & ~wrapping_add(left, -1), -1)
                left &= wrapping_add(left, -1)
            is_open ^= count_ones(quotes) & 1
            before_quotes = bytes_equal(data, base + 1, quote)
            doubt |= ~inside & before_quotes & ~(quotes | feeds | bytes_equal(data, base, delimiter))
            doubt |= ~inside & quotes & ~(before_quotes | _marks(data, base + 1, delimiter))
            ends &= ~inside
        if doubt or base - at > MAX_ROW // 2:
            break
        passed += count_ones(feeds)
        if ends:
            last = 63 - leading_zeros(ends)
            at, lines = base + last + 1, passed + 1 - count_ones(shift_right(feeds, last))
    return at, lines
