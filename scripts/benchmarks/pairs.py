"""The rows of query/document pairs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.bench import Bench, Row, peak, rates, require_same
from shardsmith import reader

_LENGTHS = {"query": 16, "document": 128}
VIEWS = {name: ("Window", length) for name, length in _LENGTHS.items()}


def texts(count: int, mean: int) -> Iterator[str]:
    random = np.random.default_rng(mean)
    some = [" ".join(map(str, (30_000 ** random.random(1 + random.poisson(mean))).astype(int))) for _ in range(5000)]
    return (some[i] for i in random.integers(0, len(some), count))


def write_relations(path: Path, count: int, queries: int, documents: int) -> Path:
    random = np.random.default_rng(0)
    pairs = zip(*(random.integers(0, high, count).tolist() for high in (2, queries, documents)), strict=True)
    path.write_text("".join(f"{label} q{query} d{document}\n" for label, query, document in pairs))
    return path


def write_texts(folder: Path, counts: dict[str, int]) -> dict[str, Path]:
    """Writes a file of `id<TAB>text` for each side."""
    for (side, count), mean in zip(counts.items(), (8, 60), strict=True):
        with (folder / side).open("w") as file:
            file.writelines(f"{side[0]}{i}\t{text}\n" for i, text in enumerate(texts(count, mean)))
    return {side: folder / side for side in counts}


def rows(bench: Bench) -> Iterator[Row]:
    counts = {"queries": bench.scaled(5000), "documents": bench.scaled(50_000)}
    for (side, count), mean in zip(counts.items(), (8, 100), strict=True):
        (bench.folder / side).mkdir()
        for i, text in enumerate(texts(count, mean)):
            (bench.folder / side / f"{side[0]}{i}").write_text(text)
    relations = write_relations(bench.folder / "relations.txt", bench.scaled(2_000_000), *counts.values())
    bench.convert("Pairs", relations, None, {side: bench.folder / side for side in counts}, repeats=1)
    lines = relations.read_text().splitlines()[:256]
    views = {name: reader.Window(length) for name, length in _LENGTHS.items()}
    ours, _ = next(iter(reader.Loader(bench.folder / "out", batch_size=256, shuffle=False, views=views, fill=0)))
    require_same(
        "The batches", *({k: v.tolist() for k, v in each.items()} for each in (ours, _batch(bench.folder, lines)))
    )
    ours, peer = bench.read({"batch_size": 256}, VIEWS), bench.peer("pairs.file_reads", bench.folder, relations)
    yield rates("Read pairs, batch 256, against two file reads a sample", "pairs", ours, peer)


def limits(bench: Bench) -> Iterator[Row]:
    counts = {"queries": bench.scaled(100_000), "documents": bench.scaled(2_000_000)}
    relations = write_relations(bench.folder / "relations.txt", bench.scaled(2_000_000), *counts.values())
    options = write_texts(bench.folder, counts) | {"tokenizer": "words"}
    yield peak(
        "Converting pairs over 2 million documents, as words",
        bench.convert("Pairs", relations, None, options, repeats=1),
    )
    yield peak("Reading that, beyond TensorFlow", bench.read({"batch_size": 256}, VIEWS, epochs=0, repeats=1))


def _batch(folder: object, lines: list[str]) -> dict[str, Any]:
    batch = {name: np.zeros((len(lines), length), np.int32) for name, length in _LENGTHS.items()}
    for row, line in enumerate(lines):
        for side, name, out in zip(("queries", "documents"), line.split()[1:], batch.values(), strict=True):
            with open(f"{folder}/{side}/{name}", "rb", buffering=0) as file:
                ids = np.fromstring(file.read(), np.int32, sep=" ")[: out.shape[1]]
            out[row, : len(ids)] = ids
    return batch


def file_reads(folder: str, relations: str, workers: int, repeats: int) -> dict[str, Any]:
    def batches(lines: list[str]) -> int:
        return sum(len(_batch(folder, lines[i : i + 256])["query"]) for i in range(0, len(lines), 256))

    return contenders.in_processes(batches, Path(relations).read_text().splitlines()[:100_000], workers, repeats)
