import struct
import sys
import zlib

import av
import numpy as np
import pytest
import tensorflow as tf

from helpers import example_values, write_files
from pictures import decoded, encoded, numbers_in, painted
from shardsmith import DataError, Frames, reader

TINY = painted(0, 8, 8)


def videos(root, names, frames=1):
    return write_files(root, {f"{name}/image_{i + 1:05d}.jpg": TINY for name in names for i in range(frames)})


def labels(result):
    names = ["source", "label"]
    return {
        (split, *row.values())
        for split in result.data.splits
        for row in result.data.read(split, features=names).to_pylist()
    }


def test_every_naming_is_ordered_and_passes_through(build, tmp_path):
    frames = [painted(i) for i in range(12)]
    namings = {"image_{:05d}.jpg": 1, "{:06d}.JPG": 0, "frame{}.jpeg": 1, "v_X_g01_c01_{}.jpg": 1}
    files = {
        f"c/{k}/{name.format(i + first)}": data
        for k, (name, first) in enumerate(namings.items())
        for i, data in enumerate(frames)
    }
    others = dict.fromkeys(("flow_x_00001.jpg", "y_00001.jpg", "._image_00001.jpg", "Thumbs.db", "poster.jpg"), b"?")
    result = build(
        Frames(
            write_files(tmp_path / "raw", files | {f"c/0/{k}": v for k, v in (others | {"n_frames": "12\n"}).items()})
        )
    )
    assert result.columns["frames"] == [frames] * 4
    records = tf.data.TFRecordDataset(result.data.files())
    assert [example_values(record)["frames"] for record in records.as_numpy_iterator()] == [("bytes_list", frames)] * 4
    assert [features["frames"].numpy().tolist() for features, _ in records.map(result.data.parse)] == [frames] * 4


def test_png_grey_and_cmyk_become_rgb(build, tmp_path):
    grey = np.full((16, 24, 3), 90)
    colour = grey * [2, 1, 0]
    files = [
        encoded(colour, "PNG", "RGBA"),
        encoded(grey, mode="L"),
        encoded(colour, mode="CMYK"),
        encoded(colour, "PNG", "P"),
    ]
    [frames] = build(Frames(write_files(tmp_path / "v", {f"{i}.jpg": data for i, data in enumerate(files)}))).columns[
        "frames"
    ]
    assert [frame[:2] for frame in frames] == [b"\x89P", b"\xff\xd8", b"\xff\xd8", b"\x89P"]
    np.testing.assert_allclose(
        [decoded(frame).mean(axis=(0, 1)) for frame in frames], [colour[0, 0], [90] * 3, *[colour[0, 0]] * 2], atol=6
    )


def test_short_side_scales_down_once(build, tmp_path):
    raw = write_files(
        tmp_path / "raw",
        {"c/wide/1.jpg": painted(9, 108, 192), "c/tall/1.jpg": painted(9, 40, 30), "c/small/1.jpg": TINY},
    )
    table = build(Frames(raw, short_side=24)).columns
    found = {source: decoded(frames[0]) for source, frames in zip(table["source"], table["frames"], strict=True)}
    assert {name: each.shape[:2] for name, each in found.items()} == {
        "c/wide": (24, 43),
        "c/tall": (32, 24),
        "c/small": (8, 8),
    }
    assert np.abs(found["c/wide"] - decoded(painted(9, 24, 43)).astype(int)).mean() < 4


def huge_png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)) + chunk(b"IDAT", b"")
    )


NOISE = encoded(np.random.default_rng(0).integers(0, 256, (48, 64, 3)))
SIZE_AT = NOISE.index(b"\xff\xc0") + 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.jpg": NOISE[:-300]}, "2.jpg: the JPEG is cut short"),
        ({"2.jpg": NOISE[:-900] + NOISE[-2:]}, "2.jpg: the JPEG is cut short"),
        ({"2.jpg": encoded(decoded(NOISE), mode="CMYK")[:-300]}, "2.jpg: the JPEG is cut short"),
        ({"2.jpg": encoded(decoded(NOISE), "PNG")[:-300]}, "2.jpg: the image is cut short"),
        ({"2.jpg": b""}, "2.jpg: it is empty"),
        ({"2.jpg": b"<html>"}, "2.jpg: it is not a valid JPEG"),
        ({"5.jpg": NOISE}, "5.jpg: there is a gap before it: frame 3"),
        ({"02.png": NOISE}, "several series|same number"),
        ({"depth1.jpg": NOISE}, "bad: the folder has several series.*--images"),
        ({"n_frames": "3"}, 'n_frames: it must hold the highest number of a frame, which is 2, got "3"'),
        ({"2.jpg": TINY}, '2.jpg: frames are of mixed size: the first is 64x48, got "8x8"'),
        (
            {"2.jpg": NOISE[:SIZE_AT] + struct.pack(">HH", 9000, 9000) + NOISE[SIZE_AT + 4 :]},
            "2.jpg: it is past the limit of 33,554,432 pixels",
        ),
        ({"2.jpg": huge_png()}, "2.jpg: it is past the limit of 33,554,432 pixels"),
        (None, "bad: the folder is empty"),
    ],
    ids=range(14),
)
@pytest.mark.parametrize("short_side", [None, 16])
def test_a_bad_video_is_a_reject_that_names_the_file(build, tmp_path, change, message, short_side):
    raw = videos(tmp_path / "raw", ["c/good"])
    (raw / "c/bad").mkdir()
    write_files(raw / "c/bad", {} if change is None else {"1.jpg": NOISE, "2.jpg": NOISE} | change)
    with pytest.raises(DataError, match=f"(?s)1 of 2 records.*(?:{message})"):
        build(Frames(raw, short_side=short_side))


