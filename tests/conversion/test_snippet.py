"""The code that a conversion and `plan` print runs as it is written, and invents no value that it does not show."""

import numpy as np
import pyarrow as pa
import pytest

import shardsmith
from helpers import write_files

TABLE = {"unit price": [1.5, None, 0.0], "ok": [True, None, False], "ids": [[0, 1], [2], None], "y": [0, 1, 0]}


def tokens(folder, *texts):
    return shardsmith.Tokens(write_files(folder, {f"a/{i}.txt": text for i, text in enumerate(texts)}))


CASES = {
    "complete": (lambda _: shardsmith.Table(pa.table({"x": [0, 1], "ids": [[1, 2], [3]]})), "", set()),
    "missing": (
        lambda _: shardsmith.Table(pa.table(TABLE), label="y"),
        ', views={"ids": reader.Fill(mask=True)}, fill=0',
        {"ids_mask"},
    ),
    "token 0": (lambda raw: tokens(raw, "5 0", "5"), ', views={"tokens": reader.Buckets(mask=True)}', {"tokens_mask"}),
    "long": (
        lambda raw: tokens(raw, "0 " * 300_000, *(f"{i} " * (1 + i % 3) for i in range(255))),
        ', views={"tokens": reader.Window(4096, mask=True)}',
        {"tokens_mask"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_runs(case, tmp_path):
    source, options, masks = CASES[case]
    summary = shardsmith.convert(source(tmp_path / "raw"), tmp_path / "out", workers=1)
    line = str(summary).splitlines()[-1]
    assert line.endswith(f'"train", batch_size=256{options}); batches = loader.keras()')
    plan = shardsmith.plan(tmp_path / "out", batch_size=256)
    for code in (line, plan.code):
        exec(code, names := {})
        [batch] = names["batches"]
        features = batch[0] if isinstance(batch, tuple) else batch
        assert {name for name in features if name.endswith("_mask")} == masks
    assert features.keys() == names["inputs"].keys() == plan.arrays.keys() - {"y", "label"}


def test_plan_takes_a_fill_and_an_explicit_pad_value(tmp_path):
    path = shardsmith.convert(shardsmith.Table(pa.table({"x": [0.5, None]})), tmp_path / "table", workers=1).path
    assert "The code makes them 0" in shardsmith.plan(path).notes[0]
    exec(shardsmith.plan(path, fill=np.nan).code, names := {})
    assert np.isnan(next(iter(names["batches"]))["x"]).sum() == 1
    path = shardsmith.convert(tokens(tmp_path / "raw", "5 0", "5"), tmp_path / "tokens", workers=1).path
    code = shardsmith.plan(path, views={"tokens": shardsmith.reader.Window(2, pad_value=0)}).code
    assert 'views = {"tokens": reader.Window(length=2, pad_value=0)}' in code
