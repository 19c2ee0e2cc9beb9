"""The rows of the packed layout, beside Parquet and the `rows` layout."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import click_log, contenders, sparse
from benchmarks.bench import Bench, Row, Runs, rates, require_same, tenfold
from benchmarks.meter import measure
from shardsmith import reader

_PACKED, _TEXT = {"layout": "packed"}, {"label": click_log.LABEL}
_HASHED = _TEXT | {"hash": {"C*": click_log.BUCKETS}}
_TWO = ["I1", "C20"]
_ROW_GROUPS = (None, 1 << 15)  # Polars's default, and a size that is quicker to read on some machines


def _size(bench: Bench) -> int:
    """Returns the bytes of the shards and their indexes."""
    return sum(path.stat().st_size for name in ("shards", "index") for path in (bench.folder / "out" / name).iterdir())


def _sizes(title: str, count: int, ours: float, peer: float) -> Row:
    return title, f"{ours / count:.1f} bytes a row", f"{peer / count:.1f} bytes a row", f"{ours / peer:.2f}x as much"


def rows(bench: Bench) -> Iterator[Row]:
    yield from _click_log(bench)
    yield from _sparse_chunks(bench)


def _click_log(bench: Bench) -> Iterator[Row]:
    count, out, parquet = bench.scaled(4_000_000), bench.folder / "out", bench.folder / "log.parquet"
    log, small = click_log.write(bench.folder / "log.csv", count), click_log.write(bench.folder / "small.csv", 4000)
    ours = bench.convert("Table", log, small, _TEXT | _PACKED)
    peer = bench.peer("parquet.polars_convert", log, small, parquet)
    require_same("The rows", ours["items"], peer["items"])
    require_same("The tables", measure("packed.same_table", out, parquet)["same"], True)
    yield rates("Convert the click log to packed, ids as text, against Polars to Parquet", "rows", ours, peer)
    yield _sizes("Its size, against Parquet with Snappy", count, _size(bench), parquet.stat().st_size)
    yield rates("The same in the rows layout, one run", "rows", bench.convert("Table", log, small, _TEXT, 1), peer)
    yield _sizes("Its size", count, _size(bench), parquet.stat().st_size)

    bench.convert("Table", log, None, _HASHED | _PACKED | {"compression": "gzip"}, repeats=1)
    compressed = _size(bench)
    bench.convert("Table", log, None, _HASHED | _PACKED, repeats=1)
    log.unlink()
    ours, stored = measure("parquet.shardsmith_epochs", out, None, 4096, bench.repeats), _size(bench)
    sizes, peers = [], []
    for row_group in _ROW_GROUPS:
        sizes.append(measure("parquet.polars_rewrite", out, parquet, row_group)["bytes"])
        peers.append(bench.peer("parquet.pyarrow_epochs", parquet, ours["window"], 4096))
    peer = min(peers, key=lambda run: run["wall"])
    limit = bench.peer("parquet.memmap_epochs", out, bench.folder / "matrix", 4096)
    (bench.folder / "matrix").unlink()
    for other in (peer, limit):
        require_same("The epochs", ours["checksum"], other["checksum"])
    yield _sizes("The size with ids hashed", count, stored, min(sizes))
    yield _sizes("The same with gzip", count, compressed, min(sizes))
    yield rates("Read it to NumPy, hashed, batch 4096, against pyarrow", "rows", ours, peer)
    yield rates("The same, against the limit: np.memmap", "rows", ours, limit)
    two = measure("parquet.shardsmith_epochs", out, _TWO, 4096, bench.repeats)
    yield rates("Read 2 of its columns and the label, against reading all", "rows", two, ours)
    yield (
        "The bytes that this reads",
        *(f"{run['read'] / 1e6:.1f} MB" for run in (two, ours)),
        f"{two['read'] / ours['read']:.1%}",
    )

    through_tf = {size: measure("readers.epochs", "stacked", out, size, bench.repeats) for size in (4096, 256)}
    # The peer would take minutes over the whole log, so it gets the head.
    bench.convert("Table", click_log.write(log, count // 8), None, _HASHED, repeats=1)
    for size, ours in through_tf.items():
        tuned = measure("readers.epochs", "tf.data", out, size, bench.repeats)
        title = f"Read it through tf.data with `stack`, batch {size}, against tuned tf.data on rows"
        yield rates(title, "rows", ours, tuned)
    yield _sizes("The size of the rows layout, hashed", 1, _size(bench) / (count // 8), min(sizes) / count)
    ours = measure("parquet.shardsmith_epochs", out, None, 4096, bench.repeats)
    yield rates("Read the rows layout to NumPy, against pyarrow", "rows", ours, peer)


def _sparse_chunks(bench: Bench) -> Iterator[Row]:
    size, out, options = bench.scaled(100_000), bench.folder / "out", {"width": sparse.WIDTH}
    chunks = sparse.write_chunks(bench.folder / "raw", 24, size)
    sparse.write_chunks(bench.folder / "small", 4, 1000)
    ours = bench.convert("Sparse", bench.folder / "raw", bench.folder / "small", options | _PACKED)
    reading = bench.read({"batch_size": 4096}, {})
    padded = bench.read({"batch_size": 4096}, {"indices1": ["Padded"], "indices2": ["Padded"]})
    peer = bench.peer("sparse.example_loop", True, chunks[:2], bench.folder / "peer")
    packed = out.rename(bench.folder / "packed")
    bench.convert("Sparse", chunks[:2], None, options, repeats=1)
    head = measure("packed.same_head", packed, out)
    require_same("The records", (head["same"], head["digest"]), (True, peer["digest"]))
    yield rates(
        "Convert sparse chunks to packed, against an Example loop that fills messages in place", "rows", ours, peer
    )
    bench.convert("Sparse", chunks[:6], None, options, repeats=1)
    peer = bench.peer("sparse.tf_rows", out)
    yield rates("Read them as `SparseTensor`, batch 4096, against tuned tf.data on rows", "rows", reading, peer)
    yield rates("The same as `Padded`", "rows", padded, peer)


def same_table(dataset: str, parquet: str) -> dict[str, bool]:
    data = reader.open(dataset)
    pairs = ((data.read(features=[name])[0], pq.read_table(parquet, columns=[name])[0]) for name in click_log.NAMES)
    return {"same": all(ours.equals(theirs.cast(ours.type)) for ours, theirs in pairs)}


def same_head(packed: str, head: str) -> dict[str, Any]:
    """Says whether a packed dataset begins with the rows of `head`, and gives the digest of that one's records."""
    expected = reader.open(head).read()
    is_same = reader.open(packed).read().slice(0, len(expected)).equals(expected)
    return {"same": is_same} | contenders.digest(reader.open(head).files())


