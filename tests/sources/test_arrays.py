"""Arrays come back as NumPy wrote them."""

import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import shardsmith
from helpers import run_python
from shardsmith import Arrays, DataError, UsageError, reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.sources.arrays import pieces
from shardsmith.tables import npy

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(0, 256, (60, 5, 4), np.uint8), np.arange(60, dtype=np.uint8) % 3


def converted(source, out, **options):
    return reader.open(shardsmith.convert(source, out, **{"workers": 1} | options).path)


def stored(data, name, split="train"):
    return np.array(data.read(split)[name].to_pylist())


def save_folder(folder, **arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    return folder


def written(how, folder, **arrays):
    if how == "dict":
        return arrays
    if how == "folder":
        return save_folder(folder / "raw", **arrays)
    if how == "memmap":
        return {path.stem: np.load(path, mmap_mode="r") for path in save_folder(folder / "raw", **arrays).iterdir()}
    getattr(np, how)(folder / "raw.npz", **arrays)
    return folder / "raw.npz"


@pytest.mark.parametrize("how", ["savez", "savez_compressed", "folder", "dict", "memmap"])
def test_every_form_of_input_gives_the_same_rows_in_several_pieces(how, tmp_path):
    x = RANDOM.normal(size=(900, 7, 9))
    arrays = {"x": np.asfortranarray(x.astype(">f8")), "plain": x.astype("f4"), "y": np.arange(900, dtype=">i2")}
    summary = shardsmith.convert(
        Arrays(written(how, tmp_path, **arrays), label="y"), tmp_path / "out", shard_size="100KB", workers=1
    )
    data = reader.open(summary.path)
    assert (summary.tasks_run > 3) == (how != "savez_compressed")
    assert {name: feature.describe() for name, feature in data.features.items()} == {
        "x": "float64 [7, 9]",
        "plain": "float32 [7, 9]",
        "y": "int64",
    }
    for name, values in arrays.items():
        np.testing.assert_array_equal(stored(data, name), values)


@settings(max_examples=60, deadline=None)
@given(
    hnp.arrays(hnp.integer_dtypes() | hnp.boolean_dtypes(), hnp.array_shapes(max_dims=4, max_side=5)),
    st.sampled_from("CF"),
    st.sampled_from([0, 1 << 20]),
    st.data(),
)
def test_any_run_of_rows_is_read_as_numpy_slices_it(tmp_path_factory, values, order, gap, draw):
    np.savez(path := tmp_path_factory.getbasetemp() / "rows.npz", other=[1], x=np.asarray(values, order=order))
    start = draw.draw(st.integers(0, len(values) - 1))
    stop, count = draw.draw(st.integers(start + 1, len(values))), draw.draw(st.integers(1, 3))
    with pytest.MonkeyPatch.context() as patch, npy.archive(str(path)) as arrays:
        for name, value in (("_GAP_BYTES", gap), ("_READ_BYTES", 30)):
            patch.setattr(npy, name, value)
        patch.setattr(pieces, "_SLAB_BYTES", 40)
        blocks = list(pieces._blocks(arrays["x"](), start, stop, count))
    assert [len(block) for block in blocks[:-1]] == [count] * (len(blocks) - 1)
    np.testing.assert_array_equal(np.concatenate(blocks), values[start:stop])


@pytest.mark.parametrize("names", ["x_train y_train x_test y_test", "train_x train_y test_x test_y"])
def test_names_give_the_splits(names, tmp_path):
    np.savez(tmp_path / "mnist.npz", **dict(zip(names.split(), (X[:50], Y[:50], X[50:], Y[50:]), strict=True)))
    command(
        ["convert", "arrays", str(tmp_path / "mnist.npz"), "-o", str(tmp_path / "a"), "--label", "y"], None, None, False
    )
    data = reader.open(tmp_path / "a")
    assert data.splits == {"train": 50, "test": 10}
    np.testing.assert_array_equal(stored(data, "x", "test"), X[50:])
    np.testing.assert_array_equal(stored(data, "y"), Y[:50])

    source = Arrays(tmp_path / "mnist.npz", label="y")
    splits = converted(source, tmp_path / "b", split={"train": 0.7, "val": 0.3}).splits
    assert (splits["test"], splits["train"] + splits["val"], splits["val"] > 5) == (10, 50, True)
    with pytest.raises(UsageError, match='named for "train", "test"'):
        converted(Arrays(tmp_path / "mnist.npz", split="val"), tmp_path / "c")
    only = converted(Arrays(tmp_path / "mnist.npz", label=names.split()[1], exclude="*test*"), tmp_path / "d")
    assert (only.splits, list(only.features)) == ({"train": 50}, names.split()[:2])


def test_a_test_split_needs_no_label_and_other_arrays_must_be_excluded(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=np.eye(3)[Y], x_test=X[:7], names=np.array([{}], object))
    with pytest.raises(DataError, match='"names" does not'):
        converted(Arrays(tmp_path / "a.npz", label="y"), tmp_path / "out")
    data = converted(Arrays(tmp_path / "a.npz", label="y", exclude="names"), tmp_path / "out")
    np.testing.assert_array_equal(stored(data, "y"), np.eye(3)[Y])
    assert data.read("test")["y"].null_count == 7


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_a_nightly_run_converts_only_the_new_chunk(layout, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    np.savez(raw / "part2.npz", x_train=X[:15], y_train=Y[:15], x_test=X[15:20], y_test=Y[15:20])
    save_folder(raw / "part9", x=X[20:40], y=Y[20:40])
    run = lambda **more: shardsmith.convert(Arrays(raw, label="y"), tmp_path / "out", layout=layout, workers=1, **more)  # noqa: E731
    before = reader.open(run().path).files()
    assert run().tasks_run == 0
    np.savez_compressed(raw / "part10.npz", y=Y[40:], x=X[40:])
    assert run().tasks_run == 1
    data = reader.open(tmp_path / "out")
    assert set(before) < set(data.files())
    np.testing.assert_array_equal(stored(data, "x"), np.concatenate([X[:15], X[20:]]))

    os.remove(data.files("test")[0])
    shardsmith.verify(tmp_path / "out", repair=True)
    np.testing.assert_array_equal(stored(reader.open(tmp_path / "out"), "x", "test"), X[15:20])
    np.save(raw / "part9/y.npy", Y[20:40] + 1)
    np.testing.assert_array_equal(stored(reader.open(run().path), "y")[15:35], Y[20:40] + 1)

    np.savez(raw / "part11.npz", x=X[:2].astype(np.float32), y=Y[:2])
    with pytest.raises(DataError, match=r'part11.npz:1: column "x" expects uint8 \[5, 4\], got "float32 \[5, 4\]"'):
        run()
    assert run(max_bad=2).rejected == 2


def test_chunks_of_different_types_can_be_cast_and_those_of_different_lengths_are_variable(tmp_path):
    np.savez(tmp_path / "a.npz", x=X)
    np.savez(tmp_path / "b.npz", x=X[:9, :2].astype(np.float64))
    with pytest.raises(DataError, match="use --type x=float64"):
        converted(Arrays(tmp_path / "*.npz"), tmp_path / "out")
    data = converted(Arrays(tmp_path / "*.npz", types={"x": "float32"}), tmp_path / "out")
    assert data.features["x"].describe() == "float32 [?, 4]"
    assert data.read()["x"].to_pylist() == X.tolist() + X[:9, :2].tolist()


def test_a_cast_rejects_the_rows_that_it_would_change(tmp_path):
    x = np.array([[1, 2], [1.5, 2], [np.nan, 0], [1e30, 0], [-3, 4]])
    data = converted(Arrays({"x": x}, types={"x": "int64"}), tmp_path / "out", max_bad=3)
    assert (data.read()["x"].to_pylist(), data.rejects()["line"].to_pylist()) == ([[1, 2], [-3, 4]], [2, 3, 4])


@pytest.mark.parametrize(
    ("labels", "kind", "values"),
    [
        (np.array([[3], [1]], np.uint8), "int64", [3, 1]),
        (np.array([0.1, 1 / 3]), "float64", [0.1, 1 / 3]),
        (np.array([0.5, 2], np.float16), "float32", [0.5, 2]),
        (np.array([True, False]), "bool", [True, False]),
        (np.array([2**63, 1], np.uint64), "uint64", [2**63, 1]),
        (np.array(["ü", "007"]), "class", [1, 0]),
        (np.array([b"dog", b"cat"]), "class", [1, 0]),
        (np.eye(2, dtype=np.float32), "float32 [2]", [[1, 0], [0, 1]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels(labels, kind, values, tmp_path):
    data = converted(Arrays(written("savez", tmp_path, x=X[:2], y=labels), label="y"), tmp_path / "out")
    assert (data.features["y"].describe(), data.read()["y"].to_pylist()) == (kind, values)


def test_other_columns_keep_their_values(tmp_path):
    arrays = {
        "when": np.array(["2024-03-01", "NaT"], "M8[D]"),
        "words": np.array([["a", "b"], ["", "d"]]),
        "gaps": np.array([np.nan, 1.5], np.float32),
        "point": np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i4"), ("xy", ">f4", 2)]),
    }
    found = converted(Arrays(written("savez", tmp_path, **arrays)), tmp_path / "out").read().to_pydict()
    assert found.pop("when") == arrays["when"].astype("M8[us]").tolist()
    assert found.pop("gaps") == [None, 1.5]
    assert found == {"words": [["a", "b"], ["", "d"]], "point.id": [1, 4], "point.xy": [[2, 3], [5, 6]]}


def test_lists_in_a_dict(tmp_path):
    ragged = [np.ones((n, 2), np.int8) for n in (2, 0, 3)]
    arrays = {"r": ragged, "m": [[1, 2], [3, 4], [5, 6]], "t": np.array(["a", None, "c"], object), "n": [1, 2.5, 3]}
    data = converted(Arrays(arrays), tmp_path / "out")
    assert [each.describe() for each in data.features.values()] == ["int8 [?, 2]", "int64 [2]", "text", "float64"]
    assert data.read().to_pydict() == arrays | {"r": [each.tolist() for each in ragged], "t": ["a", None, "c"]}
    assert shardsmith.convert(Arrays(arrays), tmp_path / "out").tasks_run == 0
    ragged[0][0, 0] = 7
    assert converted(Arrays(arrays), tmp_path / "out").record(0)["r"][0] == [7, 1]


def test_files_that_are_named_one_by_one_and_selections(tmp_path):
    save_folder(raw := tmp_path / "raw", x_train=X, y_train=Y, x_test=X[:5], y_test=Y[:5], unrelated=[1])
    paths = {split: [raw / f"{name}_{split}.npy" for name in "xy"] for split in ("train", "test")}
    data = converted(Arrays(paths, label="y"), tmp_path / "out")
    assert data.splits == {"train": 60, "test": 5}
    assert data.select("train").where(pc.field("y") == 1).read()["x"].to_pylist() == X[Y == 1].tolist()
    assert len(data.select("train", "test").distinct()) == 60


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def flipped(path):
    data = bytearray(path.read_bytes())
    data[600] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("how", "arrays", "harm", "message"),
    [
        ("savez", {"x": X, "y": Y[:7]}, None, '"x" has 60, "y" has 7'),
        ("dict", {"x": X, "y": Y[:7]}, None, "same first dimension"),
        ("savez", {"x": X, "rate": 8000}, None, '"rate" is a single value'),
        ("savez", {"x": np.array([Trap()], object)}, None, "never loaded"),
        ("folder", {"x": np.array([Trap()], object)}, None, "never loaded"),
        ("folder", {"x": X}, lambda path: path.write_bytes(pickle.dumps(Trap())), "never loaded"),
        ("savez", {"x": X * 1j}, None, "complex numbers"),
        ("savez", {"x": np.zeros((4, 3, 0))}, None, "only its first axis may be empty"),
        ("savez", {"x": X[:0]}, None, "is empty"),
        ("savez", {}, None, "has no array"),
        ("dict", {"x": [1, ["a"]]}, None, "different types"),
        ("folder", {"x": X}, cut_short, "cut short"),
        ("savez", {"x": X}, cut_short, "not a complete .npz"),
        ("savez", {"x": X}, flipped, "fails its checksum"),
        ("savez_compressed", {"x": X}, flipped, "not a complete .npz|no .npy array"),
        ("dict", {"x": np.broadcast_to(np.uint8(0), (2, 10**9))}, None, "the limit is 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(how, arrays, harm, message, tmp_path):
    paths = written(how, tmp_path, **arrays)
    if harm:
        harm(paths / "x.npy" if how == "folder" else paths)
    with pytest.raises(DataError, match=message):
        converted(Arrays(paths), tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()


def test_inputs_must_have_the_same_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, w=Y)
    np.savez(tmp_path / "b.npz", x=X)
    with pytest.raises(DataError, match=r'b.npz: unlike .*a.npz, it lacks "w"'):
        converted(Arrays(tmp_path / "*.npz"), tmp_path / "out")
    with pytest.raises(UsageError, match='there is no column "z"'):
        converted(Arrays(tmp_path / "a.npz", label="z"), tmp_path / "out")
    with pytest.raises(UsageError, match="need names"):
        Arrays((X, Y))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED], ids=["stored", "compressed"])
def test_a_large_array_is_never_held_whole(method, tmp_path):
    converted(Arrays({"x": X}), tmp_path / "warm")
    with zipfile.ZipFile(tmp_path / "big.npz", "w", method, compresslevel=1) as file, file.open("x.npy", "w") as member:
        np.save(member, np.broadcast_to(np.float64(1), (2400, 10_000)))
    tracemalloc.start()
    try:
        summary = shardsmith.convert(Arrays(tmp_path / "big.npz"), tmp_path / "out", workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (summary.records, peak < 90e6) == ({"train": 2400}, True)


def test_workers_share_a_file_and_give_the_same_shards_without_pandas(tmp_path):
    save_folder(tmp_path / "raw", x=RANDOM.random((3000, 20), np.float32), y=np.array(["a", "b"] * 1500))
    code = """if __name__ == "__main__":
        import sys, shardsmith
        source, found = shardsmith.Arrays(sys.argv[1] + "/raw", label="y"), []
        for n in (1, 2):
            out = shardsmith.convert(source, f"{sys.argv[1]}/{n}", workers=n, shard_size="100KB").path
            found.append([path.rpartition("/")[2] for path in shardsmith.reader.open(out).files()])
        print(found[0] == found[1], len(found[0]) > 2, "pandas" in sys.modules)"""
    assert run_python(code, tmp_path).stdout.split() == ["True", "True", "False"]


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_a_later_chunk_can_add_an_array_with_a_fixed_shape(layout, tmp_path):
    source, out = Arrays(tmp_path / "*.npz"), tmp_path / "out"
    np.savez(tmp_path / "a.npz", y=Y[:2])
    before = converted(source, out, layout=layout).files()
    np.savez(tmp_path / "b.npz", y=Y[:3], x=X[:3])
    with pytest.raises(DataError, match="use --add-columns"):
        converted(source, out)
    data = converted(source, out, add_columns=True)
    assert (data.read()["x"].to_pylist(), data.files()[:1]) == ([None, None, *X[:3].tolist()], before)
    [batch] = reader.Loader(out, training=False, views={"x": reader.Fill(9)})
    np.testing.assert_array_equal(batch["x"], [*np.full((2, 5, 4), 9), *X[:3]])
    np.savez(tmp_path / "c.npz", y=Y[:1], x=X[:1])
    assert converted(source, out).splits == {"train": 6}

    for length in (1, 2):
        np.savez(tmp_path / f"d{length}.npz", y=Y[:1], x=X[:1], v=X[:1, :length])
    with pytest.raises(DataError, match='cannot add "v"'):
        converted(source, out, add_columns=True)


def test_nested_lists_never_round_an_integer(tmp_path):
    with pytest.raises(DataError, match='the array "x"'):
        shardsmith.convert(Arrays({"x": [[2**53 + 1, 0.5], [1, 2]]}), tmp_path / "out")
    exact = [[2**60, 1e300], [1, 2]]
    shardsmith.convert(Arrays({"x": exact}), tmp_path / "out")
    assert reader.open(tmp_path / "out").read()["x"].to_pylist() == exact


def test_test_arrays_that_become_inputs_are_pointed_out(tmp_path):
    source = Arrays({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y}, label="y_train")
    with pytest.raises(DataError, match=r"named like splits.*--allow mixed-splits"):
        shardsmith.convert(source, tmp_path / "out")


def test_the_summary_names_a_partition_column_that_is_left_out(tmp_path):
    (tmp_path / "raw/day=1").mkdir(parents=True)
    np.savez(tmp_path / "raw/day=1/a.npz", x=X)
    summary = shardsmith.convert(Arrays(tmp_path / "raw"), tmp_path / "out", workers=1)
    assert any('Left out the partition column "day"' in note for note in summary.notes)
