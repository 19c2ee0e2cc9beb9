"""A new file without a header must not be read with its columns shifted."""

import pytest

import shardsmith
from shardsmith import reader


@pytest.mark.parametrize("exclude", [(), "c3"])
def test_a_file_without_the_label_needs_its_columns_named(tmp_path, exclude):
    (old := tmp_path / "train.txt").write_text("0,1,2,3\n1,4,5,6\n")
    (new := tmp_path / "test.txt").write_text("7,8,9\n")
    shardsmith.convert(shardsmith.Table(old, header=False, label="c0", exclude=exclude), tmp_path / "out", workers=1)
    prepare = shardsmith.Preprocessor(reader.Loader(tmp_path / "out", features=["c1"]))
    with pytest.raises(shardsmith.DataError, match="lacks the label c0"):
        prepare(new)
    assert prepare(shardsmith.Table(new, header=False, columns=["c1", "c2", "c3"]))["c1"].tolist() == [7]
    assert prepare(old)["c1"].tolist() == [1, 4]
