"""The dialects of libsvm text: weights, NaN, a line of counts and spaces between labels."""

import gzip

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import shardsmith
from helpers import exact, write_files
from shardsmith import DataError, Sparse


@pytest.fixture
def libsvm(build, tmp_path):
    def run(text, max_bad=0, allow=(), **options):
        return build(Sparse(write_files(tmp_path, {"a.svm": text}) / "a.svm", **options), max_bad=max_bad, allow=allow)

    return run


def indices(result):
    return [row["indices"] for row in result.columns["features"]]


def test_weights_become_a_meta_feature(libsvm):
    result = libsvm("1:0.5 3:1\n-1:2 qid:7 4:1\n0 5:1\n+1:1e-1\n", weights=True)
    assert (result.columns["label"], indices(result)) == ([1, -1, 0, 1], [[3], [4], [5], []])
    assert (result.columns["weight"], result.columns["qid"]) == ([0.5, 2, 1, np.float32(0.1)], [None, 7, None, None])
    assert (result.data.features["weight"].role, "--weights" in result.notes) == ("meta", False)


def test_weights_beside_fields_and_several_labels(libsvm):
    result = libsvm("0, 2:3 1:5:1\n1:4 2:6:1\n", weights=True)
    assert (result.columns["label"], result.columns["weight"], indices(result)) == ([[0, 2], [1]], [3, 4], [[5], [6]])


@pytest.mark.parametrize("weight", ["", "x", "nan", "1e39"])
def test_a_bad_weight_is_a_reject(libsvm, weight):
    with pytest.raises(DataError, match=r"a\.svm:2: the weight must be a number"):
        libsvm(f"1:1 3:1\n0:{weight} 3:1\n", weights=True)


def test_a_line_that_may_have_a_weight_stops_the_run(libsvm):
    with pytest.raises(DataError, match=r'a\.svm:3: "0:2" is read .* use --weights.* --allow libsvm-weights'):
        libsvm("# comment\n 1:1\n0:2 4:1\n")
    with pytest.raises(DataError, match=r"a\.svm:2: it has no label.*--weights"):
        libsvm("1 3:1\n0:2 4:1\n")
    with pytest.raises(DataError, match=r"a\.svm:40001: .* --allow libsvm-weights"):
        libsvm("0,1 3:1\n" * 40_000 + "1:0.5 3:1\n")
    assert indices(libsvm("1:0.5 3:1\n0:2 4:1\n", allow=["libsvm-weights"])) == [[1, 3], [0, 4]]
    assert indices(libsvm("2 5 2\n1:0.5 3:1\n0,1 4:1\n")) == [[1, 3], [4]]
    with pytest.raises(DataError, match="use --weights"):
        libsvm("-1:0.5 3:1\n")


def test_a_test_file_without_labels_needs_no_option_unless_its_lines_begin_like_labels(build, tmp_path):
    def convert(train, test):
        write_files(tmp_path, {"a.svm": train, "b.svm": test})
        return build(Sparse([f"train={tmp_path}/a.svm", f"test={tmp_path}/b.svm"]), workers=1).data.splits

    labelled, unlabelled, weighted = "1 3:1\n0 4:1\n", "1:0.5 3:1\n7:1\n", "1:0.5 3:1\n0:2 4:1\n"
    assert convert(labelled, unlabelled) == convert("0.5 3:1\n2 4:1\n", weighted) == {"train": 2, "test": 2}
    for train, test in ((labelled, weighted), (weighted, labelled), (unlabelled, labelled)):
        with pytest.raises(DataError, match="--allow libsvm-weights"):
            convert(train, test)


def test_scikit_learns_rows_without_labels_get_no_warning(build, tmp_path):
    dump_svmlight_file(np.eye(2), np.array([[1, 1], [0, 0]]), str(tmp_path / "a.svm"), multilabel=True)
    result = build(Sparse(tmp_path / "a.svm"))
    assert (result.columns["label"], "--weights" in result.notes) == ([[0, 1], []], False)


def lines_with(values, first=0):
    return "".join(f"{row % 2} 1:1 {row + 9}:0.1 7:{value!r}\n" for row, value in enumerate(values, first))


DAYS = [2460000.5 + hour / 24 for hour in range(48)]


