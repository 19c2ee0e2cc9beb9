"""Converting boxes and masks, with the painted scenes, pycocotools and Pillow as oracles."""

import io
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import scenes
import shardsmith
from helpers import write_files
from pictures import decoded, encoded
from scenes import COCO_IDS, NAMES, coco_text, images, masks, voc, yolo
from shardsmith import DataError, Images, UsageError, reader
from shardsmith.features.boxes import CORNERS
from shardsmith.parsing import json_members
from shardsmith.parsing.text import TextFile

TRAIN, VAL = scenes.scenes(range(8)), scenes.scenes(range(8, 12))
ALL = TRAIN | VAL
YAML = "path: ../elsewhere\ntrain: images/train\nval: images/val\nnames:\n  0: red\n  1: green\n  2: blue\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(files, paths="d/images", more=None, **options):
    write_files(Path("d"), files)
    return shardsmith.convert(Images(paths, **options), "out", workers=1, **more or {})


def stored(split="train", feature="label"):
    """Returns by name the objects of each image, with the numbers of the scenes' classes."""
    data = reader.open("out")
    numbers = [NAMES.index(name) if name in NAMES else name for name in data.vocabulary("label")]
    return {
        Path(row["source"]).stem: [
            (numbers[c], *(round(x, 3) for x in box))
            for c, *box in zip(*(row[feature][key] for key in ("classes", *CORNERS)), strict=True)
        ]
        for row in data.read(split).to_pylist()
    }


def objects(some):
    return {name: own for name, (_, _, own) in some.items()}


COCO = {
    **images("train2017", TRAIN),
    **images("val2017", VAL),
    "annotations/instances_train2017.json": coco_text(TRAIN),
    "annotations/instances_val2017.json": coco_text(VAL),
    "annotations/captions_val2017.json": '{"images": [], "annotations": []}',
}
VOC = {
    **images("JPEGImages", ALL | scenes.scenes([13])),  # which is in no split
    **voc("Annotations", ALL | scenes.scenes([13])),
    **masks("SegmentationClass", ALL),
    **masks("SegmentationObject", ALL),
    **{
        f"ImageSets/{task}/{name}.txt": "\r\n".join(some)
        for task in ("Main", "Segmentation")
        for name, some in {"train": TRAIN, "val": VAL, "trainval": ALL}.items()
    },
}
ULTRALYTICS = {
    **images("images/train", TRAIN),
    **images("images/val", VAL),
    **yolo("labels/train", TRAIN),
    **yolo("labels/val", VAL),
    "data.yaml": YAML,
}
ROBOFLOW_YOLO = {
    **images("train/images", TRAIN),
    **images("valid/images", VAL),
    **yolo("train/labels", TRAIN),
    **yolo("valid/labels", VAL),
    "data.yaml": "nc: 3\nnames: ['red', 'green', 'blue']\n",
    "README.roboflow.txt": "Exported",
}
ROBOFLOW = images("train", TRAIN) | images("valid", VAL)
ROBOFLOW_COCO = {"train/_annotations.coco.json": coco_text(TRAIN), "valid/_annotations.coco.json": coco_text(VAL)}
DARKNET = {
    **images("obj_data", ALL),
    **yolo("obj_data", ALL),
    "obj.names": "\n".join(NAMES),
    "train.txt": "".join(f"data/obj_data/{name}.png\n" for name in TRAIN),
    "valid.txt": "".join(f"./obj_data/{name}.png\n" for name in VAL),
}
CITYSCAPES = {
    path.replace(".", ending): data
    for split, some in {"train": TRAIN, "val": VAL}.items()
    for ending, files in {
        "_leftImg8bit.": images(f"leftImg8bit/{split}/ulm", some),
        "_gtFine_labelIds.": masks(f"gtFine/{split}/ulm", some),
    }.items()
    for path, data in files.items()
}
ONE_FOLDER = images("images", ALL) | {"train.json": coco_text(TRAIN), "val.json": coco_text(VAL)}
FLAT, FLAT_VOC = images("images", ALL) | yolo("labels", ALL), images("images", ALL) | voc("xml", ALL)
CLASSES = "names: [red, green, blue]\n"
RUNS = images("runs/detect/predict", VAL) | yolo("runs/detect/predict/labels", VAL)
DAY_AND_NIGHT = {
    path.replace("train", "day").replace("val", "night"): data
    for path, data in (ULTRALYTICS | images("images/unlabelled", scenes.scenes([13]))).items()
}
ELSEWHERE = {f"set/{path}": data for path, data in ULTRALYTICS.items() if path != "data.yaml"}
CAT = scenes.voc_object("猫", 1, 1, 9, 9)