def test_what_converts_also_decodes(build, tmp_path):
    random, files = np.random.default_rng(1), {}
    for i in range(300):
        data = bytearray(NOISE)
        data[random.integers(2, 700 if i % 2 else len(data))] = random.integers(256)
        files[f"c/{i}/1.jpg"] = bytes(data)
    result = build(Frames(write_files(tmp_path / "raw", files)), max_bad="100%")
    assert 20 < result.summary.rejected < 280
    for crop in (8, 48):
        assert (
            sum(len(label) for _, label in reader.Loader(result.path, views={"frames": reader.Clip(1, crop, crop)}))
            == 300 - result.summary.rejected
        )


def some_lines(path, target, step):
    lines = path.read_bytes().splitlines(keepends=True)[::step]
    target.write_bytes(b"".join(lines))
    return [line.decode().split() for line in lines]


@pytest.mark.parametrize("is_flat", [False, True])
def test_the_ucf101_lists(build, samples, tmp_path, is_flat):
    folder = samples.parent / "frames/ucf101"
    classes = [line.split()[1] for line in (folder / "classInd.txt").read_text().splitlines()]
    wanted = {
        (split, line[0][:-4].partition("/")[2] if is_flat else line[0][:-4], classes.index(line[0].partition("/")[0]))
        for split in ("train", "test")
        for line in some_lines(folder / f"{split}list01.txt", tmp_path / split, 25)
    }
    raw = videos(tmp_path / "raw", [name for _, name, _ in wanted] + ["Archery/unlisted"])
    lists = {split: tmp_path / split for split in ("train", "test")}
    result = build(Frames(raw, lists=lists, classes=folder / "classInd.txt"))
    assert (labels(result), result.data.vocabulary("label"), result.summary.skipped) == (wanted, classes, 1)
    assert len({label for _, _, label in wanted if classes[label] != sorted(classes)[label]}) == 4
    numbered = build(Frames(raw, lists=lists)).data.vocabulary("label")
    trained = {classes[label] for split, _, label in wanted if split == "train"}
    assert [name for name in numbered if name in trained] == [name for name in classes if name in trained]


def test_ucf101_groups_are_not_split_apart(build, tmp_path):
    raw = videos(tmp_path / "raw", [f"Run/v_Run_g{group:02d}_c{clip:02d}" for group in range(20) for clip in range(4)])
    found = labels(build(Frames(raw), split="train=0.5,val=0.5"))
    assert len({(split, source[:-4]) for split, source, _ in found}) == 20


def test_a_tsn_list_with_a_missing_and_a_short_folder(build, samples, tmp_path):
    lines = some_lines(samples.parent / "frames/tsn/ucf101_val_rgb_split1.txt", tmp_path / "val.txt", 40)
    for i, (name, frames, _) in enumerate(lines[1:]):
        videos(tmp_path / "raw", [name], int(frames) + i - 1 if i < 3 else int(frames))
    result = build(Frames(tmp_path / "raw", lists=f"val={tmp_path}/val.txt"), max_bad=2)
    assert labels(result) == {("val", name, int(label)) for name, _, label in lines[2:]}
    rejects = {row["file"].rpartition("/")[2]: row["reason"] for row in result.data.rejects().to_pylist()}
    assert "val.txt:1 lists it, and it is missing" in rejects[lines[0][0]]
    assert f"n_frames is {lines[1][1]}" in rejects[lines[1][0]]


