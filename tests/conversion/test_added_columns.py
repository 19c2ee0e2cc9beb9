"""`--add-columns`: a later file brings a new column, and the shards of the earlier files stay as they are."""

import json

import numpy as np
import polars as pl
import pyarrow.compute as pc
import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table, UsageError, reader

LAYOUTS = pytest.mark.parametrize("layout", ["rows", "packed"])
OLD = pl.DataFrame({"id": range(3000), "word": [f"w{i % 7}" for i in range(3000)], "y": [0, 1] * 1500})
NEW = pl.DataFrame(
    {
        "price": [1.5, None, 2.25],
        "id": [3000, 3001, 3002],
        "word": ["w1", "w2", "w3"],
        "y": [1, 0, 1],
        "tags": [[1, 2], [], None],
        "city": ["Oslo", "Rome", None],
        "wide": [1e300, 2.0, None],
        "n": [-5, 7, None],
    }
)
BOTH = pl.concat([OLD, NEW], how="diagonal")


def _convert(folder, *, source=None, **options):
    return shardsmith.convert(Table(folder / "logs", **{"label": "y"} | (source or {})), folder / "out", **options)


def _manifest(folder):
    return json.loads((folder / "out/manifest.json").read_text())


def _grown(folder, **options):
    """Returns the dataset before and after the night that brings the new columns, and the summary of that night."""
    write_files(folder, {"logs/day1.csv": OLD.write_csv()})
    before = reader.open(_convert(folder, **options).path)
    NEW.write_parquet(folder / "logs/day2.parquet")
    summary = _convert(folder, add_columns=True, **options)
    return before, reader.open(summary.path), summary


@LAYOUTS
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_old_shards_stay_and_their_rows_have_the_new_columns_as_missing(tmp_path, layout, compression):
    before, data, summary = _grown(tmp_path, layout=layout, compression=compression, shard_size=70_000)
    assert data.files()[:-1] == before.files()
    assert summary.tasks_run == 1
    assert 'Added the columns "price", "tags"' in "\n".join(summary.notes)
    assert data.read().to_pydict() == BOTH.to_dict(as_series=False)
    for names in (["price"], ["id", "tags"], ["city", "wide"]):
        assert data.read(features=names).to_pydict() == BOTH[names].to_dict(as_series=False)
    assert data.record(5) == BOTH.row(5, named=True)
    assert {key: data.statistics("price")[key] for key in ("present", "missing", "mean")} == {
        "present": 2,
        "missing": 3001,
        "mean": 1.875,
    }
    rows = data.select()
    assert len(rows.where(pc.field("price").is_null())) == 3001
    assert rows.where(pc.field("n") < 0).read(features=["id"])["id"].to_pylist() == [3000]
    assert rows.where(pc.field("city") == "Rome").read(features=["id"])["id"].to_pylist() == [3001]
    batches = [x for x, _ in reader.Loader(data.select(), batch_size=500, features=["id", "n", "tags"], fill=0)]
    ids, n = (np.concatenate([batch[name] for batch in batches]) for name in ("id", "n"))
    assert dict(zip(ids.tolist(), n.tolist(), strict=True)) == {
        i: n for i, n in BOTH["id", "n"].fill_null(0).rows() if i in ids
    }
    assert _convert(tmp_path, compression=compression, shard_size=70_000).tasks_run == 0


@LAYOUTS
def test_tensorflow_parses_old_and_new_shards_together(tmp_path, layout):
    import tensorflow as tf

    _, data, _ = _grown(tmp_path, layout=layout)
    [(found, _)] = tf.data.TFRecordDataset(data.files()).batch(5000).map(lambda each: data.parse(each, fill=0))
    assert found["price"].numpy().tolist() == BOTH["price"].fill_null(0).to_list()
    assert found["wide"].numpy().tolist() == BOTH["wide"].fill_null(0).to_list()
    assert found["city"].numpy().tolist() == [city.encode() for city in BOTH["city"].fill_null("")]
    assert found["tags"].numpy().tolist() == [[0, 0]] * 3000 + [[1, 2], [0, 0], [0, 0]]


@LAYOUTS
def test_repair_export_and_compaction_know_of_the_absent_columns(tmp_path, layout):
    import tensorflow as tf

    before, data, _ = _grown(tmp_path, layout=layout)
    shard = tmp_path / before.files()[0]
    content = shard.read_bytes()
    shard.unlink()
    shardsmith.verify(tmp_path / "out", repair=True)
    assert shard.read_bytes() == content

    shardsmith.export(tmp_path / "out", tmp_path / "plain", "dali")
    records = [r.numpy() for r in tf.data.TFRecordDataset(sorted(map(str, (tmp_path / "plain").rglob("*.tfrecord*"))))]
    prices = [list(tf.train.Example.FromString(each).features.feature["price"].float_list.value) for each in records]
    assert prices == [[] if price is None else [price] for price in BOTH["price"]]

    shardsmith.compact(tmp_path / "out", layout="packed" if layout == "rows" else "rows")
    compacted = reader.open(tmp_path / "out")
    assert compacted.read().equals(data.read())
    assert compacted.statistics("price") == data.statistics("price")
    assert len(compacted.files()) == 1
    assert _convert(tmp_path).tasks_run == 0


