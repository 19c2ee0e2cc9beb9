import csv
import io
import json

import keras
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import write_files
from shardsmith import DataError, Pairs

QUERIES, DOCUMENTS = {"007": "0 1", "7": "2"}, {"7": "3 4 5", "d9": "", "x": "9 9"}
WANTED = [("007", "7", 2), ("7", "d9", -1), ("007", "x", 0), ("007", "x", 0)]


def saved(how, texts):
    getattr(pd.DataFrame({"id": list(texts), "text": list(texts.values())}), how)(file := io.BytesIO())
    return file.getvalue()


def tsv(texts):
    return "".join(f"{name}\t{text}\n" for name, text in texts.items())


@pytest.fixture
def pairs(build, tmp_path):
    def run(relations, queries=tsv(QUERIES), documents=tsv(DOCUMENTS), *, max_bad=0, name="texts.txt", **options):  # noqa: B008
        sides = {"queries": queries, "documents": documents}
        for side, texts in sides.items():
            write_files(tmp_path / side, texts if isinstance(texts, dict) else {name: texts})
            options[side] = tmp_path / side / ("" if isinstance(texts, dict) else name)
        return build(Pairs(write_files(tmp_path, {"r.txt": relations}) / "r.txt", **options), max_bad=max_bad)

    return run


def joined(result):
    table = result.columns
    for side, texts in (("query", QUERIES), ("document", DOCUMENTS)):
        assert table[side] == [[int(token) for token in texts[name].split()] for name in table[f"{side}_id"]]
    return list(zip(table["query_id"], table["document_id"], table["label"], strict=True))


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{2} {0} {1}\n"),
        ("# TREC\n", "{0} 0  {1} {2}\n"),
        ("", "{0} Q0\t{1}\t{2}\r\n"),
        ("query-id\tcorpus-id\tscore\n", "{0}\t{1}\t{2}\n"),
        ("\ufeff,Label,ID_left,id_right\r\n", '5,{2},"{0}",{1}\r\n'),
        ("sep=;\nqid;did;label\n\n", "{0};{1};{2}\n;;\n"),
        ("", "{0}, {1}, {2}\r"),
        ("qid,pid,rank,score,label\n#a b,c,d,e,f\n", "{0},{1},3,0.5,{2}\n"),
        ("doc,topic_no,y\n", "{1},{0},{2}\n"),
        ("Judgments\t\t\n\t\t\nqid\tdid\tlabel\n", "{0}\t{1}\t{2}\n"),
        ("Judgments of the second round\n\nqid did label\n", "{0} {1} {2}\n"),
        ("", '{{"query-id": "{0}", "corpus-id": "{1}", "score": {2}}}\n'),
    ],
)
def test_each_form_of_relations(pairs, header, line):
    assert joined(pairs(header + "".join(line.format(*pair) for pair in WANTED))) == WANTED


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("folder", dict),
        ("t.txt", lambda texts: "".join(f"{name} {len(text.split())} {text}\r\n" for name, text in texts.items())),
        (
            "t.jsonl",
            lambda texts: "".join(
                json.dumps({"_id": n, "title": t[:1], "text": t[2:]}) + "\n\n" for n, t in texts.items()
            ),
        ),
        ("t.csv", lambda texts: "".join(f'{name},"{text}"\n' for name, text in texts.items())),
        ("t.csv", lambda texts: "id;title;text\n" + "".join(f"{n};{t[:1]};{t[2:]}\n" for n, t in texts.items())),
        ("t.tsv", lambda texts: "".join(f'"{n}"\t"{t}"\t\n' for n, t in texts.items())),
        ("t.csv", lambda texts: "# 2024\ntext,id\n  \n" + "".join(f"{t},{n}\n" for n, t in texts.items())),
        ("t.csv", lambda texts: pd.DataFrame({"id": list(texts), "text": list(texts.values())}).to_csv()),
        ("t.tsv", lambda texts: tsv(texts).replace("\t", ";")),
        ("t.json", lambda texts: json.dumps([{"id": name, "text": text} for name, text in texts.items()], indent=1)),
        ("t.parquet", lambda texts: pd.DataFrame({"text": list(texts.values()), "_id": list(texts)}).to_parquet()),
        ("t.xlsx", lambda texts: saved("to_excel", texts)),
        ("t.feather", lambda texts: saved("to_feather", texts)),
        ("t.tsv", lambda texts: (tsv(texts) * 2).encode("utf-8-sig")),
    ],
)
def test_each_form_of_texts(pairs, name, write):
    relations = "".join(f"{label} {query} {document}\n" for query, document, label in WANTED)
    assert joined(pairs(relations, write(QUERIES), write(DOCUMENTS), name=name)) == WANTED