def test_the_hmdb51_lists(build, samples, tmp_path):
    folder = samples.parent / "frames/hmdb51"
    lines = [line.split() for line in (folder / "cartwheel_test_split1.txt").read_text().splitlines()]
    raw = videos(tmp_path / "raw", [f"cartwheel/{name[:-4]}" for name, _ in lines])
    wanted = {(("", "train", "test")[int(n)], f"cartwheel/{name[:-4]}", 1) for name, n in lines if n != "0"}
    pattern = f"{folder}/*_test_split1.txt"
    for lists in (pattern, {"train": pattern, "test": pattern}):
        assert labels(build(Frames(raw, lists=lists, classes=folder / "class_list.txt"))) == wanted


def test_ntu_names_give_labels_and_performers(build, samples, tmp_path):
    folder = samples.parent / "frames/ntu"
    lines = some_lines(folder / "cs_valid.txt", tmp_path / "list", 5)
    raw = videos(tmp_path / "raw", [f"A900/{name}" for name, _, _ in lines])
    wanted = {
        ("test" if name[9:12] in ("003", "007") else "train", f"A900/{name}", int(label)) for name, _, label in lines
    }
    named = {"classes": folder / "label_map_ntu60.txt"}
    for options in ({}, named, named | {"extract": r"label=A(\d{3})"}):
        assert labels(build(Frames(raw, **options), split_by="performer", split_values={"test": [3, 7]})) == wanted


def write_video(path, count, codec="mpeg4", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=30, width=64, height=48, bit_rate=10**7)
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(decoded(painted(number)))))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("fps", "wanted"), [(None, list(range(30))), (10, list(range(0, 30, 3))), (60, np.arange(60) // 2)]
)
def test_video_files_at_a_rate(build, tmp_path, fps, wanted):
    for name in ("a.mp4", "b.avi"):
        write_video(tmp_path / "raw/c" / name, 30)
    for frames in build(Frames(tmp_path / "raw", fps=fps)).columns["frames"]:
        np.testing.assert_allclose(numbers_in(map(decoded, frames)), wanted, atol=1)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.avi", "playlist.mp4"])
def test_a_bad_video_file_is_a_reject(build, tmp_path, name):
    data = write_video(tmp_path / name, 40, **{"movflags": "faststart"} if "mp4" in name else {}).read_bytes()
    write_video(tmp_path / "other.avi", 2)
    (tmp_path / name).write_bytes(
        data[: len(data) * 2 // 3] if "cut" in name else b"ffconcat version 1.0\nfile other.avi\n"
    )
    with pytest.raises(DataError, match=f"{name}: the video is cut short"):
        build(Frames(tmp_path / name))


def test_a_real_video(build, samples, monkeypatch):
    path = samples.parent / "frames/bigbuckbunny.mp4"
    [frames] = build(Frames(path, short_side=90)).columns["frames"]
    with av.open(str(path)) as container:
        first = np.asarray(next(container.decode(video=0)).to_image().resize((160, 90)), int)
    assert (len(frames), np.abs(decoded(frames[0]) - first).mean() < 5) == (132, True)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(DataError, match="needs the video extra"):
        build(Frames(path))


def test_a_lists_folders_need_not_be_classes(build, tmp_path):
    raw = videos(tmp_path / "raw", ["train/a", "train/b", "val/c"])
    write_files(tmp_path, {"train": "train/a.mp4 7\ntrain/b.mp4 2", "val": "val/c.mp4 7"})
    result = build(Frames(raw, lists={split: tmp_path / split for split in ("train", "val")}))
    assert labels(result) == {("train", "train/a", 7), ("train", "train/b", 2), ("val", "val/c", 7)}


def test_a_tsn_label_is_an_id_whatever_the_class_file_counts_from(build, tmp_path):
    write_files(videos(tmp_path, ["raw/a"]), {"list": "a 1 1", "classes": "1 x\n2 y"})
    assert build(Frames(tmp_path / "raw", lists=tmp_path / "list", classes=tmp_path / "classes")).columns["label"] == [
        1
    ]


def test_an_empty_class_folder_is_no_video(build, tmp_path):
    (videos(tmp_path / "raw", ["a/v"]) / "b").mkdir()
    assert labels(build(Frames(tmp_path / "raw"))) == {("train", "a/v", 0)}


def test_a_video_that_is_listed_twice_is_stored_once_if_its_labels_agree(build, tmp_path):
    write_files(tmp_path, {"list": "x 1 0\ny 1 1\nx 1 1\ny 1 1\n"})
    result = build(Frames(videos(tmp_path / "raw", "xy"), lists={"train": tmp_path / "list"}), max_bad=1)
    assert (labels(result), result.summary.skipped) == ({("train", "y", 1)}, 2)
    assert "list:3 give it different labels" in result.notes
