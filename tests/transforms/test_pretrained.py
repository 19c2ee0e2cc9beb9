"""`tokenizer="hf:..."` stores exactly the ids that the `tokenizers` package gives, and keeps the tokenizer."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardsmith
from helpers import run_cli, write_files
from shardsmith import DataError, DatasetError, Pairs, Preprocessor, Table, UsageError, reader
from shardsmith.reader import Buckets, Window, Windows
from small_tokenizer import PAD, oracle, tokenizer_json

TEXTS = ["the cat sat", "", "The dogs sat on the mat, on the cat", "zebra", "cat </s> é"]
CSV = "text,site,y\n" + "".join(f'"{text}",s{i % 2},{i % 2}\n' for i, text in enumerate(TEXTS))


@pytest.fixture
def file(tmp_path):
    return write_files(tmp_path, {"model/tokenizer.json": tokenizer_json()}) / "model/tokenizer.json"


def expected(texts, settings=None):
    tokenizer = oracle(settings or tokenizer_json())
    return [tokenizer.encode(text).ids for text in texts]


def batch(path, view, name="text"):
    loader = reader.Loader(path, features=[name], views={name: view}, training=False, label=None, batch_size=10**4)
    return loader, next(iter(loader))


def stored_file(out):
    return Path(out, json.loads(Path(out, "manifest.json").read_text())["tokenizer"]["path"])


def test_the_ids_of_bert_downloaded_by_name(tmp_path, monkeypatch):
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    queries = {"q1": "Hello world", "q2": "Où est le café? 東京 🙂", "q3": ""}
    documents = {"d1": "Tokenization isn't hard, [MASK]!", "d2": "unaffable " * 700}
    lines = {name: "".join(f"{k}\t{v}\n" for k, v in each.items()) for name, each in (("q", queries), ("d", documents))}
    write_files(tmp_path, {"q.tsv": lines["q"], "d.tsv": lines["d"], "r.txt": "1 q1 d1\n0 q2 d1\n1 q3 d2\n"})
    name = "google-bert/bert-base-uncased"
    source = Pairs(tmp_path / "r.txt", queries=tmp_path / "q.tsv", documents=tmp_path / "d.tsv", tokenizer=f"hf:{name}")
    data = reader.open(shardsmith.convert(source, tmp_path / "out").path)
    settings, found = Path(huggingface_hub.hf_hub_download(name, "tokenizer.json")).read_text(), data.read().to_pydict()
    assert found["query"][0] == [101, 7592, 2088, 102]
    assert found["query"] == expected(queries.values(), settings)
    assert found["document"] == expected([documents[id] for id in found["document_id"]], settings)
    assert (len(data.vocabulary("query")), data.vocabulary("document")[101]) == (30_522, "[CLS]")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)  # nothing below may need the network
    write_files(tmp_path, {"r.txt": "1 q1 d1\n0 q2 d1\n1 q3 d2\n0 q1 d2\n"})
    assert shardsmith.convert(source, tmp_path / "out").version == 2
    assert shardsmith.convert(source, tmp_path / "out", rebuild=True).version == 2
    loader, features = batch(tmp_path / "out", Window(512), "document")
    assert features["document"][2].tolist() == [*found["document"][2][:511], 102]
    prepare = Preprocessor(loader)
    assert prepare({"document": documents["d2"]})["document"][0].tolist() == features["document"][2].tolist()
    with pytest.raises(DataError, match="expects a text"):
        prepare({"document": [101, 102]})


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_text_columns_become_whole_token_sequences(convert, file, layout):
    saved = {"truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}}
    saved["padding"] = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None, "pad_id": PAD}
    saved["padding"] |= {"pad_type_id": 0, "pad_token": "<pad>"}
    file.write_text(tokenizer_json(**saved))
    data = convert(CSV, label="y", vocab="site", tokenizer=file, layout=layout)
    assert data.columns["text"] == expected(TEXTS)
    assert data.types["site"].startswith("id")
    assert "cut texts to 4 tokens, but whole texts are stored" in data.notes
    assert stored_file(data.path).read_bytes() == file.read_bytes()


def test_columns_can_be_named_and_are_then_read_as_text(convert, file):
    data = convert("a,b,code\nthe,cat,007\nsat,,1\n", tokenizer=f"hf:{file.parent}", tokenize="b,code")
    assert data.columns == {"a": ["the", "sat"], "b": expected(["cat", ""]), "code": expected(["007", "1"])}


def test_dropout_is_switched_off_and_a_tokenizer_may_lack_special_tokens(convert, file):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"], "dropout": 0.5}
    file.write_text(tokenizer_json(model=model, added_tokens=[], post_processor=None))
    data = convert("text,n\n" + "ab ab ab ab,1\n" * 20 + ",2\n", tokenizer=file)
    assert data.columns["text"] == [[2] * 4] * 20 + [[]]
    assert "no padding token" in data.notes


@pytest.mark.parametrize("long", [False, True])
def test_windows_pad_and_crop_as_the_tokenizer_does(convert, file, tmp_path, long):
    texts = [*TEXTS, None, " ".join(TEXTS) * (9000 if long else 1)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    data, texts = convert(tmp_path / "a.parquet", tokenizer=file), [text or "" for text in texts]
    for keep, side in (("head", "Right"), ("tail", "Left")):
        cut = {"max_length": 6, "strategy": "LongestFirst", "stride": 0, "direction": side}
        rows = expected(texts, tokenizer_json(truncation=cut))
        for view in (Window(6, keep, mask=True), Buckets([3, 6], keep=keep, mask=True)):
            _, found = batch(data.path, view)
            assert found["text"].tolist() == [row + [PAD] * (6 - len(row)) for row in rows]
            assert found["text_mask"].sum(1).tolist() == [*map(len, rows)]

    length = 500 if long else 5
    _, found = batch(data.path, Windows(length, mask=True))
    windows = [row[mask].tolist() for row, mask in zip(found["text"], found["text_mask"], strict=True)]
    assert {(row[0], row[-1]) for row in windows} == {(0, 2)}
    assert [id for row in windows for id in row[1:-1]] == [id for row in expected(texts) for id in row[1:-1]]
    with pytest.raises(UsageError, match="leaves no room"):
        batch(data.path, Window(2))


def test_parse_pads_with_the_padding_token(convert, file):
    import tensorflow as tf

    data = convert(CSV, tokenizer=file, tokenize="text").data
    found = next(iter(tf.data.TFRecordDataset(data.files()).batch(2).map(data.parse)))["text"]
    assert found.numpy().tolist() == [expected(TEXTS)[0], [0, 2, PAD, PAD, PAD]]


@pytest.mark.parametrize("view", [Window(6, mask=True), Window(6, pad_value=0), Buckets(), Windows(4)], ids=repr)
def test_a_saved_preprocessor_holds_the_tokenizer(convert, file, tmp_path, view):
    data = convert(CSV, label="y", tokenizer=file)
    loader, features = batch(data.path, view)
    Preprocessor(loader).save(tmp_path / "saved")
    file.unlink()
    stored_file(data.path).unlink()
    prepare = pickle.loads(pickle.dumps(Preprocessor.load(tmp_path / "saved")))
    inputs = [[{"text": text or None} for text in TEXTS], pa.table({"text": TEXTS}), Path(data.path).parent / "in.csv"]
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(prepare, inputs):
            assert found.keys() == features.keys()
            assert all(np.array_equal(found[name], features[name]) for name in features)


def test_keras_says_that_it_cannot_tokenize(convert, file):
    prepare = Preprocessor(reader.Loader(convert(CSV, tokenizer=file).path))
    with pytest.raises(UsageError, match='cannot express the option tokenizer of "text"'):
        prepare.keras()


def test_nights_keep_the_stored_tokenizer_until_a_rebuild(file, tmp_path):
    out, other = tmp_path / "out", tokenizer_json(normalizer=None)

    def night(number, tokenizer=file, **options):
        write_files(tmp_path, {f"raw/{number}.csv": "text,n\nThe cat,1\n"})
        summary = shardsmith.convert(Table(tmp_path / "raw", tokenizer=tokenizer), out, **options)
        return reader.open(out).read()["text"].to_pylist(), "\n".join(summary.notes)

    night(1)
    file.unlink()
    assert night(2)[0] == expected(["The cat"] * 2)
    file.write_text(other)
    ids, notes = night(3)
    assert ids == expected(["The cat"] * 3)
    assert "differs from the tokenizer that is stored" in notes
    write_files(tmp_path, {"moved.json": tokenizer_json(), "other.json": other})
    assert night(4, tmp_path / "moved.json")[0] == expected(["The cat"] * 4)
    with pytest.raises(UsageError, match=r"other\.json differs .* --rebuild"):
        night(5, tmp_path / "other.json")
    assert night(5, tmp_path / "other.json", rebuild=True)[0] == expected(["The cat"] * 5, other) != ids


def test_earlier_rows_have_an_empty_text_in_an_added_column(file, tmp_path):
    for name, text in (("1.csv", "text,n\nthe cat,1\n"), ("2.csv", "text,title,n\nmat,dogs sat,2\n")):
        write_files(tmp_path / "raw", {name: text})
        shardsmith.convert(Table(tmp_path / "raw", tokenizer=file), tmp_path / "out", add_columns=True)
    assert reader.open(tmp_path / "out").read()["title"].to_pylist() == expected(["", "dogs sat"])


def test_schema_from_copies_the_tokenizer_and_mixes_need_the_same(convert, file, monkeypatch):
    first = convert(CSV, label="y", tokenizer=file, tokenize="text")
    file.write_text(tokenizer_json(normalizer=None))
    monkeypatch.chdir(file.parent)
    for options in ({}, {"tokenizer": "tokenizer.json"}):
        second = convert("text,site\nThe mat,s1\n", schema_from=first.path, **options)
        assert second.columns["text"] == expected(["The mat"])
        assert stored_file(second.path).read_text() == tokenizer_json()
    with pytest.raises(UsageError, match="do not agree"):
        reader.mix([first.data.select(), convert(CSV, label="y", tokenizer=file, tokenize="text").data.select()])


def test_the_commands_look_after_the_tokenizer(file, tmp_path):
    def run(*arguments, status=0, cwd=tmp_path):
        done = run_cli(*arguments, cwd=cwd)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    write_files(tmp_path, {"raw/1.csv": CSV})
    run("convert", "table", "raw", "-o", "out", "--tokenizer", "hf:model/tokenizer.json", "--save-recipe", "r/r.toml")
    assert 'tokenizer = "hf:../model/tokenizer.json"' in (tmp_path / "r/r.toml").read_text()
    assert json.loads(run("head", "out", "--json").splitlines()[0])["text"] == ["<s>", "the", "cat", "sat", "</s>"]
    first = stored_file(out := tmp_path / "out")
    first.write_bytes(first.read_bytes().replace(b"cat", b"cut"))
    assert first.name in run("verify", "out", status=1)
    write_files(tmp_path, {"raw/2.csv": CSV})
    with pytest.raises(DatasetError, match="verify --repair"):
        shardsmith.convert(Table(tmp_path / "raw", tokenizer=file), out)
    run("verify", "out", "--repair")
    assert first.read_text() == tokenizer_json()

    run("run", "r.toml", cwd=tmp_path / "r")
    run("compact", "out", "--layout", "packed")
    file.write_text(tokenizer_json(normalizer=None))
    shardsmith.convert(Table(tmp_path / "raw", tokenizer=file), out, rebuild=True)
    second = stored_file(out)
    run("rollback", "out")
    run("gc", "out", "--keep-days", "0", "--keep-versions", "1")
    assert (stored_file(out), first.exists(), second.exists()) == (first, True, False)
    assert reader.open(out).read()["text"].to_pylist() == expected(TEXTS * 2)


def test_workers_give_the_same_shards(convert, file):
    text = "text,n\n" + "".join(f"{TEXTS[i % 2 * 3]} {i},{i}\n" for i in range(20_000))
    one, two = (convert(text, tokenizer=file, shard_size="200kB", workers=workers) for workers in (1, 2))
    assert len(two.data.files()) > 1
    assert [Path(path).name for path in one.data.files()] == [Path(path).name for path in two.data.files()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "bert-base-uncased"}, "expected hf:NAME"),
        ({"tokenizer": "hf:"}, "expected hf:NAME"),
        ({"tokenizer": "absent.json"}, "absent.json does not exist"),
        ({"tokenizer": "config.json"}, "is not a tokenizer that"),
        ({"tokenizer": "vocab.txt"}, "is not a tokenizer.json"),
        ({"tokenizer": None, "tokenize": "text"}, "no effect without tokenizer"),
        ({"tokenize": "txt"}, 'no column "txt"'),
        ({"tokenize": "site", "label": "site"}, "is the label"),
        ({"tokenize": "site", "vocab": "site"}, "Remove it from one"),
        ({"tokenize": "site", "multi": {"site": "|"}}, "is a list"),
        ({"exclude": "text,site"}, "no column of text"),
    ],
)
def test_wrong_options_are_refused(convert, file, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(write_files(tmp_path, {"config.json": '{"hidden_size": 3}', "vocab.txt": "a\n"}))
    with pytest.raises(UsageError, match=message):
        convert(CSV, **{"tokenizer": file} | options)


def test_only_converting_and_predicting_need_the_package(convert, file, monkeypatch):
    data = convert(CSV, tokenizer=file)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    loader, _ = batch(data.path, Window(4))
    for needs_it in (lambda: convert(CSV, tokenizer=file), lambda: Preprocessor(loader)):
        with pytest.raises(UsageError, match="pip install tokenizers"):
            needs_it()
