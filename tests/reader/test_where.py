"""`where` against plain Python, which compares all numbers exactly, in both layouts."""

import datetime
import functools
import math
import operator
from decimal import Decimal
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import storing_nan
from shardsmith import UsageError, reader
from shardsmith.layouts.packed import cutting
from shardsmith.store.blocks import Blocks

ORDERS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]
EDGES = [0, 1, 2, 2**24, 2**24 + 1, 1_700_000_000, 2**53, 2**53 + 1, 2**63 - 1025, 2**63 - 1]
UNSIGNED = [*EDGES, 2**63, 2**63 + 1, 2**64 - 1]
SIGNED = sorted({*EDGES, *(-each for each in EDGES), -(2**63)})
DOUBLES = sorted([*map(float, {*SIGNED, *UNSIGNED}), -0.0, 0.1, 0.5, -0.5, 19.99, 1e-300, 1e300, math.inf, -math.inf])
SINGLES = [float(np.float32(each)) for each in DOUBLES if each not in (1e300, 1e-300)]
DECIMALS = [*map(Decimal, ["0.1", "0.5", "19.99", "-1", "9007199254740993", "9007199254740993.000000000000000000001"])]
DECIMALS += [Decimal(2**64), Decimal(-(2**63) - 1), Decimal(2**63)]
TEXTS = ["", "a", "a long prefix 1", "a long prefix 2", "b", "z", "é"]
TIMES = [datetime.datetime(2024, 3, day) for day in (1, 2, 30, 31)]
COLUMNS = {
    "signed": (pa.int64(), SIGNED),
    "unsigned": (pa.uint64(), UNSIGNED),
    "single": (pa.float32(), [*SINGLES, math.nan]),
    "double": (pa.float64(), [*DOUBLES, math.nan]),
    "text": (pa.string(), TEXTS),
    "coded": (pa.string(), TEXTS[1:]),
    "time": (pa.timestamp("us"), TIMES),
    "flag": (pa.bool_(), [False, True]),
}
NUMERIC = ["signed", "unsigned", "single", "double"]
CONSTANTS = {
    pa.int64(): SIGNED,
    pa.uint64(): UNSIGNED,
    pa.int8(): [-1, 0, 2],
    pa.float32(): SINGLES,
    pa.float64(): [*DOUBLES, math.nan],
    pa.decimal256(60, 21): DECIMALS,
}
BLOCKS, BLOCK_ROWS = 24, 30


def make_rows():
    """Each block has a narrow range of values. Some have gaps, and some nothing else."""
    random, rows = np.random.default_rng(0), [{} for _ in range(BLOCKS * BLOCK_ROWS)]
    for name, (_, values) in COLUMNS.items():
        for number, place in enumerate(random.permutation(BLOCKS).tolist()):
            first = place * len(values) // BLOCKS
            own = [None] if place % 11 == 5 else [*values[first : first + 1 + place % 4], *[None] * (place % 3 == 0)]
            for row in rows[number * BLOCK_ROWS : (number + 1) * BLOCK_ROWS]:
                row[name] = own[random.integers(len(own))]
    return rows


ROWS = make_rows()


@pytest.fixture(scope="module")
def selections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    table = pa.Table.from_pylist(ROWS, pa.schema({name: kind for name, (kind, _) in COLUMNS.items()}))
    table = table.append_column("n", pa.array(range(len(ROWS))))
    types = {"double": "float64", "unsigned": "uint64"}
    source, found = shardsmith.Table(table, vocab="coded", types=types), {}
    with mock.patch.object(cutting, "_MOST_ROWS", BLOCK_ROWS), storing_nan():
        for layout in ("rows", "packed"):
            summary = shardsmith.convert(source, folder / layout, layout=layout, workers=1)
            found[layout] = reader.open(summary.path).select()
    return found


def numbers_of(rows):
    return rows.read(features=["n"])["n"].to_pylist()


