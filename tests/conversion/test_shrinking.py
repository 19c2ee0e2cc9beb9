"""An input that has lost most of its records stops the run, and `--on-missing keep` stores each record once."""

import gzip
import io
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardsmith
from helpers import write_files
from shardsmith import Arrays, DataError, Files, Pairs, Sparse, Table, reader


def csv(numbers):
    return "n,y\n" + "".join(f"{n},{n % 2}\n" for n in numbers)


def jsonl(numbers):
    return "".join(json.dumps({"n": n}) + "\n" for n in numbers)


def parquet(numbers):
    pq.write_table(pa.table({"n": pa.array(numbers, pa.int64())}), data := io.BytesIO())
    return data.getvalue()


def npz(numbers):
    np.savez(data := io.BytesIO(), n=np.array(numbers), x=np.ones((len(numbers), 2), np.float32))
    return data.getvalue()


def read_numbers(path):
    with open(path) as file:
        return [{"n": int(line)} for line in file]


def pairs(raw):
    texts = write_files(raw.parent, {"texts.tsv": "a\tred\nb\tblue\n"}) / "texts.tsv"
    return Pairs(raw, queries=texts, documents=texts)


# The file's name, its contents for some numbers, the source, and the feature that holds the numbers.
FORMATS = {
    "csv": ("a.csv", csv, Table, "n"),
    "gzip": ("a.csv.gz", lambda numbers: gzip.compress(csv(numbers).encode()), Table, "n"),
    "jsonl": ("a.jsonl", jsonl, Table, "n"),
    "parquet": ("a.parquet", parquet, Table, "n"),
    "npz": ("a.npz", npz, Arrays, "n"),
    "libsvm": ("a.svm", lambda numbers: "".join(f"{n} 1:1\n" for n in numbers), Sparse, "label"),
    "relations": ("a.txt", lambda numbers: "".join(f"a 0 b {n}\n" for n in numbers), pairs, "label"),
    "files": (
        "a.txt",
        lambda numbers: "".join(f"{n}\n" for n in numbers),
        lambda raw: Files(raw, read=read_numbers, version="1"),
        "n",
    ),
}
IN_MEMORY = {
    "pandas": lambda numbers: pd.DataFrame({"n": np.array(numbers, np.int64)}),
    "dicts": lambda numbers: [{"n": n} for n in numbers],
}


class Nights:
    """Converts one input that holds other numbers each night, and returns the numbers that are stored."""

    numbers = None

    def __init__(self, folder, form="csv", **options):
        self.raw, self.out, self.form, self.options = folder / "raw", folder / "out", form, options

    def __call__(self, numbers, **options):
        if self.form in IN_MEMORY:
            source, feature = Table(IN_MEMORY[self.form](list(numbers))), "n"
        else:
            name, contents, kind, feature = FORMATS[self.form]
            if numbers != self.numbers:
                write_files(self.raw, {name: contents(list(numbers))})
            source, self.numbers = kind(self.raw), numbers
        self.summary = shardsmith.convert(source, self.out, workers=1, **self.options, **options)
        data = reader.open(self.out)
        return [int(n) for split in data.splits for n in data.read(split)[feature].to_pylist()]


@pytest.mark.parametrize("form", [*FORMATS, *IN_MEMORY])
def test_losing_more_than_half_stops_until_it_is_allowed(tmp_path, form):
    night = Nights(tmp_path, form)
    night(range(100))
    assert night(range(50)) == list(range(50))
    with pytest.raises(DataError, match=r"had 50 records in version 2 .* now has 24.*keep.*--allow shrunk-input"):
        night(range(24))
    assert (night(range(24), allow=["shrunk-input"]), night.summary.tasks_run) == (list(range(24)), 0)
    assert night(range(25)) == list(range(25))
    assert night(range(2), on_missing="drop") == [0, 1]


@pytest.mark.parametrize("form", [*FORMATS, *IN_MEMORY])
def test_keep_follows_a_log_that_is_emptied_and_refilled(tmp_path, form):
    night = Nights(tmp_path, form, on_missing="keep")
    for start, stop in ((0, 100), (100, 103), (100, 120), (115, 122), (122, 300)):
        assert sorted(night(range(start, stop))) == list(range(stop))
    night(range(122, 300))
    assert not night.summary.published


@pytest.mark.parametrize("layout", ["rows", "packed"])
@pytest.mark.parametrize(
    "left",
    [range(300), range(8700, 9000), range(8700, 9900), range(0, 9000, 7), range(4000, 3000, -1)],
    ids=["head", "tail", "tail and more", "filtered", "sorted"],
)
def test_keep_stores_no_record_twice_however_the_file_is_cut_and_restored(tmp_path, left, layout):
    night = Nights(tmp_path, on_missing="keep", shard_size="70kB", split={"train": 0.7, "val": 0.3}, layout=layout)
    night(range(9000))
    every = sorted({*range(9000), *left})
    assert sorted(night(left)) == every
    shardsmith.compact(night.out)
    assert sorted(night([*left, 20_000])) == [*every, 20_000]
    assert sorted(night([*range(9000), 20_000])) == [*every, 20_000]
    assert shardsmith.verify(night.out).ok


