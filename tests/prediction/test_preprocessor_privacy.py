"""A saved preprocessor holds no more of a dataset than its features need, and is never a way to run code."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import write_files
from shardsmith import Preprocessor, UsageError, reader

USERS = 12
OPTIONS = {
    "label": "y",
    "hash": {"user": 50, "email": 100, "tags": 7},
    "vocab": "job,city",
    "cross": ["phone,x=11", "job,user=13"],
    "exclude": "region",
}
FEATURES = ["user", "x", "email", "phone", "job", "city", "tags", "salary", "size", "phone_x_x", "job_x_user", "note"]
ROWS = [{"user": f"secret-user{i}", "x": i} for i in (*range(USERS - 2), 99)]


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """The last two users have no row, so that their jobs are in no vocabulary. The last row has no user."""
    folder = tmp_path_factory.mktemp("joined")
    users = {name: [f"secret-{name}{i}" for i in range(USERS)] for name in ("user", "email", "phone", "job")}
    users["email"][1], users["phone"][2], users["job"][3] = None, "", None
    users |= {"city": [f"secret-city{i % 2}" for i in range(USERS)], "salary": [7_654_321 + i for i in range(USERS)]}
    users["tags"] = [[f"secret-tags{k}" for k in range(i % 3)] for i in range(USERS)]
    cities = {"city": ["secret-city0", "secret-city1"], "region": ["secret-region"] * 2, "size": [5, 6]}
    tables = {"users": users, "cities": cities, "regions": {"region": ["secret-region"], "note": ["secret-note"]}}
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    write_files(folder, {"log.csv": "user,x,y\n" + "".join(f"{row['user']},{row['x']},0\n" for row in ROWS)})
    join = {folder / f"{name}.parquet": next(iter(columns)) for name, columns in tables.items()}
    return shardsmith.convert(
        shardsmith.Table(folder / "log.csv", join=join, **OPTIONS), folder / "out", workers=1
    ).path


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return "".join(str(pq.read_table(f).to_pylist()) if f.suffix == ".parquet" else f.read_text() for f in files)


def saved(path, folder, features):
    loader = reader.Loader(path, features=features, fill=-1, training=False)
    Preprocessor(loader).save(folder)
    return loader, Preprocessor.load(folder)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(FEATURES), min_size=1, max_size=4, unique=True))
def test_it_gives_the_loaders_arrays_and_holds_only_what_they_need(joined, tmp_path_factory, features):
    folder = tmp_path_factory.mktemp("saved")
    [(expected, _)], prepare = saved(joined, folder, features)
    np.testing.assert_equal(prepare(ROWS), expected)
    np.testing.assert_equal(prepare(joined.parent / "log.csv"), expected)
    text = contents(folder)
    in_clear = {name for name in (*FEATURES, "region") if f"secret-{name}" in text}
    assert in_clear == {"phone", "job", "city", "note"} & {*features}  # plain texts, and the words of vocabularies
    assert "secret-job11" not in text
    assert ("7654321" in text) == ("salary" in features)


def test_a_hashed_column_is_saved_as_its_buckets_and_a_row_may_bring_its_own(joined, tmp_path):
    import keras

    _, prepare = saved(joined, tmp_path, ["email"])
    [file] = tmp_path.glob("inputs/*")
    assert pq.read_table(file).column_names == ["user", "email"]
    assert max(int(text[1:], 16) for text in pq.read_table(file)["email"].drop_null().to_pylist()) < 100
    rows = [{"user": "secret-user11", "email": None}, {"user": "secret-user0", "email": "ann@example.org"}]
    expected = keras.layers.Hashing(100)(["secret-email11", "ann@example.org"])
    assert prepare(rows)["email"].tolist() == expected.numpy().tolist()


def test_saving_over_a_preprocessor_removes_the_files_that_only_it_needed(joined, tmp_path):
    write_files(tmp_path, {"inputs/mine.txt": "stays"})
    saved(joined, tmp_path, FEATURES)
    saved(joined, tmp_path, ["x"])
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["mine.txt", "preprocessor.json"]


def test_a_function_may_use_every_side_column_but_needs_no_key(tmp_path):
    write_files(tmp_path, {"log.csv": "user,y\nsecret,0\n", "users.csv": "user,name\nsecret,ann\n"})
    code = {"function": lambda batch: batch, "function_version": "1"}
    source = shardsmith.Table(tmp_path / "log.csv", label="y", join={tmp_path / "users.csv": "user"}, **code)
    loader = reader.Loader(shardsmith.convert(source, tmp_path / "out", workers=1).path)
    Preprocessor(loader).save(tmp_path / "saved")
    assert "secret" not in contents(tmp_path / "saved")
    assert Preprocessor.load(tmp_path / "saved", **code)({"user": "secret"})["name"].tolist() == ["ann"]


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize("kind", ["table", "files"])
def test_nothing_that_it_names_is_imported(convert, tmp_path, monkeypatch, kind, version):
    monkeypatch.chdir(write_files(tmp_path, {"hook.py": "open('ran', 'w').close()\ndef f(x): return x\n"}))
    Preprocessor(reader.Loader(convert("x\n1\n").path)).save("saved")
    fields = json.loads((tmp_path / "saved/preprocessor.json").read_text())
    del fields["checksum"]
    names = ("function", "function_version") if kind == "table" else ("read", "version")
    fields["source"] = {"kind": kind, names[0]: "hook:f"} | ({names[1]: version} if version else {})
    fields["checksum"] = xxhash.xxh3_128_hexdigest(json.dumps(fields).encode())
    (tmp_path / "saved/preprocessor.json").write_text(json.dumps(fields))
    if kind == "table" and not version:
        assert Preprocessor.load("saved")({"x": 2})["x"].tolist() == [2]
    else:
        with pytest.raises(UsageError):
            Preprocessor.load("saved")
    assert not (tmp_path / "ran").exists()
    assert "hook" not in sys.modules
