"""A night that adds the 31st day of a rating log, against converting all 31 days."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import shardsmith
from benchmarks.bench import Bench, Row, require_same
from benchmarks.meter import measure, timed
from shardsmith import reader

_DAYS, _FIRST_SECOND, _SECONDS = 31, 1_709_251_200, 86_400 + 60
_VARIANTS = {
    "": ({}, {}),
    ", and --grow-vocab": ({}, {"grow_vocab": True}),
    ", and --lags item=20": ({"lags": {"item": 20}, "series": "user", "min_lags": 0}, {}),
}


def _write_day(folder: Path, day: int, count: int) -> None:
    """Users and items have long tails, and the rows are in the order of time.

    Each file ends a minute later in the day than the one before, so the start of val always falls inside a file.
    """
    random = np.random.default_rng(day)
    columns = {
        "user": (count * random.random(count) ** 2).astype(np.int64),
        "item": (20_000 * random.random(count) ** 3).astype(np.int64),
        "rating": random.integers(1, 11, count) / 2,
        "ts": _FIRST_SECOND + day * _SECONDS + np.sort(random.integers(_SECONDS, size=count)),
    }
    pyarrow.csv.write_csv(pa.table(columns), folder / f"day{day:02}.csv")


def compare(folder: str, table: dict[str, Any], options: dict[str, Any], repeats: int) -> dict[str, Any]:
    """The night goes first, from a copy of the dataset of 30 days. Both have workers that are running already."""
    raw, before, night, full = (Path(folder, name) for name in ("raw", "before", "night", "full"))
    source = shardsmith.Table(raw, label="rating", types={"ts": "timestamp[s]"}, vocab="item", **table)

    def convert(output: Path) -> dict[str, float]:
        with timed(figures := {}):
            shardsmith.convert(source, output, split_by="ts", split_last={"val": "2d"}, **options)
        return figures

    last_day = max(raw.iterdir())
    waiting = last_day.rename(Path(folder, last_day.name))
    shutil.rmtree(before, ignore_errors=True)
    convert(before)
    waiting.rename(last_day)
    runs: dict[Path, list[dict[str, float]]] = {night: [], full: []}
    for _ in range(repeats):
        for output in runs:
            shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(before, night, symlinks=True)
        for output, own in runs.items():
            own.append(convert(output))
    for split in ("train", "val"):  # ids differ, because the night keeps those of the first 30 days
        ours, theirs = (reader.open(output).read(split, features=["user", "rating", "ts"]) for output in runs)
        require_same(f"The rows of {split}", ours.equals(theirs), True)
    return {
        output.name: {figure: statistics.median(run[figure] for run in own) for figure in ("wall", "cpu")}
        for output, own in runs.items()
    }


def rows(bench: Bench) -> Iterator[Row]:
    (raw := bench.folder / "raw").mkdir()
    count = bench.scaled(200_000)
    for day in range(_DAYS):
        _write_day(raw, day, count)
    for name, (table, options) in _VARIANTS.items():
        found = measure("moving_split.compare", bench.folder, table, options, bench.repeats)
        night, full = found["night"], found["full"]
        yield (
            f"A night that adds the 31st day of {count:,} rows with --split-last val=2d{name}, against all 31 days",
            f"{night['wall']:.2f} s",
            f"{full['wall']:.2f} s",
            f"{full['wall'] / night['wall']:.1f}x faster, {full['cpu'] / night['cpu']:.1f}x in CPU time",
        )
