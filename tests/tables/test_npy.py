"""Headers of `.npy` files: names in UTF-8, and sizes that promise more work than the file can hold."""

import warnings

import numpy as np
import pytest
import scipy.sparse

from shardsmith import Arrays, DataError, Sparse
from shardsmith.tables import npy


@pytest.mark.parametrize("is_zipped", [False, True])
def test_the_names_in_a_version_3_header_are_utf8(build, tmp_path, is_zipped):
    values = np.array([(1.5, 2, 3)], [("温度", "f4"), ("é😀", "i2"), ("a\\u0041", "i2")])
    with warnings.catch_warnings(action="ignore"):  # NumPy says that it needs version 3
        np.savez_compressed(tmp_path / "a.npz", t=values) if is_zipped else np.save(tmp_path / "t.npy", values)
    result = build(Arrays(tmp_path / ("a.npz" if is_zipped else "t.npy")), workers=1)
    assert result.columns == {"t.温度": [1.5], "t.é😀": [2], "t.a\\u0041": [3]}


@pytest.mark.parametrize("source", [Arrays, Sparse])
@pytest.mark.parametrize(("shape", "dtype"), [((10**13, 0), "<i4"), ((10**13,), "<U0")])
def test_countless_rows_without_data_are_refused(build, tmp_path, source, shape, dtype):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    with pytest.raises(DataError, match=r"x\.npy: it has the shape \(10000000000000,.* and no data"):
        build(source(tmp_path / "x.npy"), workers=1)


def test_a_matrix_of_countless_empty_rows_is_refused(build, tmp_path):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_array(([1.0], ([0], [0])), (10**13, 2)))
    with pytest.raises(DataError, match="for 10,000,000,000,000 rows"):
        build(Sparse(tmp_path / "x.npz"), workers=1)


@pytest.mark.parametrize(("source", "name"), [(Arrays, "x.npz"), (Sparse, "x.npz"), (Arrays, "folder")])
def test_too_many_arrays_are_refused_before_any_is_opened(build, tmp_path, monkeypatch, source, name):
    arrays = {name: np.zeros(1) for name in "abcd"}
    np.savez(tmp_path / "x.npz", **arrays)
    (tmp_path / "folder").mkdir()
    for key, values in arrays.items():
        np.save(tmp_path / "folder" / key, values)
    monkeypatch.setattr(npy, "_MAX_ARRAYS", 3)
    monkeypatch.setattr(npy, "NpyArray", None)
    with pytest.raises(DataError, match=f"{name} has 4 arrays, and the limit is 3"):
        build(source(tmp_path / name), workers=1)
