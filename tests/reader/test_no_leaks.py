"""No key is ever on both sides of a split or a fold, in random datasets and random compositions of selections.

Each record carries a number, and the test alone knows the key of each number. So the oracle shares nothing with the
hashes, ids and files by which Shardsmith keeps keys together.
"""

import collections
import itertools
import random
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest

import shardsmith
from helpers import write_files
from pictures import encoded
from shardsmith import UsageError, reader

SPLITS = {"train": 0.6, "val": 0.2, "test": 0.2}
KEYS = 60  # that each night draws from. Half of them are new.


def table(rng, raw, *, by):
    """A row is a function of its key, so rows with the same key are identical unless the key is `by`."""
    encoding = rng.choice([{}, {"vocab": "user"}, {"vocab": "user", "min_count": 3}, {"hash": {"user": 7}}])

    def write(night, keys):
        added = ",extra" if night == 2 else ""
        rows = [
            (f"u{key}", key, rng.randrange(1000) if by else key % 9, rng.randrange(3) if by else key % 3)
            for key in keys
        ]
        lines = [",".join(map(str, row)) + (f",{rng.random():.3f}" if added else "") for row in rows]
        write_files(raw, {f"{night}.csv": "\n".join([f"user,number,x,y{added}", *lines, ""])})

    options = {"add_columns": True, "split_by": "user" if by else None}
    return shardsmith.Table(raw, label="y", **encoding), options, write, "number", int


def libsvm(rng, raw):
    def write(night, keys):
        lines = (f"{rng.randrange(3)} qid:{key} {rng.randrange(1, 50)}:1\n" for key in keys)
        write_files(raw, {f"{night}.svm": "".join(lines)})

    return shardsmith.Sparse(raw, width=50), {}, write, "qid", int


def pairs(rng, raw):
    def write(night, keys):
        texts = "".join(f"{i}\tword{i % 11} word{i % 7}\n" for i in range(3 * KEYS))
        lines = (f"{rng.randrange(3)} {key} {rng.randrange(99)}\n" for key in keys)
        write_files(raw, {f"{night}.txt": "".join(lines), "texts.tsv": texts})

    source = shardsmith.Pairs(raw / "*.txt", queries=raw / "texts.tsv", documents=raw / "texts.tsv")
    return source, {}, write, "query_id", int


def samples(rng, raw, kind, name, contents):
    """Copies of a sample have other names, and often other classes."""

    def write(night, keys):
        names = (f"c{rng.randrange(3)}/" + name.format(key=key, copy=f"{night}{i:03}") for i, key in enumerate(keys))
        write_files(raw, dict(zip(names, map(contents, keys), strict=True)))

    return kind(raw), {}, write, "source", lambda source: int(source.split("-")[1])


def read_number(path):
    return {"x": int(Path(path).read_text()), "y": Path(path).parent.name}


def pixels(key, form):
    return encoded(np.random.default_rng(key).integers(0, 256, (8, 8, 3)), form)


def ucf(rng, raw):
    def write(night, keys):
        names = (f"c{key % 3}/v_c{key % 3}_g{key}_c{night}{i}/1.jpg" for i, key in enumerate(keys))
        write_files(raw, {name: pixels(rng.randrange(10**6), "JPEG") for name in names})

    return shardsmith.Frames(raw), {"layout": "rows"}, write, "group", lambda group: int(group.partition("_g")[2])


