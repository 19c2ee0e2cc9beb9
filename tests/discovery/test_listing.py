"""Which files a source leads to: globs, links, overlapping sources and failures."""

import errno
import glob
import os
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import write_files
from shardsmith import DataError, UsageError
from shardsmith.discovery import ordering
from shardsmith.discovery.files import InputFinder
from spread.kinds import write_inputs


def matches(pattern):
    return [match.path for match in InputFinder([], may_be_gone=True).matches(shardsmith.Table(str(pattern)))]


def by_the_definition(path):
    parts = (re.split(r"([0-9]+)", part) for part in path.split("/"))
    return [[int(run) if i % 2 else run for i, run in enumerate(part)] for part in parts], path


@given(st.lists(st.text([*"00019/ .a:\x01\x02é٣\udcff\U0001f600"], max_size=9)))
def test_natural_order(paths):
    assert ordering.natural_sorted(paths) == sorted(paths, key=by_the_definition)


def test_natural_order_of_many_paths_and_long_numbers():
    paths = [f"d{i % 7}/{i * 7919 % 10007:0{i % 6}}" for i in range(9000)] + ["9" * 254, "1" * 255, "1" * 600]
    assert ordering.natural_sorted(paths) == sorted(paths, key=by_the_definition)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    names = ["x.csv", "a/x.csv", "a/a/y.csv", "a/b/a/x.csv", "b/x1.txt", "b/.h/x.csv", "b/[a]/x.csv", "ab/b/.x.csv"]
    return write_files(tmp_path_factory.mktemp("tree"), dict.fromkeys(names, ""))


@given(
    st.lists(st.sampled_from(["*", "**", "a", "b", "?", "[ab]*", "*.csv", "x.csv", "[[]a]"]), min_size=1, max_size=4)
)
def test_a_glob_matches_what_pythons_does(tree, steps):
    for pattern in (f"{tree}/{'/'.join(steps)}", f"{tree}/{'/'.join(steps)}/"):
        expected = {os.path.abspath(path) for path in glob.glob(pattern, recursive=True) if os.path.exists(path)}
        found = set(matches(pattern))
        if pattern.endswith("**"):  # a folder stands for its subfolders
            found, expected = (set(filter(os.path.isfile, each)) for each in (found, expected))
        assert found == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/*.csv", ["d/1.csv", "d/e/2.csv"]),
        ("*/*/*.csv", ["d/e/2.csv"]),
        ("**/3.csv", []),
        ("**/_temporary/*.csv", ["d/_temporary/3.csv"]),
        ("*/_temp*/*.csv", ["d/_temporary/3.csv"]),
        ("d/_temporary/**/*.csv", ["d/_temporary/3.csv"]),
        ("*/shards/*.csv", []),
        ("out/shards/*.csv", []),
    ],
)
def test_a_glob_enters_a_skipped_folder_only_if_it_names_it(tmp_path, pattern, expected):
    names = ["d/1.csv", "d/e/2.csv", "d/_temporary/3.csv", "__MACOSX/4.csv", "out/.shardsmith", "out/shards/5.csv"]
    write_files(tmp_path, dict.fromkeys(names, ""))
    assert matches(tmp_path / pattern) == [str(tmp_path / name) for name in expected]


@pytest.mark.parametrize("pattern", ["", "**/*.csv", "*/**/*.csv", "**"])
def test_links_in_circles_end(tmp_path, convert, pattern):
    raw = write_files(tmp_path / "raw", {f"d{i}/t.csv": f"n\n{i}\n" for i in range(9)})
    write_files(tmp_path, {"beside.csv": "n\n99\n"})
    for name, target in {"up": "..", "higher": "../..", "here": ".", "itself": "itself"}.items():
        (raw / "d0" / name).symlink_to(target)
    for i in range(9):
        for j in set(range(9)) - {i}:
            (raw / f"d{i}/a{j}").symlink_to(f"../d{j}")
    result = convert(raw / pattern)
    assert result.columns == {"n": list(range(9))}
    assert "Did not follow links" in result.notes


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO, errno.ESTALE])
@pytest.mark.parametrize(
    ("pattern", "call"),
    [("", "scandir"), ("**/*.csv", "scandir"), ("*/*.csv", "scandir"), ("*/t.csv", "stat"), ("b", "stat")],
)
def test_an_unreadable_folder_is_not_gone(tmp_path, monkeypatch, number, pattern, call):
    raw, real = write_files(tmp_path / "raw", {"a/t.csv": "n\n1\n", "b/t.csv": "n\n2\n"}), getattr(os, call)
    source = shardsmith.Table([raw / "a", raw / pattern])
    assert shardsmith.convert(source, tmp_path / "out").records == {"train": 2}

    def failing(path, **options):
        if str(path).startswith(str(raw / "b")):
            raise OSError(number, os.strerror(number), path)
        return real(path, **options)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(shardsmith.Error, match=f"raw/b.*{os.strerror(number)}"):
        shardsmith.convert(source, tmp_path / "out", on_missing="drop")


@pytest.fixture
def raw(tmp_path):
    return write_inputs(tmp_path / "raw")


def pairs(at):
    texts = at.parent / "pairs"
    return shardsmith.Pairs(f"{at}/**/relations.txt", queries=f"{texts}/**/queries.tsv", documents=texts / "documents")


