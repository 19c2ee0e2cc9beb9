"""The rows of a nightly job over 50,000 token files. They time the whole command, start-up included."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row, median, peak, require_same
from benchmarks.sequences import token_text


def _add(folder: Path, names: range, length: int) -> None:
    """Most files are links to a few, so that the page cache holds them all."""
    first: list[Path] = []
    for i, name in enumerate(names):
        (path := folder / ("benign", "malicious")[i % 2] / f"app{name}.csv").parent.mkdir(parents=True, exist_ok=True)
        if i < 100:
            path.write_bytes(token_text(name, length))
            first.append(path)
        else:
            os.link(first[i % 100], path)


def rows(bench: Bench) -> Iterator[Row]:
    raw, count = bench.folder / "raw", bench.scaled(50_000)
    _add(raw, range(0, 1000 * (count - 3), 1000), 50_000)
    _add(raw, range(999, 3000, 1000), 5_000_000)

    def night() -> dict[str, float]:
        began = time.perf_counter()
        command = [sys.executable, "-m", "shardsmith", "convert", "tokens", raw, "-o", bench.folder / "out", "--json"]
        summary = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return {"wall": time.perf_counter() - began, "records": summary["records"]["train"]}

    full = bench.convert("Tokens", raw, None, {}, repeats=1)
    yield peak(f"Converting {count:,} token files, three of them 5 million long", full)
    yield peak(
        "Reading windows of that, beyond TensorFlow", bench.read({}, {"tokens": ("Window", 4096)}, epochs=0, repeats=1)
    )
    quiet, busy = [night() for _ in range(bench.repeats)], []
    for number in range(1, bench.repeats + 1):
        _add(raw, range(number, 1000 * count, 100_000), 50_000)
        busy.append(night())
    require_same("The records", busy[-1]["records"], sum(1 for _ in raw.glob("*/*")))
    for title, runs in (("nothing changed", quiet), ("1% added, scattered", busy)):
        seconds = median(runs, "wall")
        yield (
            f"A night with {title}, against a full conversion",
            f"{seconds:.1f} s",
            f"{full['wall']:.0f} s",
            f"{seconds / full['wall']:.1%}",
        )
