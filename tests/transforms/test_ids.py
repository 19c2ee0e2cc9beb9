"""`--hash`, `--cross`, `--vocab`, `--multi`, `--label-map` and `--schema-from`."""

from collections import Counter

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import run_cli, write_files
from shardsmith import Table, UsageError, reader
from shardsmith.transforms import counting, fingerprint


@given(st.lists(st.none() | st.binary(max_size=300), min_size=1), st.sampled_from([1, 1000, 2**26, 2**63 - 1]))
def test_the_hash_is_tensorflows(values, count):
    values += [bytes(range(size)) for size in (3, 4, 7, 8, 16, 17, 32, 33, 64, 65, 128, 129)]
    wanted = tf.strings.to_hash_bucket_fast([value or b"" for value in values], count)
    assert fingerprint.buckets(pa.array(values, pa.binary()), count).tolist() == wanted.numpy().tolist()


def test_the_raw_text_is_hashed(convert):
    result = convert("user,item,n\n123,5,1\n0123,,2\n", hash={"user,item": 2**26})
    assert result.columns["user"] == [65717067, 33240711]
    assert result.columns["item"] == keras.layers.Hashing(2**26)(["5", ""]).numpy().tolist()
    assert convert(pd.DataFrame({"user": [123.0, None]}), hash="user=67108864").columns["user"][0] == 65717067


def test_a_cross_is_that_of_keras(convert):
    frame = pd.DataFrame({"city": ["Oslo", "Lima", "é" * 40], "hour": [0, -5, 2**40], "ad": ["1", "", "x"]})
    result = convert(frame, cross=["city,hour,ad=1000003"], vocab="city")
    wanted = keras.layers.HashedCrossing(1000003)(tuple(tf.constant(frame[name].tolist()) for name in frame))
    assert (result.columns["city_x_hour_x_ad"], result.types["hour"]) == (wanted.numpy().tolist(), "int64")


@pytest.mark.parametrize(("min_count", "top_k"), [(None, None), (3, None), (None, 700), (2, 50)])
def test_vocabularies_are_counted_on_train_through_spills(convert, monkeypatch, min_count, top_k):
    monkeypatch.setattr("shardsmith.conversion.execution.vocabularies._TABLE_BYTES", 20_000)
    monkeypatch.setattr(counting, "_MERGE_BYTES", 30_000)
    words = [f"{n:x}" if n % 50 else "" for n in (9000 ** np.random.default_rng(0).random(20_000)).astype(int)]
    text = "n,a,b\n" + "".join(f"{i},{word},{word[:1]}\n" for i, word in enumerate(words))
    result = convert(
        text, vocab="[ab]", min_count=min_count, top_k=top_k, split="train=0.7,val=0.3", shard_size="200kB"
    )
    counts = Counter(words[i] for i in result.columns["n"] if words[i])
    wanted = [
        "",
        "[UNK]",
        *sorted((w for w in counts if counts[w] >= (min_count or 1)), key=lambda w: (-counts[w], w))[:top_k],
    ]
    assert (result.data.vocabulary("a"), result.data.features["a"].size) == (wanted, len(wanted))
    ids = {word: i for i, word in enumerate(wanted)}
    [batch] = reader.Loader(result.path, "val", batch_size=20_000)
    assert batch["a"].tolist() == [ids.get(words[i], 1) for i in batch["n"]]
    assert result.data.statistics("a", "val")["unknown"] == (batch["a"] == 1).sum() > 0


def test_a_vocabulary_is_frozen_until_it_is_grown(tmp_path):
    def night(**options):
        summary = shardsmith.convert(Table(tmp_path / "raw", vocab="w"), tmp_path / "out", **options)
        return (
            summary.tasks_run,
            reader.open(summary.path).vocabulary("w")[2:],
            reader.open(summary.path).read()["w"].to_pylist(),
        )

    write_files(tmp_path, {"raw/1.csv": "w\nm\nz\nz\n"})
    night()
    write_files(tmp_path, {"raw/2.csv": "w\n" + "a\n" * 3 + "m\n"})
    assert night() == (1, ["z", "m"], [3, 2, 2, 1, 1, 1, 3])
    assert night(grow_vocab=True) == (1, ["z", "m", "a"], [3, 2, 2, 4, 4, 4, 3])
    assert night(rebuild=True)[1] == ["z", "m", "a"]


