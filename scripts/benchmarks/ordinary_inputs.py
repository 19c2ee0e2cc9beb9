"""Tables of the shapes that people commonly have. Each has the integer column `label`."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

LABEL = "label"
USERS = 100_000

_PLAIN = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")


def _words(random: np.random.Generator, count: int) -> np.ndarray:
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    return np.array(["".join(random.choice(letters, random.integers(3, 10))) for _ in range(count)])


def _skewed(random: np.random.Generator, values: np.ndarray, rows: int) -> pa.Array:
    """Draws values of which a few are most rows."""
    return pa.array(values).take((len(values) ** random.random(rows)).astype(np.int64) - 1)


def _joined(random: np.random.Generator, values: np.ndarray, lengths: np.ndarray, separator: str) -> pa.Array:
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(bounds, _skewed(random, values, bounds[-1])), separator)


def orders(rows: int) -> pa.Table:
    """13 mixed columns: ids, times, prices and short text, some with missing values."""
    random = np.random.default_rng(rows)
    seconds = 1_700_000_000 + np.cumsum(random.integers(0, 20, rows))
    columns = {
        "order": np.arange(rows) + 10_000_000,
        "user": random.integers(0, USERS, rows),
        "time": pa.array(seconds, pa.timestamp("s")),
        "delivered": pa.array((seconds // 86_400 + random.integers(1, 9, rows)).astype(np.int32), pa.date32()),
        "price": random.lognormal(3, 1, rows).round(2),
        "discount": pa.array(random.uniform(0, 0.5, rows).round(2), mask=random.random(rows) < 0.3),
        "rating": pa.array(random.uniform(1, 5, rows).round(1), mask=random.random(rows) < 0.1),
        "quantity": random.geometric(0.4, rows),
        "country": _skewed(random, _words(random, 40), rows),
        "device": _skewed(random, np.array(["phone", "desktop", "tablet", "other"]), rows),
        "product": _skewed(random, _words(random, 5000), rows),
        "is_member": random.random(rows) < 0.3,
        LABEL: random.integers(0, 2, rows),
    }
    return pa.table(columns)


def users() -> pa.Table:
    random = np.random.default_rng(0)
    columns = {"age": random.integers(18, 90, USERS), "city": _skewed(random, _words(random, 500), USERS)}
    return pa.table({"user": random.permutation(USERS), **columns})


def floats(rows: int, columns: int = 28) -> pa.Table:
    random = np.random.default_rng(rows)
    return pa.table({f"x{i}": random.normal(i, 1 + i, rows) for i in range(columns)} | {LABEL: np.arange(rows) % 2})


def pixels(rows: int, columns: int = 784) -> pa.Table:
    """Small integers, of which most are 0."""
    random = np.random.default_rng(rows)
    values = random.integers(0, 256, (columns, rows)) * (random.random((columns, rows)) < 0.2)
    return pa.table({LABEL: np.arange(rows) % 10} | {f"pixel{i}": column for i, column in enumerate(values)})


def reviews(rows: int) -> pa.Table:
    """Text with commas, quotes and line ends."""
    random = np.random.default_rng(rows)
    words = np.array([*_words(random, 5000), "but,", '"really"', "end.\n"])
    words[[2, 30, 9]] = words[-3:]
    text = _joined(random, words, random.integers(10, 120, rows), " ")
    title = _joined(random, words[100:], random.integers(1, 6, rows), " ")
    return pa.table({"review": np.arange(rows), "title": title, "text": text, LABEL: random.integers(1, 6, rows)})


def tagged(rows: int) -> pa.Table:
    """A column of lists whose items are separated by `|`."""
    random = np.random.default_rng(rows)
    tags = _joined(random, _words(random, 2000), random.integers(1, 10, rows), "|")
    return pa.table({"item": np.arange(rows), "tags": tags, LABEL: random.integers(0, 2, rows)})


def write_csv(table: pa.Table, path: Path, *, has_quotes: bool = False) -> Path:
    with gzip.open(path, "wb", 6) if path.suffix == ".gz" else path.open("wb") as file:
        pyarrow.csv.write_csv(table, file, None if has_quotes else _PLAIN)
    return path
