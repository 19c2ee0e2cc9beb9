"""`--split-last` and a `--split-from` that moves: what runs again, absurd times, other kinds of input, maintenance."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

import shardsmith
from helpers import files_in, run_cli, write_files
from shardsmith import reader

LAST_TWO_DAYS = {"split_by": "ts", "split_last": {"val": "2d"}, "workers": 1}


def day_of(number, rows=48):
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(number - 1 + np.arange(rows) / rows, "D")
    return pd.DataFrame({"id": number * 1000 + np.arange(rows), "ts": times.round("s"), "item": f"i{number}"})


def add_days(folder, *numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        day_of(number).to_csv(folder / f"day{number}.csv", index=False)
    return folder


def days_in(selection):
    return sorted({each // 1000 for each in selection.read(features="id")["id"].to_pylist()})


def days(out):
    data = reader.open(out)
    return {split: days_in(data.select(split)) for split in data.splits}


@pytest.mark.parametrize("grow_vocab", [False, True])
def test_a_night_converts_only_the_new_day_and_the_day_that_leaves(tmp_path, grow_vocab):
    logs, out = add_days(tmp_path / "logs", *range(1, 9)), tmp_path / "out"
    source, options = shardsmith.Table(logs, vocab="item"), LAST_TWO_DAYS | {"grow_vocab": grow_vocab}
    shardsmith.convert(source, out, **options)
    for day in (9, 10):
        before = set(reader.open(out).files("train"))
        add_days(logs, day)
        expected_tasks = 3 if grow_vocab else 2  # the other held-out day has a word that might have got an id
        assert len(shardsmith.convert(source, out, dry_run=True, **options).would_run) >= 2
        assert shardsmith.convert(source, out, **options).tasks_run == expected_tasks
        assert days(out) == {"train": list(range(1, day - 1)), "val": [day - 1, day]}
        assert before < set(reader.open(out).files("train"))
        assert sorted(reader.open(out).vocabulary("item")[2:]) == [
            f"i{n}" for n in range(1, day - 1 if grow_vocab else 7)
        ]
        assert shardsmith.convert(source, out, **options).tasks_run == 0


@pytest.mark.parametrize("night", ["first", "later"])
@pytest.mark.parametrize("absurd", ["2024-03-20", "2124-03-05", "9999-12-31", "1970-01-01"])
def test_an_absurd_time_does_not_move_the_start(tmp_path, absurd, night):
    logs, out = add_days(tmp_path / "logs", 1, 2, 3, 4), tmp_path / "out"
    if night == "later":
        shardsmith.convert(shardsmith.Table(logs), out, **LAST_TWO_DAYS)
    with (add_days(logs, 5) / "day5.csv").open("a") as file:
        file.write(f"99000,{absurd} 00:00:00,x\n")
    summary = shardsmith.convert(shardsmith.Table(logs), out, **LAST_TWO_DAYS)
    past, future = ([99], []) if absurd < "2000" else ([], [99])
    assert days(out) == {"train": [1, 2, 3, *past], "val": [4, 5, *future]}
    assert any("far later than all others" in note for note in summary.notes) == bool(future)
    shardsmith.convert(shardsmith.Table(add_days(logs, 6)), out, **LAST_TWO_DAYS)
    assert days(out) == {"train": [1, 2, 3, 4, *past], "val": [5, 6, *future]}


def test_a_pause_moves_the_start_and_a_jump_of_years_is_doubted(tmp_path):
    logs, out = add_days(tmp_path / "logs", 1, 2, 3, 30), tmp_path / "out"
    shardsmith.convert(shardsmith.Table(logs), out, **LAST_TWO_DAYS)
    assert days(out) == {"train": [1, 2, 3], "val": [30]}
    with pytest.raises(shardsmith.DataError, match=r"jumps from 2024-03-30T23:30:00 to 2034.*--allow time-jump"):
        shardsmith.convert(shardsmith.Table(add_days(logs, 3700)), out, **LAST_TWO_DAYS)
    shardsmith.convert(shardsmith.Table(logs), out, allow=["time-jump"], **LAST_TWO_DAYS)
    assert days(out) == {"train": [1, 2, 3, 30], "val": [3700]}


def test_rows_never_go_back_to_val(tmp_path):
    logs, out = add_days(tmp_path / "logs", *range(1, 7)), tmp_path / "out"
    shardsmith.convert(shardsmith.Table(logs), out, **LAST_TWO_DAYS)
    (logs / "day6.csv").unlink()
    shardsmith.convert(shardsmith.Table(logs), out, on_missing="drop", **LAST_TWO_DAYS)
    assert days(out) == {"train": [1, 2, 3, 4], "val": [5]}
    longer = LAST_TWO_DAYS | {"split_last": {"val": datetime.timedelta(days=4)}}
    shardsmith.convert(shardsmith.Table(add_days(logs, 6, 7)), out, **longer)
    assert days(out) == {"train": [1, 2, 3, 4], "val": [5, 6, 7]}
    shardsmith.convert(shardsmith.Table(logs), out, rebuild=True, **longer)
    assert days(out) == {"train": [1, 2, 3], "val": [4, 5, 6, 7]}
    assert days_in(reader.open(out).select("val", since=3)) == [4]


@pytest.mark.parametrize(
    ("by", "starts"), [("ts", ["2024-03-03", "2024-03-04"]), ("id", [3000, 4000]), ("source", ["day3.csv", "day4.csv"])]
)
def test_split_from_moves_forward_and_not_back(tmp_path, by, starts):
    logs, out = tmp_path / "logs", tmp_path / "out"

    def convert(start, *new):
        source = shardsmith.Table(add_days(logs, *new))
        return shardsmith.convert(source, out, split_by=by, split_from={"val": start}, workers=1)

    for new in ([1, 2, 3], [4], [10]):
        convert(starts[0], *new)
    assert convert(starts[1]).tasks_run == 1
    assert days(out) == {"train": [1, 2, 3], "val": [4, 10]}
    assert days_in(reader.open(out).select(since=3)) == [3]
    with pytest.raises(shardsmith.UsageError, match="hold out records that were trained on"):
        convert(starts[0])


def _by_day(path):
    return [{"id": int(line), "day": int(line) // 1000} for line in open(path).read().split()]


def _frame(count):
    return pd.concat([day_of(n, 6).assign(day=n) for n in range(1, count + 1)], ignore_index=True)


def _write(folder, count, name, write):
    for number, rows in _frame(count).groupby("day"):
        if not (path := folder / name.format(number)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(rows, path)
    return folder


def _partitions(folder, count):
    write = lambda rows, path: rows.drop(columns="day").to_parquet(path, index=False)  # noqa: E731
    return shardsmith.Table(_write(folder, count, "day={}/0.parquet", write), partitions=True)


def _json_lines(folder, count):
    write = lambda rows, path: rows.to_json(path, orient="records", lines=True, date_format="iso")  # noqa: E731
    return shardsmith.Table(_write(folder, count, "{}.jsonl", write))


def _one_log(folder, count):
    folder.mkdir(exist_ok=True)
    _frame(count).to_csv(folder / "log.csv", index=False)
    return shardsmith.Table(folder)


def _arrays(folder, count):
    write = lambda rows, path: np.savez(path, id=rows["id"], day=rows["day"], ts=rows["ts"])  # noqa: E731
    return shardsmith.Arrays(_write(folder, count, "{}.npz", write))


def _own_files(folder, count):
    write = lambda rows, path: rows["id"].to_csv(path, index=False, header=False)  # noqa: E731
    return shardsmith.Files(_write(folder, count, "{}.ids", write), read=_by_day, version="1")


def _listed_tokens(folder, count):
    rows = _frame(count).assign(name=lambda rows: rows["id"].astype(str) + ".txt", label=lambda rows: rows["id"] % 2)
    (folder / "apps").mkdir(parents=True, exist_ok=True)
    for name in rows["name"]:
        if not (path := folder / "apps" / name).exists():
            path.write_text(f"1 {path.stem}")
    rows[["name", "label", "id", "day", "ts"]].to_csv(folder / "labels.csv", index=False)
    return shardsmith.Tokens(folder / "apps", labels=folder / "labels.csv", label="label", vocab_size=9999)


@pytest.mark.parametrize(
    ("make", "by", "period"),
    [
        (_partitions, "day", 2),
        (_json_lines, "ts", "48h"),
        (_one_log, "ts", "2 days"),
        (_arrays, "ts", "2d"),
        (_own_files, "day", 2),
        (_listed_tokens, "day", 2),
        (_listed_tokens, "ts", "2d"),
        (lambda _, count: shardsmith.Table(_frame(count)), "ts", "2d"),
        (lambda _, count: shardsmith.Table(_frame(count).astype({"day": float})), "day", 1.5),
    ],
)
def test_every_source_with_a_time(tmp_path, make, by, period):
    out = tmp_path / "out"
    for count in (4, 5, 6):
        shardsmith.convert(make(tmp_path / "raw", count), out, split_by=by, split_last={"val": period}, workers=1)
        assert days(out) == {"train": list(range(1, count - 1)), "val": [count - 1, count]}
    data = reader.open(out)
    new = ([4], [6]) if (tmp_path / "raw").exists() else ([1, 2, 3, 4], [5, 6])  # data in memory counts as rewritten
    assert (days_in(data.select(since=2)), days_in(data.select("val", since=2))) == new


def test_dates_in_the_paths_of_samples(tmp_path):
    source, out = shardsmith.Tokens(tmp_path / "raw", extract={"day": "[0-9-]{10}"}, vocab_size=9), tmp_path / "out"
    for night in ([1, 2, 3], [4]):
        write_files(tmp_path / "raw", {f"{c}/2024-03-0{n}.txt": f"{c} {n}" for n in night for c in "78"})
        shardsmith.convert(source, out, split_by="day", split_last={"val": "1d"}, workers=1)
    data = reader.open(out)
    assert data.read("val")["day"].to_pylist() == ["2024-03-04"] * 2
    assert data.select(since=1).read()["day"].to_pylist() == ["2024-03-03"] * 2


def test_repair_and_rollback(tmp_path):
    logs, out = add_days(tmp_path / "logs", 1, 2, 3, 4), tmp_path / "out"
    for day in (5, 6, 7):
        shardsmith.convert(shardsmith.Table(add_days(logs, day), vocab="item"), out, **LAST_TWO_DAYS)
    whole = files_in(out)
    for path in reader.open(out).files():
        (out / path).unlink()
    assert run_cli("verify", out, "--repair").returncode == 0
    assert files_in(out) == whole

    assert run_cli("rollback", out).returncode == 0
    assert days(out) == {"train": [1, 2, 3, 4], "val": [5, 6]}
    shardsmith.convert(shardsmith.Table(add_days(logs, 8), vocab="item"), out, **LAST_TWO_DAYS)
    data = reader.open(out)
    assert [days_in(data.select(since=n)) for n in (1, 2, 4, 5)] == [[4, 5, 6], [5, 6], [5, 6], []]
    assert days_in(data.select(since=3))[-1] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_by": None}, "need --split-by"),
        ({"split_last": {"val": "7"}}, "needs a unit, as in val=7d"),
        ({"split_last": {"val": "1mo"}}, "The units are s, min, h, d and w"),
        ({"split_last": {"val": "0d"}}, "a period above 0"),
        ({"split_last": {"val": "1d", "test": "24h"}}, "write val=14d,test=7d"),
        ({"split_from": {"val": "2024-03-02"}}, "also in --split-from"),
        ({"split_by": "id"}, r"must be a number.*timestamp\[s\]"),
        ({"split_by": "item"}, 'is text.*it has "i[123]"'),
        ({"split_last": {"val": "1w"}}, "shorten the period"),
    ],
)
def test_options_that_cannot_work(tmp_path, options, message):
    with pytest.raises((shardsmith.UsageError, shardsmith.DataError), match=message):
        shardsmith.convert(
            shardsmith.Table(add_days(tmp_path / "logs", 1, 2, 3)), tmp_path / "out", **LAST_TWO_DAYS | options
        )


def test_the_flag_and_the_recipe(tmp_path):
    logs, out, recipe = add_days(tmp_path / "logs", 1, 2, 3, 4), tmp_path / "out", tmp_path / "job.toml"
    flags = "--split-by", "ts", "--split-last", "val=2d,test=1d", "--save-recipe", recipe
    assert run_cli("convert", "table", logs, "-o", out, *flags).returncode == 0
    add_days(logs, 5)
    assert json.loads(run_cli("run", recipe, "--json").stdout)["records"] == {"train": 144, "val": 48, "test": 48}
    assert days(out) == {"train": [1, 2, 3], "val": [4], "test": [5]}
