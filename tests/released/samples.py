"""A tiny dataset of each kind. `python -m released.samples FOLDER FORMAT [NAME...]` writes them to a new folder.

Each comes with its inputs and values. Manifests hold the absolute paths of their inputs, so choose a
folder whose name can be published.
"""

import hashlib
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from PIL import Image

import shardsmith
from shardsmith import reader
from small_tokenizer import tokenizer_json

RELEASED_PLACE = "/srv/samples"  # where the pinned datasets were written


def _jpeg(n, mode="RGB"):
    Image.new("RGB", (16, 8), (20 * n, 90, 200)).convert(mode).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


def _npz(n):
    np.savez(data := io.BytesIO(), x=np.arange(12, dtype=np.float16).reshape(2, 2, 3) / n, y=np.array([n, n + 5]))
    return data.getvalue()


def read_steps(path):
    n = int(Path(path).read_text())
    return {"steps": np.arange(3 * n, dtype=np.int16).reshape(n, 3), "y": f"c{n % 2}"}


def _reviews(n):
    """The second day brings a column, and the user u2 is not in the side table."""
    rows = (f"hello world {n},u{i},{n + i}" + f",{n / 2}" * (n > 1) + "\n" for i in range(3))
    return {
        f"logs/day={n}/0.csv": "text,user,y" + ",score" * (n > 1) + "\n" + "".join(rows),
        "users.csv": "user,age\nu0,31\nu1,47\n",
        "tokenizer.json": tokenizer_json(),
    }


def _listed(n):
    """The list names the samples of all days so far, and has a column that is no label."""
    rows = (f"{day}-{i}.txt,c{i % 2},{day + i}\n" for day in range(1, n + 1) for i in range(8))
    return {f"apps/{n}-{i}.txt": f"{n} {i} 9" for i in range(8)} | {"labels.csv": "name,label,size\n" + "".join(rows)}


def _annotated(n):
    Image.new("L", (16, 8), n).save(mask := io.BytesIO(), "PNG")
    box = f"{n % 2} 0.5 0.5 0.{n + 2} 0.5\n"
    return {f"images/{n}.jpg": _jpeg(n), f"labels/{n}.txt": box, f"masks/{n}.png": mask.getvalue()}


def _visits(n):
    """The third day is so soon after the second that the boundary between the splits crosses no row."""
    rows = (f"{(0, 100, 110)[n - 1] + i},u{i % 2},i{i % 3},i{(i + 1) % 3},{10 * n + i}\n" for i in range(6))
    return {f"{n}.csv": "time,user,item,other,y\n" + "".join(rows)}


def _rows(n):
    rows = (f"{n}{i},{i / 4 if i % 3 else ''},Zürich {i},w{i % 2},u{n},a|b,2024-0{n}-1{i},c{i % 2}\n" for i in range(6))
    return "id,price,city,word,user,tags,day,y\n" + "".join(rows) + "too,few\n" * (n == 1)


# By kind: the source, and the files of its input number n.
KINDS = {
    "table": (
        lambda raw: shardsmith.Table(raw, label="y", vocab="word", hash={"user": 99}, multi={"tags": "|"}),
        lambda n: {f"{n}.csv": _rows(n)},
    ),
    "tokens": (  # the first is a long record
        lambda raw: shardsmith.Tokens(raw, vocab_size=70_000),
        lambda n: {f"c{n % 2}/{n}.csv": f"{n} " * (8200 if n == 1 else n) + "69999"},
    ),
    "smali": (
        shardsmith.Smali,
        lambda n: {f"c{n % 2}/{n}/smali/A.smali": ".class LA;\n.method f()V\n" + "nop\n" * n + ".end method\n"},
    ),
    "sparse": (lambda raw: shardsmith.Sparse(raw, width=10**9), lambda n: {f"{n}.svm": f"{n}.5 {n}:2 999999999:0.5\n"}),
    "pairs": (
        lambda raw: shardsmith.Pairs(raw / "*.txt", queries=raw / "texts.tsv", documents=raw / "texts.tsv"),
        lambda n: {
            f"{n}.txt": f"{n % 2} t{n} t0\n",
            "texts.tsv": "".join(f"t{i}\tred fish{i % 2}\n" for i in range(4)),
        },
    ),
    "frames": (shardsmith.Frames, lambda n: {f"c{n % 2}/v{n}/{i}.jpg": _jpeg(n + i) for i in range(2)}),
}
PACKED_KINDS = [kind for kind in KINDS if kind != "frames"]

