"""Reading ordinary numeric data in both layouts, against fancy indexing of a memory-mapped `.npy` file."""

import shutil
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import shardsmith
from benchmarks import ordinary_inputs as inputs
from benchmarks.bench import Bench, Row, rates, require_same
from benchmarks.meter import measure, repeated
from benchmarks.ordinary_inputs import LABEL
from shardsmith import reader

_BINS = 32
# By name of the data, its rows, and then the title, batch size and view of each way to read it.
CASES = {
    "floats": (
        2_000_000,
        [
            ("28 floats, batch 4096", 4096, None),
            ("28 floats, batch 256", 256, None),
            ("28 floats with `Standardize`", 4096, "Standardize"),
            ("28 floats with `Quantiles`", 4096, "Quantiles"),
        ],
    ),
    "pixels": (120_000, [("784 small integer columns as one matrix", 256, None)]),
    "images": (100_000, [("Arrays of 32 x 32 x 3 bytes", 256, None)]),
    "embeddings": (200_000, [("Embeddings of 384 floats", 256, None)]),
}


def rows(bench: Bench) -> Iterator[Row]:
    yield from _layout_rows(bench, "packed")
    yield from _layout_rows(bench, "rows")


def _layout_rows(bench: Bench, layout: str) -> Iterator[Row]:
    ratios = []
    for name, (count, ways) in CASES.items():
        shutil.rmtree(folder := bench.folder / "case", ignore_errors=True)
        size = count // 4 if (name, layout) == ("pixels", "rows") else count  # each cell takes 18 bytes there
        measure("ordinary_reading.write_data", name, folder, bench.scaled(size), layout)
        for title, *way in ways:
            ours = measure("ordinary_reading.loader_epochs", folder, *way, bench.repeats)
            peer = measure("ordinary_reading.memmap_epochs", folder, *way, bench.repeats)
            require_same("The rows and their labels", (ours["items"], ours["total"]), (peer["items"], peer["total"]))
            ratios.append(peer["wall"] / ours["wall"])
            yield rates(f"{title}, `{layout}`, against a memory map", "rows", ours, peer)
    yield f"The geometric mean of these {len(ratios)}", "", "", f"{statistics.geometric_mean(ratios):.2f}x faster"


def write_data(name: str, place: str, count: int, layout: str) -> dict[str, Any]:
    """Writes the dataset, and the same values as `x.npy` and `y.npy` in the type that the loader delivers."""
    folder, random = Path(place), np.random.default_rng(0)
    folder.mkdir()
    if name in ("floats", "pixels"):
        table = getattr(inputs, name)(count)
        x = np.stack([column.to_numpy() for column in table.drop_columns(LABEL).columns], axis=1)
        x, y = x.astype(np.float32) if name == "floats" else x, table[LABEL].to_numpy()
        source = shardsmith.Table(table, label=LABEL)
    else:
        x = random.integers(0, 256, (count, 32, 32, 3), np.uint8)
        if name == "embeddings":
            x = random.standard_normal((count, 384), np.float32)
        y = np.arange(count) % 10
        source = shardsmith.Arrays({"x": x, LABEL: y}, label=LABEL)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    shardsmith.convert(source, folder / "out", layout=layout)
    return {}


def _timed(epoch: Callable[[], Iterable[tuple[Any, np.ndarray]]], repeats: int) -> dict[str, Any]:
    """The epoch that adds up the labels also warms up."""
    total = sum(int(label.sum()) for _, label in epoch())
    return repeated(repeats, lambda: sum(len(label) for _, label in epoch())) | {"total": total}


def loader_epochs(place: str, batch_size: int, view: str | None, repeats: int) -> dict[str, Any]:
    names = [name for name in reader.open(Path(place, "out")).features if name != LABEL]
    made = {"Standardize": reader.Standardize(), "Quantiles": reader.Quantiles(_BINS)}
    options = {"views": dict.fromkeys(names, made[view])} if view else {}
    if len(names) > 1:
        options["stack"] = {"x": names}
    loader = reader.Loader(Path(place, "out"), batch_size=batch_size, **options)
    return _timed(lambda: loader, repeats)


def memmap_epochs(place: str, batch_size: int, view: str | None, repeats: int) -> dict[str, Any]:
    x, y = (np.asarray(np.load(Path(place, name), mmap_mode="r")) for name in ("x.npy", "y.npy"))
    random = np.random.default_rng(0)
    mean, std = (x.mean(axis=0), x.std(axis=0)) if view == "Standardize" else (0, 1)
    edges = np.quantile(x[:100_000], np.arange(1, _BINS) / _BINS, axis=0).T.astype(x.dtype) if view else ()

    def epoch() -> Iterator[tuple[Any, np.ndarray]]:
        order = random.permutation(len(x))
        for start in range(0, len(x), batch_size):
            batch = x[chosen := order[start : start + batch_size]]
            if view == "Standardize":
                batch = (batch - mean) / std
            elif view == "Quantiles":
                batch = np.stack([own.searchsorted(column) for own, column in zip(edges, batch.T, strict=True)], axis=1)
            yield batch, y[chosen]

    return _timed(epoch, repeats)
