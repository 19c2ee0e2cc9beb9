import datetime as dt
import decimal
import math
import random
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import exact
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import cells, fitting


def fit(texts, kind, declared=True, decimal=".", date_order=None):
    spelling = Spelling(decimal=decimal, date_order=date_order)
    found = cells.classify(Spans.of(pa.array(texts, pa.string())), spelling)
    return fitting.fit(found, SCALARS[kind](name="x"), spelling, declared=declared)


def read(texts, kind, **options):
    fitted = fit(texts, kind, **options)
    bad = [False] * len(texts) if fitted.misfits is None else fitted.misfits
    return ["bad" if is_bad else value for value, is_bad in zip(fitted.array.to_pylist(), bad, strict=True)]


@given(
    st.lists(st.integers(-(2**65), 2**65) | st.integers(-(10**9), 10**9) | st.sampled_from([2**63, -(2**63), 2**64]))
)
def test_integers_are_exact_or_refused(numbers):
    numbers += [n - 1 for n in numbers]
    for form in ("{}", " {} ", "{:,}"):
        texts = [form.format(n) for n in numbers]
        assert read(texts, "int64") == [n if -(2**63) <= n < 2**63 else "bad" for n in numbers]
        assert read(texts, "uint64") == [n if 0 <= n < 2**64 else "bad" for n in numbers]


@given(
    st.lists(st.floats(allow_nan=False) | st.floats(-1e6, 1e6)),
    st.sampled_from(["{!r}", "{:.3f}", "{:.18e}", "{:g}", "{:,.25f}"]),
)
def test_decimals_round_as_python_rounds_them(numbers, form):
    texts = [text for n in numbers if (text := form.format(n)) != "-0"]  # which is an integer
    wanted = exact([float(text.replace(",", "")) for text in texts])
    assert exact(read(texts, "float64")) == wanted
    assert exact(read([text.translate({44: 46, 46: 44}) for text in texts], "float64", decimal=",")) == wanted


@given(
    st.lists(
        st.text("0123456789+-.eE x:/", max_size=9) | st.from_regex(r"\A-?[0-9]{0,22}\.?[0-9]{0,22}(e-?[0-9]{1,3})?\Z")
    )
)
def test_any_text_is_a_number_exactly_when_python_says_so(texts):
    def wanted(text):
        if text.strip() in ("", "-", "--", "."):
            return None
        try:
            value = float(text)
        except ValueError:
            return "bad"
        return "bad" if math.isinf(value) or (value == 0 and re.match("[^eE]*[1-9]", text)) else value

    assert read(texts, "float64") == [wanted(text) for text in texts]


@given(st.lists(st.integers(-999_999, 999_999), min_size=1), st.integers(0, 12))
def test_six_digits_survive_float32(digits, places):
    texts = [f"{n}e-{places}" for n in digits]
    assert not fit(texts, "float32").rounded
    assert read(texts, "float32") == [np.float32(float(text)) for text in texts]


@given(st.floats(1e-20, 1e7), st.integers(1, 15))
def test_lost_digits_are_noticed(value, digits):
    text = f"{value:.{digits - 1}e}"
    single = float(np.float32(float(text)))
    is_kept = any(float(f"{single:.{places}e}") == float(text) for places in range(17))
    assert fit([text], "float32").rounded != is_kept


@given(st.lists(st.datetimes(dt.datetime(1000, 1, 2), dt.datetime(9999, 12, 30))), st.integers(-1439, 1439))
def test_dates_agree_with_python(times, minutes):
    zone = dt.timezone(dt.timedelta(minutes=minutes))
    assert read([t.isoformat() for t in times], "timestamp") == times
    assert read([t.replace(tzinfo=dt.UTC).astimezone(zone).isoformat(" ") for t in times], "timestamp") == times
    forms = {
        "%d/%m/%Y %H:%M": "dmy",
        "%m/%d/%Y %I:%M:%S %p": "mdy",
        "%d.%m.%Y": None,
        "%d-%b-%Y": None,
        "%B %d, %Y": None,
    }
    for form, order in forms.items():
        texts = [t.strftime(form) for t in times]
        assert read(texts, "timestamp", date_order=order) == [dt.datetime.strptime(text, form) for text in texts]