# The same for what is pinned from format 2 on.
LATER_KINDS = {
    "images": (shardsmith.Images, lambda n: {f"c{n % 2}/{n}.jpg": _jpeg(n)}),
    "arrays": (lambda raw: shardsmith.Arrays(raw, label="y"), lambda n: {f"{n}.npz": _npz(n)}),
    "files": (lambda raw: shardsmith.Files(raw, read=read_steps, version="1", label="y"), lambda n: {f"{n}.n": str(n)}),
    "flow": (
        lambda raw: shardsmith.Frames(raw, flow=True),
        lambda n: {
            f"c{n % 2}/v{n}/{name}_{i}.jpg": _jpeg(n + i + len(name), "RGB" if name == "img" else "L")
            for name in ("img", "flow_x", "flow_y")
            for i in range(2)
        },
    ),
    "reviews": (
        lambda raw: shardsmith.Table(
            raw / "logs",
            label="y",
            partitions=True,
            join={raw / "users.csv": "user"},
            tokenizer=raw / "tokenizer.json",
            tokenize="text",
        ),
        _reviews,
    ),
    "listed": (lambda raw: shardsmith.Tokens(raw / "apps", labels=raw / "labels.csv"), _listed),
    "divided": (
        lambda raw: shardsmith.Table(raw, label="y", vocab="word"),
        lambda n: {f"{n}.csv": "id,word,y\n" + "".join(f"{n}{i},w{i % 3},c{i % 2}\n" for i in range(12))},
    ),
}

# The same for what is pinned from format 3 on.
LATEST_KINDS = {
    "annotated": (
        lambda raw: shardsmith.Images(raw / "images", boxes=raw / "labels", masks=raw / "masks", pixels="raw"),
        _annotated,
    ),
    "histories": (
        lambda raw: shardsmith.Table(
            raw,
            label="y",
            hash={"user": 99},
            shared_vocab={"items": ["item", "other"]},
            lags={"item": 2},
            series="user",
            time="time",
            min_lags=0,
        ),
        _visits,
    ),
    "text": (
        lambda raw: shardsmith.Tokens(raw / "texts", tokenizer=raw / "tokenizer.json"),
        lambda n: {f"texts/c{n % 2}/{n}.txt": "hello world " * n, "tokenizer.json": tokenizer_json()},
    ),
}
_ALL = KINDS | LATER_KINDS | LATEST_KINDS
NAMES = {1: [*KINDS], 2: [*PACKED_KINDS, *LATER_KINDS], 3: [*_ALL]}  # of the datasets of each format


