"""`convert images`, with Pillow as the oracle."""

import io
import os

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardsmith
from helpers import write_files
from pictures import decoded, encoded, painted
from shardsmith import DataError, Frames, Images, UsageError, reader

NOISE = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def convert(folder, files, split=None, max_bad=0, layout="rows", **options):
    source = Images(write_files(folder / "raw", files), **options)
    more = {"split": split} if split else {}
    return shardsmith.convert(source, folder / "out", workers=1, max_bad=max_bad, layout=layout, **more)


def records(path, split="train"):
    return {row["source"]: row for row in reader.open(path).read(split).to_pylist()}


def saved(image, form, **options):
    image.save(data := io.BytesIO(), form, **options)
    return data.getvalue()


def stored(folder, name, data, **options):
    summary = convert(folder, {f"a/{name}": data}, **options)
    return records(summary.path)[f"a/{name}"]["image"], " ".join(summary.notes)


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_class_folders_keep_their_bytes_and_take_a_nightly_update(tmp_path, layout):
    files = {f"{name}/deep/{i}.JPG": painted(i, 30 + i, 50) for i, name in enumerate(["dog", "cat", "dog", "train"])}
    summary = convert(tmp_path, files | {"README.md": "x", "cat/._1.jpg": "x"}, layout=layout)
    data = reader.open(summary.path)
    assert (list(data.features), summary.skipped) == (["image", "label", "source"], 1)
    assert convert(tmp_path, {}, layout=layout).tasks_run == 0
    files["cat/new.png"] = encoded(NOISE, "PNG")
    found = records(convert(tmp_path, {"cat/new.png": files["cat/new.png"]}, layout=layout).path)
    assert {name: row["image"] for name, row in found.items()} == files
    assert all(["cat", "dog", "train"][row["label"]] == name.split("/")[0] for name, row in found.items())


def test_folders_above_the_classes_are_splits(tmp_path):
    files = {f"{top}/{name}/{i}.jpg": painted(i) for top in ("Train", "val") for name in "ab" for i in range(20)}
    files |= {"test/1.jpg": painted(1), "notes/a.txt": "x", "preview.png": painted(0)}
    summary = convert(tmp_path, files)
    assert (summary.records, summary.skipped) == ({"train": 40, "val": 40, "test": 1}, 2)
    assert records(summary.path, "val")["b/3.jpg"]["label"] == 1
    assert records(summary.path, "test")["1.jpg"]["label"] is None
    assert convert(tmp_path, {"val/a/new.jpg": painted(2)}).records["val"] == 41


def test_split_divides_the_train_folder(tmp_path):
    files = {f"{top}/{name}/{i}.jpg": painted(i) for top in ("train", "test") for name in "ab" for i in range(20)}
    counts = convert(tmp_path, files, split={"train": 0.5, "val": 0.5}).records
    assert (counts["test"], counts["train"] + counts["val"]) == (40, 40)
    assert counts["val"] > 5


def test_the_hint_for_labels_in_names_works(tmp_path):
    files = {f"{name}.{i}.jpg": painted(i) for name in ("cat", "great_dane") for i in range(12)}
    [hint] = (note for note in convert(tmp_path / "1", files).notes if "from the names" in note)
    name, pattern = hint.split("'")[-2].split("=")
    found = records(convert(tmp_path / "2", files, extract={name: pattern}).path)
    assert {name: row["label"] for name, row in found.items()} == {name: int("dane" in name) for name in files}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("id,breed\n1,pug\n2,collie\n", [1, 0]),
        ("1.jpg 0.5\n2.jpg 2\n", [0.5, 2]),
        ("image,labels\n1.jpg,0 3\n2.jpg,2\n", [[0, 3], [2]]),
    ],
)
def test_labels_come_from_a_list(tmp_path, text, labels):
    files = {"1.jpg": painted(1), "2.jpg": painted(2), "labels.csv": text}
    found = records(convert(tmp_path, files, labels=tmp_path / "raw" / "labels.csv").path)
    assert [found[name]["label"] for name in ("1.jpg", "2.jpg")] == labels


