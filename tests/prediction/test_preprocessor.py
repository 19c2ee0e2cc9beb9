"""The preprocessor gives raw validation inputs the arrays that the loader gives their records."""

import csv
import functools
import io
import pickle
import shutil
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from PIL import Image

import shardsmith
from helpers import run_python, write_files
from shardsmith import Preprocessor, reader
from small_tokenizer import tokenizer_json

SEEDS = range(2)


def bits(features):
    """Makes a batch compare by its names, types, shapes and bits."""

    def plain(value):
        if isinstance(value, tuple):
            return [plain(part) for part in value]
        return value.dtype.str, value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()

    return [(name, plain(value)) for name, value in features.items()]


def table(folder, random):
    def cell(text):
        return "" if random.random() < 0.15 else "?" if random.random() < 0.05 else text

    def rows(count, words):
        out = csv.writer(text := io.StringIO(), delimiter=";")
        out.writerow(["n", "m", "Price/kg", "big", "ok", "day", "note", "site", "user", "tags", "nums", "junk", "y"])
        for i in range(count):
            numbers = random.integers(-50, 50), random.integers(4), f"{random.normal():.4f}".replace(".", ",")
            rest = f"{random.integers(10**12)},5", random.choice(["true", "false"]), f"2{i % 9}/03/2024", f'é"\n{i}'
            ids = f"s{random.integers(words)}", f"0{random.integers(99)}"
            lists = ("|".join(map(str, random.integers(words, size=random.integers(1, 4)))) for _ in range(2))
            out.writerow([*map(cell, (*numbers, *rest, *ids, *lists)), i, "ab"[i % 2]])
        return text.getvalue()

    write_files(folder, {"train.csv": rows(80, 5), "val.csv": rows(23, 8)})
    options = {"label": "y", "vocab": "site,tags", "hash": {"user": 97}, "cross": ["site,user=50", "m,site=9"]}
    options |= {"multi": {"tags": "|", "nums": "|"}, "null": "?", "exclude": "junk"}
    source = shardsmith.Table({split: folder / f"{split}.csv" for split in ("train", "val")}, **options)
    views = {"n": reader.Fill(-7, mask=True), "Price_kg": reader.Standardize(mask=True), "m": reader.OneHot()}
    views |= {"note": reader.Fill("none"), "nums": reader.Standardize(length=2), "big": reader.Fill(np.nan)}
    with (folder / "val.csv").open(newline="") as file:
        return source, views, list(csv.DictReader(file, delimiter=";")), folder / "val.csv"


