"""HDF5 files as arrays. The oracle is the same arrays in an `.npz` file."""

import sys

import h5py
import numpy as np
import pytest

import shardsmith
from shardsmith import Arrays, DataError, reader
from shardsmith.sources.arrays import pieces
from shardsmith.tables import hdf5
from table_formats import give_old_rules

X, Y = np.arange(600, dtype=np.float32).reshape(100, 2, 3), np.arange(100) % 3


def saved(path, arrays, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": True, "fletcher32": True}])
def test_it_gives_what_an_npz_file_gives(build, tmp_path, options):
    pairs = np.array([(i, i / 2) for i in range(100)], [("a", "i2"), ("b", ">f8")])
    arrays = {"big": X.astype(">i4"), "flag": Y > 0, "pairs": pairs, "raw": Y.astype("S2"), "x": X, "y": Y}
    arrays = {name: values.repeat(30, axis=0) for name, values in arrays.items()}
    np.savez(tmp_path / "in.npz", **arrays)
    expected = build(Arrays(tmp_path / "in.npz", label="y"))
    found = build(Arrays(saved(tmp_path / "in.h5", arrays, **options), label="y"), shard_size="100kB")
    assert (found.types, found.columns) == (expected.types, expected.columns)
    assert found.summary.tasks_run > 1


def test_groups_name_splits_and_features(build, tmp_path):
    path = saved(tmp_path / "in.hdf5", {"train/x": X[:70], "train/y": Y[:70], "test/x": X[70:], "test/y": Y[70:]})
    data = build(Arrays(path, label="y")).data
    assert (data.read("train")["y"].to_pylist(), data.read("test")["x"].to_pylist()) == (
        Y[:70].tolist(),
        X[70:].tolist(),
    )
    path = saved(tmp_path / "nested", {"sensors/x": X, "meta/y": Y, "meta/rate": 8000})
    found = build(Arrays(path, label="meta/y", exclude=["meta/rate"]))
    assert found.columns == {"meta_y": Y.tolist(), "sensors_x": X.tolist()}


def test_strings_and_rows_of_different_lengths(build, tmp_path):
    with h5py.File(path := tmp_path / "in.h5", "w") as file:
        file["word"], file["y"] = ["Łódź", "", "a"], [b"cat", b"dog", b"cat"]
        file["alias"] = h5py.SoftLink("/word")
        ragged = file.create_dataset("steps", (3,), h5py.vlen_dtype(np.int16))
        ragged[0], ragged[2] = [1, 2, 3], [4]
    found = build(Arrays(path, label="y"))
    assert found.columns == {"steps": [[1, 2, 3], [], [4]], "word": ["Łódź", "", "a"], "y": [0, 1, 0]}


def test_rows_are_read_in_bounded_slabs(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_SLAB_BYTES", 20 * X[0].nbytes)
    with hdf5.archive(str(saved(tmp_path / "in.h5", {"x": X}, chunks=(100, 1, 1)))) as openers:
        blocks = list(pieces._blocks(openers["x"](), 5, 97, 7))
    assert np.array_equal(np.concatenate(blocks), X[5:97])
    assert ([len(each) for each in blocks], max(len(each.base) for each in blocks)) == ([7] * 13 + [1], 14)


def add_virtual(file, other):
    layout = h5py.VirtualLayout((100,), Y.dtype)
    layout[:] = h5py.VirtualSource(other, "y", (100,))
    file.create_virtual_dataset("odd", layout)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda file, other: file.__setitem__("odd", h5py.ExternalLink(other, "y")), "in other files"),
        (add_virtual, "keeps its values in other files"),
        (lambda file, other: file.create_dataset("odd", (100,), "u1", external=[(other, 0, 100)]), "in other files"),
        (lambda file, _: file.create_dataset("odd", (10**12,), "u1", chunks=True), "no value was ever written"),
        (lambda file, _: file.create_dataset("odd", data=Y).attrs.create("scale_factor", 0.1), "NetCDF"),
        (lambda file, _: file.create_dataset("odd", data=[file.ref] * 100, dtype=h5py.ref_dtype), "Reference"),
        (lambda file, _: file.create_dataset("odd", data=h5py.Empty("f4")), "is a single value"),
    ],
)
def test_a_dataset_that_cannot_be_read_is_named_and_can_be_excluded(build, tmp_path, add, message):
    path, other = saved(tmp_path / "in.h5", {"y": Y}), str(saved(tmp_path / "other.h5", {"y": Y}))
    with h5py.File(path, "a") as file:
        add(file, other)
    with pytest.raises(DataError, match=f'in.h5: .*"odd" .*{message}'):
        build(Arrays(path))
    assert build(Arrays(path, exclude=["odd"])).columns == {"y": Y.tolist()}


def test_files_that_are_refused(build, tmp_path, monkeypatch):
    path = saved(tmp_path / "in.h5", {"x": X}, fletcher32=True)
    sound = path.read_bytes()
    at = sound.index(X[50].tobytes())
    for data, message in (
        (sound[:-9], "cannot be read as HDF5"),
        (sound[:at] + b"?" + sound[at + 1 :], "cannot be read"),
    ):
        path.write_bytes(data)
        with pytest.raises(DataError, match=message):
            build(Arrays(path))
    with h5py.File(path, "w") as file:
        file["frame/block0_values"] = X
        file["frame"].attrs["pandas_type"] = "frame"
    with pytest.raises(DataError, match=r"pandas\.read_hdf"):
        build(Arrays(path))
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(shardsmith.Error, match=r'pip install "\.\[hdf5\]"'):
        build(Arrays(path))


def test_folders_nightly_runs_and_prediction(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    saved(raw / "first.h5", {"x": X[:40]})
    shardsmith.convert(Arrays(raw), out)
    np.savez(raw / "second.npz", x=X[40:])
    saved(raw / "model.h5", {"dense/kernel": X})
    assert shardsmith.convert(Arrays(raw), out).version == 2
    assert reader.open(out).read()["x"].to_pylist() == X.tolist()
    prepare = shardsmith.Preprocessor(reader.Loader(out))
    assert np.array_equal(prepare(str(raw / "first.h5"))["x"], X[:40])


def test_an_older_dataset_gains_no_hdf5_file(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    np.savez(raw / "first.npz", x=X)
    shardsmith.convert(Arrays(raw), out := tmp_path / "out")
    give_old_rules(out)
    saved(raw / "backup.h5", {"x": X})
    shardsmith.convert(Arrays(raw), out)
    assert reader.open(out).read().num_rows == len(X)