def test_without_the_flag_the_error_names_the_column_and_the_flag(tmp_path):
    write_files(tmp_path, {"logs/1.csv": "a,y\n1,0\n"})
    first = _convert(tmp_path)
    assert _convert(tmp_path, add_columns=True).version == first.version
    write_files(tmp_path, {"logs/2.csv": "a,b,y\n2,3,1\n"})
    with pytest.raises(DataError, match=r'2\.csv: .* has "b".*--add-columns'):
        _convert(tmp_path)
    assert reader.open(_convert(tmp_path, rebuild=True).path).read()["b"].to_pylist() == [None, 3]
    write_files(tmp_path, {"logs/3.csv": "a,b,y\n4,5,1\n"})
    assert reader.open(_convert(tmp_path).path).read()["b"].to_pylist() == [None, 3, 5]


@pytest.mark.parametrize("later", ["y\n1\n", "renamed,y\n2,1\n"])
def test_a_later_file_may_not_lose_a_column(tmp_path, later):
    write_files(tmp_path, {"logs/1.csv": "a,y\n1,0\n"})
    _convert(tmp_path, add_columns=True)
    write_files(tmp_path, {"logs/2.csv": later})
    with pytest.raises(DataError, match='lacks "a"'):
        _convert(tmp_path, add_columns=True)


@LAYOUTS
def test_columns_arrive_in_a_first_conversion_and_on_several_nights(tmp_path, layout):
    frames = [pl.DataFrame({"a": [day], "y": [day % 2]} | ({"b": [day]} if day == 17 else {})) for day in range(40)]
    write_files(tmp_path, {f"logs/{day}.csv": frame.write_csv() for day, frame in enumerate(frames)})
    files = reader.open(_convert(tmp_path, add_columns=True, layout=layout).path).files()
    for day, name in ((40, "c"), (41, "d")):
        frames.append(pl.DataFrame({"a": [day], name: [0.5], "y": [0]}))
        frames[-1].write_ndjson(tmp_path / f"logs/{day}.jsonl")
        assert len(_convert(tmp_path, add_columns=True, dry_run=True).would_run) == 1
        data = reader.open(_convert(tmp_path, add_columns=True).path)
        assert data.files()[:-1] == files
        files = data.files()
    assert data.read().to_pydict() == pl.concat(frames, how="diagonal").to_dict(as_series=False)


def test_rows_keep_their_splits_and_checks_see_only_the_new_rows(tmp_path):
    write_files(tmp_path, {"logs/1.csv": OLD.write_csv()})
    options = {"split": "train=0.5,val=0.5", "add_columns": True, "checks": {"max_missing_rate": 0}}
    _convert(tmp_path, **options)
    write_files(tmp_path, {"logs/2.csv": "id,word,y,b\n1,x,1,5\n"})
    grown = reader.open(_convert(tmp_path, **options).path)
    rebuilt = reader.open(_convert(tmp_path, rebuild=True, split=options["split"]).path)
    for split in ("train", "val"):
        assert grown.read(split).equals(rebuilt.read(split))
        assert grown.statistics("b", split) == rebuilt.statistics("b", split)


@LAYOUTS
def test_the_records_of_a_file_that_is_gone_are_kept(tmp_path, layout):
    write_files(tmp_path, {"logs/1.csv": "a,y\n1,0\n", "logs/2.csv": "a,y\n2,0\n"})
    _convert(tmp_path, layout=layout)
    (tmp_path / "logs/1.csv").unlink()
    write_files(tmp_path, {"logs/2.csv": "a,y\n2,0\n3,1\n", "logs/3.csv": "a,b,y\n4,0.5,1\n"})
    data = reader.open(_convert(tmp_path, add_columns=True, on_missing="keep").path)
    assert data.read().to_pydict() == {"a": [1, 2, 3, 4], "y": [0, 0, 1, 1], "b": [None, None, None, 0.5]}


def test_rows_that_were_rejected_for_the_column_come_back(tmp_path):
    write_files(tmp_path, {"logs/1.jsonl": '{"a": 1, "y": 0}\n'})
    _convert(tmp_path)
    write_files(tmp_path, {"logs/2.jsonl": '{"a": 2, "y": 0}\n{"a": 3, "b": 4, "y": 1}\n'})
    assert _convert(tmp_path, max_bad=1).rejected == 1
    summary = _convert(tmp_path, max_bad=1, add_columns=True)
    assert (summary.rejected, summary.tasks_run) == (0, 1)
    assert reader.open(summary.path).read()["b"].to_pylist() == [None, None, 4]


