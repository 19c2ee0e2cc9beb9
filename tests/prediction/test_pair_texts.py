"""A preprocessor of pairs takes a table of texts, and one side alone."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import shardsmith
from prediction.test_kept_columns import streamed
from shardsmith import reader

QUERIES = {f"q{i}": f"what is {i % 5}" for i in range(10)}
DOCUMENTS = {f"d{i}": f"text about {i % 7}" for i in range(30)}
RELATIONS = [(f"q{i % 10}", f"d{i}", i % 2) for i in range(30)]
VIEWS = {"query": reader.Window(4), "document": reader.Window(6)}


@pytest.fixture
def prepare(tmp_path):
    for name, texts in (("queries", QUERIES), ("documents", DOCUMENTS)):
        (tmp_path / f"{name}.tsv").write_text("".join(f"{id}\t{text}\n" for id, text in texts.items()))
    pd.DataFrame(RELATIONS, columns=["query", "document", "label"]).to_csv(tmp_path / "train.csv", index=False)
    texts = {name: tmp_path / f"{name}.tsv" for name in ("queries", "documents")}
    shardsmith.convert(shardsmith.Pairs(tmp_path / "train.csv", **texts), tmp_path / "out")
    return shardsmith.Preprocessor(reader.Loader(tmp_path / "out", "train", views=VIEWS))


@pytest.fixture
def table():
    return pd.DataFrame([{"pair": f"{q}{d}", "Query": QUERIES[q], "document": DOCUMENTS[d]} for q, d, _ in RELATIONS])


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "frame", "source"])
def test_a_table_of_texts_gives_the_same_as_its_relations(tmp_path, prepare, table, form):
    expected, ids = streamed(prepare, tmp_path / "train.csv", keep=["query_id", "document_id"])
    table.to_csv(tmp_path / "new.csv", index=False)
    table.to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "new.parquet")
    others = {"frame": table, "source": shardsmith.Table(tmp_path / "new.csv")}
    features, origin = streamed(prepare, others.get(form, tmp_path / f"new.{form}"), keep=["pair"])
    np.testing.assert_equal(features, expected)
    assert origin["pair"].tolist() == (ids["query_id"] + ids["document_id"]).tolist()


def write_corpus(folder, form):
    """Returns the path, and the line of the first text."""
    frame = pd.DataFrame({"_id": list(DOCUMENTS), "text": list(DOCUMENTS.values())})
    path = folder / f"corpus.{form}"
    if form == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
    elif form == "folder":
        path.mkdir()
        for id, text in DOCUMENTS.items():
            (path / f"{id}.txt").write_text(text + "\n")
    else:
        frame.to_csv(path, index=False, sep="," if form == "csv" else "\t", header=form != "txt")
    return path, {"folder": 0, "jsonl": 1, "txt": 1}.get(form, 2)


@pytest.mark.parametrize("form", ["txt", "tsv", "csv", "jsonl", "folder"])
@pytest.mark.parametrize("way", ["side", "loader"])
def test_one_side_is_streamed_alone(tmp_path, prepare, form, way):
    one = prepare.side("document")
    if way == "loader":
        loader = reader.Loader(tmp_path / "out", "train", features=["document"], views={"document": VIEWS["document"]})
        one = shardsmith.Preprocessor(loader)
    path, first = write_corpus(tmp_path, form)
    features, origin = streamed(one, path, keep=["document_id"])
    assert sorted(origin["document_id"]) == sorted(DOCUMENTS)
    rows = [{"query": "", "document": DOCUMENTS[id]} for id in origin["document_id"]]
    np.testing.assert_equal(features, {"document": prepare(rows)["document"]})
    assert origin["line"].tolist() == (list(range(first, first + 30)) if first else [0] * 30)
    assert origin["source"][0] == str(path / "d0.txt" if form == "folder" else path)


@pytest.mark.parametrize("header", [True, False])
def test_a_loader_of_one_side_still_takes_relations(tmp_path, prepare, header):
    pd.read_csv(tmp_path / "train.csv").to_csv(tmp_path / "new.tsv", sep="\t", index=False, header=header)
    loader = reader.Loader(tmp_path / "out", "train", features=["query"], views={"query": VIEWS["query"]})
    features, _ = streamed(shardsmith.Preprocessor(loader), tmp_path / "new.tsv")
    np.testing.assert_equal(features["query"], streamed(prepare, tmp_path / "train.csv")[0]["query"])


def test_a_saved_side_needs_neither_the_dataset_nor_its_texts(tmp_path, prepare):
    expected = prepare([{"query": text, "document": ""} for text in QUERIES.values()])["query"]
    prepare.side("query").save(tmp_path / "saved")
    (tmp_path / "queries.tsv").rename(tmp_path / "new.tsv")
    shutil.rmtree(tmp_path / "out")
    loaded = shardsmith.Preprocessor.load(tmp_path / "saved")
    np.testing.assert_equal(streamed(loaded, tmp_path / "new.tsv")[0]["query"], expected)
    np.testing.assert_equal(loaded({"query": list(QUERIES.values())})["query"], expected)


def test_mistakes_are_named(tmp_path, prepare, table):
    with pytest.raises(shardsmith.DataError, match='lacks the column "document"'):
        streamed(prepare, table[["Query"]])
    with pytest.raises(shardsmith.UsageError, match=r"query.*document.*got 'documents'"):
        prepare.side("documents")