def lists(train, val, line="./images/{}.png"):
    return {path: "\n".join(line.format(name, name) for name in some) for path, some in ((train, TRAIN), (val, VAL))}


@pytest.mark.parametrize(
    ("files", "paths", "boxes"),
    [
        (COCO, "d", "d/annotations"),
        (
            COCO,
            ["d/train2017", "val=d/val2017"],
            ["d/annotations/instances_train2017.json", "d/annotations/*_val*.json"],
        ),
        (VOC, "d/JPEGImages", "d/Annotations"),
        (VOC, "d", "d"),
        (ULTRALYTICS, "d/images", "d/labels"),
        (ULTRALYTICS, "d", "d/data.yaml"),
        (ROBOFLOW_YOLO, "d", "d"),
        (ROBOFLOW | ROBOFLOW_COCO, "d", "d"),
        (ROBOFLOW | voc("train", TRAIN) | voc("valid", VAL), "d", "d"),
        (DARKNET, "d", "d"),
        (ONE_FOLDER, "d/images", ["d/train.json", "d/val.json"]),
        ({path.replace(".json", "/a.json"): data for path, data in ONE_FOLDER.items()}, "d/images", "d"),
        (ULTRALYTICS | RUNS | {"val.json": coco_text(VAL), "old.yaml": "names: [a]"}, "d", "d/data.yaml"),
        (ROBOFLOW_YOLO | RUNS | {"data.yaml": CLASSES + "train: ../train/images\nval: ../valid/images"}, "d", "d"),
        (DAY_AND_NIGHT | {"data.yaml": CLASSES + "train: /x/images/day\nval: [C:\\images\\night]"}, "d", "d/labels"),
        (FLAT | lists("a.txt", "b.txt") | {"a.yml": CLASSES + "train: a.txt\nval: b.txt\ntest: b.txt"}, "d", "d/a.yml"),
        (FLAT | lists("Train_list.txt", "val_list.txt") | {"obj.names": "\n".join(NAMES)}, "d/images", "d/labels"),
        (ELSEWHERE | {"cfg/a.yaml": YAML.replace("elsewhere", "set")}, "d/set", "d/cfg/a.yaml"),
        (FLAT_VOC | lists("train.txt", "valid.txt", "images/{}.png xml/{}.xml"), "d/images", "d/xml"),
        (FLAT_VOC | lists("ImageSets/trainval.txt", "ImageSets/test.txt") | {"ImageSets/train.txt": ""}, "d", "d"),
        (FLAT_VOC | {"ImageSets/Main/val.txt": "\n".join(VAL)}, "d", "d"),
    ],
)
def test_the_usual_layouts_give_the_same_boxes_and_splits(files, paths, boxes):
    convert(files, paths, boxes=boxes)
    train, held_out = reader.open("out").splits
    assert (stored(train), stored(held_out)) == (objects(TRAIN), objects(VAL))
    assert convert({}, paths, boxes=boxes).tasks_run == 0


@pytest.mark.parametrize(
    ("files", "paths", "folder"),
    [
        (VOC, "d/JPEGImages", "d/SegmentationClass"),
        (VOC, "d", "d/SegmentationClass"),
        (CITYSCAPES, "d/leftImg8bit", "d/gtFine/*/*/*_labelIds.png"),
        (ULTRALYTICS | masks("masks/train", TRAIN) | masks("masks/val", VAL), "d/images", "d/masks"),
        (
            ROBOFLOW | {k.replace(".", "_mask."): v for k, v in (masks("train", TRAIN) | masks("valid", VAL)).items()},
            "d",
            "d/*/*_mask.png",
        ),
    ],
)
def test_masks_keep_their_values(files, paths, folder):
    convert(files, paths, masks=folder)
    data = reader.open("out")
    for split, some in zip(data.splits, (TRAIN, VAL), strict=True):
        found = {Path(row["source"]).stem[:3]: decoded(row["label"]).tolist() for row in data.read(split).to_pylist()}
        assert found == {name: mask.tolist() for name, (_, mask, _) in some.items()}


