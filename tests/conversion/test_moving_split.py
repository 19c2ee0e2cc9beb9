"""Random nights with a moving split, compared with pandas: the splits, the new rows, sources and histories."""

import gzip
import random

import pandas as pd
import pytest

import shardsmith
from shardsmith import reader

START = pd.Timestamp("2024-03-01")
DAY = 86_400


class Logs:
    """A folder of CSV files, and a frame of the rows that a dataset made of them must have.

    A row's `id` is not unique, since files repeat rows. Its `serial` is, and changes when its file is rewritten.
    """

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.files, self.kept, self.day, self.serial = {}, set(), 0, 0
        folder.mkdir()

    def rows(self, count, days):
        found = []
        for _ in range(count):
            self.serial += 1
            time = int(START.timestamp()) + self.random.choice(days) * DAY + self.random.randrange(24) * 3600
            item = f"i{self.random.randrange(self.day + 3)}"
            row = {"id": self.serial, "ts": time, "user": f"u{self.random.randrange(4)}", "item": item}
            found.append(
                (self.random.choice(found) if found and self.random.random() < 0.1 else row) | {"serial": self.serial}
            )
        return found

    def write(self, name, rows):
        self.files[name] = rows
        frame = pd.DataFrame(rows).drop(columns="serial")
        text = frame.assign(ts=pd.to_datetime(frame["ts"], unit="s")).to_csv(index=False).encode()
        (self.folder / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    def add_day(self):
        self.day += 1
        late = [self.random.randint(1, self.day)] if self.random.random() < 0.4 else []
        rows = self.rows(self.random.randint(8, 20), [self.day] * 4 + late)
        is_sorted = self.random.random() < 0.7
        self.write(f"day{self.day:02}.csv", sorted(rows, key=lambda row: row["ts"]) if is_sorted else rows)

    def change(self, on_missing):
        present = [name for name in self.files if name not in self.kept]
        name, action = self.random.choice(present), self.random.choice(["grow", "rewrite", "remove", "zip", "late"])
        rows = self.files[name]
        if action == "grow" and name.endswith(".csv"):
            self.write(name, rows + self.rows(5, range(1, self.day + 1)))
        elif action == "rewrite":
            again = [row | {"serial": self.rows(1, [1])[0]["serial"]} for row in rows[1:]]
            self.write(name, self.rows(1, [self.day]) + again)
        elif action == "remove" and name not in ("day01.csv", "day01.csv.gz") and name[3:5] != f"{self.day:02}":
            (self.folder / name).unlink()
            self.kept.add(name) if on_missing == "keep" else self.files.pop(name)
        elif action == "zip" and name.endswith(".csv"):
            (self.folder / name).unlink()
            self.write(f"{name}.gz", self.files.pop(name))
        elif action == "late":
            self.write(
                f"day{self.random.randint(1, self.day):02}_{self.serial}.csv", self.rows(4, range(1, self.day + 1))
            )

    def frame(self):
        return pd.DataFrame([row | {"source": name} for name, rows in self.files.items() for row in rows])


def pairs(rows):
    return sorted(zip(rows["id"], rows["source"], strict=True))


def read(selection):
    return selection.read(features=["id", "source"]).to_pydict()


@pytest.mark.parametrize("seed", range(8))
def test_random_nights(tmp_path, seed):
    logs, out = Logs(tmp_path / "logs", seed), tmp_path / "out"
    layout, on_missing, is_dated = ("rows", "packed")[seed % 2], ("drop", "keep")[seed // 2 % 2], seed % 3 == 2
    source = shardsmith.Table(logs.folder, vocab=["item"])
    options = {"layout": layout, "on_missing": on_missing, "grow_vocab": seed % 4 < 2, "workers": 1}
    periods, had, latest = {"val": 3, "test": 1} if seed > 4 else {"val": 2}, {}, 0
    for _ in range(5):
        logs.add_day()
    for night in range(7):
        if night:
            logs.change(on_missing)
            for _ in range(logs.random.choice([0, 1, 1, 2])):
                logs.add_day()
        expected = logs.frame()
        latest = max(latest, expected["ts"].max())
        expected["split"] = "train"
        for name, days in periods.items():
            expected.loc[expected["ts"] > latest - days * DAY, "split"] = name
        if is_dated:
            rule = {"split_from": {n: pd.Timestamp(latest - days * DAY + 1, unit="s") for n, days in periods.items()}}
        else:
            rule = {"split_last": {name: f"{days}d" for name, days in periods.items()}}
        had[shardsmith.convert(source, out, split_by="ts", **rule, **options).version] = expected
        if logs.random.random() < 0.4:
            had[shardsmith.compact(out).version] = expected
        if logs.random.random() < 0.4:
            shardsmith.gc(out, keep_days=0, keep_versions=1)

        data = reader.open(out)
        assert max(data.read("train")["ts"].to_pylist()) < min(data.read("val")["ts"].to_pylist())
        for split, rows in expected.groupby("split"):
            assert pairs(read(data.select(split))) == pairs(read(data.select(split, since=0))) == pairs(rows)
            for version, earlier in had.items():
                new = rows[~rows["serial"].isin(earlier["serial"][earlier["split"] == split])]
                assert pairs(read(data.select(split, since=version))) == pairs(new), (night, split, version)
        if options["grow_vocab"] and on_missing == "drop":
            assert set(expected["item"][expected["split"] == "train"]) <= set(data.vocabulary("item"))
            assert not data.statistics("item")["unknown"]
    assert shardsmith.verify(out).ok


@pytest.mark.parametrize("seed", range(4))
def test_random_nights_with_histories(tmp_path, seed):
    """Each row's `time` repeats its `ts`, so that a list of lags shows when its values were."""
    logs, out, had = Logs(tmp_path / "logs", seed), tmp_path / "out", {}
    lags = {"lags": {"item": 3, "time": 3}, "series": "user", "min_lags": seed % 2}
    source = shardsmith.Table(logs.folder, types={"ts": "timestamp[s]"}, vocab=["item"], **lags)
    options = {"layout": ("rows", "packed")[seed // 2], "on_missing": "keep", "grow_vocab": True, "workers": 1}

    def add_rows(name, count):
        rows = [row | {"time": row["ts"]} for row in logs.rows(count, [logs.day])]
        latest = max((row["ts"] for row in logs.files.get(name, ())), default=0)
        later = sorted((row for row in rows if row["ts"] >= latest), key=lambda row: row["ts"])
        logs.write(name, logs.files.get(name, []) + later)

    for night in range(7):
        if night and logs.random.random() < 0.5:
            add_rows(f"day{logs.day:02}.csv", 30)
        if night == 4:
            (logs.folder / "day01.csv").unlink()
        for _ in range(logs.random.choice([1, 1, 2]) if night else 4):
            logs.day += 1
            add_rows(f"day{logs.day:02}.csv", 20)
        version = shardsmith.convert(source, out, split_by="ts", split_last={"val": "2d"}, **options).version
        if logs.random.random() < 0.4:
            shardsmith.compact(out)
            shardsmith.gc(out, keep_days=0, keep_versions=1)

        data, frame = reader.open(out), logs.frame()
        past = [frame[(frame["user"] == row.user) & (frame["ts"] < row.ts)][-3:] for row in frame.itertuples()]
        frame["past"] = past = pd.Series([(list(rows["time"]), list(rows["item"])) for rows in past])
        frame = frame[[len(times) >= lags["min_lags"] for times, _ in past]]
        is_held_out, words = frame["ts"] > frame["ts"].max() - 2 * DAY, data.vocabulary("item")
        for split, rows in (("train", frame[~is_held_out]), ("val", frame[is_held_out])):
            found = data.read(split, features=["time", "time_lags", "item_lags"]).to_pydict()
            assert all(
                max(times, default=0) < time for time, times in zip(found["time"], found["time_lags"], strict=True)
            )
            assert found["time_lags"] == [times for times, _ in rows["past"]]
            known = [[item if item in words else "[UNK]" for item in items] for _, items in rows["past"]]
            assert [[words[n] for n in ids] for ids in found["item_lags"]] == known
        assert not data.statistics("item_lags")["unknown"]
        had[version] = train = frame[~is_held_out]
        for earlier, rows in had.items():
            new = train[~train["serial"].isin(rows["serial"])]
            assert pairs(read(data.select("train", since=earlier))) == pairs(new)
    assert shardsmith.verify(out).ok