def test_options_may_name_the_new_column_but_no_old_one(tmp_path):
    write_files(tmp_path, {"logs/1.csv": "a,y\n1,0\n"})
    before = reader.open(_convert(tmp_path, layout="packed").path)
    write_files(tmp_path, {"logs/2.csv": "a,zip,site,y\n2,1234,x,1\n"})
    with pytest.raises(UsageError, match="other options"):
        _convert(tmp_path, add_columns=True, source={"types": {"a": "text"}})
    source = {"types": {"zip": "text"}, "vocab": ["site"]}
    data = reader.open(_convert(tmp_path, add_columns=True, source=source).path)
    assert data.files()[:1] == before.files()
    assert data.read().to_pydict() == {"a": [1, 2], "y": [0, 1], "zip": [None, "1234"], "site": [None, 2]}
    assert _convert(tmp_path, source=source, grow_vocab=True).tasks_run == 0


def _read(path):
    return {"a": 1} | ({"b": "x"} if path.endswith("2.txt") else {})


@LAYOUTS
def test_a_function_that_reads_files_may_bring_a_column(tmp_path, layout):
    source = shardsmith.Files(write_files(tmp_path / "in", {"1.txt": "1"}), read=_read, version="1")
    before = reader.open(shardsmith.convert(source, tmp_path / "out", layout=layout).path)
    write_files(tmp_path / "in", {"2.txt": "2"})
    data = reader.open(shardsmith.convert(source, tmp_path / "out", add_columns=True).path)
    assert data.files()[:1] == before.files()
    assert data.read(features=["b", "source"]).to_pydict() == {"b": [None, "x"], "source": ["1.txt", "2.txt"]}


def _fill(batch):
    return batch if "b" not in batch.schema.names else batch.set_column(2, "b", batch["b"].fill_null(9))


def test_old_files_are_converted_again_if_a_missing_value_is_stored_as_another(tmp_path):
    source = {"function": _fill, "function_version": "1"}
    write_files(tmp_path, {"logs/1.csv": "a,y\n1,0\n"})
    _convert(tmp_path, source=source)
    write_files(tmp_path, {"logs/2.csv": "a,y,b\n2,1,5\n3,1,\n"})
    summary = _convert(tmp_path, add_columns=True, source=source)
    old, _, empty = reader.open(summary.path).read()["b"].to_pylist()
    assert old == empty
    assert old is not None
    assert "converted again" in "\n".join(summary.notes)


def test_a_preprocessor_takes_rows_and_files_without_the_added_columns(tmp_path):
    _, data, _ = _grown(tmp_path)
    loader = reader.Loader(data.select(), batch_size=3003, training=False, features=["id", "price", "n"], fill=0)
    [(expected, _)], prepare = loader, shardsmith.Preprocessor(loader)
    for given in (str(tmp_path / "logs"), OLD.to_dicts() + NEW.to_dicts()):
        np.testing.assert_equal(prepare(given), expected)
    np.testing.assert_equal(prepare({"id": 0}), {name: values[:1] for name, values in expected.items()})


@LAYOUTS
def test_a_new_hashed_column_leaves_old_shards_and_keeps_its_missing_values(tmp_path, layout):
    import keras

    source = {"hash": {"C*": 1000}}
    x, empty = np.asarray(keras.layers.Hashing(1000)(["x", ""])).tolist()
    write_files(tmp_path, {"logs/1.csv": "C1,y\nx,0\n"})
    before = reader.open(_convert(tmp_path, source=source, layout=layout).path)
    write_files(tmp_path, {"logs/2.csv": "C1,y,C27\n,1,x\nx,1,\n"})
    data = reader.open(_convert(tmp_path, add_columns=True, source=source).path)
    assert data.files()[:1] == before.files()
    assert data.read().to_pydict() == {"C1": [x, empty, x], "y": [0, 1, 1], "C27": [None, x, None]}

    loader = reader.Loader(data.select(), batch_size=3, training=False)
    [(expected, _)], prepare = loader, shardsmith.Preprocessor(loader)
    np.testing.assert_equal(prepare([{"C1": "x"}, {"C1": "", "C27": "x"}, {"C1": "x", "C27": ""}]), expected)
    raw = {"C1": ["x", "", "x"], "C27": ["", "x", ""]}
    found = prepare.keras()({name: keras.ops.convert_to_tensor(texts, "string") for name, texts in raw.items()})
    np.testing.assert_equal({name: np.asarray(values) for name, values in found.items()}, expected)

    other = shardsmith.convert(Table(tmp_path / "logs/2.csv"), tmp_path / "other", schema_from=tmp_path / "out")
    assert reader.open(other.path).read()["C27"].to_pylist() == [x, None]
    assert reader.open(_convert(tmp_path, rebuild=True, source=source).path).read().equals(data.read())


def test_add_columns_on_a_source_says_where_it_belongs():
    with pytest.raises(UsageError, match=r"convert\(\.\.\., add_columns=.*above the first \[\[sources\]\]"):
        Table("logs", add_columns=True)
