import pickle

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from helpers import example_values, write_files
from shardsmith import DataError, Sparse, UsageError
from shardsmith.sources.sparse import entries, sparse_rows
from shardsmith.sources.sparse.slots import SlotTable


def stored(result, name="features", split="train"):
    return [(row["indices"], row["values"]) for row in result.data.read(split)[name].to_pylist()]


def as_rows(matrix):
    matrix = scipy.sparse.csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    cuts = matrix.indptr[1:-1]
    pairs = zip(np.split(matrix.indices, cuts), np.split(matrix.data.astype(np.float32), cuts), strict=True)
    return [(indices.tolist(), values.tolist()) for indices, values in pairs]


def random_matrix(seed, height=300, width=70, size=2000):
    """It has repeats, and empty rows at its end."""
    random = np.random.default_rng(seed)
    places = random.integers(0, height - 3, size), random.integers(0, width, size)
    return scipy.sparse.coo_array((random.integers(1, 9, size) / 4, places), shape=(height, width))


def write_chunk(folder, matrices, outputs, change=lambda pairs: pairs):
    folder.mkdir(parents=True)
    for number, matrix in enumerate(matrices, 1):
        np.save(folder / f"indices{number}.npy", change(np.c_[matrix.row, matrix.col]))
    np.save(folder / "outputs.npy", outputs)
    (folder / "meta.txt").write_text(
        " ".join(map(str, [*(len(matrix.row) for matrix in matrices), len(outputs)])) + "\r\n"
    )
    return folder


def ones(matrix):
    return scipy.sparse.coo_array((np.ones(len(matrix.row)), (matrix.row, matrix.col)), shape=matrix.shape)


INDEX = st.integers(0, 40) | st.integers(0, 2**25) | st.integers(0, 2**62)


@given(
    st.lists(st.tuples(st.integers(0, 3), INDEX, st.integers(-3, 3)), max_size=300),
    st.booleans(),
    st.integers(1, 2**62),
)
def test_the_kernels_agree_with_python(found, has_values, below):
    found = [(row, index % below, value if has_values else 1) for row, index, value in found]
    numbers, indices, values = (
        np.array([each[i] for each in found], kind) for i, kind in enumerate(("i4", "i8", "f8"))
    )
    result = sparse_rows.grouped(numbers, indices, values if has_values else None, 5).canonical()
    sums = {}
    for row, index, value in found:
        sums[row, index] = sums.get((row, index), 0) + value
    places = zip(np.arange(5).repeat(np.diff(result.bounds)).tolist(), result.indices.tolist(), strict=True)
    weights = [1] * len(result.indices) if result.values is None else result.values
    assert list(zip(places, weights, strict=True)) == sorted(sums.items())


@given(st.integers(1, 700), st.integers(0, 255), st.sampled_from([5, 2**31]), st.integers(0, 2**32))
def test_slots_sort_rows_of_any_length(count, longest, below, seed):
    random = np.random.default_rng(seed)
    numbers = random.permutation(np.arange(count).repeat(random.integers(0, longest + 1, count)))
    indices, slots = below - 1 - random.integers(0, below, len(numbers)) // 2, SlotTable(longest, count)
    assert slots.add(numbers, indices) == len(numbers)
    order, first = np.lexsort((indices, numbers)), count // 3
    assert slots[first:count].indices.tolist() == indices[order][numbers[order] >= first].tolist()
    assert [each.tolist() for each in slots.entries()] == [numbers[order].tolist(), indices[order].tolist()]


@pytest.mark.parametrize("odd", [np.arange(300), [2**31, 2**40]], ids=["long", "wide"])
def test_a_row_that_fits_no_slots_loses_no_entry(build, tmp_path, odd):
    wanted = [[row % 7, 9] for row in range(20_000)] + [list(odd)]
    pairs = np.random.default_rng(0).permutation([(row, index) for row, own in enumerate(wanted) for index in own])
    np.save(tmp_path / "indices1.npy", pairs)
    np.save(tmp_path / "outputs.npy", np.zeros(len(wanted)))
    assert [row["indices"] for row in build(Sparse(tmp_path)).columns["indices1"]] == wanted


@pytest.mark.parametrize("held", [10**7, 500], ids=["in memory", "spilled"])
def test_chunks_come_in_natural_order_whatever_their_types(build, tmp_path, monkeypatch, held):
    monkeypatch.setattr(entries, "_HELD", held)
    changes = {1: lambda a: a.astype(np.uint16), 2: np.asfortranarray, 10: lambda a: a.astype(">i4")}
    matrices = {n: [ones(random_matrix(n + side)) for side in (0, 100, 200)] for n in changes}
    for n, change in changes.items():
        write_chunk(tmp_path / "raw" / f"chunk{n}", matrices[n], np.full((300, 1) if n == 2 else 300, n / 2), change)
    result = build(Sparse(tmp_path / "raw"))
    for side in range(3):
        assert stored(result, f"indices{side + 1}") == as_rows(
            scipy.sparse.vstack([each[side] for each in matrices.values()])
        )
    assert (result.columns["label"], result.types["label"]) == (np.repeat([0.5, 1, 5], 300).tolist(), "float32")
    assert "added up" in result.notes
    assert not list((result.path / "staging").iterdir())