def meant(name, value):
    """A constant for a float32 feature is rounded, unless it would become 0 or infinite."""
    is_rounded = name == "single" and value is not None and 1e-40 < abs(float(value)) < 1e38
    return float(np.float32(float(value))) if is_rounded else value


def holds(how, left, right):
    if left is None or right is None:
        return None
    return how is operator.ne if left != left or right != right else how(left, right)


@st.composite
def conditions(draw):
    """Returns an expression, and a function that gives its value for a row: true, false or None."""
    name, how = draw(st.sampled_from([*COLUMNS, *NUMERIC])), draw(st.sampled_from(ORDERS))
    kind, values = draw(st.sampled_from([*CONSTANTS.items()])) if name in NUMERIC else COLUMNS[name]
    field, constants = pc.field(name), st.sampled_from([*values, None, *["absent"] * (kind == pa.string())])
    form = draw(st.sampled_from(["right", "left", "in", "in", "null", "valid", "columns"]))
    if form == "null":
        return field.is_null(), lambda row: row[name] is None
    if form == "valid":
        return field.is_valid(), lambda row: row[name] is not None
    if form == "in":
        members = draw(st.lists(constants, max_size=4))

        def is_member(value):
            return any(value == meant(name, each) or (value != value and each != each) for each in members)

        return field.isin(pa.array(members, kind)), lambda row: None if row[name] is None else is_member(row[name])
    if form == "columns":
        other = draw(
            st.sampled_from(NUMERIC if name in NUMERIC else ["text", "coded"] if kind == pa.string() else [name])
        )
        return how(field, pc.field(other)), lambda row: holds(how, row[name], row[other])
    constant = pc.scalar(pa.scalar(value := draw(constants), kind))
    if form == "left":
        return how(constant, field), lambda row: holds(how, meant(name, value), row[name])
    return how(field, constant), lambda row: holds(how, row[name], meant(name, value))


def negated(part):
    return ~part[0], lambda row: {True: False, False: True, None: None}[part[1](row)]


def joined(how, first, second):
    deciding = how is operator.or_

    def value(row):
        both = first[1](row), second[1](row)
        return deciding if deciding in both else None if None in both else not deciding

    return how(first[0], second[0]), value


def combined(inner):
    return inner.map(negated) | st.builds(joined, st.sampled_from([operator.and_, operator.or_]), inner, inner)


@settings(max_examples=max(settings().max_examples, 400))
@given(st.recursive(conditions(), combined, max_leaves=3))
def test_where_keeps_the_rows_for_which_python_says_true(selections, pair):
    expression, value = pair
    expected = [number for number, row in enumerate(ROWS) if value(row)]
    for layout, rows in selections.items():
        assert numbers_of(rows.where(expression)) == expected, (layout, str(expression))


@pytest.mark.parametrize(
    "expression",
    [
        pc.field("single").isin([0.1, 19.99]),
        pc.field("signed") > 9e18,
        ~(pc.field("unsigned") > 0.5),
        pc.field("coded") == "z",
        pc.field("text").isin(["z"]),
        pc.field("time") < "2024-03-02",
        (pc.field("double") < -1e18) & pc.field("flag").is_valid(),
    ],
    ids=str,
)
def test_blocks_that_cannot_match_are_not_fetched(selections, monkeypatch, expression):
    fetched, fetch = [], Blocks.fetch

    def watched(self, chosen, *arguments, **options):
        fetched.extend(chosen)
        return fetch(self, chosen, *arguments, **options)

    monkeypatch.setattr(Blocks, "fetch", watched)
    assert len(selections["packed"].where(expression))
    assert 1 < len(fetched) < BLOCKS / 2


