"""Optical flow beside the frames of a video."""

import contextlib

import numpy as np
import pytest

import shardsmith
from helpers import write_files
from pictures import decoded, encoded, painted
from shardsmith import DataError, Frames, UsageError, reader
from shardsmith.reader import Clip, Loader

DOWN, ACROSS = np.mgrid[:48, :64]
NAMES = ["flow_{axis}_{i:05d}.jpg", "{axis}_{i}.jpg", "v_1-{i:06d}{axis}.jpg", "flow_{other}_{i}.jpg"]


def flow(axis, number, form="JPEG", mode="L"):
    """x is the green of `painted`, and y is a quarter of its blue plus ten times the frame's number."""
    return encoded(ACROSS * 4 if axis == "x" else DOWN * 64 // 48 + 10 * number, form, mode)


def video(frames=12, pairs=11, name=NAMES[0], **form):
    files = {f"a/v/img_{i + 1:05d}.jpg": painted(i) for i in range(frames)}
    for axis, other in ("xu", "yv"):
        files |= {"a/v/" + name.format(axis=axis, other=other, i=i + 1): flow(axis, i, **form) for i in range(pairs)}
    return files


def convert(folder, files, **options):
    source = Frames(write_files(folder / "raw", files), **{"flow": True} | options)
    return shardsmith.convert(source, folder / "out", workers=1)


@pytest.mark.parametrize("name", NAMES)
def test_flow_is_stored_as_it_is_with_a_pair_for_each_frame(tmp_path, name):
    summary = convert(tmp_path, video(name=name))
    [row] = reader.open(summary.path).read().to_pylist()
    assert row["frames"] == [painted(i) for i in range(12)]
    assert row["flow"] == [flow(axis, i) for i in [*range(11), 10] for axis in "xy"]
    assert any("Repeated the last flow images in 1 video" in note for note in summary.notes)


def test_without_the_option_the_dataset_is_as_before(tmp_path):
    manifest = reader.open(convert(tmp_path, video(), flow=False).path)._manifest
    assert [each.name for each in manifest.features] == ["frames", "label", "source"]
    assert "flow" not in manifest.recipe["sources"][0]
    with pytest.raises(UsageError, match="--rebuild"):
        convert(tmp_path, {})
    shardsmith.convert(Frames(tmp_path / "raw", flow=True), tmp_path / "out", workers=1, rebuild=True)


def test_a_night_sees_new_videos_and_changed_flow(tmp_path):
    convert(tmp_path, video())
    assert convert(tmp_path, {}).tasks_run == 0
    convert(tmp_path, {name.replace("/v/", "/w/"): data for name, data in video(3, 3).items()})
    convert(tmp_path, {"a/v/flow_y_00001.jpg": flow("y", 9)})
    rows = {row["source"]: row["flow"] for row in reader.open(tmp_path / "out").read().to_pylist()}
    assert (len(rows["a/v"]), len(rows["a/w"]), rows["a/v"][1]) == (24, 6, flow("y", 9))


@pytest.mark.parametrize("form", [{}, {"form": "PNG"}, {"mode": "RGB"}], ids=str)
@pytest.mark.parametrize("short_side", [None, 36])
def test_flow_has_the_window_crop_and_flip_of_the_frames(tmp_path, form, short_side):
    path = convert(tmp_path, video(pairs=12, **form), short_side=short_side).path
    assert decoded(reader.open(path).read()["flow"][0][0].as_py()).shape == ((36, 48) if short_side else (48, 64))
    view = Clip(3, 24, short_side=(24, 36), stride=2, flip=True, clips=30)
    [(batch, _)] = Loader(path, batch_size=30, views={"frames": view})
    assert (batch["flow"].shape, batch["flow"].dtype) == ((30, 3, 24, 24, 2), np.uint8)
    red, green, blue = np.moveaxis(batch["frames"].astype(int), -1, 0)
    is_flipped = (green[:, :1, :1, :1] > green[:, :1, :1, -1:]).astype(bool)
    assert 5 < is_flipped.sum() < 25
    assert np.abs(batch["flow"][..., 0] - np.where(is_flipped, 255 - green, green)).mean() < 2.5
    assert np.abs(batch["flow"][..., 1] - (blue / 4 + 2.5 * red)).mean() < 4
    [(alone, _)] = Loader(path, batch_size=30, features=["flow"], views={"flow": view})
    np.testing.assert_array_equal(alone["flow"], batch["flow"])


def test_the_preprocessor_prepares_flow(tmp_path):
    loader = Loader(convert(tmp_path, video()).path, training=False, views={"frames": Clip(4, 32, crops=3)})
    shardsmith.Preprocessor(loader).save(tmp_path / "inputs")
    [(expected, _)] = loader
    np.testing.assert_equal(shardsmith.Preprocessor.load(tmp_path / "inputs")([tmp_path / "raw/a/v"]), expected)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({f"flow_{axis}_0000{i}.jpg": None for axis in "xy" for i in range(1, 6)}, "it has no x flow images"),
        ({"flow_y_00005.jpg": None}, "x flow has the numbers 1 to 5, and its y flow 1 to 4"),
        ({"flow_x_00002.jpg": None}, "flow_x_00003.jpg: there is a gap"),
        ({f"img_0000{i}.jpg": painted(0) for i in (6, 7, 8)}, "8 frames, and 5 pairs"),
        ({"flow_x_00002.jpg": encoded(np.zeros((8, 8)), mode="L")}, "mixed size"),
        ({"flow_x_00002.jpg": painted(0)}, "it is in colour"),
        ({"flow_x_00002.jpg": flow("x", 0)[:-40]}, "cut short"),
        ({"flow_00002.jpg": painted(0)}, "the x or the y flow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_flow_that_does_not_fit_is_a_reject(tmp_path, change, reason):
    files = video(5, 5) | {f"a/v/{name}": data for name, data in change.items()}
    with pytest.raises(DataError, match=reason):
        convert(tmp_path, {name: data for name, data in files.items() if data})


@pytest.mark.parametrize("place", ["a/v/flow/flow_{}_1.jpg", "a/v/flow_{}/1.jpg", "flow/{}/v/1.jpg"])
def test_flow_in_a_folder_of_its_own_gets_its_cause_named(tmp_path, place):
    files = {"a/v/img_1.jpg": painted(1)} | {place.format(axis): flow(axis, 0) for axis in "xy"}
    with pytest.raises(DataError, match="must be in the same folder as their frames"):
        convert(tmp_path, files)


@pytest.mark.parametrize(("names", "expected"), [("uv", True), (["flow_x", "flow_y"], True), ("uvwxy", False)])
def test_flow_folders_that_are_read_as_videos_stop_the_run(tmp_path, names, expected):
    with pytest.raises(DataError, match="--allow separate-flow") if expected else contextlib.nullcontext():
        convert(tmp_path, {f"{name}/v1/1.jpg": flow("x", 0) for name in names}, flow=False)