def test_values_are_in_every_record_or_in_none(build, tmp_path):
    plain, repeating = (scipy.sparse.coo_array(([1, 1], ([0, 0], [9, column])), shape=(2, 10)) for column in (0, 9))
    write_chunk(tmp_path / "raw/1", [plain], np.zeros(2, int))
    for wanted in ([None, None], [[1, 1], [], [2], []]):
        result = build(Sparse(tmp_path / "raw"))
        records = [example_values(r) for r in tf.data.TFRecordDataset(result.data.files()).as_numpy_iterator()]
        assert [record["indices1/indices"] for record in records[:2]] == [("int64_list", [0, 9]), ("int64_list", [])]
        assert [record.get("indices1/values", (0, None))[1] for record in records] == wanted
        write_chunk(tmp_path / f"raw/{len(wanted)}", [repeating], np.zeros(2, int))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("meta.txt", "2000 299", r"meta.txt counts 299 rows, but .*outputs.npy has 300"),
        ("meta.txt", "1999 300", r"meta.txt counts 1999 entries, but .*indices1.npy has 2000"),
        ("meta.txt", "", "meta.txt should have 2 counts"),
        ("indices1.npy", np.array([[0, None]] * 2000), "indices1.npy: it holds pickled Python objects"),
        ("indices1.npy", pickle.dumps([1]), "indices1.npy: it is a pickle"),
        ("indices1.npy", b"", "indices1.npy: it is not a valid .npy array"),
        ("indices1.npy", np.zeros((2000, 2)), "indices1.npy: it should hold integers"),
        ("indices1.npy", np.zeros((2, 2000), int), r"should have shape \(entries, 2\)"),
        ("indices1.npy", np.full((2000, 2), 300), "indices1.npy: entry 0 is in row 300"),
        ("indices1.npy", np.full((2000, 2), 70), r'indices1.npy:71: an index must be from 0 to 69, got "70"'),
        ("indices1.npy", np.array([[4, -2]] * 2000), r'indices1.npy:5: an index must be from 0 to 69, got "-2"'),
        ("outputs.npy", np.r_[np.zeros(299), np.nan], "outputs.npy:300: the row's label must be a number"),
        ("outputs.npy", slice(-3), "outputs.npy: it is cut short"),
    ],
    ids=range(13),
)
def test_a_bad_chunk_is_named(build, tmp_path, name, content, message):
    path = write_chunk(tmp_path / "raw/chunk", [random_matrix(0)], np.zeros(300)) / name
    if isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        write_files(path.parent, {name: path.read_bytes()[content] if isinstance(content, slice) else content})
    with pytest.raises(DataError, match=message):
        build(Sparse(tmp_path / "raw", width=70))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("compressed", [True, False])
def test_npz_agrees_with_scipy(build, tmp_path, form, compressed):
    matrix = random_matrix(1, 40_000, 500, 300_000).asformat(form)
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix, compressed)
    np.savetxt(tmp_path / "y.txt", np.arange(40_000), "%d", header="y", comments="")
    result = build(Sparse(tmp_path / "m.npz", labels=tmp_path / "y.txt"))
    assert (stored(result), result.columns["label"]) == (as_rows(matrix), list(range(40_000)))


def test_a_matrix_in_memory_is_left_as_it_was(build):
    matrix = scipy.sparse.csr_matrix(([1.0, 2, 3] * 3000, [10**9 - 1, 5, 5] * 3000, np.arange(3001) * 3), (3000, 10**9))
    result = build(Sparse(matrix, labels=np.arange(3000)), shard_size="70kB")
    assert (stored(result), matrix.indices[0]) == ([([5, 10**9 - 1], [5, 1])] * 3000, 10**9 - 1)
    assert (result.summary.tasks_run > 2, result.columns["label"]) == (True, list(range(3000)))
    with pytest.raises(UsageError, match="a number for each of 3,000 rows"):
        build(Sparse(matrix, labels=[1]))


def test_padded_index_matrices(build, tmp_path):
    np.save(tmp_path / "a.npy", [[4, 0, -1], [-1, -1, -1]])
    np.save(tmp_path / "b.npy", np.array([[4, 0, 0], [3, 0, 0]], np.uint8))
    assert stored(build(Sparse(tmp_path / "a.npy"))) == [([0, 4], [1, 1]), ([], [])]
    with pytest.raises(DataError, match="--padding 0"):
        build(Sparse(tmp_path / "b.npy"))
    assert stored(build(Sparse(tmp_path / "b.npy", padding=0))) == [([4], [1]), ([3], [1])]


@pytest.mark.parametrize("name", ["heart_scale", "svmlight_classification.txt", "svmlight_multilabel.txt"])
def test_libsvm_agrees_with_scikit_learn(build, samples, name):
    path = samples.parent / "sparse" / name
    matrix, labels = load_svmlight_file(path, zero_based=True, multilabel="multi" in name)
    result = build(Sparse(path))
    assert (stored(result), result.data.features["features"].width) == (as_rows(matrix), matrix.shape[1])
    found = result.columns["label"]
    assert ([tuple(sorted(each)) for each in found] if "multi" in name else found) == list(labels)