def test_a_vocabulary_past_the_limit_is_refused(convert, monkeypatch):
    monkeypatch.setattr(counting, "MAX_SIZE", 5)
    with pytest.raises(shardsmith.DataError, match="--min-count"):
        convert(pd.DataFrame({"w": range(9)}), vocab="w")


def test_lists_in_cells(convert):
    text = "id::genres::seen::tags\n1::Action|Sci-Fi::3, 4::a\n2::::5::a b\n3::Action| ::-1,,2::?\n"
    result = convert(
        text, header=True, multi={"genres": "|", "seen": ",", "tags": " "}, vocab="genres", hash="tags=7", null="?"
    )
    a, b = keras.layers.Hashing(7)(["a", "b"]).numpy().tolist()
    assert result.columns == {
        "id": [1, 2, 3],
        "genres": [[2, 3], None, [2]],
        "seen": [[3, 4], [5], [-1, 2]],
        "tags": [[a], [a, b], None],
    }
    [batch] = reader.Loader(result.path, shuffle=False, views={"genres": reader.OneHot()})
    assert batch["genres"].tolist() == [[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 0]]


def test_a_label_can_be_mapped(convert, tmp_path):
    text = "x,y\n1,>50K\n2,>50K.\n3,<=50K.\n"
    with pytest.raises(shardsmith.DataError, match="merge them with --label-map"):
        convert(text, label="y")
    assert 'nothing for ">50k"' in convert(text, label="y", label_map={">50k": "a", ">50K": "b"}).notes
    assert convert(pd.DataFrame({"y": [-1, 1]}), label="y", label_map={-1: 0}).columns["y"] == [0, 1]
    write_files(tmp_path, {"in.csv": text})
    run_cli(
        "convert",
        "table",
        "in.csv",
        "-o",
        "out",
        "--label",
        "y",
        "--label-map",
        ">50K.",
        ">50K",
        "--label-map",
        "<=50K.",
        "<=50K",
        cwd=tmp_path,
    )
    assert reader.open(tmp_path / "out").vocabulary("y") == ["<=50K", ">50K"]


def test_another_dataset_lends_its_schema(convert, tmp_path):
    first = convert("x,w,u,y\n0.5,b,k,no\n1,a,k,yes\n2,b,k,no\n", label="y", vocab="w", hash="u=99")
    write_files(tmp_path, {"new.csv": "u,w,x\nk,a,3\nk,new,4\n"})
    data = reader.open(
        shardsmith.convert(Table(tmp_path / "new.csv", split="test"), tmp_path / "out", schema_from=first.path).path
    )
    assert (data.features, data.vocabulary("w"), data.vocabulary("y")) == (
        first.data.features,
        ["", "[UNK]", "b", "a"],
        ["no", "yes"],
    )
    assert data.read("test").to_pydict() == {"x": [3, 4], "w": [3, 1], "u": first.columns["u"][:2], "y": [None, None]}
    with pytest.raises(UsageError, match="--schema-from: hash is"):
        shardsmith.convert(Table(tmp_path / "new.csv", hash="u=5"), tmp_path / "other", schema_from=first.path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab": "wrd"}, 'Did you mean "word"'),
        ({"hash": "y=5"}, '"y" is the label'),
        ({"hash": "word=5", "vocab": "word"}, "in both"),
        ({"cross": "x,word=5"}, '"x" is neither'),
        ({"cross": "word=5"}, "two columns"),
        ({"top_k": 5}, "no effect without vocab"),
        ({"vocab": "word", "types": "word=int64"}, "only text inputs"),
        ({"multi": "z=|"}, 'no column "z"'),
    ],
)
def test_a_transform_that_does_not_fit_is_refused(convert, options, message):
    with pytest.raises(UsageError, match=message):
        convert("x,word,y\n0.5,7,b\n", label="y", **options)


def test_the_order_of_globs_cannot_decide_an_id(convert):
    with pytest.raises(UsageError, match='disagree on "ab"'):
        convert("ab,c\nx,y\n", hash={"a*": 10, "*": 1000})
    assert convert("ab,c\nx,y\n", hash={"a*": 10, "*": 1000, "ab": 5}).data.features["ab"].size == 5


def test_a_columns_own_separator_wins_over_a_glob(convert):
    found = convert("a,b\nx;y,x|y\n", multi={"*": "|", "a": ";"}, delimiter=",").columns
    assert found == {"a": [["x", "y"]], "b": [["x", "y"]]}
