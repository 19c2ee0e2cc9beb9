"""The text kernels read no further than the padding that they ask for, and write no further than their buffers.

Each gets memory that ends at an unreadable page, so one byte too far kills the process. Python gives the right results.
"""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from records.test_examples import before_a_guard_page
from shardsmith.discovery import chunks
from shardsmith.kernels.spans import Spans
from shardsmith.parsing import opcodes, token_ids, words
from shardsmith.sources.pairs import texts
from shardsmith.sources.smali import scanner
from shardsmith.sources.sparse import libsvm_lines


def joined(*parts, most=40):
    return st.lists(st.sampled_from(parts), max_size=most).map(b"".join)


def line_of(text, padding):
    return Spans(before_a_guard_page(text + b"\n" * padding), *np.array([[0], [len(text)]], np.int32))


def room(count):
    return before_a_guard_page(bytes(4 * count)).view(np.int32)


def items(spans):
    return [spans.item(i) for i in range(len(spans))]


@given(
    joined(b"1", b"42", b"9" * 20, b":", b",", b" ", b"qid:", b"q", b"#", b"\0", b".5"), st.booleans(), st.booleans()
)
def test_libsvm_takes_any_line(text, has_fields, has_weights):
    found = libsvm_lines.parse(line_of(text, 4), has_fields, has_weights)
    assert found.notes[libsvm_lines.FAULT, 0] < len(text)
    assert all((spans.starts + spans.sizes <= len(text)).all() for spans in (found.labels, found.values))


NUMBERS = st.sampled_from([b"0", b"-1", b"2.5", b"1e-3"])


@given(
    st.lists(NUMBERS, min_size=1, max_size=3),
    st.sampled_from([b",", b", ", b" , "]),
    st.none() | NUMBERS,
    st.lists(st.tuples(st.integers(0, 2**62), NUMBERS), max_size=5),
)
def test_libsvm_finds_the_parts_of_a_line(labels, comma, weight, entries):
    text = comma.join(labels) + (b":" + weight if weight else b"") + b"".join(b" %d:%s" % entry for entry in entries)
    found = libsvm_lines.parse(line_of(text, 4), False, bool(weight))
    assert (items(found.labels), list(zip(found.indices.tolist(), items(found.values), strict=True))) == (
        labels,
        entries,
    )
    start, size = found.notes[[libsvm_lines.WEIGHT_START, libsvm_lines.WEIGHT_SIZE], 0]
    assert (text[start : start + size] if size >= 0 else None) == weight


@given(
    joined(b"7,", b"1 ", b"256\n", b"1234, ", b"1,2,3,4,5,6,7,8," * 6, b"99999;", most=30),
    joined(b"1", b"x", b"9" * 70, most=3),
)
def test_token_ids(body, last):
    text = body + last
    line, out = line_of(text, 72), room(len(text) // 2 + 1)
    bounds, faults = np.empty(2, np.int32), np.empty(1, np.int32)
    token_ids.parse(line.data, line.starts, line.sizes, token_ids.MAX_ID, np.zeros(0, np.int64), out, bounds, faults)
    if re.fullmatch(rb"1*", last):
        assert out[: bounds[1]].tolist() == [int(token) for token in re.findall(rb"\d+", text)]
    else:
        assert faults[0] == len(body)


@given(joined(b"1a", b"0E", b"f", b"\n", b" ", b"x"))
def test_hex_opcodes(text):
    out = room(len(text) // 2 + 1)
    count, fault = token_ids.parse_hex(line_of(text, 72).data, len(text), out)
    sound = re.match(rb"(?:[0-9a-fA-F]{2}|\s)*", text)[0]
    assert out[:count].tolist() == [byte + 1 for byte in bytes.fromhex(sound.decode())]
    assert fault == (-1 if sound == text else len(sound))


@given(joined(b"a", b"word", "é".encode(), b" ", b"\t", b"\n"))
def test_words(text):
    assert words.split(line_of(text, 0), words.SPACED).to_pylist() == [text.decode().split()]


@given(joined(b"d1", b"text", b" ", b"\t", most=8), st.booleans())
def test_the_id_and_the_text_of_a_pair(text, by_tab):
    name, *rest = re.split(rb"\t" if by_tab else rb"[ \t]", text.lstrip(b" "), maxsplit=1)
    found = texts._first_word(line_of(text, 0), by_tab)
    assert [items(spans) for spans in found] == [[name.rstrip(b" ") if rest else name], [b"".join(rest).rstrip(b"\t")]]


MNEMONICS = scanner.mnemonics()
ENDINGS = joined(
    b".end",
    b".method",
    b".class",
    b".annotation",
    b"method",
    b"nop",
    b"const/4",
    b"x" * 70,
    b" ",
    b"    ",
    b"\n",
    most=6,
)


@given(st.lists(st.sampled_from(sorted(opcodes.MNEMONICS)), max_size=12), ENDINGS)
def test_smali(names, ending):
    text = b".method a\n" + "".join(f"    {name} v0\n" for name in names).encode() + ending
    state, out = np.zeros(scanner.EXCLUDED + 1, np.int64), room(len(text) // 2 + 1)
    scanner.scan(line_of(text, chunks.PADDING).data, len(text), MNEMONICS, True, state, out)
    assert state[scanner.COUNT] >= len(names)
    assert out[: len(names)].tolist() == [opcodes.MNEMONICS[name] + 1 for name in names]
