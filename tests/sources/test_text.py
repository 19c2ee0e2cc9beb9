"""Text files become documents that hold all of their text, whatever their size and however they were saved."""

import gzip
import itertools
import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import run_cli, write_files
from shardsmith import DataError, Preprocessor, Tokens, UsageError, reader
from shardsmith.sources.tokens import documents


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """Each byte is a token whose id is its value, so the stored ids are the stored text."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocab = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    settings = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    settings |= {"version": "1.0", "added_tokens": []}
    settings["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    settings["model"] = {"type": "BPE", "vocab": vocab | {"<|endoftext|>": 256}, "merges": []}
    (file := tmp_path_factory.mktemp("model") / "tokenizer.json").write_text(json.dumps(settings))
    return file


@pytest.fixture
def text(tmp_path, tokenizer):
    """Writes files, converts their folder, and returns the open dataset."""

    def run(files, out="out", **options):
        own = {name: options.pop(name) for name in list(options) if name in Tokens.model_fields and name != "split"}
        source = Tokens(write_files(tmp_path / "raw", files), tokenizer=tokenizer, **own)
        return reader.open(shardsmith.convert(source, tmp_path / out, **{"workers": 1} | options).path)

    return run


def texts(data, split="train"):
    return [bytes(row.values.to_numpy().astype("u1")).decode() for row in data.select(split).read()["tokens"]]


def paragraphs(size, separator="\n\n"):
    draw = random.Random(0).randrange
    return "".join(f"{i} é{'word ' * draw(400)}\nend{separator}" for i in range(size // 1000))


def test_a_file_is_a_document_however_it_was_saved(text):
    clean = "Café\n\n1,2 3\n"
    files = {"a.txt": clean, "b.md": clean.replace("\n", "\r\n").encode("utf-8-sig"), "c": clean.encode("utf-16")}
    files |= {"d.txt.gz": gzip.compress(clean.encode()), "e.TXT": clean.replace("\n", "\r").encode()}
    others = {"empty.txt": "", "README.md": "About", "meta.json": "{}", "cover.jpg": b"\xff\xd8"}
    data = text(files | others, encoding={"c": "utf-16"})
    assert (texts(data), list(data.features)) == ([clean] * 5, ["tokens", "source"])
    assert sorted(data.read()["source"].to_pylist()) == sorted(files)


@pytest.mark.parametrize(
    ("paths", "options", "classes"),
    [
        (["pos/a", "neg/b"], {}, ["neg", "pos"]),
        (["pos/a", "neg/b"], {"class_folders": False}, None),
        (["part/a", "part/b"], {}, None),
        (["x/a", "y/b", "c"], {}, None),
        (["train/a", "test/b"], {}, None),
        (["train/pos/a", "train/neg/b", "test/pos/c"], {}, ["neg", "pos"]),
        (["pos_1", "neg_2"], {"extract": {"label": "([a-z]+)_"}}, ["neg", "pos"]),
    ],
)
def test_labels_are_optional(text, paths, options, classes):
    data = text({f"{path}.txt": path for path in paths}, **options)
    assert sum(data.splits.values()) == len(paths)
    assert (data.vocabulary("label") if "label" in data.features else None) == classes


def test_a_large_file_is_shared_among_tasks_and_its_documents_among_splits(text, tmp_path):
    whole = paragraphs(9_000_000)
    options = {"split": {"train": 0.8, "val": 0.2}, "shard_size": "2MB"}
    data = text({"big.txt": whole}, **options)
    train, val = texts(data), texts(data, "val")
    assert "".join(sorted(train + val, key=lambda each: int(each.partition(" ")[0]))) == whole
    assert all(each.endswith("end\n\n") and len(each) < 40_000 for each in train + val)
    assert 0.1 < len(val) / (len(train) + len(val)) < 0.3

    grown = text({"big.txt": whole + "More.\n"}, **options)
    assert set(grown.files()) & set(data.files())  # the first section was not converted again
    assert [each.removesuffix("More.\n") for each in texts(grown, "val")] == val

    (tmp_path / "raw/big.txt").unlink()
    assert texts(text({"big.txt.gz": gzip.compress(whole.encode(), 1)}, "streamed", **options), "val") == val


@pytest.mark.parametrize(
    ("whole", "ending"),
    [("a line\n" * 200_000, "\n"), ("word " * 300_000, "word"), ("東京" * 200_000, "")],
    ids=range(3),
)
def test_text_without_blank_lines_is_cut_at_the_next_best_places(text, whole, ending):
    found = texts(text({"big.txt": whole}))
    assert ("".join(found), len(found) > 10) == (whole, True)
    assert all(each.endswith(ending) for each in found[:-1])


@given(st.lists(st.tuples(st.sampled_from(["\n", "\n \n", " ", "é", "x"]), st.sampled_from([1, 40_000, 400_000]))))
def test_cutting_loses_nothing_and_bounds_each_document(runs):
    data = "".join(part * times for part, times in runs[:4]).encode()
    found = list(documents.cut(data))
    assert b"".join(found) == data
    assert all(0 < len(each) <= documents.MAX_DOCUMENT_BYTES and each.decode() for each in found)


def test_a_document_that_is_not_text_is_rejected_alone_with_its_line(text):
    good = paragraphs(1_200_000).encode()
    files = {"big.txt": good + b"caf\xe9\n\n" + good, "zeros.txt": b"text\nand\0"}
    with pytest.raises(DataError, match="--encoding"):
        text(files)
    data = text(files, max_bad=2)
    assert sorted(data.rejects()["line"].to_pylist()) == [2, good.count(b"\n") + 1]
    assert sum(map(len, texts(data))) > 2 * len(good) - 50_000


def test_an_encoding_applies_to_small_and_large_files(text):
    files = {"small.txt": "café", "big.txt": paragraphs(1_100_000)}
    found = texts(text({name: each.encode("cp1252") for name, each in files.items()}, encoding="cp1252"))
    assert sorted(itertools.chain(*found)) == sorted("".join(files.values()))


def test_what_does_not_fit_text_is_refused(text, tmp_path, tokenizer):
    with pytest.raises(UsageError, match="--vocab-size has no effect with --tokenizer"):
        text({"a.txt": "a"}, vocab_size=9)
    table = write_files(tmp_path, {"docs.jsonl": '{"text": "a"}\n'}) / "docs.jsonl"
    with pytest.raises(DataError, match="table-as-text"):
        shardsmith.convert(Tokens(table, tokenizer=tokenizer), tmp_path / "table")


def test_the_command_suggests_packing_and_the_preprocessor_takes_files_and_texts(tmp_path, tokenizer):
    raw = write_files(tmp_path / "raw", {"a.txt": "abc"})
    printed = run_cli("convert", "tokens", raw, "-o", tmp_path / "out", "--tokenizer", f"hf:{tokenizer}")
    assert "reader.Pack(1024)" in printed.stdout
    loader = reader.Loader(tmp_path / "out", views={"tokens": reader.Pack(3)}, shuffle=False)
    prepare = Preprocessor(loader)
    for features in (next(iter(loader)), prepare([raw / "a.txt"]), prepare({"tokens": "abc"})):
        assert features["tokens"].tolist() == [[97, 98, 99], [256, 0, 0]]
    big = write_files(tmp_path, {"big.txt": "a line\n" * 200_000}) / "big.txt"
    assert prepare(big)["tokens"].size > 1_400_000


def test_edited_and_grown_files_replace_their_documents_and_a_lost_shard_is_repaired(text, tmp_path):
    whole = paragraphs(1_500_000)
    text({"big.txt": whole, "small.txt": "Small\n"})
    files = {"big.txt": whole.replace("700 é", "700 è"), "small.txt": "Small\n" + whole.upper()}
    data = text(files)
    assert sorted("".join(texts(data))) == sorted("".join(files.values()))
    before = texts(data)
    Path(data.files()[0]).resolve().unlink()
    assert run_cli("verify", tmp_path / "out", "--repair").returncode == 0
    assert texts(reader.open(tmp_path / "out")) == before
