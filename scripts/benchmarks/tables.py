"""The rows of the click log."""

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import shardsmith
from benchmarks import click_log
from benchmarks.bench import Bench, Row, Runs, peak, rates, require_same
from benchmarks.meter import measure

_OPTIONS = {"label": click_log.LABEL}


def _log(bench: Bench, rows: int) -> Path:
    return click_log.write(bench.folder / f"{rows}.csv", rows)


def _files(bench: Bench) -> list[str]:
    return shardsmith.reader.open(bench.folder / "out").files()


def convert(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(4_000_000)
    log, small = _log(bench, rows), _log(bench, 4000)
    one = replace(bench, cores=1).convert("Table", log, small, _OPTIONS)
    ours = bench.convert("Table", log, small, _OPTIONS)
    # A peer would take minutes over the whole file, so it gets the head.
    for name, share, title in (
        ("tfx_bsl", 6, "tfx-bsl"),
        ("example_loop", 100, "the usual Example loop"),
        ("tuned_loop", 40, "an Example loop that fills messages in place"),
    ):
        arguments = _log(bench, rows // share), rows // share, small, bench.folder / name, bench.cores, bench.repeats
        peer = measure(f"converters.{name}", *arguments, python=bench.tfx if name == "tfx_bsl" else sys.executable)
        require_same(
            f"The records of {name}",
            *measure("readers.digests", [_files(bench), peer["files"]], rows // share).values(),
        )
        yield rates(f"Convert the click log, against {title}", "rows", ours, peer)
        if name == "tfx_bsl":
            yield "Start-up, which that leaves out", *(f"{run['startup']:.1f} s" for run in (ours, peer)), ""
    yield rates("The same, against Shardsmith with 1 worker", "rows", ours, one)
    yield bench.disk(ours)
    parse = measure("converters.pyarrow_parse", log, bench.repeats)["cpu"]
    yield (
        "Its CPU time, against pyarrow only parsing",
        f"{ours['cpu']:.1f} s",
        f"{parse:.1f} s",
        f"{ours['cpu'] / parse:.2f}x as much",
    )


def read(bench: Bench) -> Iterator[Row]:
    log, dataset, both = _log(bench, bench.scaled(1_500_000)), bench.folder / "out", ("shardsmith", "tf.data")

    def compare(title: str, *arguments: object) -> tuple[Row, Runs]:
        ours, peer = (measure("readers.epochs", who, dataset, *arguments) for who in both)
        require_same("The rows", ours["items"], peer["items"])
        return rates(title, "rows", ours, peer), [ours, peer]

    bench.convert("Table", log, None, _OPTIONS | {"hash": {"C*": click_log.BUCKETS}}, repeats=1)
    hashed = measure("readers.digest_of_epoch", "shardsmith", dataset)
    yield compare("Read the click log, ids hashed, batch 4096, against tf.data", 4096, bench.repeats)[0]
    bench.convert("Table", log, None, _OPTIONS, repeats=1)
    for who in both:
        require_same("The epochs", hashed, measure("readers.digest_of_epoch", who, dataset))
    row, runs = compare("The same with text columns", 4096, bench.repeats)
    yield row
    yield compare("The same at batch 256", 256, bench.repeats)[0]
    yield compare("The same at batch 4096 from a cold cache, one run", 4096, 1, True)[0]
    size = sum(map(os.path.getsize, _files(bench)))
    yield "Bytes read for each byte delivered", *(f"{run['read'] / size:.3f}" for run in runs), ""
    yield "The reader's memory beyond TensorFlow", *(f"{run['peak'] / 1e6:.0f} MB" for run in runs), ""
    shares = (measure("readers.waiting", who, dataset, bench.scaled(60), bench.repeats)["share"] for who in both)
    yield "Share of `fit` that the input costs", *(f"{share:.0%}" for share in shares), ""


def counting(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(1 << 26)
    with (path := bench.folder / "ids.csv").open("wb") as file:
        file.write(b"user\n")
        for start in range(0, count, 1 << 20):
            ids = np.arange(start, min(start + (1 << 20), count), dtype=np.uint32) * np.uint32(2654435761)
            file.write(ids.tobytes().hex("\n", 4).encode() + b"\n")
    run = bench.convert("Table", path, None, {"vocab": "user", "top_k": 1_000_000}, repeats=1)
    yield peak(f"Counting {count:,} distinct ids, and cutting them to a million ({run['wall']:.0f} s)", run)


def mixing(bench: Bench) -> Iterator[Row]:
    rows, dataset = bench.scaled(4_000_000), bench.folder / "sorted"
    frame = pd.DataFrame({"text": "x" * 100, "label": np.arange(rows) * 2 // rows})
    shardsmith.convert(shardsmith.Table(frame, label="label"), dataset)
    window = sum(map(os.path.getsize, shardsmith.reader.open(dataset).files())) // 10
    skew = {
        who: measure("readers.mixing", who, dataset, 256, window)["skew"]
        for who in ("shardsmith", "tf.data", "uniform")
    }
    title = "Skew of a batch's classes, on sorted data of 10 windows"
    yield title, f"{skew['shardsmith']:.3f}", f"{skew['tf.data']:.3f}", f"uniform: {skew['uniform']:.3f}"
    shutil.rmtree(dataset)
