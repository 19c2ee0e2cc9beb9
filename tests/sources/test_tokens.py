import gzip
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import example_values, write_files
from shardsmith import DataError, Tokens, UsageError
from shardsmith.parsing import token_ids
from shardsmith.sources.tokens import token_file


def by_source(result, feature="tokens", split="train"):
    table = result.data.read(split).to_pydict()
    return dict(zip(table["source"], table[feature], strict=True))


def classes_by_source(result):
    names = result.data.vocabulary("label")
    return {source: names[label] for source, label in by_source(result, "label").items()}


FORMS = {
    "one line": "5,0,256,12",
    "one a line": "5\n0\n256\n12\n",
    "a header": "opcodes\r\n5\r\n0\r\n256\r\n12\r\n\r\n",
    "ragged": "a,b,c\n5,0,\n256,,\n12\n",
    "spaces": "  5 0\t256\r12 ",
    "decimals": "5.0,0.0\n2.560000000000000000e+02\n+12",
    "a printed list": '"[5, 0, 256, 12]"\x1a',
    "excel": "\ufeffsep=;\r\n5;0;256;12",
    "a comment": "# made by numpy\n005 0 256 12",
    "gzip": gzip.compress(b"5 0 256 12"),
}


def test_every_way_to_write_a_file_gives_the_same_ids(build, tmp_path):
    result = build(Tokens(write_files(tmp_path / "raw", {f"c/{name}.csv": text for name, text in FORMS.items()})))
    assert by_source(result) == {f"c/{name}.csv": [5, 0, 256, 12] for name in FORMS}
    assert (result.data.features["tokens"].vocab_size, result.data.features["tokens"].width) == (257, 2)


PIECES = st.one_of(
    st.integers(0, 2**31 - 1).map(str),
    st.integers(0, 300).map(str),
    st.sampled_from(["-1", "7.0", "1.5", "x", "9" * 70, "\0"]),
)


@given(
    st.lists(st.lists(st.tuples(PIECES, st.sampled_from([",", " ", "\r\n", ", ", " " * 70])), max_size=60), max_size=4)
)
def test_the_kernel_agrees_with_python(texts):
    joined = ["".join(token + gap for token, gap in text).rstrip().encode() for text in texts]
    data = np.frombuffer(b"".join(joined) + b"7" * 128, np.uint8)
    sizes = np.array([len(text) for text in joined], np.int32)
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    out, bounds, faults = (np.empty(n, np.int32) for n in (len(data), len(texts) + 1, len(texts)))
    token_ids.parse(data, starts, sizes, 2**31, np.array([-1, 3]), out, bounds, faults)
    for row, text in enumerate(texts):
        tokens = [token for token, _ in text]
        is_sound = all(re.fullmatch(r"-1|\d{1,10}(\.0)?", token) for token in tokens)
        wanted = [int(float(token)) for token in tokens if token not in ("-1", "3")] if is_sound else []
        assert (out[bounds[row] : bounds[row + 1]].tolist(), faults[row] < 0) == (wanted, is_sound)


@given(
    st.integers(0, 99),
    st.sampled_from([10, 300, 10_000, 10_100]),
    st.sampled_from([",", "\r\n", ", ", ";"]),
    st.integers(9000, 11_000),
)
def test_long_plain_runs_agree_with_python(seed, high, gap, limit):
    values = np.random.default_rng(seed).integers(0, high, 3000)
    text = gap.join(map(str, values)).encode()
    out, found = np.empty(len(text) // 2 + 1, np.int32), np.empty(3, np.int32)
    span = np.array([[0], [len(text)]], np.int32)
    token_ids.parse(
        np.frombuffer(text + b"7" * 128, np.uint8), *span, limit, np.array([0, 7]), out, found[:2], found[2:]
    )
    wanted = [] if values.max() >= limit else [value for value in values.tolist() if value not in (0, 7)]
    assert (out[: found[1]].tolist(), found[2] >= 0) == (wanted, values.max() >= limit)


@pytest.mark.parametrize(("high", "dtype"), [(255, "<u1"), (65_535, "<u2"), (2**31 - 1, "<u4")])
def test_tensorflow_reads_short_and_long_records(build, tmp_path, high, dtype):
    random = np.random.default_rng(0)
    wanted = {
        f"c/{n}": [*random.integers(0, min(high, 200), n).tolist(), 7]
        for n in (0, 9, 9000, 40_000, 400_001, *range(10, 30))
    }
    wanted["c/17"][3] = high  # which the samples may miss
    texts = {name: ",".join(map(str, values)) for name, values in wanted.items()}
    result = build(Tokens(write_files(tmp_path / "raw", texts)), shard_size="100kB")
    records = tf.data.TFRecordDataset(result.data.files())
    found = [example_values(record) for record in records.as_numpy_iterator()]
    assert {r["source"][1][0].decode(): np.frombuffer(r["tokens"][1][0], dtype).tolist() for r in found} == wanted
    assert by_source(result) == wanted
    assert [x["tokens"].numpy().tolist() for x, _ in records.map(lambda each: result.data.parse(each, fill=0))] == list(
        by_source(result).values()
    )
    statistics = result.data.statistics("tokens")
    assert (statistics["max"], statistics["max_length"], statistics["min_length"]) == (high, 400_002, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2\n257\n", r'bad.csv:3: an id must be from 0 to 256, got "257".*larger --vocab-size'),
        ("1,-1", r'bad.csv:1: an id must be from 0 to 256, got "-1".*--drop=-1'),
        ("1\n" * 400_000 + "x2", r'bad.csv:400001: a token must be a whole number, got "x2"'),
        ("1,2.5", "whole number"),
        ('5\n"1,040"\n', "bad.csv:2: an id must not have a thousands separator"),
        ("nan\n1\n", "whole number"),
        ("#DIV/0!,2\n1\n", "whole number"),
        ("", "bad.csv: it is empty"),
        ("opcodes\n", "bad.csv: it is empty"),
        (",0\n0,5\n1,6\n", "numbers the rows"),
        (gzip.compress(b"1,2,3" * 999, mtime=0)[:-9], "gzip data is cut short"),
        ("1" * 600_000, "past the limit"),
    ],
    ids=lambda value: "gzip" if isinstance(value, bytes) else repr(value[:12]),
)
def test_a_bad_file_is_a_reject_that_names_the_cause(build, tmp_path, text, message):
    raw = write_files(tmp_path / "raw", {"a/good.csv": "1,2", "a/bad.csv": text})
    with pytest.raises(DataError, match=message):
        build(Tokens(raw, vocab_size=257))
    result = build(Tokens(raw, vocab_size=257), max_bad=1)
    assert (by_source(result), result.data.rejects()["file"].to_pylist()) == (
        {"a/good.csv": [1, 2]},
        [str(raw / "a/bad.csv")],
    )