def test_functions_keep_their_options_and_chains_may_be_long(selections):
    rows, text = selections["packed"], pc.field("text")
    chain = functools.reduce(operator.or_, (pc.field("signed") == number for number in range(1500)))
    for expression, is_true in (
        (pc.starts_with(pc.field("coded"), "A L", ignore_case=True), lambda row: "a l" in (row["coded"] or "")),
        (pc.utf8_length(text) > 1.5, lambda row: len(row["text"] or "") > 1),
        (pc.field("double").is_null(nan_is_null=True), lambda row: str(row["double"]) in ("None", "nan")),
        (pc.field("time").isin(["2024-03-02", "2024-03-30T02:00:00+02:00"]), lambda row: row["time"] in TIMES[1:3]),
        (pc.field("time") < datetime.date(2024, 3, 2), lambda row: row["time"] == TIMES[0]),
        (pc.field("flag") & (pc.scalar(2**53 + 1) > 2.0**53), lambda row: row["flag"]),
        (chain, lambda row: row["signed"] in (0, 1, 2)),
    ):
        assert numbers_of(rows.where(expression)) == [at for at, row in enumerate(ROWS) if is_true(row)] != []


@pytest.mark.parametrize("expression", [pc.field(0) > 1, pc.field("text", "a") > 1])
def test_features_are_given_by_one_name(selections, expression):
    with pytest.raises(UsageError, match="refer to each feature by its name"):
        selections["rows"].where(expression)


@pytest.fixture(params=["rows", "packed"])
def select(convert, request):
    def run(values, **options):
        table = pa.table({"n": range(len(values)), "store": values})
        return convert(table, layout=request.param, workers=1, **options).data.select()

    return run


STORE = pc.field("store")


def test_a_list_can_only_be_tested_for_being_missing(select):
    rows = select([[1, 2], None, [], [3]])
    assert numbers_of(rows.where(STORE.is_valid() & (pc.field("n") > 0))) == [2, 3]
    assert numbers_of(rows.where(STORE.is_null())) == [1]
    with pytest.raises(UsageError, match="one value in each row"):
        rows.where(STORE == 3)


@pytest.mark.parametrize("option", ["vocab", "label"])
@pytest.mark.parametrize(
    "expression", [STORE == 2, STORE > 7, STORE.isin([3]), STORE + 1 == 3, pc.field("n") == STORE], ids=str
)
def test_a_number_that_can_be_a_value_or_an_id_is_refused(select, option, expression):
    rows = select(["10", "10", "2", "7"], types={"store": "text"}, **{option: "store"})
    with pytest.raises(UsageError, match='a number can mean a value of "store" or an id'):
        rows.where(expression)
    assert numbers_of(rows.where(STORE == "2")) == [2]
    assert numbers_of(rows.where(STORE.cast("int64") > 2)) == [0, 1, 3]


def test_a_number_is_an_id_where_it_can_mean_nothing_else(select):
    assert numbers_of(select(["1", "0", "2"], types={"store": "text"}, label="store").where(STORE >= 1)) == [0, 2]
    rows = select(["ant", "3", "bee", "cow"], label="store")
    assert numbers_of(rows.where(STORE.isin([1, 2]))) == [0, 2]
    with pytest.raises(UsageError, match='the value "3" has the id 0'):
        rows.where(STORE == 3)


def test_the_buckets_of_a_hashed_feature_are_compared_only_on_request(select):
    rows = select([10, 10, 2], hash={"store": 1000})
    for expression in (STORE == 2, STORE == "2", STORE.isin([2])):
        with pytest.raises(UsageError, match='"store" is hashed'):
            rows.where(expression)
    assert numbers_of(rows.where(STORE.cast("int64") == rows.read()["store"][0])) == [0, 1]


def test_unknown_values_are_never_judged_by_their_placeholder(select):
    rows = select(["a", "a", "rare", "b", "b", None], vocab="store", min_count=2)
    assert numbers_of(rows.where(STORE != "a")) == [2, 3, 4]
    for expression in (
        STORE == "rare",
        STORE != "rare",
        STORE.isin(["a", "rare"]),
        (STORE > "a") & (pc.field("n") > 9),
    ):
        with pytest.raises(UsageError, match="that its vocabulary lacks"):
            rows.where(expression)
    assert numbers_of(rows.where(STORE != "[UNK]").where(STORE > "a")) == [3, 4]