@pytest.mark.parametrize(
    ("kind", "folder", "link", "target"),
    [
        (shardsmith.Table, "table", "a", "day 1"),
        (shardsmith.Table, "table", "a.csv", "day 1/a.csv"),
        (shardsmith.Tokens, "tokens", "+.txt", "2.txt"),
        (shardsmith.Smali, "smali", "x/a", "app"),
        (shardsmith.Frames, "frames", "x/a", "vx"),
        (shardsmith.Sparse, "sparse", "a", "chunk1"),
        (shardsmith.Sparse, "matrix", "0.npz", "a.npz"),
        (pairs, "pairs", "a/relations.txt", "../relations.txt"),
    ],
)
def test_a_new_link_to_an_input_changes_nothing(raw, tmp_path, kind, folder, link, target):
    (tmp_path / "mount").symlink_to(raw)  # so that no path is the real one
    source = kind(tmp_path / "mount" / folder)
    first = shardsmith.convert(source, tmp_path / "out")
    (raw / folder / link).parent.mkdir(exist_ok=True)
    (raw / folder / link).symlink_to(target)
    second = shardsmith.convert(source, tmp_path / "out")
    assert (second.records, second.tasks_run) == (first.records, 0)


@pytest.fixture
def classes(tmp_path):
    return write_files(tmp_path / "raw", {"a/s1/1.txt": "1 2", "a/s1/2.txt": "3", "b/s2/3.txt": "4 5"})


def names(result):
    return sorted(result.columns["source"])


def test_links_to_files_elsewhere_and_hard_links_are_samples(classes, tmp_path, build):
    write_files(tmp_path, {"far/4.txt": "6", "5.txt": "7"})
    (classes / "b/far").symlink_to(tmp_path / "far")
    (classes / "b/5.txt").symlink_to(tmp_path / "5.txt")
    (classes / "b/6.txt").hardlink_to(classes / "a/s1/1.txt")
    assert names(build(shardsmith.Tokens(classes)))[2:] == ["b/5.txt", "b/6.txt", "b/far/4.txt", "b/s2/3.txt"]


@pytest.mark.parametrize(("link", "target"), [("b/also", "../a/s1"), ("b/1.txt", "../a/s1/1.txt")])
def test_two_routes_must_agree_on_class_and_split(classes, build, link, target):
    (classes / link).symlink_to(target)
    with pytest.raises(DataError, match=rf'a/s1/1.txt and .*{link}.* class "a" and the other "b"'):
        build(shardsmith.Tokens(classes))
    for kind in (shardsmith.Tokens, shardsmith.Table):
        with pytest.raises(UsageError, match=rf'a/s1/1.txt is named twice, also as .*{link}.*"train" and "val"'):
            build(kind({"train": f"{classes}/a/**/*.txt", "val": f"{classes}/b/**/*.txt"}))
    result = build(shardsmith.Tokens(classes, extract={"label": r"(\d)\.txt"}))
    assert names(result) == ["a/s1/1.txt", "a/s1/2.txt", "b/s2/3.txt"]
    assert "and is read once" in result.notes


def test_two_routes_must_agree_on_a_listed_label_and_an_extracted_split(classes, tmp_path, build):
    (classes / "a/s3").symlink_to("s1")
    with pytest.raises(DataError, match='--split-by value "s1" and the other "s3"'):
        build(shardsmith.Tokens(classes, extract={"set": r"s\d"}), split_by="set", split_values={"val": ["s3"]})
    (labels := tmp_path / "labels.csv").write_text("1.txt,x\n2.txt,x\n3.txt,y\n")
    assert len(names(build(shardsmith.Tokens(classes, labels=labels)))) == 3
    labels.write_text("a/s1/1.txt,x\na/s3/1.txt,y\n")
    with pytest.raises(DataError, match='class "x" and the other "y"'):
        build(shardsmith.Tokens(classes, labels=labels))


def test_overlapping_sources(classes, raw, build):
    expected = build(shardsmith.Smali(raw / "smali")).columns
    assert build(shardsmith.Smali(raw / "smali/**")).columns == expected
    with pytest.raises(UsageError, match="named twice"):
        build(shardsmith.Smali({"train": raw / "smali/x", "val": raw / "smali/x/app/smali/a/B0.smali"}))
    expected = build(shardsmith.Frames(raw / "frames")).columns
    assert build(shardsmith.Frames([raw / "frames/x", raw / "frames"])).columns == expected
    with pytest.raises(DataError, match=r'class "s1" in the source .*/a, and|class "a" in the source .*, and "s1"'):
        build(shardsmith.Tokens([f"{classes}/[ab]", classes / "a"]))


def test_a_folder_of_linked_frames_is_the_same_video(raw, build):
    shutil.copytree(raw / "frames/x/vx", raw / "frames/x/copy", copy_function=os.symlink)
    assert names(build(shardsmith.Frames(raw / "frames"))) == ["x/vx", "y/vy"]
    (raw / "frames/x/copy/3.jpg").unlink()  # which makes it a shorter clip
    assert names(build(shardsmith.Frames(raw / "frames"))) == ["x/copy", "x/vx", "y/vy"]


def test_listing_takes_one_stat_for_each_file(tmp_path, monkeypatch):
    write_files(tmp_path, {f"{i % 2}/{i}.csv": "" for i in range(500)})
    calls = []
    for name in ("stat", "lstat", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, name=name, real=real, **k: calls.append(name) or real(*a, **k))
    for pattern in ("", "**/*.csv"):
        calls.clear()
        finder, source = InputFinder([]), shardsmith.Table(tmp_path / pattern)
        assert len(finder.in_order((input, source) for input in finder.files(source, bool))) == 500
        assert (calls.count("scandir"), len(calls) < 600) == (3, True)
