"""Views pad and crop as the files of a tokenizer say, and as they said when the dataset was made."""

import json

import pytest

import shardsmith
from helpers import write_files
from shardsmith import Preprocessor, Table, UsageError, reader
from small_tokenizer import PAD, oracle, tokenizer_json

TEXTS = ["the dogs sat on the mat", "cat"]
CSV = "text,n\n" + "".join(f"{text},1\n" for text in TEXTS)


def truncating(direction):
    return tokenizer_json(truncation={"max_length": 5, "strategy": "LongestFirst", "stride": 0, "direction": direction})


def expected(direction, pad_id):
    rows = [oracle(truncating(direction)).encode(text).ids for text in TEXTS]
    return [row + [pad_id] * (5 - len(row)) for row in rows]


def loader(path, view=None):
    return reader.Loader(path, features=["text"], views={"text": view or reader.Window(5)}, training=False)


def delivered(path, view=None):
    return next(iter(loader(path, view)))["text"].tolist()


@pytest.mark.parametrize(
    ("saved", "config", "direction", "pad_id"),
    [
        ("Left", None, "Left", PAD),
        ("Left", {"pad_token": None}, "Left", PAD),
        ("Right", {"truncation_side": "left", "pad_token": "</s>"}, "Left", 2),
        ("Left", {"truncation_side": "right", "pad_token": {"content": "<unk>", "special": True}}, "Right", 3),
    ],
)
def test_the_side_of_truncation_and_the_padding_token_are_taken_from_both_files(
    convert, tmp_path, saved, config, direction, pad_id
):
    write_files(tmp_path, {"model/tokenizer.json": truncating(saved)})
    if config:
        write_files(tmp_path, {"model/tokenizer_config.json": json.dumps(config)})
    path = convert(CSV, tokenizer=tmp_path / "model", workers=1).path
    assert delivered(path) == delivered(path, reader.Buckets([5])) == expected(direction, pad_id)
    assert delivered(path, reader.Window(5, keep="head")) == expected("Right", pad_id)
    Preprocessor(loader(path)).save(tmp_path / "prepare")
    assert Preprocessor.load(tmp_path / "prepare")({"text": TEXTS})["text"].tolist() == expected(direction, pad_id)
    assert delivered(convert(CSV, schema_from=path, workers=1).path) == expected(direction, pad_id)


def test_a_night_keeps_the_padding_and_the_side_of_the_first_version(tmp_path):
    def night(config, **options):
        write_files(tmp_path, {"model/tokenizer_config.json": json.dumps(config), f"raw/{len(config)}.csv": CSV})
        source = Table(tmp_path / "raw", tokenizer=tmp_path / "model")
        return delivered(shardsmith.convert(source, tmp_path / "out", workers=1, **options).path)

    write_files(tmp_path, {"model/tokenizer.json": tokenizer_json()})
    edited = {"pad_token": "<unk>", "truncation_side": "left"}
    assert night({"pad_token": "</s>"}) == expected("Right", 2)
    assert night(edited) == expected("Right", 2) * 2
    assert night(edited, rebuild=True) == expected("Left", 3) * 2


@pytest.mark.parametrize("config", ["{", "[]", '{"pad_token": 3}', '{"truncation_side": "top"}'])
def test_a_config_that_cannot_be_read_is_named(convert, tmp_path, config):
    write_files(tmp_path, {"model/tokenizer.json": tokenizer_json(), "model/tokenizer_config.json": config})
    with pytest.raises(UsageError, match=r"tokenizer_config\.json is not valid"):
        convert(CSV, tokenizer=tmp_path / "model", workers=1)