def test_relations_in_parquet_may_have_numbers_for_ids(pairs):
    relations = pd.DataFrame({"note": ["a", "b"], "corpus-id": [7, 8], "query-id": [7, 7], "score": [0.5, 1.0]})
    result = pairs(relations.to_parquet(), documents="7\t3\n8\t4\n")
    assert (result.columns["document"], result.columns["label"]) == ([[3], [4]], [0.5, 1.0])
    assert '"note" are not used' in result.notes
    unnamed = relations.set_axis(list("abcd"), axis=1).to_parquet()
    with pytest.raises(DataError, match="--columns"):
        pairs(unnamed)
    assert pairs(unnamed, documents="7\t3\n8\t4\n", columns="_,document,query,label").columns == result.columns


def test_json_texts_may_have_any_metadata_but_need_their_text(pairs):
    lines = [json.dumps({"_id": i, "text": str(i), "metadata": {f"k{i}": [{"a": i}]}}) + "\n" for i in range(700)]
    assert pairs("1 7 699\n", "".join(lines), "".join(lines), name="t.jsonl").columns["document"] == [[699]]
    with pytest.raises(DataError, match=r't.jsonl:701: a record must have an "_id" and a "text"'):
        pairs("1 7 699\n", "".join(lines), "".join(lines) + '{"_id": 700}', name="t.jsonl")


def test_the_mark_after_the_id_is_the_delimiter(pairs):
    result = pairs("1 a b\n", "a,x;y;z\nb,u;v;w\n", "b, one\nc, two\n", name="t.csv", tokenizer="none")
    assert (result.columns["query"], result.columns["document"]) == (["x;y;z"], ["one"])


def test_qrels_may_change_from_tabs_to_spaces_after_their_start(pairs):
    assert joined(pairs("7\t0\tx\t1\n" * 40_000 + "007 0  7\t2\n"))[-2:] == [("7", "x", 1), ("007", "7", 2)]


def test_a_triple_is_two_pairs_or_one_reject(pairs):
    result = pairs("007\t7\tx\n7\tx\tgone\n7\td9\t7\n", max_bad=1)
    assert joined(result) == [("007", "7", 1), ("007", "x", 0), ("7", "d9", 1), ("7", "7", 0)]
    assert result.rejects == [(2, None, "gone")]


def test_ids_that_are_all_numbers(pairs):
    texts = tsv({i: i for i in range(30)})
    for line in ("{2} {0} {1}\n", "{0} {1} {2}\n"):
        table = pairs("".join(line.format(i, 29 - i, i % 2) for i in range(30)), texts, texts).columns
        assert (table["query"][3], table["document"][3], table["label"][3]) == ([3], [26], 1)
    with pytest.raises(DataError, match="--columns"):
        pairs("1 0 1\n0 1 0\n", texts, texts)
    assert pairs("1 0 1\n0 1 0\n", texts, texts, columns="document,label,query").columns["label"] == [0, 1]


@pytest.mark.parametrize(
    ("line", "documents", "message"),
    [
        ("1 07 x", "", r'r.txt:3: the query id is not among the queries \(such as "7"\), got "07"'),
        ("1 7 007", "", r'r.txt:3: the document id is not among the documents.*, got "007"'),
        ("1 7 y", "y\t1\ny\t2\n", "r.txt:3: the document id belongs to two different texts"),
        ("1 7 y", "y\t1 10\n", r'r.txt:3: in document "y", an id must be from 0 to 9, got "10"'),
        ("1 7", "", "r.txt:3: the row has 2 cells and should have 3"),
        ("yes 7 x", "", "r.txt:3: the row's label must be a number"),
        ("1 7 x", "a broken line\n", "texts.txt:4: a line must have an id, a tab and a text"),
    ],
)
def test_what_does_not_join_is_named(pairs, line, documents, message):
    with pytest.raises(DataError, match=message):
        pairs(f"1 7 x\n0 007 d9\n{line}\n", documents=tsv(DOCUMENTS) + documents, vocab_size=10)