def test_a_list_can_name_the_split_folder(tmp_path):
    write_files(tmp_path, {"labels.csv": "train/1.jpg,0\nval/1.jpg,1\n"})
    path = convert(tmp_path, {"train/1.jpg": painted(1), "val/1.jpg": painted(2)}, labels=tmp_path / "labels.csv").path
    assert [records(path, split)["1.jpg"]["label"] for split in ("train", "val")] == [0, 1]


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "L", {}),
        ("a.png", "P", {}),
        ("a.png", "1", {}),
        ("a.png", "RGB", {"dpi": (72, 72), "icc_profile": b"not a profile"}),
        ("a.bmp", "RGB", {}),
        ("a.gif", "P", {}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("a.tif", "CMYK", {}),
        ("a.ppm", "RGB", {}),
        ("a.webp", "RGB", {"lossless": True}),
    ],
)
def test_lossless_images_keep_every_pixel(tmp_path, name, mode, options):
    data = saved(Image.fromarray(NOISE).convert(mode), Image.registered_extensions()[name[1:]], **options)
    image, _ = stored(tmp_path, name, data)
    np.testing.assert_array_equal(decoded(image), Image.open(io.BytesIO(data)).convert("RGB"))
    [(batch, _)] = reader.Loader(tmp_path / "out", training=False, views={"image": reader.Image((20, 30))})
    np.testing.assert_array_equal(batch["image"][0], decoded(image))


@pytest.mark.parametrize(("form", "mode"), [("JPEG", "L"), ("JPEG", "CMYK"), ("WEBP", "RGB")])
def test_other_lossy_images_become_rgb_jpegs(tmp_path, form, mode):
    data = encoded(decoded(painted(9)), form, mode)
    image, notes = stored(tmp_path, "a.jpg", data)
    assert "Converted 1 image to RGB JPEG." in notes
    assert np.abs(decoded(image) - np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)).mean() < 2


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", [2, 6, 7])
def test_images_are_stored_upright(tmp_path, form, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = saved(Image.fromarray(decoded(painted(9))), form, exif=exif, quality=95)
    image, notes = stored(tmp_path, "a.jpg", data)
    assert "Turned 1 image upright" in notes
    assert np.abs(decoded(image) - np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), int)).mean() < 2


def test_transparency_and_depth_are_reported_and_an_animation_is_rejected(tmp_path):
    deep = Image.fromarray(np.full((8, 8), 0x8000, np.uint16))
    first, second = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    files = {
        "a/clear.png": saved(Image.new("RGBA", (8, 8)), "PNG"),
        "a/key.png": saved(first, "PNG", transparency=(255, 0, 0)),
        "a/deep.png": saved(deep, "PNG"),
        "a/deep.pgm": saved(deep, "PPM"),
        "a/moving.gif": saved(first, "GIF", save_all=True, append_images=[second]),
    }
    summary = convert(tmp_path, files, max_bad=1)
    del files["a/moving.gif"]
    colours = [decoded(records(summary.path)[name]["image"])[0, 0].tolist() for name in files]
    assert colours == [[255] * 3, [255] * 3, [128] * 3, [128] * 3]
    for words in ("Laid 2 images", "Scaled 2 images from 16 bits", "moving.gif: it is an animation"):
        assert words in " ".join(summary.notes)


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_short_side_scales_only_larger_images(tmp_path, form):
    files = {"a/large.jpg": encoded(decoded(painted(9, 300, 200)), form), "a/small.jpg": encoded(NOISE, form)}
    found = records(convert(tmp_path, files, short_side=64).path)
    assert found["a/small.jpg"]["image"] == files["a/small.jpg"]
    expected = Image.open(io.BytesIO(files["a/large.jpg"])).resize((64, 96), Image.BILINEAR)
    assert np.abs(decoded(found["a/large.jpg"]["image"]) - np.asarray(expected, int)).mean() < 2


