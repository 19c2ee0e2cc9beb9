"""The kernels for delimited text, JSON Lines and cells, on buffers that end at an unreadable page.

Reading or writing past such a buffer kills the process. Each result must also equal that on a roomy buffer.
"""

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from records.test_examples import before_a_guard_page
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import cells, tokenizer
from shardsmith.transforms import fingerprint

ROWS = st.lists(
    st.sampled_from([b",", b"::", b":", b'"', b'""', b"\\", b'\\"', b" ", b"\r", b"\n", b"\r\n", b"a", b"x" * 61]),
    max_size=20,
).map(b"".join)
WHOLE_CELLS = [
    "12345678",
    "-1,234.5e-10",
    "\u22121\u202f234\u00a0567.25",
    "0.1234567890123456789012",
    "-Infinity",
    " (null) ",
    "2024-03-31T14:05:09.250000+02:00",
    "September 30, 2024 2:05 PM",
    "31.03.2024 14:05 UTC",
]


def guarded_table(*shape):
    return before_a_guard_page(bytes(4 * int(np.prod(shape)))).view(np.int32).reshape(shape)


def tokenized(data, end, syntax, width):
    rows, starts, sizes = guarded_table(tokenizer.FILLED + 1, 3), guarded_table(3, width), guarded_table(3, width)
    found = tokenizer.tokenize(data, 0, end, end, np.array(syntax), rows, starts, sizes)
    skimmed = [tokenizer.skim(data, 0, end, syntax[tokenizer.QUOTE], mark) for mark in (tokenizer.NO_BYTE, ord(","))]
    return found, skimmed, rows.tolist(), starts.tolist(), sizes.tolist()


@settings(max_examples=400)
@given(ROWS, st.sampled_from([b",", b"::", b" ", b"\n"]), st.tuples(*[st.booleans()] * 4), st.integers(0, 3))
def test_the_tokenizer_stays_within_its_buffers(text, delimiter, switches, width):
    quotes, trim, escapes, is_final = switches
    quote = ord('"') if quotes else tokenizer.NO_BYTE
    trim = trim or delimiter == b" "
    syntax = [int.from_bytes(delimiter, "little"), len(delimiter), quote, int(trim), int(escapes), int(is_final)]
    # Without quotes it needs only its padding. With them, it also needs room for the cells that it unescapes.
    padded = text + b"\n" * (128 + len(text) + 64 if quotes else 65)
    roomy = np.frombuffer(bytearray(padded + b'"' * 4096), np.uint8)[: len(padded)]
    assert tokenized(before_a_guard_page(padded), len(text), syntax, width) == tokenized(
        roomy, len(text), syntax, width
    )


def classified(data, size, decimal):
    found = cells.classify(Spans(data, *np.array([[0], [size]], np.int32)), Spelling(decimal=decimal))
    return found.codes.tolist(), found.values.tolist()


def test_numbers_and_dates_that_are_cut_off_anywhere():
    for whole in map(str.encode, WHOLE_CELLS):
        for cell in (whole[start:end] for end in range(1, len(whole) + 1) for start in range(end)):
            for decimal in ".,":
                roomy = np.frombuffer(cell + b"9" * 64, np.uint8)
                assert classified(before_a_guard_page(cell), len(cell), decimal) == classified(
                    roomy, len(cell), decimal
                )


def test_fingerprints_of_every_length():
    for size in range(1, 200):
        text, bounds = bytes(range(size)), pa.py_buffer(np.array([0, size], np.int32))
        guarded = pa.Array.from_buffers(pa.binary(), 1, [None, bounds, pa.py_buffer(before_a_guard_page(text))])
        assert fingerprint.buckets(guarded, 1 << 40) == fingerprint.buckets(pa.array([text]), 1 << 40)
