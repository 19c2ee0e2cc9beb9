"""A few rows take a faster path than many, which must give the same arrays and the same errors."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardsmith
from shardsmith import DataError, Preprocessor, reader
from shardsmith.prediction import stacking

DAY = datetime.datetime(2024, 3, 1)
GOOD = {
    "int": [3, "4", -1, np.int32(7), 2.0, None, "", "?"],
    "float": [1.5, "2.25", 3, np.float32(0.1), float("nan"), None, ""],
    "double": [0.1, "0.30000000000000004", 7, None],
    "bool": [True, "false", np.True_, None],
    "time": [DAY, "2024-03-02", None],
    "text": ["a", "é", "", "?", None],
    "hashed": ["a", "é", "007", 12, "", None],
    "counted": ["a", "b", "new", "", None],
}
BAD = ["1 2 x", [1, 2], 1e300, "\udc80", {"a": 1}]
NAMES = [f"{kind}{number}" for kind in GOOD for number in range(4)]


@pytest.fixture(scope="module", params=[["?"], []])
def dataset(tmp_path_factory, request):
    values = {"int": [1, 5], "float": [0.5, 4], "double": [0.1, 9], "bool": [True, False], "time": [DAY, DAY]}
    columns = {name: [*values.get(name[:-1], "ab"), "?"] for name in NAMES}
    pd.DataFrame(columns | {"y": [0, 1, 0]}).to_csv(path := tmp_path_factory.mktemp("kinds") / "in.csv", index=False)
    options = {"hash": {"hashed[012]": 50, "hashed3": 7}, "vocab": "counted*", "types": {"double*": "float64"}}
    source = shardsmith.Table(path, label="y", null=request.param, **options)
    return shardsmith.convert(source, path.parent / "out", workers=1)


def outcome(prepare, given):
    try:
        features = prepare(given)
    except DataError as error:
        return str(error)
    assert all(values.flags.c_contiguous for values in features.values())
    return [(name, values.dtype, values.shape, repr(values.tolist())) for name, values in features.items()]


@pytest.mark.parametrize("seed", range(6))
def test_stacked_columns_give_what_separate_ones_do(dataset, seed, monkeypatch):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    scaled = [reader.Standardize(mask=bool(seed % 2)), reader.Log(), reader.Quantiles(2), reader.Fill(-1, mask=True)]
    choices = {"int": scaled, "float": scaled, "double": scaled, "hashed": [reader.OneHot(), reader.Fill()]}
    views = {name: pick(choices[name[:-1]][seed % 2 :][:3]) for name in NAMES if name[:-1] in choices}
    stack = {"numbers": ["int*", "float*"]} if seed > 3 else None
    prepare, results = Preprocessor(reader.Loader(dataset.path, views=views, fill=0, stack=stack)), []
    for _ in range(12):
        count = random.integers(1, 5)
        columns = {name: [pick(GOOD[name[:-1]]) for _ in range(count)] for name in NAMES}
        if random.random() < 0.3:
            columns[pick(NAMES)][-1] = pick(BAD)
        if random.random() < 0.5:
            columns = {name: ["" if cell is None else str(cell) for cell in cells] for name, cells in columns.items()}
        rows = [dict(zip(NAMES, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        typed = {name: pa.array([pick([GOOD[name[:-1]][0], None])] * count) for name in NAMES if random.random() < 0.5}
        for given in (rows, rows[0], columns | typed):
            results.append(outcome(prepare, given))
            with monkeypatch.context() as patch:
                patch.setattr(stacking, "_MOST_ROWS", 0)
                assert results[-1] == outcome(prepare, given)
    assert sum(isinstance(each, list) for each in results) > len(results) / 2


def test_categorical_columns_may_have_more_categories_together_than_their_codes_hold(convert):
    frame = pd.DataFrame({name: pd.Categorical([f"{name}{i}" for i in range(100)]) for name in "abc"})
    loader = reader.Loader(convert(frame, hash={"*": 1000}).path, batch_size=100, training=False)
    np.testing.assert_equal(Preprocessor(loader)(frame), next(iter(loader)))


def test_a_number_does_not_depend_on_the_types_of_those_in_other_rows(convert):
    prepare = Preprocessor(reader.Loader(convert("n,x\n1,0.5\n2,1.5\n").path))
    found = prepare([{"n": 2**53 + 1, "x": 3}, {"n": 2.0, "x": 0.1}])
    assert (found["n"].tolist(), found["x"].tolist()) == ([2**53 + 1, 2], [3, np.float32(0.1)])
