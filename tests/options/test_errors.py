import pickle

import pytest

import shardsmith
from shardsmith.options.errors import DamagedFile, OptionError, UnreadableInput


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OptionError("split", "expected a number.", ("val",)), "split.val: expected a number."),
        (UnreadableInput("a.gz", "is cut short", "Download it again."), "a.gz is cut short. Download it again."),
        (DamagedFile("a", "the file is missing", "Restore it."), "a is damaged: the file is missing. Restore it."),
    ],
)
def test_an_error_keeps_its_fields_on_the_way_from_a_worker(error, message):
    received = pickle.loads(pickle.dumps(error))
    assert (type(received), vars(received), str(received)) == (type(error), vars(error), message)


@pytest.mark.parametrize(
    ("options", "option"),
    [({"shard_size": "big"}, "shard_size"), ({"split_by": "a", "split_values": {"x": [1], "y": [1]}}, "split_values")],
)
def test_a_wrong_value_names_its_option(tmp_path, options, option):
    with pytest.raises(OptionError) as caught:
        shardsmith.convert(shardsmith.Table("a.csv"), tmp_path, **options)
    assert caught.value.option == option