@settings(max_examples=10)
@given(st.lists(st.text("abAB É,.'-\"\t\x0b", max_size=30), min_size=2, max_size=8))
def test_words_are_those_of_keras(pairs, texts):
    listed = tsv({f"t{i}": f"Hi {text}" for i, text in enumerate(texts)})
    result = pairs("".join(f"1 t0 t{i}\n" for i in range(len(texts))), listed, listed, tokenizer="words", min_count=2)
    assert result.data.vocabulary("query") == result.data.vocabulary("document")
    layer = keras.layers.TextVectorization(vocabulary=result.data.vocabulary("query"), ragged=True)
    assert result.columns["document"] == layer([f"Hi {text}" for text in texts]).to_list()


def test_text_can_stay_text(pairs):
    result = pairs("q d\n" * 2 + "a b\n", 'a\t"Who?\n', "b\tCafé\tau lait\n", tokenizer="none")
    assert result.columns == {
        "query": ['"Who?'],
        "document": ["Café\tau lait"],
        "query_id": ["a"],
        "document_id": ["b"],
    }


@pytest.mark.parametrize("corpus", ["corpus.txt", "corpus_preprocessed.txt"])
def test_matchzoo_converts_from_both_corpora(build, samples, corpus):
    folder = samples.parent / "pairs/matchzoo"
    texts = {name: tokens for name, *tokens in map(str.split, (folder / corpus).read_text().splitlines())}
    result = build(
        Pairs(f"{folder}/relation_*.txt", queries=folder / corpus, documents=folder / corpus), split="train=0.6,val=0.4"
    )
    train, val = (result.data.read(split).to_pylist() for split in ("train", "val"))
    rows = [row for split in result.data.splits for row in result.data.read(split).to_pylist()]
    lines = [line.split() for path in folder.glob("relation_*") for line in path.read_text().splitlines()]
    assert sorted([str(row["label"]), row["query_id"], row["document_id"]] for row in rows) == sorted(lines)
    assert not {row["query_id"] for row in train} & {row["query_id"] for row in val}
    if corpus == "corpus.txt":
        words = result.data.vocabulary("document")
        assert all([words[i] for i in row["document"]] == texts[row["document_id"]] for row in train)
    else:
        assert all(row["document"] == [*map(int, texts[row["document_id"]][1:])] for row in train + val)


def test_an_id_may_begin_like_a_comment(pairs):
    result = pairs("7\tx\t1\n#cats\tx\t0\n#query\tdoc\tgrade\n", tsv(QUERIES | {"#cats": "1"}))
    assert (result.columns["query_id"], result.summary.skipped) == (["7", "#cats"], 1)


def test_only_a_whole_header_is_skipped(pairs):
    result = pairs("query\tdoc\n7\tdoc\n\ufeffquery\tdoc\n7\tx\n", documents="doc\t1\nx\t2\n")
    assert (result.columns["document_id"], result.summary.skipped) == (["doc", "x"], 1)


def test_a_header_in_windows_1252_is_no_relation(pairs):
    assert pairs("qid,did,label,Größe\n7,x,1,2\n".encode("cp1252"), encoding="r.txt=cp1252").columns["label"] == [1]


def test_a_word_among_ids_points_to_the_tokenizer(pairs):
    with pytest.raises(DataError, match="use --tokenizer words"):
        pairs("7 x\n", documents="x\tword\n", tokenizer="ids")


def written_by_csv(texts, quoting=csv.QUOTE_MINIMAL):
    csv.writer(file := io.StringIO(), delimiter="\t", quoting=quoting).writerows(
        (f"d{i}", text) for i, text in enumerate(texts)
    )
    return file.getvalue()


def documents_of(pairs, count, documents, **options):
    relations = "".join(f"q 0 d{i} 1\n" for i in range(count))
    return pairs(relations, "q\thello\n", documents, name="t.tsv", tokenizer="none", **options)


