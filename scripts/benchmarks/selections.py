"""Reading a selection beside reading all rows, and the memory that selections of many rows take."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import click_log
from benchmarks.bench import Bench, Row, peak, require_same
from benchmarks.meter import cache, measure, peak_bytes, repeated
from shardsmith import reader

_HASHED = {"label": click_log.LABEL, "hash": {"C*": click_log.BUCKETS}}
_STEP = 1_000_000


def rows(bench: Bench) -> Iterator[Row]:
    out = bench.folder / "out"
    for layout, count in (("packed", 4_000_000), ("rows", 1_000_000)):
        log = click_log.write(bench.folder / "log.csv", bench.scaled(count))
        bench.convert("Table", log, None, _HASHED | {"layout": layout}, repeats=1)
        log.unlink()
        half, whole = (measure("selections.epochs", out, share, bench.repeats) for share in (0.5, None))
        require_same("The rows", [half["items"], whole["items"]], [half["length"], bench.scaled(count)])
        rates = [run["items"] / run["wall"] for run in (half, whole)]
        title = f"Read a random half of the click log, {layout} layout, against reading all of it"
        yield title, *(f"{rate:,.0f} rows/s" for rate in rates), f"{rates[0] / rates[1]:.2f}x the rate"


def epochs(dataset: str, share: float | None, repeats: int) -> dict[str, Any]:
    data = reader.open(dataset)
    for path in data.files():
        cache(path)
    chosen = data.select().sample(share) if share else data.select()
    loader = reader.Loader(chosen, batch_size=4096, fill=0)

    def epoch() -> int:
        return sum(len(label) for _, label in loader)

    epoch()
    return repeated(repeats, epoch) | {"length": len(chosen)}


def limits(bench: Bench) -> Iterator[Row]:
    count, source, random = bench.scaled(100_000_000), bench.folder / "in.parquet", np.random.default_rng(0)
    with pq.ParquetWriter(source, pa.schema(dict.fromkeys(("id", "x", "label"), pa.int64()))) as writer:
        for start in range(0, count, _STEP):
            ids = np.arange(start, min(start + _STEP, count))
            x, label = random.integers(0, 100, len(ids)), (random.random(len(ids)) < 0.25).astype(np.int64)
            writer.write_table(pa.table({"id": ids, "x": x, "label": label}))
    bench.convert("Table", source, None, {"label": "label", "layout": "packed"}, repeats=1)
    source.unlink()
    run = measure("selections.composed", bench.folder / "out")
    require_same("The samples", run["items"], run["length"])
    steps = "where, sample, distinct, folds, balance and mix"
    yield peak(
        f"{steps} over {count:,} rows ({run['choosing']:.0f} s), and then an epoch ({run['reading']:.0f} s)", run
    )


def composed(dataset: str) -> dict[str, Any]:
    began = time.perf_counter()
    train, val = reader.open(dataset).select().where(pc.field("x") > 4).sample(0.95).distinct().folds(5)[0]
    both = reader.mix([train.balance(), val])
    chosen = time.perf_counter()
    items = sum(len(label) for _, label in reader.Loader(both, batch_size=4096, fill=0))
    times = {"choosing": chosen - began, "reading": time.perf_counter() - chosen}
    return times | {"items": items, "length": len(both), "peak": peak_bytes(psutil.Process())}
