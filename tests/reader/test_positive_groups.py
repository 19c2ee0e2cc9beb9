"""`groups(positives=...)`."""

import collections

import numpy as np
import pandas as pd
import pytest

import shardsmith
from shardsmith import reader


def lists(selection, epoch=0, **options):
    """Returns the row numbers and the labels of each sample, without its padding."""
    batches = reader.Loader(selection, features=[], record_number=True, batch_size=7, **options).epoch(epoch)
    return [
        (rows[mask].tolist(), labels[mask].tolist())
        for features, all_labels, *_ in batches
        for rows, mask, labels in zip(features["record_number"], features["mask"], all_labels, strict=True)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_samples_have_the_asked_number_of_positives(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"q": rng.integers(0, 60, 900) ** 2 // 70, "y": rng.choice([-1, 0, 0, 0, 0, 0, 0, 1, 2], 900)})
    frame.loc[frame.q % 5 == 0, "y"] = 0
    path = shardsmith.convert(shardsmith.Table(frame, label="y"), tmp_path, layout=["rows", "packed"][seed % 2]).path
    size, positives = int(rng.integers(3, 14)), int(rng.integers(1, 4))
    groups = reader.open(path).select().groups("q", size=size, positives=positives)
    counts = (frame.y > 0).groupby(frame.q).agg(["sum", "size"]).query("sum > 0")
    assert len(groups) == len(counts)
    for training in (True, False):
        found = lists(groups, training=training, weight="balanced")
        assert sorted(frame.q[rows[0]] for rows, _ in found) == counts.index.tolist()
        for rows, labels in found:
            [query] = set(frame.q[rows])
            has, total = counts.loc[query]
            assert rows == sorted(set(rows))
            assert labels == frame.y[rows].tolist()
            assert sum(label > 0 for label in labels) == min(has, positives)
            assert len(rows) == min(size, min(has, positives) + total - has)
    assert groups.read(record_number=True)["record_number"].to_pylist() == [row for rows, _ in found for row in rows]
    for part in (*groups.folds(2)[0], groups.sample(0.5), reader.mix([groups, groups])):
        assert all(max(labels) > 0 for _, labels in lists(part))


def test_every_row_is_drawn_about_equally_often(tmp_path):
    rows = [{"q": q, "y": int(i in (3, 4, 9))} for q in range(300) for i in range(13)]
    path = shardsmith.convert(shardsmith.Table(rows, label="y"), tmp_path).path
    groups = reader.open(path).select().groups("q", size=3, positives=1)
    drawn = collections.Counter(row % 13 for epoch in range(10) for rows, _ in lists(groups, epoch) for row in rows)
    np.testing.assert_allclose(
        [drawn[i] for i in range(13)], [1000 if i in (3, 4, 9) else 600 for i in range(13)], 0.15
    )


@pytest.mark.parametrize(("size", "positives"), [(2, 1), (4, 2), (5, 1)])
def test_a_triple_stays_together(tmp_path, size, positives):
    (tmp_path / "queries.tsv").write_text("".join(f"q{i}\ta b\n" for i in range(20)))
    (tmp_path / "documents.tsv").write_text("".join(f"d{i}\tc d\n" for i in range(400)))
    (tmp_path / "triples.tsv").write_text("".join(f"q{i % 20}\td{2 * i}\td{2 * i + 1}\n" for i in range(200)))
    source = shardsmith.Pairs(
        tmp_path / "triples.tsv", queries=tmp_path / "queries.tsv", documents=tmp_path / "documents.tsv"
    )
    groups = reader.open(shardsmith.convert(source, tmp_path / "out").path).select().groups("query_id", size, positives)
    seen = set()
    for rows, _ in (sample for epoch in range(5) for sample in lists(groups, epoch)):
        assert len(rows) == size
        assert all(row + 1 in rows for row in rows if row % 2 == 0)
        seen.update(rows)
    assert len(seen) > 100


def test_positives_need_a_label_that_is_above_zero_somewhere(tmp_path):
    rows = [{"q": i // 2, "y": -(i % 2)} for i in range(8)]
    data = reader.open(shardsmith.convert(shardsmith.Table(rows, label="y"), tmp_path / "a").path)
    with pytest.raises(shardsmith.UsageError, match="no selected row has a label above 0"):
        data.select().groups("q", positives=1)
    with pytest.raises(shardsmith.UsageError, match="positives must be a whole number from 1 to 2"):
        data.select().groups("q", size=2, positives=3)
    with pytest.raises(shardsmith.UsageError, match="needs rows that have a label"):
        reader.open(shardsmith.convert(shardsmith.Table(rows), tmp_path / "b").path).select().groups("q", positives=1)
