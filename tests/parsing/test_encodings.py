"""Text is UTF-8 unless `--encoding` names its codec, in every kind of file and from one run to the next."""

import gzip
import json

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import run_cli, write_files
from shardsmith import DataError, Pairs, Smali, Sparse, Table, Tokens, UsageError, reader
from shardsmith.options.encodings import codec_for
from shardsmith.options.source import ColumnSource
from shardsmith.parsing import text

WORD = "Łódź"
NAMED = {"a.csv": "cp1252", "b.csv": "utf-16"}
METHOD = f'.class LA;\n.method f()V\nconst-string v0, "{WORD}"\n.end method\n'


def pairs(raw, **options):
    return Pairs(raw / "r.txt", queries=raw / "q.tsv", documents=raw / "d", tokenizer="none", **options)


def matrix(raw, **options):
    scipy.sparse.save_npz(raw / "x.npz", scipy.sparse.csr_matrix(np.eye(2)))
    return Sparse(raw / "x.npz", labels=raw / "y.txt", **options)


def labelled(raw, **options):
    return Tokens(raw / "t", labels=raw / "labels.csv", classes=raw / "classes.txt", **options)


PAIRS = {"r.txt": f"1 {WORD} a\n", "q.tsv": f"{WORD}\tone\n", "d/a": WORD, "d/b.jsonl": '{"_id": "ó", "text": "b"}'}
LABELLED = {"t/1.txt": "1 2", "labels.csv": f"name,label\n1,{WORD}\n", "classes.txt": f"a\n{WORD}\n"}
# For each file that is read as text: all files of its source, and that source.
SOURCES = {
    "a.csv": ({"a.csv": f"n,{WORD}\n1,{WORD}\n"}, Table),
    "a.jsonl": ({"a.jsonl": f'{{"city": "{WORD}"}}\n'}, Table),
    "a.json": ({"a.json": f'[{{"city": "{WORD}"}}]'}, lambda raw, **options: Table(raw / "a.json", **options)),
    "side.csv": (
        {"a.csv": "k,y\n1,0\n", "side.csv": f"k,city\n1,{WORD}\n"},
        lambda raw, **options: Table(raw, join={raw / "side.csv": "k"}, **options),
    ),
    **dict.fromkeys(PAIRS, (PAIRS, pairs)),
    "c/words.txt": ({"c/words.txt": f"to {WORD}"}, Tokens),
    **dict.fromkeys(["labels.csv", "classes.txt"], (LABELLED, labelled)),
    "a.svm": ({"a.svm": f"1 3:0.5 # {WORD}\n"}, Sparse),
    "y.txt": ({"y.txt": f"y {WORD}\n1\n0\n"}, matrix),
}


def contents(path):
    data = reader.open(path)
    return data.read().to_pylist(), [data.vocabulary(name) for name in ("tokens", "label") if has_words(path, name)]


def has_words(path, name):
    return name in json.loads((path / "manifest.json").read_text())["vocabularies"]


@pytest.fixture
def night(tmp_path):
    def run(files, encoding=None, source=Table, out="out", **options):
        raw = write_files(tmp_path / "raw", files)
        run.summary = shardsmith.convert(source(raw, encoding=encoding), tmp_path / out, workers=1, **options)
        return contents(tmp_path / out)

    return run


@pytest.mark.parametrize("codec", ["cp1250", "utf-16"])
@pytest.mark.parametrize("name", SOURCES)
def test_each_file_needs_its_codec_and_then_gives_the_same_records(night, name, codec):
    files, source = SOURCES[name]
    wanted, saved = night(files, source=source, out="clean"), {name: files[name].encode(codec)}
    with pytest.raises(DataError, match=rf"{name}:[12]: it is not text in UTF-8.*--encoding.* cp1252 .* utf-16"):
        night(saved, source=source)
    assert night(saved, {name: codec}, source) == wanted