@settings(max_examples=15)
@given(st.lists(st.text('ab "\n\t', max_size=8), max_size=5), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_quoted_texts_with_line_ends_arrive_whole(pairs, texts, quoting):
    texts = [*texts, "one\ntwo\n\nthree\nfour"]
    assert documents_of(pairs, len(texts), written_by_csv(texts, quoting)).columns["document"] == texts


def test_the_first_quoted_text_can_come_late(pairs):
    texts = ["plain"] * 40_000 + ['say "hi"', "one\ntwo"]
    assert documents_of(pairs, len(texts), written_by_csv(texts)).columns["document"] == texts


def test_quotes_that_only_a_csv_writer_would_write_are_removed(pairs):
    documents = written_by_csv(['a 12" pipe', "plain"])
    for quotes, first in ((None, 'a 12" pipe'), (False, '"a 12"" pipe"'), (True, 'a 12" pipe')):
        assert documents_of(pairs, 2, documents, quotes=quotes).columns["document"] == [first, "plain"]


@pytest.mark.parametrize("texts", [['"Hello"', "plain"], ['"a ""b"""', 'a 12" pipe']])
def test_quotes_that_a_csv_writer_would_not_write_are_kept(pairs, texts):
    assert documents_of(pairs, 2, "d0\t{}\nd1\t{}\n".format(*texts)).columns["document"] == texts


def test_quotes_around_every_text_need_a_decision(pairs):
    documents = 'd0\t"Yes"\r\nd1\t"No"\r\n'
    with pytest.raises(DataError, match=r"every text is in quotes.* --allow quoted-texts"):
        documents_of(pairs, 2, documents)
    assert documents_of(pairs, 2, documents, quotes=True).columns["document"] == ["Yes", "No"]
    assert documents_of(pairs, 2, documents, quotes=False).columns["document"] == ['"Yes"', '"No"']


@pytest.mark.parametrize(
    ("relations", "count"),
    [
        ("q 0 d 1\nq 0 e 0\n", 2),
        ("q\td\t1\nr\te\t0\n", 2),
        ("1 q d\n", 1),
        ("q,d\nq,e\n", 2),
        ("q,d\nr,e\n", 1),  # the same as the headers of the texts
        ("q,d,label\nr,e,1\n", 1),
        ("qid,did\nq,d\n", 1),
    ],
)
def test_ids_that_are_also_names_of_columns(pairs, relations, count):
    result = pairs(relations, queries="q\tone\nr\ttwo\n", documents="d\tthree\ne\tfour\n")
    assert len(result.columns["query"]) == count


def test_a_column_of_splits_is_not_ignored(pairs):
    assert joined(pairs("qid,did,label,note\n7,x,1,a\n7,d9,0,b\n")) == [("7", "x", 1), ("7", "d9", 0)]
    with pytest.raises(DataError, match=r'"split" gives splits.* --allow mixed-splits'):
        pairs("qid,did,label,split\n7,x,1,train\n007,d9,0,test\n")


def test_quotes_that_do_not_pair_up_are_plain_characters(pairs):
    documents = 'd0\t"Yes," she said\nd1\t"No"\n'
    result = documents_of(pairs, 2, documents)
    assert (result.columns["document"], "quotes" in result.notes) == (['"Yes," she said', '"No"'], False)
    with pytest.raises(DataError, match=r"t\.tsv:1: .*quotes pair up"):
        documents_of(pairs, 2, documents, quotes=True)


@pytest.mark.parametrize("line", ["{0}\t0 {1}\t{2}\n", "{0}\t0\t{1} {2}\n", "{0}\t\t0\t{1}\t{2}\t\n", "{2} {0}\t{1}\n"])
def test_tabs_and_spaces_can_be_mixed(pairs, line):
    assert joined(pairs("".join(line.format(*pair) for pair in WANTED))) == WANTED


def test_a_few_qrels_with_spaces_among_those_with_tabs(pairs):
    assert joined(pairs("7\t0\tx\t1\n" * 50 + "007 0  7\t2\n")) == [("7", "x", 1)] * 50 + [("007", "7", 2)]


def test_an_id_between_tabs_may_contain_a_space(pairs):
    assert pairs("7\tdoc 1\t1\n7\tdoc 2\t0\n", documents="doc 1\t1\ndoc 2\t2\n").columns["document"] == [[1], [2]]


def test_a_file_of_ids_without_texts_stops_the_run(pairs):
    with pytest.raises(DataError, match=r"an id and no text.* --allow empty-texts"):
        pairs("7 x 1\n", documents="x\ny\n")
