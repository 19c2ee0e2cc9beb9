"""JSON arrays of objects. The oracle is the same objects as JSON Lines."""

import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardsmith import DataError
from shardsmith.tables import json_arrays

TEXTS = st.text('a é\n"\\,]}{[\u2028\x85', max_size=6)
OBJECTS = st.fixed_dictionaries(
    {"id": st.integers(0, 2**70)},
    optional={"text": TEXTS, "at": st.fixed_dictionaries({"tags": st.lists(TEXTS, max_size=2)})},
)


@settings(max_examples=25)
@given(st.lists(OBJECTS, min_size=2, max_size=5), st.sampled_from([None, 2, "\t"]), st.sampled_from(["\n", "\r\n"]))
def test_it_gives_what_json_lines_give(convert, objects, indent, line_end):
    expected = convert("".join(json.dumps(each) + "\n" for each in objects), "in.jsonl", allow=["total-row"])
    document = json.dumps(objects, indent=indent, ensure_ascii=False).replace("\n", line_end)
    found = convert(document, "in.json", allow=["total-row"])
    assert (found.types, found.columns) == (expected.types, expected.columns)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("in.json.gz", gzip.compress('[{"x": "é"}]'.encode()), {}),
        ("in.jsonl", '\ufeff [{"x": "é"}]\n'.encode(), {}),
        ("part-0", '[{"x": "é"}]'.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_compression_encodings_and_names(convert, name, data, options):
    assert convert(data, name, **options).columns == {"x": ["é"]}


def test_rejects_have_the_number_of_the_object(convert):
    objects = [{"x": i, "pad": "a" * 1000} for i in range(3000)]
    found = convert(json.dumps([*objects, 7, {"x": 1}], indent=1), "in.json", max_bad=1, exclude=["pad"])
    assert (found.columns["x"], [line for line, _, _ in found.rejects]) == ([*range(3000), 1], [3001])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('[{"x": 1},\n{"x": 2', r"in\.json:2: the JSON array is cut short"),
        ('[{"x": 1},\n{"x": 2}', "cut short"),
        ('[{"x": "a},\n{"x": "b"}]', r"in\.json:1: .*a string that is not closed"),
        ('[{"x": 1} {"x": 2}]', "not valid JSON"),
        ('[{"x": 1}]\n[{"x": 2}]', r"in\.json:2: .*other text after its end"),
        ("[1, 2]", "not objects"),
        ("[ ]\n", "empty"),
    ],
    ids=range(7),
)
def test_documents_that_are_refused(convert, document, message):
    with pytest.raises(DataError, match=message):
        convert(document, "in.json")


@given(st.lists(OBJECTS, min_size=1, max_size=4), st.integers(1, 9))
def test_the_lines_do_not_depend_on_where_a_read_ends(objects, size):
    stream = json_arrays._LineStream(io.BytesIO(json.dumps(objects, indent=1).encode()), "in.json")
    lines, buffer = b"", memoryview(bytearray(size))
    while count := stream.readinto(buffer):
        lines += buffer[:count]
    assert [json.loads(line) for line in lines.splitlines()] == objects
