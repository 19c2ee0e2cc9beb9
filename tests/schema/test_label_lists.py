"""Lists that give a sample several labels, and lists that only look as if they did."""

import pytest

import shardsmith
from helpers import write_files
from movies import encode
from pictures import painted
from shardsmith import DataError, Frames, Tokens, reader

TINY = painted(0, 8, 8)
WANTED = {"a": [0, 3], "b": [1], "c 2": [2, 1, 4]}


@pytest.fixture
def raw(tmp_path):
    """Three videos of 12 frames, as folders and as files, and three token files."""
    files = {f"folders/{name}/{i}.jpg": TINY for name in WANTED for i in range(12)}
    files |= dict.fromkeys((f"files/{name}.mp4" for name in WANTED), encode("mp4", range(12)))
    return write_files(tmp_path, files | {f"tokens/{name}.csv": "1,2" for name in WANTED})


def listed(raw, text, name="list.txt"):
    return write_files(raw, {name: text}) / name


def labels(result, split="train"):
    rows = result.data.read(split, features=["source", "label"]).to_pylist()
    return {row["source"].partition(".")[0]: row["label"] for row in rows}


def lines(form, between, ending=""):
    return "".join(form.format(name + ending, between.join(map(str, each))) + "\n" for name, each in WANTED.items())


FORMS = [("{} {}", " "), ("{} {}", ","), ("{}\t{}", ", "), ("{},{}", ","), ('{},"{}"', " ")]


@pytest.mark.parametrize(("form", "between"), [*FORMS, ("{} 12 {}", " "), ("{} 12 {}", ",")])
@pytest.mark.parametrize(("source", "ending"), [("folders", ""), ("files", ".mp4")])
def test_a_video_list_with_several_labels(build, raw, form, between, source, ending):
    assert labels(build(Frames(raw / source, lists=listed(raw, lines(form, between, ending))))) == WANTED


@pytest.mark.parametrize(("form", "between"), [*FORMS, ('{},"[{}]"', ", "), ("{};{}", ","), ("{},{}", "|")])
def test_a_label_list_with_several_labels(build, raw, form, between):
    header = "name,labels\n" * form.startswith("{},")
    for text in {lines(form, between, ".csv"), header + lines(form, between)}:
        assert labels(build(Tokens(raw / "tokens", labels=listed(raw, text)))) == WANTED


def test_several_labels_are_read_as_multi_hot_and_a_split_may_have_none(build, raw):
    lists = {"train": listed(raw, "a 0 3\nb 1 2\n"), "test": listed(raw, "c 2.mp4\n", "test.txt")}
    result = build(Frames(raw / "files", lists=lists))
    assert (labels(result), labels(result, "test")) == ({"a": [0, 3], "b": [1, 2]}, {"c 2": None})
    [(_, label)] = reader.Loader(
        result.path, batch_size=2, views={"label": reader.OneHot(), "frames": reader.Clip(1, 8)}
    )
    assert sorted(label.tolist()) == [[0, 1, 1, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize("source", ["folders", "files"])
def test_a_tsn_list_keeps_its_single_labels(build, raw, source):
    path = listed(raw, "a 12 0\nb 11 3\nc 2 12 1\n")
    assert labels(build(Frames(raw / source, lists=path))) == {"a": 0, "b": 3, "c 2": 1}
    assert labels(build(Frames(raw / source, labels=path))) == {"a": 0, "b": 3, "c 2": 1}
    assert labels(build(Frames(raw / source, lists=path, list_format="labels")))["b"] == [11, 3]


@pytest.mark.parametrize("source", ["folders", "files"])
def test_two_numbers_that_could_be_either_need_the_option(build, raw, source):
    path = listed(raw, "a 1 3\nb 2 4\n")
    with pytest.raises(DataError, match="--list-format labels"):
        build(Frames(raw / source, lists=path))
    assert labels(build(Frames(raw / source, lists=path, list_format="labels"))) == {"a": [1, 3], "b": [2, 4]}


def test_counts_at_another_frame_rate_stop_the_run(build, raw):
    path = listed(raw, "a 24 3\nb 24 4\n")
    with pytest.raises(DataError, match=r"--list-format.*--allow ambiguous-list"):
        build(Frames(raw / "files", lists=path))
    allowed = build(Frames(raw / "files", lists=path), allow=["ambiguous-list"])
    assert labels(allowed) == labels(build(Frames(raw / "files", lists=path, list_format="tsn"))) == {"a": 3, "b": 4}


def test_a_video_that_is_listed_twice_must_have_the_same_labels(build, raw):
    with pytest.raises(DataError, match="different labels"):
        build(Frames(raw / "folders", lists=listed(raw, "a 0 3\nb 1\na 1 3\n")))


@pytest.mark.parametrize("text", ["a run jump\nb sit down\nc 2 3 1\n", 'a,"run,jump"\nb,sit down\nc 2,3 1\n'])
def test_a_class_file_gives_the_ids_of_several_labels(build, raw, text):
    classes = listed(raw, "1 jump\n2 sit down\n3 run\n", "classes.txt")
    result = build(Tokens(raw / "tokens", labels=listed(raw, text), classes=classes))
    assert labels(result) == {"a": [2, 0], "b": [1], "c 2": [2, 0]}
    moved = listed(raw, "run\njump\nsit down\n", "classes.txt")
    with pytest.raises(DataError, match="ids would change"):
        shardsmith.convert(Tokens(raw / "tokens", labels=raw / "list.txt", classes=moved), result.path)


def test_several_names_need_a_class_file(build, raw):
    for text in ("a run jump\nb run\nc 2 jump\n", "a,run|jump\nb,run\nc 2,sit\n", "a,run jump\nb,run\nc 2,jump\n"):
        with pytest.raises(DataError, match=r"--classes.*--allow ambiguous-list"):
            build(Tokens(raw / "tokens", labels=listed(raw, text)))


def test_one_label_that_looks_like_several_stays_one(build, raw):
    source = Tokens(raw / "tokens", labels=listed(raw, "a;0,5\nb;1,5\nc 2;2\n"))
    with pytest.raises(DataError, match="decimal comma"):
        build(source)
    assert labels(build(source, allow=["ambiguous-list"])) == {"a": 0.5, "b": 1.5, "c 2": 2}
    assert labels(build(Tokens(raw / "tokens", labels=listed(raw, "c 2,3\na,1\nb,2\n"))))["c 2"] == 3
    with pytest.raises(DataError, match='Choose from "c1", "c2"'):
        build(Tokens(raw / "tokens", labels=listed(raw, "a,0,512\nb,1,77\nc 2,1,9\n")))


def test_a_second_label_in_a_published_dataset_needs_a_rebuild(build, raw):
    source = Tokens(raw / "tokens", labels=listed(raw, "a 0\nb 1\nc 2 2\n"))
    path = build(source).path
    listed(raw, lines("{} {}", " "))
    with pytest.raises(DataError, match=r"it has several labels.*--rebuild"):
        shardsmith.convert(source, path)
    shardsmith.convert(source, path, rebuild=True)
    assert sorted(reader.open(path).read()["label"].to_pylist()) == sorted(WANTED.values())
