"""Time and memory of each kind at ten times the data. Short records pass a shuffle window at the smaller size."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import click_log, frames, pairs, sequences, sparse
from benchmarks.bench import Bench, Row, tenfold
from benchmarks.meter import measure

Made = tuple[Path, dict[str, Any]]  # a source and its options


def _table(folder: Path, count: int) -> Made:
    return click_log.write(folder / "log.csv", count), {"label": click_log.LABEL}


def _tokens(folder: Path, count: int) -> Made:
    texts = [sequences.token_text(seed, 100_000) for seed in range(10)]
    sequences.write_samples(folder, count, "{}.csv", lambda i: texts[i % 10])
    return folder, {"vocab_size": 257}


def _smali(folder: Path, count: int) -> Made:
    app = b"".join(map(sequences.smali_class, range(500)))
    sequences.write_samples(folder, count, "{}.smali", lambda _: app)
    return folder, {}


def _sparse(folder: Path, count: int) -> Made:
    chunks = max(count // 100_000, 4)
    sparse.write_chunks(folder, chunks, count // chunks)
    return folder, {}


def _pairs(folder: Path, count: int) -> Made:
    counts = {"queries": count // 400 + 1, "documents": count // 40 + 1}
    return pairs.write_relations(folder / "relations.txt", count, *counts.values()), pairs.write_texts(folder, counts)


def _frames(folder: Path, count: int) -> Made:
    frames.write_videos(folder, count, 150, [frames.picture(seed, 320, 240) for seed in range(8)])
    return folder, {}


_WINDOWS = {"tokens": ("Window", 4096)}
# By source: how to make it, how many of what at the smaller size, and the batch size and views to read it with.
KINDS = {
    "Table": (_table, 900_000, "rows", 4096, {}),
    "Tokens": (_tokens, 1000, "files", 64, _WINDOWS),
    "Smali": (_smali, 200, "apps", 64, _WINDOWS),
    "Sparse": (_sparse, 1_500_000, "rows", 4096, {}),
    "Pairs": (_pairs, 1_200_000, "pairs", 256, pairs.VIEWS),
    "Frames": (_frames, 100, "videos", 16, frames.CLIP),
}


def rows(bench: Bench) -> Iterator[Row]:
    for kind, (make, count, unit, batch_size, views) in KINDS.items():
        runs: dict[str, list[dict[str, Any]]] = {"converting": [], "reading": []}
        (few := bench.folder / kind).mkdir()
        warm_up, _ = make(few, max(bench.scaled(count) // 200, 4))
        for size in (bench.scaled(count), 10 * bench.scaled(count)):
            (raw := bench.folder / "raw").mkdir()
            source, options = make(raw, size)
            runs["converting"].append(bench.convert(kind, source, warm_up, options, repeats=1))
            runs["reading"].append(measure("contenders.read_numpy", bench.folder / "out", batch_size, views))
            shutil.rmtree(raw)
        yield from tenfold(f"{kind}: {{}} {size:,} {unit}, against a tenth", runs)