KINDS = {
    "table by row": lambda rng, raw: table(rng, raw, by=False),
    "table by user": lambda rng, raw: table(rng, raw, by=True),
    "libsvm": libsvm,
    "pairs": pairs,
    "ids": lambda rng, raw: samples(
        rng,
        raw,
        lambda raw: shardsmith.Tokens(raw, vocab_size=999),
        "s-{key}-{copy}.txt",
        lambda key: rng.choice(" ,\n").join([str(key), "7"]),
    ),
    "words": lambda rng, raw: samples(
        rng, raw, shardsmith.Tokens, "s-{key}-{copy}.txt", lambda key: f"the w{key}" + rng.choice(["", "\r\n"])
    ),
    "images": lambda rng, raw: samples(
        rng, raw, shardsmith.Images, "s-{key}-{copy}.png", lambda key: pixels(key, "PNG")
    ),
    "files": lambda rng, raw: samples(
        rng, raw, lambda raw: shardsmith.Files(raw, read=read_number, version="1", label="y"), "s-{key}-{copy}", str
    ),
    "ucf": ucf,
}


def refine(rng, rows, label, column):
    """Returns a random refinement of a selection, which may be refused."""
    some = pc.field(label) != rng.randrange(3)  # a number, or the id of a class
    steps = [
        lambda: rows.where(some),
        lambda: rows.sample(0.8, seed=rng.randrange(3)),
        lambda: rows.distinct([column, label]),
        lambda: rows.balance(),
        lambda: rows.groups(rng.choice([column, column, label]), size=1000),
        lambda: reader.mix([rows.where(some), rows.where(~some)], [1, 2]),
        lambda: reader.mix([rows, rows.sample(0.5)]),
    ]
    return rng.choice(steps)()


def stored_rows(selection, column):
    """Returns a column of all rows that any epoch can draw."""
    return [
        value
        for source, rows in selection._row_sets()
        for value in source.read(rows, source.features(column, "column"))[column].to_pylist()
    ]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_no_key_is_on_both_sides_of_a_split_or_a_fold(tmp_path, kind, seed):
    rng, raw, out = random.Random(f"{kind} {seed}"), tmp_path / "raw", tmp_path / "out"
    source, options, write, column, key_of = KINDS[kind](rng, raw)
    options = {
        "layout": ["rows", "packed"][seed % 2],
        "split": SPLITS,
        "seed": rng.randrange(9),
        "workers": 1,
    } | options

    def keys_in(selection):
        return set(map(key_of, stored_rows(selection, column)))

    split_of, fold_of, checked = {}, {}, collections.Counter()
    for night in range(3):
        write(night, [rng.randrange(KEYS) + night * KEYS // 2 for _ in range(2 * KEYS)])
        if night == 2:  # the records of the first night are copied from their shards from now on
            for path in raw.glob("0.*") if column != "source" else raw.glob("*/s-*-0*"):
                path.unlink()
        shardsmith.convert(source, out, on_missing="keep", grow_vocab=night == 1 and rng.random() < 0.5, **options)
        if rng.random() < 0.3:
            shardsmith.compact(out, workers=1)
        data = reader.open(out)
        for split in data.splits:
            assert all(split_of.setdefault(key, split) == split for key in keys_in(data.select(split)))
        for place, (_, val) in enumerate(data.select(*SPLITS).folds(3)):
            assert all(fold_of.setdefault(key, place) == place for key in keys_in(val))
    label = next(name for name, feature in data.features.items() if feature.role == "label")
    for _ in range(12):
        parts = [data.select(*rng.sample(list(SPLITS), rng.randint(2, 3))) for _ in range(2)]
        rows = rng.choice([parts[0], reader.mix(parts)])
        try:
            for depth in range(2):
                for _ in range(rng.randrange(3)):
                    rows = refine(rng, rows, label, column)
                folds = rows.folds(rng.randint(2, 3), stratify=rng.random() < 0.5, seed=rng.randrange(2))
                everything, held_out = keys_in(rows), [keys_in(val) for _, val in folds]
                assert set.union(*held_out) == everything
                assert all(first.isdisjoint(second) for first, second in itertools.combinations(held_out, 2))
                assert [keys_in(train) for train, _ in folds] == [everything - own for own in held_out]
                checked[depth] += 1
                rows = rng.choice(folds)[0]
        except UsageError:  # such as groups after balance, or too few groups
            continue
    assert min(checked[0], checked[1]) >= 2