def test_libsvm_with_queries_and_unsorted_repeats(build, samples):
    path = samples.parent / "sparse/tfranking_train_qid.txt"
    result = build(Sparse(path), split="train=0.5,val=0.5", split_by="qid")
    wanted = []
    for line in path.read_text().splitlines():
        sums = {}
        for index, value in (token.split(":") for token in line.split()[2:]):
            sums[int(index)] = sums.get(int(index), 0) + float(value)
        wanted.append((sorted(sums), [float(np.float32(sums[index])) for index in sorted(sums)]))
    assert sorted(stored(result) + stored(result, split="val")) == sorted(wanted)
    assert not set(result.columns["qid"]) & set(result.data.read("val")["qid"].to_pylist())


def test_libffm_keeps_its_fields(build, tmp_path):
    result = build(Sparse(write_files(tmp_path, {"a.ffm": "1 2:7:0.5 0:3:1\r\n0 1:9:1\r\n"}) / "a.ffm"))
    assert (stored(result), stored(result, "fields")) == (
        [([3, 7], [1, 0.5]), ([9], [1])],
        [([3, 7], [0, 2]), ([9], [1])],
    )


def test_late_values_labels_and_queries_change_the_schema(build, tmp_path):
    write_files(tmp_path, {"a.svm": "1 1:1\n" * 200_000 + "0.5 qid:3 2:0.25\n", "test.svm": "3:1\n"})
    result = build(Sparse([tmp_path / "a.svm", f"test={tmp_path}/test.svm"]))
    assert result.data.read().slice(199_999).to_pydict() == {
        "features": [{"indices": [1], "values": [1]}, {"indices": [2], "values": [0.25]}],
        "label": [1, 0.5],
        "qid": [None, 3],
    }
    assert result.data.read("test")["label"].to_pylist() == [None]


@pytest.mark.parametrize(
    "line",
    [
        "1 2",
        "1 -2:1",
        "1 2:x",
        "1 2:",
        "1 :1",
        "1 2:1e39",
        "1 1:2:3",
        "x 2:1",
        "2:1",
        "1 qid:a 2:1",
        f"1 {2**63}:1",
        "1 2:1\0",
    ],
)
def test_a_bad_line_costs_only_itself(build, tmp_path, line):
    write_files(tmp_path, {"a.svm": f"1 1:1 2:1\n\n{line}\n0 3:0.5\n"})
    result = build(Sparse(tmp_path / "a.svm"), max_bad=1)
    assert (stored(result), result.summary.skipped) == ([([1, 2], [1, 1]), ([3], [0.5])], 1)
    assert result.data.rejects().select(["line", "record"]).to_pylist() == [{"line": 3, "record": line}]


def test_labels_follow_their_matrices(build, tmp_path):
    for n in (1, 2, 10):
        np.save(tmp_path / f"x{n}.npy", [[n]])
        np.save(tmp_path / f"y{n}.npy", [n])
    assert build(Sparse(f"{tmp_path}/x*", labels=f"{tmp_path}/y*")).columns["label"] == [1, 2, 10]
    with pytest.raises(UsageError, match=r"would pair .*x2.npy with .*y10.npy"):
        build(Sparse(f"{tmp_path}/x*", labels=sorted(tmp_path.glob("y*"))))


@pytest.mark.parametrize(("field", "value"), [(8, 1), (10, 9)], ids=["encrypted", "deflate64"])
def test_an_archive_that_cannot_be_unpacked_is_explained(build, tmp_path, field, value):
    scipy.sparse.save_npz(path := tmp_path / "a.npz", scipy.sparse.eye(2, format="csr"))
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\x01\x02") + field] = value
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"not a complete \.npz"):
        build(Sparse(path))


def test_values_without_their_indices_are_named(build, tmp_path):
    (folder := tmp_path / "chunk").mkdir()
    for name, array in {"indices1": [[0, 1]], "values": [0.5], "outputs": [1]}.items():
        np.save(folder / name, array)
    with pytest.raises(DataError, match=r"values\.npy looks like sparse rows.* --allow skipped-input"):
        build(Sparse(folder))
    (folder / "values.npy").rename(folder / "games.npy")
    assert "Skipped files" in build(Sparse(folder)).notes


def test_labels_under_another_name_are_refused():
    with pytest.raises(UsageError, match='no option "targets"'):
        Sparse(scipy.sparse.eye(2), targets=[0, 1])


@pytest.mark.parametrize("labels", [[[1], [1, 2]], np.ones(2, complex), [1]])
def test_labels_in_memory_must_be_an_array_of_numbers(build, labels):
    with pytest.raises(UsageError, match="labels: "):
        build(Sparse(scipy.sparse.eye(2), labels=labels))


def test_a_name_must_be_utf8():
    with pytest.raises(UsageError, match=r"label: .* is not UTF-8"):
        Sparse("a.svm", label="\udce9")