def test_a_file_past_the_limit_is_refused(build, tmp_path, monkeypatch):
    monkeypatch.setattr(token_file, "MAX_TOKENS", 100)
    with pytest.raises(DataError, match="past the limit of 100 tokens"):
        build(Tokens(write_files(tmp_path / "raw", {"a.csv": "1," * 101})))


def test_class_folders_however_they_are_named(build, tmp_path):
    litter = dict.fromkeys(
        ("benign/file_lengths/a.length", "benign/.DS_Store", "benign/._a.csv", "evil/Thumbs.db"), "?"
    )
    raw = write_files(tmp_path / "raw", {"benign/a.csv": "1,0,2", "evil/a.csv": "3", "README.md": "Hello"} | litter)
    for paths in (raw, [raw / "benign", raw / "evil"], f"{raw}/*/*", sorted(raw.glob("*/a.csv")), f"{raw}/**/*.csv"):
        result = build(Tokens(paths, drop=0))
        assert by_source(result) == {"benign/a.csv": [1, 2], "evil/a.csv": [3]}
        assert classes_by_source(result) == {"benign/a.csv": "benign", "evil/a.csv": "evil"}
    (raw / "stray.csv").write_text("1")
    with pytest.raises(DataError, match=r"stray.csv: it is in no class folder"):
        build(Tokens(raw))


def test_splits_in_folders_and_a_test_split_without_labels(build, tmp_path):
    raw = write_files(tmp_path / "raw", {"train/a/1": "1", "train/b/2": "2", "test/3": "3"})
    with pytest.raises(DataError, match="looks like a split"):
        build(Tokens({"train": raw}))
    result = build(Tokens(raw))
    assert (by_source(result, "label"), by_source(result, "label", "test")) == ({"a/1": 0, "b/2": 1}, {"3": None})


@pytest.mark.parametrize(
    "listed",
    [
        "x.csv cat\ny.csv dog\n",
        '\ufeffId,Size,Class\r\n"x",5,cat\r\n"y",6,dog\r\n',
        "file;kind\nraw/x.csv;cat\nraw\\y.csv;dog",
    ],
)
def test_labels_from_a_list(build, tmp_path, listed):
    write_files(tmp_path, {"raw/x.csv": "1", "raw/y.csv": "2", "list.txt": listed})
    result = build(Tokens(tmp_path / "raw", labels=tmp_path / "list.txt"))
    assert (classes_by_source(result), result.summary.skipped) == ({"x.csv": "cat", "y.csv": "dog"}, 0)


def test_a_list_of_numbers_and_what_it_lacks(build, tmp_path):
    write_files(tmp_path, {"raw/x": "1", "raw/y": "2", "raw/z": "3", "raw/list.txt": "x 7\ny 0.5\nw 1\n"})
    result = build(Tokens(tmp_path / "raw", labels=tmp_path / "raw/list.txt"), max_bad=1)
    assert by_source(result, "label") == {"x": 7, "y": 0.5}
    assert re.search(r'(?s)no sample is called "w".*z: no list gives it a label', result.notes)