def test_a_folder_that_is_converted_alone_is_not_held_out():
    convert(ULTRALYTICS, "d/images/val", boxes="d/labels/val")
    assert stored("train") == objects(VAL)


def test_folders_that_are_named_like_roles_tell_images_apart():
    files = {"labels/photo/a.txt": "0 .5 .5 1 1"} | images("images/mask", {"a": ALL["001"]})
    convert(files | images("images/photo", {"a": ALL["001"]}), boxes="d/labels")
    rows = reader.open("out").read().to_pylist()
    assert {row["source"]: row["label"]["classes"] for row in rows} == {"mask/a.png": [], "photo/a.png": [0]}


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"x/a.txt": "1 .5 .5 1 1", "data.yaml": "names: {1: cat, 2: dog}"}, "cat"),
        ({"x/a.txt": "1 .5 .5 1 1", "classes.txt": "grade 1\ngrade 2"}, "grade 2"),
        ({"x/a.xml": f'<Annotation xmlns="x"><Objects>{CAT.replace("object", "Object")}</Objects></Annotation>'}, "猫"),
        ({"x/a.xml": f'<?xml version="1.0" encoding="GBK"?><annotation>{CAT}</annotation>'.encode("gbk")}, "猫"),
    ],
)
def test_an_object_gets_its_class_however_the_files_are_written(files, name):
    convert(files | images("images", {"a": ALL["001"]}), boxes="d/x")
    assert [each[0] for each in stored()["a"]] == [name]


def test_pycocotools_scores_the_stored_boxes_as_perfect():
    from pycocotools.coco import COCO as Coco
    from pycocotools.cocoeval import COCOeval

    convert(images("images", ALL) | {"a.json": coco_text(ALL)}, boxes="d/a.json", short_side=32)
    names = ["image", "image_id", "original_size"]
    loader = reader.Loader("out", features=names, training=False, views={"image": reader.Image((48, 64))})
    [(features, labels)] = loader
    prepare = shardsmith.Preprocessor(reader.Loader("out", views={"image": reader.Image((48, 64))}))
    prepare.save("saved")
    prepare = shardsmith.Preprocessor.load("saved")
    boxes = prepare.original_boxes(labels["boxes"], features["original_size"])
    paths = [f"d/images/{image:03}.png" for image in features["image_id"]]
    assert np.array_equal(prepare.original_boxes(labels["boxes"], paths), boxes)
    assert np.array_equal(prepare(paths)["image"], features["image"])
    assert (boxes[labels["labels"] < 0] == -1).all()
    results = [
        {"image_id": int(image), "category_id": prepare.original_ids[c], "bbox": [x, y, r - x, b - y], "score": 1}
        for image, own, classes in zip(features["image_id"], boxes.tolist(), labels["labels"], strict=True)
        for (x, y, r, b), c in zip(own, classes, strict=True)
        if c >= 0
    ]
    truth = Coco("d/a.json")
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)
    assert (prepare.classes, prepare.original_ids) == (NAMES, COCO_IDS)


def test_crowds_and_difficult_objects_are_kept_apart_and_parts_are_no_objects():
    part = scenes.voc_object("head", 1, 1, 3, 3).replace("object", "part")
    own = scenes.voc_object("red", 0, 0, 9, 9, part) + scenes.voc_object("blue", 2, 3, 8, 9, "<difficult>1</difficult>")
    convert(images("images", {"a": TRAIN["001"]}) | {"x/a.xml": f"<annotation>{own}</annotation>"}, boxes="d/x")
    assert (stored(), stored(feature="ignored")) == ({"a": [(0, 0, 0, 9, 9)]}, {"a": [(2, 2, 3, 8, 9)]})
    document = scenes.coco({"003": TRAIN["003"]})
    document["annotations"][0]["iscrowd"] = 1
    files = images("more", {"003": TRAIN["003"]}) | {"a.json": json.dumps(document)}
    convert(files, "d/more", {"rebuild": True, "on_missing": "drop"}, boxes="d/a.json")
    crowd, *others = TRAIN["003"][2]
    assert (stored(), stored(feature="ignored")) == ({"003": others}, {"003": [crowd]})


