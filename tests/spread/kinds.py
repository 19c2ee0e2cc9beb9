"""A small input of every kind and form."""

import bz2
import gzip
import io
import json
import zipfile

import made_up
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from PIL import Image

import scenes
import shardsmith
from helpers import write_files
from shardsmith import reader


def _written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def _rows(start, count):
    return "id,word,label\n" + "".join(f"{i},w{i % 97},{i % 2}\n" for i in range(start, start + count))


def _zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner.csv", _rows(300, 20))


def write_inputs(folder):
    table = pa.table({"id": [7000, 7001], "word": ["a", "b"], "label": [0, 1]})
    method = ".class public La/B{};\n.method static f()V\n    nop\n    return-void\n.end method\n"
    frame = {i: _written(lambda f, i=i: Image.new("RGB", (32, 24), (40 * i, 0, 0)).save(f, "JPEG")) for i in range(3)}
    model = {"type": "WordLevel", "vocab": {"?": 0, "red": 1, "fish": 2}, "unk_token": "?"}
    contents = {
        "tokenizer.json": json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}),
        "text/long.txt": "one red fish\n\n" * 80_000,
        "text/short.txt.gz": gzip.compress(b"red fish"),
        **{f"dex/{c}/app": made_up.dex({"A": [0] * i + [0x0E]}) for i, c in enumerate("xy")},
        "table/day 1/a.csv": _rows(1000, 6000),
        "table/b10.csv.gz": gzip.compress(_rows(100, 20).encode()),
        "table/b2.csv.bz2": bz2.compress(_rows(200, 20).encode()),
        "table/c.csv.zip": _written(_zipped),
        "table/d.csv.zst": pa.compress(_rows(400, 20).encode(), "zstd", asbytes=True),
        "table/é+%20.csv": _rows(500, 20).encode("utf-8-sig"),
        "table/f.parquet": _written(lambda file: pq.write_table(table, file)),
        "table/_SUCCESS": "",
        **{f"tokens/{i}.txt": " ".join(map(str, range(1, 5 + 9000 * i))) for i in range(4)},
        "labels.csv": "name,label,age\n0,x,30\n1,y,40\n2,x,\n3,y,60\n",
        **{f"smali/{c}/app/smali/a/B{i}.smali": method.format(i) for c in "xy" for i in range(2 + (c == "y"))},
        "sparse/chunk1/indices1.npy": _written(lambda file: np.save(file, np.array([[1, 5], [0, 2], [1, 3]]))),
        "sparse/chunk1/outputs.npy": _written(lambda file: np.save(file, np.array([0.5, 1.5]))),
        "matrix/a.npz": _written(lambda file: scipy.sparse.save_npz(file, scipy.sparse.eye(3, format="csr"))),
        "svm/a.svm": "1 1:2 4:1\n0 2:3\n",
        "pairs/relations.txt": "1 q1 d1\n0 q1 d2\n1 q2 d2\n",
        "pairs/queries.tsv": "q1\tred fish\nq2\tblue\n",
        "pairs/documents/d1.txt": "one red fish",
        "pairs/documents/d2.txt": "two blue fish",
        **{f"frames/{c}/v{c}/{i + 1}.jpg": frame[i] for c in "xy" for i in frame},
    }
    photos = scenes.scenes(range(4)) | {"004": scenes.scene(5, 200, 300)}
    contents |= scenes.images("scenes/images", photos) | scenes.masks("scenes/masks", photos)
    contents |= scenes.yolo("scenes/labels", photos) | {"scenes/val.txt": "images/001.png"}
    contents["scenes/data.yaml"] = "names: [r, g, b]\npath: /elsewhere\nval: val.txt"
    return write_files(folder, contents)


SOURCES = {
    "table": lambda at: shardsmith.Table(f"{at}/table/", label="label", vocab="word"),
    "glob": lambda at: shardsmith.Table({"train": f"{at}/t?ble/**/*.csv", "val": f"{at}/*/b*"}),
    "tokens": lambda at: shardsmith.Tokens(f"{at}/tokens", labels=f"{at}/labels.csv"),
    "smali": lambda at: shardsmith.Smali(f"{at}/smali"),
    "text": lambda at: shardsmith.Tokens(f"{at}/text", tokenizer=f"{at}/tokenizer.json"),
    "dex": lambda at: shardsmith.Smali(f"{at}/dex"),
    "chunks": lambda at: shardsmith.Sparse(f"{at}/sparse"),
    "matrix": lambda at: shardsmith.Sparse(f"{at}/matrix"),
    "svm": lambda at: shardsmith.Sparse(f"{at}/svm"),
    "pairs": lambda at: shardsmith.Pairs(
        f"{at}/pairs/relations.txt", queries=f"{at}/pairs/queries.tsv", documents=f"{at}/pairs/documents"
    ),
    "frames": lambda at: shardsmith.Frames(f"{at}/frames"),
    "scenes": lambda at: shardsmith.Images(
        f"{at}/scenes/images", boxes=f"{at}/scenes/data.yaml", masks=f"{at}/scenes/masks", pixels="raw"
    ),
}


def shard_names(dataset):
    """A shard is named by the hash of its bytes."""
    return [path.rpartition("/")[2] for path in reader.open(dataset).files()]