def lagged(folder, random):
    def rows(count):
        return [{"t": str(i // 2), "shop": "ab"[i % 2], "sales": f"{random.normal():.2f}"} for i in range(count)]

    given = {"train": rows(30), "val": rows(20)}
    write_files(folder, {f"{name}.csv": pd.DataFrame(each).to_csv(index=False) for name, each in given.items()})
    paths = {split: folder / f"{split}.csv" for split in given}
    source = shardsmith.Table(paths, label="sales", lags={"sales": 3}, horizon=2, series="shop", time="t")
    return source, {"sales_lags": reader.Standardize()}, given["val"], paths["val"]


def _tables(folder, given, **options):
    for name, rows in given.items():
        write_files(folder, {f"{name}.csv": pd.DataFrame(rows).to_csv(index=False)})
    return shardsmith.Table({split: folder / f"{split}.csv" for split in given}, label="y", **options)


def tokenized(folder, random, view=None):
    def row(i):
        text = " ".join(random.choice(["the", "Cats", "sat", "12", "zebra"], random.integers(12)))
        return {"text": text, "n": str(i), "site": f"s{i % 3}", "y": "ab"[i % 2]}

    write_files(folder, {"tokenizer.json": tokenizer_json()})
    given = {"train": [row(i) for i in range(20)], "val": [row(i) for i in range(9)]}
    source = _tables(folder, given, tokenizer=str(folder / "tokenizer.json"), vocab="site")
    return source, {"text": view or reader.Window(7, mask=True), "n": reader.Log()}, given["val"], folder / "val.csv"


def tokenized_windows(folder, random):
    return tokenized(folder, random, reader.Windows(6, stride=3, pad_value=0, mask=True))


def joined(folder, random):
    def rows(count):
        return [{"user": str(random.integers(9)), "n": str(i), "y": "ab"[i % 2]} for i in range(count)]

    users = "user,age,city\n" + "".join(f"{i},{20 + i}.5,c{i % 3}\n" for i in range(7))
    write_files(folder, {"users.csv": users, "cities.csv": "city,size\nc0,10\nc1,\n"})
    given, sides = {"train": rows(40), "val": rows(15)}, {folder / "users.csv": "user", folder / "cities.csv": "city"}
    source = _tables(folder, given, join=sides, vocab="city", cross={"city,n": 11}, exclude="user")
    return source, {"age": reader.Quantiles(3, missing=3), "size": reader.Fill(-1)}, given["val"], folder / "val.csv"


def partitioned(folder, random):
    rows = []
    for split, day, city in (("train", 1, "a"), ("train", 2, "São Paulo"), ("val", 3, "São Paulo"), ("val", 4, "")):
        own = [{"x": f"{random.normal():.2f}", "y": "ab"[i % 2]} for i in range(5)]
        path = f"{split}/day={day}/city={quote(city) or '__HIVE_DEFAULT_PARTITION__'}/part.csv"
        write_files(folder, {path: pd.DataFrame(own).to_csv(index=False)})
        rows += [row | {"day": day, "city": city} for row in own if split == "val"]
    paths = {split: folder / split for split in ("train", "val")}
    return shardsmith.Table(paths, label="y", partitions=True, vocab="city"), {}, rows, paths["val"]


def added_columns(folder, random):
    """The model takes columns that the validation file, which is older, does not have."""
    old = {split: [{"x": f"{random.normal():.2f}", "y": "ab"[i % 2]} for i in range(9)] for split in ("train", "val")}
    shardsmith.convert(_tables(folder, old), folder.parent / "out", workers=1)
    write_files(folder, {"train2.csv": "x,y,n,site,user\n1.5,a,3,s0,u\n2.5,b,4,s1,v\n"})
    paths = {"train": [folder / "train.csv", folder / "train2.csv"], "val": folder / "val.csv"}
    source = shardsmith.Table(paths, label="y", vocab="site", hash={"user": 13})
    return source, {"n": reader.Standardize(mask=True)}, old["val"], paths["val"]


def tensors(folder, random):
    def arrays(count):
        found = {"x": random.integers(256, size=(count, 3, 2), dtype=np.uint8), "w": random.normal(size=count)}
        return found | {"v": random.normal(size=(count, 4)).astype(np.float16), "y": np.arange(count) % 2}

    given, paths = {"train": arrays(20), "val": arrays(9)}, {name: folder / f"{name}.npz" for name in ("train", "val")}
    folder.mkdir(parents=True)
    for split, path in paths.items():
        np.savez(path, **given[split])
    return shardsmith.Arrays(paths, label="y"), {"x": reader.Standardize(mask=True)}, given["val"], paths["val"]


def read_numbers(path):
    numbers = np.loadtxt(path, np.int16, ndmin=2)
    return {"steps": numbers, "first": numbers[0], "count": len(numbers), "label": Path(path).parent.name}


def own_files(folder, random, view=None):
    def make(name, _):  # the first is a long record
        steps = random.integers(-99, 99, size=(9000 if name == "s0" else random.integers(1, 12), 2))
        return {f"{name}.txt": "".join(f"{a} {b}\n" for a, b in steps)}

    source = functools.partial(shardsmith.Files, read=read_numbers, version="1", label="label")
    return _samples(folder, make, source, {"steps": view} if view else {})


def own_files_in_windows(folder, random):
    return own_files(folder, random, reader.Windows(700, stride=650, pad_value=-1, mask=True))


def own_files_scaled(folder, random):
    return own_files(folder, random, reader.Standardize(length=5, mask=True))


def _picture(random, form="PNG", shape=(40, 56, 3)):
    Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(data := io.BytesIO(), form)
    return data.getvalue()


def images(folder, random):
    def make(name, _):
        form, shape = random.choice(["PNG", "JPEG", "BMP"]), (*random.integers(12, 70, 2), *[3][: random.integers(2)])
        return {f"{name}.{form.lower()}": _picture(random, form, shape)}

    views = {"image": reader.Image((16, 12), flip=True, center=0.875)}
    return _samples(folder, make, lambda paths: shardsmith.Images(paths, short_side=24), views)


def flow(folder, random):
    def make(name, _):
        count = random.integers(3, 7)
        found = {f"{name}/img_{i}.jpg": _picture(random, "JPEG") for i in range(1, count + 1)}
        names = (f"{name}/flow_{axis}_{i}.jpg" for axis in "xy" for i in range(1, count))
        return found | {each: _picture(random, "JPEG", (40, 56)) for each in names}

    views = {"frames": reader.Clip(3, 16, clips=2)}
    return _samples(folder, make, lambda paths: shardsmith.Frames(paths, short_side=24, flow=True), views)


def _samples(folder, make, source, views):
    for split, count in (("train", 6), ("val", 5)):
        for i in range(count):
            write_files(folder / split / f"c{i % 2}", make(f"s{i}", split))
    return source({split: folder / split for split in ("train", "val")}), views, None, None


def token_ids(folder, random):
    def make(name, _):  # the first is a long record, which the loader reads in segments
        return {f"{name}.csv": ",".join(map(str, random.integers(300, size=20_000 if name == "s0" else 9)))}

    views = {"tokens": reader.Window(12, keep="random", pad="random", mask=True)}
    return _samples(folder, make, lambda paths: shardsmith.Tokens(paths, vocab_size=300, drop=[0, 7]), views)


def token_words(folder, random):
    def make(name, split):
        return {f"{name}.txt": " ".join(f"w{n}" for n in random.integers(4 * len(split), size=random.integers(5, 60)))}

    return _samples(folder, make, shardsmith.Tokens, {})


def token_windows(folder, random):
    return token_words(folder, random)[0], {"tokens": reader.Windows(8, stride=5, mask=True)}, None, None


def smali(folder, random):
    def make(name, _):
        code = "".join(random.choice(["nop\n", "return-void\n", "const/4 v0, 0x1\n"], random.integers(1, 30)))
        return {f"{name}/smali/{c}.smali": f".class L{c};\n.method f()V\n{code}.end method\n" for c in "AB"}

    return _samples(
        folder, make, lambda paths: shardsmith.Smali(paths, exclude="B"), {"tokens": reader.Buckets([8, 16])}
    )


def frames(folder, random):
    def make(name, _):
        return {f"{name}/{i}.png": _picture(random) for i in range(random.integers(2, 7))}

    views = {"frames": reader.Clip(3, 16, flip=True, clips=2, crops=3, segments=True)}
    return _samples(folder, make, lambda paths: shardsmith.Frames(paths, short_side=24), views)


def sparse(folder, random, views=None):
    matrices = {name: scipy.sparse.random(21, 40, 0.1, "csr", np.float32, random) for name in ("train", "val")}
    for name, matrix in matrices.items():
        lines = (
            " ".join(["1", *(f"{i}:{v!r}" for i, v in zip(r.indices, r.data.tolist(), strict=True))]) for r in matrix
        )
        write_files(folder, {f"{name}.svm": "\n".join(lines) + "\n"})
    source = shardsmith.Sparse({name: folder / f"{name}.svm" for name in matrices}, width=40)
    return source, views or {}, matrices["val"], folder / "val.svm"


def padded(folder, random):
    return sparse(folder, random, {"features": reader.Padded()})


def pairs(folder, random, word="Word{},"):
    texts = [" ".join(map(word.format, random.integers(3 + i, size=random.integers(1, 9)))) for i in range(20)]
    given = {"train": random.integers(10, size=(30, 2)), "val": random.integers(20, size=(11, 2))}
    write_files(folder, {"texts.tsv": "".join(f"t{i}\t{text}\n" for i, text in enumerate(texts))})
    write_files(folder, {f"{name}.txt": "".join(f"1 t{q} t{d}\n" for q, d in each) for name, each in given.items()})
    both = dict.fromkeys(("queries", "documents"), folder / "texts.tsv")
    source = shardsmith.Pairs({name: folder / f"{name}.txt" for name in given}, **both)
    rows = [{"query": texts[q], "document": texts[d]} for q, d in given["val"]]
    return source, {"query": reader.Window(4, mask=True)}, rows, folder / "val.txt"


def pair_ids(folder, random):
    return pairs(folder, random, "{}")


CASES = [table, lagged, token_ids, token_words, token_windows, smali, frames, sparse, padded, pairs, pair_ids]
CASES += [tokenized, tokenized_windows, joined, partitioned, added_columns, tensors, images, flow]
CASES += [own_files, own_files_in_windows, own_files_scaled]


def prepared(case, folder, seed, layout="rows"):
    """Returns a preprocessor, the validation inputs in memory and as paths, and the loader's batches by size."""
    source, views, inputs, paths = case(folder / "raw", np.random.default_rng(seed))
    out = shardsmith.convert(source, folder / "out", workers=1, layout=layout, add_columns=True).path
    if inputs is None:
        inputs = paths = [folder / "raw/val" / name for name in reader.open(out).read("val")["source"].to_pylist()]
    loaders = {size: reader.Loader(out, "val", batch_size=size, views=views, fill=1) for size in (4, 1000)}
    expected = {size: [bits(features) for features, _ in loader] for size, loader in loaders.items()}
    return Preprocessor(reader.Loader(out, "train", views=views, fill=1), **function_of(case)), inputs, paths, expected


def function_of(case):
    return {"function": read_numbers, "function_version": "1"} if case.__name__.startswith("own_files") else {}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", CASES)
def test_raw_inputs_give_the_bits_of_the_loader(case, seed, tmp_path):
    layout = "packed" if seed and case in (table, sparse, pairs, tokenized, joined, tensors) else "rows"
    prepare, inputs, paths, expected = prepared(case, tmp_path, seed, layout)
    assert [bits(prepare(inputs))] == [bits(prepare(paths))] == expected[1000]
    assert [bits(features) for features, _ in prepare.batches(paths, 4)] == expected[4]
    assert [bits(pickle.loads(pickle.dumps(prepare))(inputs))] == expected[1000]
    prepare.save(tmp_path / "saved")
    loaded = Preprocessor.load(tmp_path / "saved", **function_of(case))
    assert [bits(loaded(inputs))] == expected[1000]
    assert [bits(features) for features, _ in loaded.batches(paths, 4)] == expected[4]


def test_every_kind_gives_the_same_in_a_fresh_process_without_the_dataset_or_tensorflow(tmp_path):
    given, wanted = {}, {}
    for case in (case for case in CASES if not function_of(case)):
        name = case.__name__
        prepare, given[name], _, expected = prepared(case, tmp_path / name, 7)
        prepare.save(tmp_path / "first")
        shutil.move(tmp_path / "first", tmp_path / name / "saved")
        shutil.rmtree(tmp_path / name / "out")
        assert {path.suffix for path in (tmp_path / name / "saved").rglob("*.*")} <= {".json", ".parquet"}
        [wanted[name]] = expected[1000]
    (tmp_path / "inputs").write_bytes(pickle.dumps(given))
    code = """
import pathlib, pickle, sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
import shardsmith
folder = pathlib.Path(sys.argv[1])
given = pickle.loads((folder / "inputs").read_bytes())
found = {name: shardsmith.Preprocessor.load(folder / name / "saved")(inputs) for name, inputs in given.items()}
(folder / "outputs").write_bytes(pickle.dumps(found))
"""
    done = run_python(code, tmp_path)
    assert done.returncode == 0, done.stderr
    assert {name: bits(each) for name, each in pickle.loads((tmp_path / "outputs").read_bytes()).items()} == wanted


def test_a_row_gives_the_same_alone_as_among_others_and_in_any_container(tmp_path):
    prepare, rows, _, expected = prepared(table, tmp_path, 3)
    alone = [prepare(row) for row in rows]
    assert [bits({name: np.concatenate([each[name] for each in alone]) for name in alone[0]})] == expected[1000]
    for given in (pd.DataFrame(rows), pa.Table.from_pylist(rows), iter(rows)):
        assert [bits(prepare(given))] == expected[1000]
    many = prepare(rows * 20)
    assert [bits({name: values[-len(rows) :] for name, values in many.items()})] == expected[1000]
