"""The traps of well-known tables and of pyarrow's reader, each far down a file that several tasks share."""

import pytest

from shardsmith import DataError, Table

ROWS = 60_000


@pytest.fixture
def late(convert):
    """Converts many usual rows and then some others, and returns the result with the values of those."""

    def run(top, usual, others, encoding="utf-8", **options):
        result = convert(
            (top + usual * ROWS + others).encode(encoding), shard_size="700kB", encoding=encoding, **options
        )
        assert result.summary.tasks_run > 2
        return result, result.data.read().slice(ROWS).to_pydict()

    return run


def test_criteo(late, build, tmp_path):
    _, tail = late(
        "",
        "0\t5\t\t68fd1e64\t12345678\n",
        "1\t260.0\t3\t06174070\t622305e6\n1\t\t\t\t0x1F\n",
        header=False,
        types="c4=text",
        label="c0",
    )
    assert tail == {
        "c0": [1, 1],
        "c1": [260, None],
        "c2": [3, None],
        "c3": ["06174070", None],
        "c4": ["622305e6", "0x1F"],
    }
    (tmp_path / "train.txt").write_text("1\t5\tab\n")
    (tmp_path / "test.txt").write_text("6\tcd\n")
    source = Table({split: tmp_path / f"{split}.txt" for split in ("train", "test")}, columns="y,n,id", label="y")
    assert build(source).data.read("test").to_pydict() == {"y": [None], "n": [6], "id": ["cd"]}


@pytest.mark.parametrize("cell", ["06174070", "68e10123", "0x1F", "12345678901234567890123"])
def test_an_id_that_looks_like_a_number_is_never_stored_as_one(late, cell):
    result, tail = late("a,b\n", "1,68123456\n", f"1,{cell}\n", max_bad=1)
    assert (tail["b"], result.rejects) in (([cell], []), ([], [(ROWS + 2, "b", cell)]))


def test_hashed_ids_keep_their_text(late):
    assert late("a,b\n", "1,123\n", "1,0123\n1,123\n", hash={"b": 2**26})[1]["b"] == [33240711, 65717067]


def test_avazu(late):
    assert late("id,click\n", "1000009418151094273,0\n", "10000169349117863715,1\n")[1]["id"] == [10000169349117863715]


def test_census(late):
    options = {"columns": "age,work,income", "label": "income", "label_map": {">50K.": ">50K"}, "null": "?"}
    result, tail = late("|1x3 Cross validator\n", "39, State-gov, >50K\n", "?, ?, >50K.\n\n", **options)
    assert (tail, result.data.vocabulary("income")) == ({"age": [None], "work": [None], "income": [0]}, [">50K"])


def test_movielens(late):
    others = "2::Misérables, Les (1995)::Drama|Musical\n"
    _, tail = late(
        "", "1::Toy Story (1995)::Comedy\n", others, "latin-1", columns="id,title,genres", multi={"genres": "|"}
    )
    assert tail == {"id": [2], "title": ["Misérables, Les (1995)"], "genres": [["Drama", "Musical"]]}


def test_wine_and_namibia(late):
    assert late('"sulfur";"country"\n', "11;FR\n", "40.5;NA\nNA;\n")[1] == {
        "sulfur": [40.5, None],
        "country": ["NA", None],
    }


def test_a_blank_line_in_one_column(late):
    assert late("the only column\n", "17\n", "\n18\n")[1] == {"the only column": [None, 18]}


def test_quoted_line_ends_at_every_cut(late):
    result, _ = late("a,b\n", '1,"2,x\n3,y"\n', "")
    assert result.columns["b"] == ["2,x\n3,y"] * ROWS


def test_an_unclosed_or_leading_quote_swallows_nothing(late):
    result, tail = late("a,b\n", "1,x\n", '2,"open\n3,y\n', max_bad=1)
    assert (tail["a"], [line for line, _, _ in result.rejects]) == ([3], [ROWS + 2])
    assert late("a\tb\n", "1\tx\n", '2\t"5 inch\n3\ty\n')[1]["b"] == ['"5 inch', "y"]


def test_a_row_larger_than_a_block(late):
    assert late("a,,a\n", "1,2,x\n", f"1,2,{'y' * 9_000_000}\n")[1] == {
        "a": [1],
        "unnamed_1": [2],
        "a_2": ["y" * 9_000_000],
    }


def test_a_reject_has_its_line_and_not_its_record_number(late):
    with pytest.raises(DataError, match=f'in.csv:{2 * ROWS + 2}: column "a" expects a whole number'):
        late("a,b\n", '1,"x\ny"\n', "z,x\n")
