"""The JSON kernel against Python's parser: it gives the same values, or declines the lines."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from records.test_examples import before_a_guard_page
from shardsmith.kernels.spans import Spans
from shardsmith.parsing.json_columns import ScannedLines


def scan(lines):
    lines = [line.encode() if isinstance(line, str) else line for line in lines]
    sizes = np.array([len(line) for line in lines], np.int32)
    data = before_a_guard_page(b"\n".join(lines) + b"\n" * 9)
    return ScannedLines.of(Spans(data, (np.cumsum(sizes + 1) - sizes - 1).astype(np.int32), sizes))


def columns(lines, exclude=()):
    found = (scanned := scan(lines)) and scanned.columns(exclude)
    return found and {name: column.to_pylist() for name, column in found.items()}


NUMBERS = st.floats(-(2.0**52), 2.0**52) | st.integers(-(2**52), 2**52) | st.decimals(-99, 99, places=3).map(float)
TYPES = {
    "id": st.integers(-(2**63), 2**63 - 1),
    "a long name for a number": NUMBERS,
    "a long name for a text": st.text(st.characters(codec="utf-8") | st.sampled_from('"\\/\n\0😀')),
    "é": st.booleans(),
    "words": st.lists(st.text("ab", max_size=20)),
    "numbers": st.lists(NUMBERS | st.none()),
}
FLAT = st.fixed_dictionaries({}, optional={name: values | st.none() for name, values in TYPES.items()})
ANY = st.recursive(TYPES["words"] | NUMBERS, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner))


@given(st.lists(st.tuples(FLAT, FLAT, ANY), min_size=1, max_size=5), st.booleans(), st.sampled_from([",:", ", : "]))
def test_values_are_those_that_were_written(rows, is_ascii, marks):
    separators = marks[: len(marks) // 2], marks[len(marks) // 2 :]
    records = [{"other": other, **top, "in": inner} for top, inner, other in rows]
    found = columns([json.dumps(each, ensure_ascii=is_ascii, separators=separators) for each in records], ("other",))
    flat = [top | {f"in.{name}": value for name, value in inner.items()} for top, inner, _ in rows]
    assert found == {name: [row.get(name) for row in flat] for name in set().union(*flat, ["other"])}


@settings(max_examples=300)
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,22})?([eE](-[0-9]{1,4}|\+?0))?", fullmatch=True))
def test_numbers_are_rounded_as_python_rounds_them(literal):
    [found] = columns([f'{{"x":{literal}}}'])["x"]
    assert repr(found) == repr(json.loads(literal))


def test_it_accepts_no_line_that_python_refuses():
    line = b'{"a": [1, -2.50e+3, {"b":null}], "c\\"":"\\u00e9\\ud83d\\ude00\\n x", "d":{"e":true,"f":false},"g":[]}'
    random, accepted = np.random.default_rng(0), 0
    for _ in range(3000):
        at, change = (
            random.integers(len(line)),
            bytes(random.choice(list(b'{}[]",:\\ \t-+.0eu\x01x'), random.integers(2)).tolist()),
        )
        changed = line[:at] + change + line[at + random.integers(3) :]
        if scan([line, changed]):
            assert isinstance(json.loads(changed), dict)
            accepted += 1
    assert accepted > 300


@pytest.mark.parametrize(
    "line",
    [
        *('{"a":1,"a":2}', '{"a":1,"\\u0061":2}', '{"a":"1"}', '{"a":[1]}', '{"a":{"b":1}}', '{"b":[[1]]}', '{"":1}'),
        *('{"a":9223372036854775808}', '{"a":1e300}', '{"a":Infinity}', '{"b":"\\ud800"}', b'{"b":"\xff"}', "[1]"),
        *('{"b":' + "[" * 99 + "]" * 99 + "}", '{"b":"open', '{"a":1} {"a":1}', '{"a":1,}'),
    ],
)
def test_what_needs_a_closer_look_is_declined(line):
    assert columns(['{"a":1}', line]) is None


def test_nan_is_a_number():
    assert repr(columns(['{"a":1}', '{"a":NaN}'])) == "{'a': [1.0, nan]}"