@pytest.mark.parametrize("name", SOURCES)
def test_no_file_of_a_dataset_may_decode_differently_without_a_rebuild(night, name):
    files, source = SOURCES[name]
    wanted = night(files | {name: files[name].encode("cp1250")}, {name: "cp1250"}, source)
    with pytest.raises((UsageError, DataError)):
        night({}, {name: "cp1251"}, source)
    assert night({}, {"unused/*": "utf-16", name: "cp1250"}, source) == wanted
    assert night.summary.tasks_run == 0


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_ids_and_smali_in_a_wide_encoding(night, tmp_path, codec):
    for name, saved, source, ids in (("a.txt", "op\n5 7", Tokens, [5, 7]), ("a.smali", METHOD, Smali, [0x1A + 1])):
        files = {f"{source.__name__}/c/{name}": saved.encode(codec)}

        def one_folder(raw, source=source, **options):
            return source(raw / source.__name__, **options)

        with pytest.raises(DataError, match=r"zero byte.*--encoding"):
            night(files, source=one_folder, out=name)
        assert night(files, codec, one_folder, out=name)[0][0]["tokens"] == ids


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_accent_can_come_last_and_max_bad_does_not_excuse_it(convert, pack):
    data = pack(("n,s\n" + "1,plain\n" * 100_000 + "2,café €\n").encode("cp1252"))
    with pytest.raises(DataError, match=r"in\.csv:100002: .*2,caf.* --encoding in\.csv=cp1252"):
        convert(data, max_bad="100%", exclude="s")
    assert convert(data, encoding="cp1252", shard_size="500kB").columns["s"][-1] == "café €"


def test_with_a_named_codec_a_stray_byte_costs_only_its_row(convert):
    result = convert("n,s\n1,é\n".encode() + b"2,caf\xe9\n3,ok\n", encoding="utf-8", max_bad=1)
    assert (result.columns, result.rejects) == ({"n": [1, 3], "s": ["é", "ok"]}, [(3, "s", "caf\\xe9")])
    with pytest.raises(DataError, match=r"in\.csv:1: it is not text in UTF-8"):
        convert(b"n,caf\xe9\n1,2\n", encoding="utf-8", max_bad=1)


@given(st.lists(st.sampled_from([b"a", b"\n", "é".encode(), "語".encode(), b"\xe9"]), max_size=30), st.integers(1, 9))
def test_the_check_agrees_with_python_wherever_reads_end(tmp_path, parts, size):
    (path := tmp_path / "a").write_bytes(data := b"".join(parts) + b"end")

    def read():
        buffer = memoryview(bytearray(size))
        with text.TextFile.detect(str(path), None).open() as stream:
            return b"".join(iter(lambda: bytes(buffer[: text.fill(stream, buffer)]), b""))

    if b"\xe9" not in parts:
        assert read() == data
        return
    with pytest.raises(text.EncodingError) as raised:
        read()
    assert raised.value.line == 1 + parts[: parts.index(b"\xe9")].count(b"\n")


@pytest.mark.parametrize(("codec", "word"), [("cp1251", "привет"), ("shift_jis", "表示"), ("gb18030", "語,言")])
def test_other_alphabets(convert, codec, word):
    assert convert(f'n,"{word}"\n1,"{word}"\n'.encode(codec), encoding=codec).columns == {"n": [1], word: [word]}


def test_the_mark_of_utf8_holds_under_any_codec(convert):
    assert convert("n,s\n1,é\n".encode("utf-8-sig"), encoding="cp1252").columns == {"n": [1], "s": ["é"]}


@pytest.mark.parametrize(
    ("glob", "matches"),
    [
        *((glob, True) for glob in ("a[1].csv", "*.csv", "day=1/*", "../old/*/a*", "old/", "old/**/*.csv", "/d/**")),
        *((glob, False) for glob in ("[1].csv", "old", "old*", "old/*.csv", "/old/**", "*.CSV")),
    ],
)
def test_a_glob_matches_the_end_of_a_path(glob, matches):
    encodings = Table("x", encoding=[f"{glob}=latin2", "utf-16"]).encoding
    assert codec_for(encodings, "/d/old/day=1/a[1].csv") == ("iso8859-2" if matches else "utf-16")