@pytest.mark.parametrize("values", [DAYS, list(range(1_700_000_000, 1_700_040_000))], ids=["days", "seconds"])
def test_a_column_that_float32_would_blur_stops_the_run(libsvm, values):
    assert np.abs(np.float32(values) - np.float64(values)).max() > np.std(values) / 1000
    with pytest.raises(DataError, match=r'column 7 of "features" .* --allow float32-rounding'):
        libsvm(lines_with(values))
    assert len(indices(libsvm(lines_with(values) + "0 1:1\n"))) == len(values) + 1  # a 0 is far from them all


@pytest.mark.parametrize("values", [[0.123456789] * 9, [1000 + hour / 24 for hour in range(48)], [2**24, 2**24 + 2]])
def test_rounding_that_hides_nothing_is_accepted(libsvm, values):
    assert [row["values"][1] for row in libsvm(lines_with(values)).columns["features"]] == [*np.float32(values)]


def test_a_night_judges_rounding_by_all_rows(tmp_path):
    for name, values in (("1.svm", [day * 10.0 for day in range(300_000, 300_000 + 9000)]), ("2.svm", DAYS)):
        write_files(tmp_path / "raw", {name: lines_with(values)})
        summary = shardsmith.convert(Sparse(tmp_path / "raw", width=10_000), tmp_path / "out", workers=1)
    assert summary.version == 2


def test_the_rows_of_a_query_stay_in_one_split(build, tmp_path):
    write_files(tmp_path, {"a.svm": "".join(f"{i % 3} qid:{i // 10} {i}:1\n" for i in range(300))})
    data = build(Sparse(tmp_path / "a.svm"), split={"train": 0.7, "val": 0.3}, workers=1).data
    train, val = (set(data.read(split)["qid"].to_pylist()) for split in ("train", "val"))
    assert (len(train | val), len(train & val), bool(train and val)) == (30, 0, True)


def test_nan_is_a_value_and_other_marks_are_not(libsvm):
    result = libsvm("1 1:nan 2:NaN 3:-nan 4:+NAN 5:2\n0 1:NA\n0 1:xnan\n0 1:?\n", max_bad=3)
    assert exact([row["values"] for row in result.columns["features"]]) == exact([[np.nan] * 4 + [2.0]])
    assert (result.summary.rejected, "stored as NaN" in result.notes) == (3, True)


def test_spaces_beside_the_commas_between_labels(libsvm):
    result = libsvm("1, 3 4:1\n2 ,0 , 5 6:1\n7, 8:1\n1 3 4:1\n", max_bad=1)
    assert (result.columns["label"], indices(result)) == ([[1, 3], [2, 0, 5], [7]], [[4], [6], [8]])
    assert result.rejects == [(4, None, "3")]


@pytest.mark.parametrize(
    "write", [str, lambda text: gzip.compress(f"# about\n\n{text}\n".replace("\n", "\r\n").encode())]
)
def test_a_line_of_counts_gives_the_width(libsvm, write):
    result = libsvm(write("3 50 4\n0,2 1:1 5:2\n 2:1\n3 9:1\n"))
    assert (result.columns["label"], indices(result)) == ([[0, 2], [], [3]], [[1, 5], [2], [9]])
    assert result.data.features["features"].width == 50


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ("3 10 4", "a.svm:1: the line of counts declares 3 rows, but the file has 2"),
        ("1 10 4", "declares 1 row, but the file has 2"),
        ("2 5 4", "a.svm:3: an index exceeds the 5 columns"),
        ("2 10 2", "a.svm:3: a label exceeds the 2 labels"),
    ],
)
def test_the_counts_are_checked(libsvm, counts, message):
    with pytest.raises(DataError, match=message):
        libsvm(f"{counts}\n0,1 1:1\n3 9:1\n")


def test_a_line_of_counts_above_many_pieces(build, tmp_path):
    write_files(tmp_path, {"a.svm": "3000 9 3000\n" + "".join(f"{i} 1:1\n" for i in range(3000))})
    assert build(Sparse(tmp_path / "a.svm"), shard_size="8kB", workers=1).columns["label"] == list(range(3000))


def test_the_last_line_needs_no_line_end(libsvm):
    assert libsvm("1 1:0.25\n0 1:0.2").columns["label"] == [1, 0]
