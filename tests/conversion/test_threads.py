"""Data in memory and small runs are converted in threads of the calling process."""

import threading
import time

import pandas as pd
import pytest

import shardsmith
from shardsmith import Table
from shardsmith.conversion.execution.task import Task
from shardsmith.conversion.workers import pool
from shardsmith.store.folder import DatasetFolder

FRAME = pd.DataFrame({"n": range(20_000), "word": [f"w{n % 97}" for n in range(20_000)]})
OPTIONS = {"shard_size": 200_000, "split": {"train": 0.8, "val": 0.2}}


@pytest.fixture
def threads(monkeypatch):
    """The names of the threads of this process that have run a task."""
    names, run = set(), Task.run
    monkeypatch.setattr(pool, "_MIN_THREAD_COST", 0)
    monkeypatch.setattr(Task, "run", lambda *arguments: names.add(threading.current_thread().name) or run(*arguments))
    return names


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_threads_write_the_same_shards_as_one_worker(tmp_path, threads, layout):
    for workers in (1, 3):
        threads.clear()
        shardsmith.convert(
            Table(FRAME, vocab="word"), tmp_path / f"{workers}", workers=workers, layout=layout, **OPTIONS
        )
    alone, shared = (DatasetFolder(tmp_path / name).manifest() for name in "13")
    assert (shared.splits, shared.vocabularies) == (alone.splits, alone.vocabularies)
    if layout == "rows":  # a packed task takes all of so few rows
        assert {name.partition("_")[0] for name in threads} == {"shardsmith"}


def test_a_function_of_the_user_never_runs_in_threads(tmp_path, threads):
    shardsmith.convert(Table(FRAME, function=lambda batch: batch, function_version="1"), tmp_path, **OPTIONS)
    assert threads == {"MainThread"}


def test_a_failure_ends_the_other_threads(tmp_path, threads, monkeypatch):
    def run(task, _, report):
        if not task.group.pieces[0].start:
            raise shardsmith.DataError("the first task fails")
        for _ in range(3000):
            report(0)
            time.sleep(0.01)
        threads.add("was not stopped")

    monkeypatch.setattr(Task, "run", run)
    with pytest.raises(shardsmith.DataError, match="the first task fails"):
        shardsmith.convert(Table(FRAME), tmp_path, workers=2, **OPTIONS)
    assert (threads, DatasetFolder(tmp_path).is_published()) == (set(), False)