def _wide_table(path: Path, count: int, columns: int = 10_000) -> Path:
    """Half of the columns are small integers, and half decimals. The rows repeat after 500."""
    random = np.random.default_rng(0)
    values = {f"x{i}": random.integers(0, 1000, 500) / (8 if i % 2 else 1) for i in range(columns)}
    table = pa.table(values | {click_log.LABEL: random.integers(0, 2, 500)})
    pyarrow.csv.write_csv(table, sink := pa.BufferOutputStream())
    header, _, body = bytes(sink.getvalue()).partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header, b"\n", *[body] * -(-count // 500)])
    return path


def limits(bench: Bench) -> Iterator[Row]:
    source, small = bench.folder / "in.csv", click_log.write(bench.folder / "small.csv", 4000)
    runs: dict[str, Runs] = {"converting": [], "reading": []}
    for size in (bench.scaled(1_500_000), 10 * bench.scaled(1_500_000)):
        runs["converting"].append(bench.convert("Table", click_log.write(source, size), small, _HASHED | _PACKED))
        runs["reading"].append(measure("contenders.read_numpy", bench.folder / "out", 4096, {}, bench.repeats))
    yield from tenfold(f"Packed: {{}} {size:,} rows of the click log, hashed, against a tenth", runs)
    runs = {"converting": [], "reading": []}
    for size in (bench.scaled(1000), 10 * bench.scaled(1000)):
        runs["converting"].append(bench.convert("Table", _wide_table(source, size), None, _TEXT | _PACKED, repeats=1))
        runs["reading"].append(measure("contenders.read_numpy", bench.folder / "out", 256, {}))
    yield from tenfold(f"Packed: {{}} {size:,} rows of 10,000 columns, against a tenth", runs)