def test_yolo_without_names_has_numbers_and_takes_polygons_and_small_overshoots():
    files = {
        "images/a.png": encoded(np.zeros((50, 100, 3)), "PNG"),
        "labels/a.txt": "11 .1 .2 .5 .2 .3 .8\r\n\r\n2 .5 .5 1.01 1",
    }
    summary = convert(files, boxes="d/labels")
    assert stored() == {"a": [("11", 10, 10, 50, 40), ("2", 0, 0, 100, 50)]}
    assert reader.open("out").vocabulary("label") == [str(number) for number in range(12)]
    assert "Clipped 1 box " in " ".join(summary.notes)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"labels/001.txt": "0 1.5 .5 .2 .2"}, r"001\.png.*lies outside it"),
        ({"labels/001.txt": "0 .5 nan .2 .2"}, r"001\.png.*lies outside it"),
        ({"labels/001.txt": "0 .5 .5 .2 .2\n0 .5 .5"}, r"001\.txt:2, a line must be"),
        ({"labels/001.txt": " " * 2**24 + "0 .5 .5 .2 .2"}, r"001\.txt.*past the limit"),
        ({"labels/gone.txt": "0 .5 .5 .2 .2"}, r"gone\.txt.*image that is missing"),
        ({"masks/001.png": scenes.palette_png(np.zeros((5, 7), np.uint8))}, r"masks/001\.png.*7 x 5 pixels"),
        ({"masks/001.png": encoded(TRAIN["001"][0], "PNG")}, r"masks/001\.png.*holds colours"),
        (images("images", {"new": TRAIN["001"]}), r"new\.png.*--masks has nothing for it"),
    ],
)
def test_a_bad_annotation_is_a_reject_that_names_it(change, problem):
    files = images("images", TRAIN) | yolo("labels", TRAIN) | masks("masks", TRAIN) | change
    with pytest.raises(DataError, match=problem):
        convert(files, more={"max_bad": 0}, boxes="d/labels", masks="d/masks")
    assert convert({}, more={"max_bad": 1}, boxes="d/labels", masks="d/masks").rejected == 1


def test_fractions_in_a_coco_file_are_not_taken_for_pixels():
    some = {"001": (*ALL["001"][:2], [(0, 0.1, 0.2, 0.5, 0.9)])}
    with pytest.raises(DataError, match="in fractions of the image"):
        convert(images("images", some) | {"a.json": coco_text(some)}, boxes="d/a.json")


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_annotations_follow_exif_whichever_way_they_were_drawn(orientation, drawn_on):
    pixels, mask, [(number, *box)] = scenes.scene(1, 48, 80)
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(pixels).save(data := io.BytesIO(), "PNG", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(data)))[..., number] // 255 << number
    rows, columns = np.nonzero(upright)
    expected = [(number, int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)]
    drawn = {"001": (None, upright, expected) if drawn_on == "upright" else (None, mask, [(number, *box)])}
    files, options = {"images/001.png": data.getvalue(), "a.json": coco_text(drawn)} | masks("masks", drawn), {}
    if orientation < 5:  # the size does not tell
        with pytest.raises((DataError, UsageError), match="--annotated-on"):
            convert(files, boxes="d/a.json", masks="d/masks")
        options["annotated_on"] = drawn_on
    convert(files, boxes="d/a.json", masks="d/masks", **options)
    assert stored() == {"001": expected}
    assert np.array_equal(decoded(reader.open("out").read()["mask"][0].as_py()), upright)


