"""The rows of a nightly job over many files. They time the whole command, start-up included."""

import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row, median, peak, require_same
from benchmarks.meter import measure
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


def _night(kind: str, raw: Path, out: Path) -> dict[str, float]:
    """Starts the command from a small process, because Linux begins a child's peak memory at its parent's."""
    return measure("nightly.run_command", kind, raw, out)


def run_command(kind: str, raw: str, out: str) -> dict[str, float]:
    """Runs the command. Its CPU time includes its workers', and its peak memory is that of the largest process."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "shardsmith", "convert", kind, raw, "-o", out, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        printed, (_, _, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if "error" in (summary := json.loads(printed)):
        sys.exit(summary["error"])
    return {
        "wall": time.perf_counter() - began,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak": usage.ru_maxrss * 1024,
        "records": summary["records"]["train"],
    }


def many_files(bench: Bench) -> Iterator[Row]:
    """Each file holds one small record. `--scale 5` makes a million."""
    count = bench.scaled(200_000)
    for kind, text in (("tokens", "{0},2,3\n"), ("table", "id,value\n{0},2\n")):
        raw, out = bench.folder / kind, bench.folder / f"{kind}-out"

        def add(number: int, raw: Path = raw, text: str = text) -> None:
            (folder := raw / f"class{number // 1000 % 2}" / str(number // 1000)).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.csv").write_text(text.format(number % 100))

        for number in range(count):
            add(number)
        full, quiet, busy = _night(kind, raw, out), [], []
        for number in range(count, count + bench.repeats):  # in turn, so that both see the same noise
            quiet.append(_night(kind, raw, out))
            add(number)
            busy.append(_night(kind, raw, out))
        require_same("The records", busy[-1]["records"], count + bench.repeats)
        title, ours, base = f"{count:,} small files of kind {kind}", median(busy, "cpu"), median(quiet, "cpu")
        yield f"Converting {title}", f"{full['wall']:.0f} s, {full['peak'] / 1e6:.0f} MB", "", ""
        yield (
            f"A night that adds one to {title}, against one with no change, CPU time",
            f"{ours:.1f} s, {median(busy, 'peak') / 1e6:.0f} MB",
            f"{base:.1f} s, {median(quiet, 'peak') / 1e6:.0f} MB",
            f"{ours / base:.2f}x as much",
        )


def rows(bench: Bench) -> Iterator[Row]:
    raw, count = bench.folder / "raw", bench.scaled(50_000)
    _add(raw, range(0, 1000 * (count - 3), 1000), 50_000)
    _add(raw, range(999, 3000, 1000), 5_000_000)

    night = functools.partial(_night, "tokens", raw, bench.folder / "out")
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
