import pytest

import shardsmith
from shardsmith import DataError, UsageError, reader


@pytest.fixture
def raw(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "raw" / name).write_text(text)
        return tmp_path / "raw"

    return write


def test_a_folder_comes_in_natural_order_without_its_litter(convert, raw):
    files = {"day10.csv": "n\n10\n", "day2.csv": "n\n2\n", "sub/day1.CSV": "n\n11\n", "empty.csv": ""}
    result = convert(raw(files | {"._day2.csv": "\0", "_SUCCESS": "", "README.md": "hello"}))
    assert result.columns == {"n": [2, 10, 11]}
    assert 'because of the file extension: "README.md"' in result.notes
    assert "empty.csv is empty" in result.notes


def test_a_file_named_twice_is_read_once(convert, raw):
    folder = raw({"a[1].csv": "n\n1\n"})
    assert convert([folder / "a[1].csv", folder / "*.csv"]).columns == {"n": [1]}
    with pytest.raises(UsageError, match="named twice"):
        convert({"train": folder, "val": folder})


def test_the_output_may_lie_among_the_inputs(raw):
    folder = raw({"a.csv": "n,y\n1,x\n"})
    for source in (folder, folder, folder / "**"):
        assert shardsmith.convert(shardsmith.Table(source, label="y"), folder / "out").records == {"train": 1}


def test_a_path_with_an_equals_sign_is_a_path(convert, raw, monkeypatch):
    monkeypatch.chdir(raw({"day=3/a.csv": "n\n1\n", "b.csv": "n\n2\n"}))
    assert convert(["day=3/*.csv", "val=b.csv"]).data.splits == {"train": 1, "val": 1}


def test_columns_are_matched_by_name(convert, raw):
    result = convert(raw({"1.csv": "User ID,x\n1,a\n", "2.csv": "X;user_id\nb;2\n"}))
    assert result.columns == {"User ID": [1, 2], "x": ["a", "b"]}


def test_files_with_other_columns_are_refused(convert, raw):
    folder = raw({"1.csv": "a,b\n1,2\n", "2.csv": "a,c\n3,4\n"})
    with pytest.raises(DataError, match=r'2.csv: unlike .*1.csv, it has "c" and lacks "b"'):
        convert(folder)
    assert convert(folder, exclude="b,c").columns == {"a": [1, 3]}


@pytest.mark.parametrize(
    ("train", "test", "options"),
    [
        ("y,a,b\nu,1,2\n", "a,b\n3,4\n", {}),
        ("y,a,b\nu,1,2\n", "y,a,b\n,3,4\n", {}),
        ("u,1,2\n", "3,4\n", {"columns": "y,a,b"}),
    ],
)
def test_a_whole_split_may_lack_its_label(convert, raw, train, test, options):
    folder = raw({"train.csv": train, "test.csv": test})
    result = convert({"train": folder / "train.csv", "test": folder / "test.csv"}, label="y", **options)
    [batch], [(_, label)] = (reader.Loader(result.path, split) for split in ("test", "train"))
    assert {name: values.tolist() for name, values in batch.items()} == {"a": [3], "b": [4]}
    assert label.tolist() == [0]


def test_part_of_a_split_may_not(convert, raw):
    with pytest.raises(DataError, match=r'2.csv:2: column "y" is the label and needs a value'):
        convert(raw({"1.csv": "a,y\n1,0\n", "2.csv": "a\n2\n"}), label="y")


@pytest.mark.parametrize(
    ("name", "message"), [("no.csv", "no such file"), ("*.tsv", "no file matches"), ("", "no input files")]
)
def test_a_source_without_files_is_an_error(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        shardsmith.convert(shardsmith.Table(tmp_path / name), tmp_path / "out")
    assert not (tmp_path / "out").exists()