def test_extracted_features_label_and_split(build, tmp_path):
    raw = write_files(tmp_path / "raw", {f"p9/p{i % 4:02d}_k{i % 3}_{i}": "1" for i in range(24)})
    source = Tokens(raw, extract={"person": r"p(\d+)", "kind": r"k\d"}, label="kind")
    result = build(source, split_by="person", split_values={"test": [1, 2]})
    assert result.data.vocabulary("kind") == ["k0", "k1", "k2"]
    assert [set(result.data.read(split)["person"].to_pylist()) for split in ("train", "test")] == [
        {"00", "03"},
        {"01", "02"},
    ]
    with pytest.raises(UsageError, match='Did you mean "person"'):
        build(source, split_by="persons", split="a=0.5,b=0.5")


def test_words_get_a_vocabulary_from_train_alone(build, tmp_path):
    texts = {
        "tr/a/1": "move move,const/4\r\ncafé move",
        "tr/b/2": "const/4 nop pad café",
        "te/a/3": "new nop move",
    }
    raw = write_files(tmp_path / "raw", texts)
    result = build(Tokens({"train": raw / "tr", "test": raw / "te"}, min_count=2, drop="pad"))
    assert result.data.vocabulary("tokens") == ["", "[UNK]", "move", "café", "const/4"]
    assert by_source(result) | by_source(result, split="test") == {
        "a/1": [2, 2, 4, 3, 2],
        "b/2": [4, 1, 3],
        "a/3": [1, 1, 2],
    }
    assert result.data.statistics("tokens", "test")["unknown"] == 2
    assert build(Tokens(raw / "tr", vocab_size=3)).data.vocabulary("tokens") == ["", "[UNK]", "move"]


def test_opseq_has_the_ids_of_smali(build, tmp_path):
    raw = write_files(tmp_path / "raw", {"a/1.opseq": "1a1A0e\r\n00ff\n", "a/2.opseq": "1a\n1a0\n"})
    result = build(Tokens(raw), max_bad=1)
    [found] = by_source(result).values()
    names = [result.data.vocabulary("tokens")[i] for i in found]
    assert names == ["const-string", "const-string", "return-void", "nop", "const-method-type"]
    assert result.rejects == [(2, None, "0")]


def test_a_word_above_every_file_of_words_asks(build, tmp_path):
    raw = write_files(tmp_path / "raw", {"a/1": "opcode\nmove\nnop", "a/2": "opcode\nnop\nnop"})
    with pytest.raises(DataError, match="--header"):
        build(Tokens(raw))
    assert build(Tokens(raw, header=True)).data.vocabulary("tokens") == ["", "[UNK]", "nop", "move"]


@pytest.mark.parametrize(("classes", "wanted"), [("1 cat\n2 dog\n3 eel", "cat dog"), ("cat\ndog\neel", "dog eel")])
def test_a_lists_numbers_are_those_of_the_class_file(build, tmp_path, classes, wanted):
    write_files(tmp_path, {"raw/a": "1", "raw/b": "2", "list": "a,1\nb,2", "classes": classes})
    found = classes_by_source(build(Tokens(tmp_path / "raw", labels=tmp_path / "list", classes=tmp_path / "classes")))
    assert f"{found['a']} {found['b']}" == wanted


def test_classes_that_look_alike_and_no_classes_are_pointed_out(build, tmp_path):
    raw = write_files(tmp_path / "raw", {"Caf\u00e9/1": "1", "cafe\u0301/2": "2"})
    with pytest.raises(DataError, match="differ only in"):
        build(Tokens(raw))
    assert "No sample has a label" in build(Tokens(raw / "Caf\u00e9")).notes


def test_a_first_line_of_empty_cells_is_passed_over(build, tmp_path):
    assert by_source(build(Tokens(write_files(tmp_path / "raw", {"a/1": '"",""\n1,2\n'})))) == {"a/1": [1, 2]}


def test_a_class_with_the_name_of_a_header_keeps_its_first_sample(build, tmp_path):
    write_files(tmp_path, {**{f"raw/{i}": "1 2" for i in "abc"}, "list": "a,action\nb,drama\nc,action\n"})
    result = build(Tokens(tmp_path / "raw", labels=tmp_path / "list"))
    assert classes_by_source(result) == {"a": "action", "b": "drama", "c": "action"}


def test_a_sample_without_a_label_cannot_be_hashed_into_a_labelled_split(tmp_path):
    write_files(tmp_path, dict.fromkeys([*(f"new/{i}.txt" for i in range(20)), "val/a/1.txt", "val/b/2.txt"], "1 2"))
    sources = [Tokens(tmp_path / "new"), Tokens(tmp_path / "val", split="val")]
    with pytest.raises(DataError, match="it is in no class folder"):
        shardsmith.convert(sources, tmp_path / "out", split="train=0.5,val=0.5")
    assert shardsmith.convert(sources, tmp_path / "out").records == {"train": 20, "val": 2}
