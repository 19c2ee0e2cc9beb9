"""`Fill(keep=)` and `Window` on lists, and on tensors that all have one shape."""

import numpy as np
import pytest

from shardsmith import Arrays, Table, UsageError, reader

LISTS = [[1, 2, 3, 4, 5], [], [6], [7, 8, 9]]


def delivered(path, name, view, **options):
    [batch] = reader.Loader(path, features=[name], views={name: view}, shuffle=False, **options)
    return batch


@pytest.mark.parametrize("layout", ["rows", "packed"])
@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (reader.Fill(length=2, keep="tail", mask=True), [[4, 5], [0, 0], [6, 0], [8, 9]]),
        (reader.Fill(length=2, mask=True), [[1, 2], [0, 0], [6, 0], [7, 8]]),
        (reader.Window(3, keep="centre", mask=True), [[2, 3, 4], [0, 0, 0], [6, 0, 0], [7, 8, 9]]),
        (reader.Window(2, keep="tail", pad="left", pad_value=-1, mask=True), [[4, 5], [-1, -1], [-1, 6], [8, 9]]),
    ],
)
def test_lists_are_cropped_and_padded(build, layout, view, expected):
    batch = delivered(build(Table([{"x": each} for each in LISTS]), layout=layout).path, "x", view)
    assert batch["x"].tolist() == expected
    assert (batch["x_mask"] == (batch["x"] > 0)).all()


def test_random_windows_are_runs_of_the_list(build):
    path = build(Table([{"x": list(range(1, 30))}] * 64)).path
    found = delivered(path, "x", reader.Window(4, keep="random"), batch_size=64, training=True)["x"]
    assert (np.diff(found) == 1).all()
    assert len(set(found[:, 0])) > 5


def test_tensors_of_one_shape_take_a_window(build):
    values = np.arange(1, 61, dtype=np.float32).reshape(3, 10, 2)
    path = build(Arrays({"x": values})).path
    np.testing.assert_array_equal(delivered(path, "x", reader.Window(4, keep="tail"))["x"], values[:, -4:])
    padded = delivered(path, "x", reader.Window(12, mask=True))
    np.testing.assert_array_equal(padded["x"], np.pad(values, ((0, 0), (0, 2), (0, 0))))
    assert padded["x_mask"].tolist() == [[True] * 10 + [False] * 2] * 3


def test_fill_keeps_only_an_end():
    with pytest.raises(UsageError, match="keep"):
        reader.Fill(length=2, keep="random")
