"""The results of tasks with many columns are held compressed and stored in parts, which must change nothing else."""

import gc
import pickle

import numpy as np
import pytest

import shardsmith
from shardsmith import reader
from shardsmith.conversion import provenance, results
from shardsmith.conversion.compressed_mapping import MANY_COLUMNS
from shardsmith.conversion.published import PublishedVersion
from shardsmith.store.folder import DatasetFolder

NAMES = [f"x{i}" for i in range(MANY_COLUMNS + 4)]


def write_day(folder, day):
    values = np.random.default_rng(day).integers(0, 1000, (40, len(NAMES))) + 1000 * day
    folder.mkdir(exist_ok=True)
    np.savetxt(folder / f"day{day}.csv", values, "%d", ",", header=",".join(NAMES), comments="")
    return values


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_a_wide_table_keeps_its_statistics_and_its_tasks_from_night_to_night(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(provenance, "_MAX_STATISTICS", 2 * len(NAMES))
    raw, out, days = tmp_path / "raw", tmp_path / "out", []
    for day in range(4):
        days.append(write_day(raw, day))
        summary = shardsmith.convert(shardsmith.Table(raw), out, layout=layout)
        assert summary.tasks_run == 1
    assert summary.drift["features"]["x7"]["mean"] == pytest.approx(
        [np.mean(days[:3], (0, 1))[7], days[3][:, 7].mean()]
    )
    assert shardsmith.convert(shardsmith.Table(raw), out).tasks_run == 0

    published, whole = PublishedVersion.find(DatasetFolder(str(out))), np.concatenate(days)
    assert len(published.folder.provenance(published.manifest)) == 2
    found = [published.manifest.splits["train"].statistics[name] for name in NAMES]
    assert [(each.min, each.max) for each in found] == list(zip(whole.min(0), whole.max(0), strict=True))
    np.testing.assert_allclose([(each.mean, each.std) for each in found], np.c_[whole.mean(0), whole.std(0)])
    assert reader.open(out).read()["x259"].to_pylist() == whole[:, 259].tolist()


def test_a_compressed_result_is_small_and_stores_the_same_json(tmp_path, monkeypatch):
    write_day(tmp_path / "raw", 0)
    shardsmith.convert(shardsmith.Table(tmp_path / "raw"), tmp_path / "out")
    [held] = PublishedVersion.find(DatasetFolder(str(tmp_path / "out"))).provenance.results.values()
    monkeypatch.setattr(results, "MANY_COLUMNS", 10**9)
    [plain] = results.from_json(results.to_json([held]))
    assert results.to_json([plain]) == results.to_json([held])
    assert plain == held == pickle.loads(pickle.dumps(held))
    assert len(pickle.dumps(held)) < len(pickle.dumps(plain)) / 3


def test_a_run_leaves_the_garbage_collector_as_it_was(tmp_path):
    (tmp_path / "wide.csv").write_text(",".join(NAMES) + "\n" + ",".join("1" * len(NAMES)) + "\n")
    before = gc.get_threshold(), gc.isenabled()
    shardsmith.convert(shardsmith.Table(tmp_path / "wide.csv"), tmp_path / "out")
    assert (gc.get_threshold(), gc.isenabled()) == before