def add_input(kind, raw, number):
    for name, data in _ALL[kind][1](number).items():
        (raw / name).parent.mkdir(parents=True, exist_ok=True)
        (raw / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def convert(kind, raw, out, **options):
    compression = "gzip" if kind == "tokens" else None
    source = _ALL[kind][0](raw)
    if kind in ("listed", "divided"):
        options["split"] = {"train": 0.6, "val": 0.4}
    if kind == "histories":
        options |= {"split_by": "time", "split_last": {"val": 50}}
    if kind == "text" and "schema_from" in options:
        source = source.model_copy(update={"tokenizer": None})
    if kind == "reviews":
        options["add_columns"] = True
        if "schema_from" in options:  # which brings the tokenizer
            source = source.model_copy(update={"tokenizer": None, "tokenize": ()})
    return shardsmith.convert(source, out, max_bad=1, compression=compression, workers=1, **options)


def restore(released, folder):
    """Copies a released dataset and its inputs into `folder`, as if the release had converted them there."""
    copy = shutil.copytree(released, folder / released.name, symlinks=True)
    manifest = json.loads((copy / "dataset/manifest.json").read_text().replace(RELEASED_PLACE, str(folder)))
    inputs = pq.read_table(copy / "dataset" / manifest["inputs"]["path"])
    for name in ("path", "scan"):
        moved = pc.replace_substring(inputs[name], RELEASED_PLACE, str(folder))
        inputs = inputs.set_column(inputs.schema.get_field_index(name), name, moved)
    pq.write_table(inputs, sink := pa.BufferOutputStream())
    digest = xxhash.xxh3_128_hexdigest(data := bytes(sink.getvalue()))
    manifest["inputs"] = {"path": f"inputs/{digest}.parquet", "bytes": len(data), "hash": digest}
    (copy / "dataset" / manifest["inputs"]["path"]).write_bytes(data)
    for name in ("manifest.json", f"versions/{manifest['version']}.json"):
        (copy / "dataset" / name).write_text(json.dumps(manifest))
    return copy


def values(path, version=None):
    """Returns JSON values, in which a JPEG or a long list is its digest."""

    def plain(value):
        if isinstance(value, bytes) or (isinstance(value, list) and len(value) > 99):
            return hashlib.sha256(repr(value).encode()).hexdigest()
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list) else json.loads(json.dumps(value, default=str))

    data = reader.open(path, version=version)
    named = json.loads(Path(path, "manifest.json").read_text())["vocabularies"]
    return {
        "records": [
            plain(row) | ({} if split == "train" else {"in split": split})
            for split in data.splits
            for row in data.read(split).to_pylist()
        ],
        "vocabularies": {name: plain(data.vocabulary(name)) for name in named},
        "rejects": data.rejects()["record"].to_pylist(),
    }


def loader(kind, path):
    views = {"tokens": {"tokens": reader.Window(4)}, "table": {"price": reader.Fill(-1)}}.get(kind)
    return reader.Loader(path, batch_size=1, seed=5, views=views, fill=0)


def labels_of(batch):
    """Returns a number for each sample. For an annotated image, it is the class of the first box."""
    return batch[1]["labels"][:, 0] if isinstance(batch[1], dict) else batch[1]


def labels_from(loader, step):
    """Returns the labels from a step to the end of the eighth epoch, which show the order of the records."""
    first, start = divmod(step, len(loader))
    batches = (batch for epoch in range(first, 8) for batch in loader.epoch(epoch, start * (epoch == first)))
    return [labels_of(batch).item() for batch in batches]


def saved_state(kind, path):
    return {"state": loader(kind, path).state(3), "labels": labels_from(loader(kind, path), 3)}


def write(kind, folder, format_version):
    """Writes the inputs to `raw`, and converts them to `dataset`."""
    layout = (
        "packed" if format_version > 1 and kind not in ("frames", "images", "flow", "files", "annotated") else "rows"
    )
    for number in (1, 2):
        add_input(kind, folder / "raw", number)
        if number == 2 or kind == "reviews":  # whose first shard must lack the added column
            convert(kind, folder / "raw", folder / "dataset", layout=layout)


if __name__ == "__main__":
    for kind in sys.argv[3:] or NAMES[int(sys.argv[2])]:
        (folder := Path(sys.argv[1], kind)).mkdir(parents=True)
        write(kind, folder, int(sys.argv[2]))
        os.chdir(folder)
        Path("values.json").write_text(json.dumps(values("dataset"), indent=1) + "\n")
        Path("state.json").write_text(json.dumps(saved_state(kind, "dataset")) + "\n")