@pytest.mark.parametrize(
    "text",
    [
        "2023-02-29",
        "2024-13-01",
        "2024-01-01T25:00",
        "2024-01-01 10",
        "1/2/24 10:00",
        "2024-01-01T00:00:00.000000001",
        "2024-01-01x",
        "01/02/2024",
    ],
)
def test_what_would_need_a_guess_is_no_date(text):
    assert read([text], "timestamp") == ["bad"]


def test_a_type_that_was_only_inferred_loses_nothing():
    assert read(["007", "+4915112345678", "260.0", "2.5", "NA", "0x1F"], "int64", declared=False) == [
        "bad",
        "bad",
        260,
        "bad",
        None,
        "bad",
    ]
    assert read(["007"], "int64") == [7]
    assert read(["16777217", "1e39", "1e-50", "-inf"], "float32", declared=False) == ["bad", "bad", "bad", -math.inf]
    assert read(["16777217", "1e39"], "float32") == [16777216, "bad"]
    assert read(["TRUE", "false", "yes", "1"], "bool", declared=False) == [True, False, "bad", "bad"]
    assert read(["Yes", "n", "1", "0", "2", "-1"], "bool") == [True, False, True, False, "bad", "bad"]


def classified(texts, mark):
    """With room around the cells, the kernel takes its fast steps. A number alone in its buffer never does."""
    spelling = Spelling(decimal=mark)
    fast = cells.classify(Spans.of(pa.array(["9" * 64, *texts, "9" * 64]))[1:-1], spelling)
    slow = [cells.classify(Spans.of_bytes([text.encode()]), spelling) for text in texts]
    return list(zip(fast.codes, fast.values, strict=True)), [(each.codes[0], each.values[0]) for each in slow]


def test_fast_steps_classify_as_the_general_ones_do():
    draw = random.Random(0)

    def digits(most):
        return "".join(draw.choices(draw.choice(["0123456789", "0", "09", "001"]), k=draw.randint(0, most)))

    def time():
        whole = (
            f"{draw.choice([0, 1, 1900, 2000, 2023, 2024, 9999]):04}-{draw.randint(0, 13):02}-{draw.randint(0, 32):02}"
        )
        clock = f"{draw.randint(0, 24):02}:{draw.randint(0, 60):02}:{draw.randint(0, 60):02}"
        return whole + draw.choice(["", f" {clock}", f"T{clock}", f"T{clock}.{digits(7)}"]) + draw.choice(["", "", "Z"])

    texts = [draw.choice(["", "-"]) + digits(10) + draw.choice(["", ".", ","]) + digits(n % 27) for n in range(4000)]
    texts += [time() for _ in range(1500)]
    for text in texts[::2]:
        at = draw.randint(0, len(text))
        texts.append(text[:at] + draw.choice(" -+.:/eTZ5é") + text[at + draw.randint(0, 1) :])
    for mark in ".,":
        fast, slow = classified(texts, mark)
        assert [text for text, one, other in zip(texts, fast, slow, strict=True) if one != other] == []


def test_long_decimals_round_as_python_rounds_them_also_next_to_ties():
    random_bits = np.random.default_rng(0)
    doubles = random_bits.integers(1, 0x7FEF << 48, 3000).view(np.float64).tolist()
    doubles += (random_bits.normal(size=3000) * 10.0 ** random_bits.integers(-4, 18, 3000)).tolist()
    texts = [form.format(value) for value in doubles for form in ("{!r}", "{:.18e}", "{:.25e}")]
    with decimal.localcontext(prec=800):
        ties = [(decimal.Decimal(value) + decimal.Decimal(math.nextafter(value, 0))) / 2 for value in doubles]
        texts += [f"{tie:{form}}" for tie in ties for form in (".16e", ".17g", ".18e", ".19e", ".40e", "e")]
    texts += ["1e23", "9007199254740993e0", "4503599627370497.5", "5e-324", "1.7976931348623157e308", "\u22121.5e-310"]
    assert read(texts, "float64") == [float(text.replace("\u2212", "-")) for text in texts]