def test_a_night_takes_changed_annotations_and_keeps_the_ids():
    first = {name: TRAIN[name] for name in ("000", "001")}
    convert(images("images", first) | voc("x", first), boxes="d/x")
    known = reader.open("out").vocabulary("label")
    with pytest.raises(DataError, match="--grow-vocab"):
        convert(images("images", TRAIN) | voc("x", TRAIN), more={"max_bad": 0}, boxes="d/x")
    convert({}, more={"grow_vocab": True}, boxes="d/x")
    assert (stored(), reader.open("out").vocabulary("label")[:1]) == (objects(TRAIN), known)
    changed = {"001": (*TRAIN["001"][:2], [(2, 1, 2, 30, 31)])}
    convert(voc("x", changed), boxes="d/x")
    assert stored() == objects(TRAIN | changed)
    with pytest.raises(UsageError, match="Give --boxes"):
        convert({})
    assert stored() == objects(TRAIN | changed)


def test_a_night_sees_a_change_below_data_yaml():
    convert(ULTRALYTICS, "d", boxes="d/data.yaml")
    convert({"labels/train/001.txt": ""}, "d", boxes="d/data.yaml")
    assert stored()["001"] == []
    shutil.rmtree("d/labels/val")
    with pytest.raises(DataError, match='annotations of split "val" are gone'):
        convert({}, "d", boxes="d/data.yaml")


def test_a_night_stops_if_most_yolo_files_have_vanished():
    convert(ULTRALYTICS, boxes="d/labels")
    for path in sorted(Path("d/labels/train").iterdir())[1:]:
        path.unlink()
    with pytest.raises(DataError, match="had 12 boxes and would now have 1,"):
        convert({}, boxes="d/labels")
    convert({}, more={"on_missing": "drop"}, boxes="d/labels")
    assert sum(map(len, stored().values())) == 1


def test_a_night_cannot_turn_the_foreground_of_black_and_white_masks_into_padding():
    some = {name: (pixels, np.uint8(255) * (mask > 0), own) for name, (pixels, mask, own) in TRAIN.items()}
    convert(images("images", some) | masks("masks", some), masks="d/masks")
    [(features, labels)] = reader.Loader("out", training=False)
    assert features["image"][labels == 255].any(axis=1).all()
    with pytest.raises(DataError, match="held only 0 and 255"):
        convert(images("images", VAL) | masks("masks", VAL), masks="d/masks")


def test_an_image_that_a_coco_file_names_is_a_reject_until_it_comes_and_must_then_stay():
    files = images("images", TRAIN) | {"a.json": coco_text(TRAIN)}
    late = {"images/002.png": files.pop("images/002.png")}
    with pytest.raises(DataError, match=r"002\.png"):
        convert(files, boxes="d/a.json")
    assert convert({}, more={"max_bad": 1}, boxes="d/a.json").rejected == 1
    convert(late, boxes="d/a.json")
    assert stored() == objects(TRAIN)
    Path("d/images/002.png").unlink()
    with pytest.raises(DataError, match="--on-missing"):
        convert({}, more={"max_bad": 1}, boxes="d/a.json")


def test_a_test_split_and_new_images_need_no_annotations():
    convert(ULTRALYTICS | images("images/test", scenes.scenes([20, 21])), boxes="d/labels")
    assert list(next(iter(reader.Loader("out", "test")))) == ["image"]
    shardsmith.convert(Images("d/images/test"), "new", schema_from="out", workers=1)
    assert next(iter(reader.Loader("new")))["image"].shape == (2, 224, 224, 3)


def test_a_large_json_file_is_read_as_json_reads_it_in_little_memory(tmp_path):
    items = [{"id": i, "name": 'é"]}' * (i % 5), "segmentation": [i / 7] * 4000} for i in range(400)]
    (path := tmp_path / "a.json").write_text(json.dumps({"info": {"a": [1]}, "skipped": [1, 2], "items": items}))
    tracemalloc.start()
    arrays = json_members.arrays(TextFile.detect(str(path), None))
    same = [a == b for key, found in arrays if key == "items" for a, b in zip(found, items, strict=True)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (same, peak < path.stat().st_size) == ([True] * 400, True)
    path.write_text('{"items": [1,\n2,')
    with pytest.raises(DataError, match=r"a\.json:2: it is not valid JSON"):
        list(json_members.arrays(TextFile.detect(str(path), None)))