def test_the_last_glob_wins_and_one_file_has_one_codec():
    assert codec_for(Table("x", encoding={"*.csv": "cp1252", "a.csv": "utf8"}).encoding, "/a.csv") == "utf-8"
    for wrong in (["cp1252", "utf-16"], "a.csv=klingon", "=cp1252", "hex", {"a.csv": None}):
        with pytest.raises(UsageError, match="encoding"):
            Table("x", encoding=wrong)


def test_a_nightly_job_can_name_the_codec_of_a_new_file(night):
    night({"a.csv": f"n,s\n1,{WORD}\n"}, shard_size="70kB")
    records, _ = night({"b.csv": "n,s\n2,é\n".encode("cp1252")}, "b.csv=cp1252", shard_size="70kB")
    assert [row["s"] for row in records] == [WORD, "é"]


@pytest.mark.parametrize("codec", ["cp1252", "cp850"])
@pytest.mark.parametrize("appended", [b"", b"2,\xe9\n"])
def test_a_codec_for_all_files_must_not_garble_an_earlier_one(night, codec, appended):
    night({"a.csv": "n,s\n1,é\n"})
    with pytest.raises(UsageError, match=r"a\.csv was read as utf-8.* --encoding a\.csv=utf-8.* --rebuild"):
        night({"a.csv": "n,s\n1,é\n".encode() + appended}, codec)
    assert night({}, codec, rebuild=True)[0][0]["s"] == "é".encode().decode(codec)


def test_a_file_that_is_saved_again_may_have_another_codec(night):
    wanted = night({"a.csv": "n,s\n1,é\n".encode("cp1252")}, "cp1252")
    assert night({"a.csv": "n,s\n1,é\n"}) == wanted


def test_a_dataset_whose_encoding_a_release_has_guessed(night, tmp_path):
    wanted = night({"a.csv": "n,s\n1,é\n".encode("cp1252"), "b.csv": "n,s\n2,é\n".encode("utf-16")}, NAMED)
    manifest = json.loads((tmp_path / "out/manifest.json").read_text()) | {"revision": 1, "stamp": None}
    del manifest["recipe"]["sources"][0]["encoding"]
    write_files(tmp_path / "out", dict.fromkeys(["manifest.json", "versions/1.json"], json.dumps(manifest)))
    with pytest.raises(UsageError, match=r"a\.csv was read as cp1252"):
        night({}, NAMED | {"a.csv": "cp1251"})
    assert night({}, NAMED) == wanted


def test_the_codec_of_the_inputs_does_not_garble_a_side_table(night):
    files, source = SOURCES["side.csv"]
    with pytest.raises(UsageError, match=r"side\.csv looks like UTF-8.* --encoding side\.csv=utf-8"):
        night(files, "cp1252", source)
    assert night(files, ["cp1252", "side.csv=utf-8"], source)[0][0]["city"] == WORD


def test_a_kind_from_another_package_may_have_its_own_option_of_that_name():
    class Logs(ColumnSource):
        kind: str = "logs"
        encoding: str = "base64"

    assert (Logs("x").reading_options()["encoding"], Logs("x").encodings) == ("base64", None)
    assert "encoding" not in Table("x", encoding="cp1252").reading_options()


def test_flags_repeat_and_are_saved_in_a_recipe(tmp_path):
    write_files(tmp_path, {"in/a.csv": "n,s\n1,é\n".encode("cp1252"), "in/b.csv": "n,s\n2,é\n".encode("utf-16")})
    flags = ("--encoding", "cp1252", "--encoding", "in/b.csv=utf-16", "--save-recipe", "job.toml")
    assert run_cli("convert", "table", "in", "-o", "out", *flags, cwd=tmp_path).returncode == 0
    assert run_cli("run", tmp_path / "job.toml", "--rebuild").returncode == 0
    assert reader.open(tmp_path / "out").read()["s"].to_pylist() == ["é", "é"]


@pytest.mark.parametrize("codec", [None, "utf-16"])
def test_a_file_that_ends_inside_a_character_loses_only_that_row(convert, codec):
    result = convert("n,s\n1,é\n2,é".encode(codec or "utf-8")[:-1], encoding=codec, max_bad=1)
    assert (result.columns["s"], len(result.rejects)) == (["é"], 1)
