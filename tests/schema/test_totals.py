"""The check `total-row`."""

import numpy as np
import pandas as pd
import pytest

import shardsmith
from shardsmith import DataError, Table, reader
from table_formats import FORMATS, written

SHOPS = "shop,units,price\nAldi,12,1.5\nLidl,7,2.25\nSpar,30,4\n"


@pytest.mark.parametrize(
    "end",
    [
        *(
            f"{label},49,7.75\n"
            for label in ("Total", "TOTAL", "Sum", "Summe", "Grand Total", "Total:", "All", "合计", "")
        ),
        "Total sales,49,2.58",
        "Total,49,\n,,\n\n",
        "Total,49,7.75\nAverage,16.3,2.58\nSource: own data,,\n",
        "Subtotal,49,7.75\nGrand total,49,7.75\n",
    ],
)
def test_totals_as_people_write_them(convert, end):
    with pytest.raises(DataError, match=r'in\.csv:5: .* in "units".*--allow total-row'):
        convert(SHOPS + end)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("shop,n\nTotal,49\na,12\nb,7\nc,30\n", 2),
        ("shop,n\na,5\nb,6\nNorth total,11\nc,7\nd,9\nSouth total,16\nTotal,27\n", 8),
        ("year,n\n2021,5\n2022,6\n2023,8\n,19\n", 5),
        ("year,n\n2021,5\n2022,6\nTotal,11\n", 4),
        ("id,shop,share\n1,a,33.3\n2,b,33.3\n3,c,33.3\n,Total,100\n", 5),
        ('shop,sales\na,"$1,200"\nb,$300\nTotal,"$1,500"\n', 4),
        ("shop;sales\na;1.200,50\nb;300,25\nc;1,00\nGesamt;1.501,75\n", 5),
    ],
    ids=["first", "subtotals", "no text", "among years", "rounded", "currency", "decimal comma"],
)
def test_other_layouts(convert, text, line):
    with pytest.raises(DataError, match=rf"in\.csv:{line}: .*total-row"):
        convert(text)


@pytest.mark.parametrize(
    "text",
    [
        SHOPS + "Total,20,3\n",
        SHOPS + "Total,49,7.75\nShell,1,1\n",
        SHOPS + ",20,3\n",
        SHOPS + "Shell,49,7.75\n",
        "id,shop,n\n1,Shell,50\n2,BP,70\n3,Total,20\n",
        "shop,y\nShell,1\nBP,0\nTotal,1\n",
        "n,town\n0,a\n1,b\n2,c\n3,\n",
        "shop,land\nShell,uk\nTotal,fr\n",
    ],
)
def test_rows_that_are_data(convert, text):
    assert convert(text).summary.records == {"train": text.count("\n") - 1}


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_in_several_tasks_and_allowing_converts_nothing_again(tmp_path, form):
    sales = np.random.default_rng(0).integers(-100, 1000, 5000).tolist()
    rows = [{"shop": f"s{i}", "sales": value} for i, value in enumerate(sales)]

    def run(total, out, **options):
        source = Table(written(form, [*rows, {"shop": "Total", "sales": total}], tmp_path))
        return shardsmith.convert(source, tmp_path / out, shard_size="100KB", workers=1, **options)

    with pytest.raises(DataError, match=":5002: " if form == "csv" else ":5001: "):
        run(sum(sales), "out")
    allowed = run(sum(sales), "out", allow="total-row")
    assert (allowed.tasks_run, allowed.tasks_reused > 1, allowed.records) == (0, True, {"train": 5001})
    assert run(sum(sales[2500:]), "other").published


def test_the_margins_of_pandas_and_an_excluded_label(convert):
    frame = pd.DataFrame({"shop": list("abcd"), "n": [5, 6, 8, 2]})
    with pytest.raises(DataError, match="total-row"):
        convert(frame.pivot_table("n", "shop", aggfunc="sum", margins=True))
    with pytest.raises(DataError, match="total-row"):
        convert(SHOPS + "Total,49,7.75\n", exclude="shop")


def test_the_check_lasts_as_long_as_the_row(tmp_path):
    def night(name, text, **options):
        (tmp_path / name).write_text(text)
        shardsmith.convert(Table(tmp_path / "*.csv"), tmp_path / "out", workers=1, **options)

    night("1.csv", SHOPS + "Total,49,7.75\n", allow="total-row")
    with pytest.raises(DataError, match=r"1\.csv:5: "):
        night("2.csv", SHOPS)
    night("1.csv", SHOPS)
    assert reader.open(tmp_path / "out").splits == {"train": 6}