def test_kept_records_come_first_and_need_the_option_on_every_night(tmp_path):
    night = Nights(tmp_path)
    night(range(100))
    assert night(range(90, 110), on_missing="keep") == list(range(110))
    assert night.summary.notes == (f'Kept the earlier records of "{night.raw}/a.csv" that are no longer there.',)
    with pytest.raises(DataError, match=r"a.csv \(version 1\) is in version 2 .*--on-missing keep"):
        night(range(90, 111))
    assert night(range(90, 111), on_missing="drop") == list(range(90, 111))


def test_a_correction_replaces_its_record_also_in_a_log(tmp_path):
    night = Nights(tmp_path, on_missing="keep")
    night(range(10))
    assert night([*range(9), 90]) == [*range(9), 90]
    night([20, 21, 22])
    assert night([20, 91, 22]) == [*range(9), 90, 20, 91, 22]


@pytest.mark.parametrize("others", [{}, {"b.jsonl": jsonl([1000])}], ids=["alone", "beside another"])
def test_an_emptied_file_is_kept_whatever_it_is_refilled_with(tmp_path, others):
    night, other = Nights(tmp_path, "jsonl"), [1000] if others else []
    write_files(night.raw, others)
    night(range(10))
    with pytest.raises(DataError, match=r"a.jsonl had records .* is now empty.*--allow shrunk-input"):
        night([])
    for numbers, stop in (([], 10), ([], 10), (range(10, 30), 30)):
        assert night(numbers, on_missing="keep") == [*range(stop), *other]


def test_an_emptied_file_can_be_allowed(tmp_path):
    night = Nights(tmp_path, "jsonl")
    write_files(night.raw, {"b.jsonl": jsonl([1000])})
    night(range(10))
    assert night([], allow=["shrunk-input"]) == night([]) == [1000]


def test_records_are_counted_and_not_bytes(tmp_path):
    def night(rows, width):
        text = "n,text\n" + "".join(f"{n},{'x' * width}\n" for n in range(rows))
        return shardsmith.convert(Table(write_files(tmp_path / "raw", {"a.csv": text})), tmp_path / "out", workers=1)

    night(100, 50)
    assert night(100, 1).published
    with pytest.raises(DataError, match="shrunk-input"):
        night(10, 500)


def test_each_split_in_memory_counts_as_an_input(tmp_path):
    def night(**sizes):
        sources = [Table(IN_MEMORY["pandas"](range(size)), split=split) for split, size in sizes.items()]
        return shardsmith.convert(sources, tmp_path / "out", workers=1)

    night(train=100, val=20)
    for sizes in ({"val": 5}, {}):
        with pytest.raises(DataError, match="the data in memory had 20 records"):
            night(train=100, **sizes)


def test_records_that_went_to_a_new_file_are_not_kept_too(tmp_path):
    night = Nights(tmp_path, on_missing="keep")
    night(range(100))
    write_files(night.raw, {"history.csv": csv(range(10, 90))})
    assert sorted(night(range(90, 100))) == list(range(100))


def test_rejects_and_words_that_gain_an_id_are_kept_once(tmp_path):
    def night(lines, **options):
        raw = write_files(tmp_path / "raw", {"a.csv": "n,word\n" + "".join(lines)})
        source = Table(raw, vocab="word")
        return shardsmith.convert(source, tmp_path / "out", max_bad=2, on_missing="keep", workers=1, **options)

    lines = [f"{n},w{n // 25}\n" if n not in (3, 97) else f"bad {n}\n" for n in range(100)]
    night(lines[:50])
    night(lines)
    summary = night(lines[90:], grow_vocab=True)
    assert (summary.records, summary.rejected) == ({"train": 98}, 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_log_keeps_every_record_once_through_random_nights(tmp_path, seed):
    choose, night = random.Random(seed), Nights(tmp_path, on_missing="keep", split={"train": 0.5, "val": 0.5})
    log, written = list(range(60)), 60
    for _ in range(8):
        assert sorted(night(log)) == list(range(written))
        few, added = len(log) // 5, choose.randrange(len(log) // 5 + 1)
        log = choose.choice([log, [], log[:few], log[len(log) - few :], choose.sample(log, few), list(range(written))])
        log, written = [*log, *range(written, written + added)], written + added
        if choose.random() < 0.3:
            shardsmith.compact(night.out)