BAD = {
    "cut.jpg": (painted(0)[:-200], "cut short"),
    "cut.png": (encoded(NOISE, "PNG")[:-200], "cut short"),
    "cut.gif": (encoded(NOISE, "GIF")[:-200], "cut short"),
    "cut.webp": (encoded(NOISE, "WEBP")[:-200], "cut short"),
    "empty.jpg": (b"", "it is empty"),
    "page.jpg": (b"<html>Not found</html>", "not a valid JPEG"),
    "phone.heic": (b"\0\0\0\x18ftypheic", "must be saved as a JPEG or PNG"),
    "bomb.png": (saved(Image.new("1", (9000, 9000)), "PNG"), "past the limit"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_a_reject_with_its_name(tmp_path, name):
    files = {f"a/{name}": BAD[name][0], "a/good.jpg": painted(0)}
    with pytest.raises(DataError, match=f"{name}: .*{BAD[name][1]}"):
        convert(tmp_path, files)
    summary = convert(tmp_path, files, max_bad=1)
    assert (summary.rejected, list(records(summary.path))) == (1, ["a/good.jpg"])


def test_a_dangling_link_is_named(tmp_path):
    write_files(tmp_path / "raw", {"a/1.jpg": painted(0)})
    (tmp_path / "raw/a/2.jpg").symlink_to("gone.jpg")
    with pytest.raises(DataError, match=r"2.jpg is a link to .*gone.jpg.*, which does not exist"):
        convert(tmp_path, {})


def test_a_name_that_is_not_utf8_is_stored_with_escapes(tmp_path):
    summary = convert(tmp_path, {os.fsdecode(b"\xe0/caf\xe9.jpg"): painted(0), "a/1.jpg": painted(0)})
    assert any("1 sample whose name is not UTF-8" in note for note in summary.notes)
    summary = convert(tmp_path, {os.fsdecode(b"\xe0/\xe8.jpg"): painted(1), os.fsdecode(b"a/\xe8.jpg"): b""}, max_bad=1)
    found = {name: row["label"] for name, row in records(summary.path).items()}
    assert found == {"a/1.jpg": 1, "\\udce0/caf\\udce9.jpg": 0, "\\udce0/\\udce8.jpg": 0}


def test_an_extracted_feature_cannot_be_called_image():
    with pytest.raises(UsageError, match="holds the pixels"):
        Images("raw", extract={"image": "a"})


@pytest.mark.parametrize(
    "names",
    [
        {"cat.0.jpg": 48, "cat.1.jpg": 50},
        {"cat.0.jpg": 48, "cat.7.jpg": 48},
        {"tom.jpg": 48, "felix.jpg": 48},
        {"a1.jpg": 48, "b2.jpg": 48},
    ],
    ids=["sizes", "gap", "no numbers", "series"],
)
def test_frames_that_fail_point_to_images(tmp_path, names):
    raw = write_files(tmp_path / "raw", {f"cat/{name}": painted(0, height) for name, height in names.items()})
    with pytest.raises(DataError, match="shardsmith convert images if"):
        shardsmith.convert(Frames(raw), tmp_path / "out", workers=1)


@pytest.mark.parametrize(
    ("folders", "is_noted"), [(("cat", "dog"), True), (("clip1", "clip2"), False), (("a/x",), False)]
)
def test_frames_that_look_like_classes_point_to_images(tmp_path, folders, is_noted):
    raw = write_files(tmp_path / "raw", {f"{name}/cat.{i}.jpg": painted(i) for name in folders for i in range(3)})
    notes = shardsmith.convert(Frames(raw), tmp_path / "out", workers=1).notes
    assert any("convert images" in note for note in notes) == is_noted


@pytest.mark.skipif(".avif" not in Image.registered_extensions(), reason="this Pillow cannot write AVIF")
@pytest.mark.parametrize("orientation", [1, 6])
def test_an_avif_becomes_an_upright_jpeg(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = saved(Image.fromarray(decoded(painted(1)).astype(np.uint8)), "AVIF", exif=exif, quality=95)
    image, notes = stored(tmp_path, "1.avif", data)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"), int)
    assert image.startswith(b"\xff\xd8")
    assert np.abs(decoded(image) - expected).mean() < 3
    assert "Converted 1 image to RGB JPEG" in notes
    with pytest.raises(DataError, match=r"2\.avif: "):
        convert(tmp_path, {"a/2.avif": data[:-20]})


def labelled(folder, text, **options):
    write_files(folder, {"l.csv": text, "classes.txt": "haze\nroad\n"})
    summary = convert(folder, {"1a.jpg": painted(1), "2b.jpg": painted(2)}, labels=folder / "l.csv", **options)
    return [row["label"] for _, row in sorted(records(summary.path).items())], " ".join(summary.notes)


def test_the_names_in_a_list_may_follow_a_column_of_ids(tmp_path):
    assert labelled(tmp_path, "id,filename,label\n7,1a.jpg,dog\n8,2b.jpg,cat\n")[0] == [1, 0]


def test_labels_with_spaces_between_them_need_a_class_file(tmp_path):
    text = "image_name,tags\n1a,haze road\n2b,road\n"
    assert labelled(tmp_path / "a", text)[0] == [0, 1]  # as with "not spam" and "spam"
    assert labelled(tmp_path / "b", text, classes=tmp_path / "b/classes.txt")[0] == [[0, 1], [1]]


def test_a_source_that_is_one_level_too_high_is_pointed_out(tmp_path):
    with pytest.raises(DataError, match=r'class "Pets".*--allow one-class'):
        convert(tmp_path, {"Pets/cat/1.jpg": painted(1), "Pets/dog/1.jpg": painted(2)})
