"""A click log shaped like Criteo's: a label, 13 integers and 26 hex ids, with 10 to 20% of each column empty."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

LABEL = "clicked"
INTEGERS = [f"I{i}" for i in range(1, 14)]
IDS = [f"C{i}" for i in range(1, 27)]
NAMES = [LABEL, *INTEGERS, *IDS]
TYPES = {name: pa.binary() if name in IDS else pa.int64() for name in NAMES}

BUCKETS = 1 << 26

_STEP = 50_000


def write(path: Path, rows: int) -> Path:
    """A shorter log is the head of a longer one."""
    with path.open("wb") as file:
        file.write(",".join(NAMES).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        for start in range(0, rows, _STEP):
            pyarrow.csv.write_csv(_batch(np.random.default_rng(start)).slice(0, rows - start), file, options)
    return path


def _batch(random: np.random.Generator) -> pa.Table:
    columns = [pa.array((random.random(_STEP) < 0.25).astype(np.int64))]
    for i, name in enumerate(NAMES[1:]):
        empty = random.random(_STEP) < 0.1 + 0.1 * (i % 7) / 6
        if name in INTEGERS:
            columns.append(pa.array(random.lognormal(1 + i % 5, 1.8, _STEP).astype(np.int64) - (i == 1), mask=empty))
        else:
            ranks = (float(2 ** (4 + i % 22)) ** random.random(_STEP)).astype(np.uint64)  # few ids are most rows
            ids = ((ranks + np.uint64(i << 26)) * np.uint64(2654435761)).astype(">u4")
            columns.append(pa.array(np.frombuffer(ids.tobytes().hex().encode(), "S8"), mask=empty).cast(pa.string()))
    return pa.table(columns, names=NAMES)
