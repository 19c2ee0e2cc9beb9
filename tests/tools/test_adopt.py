"""`adopt`, on files that TensorFlow's own writer made, against `tf.io.parse_example`."""

import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import shardsmith
from helpers import numbered_csv
from shardsmith import DataError, DatasetError, UsageError, reader
from shardsmith.cli.main import shardsmith as command

SPEC = {
    "id": tf.io.FixedLenFeature([], tf.int64),
    "label": tf.io.FixedLenFeature([], tf.int64),
    "price": tf.io.FixedLenFeature([], tf.float32, 0.0),
    "word": tf.io.FixedLenFeature([], tf.string, ""),
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "embedding": tf.io.FixedLenFeature([3], tf.float32),
    "history": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "tags": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    "late": tf.io.FixedLenFeature([], tf.int64, 0),
}


def cli(*arguments):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)


def adopt(*arguments):
    return json.loads(cli("adopt", *arguments, "--json").stdout)


def example(**values):
    made = tf.train.Example()
    for key, items in values.items():
        kind = "int64_list" if not items or isinstance(items[0], int) else "float_list"
        kind = "bytes_list" if items and isinstance(items[0], bytes) else kind
        getattr(made.features.feature[key], kind).value.extend(items)
    return made.SerializeToString()


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def numbered(path, ids, compression=""):
    return write(path, (example(id=[i], label=[i % 2]) for i in ids), compression)


def varied(i):
    """Only the last record has `late`, and only it shows that `tags` is a list and the image is no text."""
    is_last = i == 1499
    values = {
        "id": [i - 2**63],
        "label": [i % 3],
        "image/encoded": [b"\xff\xd8" * is_last + b"x" * (i % 900)],
        "embedding": [i / 7, -1.5, float("inf")],
        "history": list(range(-1, i % 5 - 1)),
        "tags": [b"t%d" % i] * (1 + is_last),
    }
    values |= {"price": [i / 3], "word": [f"é{i}".encode()]} if i % 4 else {}
    values |= {"late": [7]} if is_last else {}
    # Messages that follow each other merge, which gives each record another order of keys.
    return b"".join(example(**{key: values[key]}) for key in np.random.default_rng(i).permutation(list(values)))


def state(folder):
    found = {path: (path.lstat(), path.read_bytes()) for path in folder.iterdir()}
    return {path: (status.st_ctime_ns, status.st_nlink, data) for path, (status, data) in found.items()}


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    (raw := tmp_path_factory.mktemp("adopt") / "raw").mkdir()
    records = [varied(i) for i in range(1500)]
    write(raw / "part-2.tfrecord", records[:700])
    write(raw / "part-3.tfrecord", [])
    write(raw / "part-10.tfrecord", records[700:], "GZIP")
    (raw / "features.json").write_text("{}")
    summary = adopt(raw, "-o", raw.parent / "out", "--label", "label")
    return raw.parent / "out", summary, tf.io.parse_example(records, SPEC)


def test_features_are_inferred_from_all_records(adopted):
    out, summary, _ = adopted
    data = reader.open(out)
    assert {name: feature.describe() for name, feature in data.features.items()} == {
        **dict.fromkeys(("id", "label", "late"), "int64"),
        "price": "float32",
        "word": "text",
        "image/encoded": "bytes",
        "embedding": "list of float32",
        "history": "list of int64",
        "tags": "list of text",
    }
    assert (summary["records"], data.statistics("price")["missing"]) == ({"train": 1500}, 375)
    assert [[name for name in ("features.json", "part-3") if name in note] for note in summary["notes"][:2]] == [
        ["features.json"],
        ["part-3"],
    ]
    assert cli("verify", out).stdout == "Version 1 is sound: 1,500 records.\n"


@pytest.mark.parametrize("shuffle", [False, True])
def test_values_are_those_of_parse_example(adopted, shuffle):
    out, _, want = adopted
    batches = reader.load(out, batch_size=500, shuffle=shuffle, shuffle_bytes=300_000, fill=0).as_numpy_iterator()
    batches = [features | {"label": label} for features, label in batches]
    got = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    order = np.argsort(got["id"])
    assert (order == np.arange(1500)).all() != shuffle
    np.testing.assert_equal({key: got[key][order] for key in got}, {key: want[key].numpy() for key in want})


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_keras_takes_keys_with_slashes(tmp_path):
    import keras

    adopt(write(tmp_path / "a", [example(**{"a/b": [1.0, 2.0], "a_b": [3.0, 4.0]})]), "-o", tmp_path / "out")
    loader = reader.Loader(tmp_path / "out", batch_size=1)
    inputs = loader.keras_inputs()
    assert keras.Model(inputs, inputs["a_b"] - inputs["a/b"])(next(iter(loader))).numpy().tolist() == [[2, 2]]


