"""Everyday ways to read a small and a large table, each from its files, against the obvious pandas or NumPy code."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

import shardsmith
from benchmarks import ordinary_inputs as inputs
from benchmarks.bench import Bench, Row, require_same
from benchmarks.meter import measure, repeated
from benchmarks.ordinary_inputs import LABEL
from shardsmith import reader

_GROUP_ROWS = 8
_COLUMNS = [f"x{number}" for number in range(28)]
_OPTIONS = {"features": _COLUMNS, "stack": {"x": "x*"}}

Batches = Iterable[tuple[Any, np.ndarray]]


def _loader(data: Any, batch_size: int, **options: Any) -> reader.Loader:
    return reader.Loader(data, batch_size=batch_size, **_OPTIONS, **options)


def _shuffled(x: np.ndarray, y: np.ndarray, batch_size: int, samples: np.ndarray | None = None) -> Batches:
    """`samples` has the rows of each sample. By default each row is one."""
    order = np.random.default_rng(0).permutation(len(x) if samples is None else samples)
    return ((x[rows], y[rows]) for rows in np.split(order, range(batch_size, len(order), batch_size)))


def _mapped(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(np.load(folder / "x.npy", mmap_mode="r")), np.load(folder / "y.npy")


def _count(batches: Batches) -> int:
    return sum(label.size for _, label in batches)


def _where(folder: Path) -> int:
    return _count(_loader(reader.open(folder / "out").select().where(pc.field("x0") > 0), 256))


def _where_in_pandas(folder: Path) -> int:
    frame = pd.read_parquet(folder / "table.parquet")
    frame = frame[frame["x0"] > 0]
    return _count(_shuffled(np.ascontiguousarray(frame[_COLUMNS]), frame[LABEL].to_numpy(), 256))


def _groups(folder: Path) -> int:
    return _count(_loader(reader.open(folder / "out").select().groups("query", size=_GROUP_ROWS), 64))


def _groups_in_pandas(folder: Path) -> int:
    frame = pd.read_parquet(folder / "table.parquet")
    groups = np.stack(list(frame.groupby("query").indices.values()))
    return _count(_shuffled(np.ascontiguousarray(frame[_COLUMNS]), frame[LABEL].to_numpy(), 64, groups))


def _first_batch(batches: Batches) -> int:
    return len(next(iter(batches))[1])


def _fit(folder: Path, *, has_loader: bool) -> int:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    x = keras.Input((len(_COLUMNS),), name="x")
    model = keras.Model({"x": x}, keras.layers.Dense(1)(x))
    model.compile("sgd", "binary_crossentropy")
    if has_loader:
        model.fit(_loader(folder / "out", 256).keras(), shuffle=False, verbose=0)
    else:
        numbers, labels = _mapped(folder)
        model.fit({"x": numbers}, labels, batch_size=256, verbose=0)
    return int(model.optimizer.iterations.numpy())


# By title, our way and the peer's. Each returns the number of rows or steps that it did.
WAYS: dict[str, tuple[Callable[[Path], int], Callable[[Path], int]]] = {
    "`where` and an epoch, against pandas": (_where, _where_in_pandas),
    "`groups` and an epoch, against pandas": (_groups, _groups_in_pandas),
    "The first batch of a new loader, against a memory map": (
        lambda folder: _first_batch(_loader(folder / "out", 256)),
        lambda folder: _first_batch(_shuffled(*_mapped(folder), 256)),
    ),
    "An epoch in batches of 32, against a memory map": (
        lambda folder: _count(_loader(folder / "out", 32)),
        lambda folder: _count(_shuffled(*_mapped(folder), 32)),
    ),
    "An epoch of `fit` on JAX with `loader.keras()`, against arrays": (
        lambda folder: _fit(folder, has_loader=True),
        lambda folder: _fit(folder, has_loader=False),
    ),
}


def rows(bench: Bench) -> Iterator[Row]:
    for groups in (bench.scaled(2_500), bench.scaled(125_000)):
        shutil.rmtree(folder := bench.folder / "case", ignore_errors=True)
        measure("ordinary_use.write_data", folder, groups)
        for title in WAYS:
            ours, peer = (measure("ordinary_use.time_way", folder, title, side, bench.repeats) for side in (0, 1))
            require_same("The rows", ours["items"], peer["items"])
            times = (f"{1000 * run['wall']:,.1f} ms" for run in (ours, peer))
            yield f"{title}, {groups * _GROUP_ROWS:,} rows", *times, f"{peer['wall'] / ours['wall']:.2f}x the speed"


def write_data(place: str, groups: int) -> dict[str, Any]:
    """Writes 28 floats, a label and a query as a dataset, as Parquet and as `.npy` files."""
    folder, table = Path(place), inputs.floats(groups * _GROUP_ROWS)
    folder.mkdir()
    frame = table.to_pandas().astype(dict.fromkeys(_COLUMNS, np.float32))
    frame["query"] = np.arange(len(frame)) // _GROUP_ROWS
    frame.to_parquet(folder / "table.parquet")
    np.save(folder / "x.npy", np.ascontiguousarray(frame[_COLUMNS]))
    np.save(folder / "y.npy", frame[LABEL])
    shardsmith.convert(shardsmith.Table(folder / "table.parquet", label=LABEL), folder / "out", layout="packed")
    return {}


def time_way(place: str, title: str, side: int, repeats: int) -> dict[str, Any]:
    work = WAYS[title][side]
    work(Path(place))
    return repeated(repeats, lambda: work(Path(place)))
