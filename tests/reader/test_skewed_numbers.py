"""The views `Log` and `Quantiles`, compared with NumPy."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from shardsmith import DatasetError, Preprocessor, Table, UsageError, reader
from shardsmith.reader import Log, Quantiles
from shardsmith.store.distributions import QuantileSketch


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def loader(source, views, *split):
    return reader.Loader(source, *split, features=list(views), views=views, batch_size=10**6, training=False)


def read(source, views, *split):
    return next(iter(loader(source, views, *split)))


def by_numpy(values, train, n):
    return np.digitize(values, np.quantile(train, np.arange(1, n) / n))


def skewed(count, seed=0):
    return np.random.default_rng(seed).lognormal(0, 4, count)


def test_log_keeps_the_sign_and_masks_what_is_not_a_number(convert, tmp_path):
    floats, whole = [0.0, 1e-12, -3.5, 1e300, None, np.inf, np.nan], [0, 1, -7, 2**63 - 1, None, -(2**63), 5]
    lists = [[1, 9], [], None, [0], [3], [-1, 2], [4]]
    data = convert(parquet(tmp_path / "a.parquet", x=floats, n=whole, many=lists))
    found = read(data.path, {"x": Log(mask=True), "n": Log(), "many": Log(length=1)})
    assert found["x"].dtype == np.float32
    np.testing.assert_allclose(found["x"], [0, 1e-12, -np.log(4.5), np.log(1e300), 0, 0, 0], rtol=1e-6)
    assert found["x_mask"].tolist() == [True] * 4 + [False] * 3
    np.testing.assert_allclose(found["n"], np.log([1, 2, 1 / 8, 2.0**63, 1, 2.0**-63, 6]), rtol=1e-6)
    np.testing.assert_allclose(found["many"][:, 0], np.log([2, 1, 1, 1, 4, 1 / 2, 5]), rtol=1e-6)


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_buckets_are_those_of_numpy_on_train(layout, tmp_path):
    train, val = np.sort(skewed(5000)) - 3, 100 * skewed(300, 1)
    files = {name: parquet(tmp_path / f"{name}.parquet", x=x) for name, x in (("train", train), ("val", val))}
    out = shardsmith.convert(Table(files), tmp_path / "out", layout=layout).path
    found = read(out, {"x": Quantiles(20)})["x"]
    assert found.dtype == np.int64
    assert found.tolist() == by_numpy(train, train, 20).tolist()
    edges = reader.open(out).quantiles("x", 20)
    np.testing.assert_allclose(edges, np.quantile(train, np.arange(1, 20) / 20, method="averaged_inverted_cdf"))
    assert read(out, {"x": Quantiles(20)}, "val")["x"].tolist() == np.digitize(val, edges).tolist()

    some = reader.open(out).select().where(pc.field("x") > 0)
    assert read(some, {"x": Quantiles(20)})["x"].tolist() == found[train > 0].tolist()


def test_ties_missing_values_and_lists(convert, tmp_path):
    clicks, rare = [0] * 95 + [1, 2, 3, 50, None], [1] * 97 + [0] * 3
    lists = [[2 * i, 2 * i + 1] for i in range(99)] + [[198]]
    odd = [np.inf, -np.inf, np.nan, *range(97)]
    data = convert(parquet(tmp_path / "a.parquet", clicks=clicks, rare=rare, same=[7.0] * 100, many=lists, odd=odd))
    views = {"clicks": Quantiles(10, missing=10), "rare": Quantiles(2), "same": Quantiles(4)}
    found = read(data.path, views | {"many": Quantiles(2, mask=True), "odd": Quantiles(3, missing=-1)})
    assert found["clicks"].tolist() == [4] * 95 + [9] * 4 + [10]
    assert found["rare"].tolist() == rare
    assert set(found["same"]) == {2}
    assert found["many"][found["many_mask"]].tolist() == [0] * 99 + [1] * 100
    assert found["odd"][:3].tolist() == [2, 0, -1]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32) | st.integers(-2, 2), min_size=1),
    st.integers(2, 30),
)
def test_each_value_is_in_the_bucket_of_its_middle_rank(values, n):
    (sketch := QuantileSketch()).add(x := np.array(values, np.float64))
    twice_the_ranks = (x[:, None] > x).sum(1) + (x[:, None] >= x).sum(1)
    assert (
        np.digitize(x, sketch.distribution().boundaries(n)).tolist() == (twice_the_ranks * n // (2 * len(x))).tolist()
    )


@pytest.mark.parametrize("order", ["random", "rising", "falling"])
def test_the_sketch_is_accurate_and_small_however_the_values_arrive(order):
    x = skewed(300_007)
    x = {"random": x, "rising": np.sort(x), "falling": np.sort(x)[::-1]}[order]
    whole, parts = QuantileSketch(1024), QuantileSketch(1024)
    whole.add(x)
    for part in np.array_split(x, 97):
        parts.add(part)
    assert whole.distribution().boundaries(100) == parts.distribution().boundaries(100)
    ranks = np.sort(x).searchsorted(whole.distribution().boundaries(100)) / len(x)
    assert np.abs(ranks - np.arange(1, 100) / 100).max() < 0.003
    assert sum(map(len, whole._levels.values())) <= 8 * 1024


def test_a_refit_moves_the_boundaries_but_not_those_of_a_saved_preprocessor(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    parquet(raw / "1.parquet", x=(first := skewed(1000)), y=first)
    views = {"x": Quantiles(10), "y": Log()}
    out = shardsmith.convert(Table(raw, types={"*": "float64"}), tmp_path / "out").path
    Preprocessor(loader(out, views)).save(tmp_path / "saved")
    before = read(out, views)

    parquet(raw / "2.parquet", x=(second := 1000 * skewed(1000, 1)), y=second)
    shardsmith.convert(Table(raw, types={"*": "float64"}), out, refit=True)
    both = np.r_[first, second]
    assert read(out, views)["x"].tolist() == by_numpy(both, both, 10).tolist()
    pinned = Quantiles(10, boundaries=reader.open(out, version=1).quantiles("x", 10))
    assert read(out, {"x": pinned})["x"][:1000].tolist() == before["x"].tolist()

    shutil.rmtree(out)
    prepare = Preprocessor.load(tmp_path / "saved")
    for found in (prepare(raw / "1.parquet"), prepare([{"x": str(x), "y": x} for x in first[:9].tolist()])):
        for name, values in found.items():
            assert values.tobytes() == before[name][: len(values)].tobytes()


def test_schema_from_and_mixes_use_the_original(tmp_path):
    (home := tmp_path / "home").mkdir()
    train, new = skewed(1000), 5 * skewed(200, 1)
    first = shardsmith.convert(Table(parquet(tmp_path / "a.parquet", x=train)), home / "first").path
    source = Table(parquet(tmp_path / "b.parquet", x=new))
    second = shardsmith.convert(source, home / "second", schema_from=first).path
    shardsmith.convert(source, home / "third", schema_from=second)
    assert shardsmith.convert(source, second, schema_from=first).version == 1
    edges, views = reader.open(first).quantiles("x", 8), {"x": Quantiles(8)}
    mixed = reader.mix([reader.open(first).select(), reader.open(second).select()])
    assert read(mixed, views)["x"].tolist() == np.digitize(read(mixed, {"x": reader.Fill()})["x"], edges).tolist()

    moved = home.rename(tmp_path / "moved")
    for name in ("second", "third"):
        assert read(moved / name, views)["x"].tolist() == np.digitize(new, edges).tolist()
    shutil.rmtree(moved / "first")
    shardsmith.convert(source, moved / "first")  # another dataset in its place
    with pytest.raises(DatasetError, match=r"needs the train split of version 1 of .*first.*boundaries="):
        read(moved / "second", views)


def test_a_dataset_of_the_first_release_has_quantiles():
    data = reader.open(next((Path(__file__).parents[1] / "released/format-1/table").rglob("manifest.json")).parent)
    name = next(name for name, feature in data.features.items() if feature.type.startswith("float"))
    values = data.read()[name].drop_null().to_numpy()
    values = values[np.isfinite(values)]
    assert abs(np.mean(values < data.quantiles(name, 2)[0]) - 0.5) <= 0.5 / len(set(values))


def test_what_cannot_work_is_refused(convert):
    data = convert("x,word,empty,many\n1,a,,1|2\n2,b,,3\n", types={"empty": "float32"}, multi={"many": "|"})
    for views, message in (
        ({"word": Log()}, 'Log is for numbers, but "word" is text'),
        ({"word": Quantiles(2)}, 'Quantiles is for numbers, but "word" is text'),
        ({"empty": Quantiles(2)}, 'values of "empty" in train, but there are none'),
        ({"nope": Quantiles(2)}, "no feature"),
    ):
        with pytest.raises(UsageError, match=message):
            read(data.path, views)
    for options in ({"n": 1}, {"n": 2.5}, {"n": 3, "missing": 4}, {"n": 3, "boundaries": [2, 1]}):
        with pytest.raises(UsageError, match="must be"):
            Quantiles(**options)


def test_keras_gives_the_same_also_after_saving(convert, tmp_path):
    import keras

    wide = 1 + np.arange(50) * 1e-12  # float32 cannot tell these apart
    columns = {"x": [*(skewed(49) - 1), None], "wide": wide, "n": [0] * 40 + [10**i for i in range(10)]}
    columns |= {"m": np.arange(50) ** 5, "pair": [[i, i * i] for i in range(50)]}
    data = convert(parquet(tmp_path / "a.parquet", **columns), types={"wide": "float64", "x": "float64"})
    given = {name: np.array(values, float if name == "x" else None) for name, values in columns.items()}
    for views in (
        {"x": Log(mask=True), "wide": Quantiles(5), "n": Quantiles(10), "m": Log(), "pair": Quantiles(4)},
        {"x": Quantiles(2, missing=2, mask=True), "pair": Log()},
    ):
        Preprocessor(loader(data.path, views)).keras().save(tmp_path / "model.keras")
        found = keras.saving.load_model(tmp_path / "model.keras")({name: given[name] for name in views})
        for name, expected in read(data.path, views).items():
            np.testing.assert_array_equal(found[name].numpy(), expected, name, strict=True)