def test_nothing_changes_the_originals(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    first, second = numbered(raw / "1.tfrecord", range(5)), numbered(raw / "2.tfrecord", range(5, 9))
    packed, out = numbered(raw / "3.gz", range(9, 12), "GZIP"), tmp_path / "out"
    before = state(raw)
    assert adopt(first, f"val={packed}", "-o", out)["records"] == {"train": 5, "val": 3}
    assert adopt(first, f"val={packed}", "-o", out)["published"] is False
    cli("export", out, tmp_path / "tfds", "--format", "tfds")
    with pytest.raises(DataError, match=r"1\.tfrecord.*--on-missing drop"):
        adopt(second, f"val={packed}", "-o", out)
    assert adopt(second, "-o", out, "--on-missing", "drop")["version"] == 2
    assert cli("gc", out, "--keep-days", 0).stderr == ""
    assert [path.resolve() for path in (out / "shards").iterdir()] == [second]
    for arguments in (["compact", out], ["convert", "table", numbered_csv(tmp_path / "in.csv", 3), "-o", out]):
        with pytest.raises(UsageError, match="adopted"):
            cli(*arguments)
    assert reader.open(shutil.move(out, tmp_path / "moved")).read()["id"].to_pylist() == [5, 6, 7, 8]
    shutil.rmtree(tmp_path / "moved")
    assert state(raw) == before


def test_a_changed_or_moved_original_is_noticed_and_can_be_adopted_again(tmp_path):
    adopt(original := numbered(tmp_path / "a", [1, 2]), "-o", out := tmp_path / "out")
    numbered(original, [3, 4])
    with pytest.raises(DatasetError, match=f"a link to {original}, is damaged.*shardsmith adopt"):
        reader.open(out).read()
    done = cli("verify", out, "--repair")
    assert (done.exit_code, "To repair it, run `shardsmith adopt`" in done.stderr) == (1, True)
    assert adopt(original, "-o", out)["version"] == 2
    os.rename(original, tmp_path / "b")
    with pytest.raises(DatasetError, match="the file is missing"):
        reader.open(out).read()
    adopt(tmp_path / "b", "-o", out)
    assert reader.open(out).read()["id"].to_pylist() == [3, 4]
    with pytest.raises(UsageError, match="inside the output"):
        adopt(next((out / "index").iterdir()), "-o", out)


def test_a_split_may_lack_the_label_and_keys_can_be_left_out(tmp_path):
    train = write(tmp_path / "t-00001-of-00002", [example(x=[1], y=[b"cat"], odd=[1])])
    test = write(tmp_path / "test", [example(x=[2], odd=[1.5])])
    options = "--label", "y", "--exclude", "o*", "--allow", "missing-shards"
    notes = adopt(train, f"test={test}", "-o", tmp_path / "out", *options)["notes"]
    assert "Only 1 of the files" in notes[0]
    assert 'The label "y" stays text' in notes[1]
    batches = [next(iter(reader.Loader(tmp_path / "out", split, batch_size=1))) for split in ("train", "test")]
    np.testing.assert_equal(batches, [({"x": [1]}, ["cat"]), {"x": [2]}])


@pytest.mark.parametrize(
    "names",
    [
        ("mnist-train.tfrecord-00000-of-00001", "mnist-test.tfrecord-00000-of-00001"),
        ("train-00000-of-00001", "validation-00000-of-00001"),
        ("train.tf_record", "eval.tf_record"),
        ("Split-train/data_tfrecord-00000-of-00001.gz", "Split-eval/data_tfrecord-00000-of-00001.gz"),
    ],
)
def test_the_splits_of_another_tool_are_not_merged_unasked(tmp_path, names):
    for name in names:
        (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        numbered(tmp_path / "raw" / name, [1])
    assert list(adopt(tmp_path / "raw", "-o", tmp_path / "apart")["records"].values()) == [1, 1]
    assert adopt(f"train={tmp_path}/raw", "-o", tmp_path / "out")["records"] == {"train": 2}


def sequence_example():
    made = tf.train.SequenceExample()
    made.context.feature["id"].int64_list.value.append(1)
    made.feature_lists.feature_list["steps"].feature.add().float_list.value.append(1)
    return made.SerializeToString()


@pytest.mark.parametrize(
    ("records", "options", "error", "message"),
    [
        ([example(id=[1]), sequence_example()], [], DataError, "record 1 is a tf.train.SequenceExample"),
        ([example(id=[1]), example(id=[b"1"])], [], DataError, '"id" holds'),
        ([example(y=[1]), example(x=[1])], ["--label", "y"], DataError, "is missing in 1 of the 2 records"),
        ([example(label=[1])], ["--label", "lable"], UsageError, 'Did you mean "label"'),
        ([example(id=[1])], ["--exclude", "x"], UsageError, 'there is no key "x"'),
        ([example(id=[1])], ["--exclude", "id"], DataError, "no key with values is left"),
        ([], [], DataError, "no record with a feature"),
        ([b""], [], DataError, "no record with a feature"),
    ],
)
def test_refusals_publish_nothing(tmp_path, records, options, error, message):
    with pytest.raises(error, match=message):
        adopt(write(tmp_path / "in", records), "-o", tmp_path / "out", *options)
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_converted_dataset_is_not_replaced(tmp_path):
    out = shardsmith.convert(shardsmith.Table(numbered_csv(tmp_path / "in.csv", 3)), tmp_path / "out").path
    with pytest.raises(UsageError, match="of kind table"):
        adopt(numbered(tmp_path / "a", [1]), "-o", out)


@pytest.mark.parametrize(("documents", "has_context"), [(3, True), (3, False), (0, True), (40, True)])
def test_ranking_lists_are_named(tmp_path, documents, has_context):
    """The wire form of an ExampleListWithContext is that of BytesLists in fields 1 and 2."""
    examples = [example(relevance=[i], text=[b"word" * 50]) for i in range(documents)]
    record = tf.train.BytesList(value=examples).SerializeToString()
    record += (b"\x12" + tf.train.BytesList(value=[example(query=[7])]).SerializeToString()[1:]) * has_context
    with pytest.raises(DataError, match=r"record 0 is an ExampleListWithContext, the list format of TF-Ranking"):
        shardsmith.adopt(write(tmp_path / "in", [record] * 2), tmp_path / "out")
