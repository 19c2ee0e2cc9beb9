import gzip
import re

import pandas as pd
import pytest

import shardsmith
from helpers import frame, run_python, write_files
from shardsmith import reader

KINDS = ["table", "tokens", "smali", "sparse", "pairs", "frames"]


@pytest.mark.parametrize("kind", KINDS)
def test_head_gives_the_stored_values_with_names_for_ids(cli, kinds, kind):
    data = reader.open(kinds[kind])
    stored = data.read().to_pylist()[2:]
    for name, feature in data.features.items():
        words = data.vocabulary(name) if feature.type in ("class", "id", "tokens") else None
        for row in stored:
            if feature.type == "frames":
                row[name] = {"frames": len(row[name]), "bytes": sum(map(len, row[name]))}
            elif feature.type == "float32":
                row[name] = pytest.approx(row[name])
            elif words:
                row[name] = [words[i] for i in row[name]] if feature.type == "tokens" else words[row[name]]
    assert cli("head", kinds[kind], "--skip", 2, "-n", 9999, "--json") == stored


@pytest.mark.parametrize(("kind", "key"), [("table", "the whole row"), ("pairs", '"query_id"')])
def test_inspect_names_the_split_key(cli, kinds, kind, key):
    assert f"Split key: {key}." in cli("inspect", kinds[kind])


@pytest.mark.parametrize(
    ("kind", "in_head", "in_inspect"),
    [
        ("table", r"\[tag0 tag1\] +ad\d", r'0 = "no" \(375\), 1 = "yes" \(125\)'),
        ("tokens", r"\[w\d+ w.* \.\.\.\] \([45]0,000\)", r'to 50,000 tokens \(mean [\d,.]+\), ids 2 to 301; "w1"'),
        ("smali", r"\[nop nop nop .*\.\.\.\] \(\d+\)", r"1 to 530 tokens"),
        ("sparse", r"\{\d+:0.5 \d+:0.5\}", r"0 to 5 values \(mean 2.5\), indices"),
        ("pairs", r"document +\[.*filler.*\n(.*\n)query_id +q\d+\n", r"6 tokens"),
        ("frames", r"\d+ frames, [\d.]+ kB +c[01] ", r"2 to 15 frames \(mean 8.5\)"),
    ],
)
def test_head_and_inspect_fit_the_terminal(cli, kinds, kind, in_head, in_inspect):
    head, inspect = cli("head", kinds[kind], "-n", 99), cli("inspect", kinds[kind])
    assert re.search(in_head, head)
    assert re.search(in_inspect, " ".join(inspect.split()))
    assert max(map(len, [*head.splitlines(), *inspect.splitlines()[1:]])) <= 100


def test_head_shows_the_features_asked_for(cli, kinds):
    for source in (kinds["table"], reader.open(kinds["table"]).files("train")[0]):
        wanted = [[("y", row["y"]), ("price", row["price"])] for row in cli("head", source, "--json")]
        assert [list(row.items()) for row in cli("head", source, "--features", "y, price", "--json")] == wanted
        with pytest.raises(shardsmith.UsageError, match='Did you mean "price"'):
            cli("head", source, "--features", "prize")


def test_the_summary_puts_train_first_and_names_a_few_inputs(cli, tmp_path):
    write_files(tmp_path, dict.fromkeys(("a.csv", "b.csv"), "x,y\n1,0\n"))
    sources = f"test={tmp_path}/a.csv", f"train={tmp_path}/b.csv"
    lines = cli("convert", "table", *sources, "-o", tmp_path / "out", "--label", "y").splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["train", "test"]
    assert lines[3] == 'Input features: "x", int64. Label: "y", int64.'


def test_control_characters_in_names_words_and_lists_are_escaped(cli, convert):
    odd = "\x9b2J\x1b]0;\x07\u202e"
    made = convert(
        pd.DataFrame({"\x9bid": [odd], "\u202elist": [[odd]], "y": [odd]}), label="y", vocab="*id", workers=1
    )
    for arguments in (["head"], ["inspect"], ["plan"], ["head", "--json"], ["plan", "--json"], ["inspect", "--json"]):
        shown = cli(*arguments, made.path) if len(arguments) == 1 else ascii(cli(*arguments, made.path))
        assert ("\\x9b" in shown, shown.replace("\n", "").isprintable()) == (True, True)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_head_reads_a_file_of_another_writer(cli, tmp_path, pack):
    from tensorflow.core.example import example_pb2

    def example(n):
        made = example_pb2.Example()
        made.features.feature["image/n"].int64_list.value.append(n)
        made.features.feature["x"].float_list.value.extend([7.4] * n)
        made.features.feature["text" if n % 2 else "raw"].bytes_list.value.append(b"\x1b[2J" if n % 2 else b"\xff")
        return frame(made.SerializeToString())

    (path := tmp_path / "other").write_bytes(pack(b"".join(map(example, range(4)))))
    assert cli("head", path, "--skip", 2, "--json") == [
        {"image/n": 2, "x": [7.4, 7.4], "raw": "ff", "text": None},
        {"image/n": 3, "x": [7.4, 7.4, 7.4], "raw": None, "text": "\x1b[2J"},
    ]
    assert ("\\x1b[2J" in (shown := cli("head", path)), "b'\\xff'" in shown) == (True, True)
    for options, message in ((["--skip", 4], "no record with values from 4 on"), (["--split", "val"], "is a file")):
        with pytest.raises(shardsmith.Error, match=message):
            cli("head", path, *options)


def test_looking_needs_no_tensorflow(kinds, tmp_path):
    code = """
import sys
sys.modules.update(tensorflow=None, keras=None, google=None)
from shardsmith.cli.main import shardsmith
page, file, *paths = sys.argv[1:]
for command in [["head", file], *([*each, path] for path in paths for each in (["head"], ["inspect"], ["plan"], ["report", "-o", page]))]:
    shardsmith(command, standalone_mode=False)
"""  # noqa: E501
    done = run_python(code, tmp_path / "page.html", reader.open(kinds["table"]).files()[0], *kinds.values())
    assert (done.returncode, done.stdout.count("Wrote ")) == (0, len(kinds)), done.stderr
