"""Kinetics CSV files are read, and other annotation files get an error that says what they are."""

import json
import pickle

import pytest

import shardsmith
from helpers import write_files
from pictures import painted
from shardsmith import DataError, Frames, reader

VIDEOS = ["aB3-x_000417_000427", "-Zq9k"]
KINETICS = 'label,youtube_id,time_start,time_end,split\nyoga,aB3-x,417,427,train\n"air drumming",-Zq9k,59,69,validate\n'


def convert(folder, name, text, option, **options):
    write_files(folder, {f"raw/{video}/{i}.jpg": painted(i) for video in VIDEOS for i in range(8)} | {name: text})
    return reader.open(
        shardsmith.convert(Frames(folder / "raw", **{option: folder / name}), folder / "out", **options).path
    )


def test_a_kinetics_list_gives_labels_and_splits(tmp_path):
    data = convert(tmp_path, "k.csv", KINETICS, "lists", allow=["no-shared-class"])
    found = [data.read(split, features=["source", "label"]).to_pylist() for split in ("train", "val")]
    assert found == [[{"source": VIDEOS[0], "label": 1}], [{"source": VIDEOS[1], "label": 0}]]
    assert list(data.vocabulary("label")) == ["air drumming", "yoga"]


def test_a_kinetics_file_serves_as_labels(tmp_path):
    rows = (
        convert(tmp_path, "k.csv", KINETICS.replace("validate", "train"), "labels")
        .read(features=["source", "label"])
        .to_pylist()
    )
    assert {row["source"]: row["label"] for row in rows} == {VIDEOS[0]: 1, VIDEOS[1]: 0}


def test_a_kinetics_test_list_has_no_labels(tmp_path):
    data = convert(tmp_path, "k.csv", "youtube_id,time_start,time_end,split\naB3-x,417,427,test\n", "lists")
    assert (dict(data.splits), list(data.features)) == ({"test": 1}, ["frames", "source"])


def test_an_unknown_split_is_not_taken_for_train(tmp_path):
    text = KINETICS.replace("train", "TRAIN ").replace("validate", "gallery")
    assert dict(convert(tmp_path, "k.csv", text, "lists", allow=["no-shared-class"]).splits) == {
        "train": 1,
        "gallery": 1,
    }


def test_a_json_array_as_in_hvu(tmp_path):
    text = json.dumps([{"frame_dir": VIDEOS[0], "label": [1]}, {"frame_dir": VIDEOS[1], "label": [0, 2]}])
    assert sorted(convert(tmp_path, "hvu.json", text, "lists").read()["label"].to_pylist()) == [[0, 2], [1]]


REFUSED = {
    "k.json": (json.dumps({"aB3-x": {"annotations": {"label": "yoga"}}}, indent=1), "is one JSON document"),
    "ava.csv": (f"{VIDEOS[0]},0902,0.077,0.151,0.283,0.811,80,1\n", "unclear which column is the label"),
    "poses.pkl": (pickle.dumps({"annotations": []}), "is a pickle"),
    "offsets.txt": (f"{VIDEOS[0]} 2 4 0\n{VIDEOS[1]} 3 5 1\n", "names a part of a video"),
}


@pytest.mark.parametrize("option", ["lists", "labels"])
@pytest.mark.parametrize("name", REFUSED)
def test_other_annotations_are_named(tmp_path, name, option):
    with pytest.raises(DataError, match=REFUSED[name][1]):
        convert(tmp_path, name, REFUSED[name][0], option)


SAVED_AGAIN = {
    "semicolons": KINETICS.replace(",", ";"),
    "tabs": KINETICS.replace(",", "\t"),
    "a title": "Kinetics 400,,,,\n# exported today\n" + KINETICS,
    "words in the header": KINETICS.replace("youtube_id,time_start,time_end", "Youtube Id,Time Start,Time End"),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_kinetics_list_that_a_spreadsheet_saved(tmp_path, form):
    data = convert(tmp_path, "k.csv", SAVED_AGAIN[form], "lists", allow=["no-shared-class"])
    assert (dict(data.splits), list(data.vocabulary("label"))) == ({"train": 1, "val": 1}, ["air drumming", "yoga"])


def test_labels_need_no_times_where_the_id_names_the_video(tmp_path):
    text = f"youtube_id,time_start,time_end,label\n{VIDEOS[0]},0:10,0:20,yoga\n{VIDEOS[1]},,,golf\n"
    assert list(convert(tmp_path, "k.csv", text, "labels").vocabulary("label")) == ["golf", "yoga"]


@pytest.mark.parametrize("option", ["lists", "labels"])
def test_three_unsorted_labels_could_be_a_part_of_a_video(tmp_path, option):
    text = f"{VIDEOS[0]} 0 4 1\n{VIDEOS[1]} 1 2 5\n"
    with pytest.raises(DataError, match="--allow ambiguous-list"):
        convert(tmp_path, "l.txt", text, option)
    data = convert(tmp_path, "l.txt", text, option, allow=["ambiguous-list"])
    assert sorted(data.read()["label"].to_pylist()) == [[0, 4, 1], [1, 2, 5]]
    # Once a dataset has such labels, a list that looks like parts does not stop its nightly run.
    data = convert(tmp_path, "l.txt", f"{VIDEOS[0]} 0 4 1\n{VIDEOS[1]} 1 5 2\n", option)
    assert sorted(data.read()["label"].to_pylist()) == [[0, 4, 1], [1, 5, 2]]


@pytest.mark.parametrize("option", ["lists", "labels"])
def test_several_parts_of_one_video_are_named(tmp_path, option):
    with pytest.raises(DataError, match="names a part of a video"):
        convert(tmp_path, "l.txt", f"{VIDEOS[0]} 0 4 7\n{VIDEOS[0]} 4 3 9\n{VIDEOS[1]} 3 2 1\n", option)
