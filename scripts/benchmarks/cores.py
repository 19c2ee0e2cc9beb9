"""How converting and reading scale with the number of cores. It needs no TensorFlow."""

import shutil
from collections.abc import Iterator

from benchmarks import click_log
from benchmarks.bench import Bench, Row, rates
from benchmarks.meter import measure
from benchmarks.scaling import KINDS

_HASHED = {"hash": {"C*": click_log.BUCKETS}, "layout": "packed"}
# The kind of source and its further options.
_CASES = {
    "The click log, hashed, `packed`": ("Table", _HASHED),
    "The click log, `rows`": ("Table", {}),
    "Smali": ("Smali", {}),
    "Sparse rows, `packed`": ("Sparse", {"layout": "packed"}),
    "Frames": ("Frames", {}),
}
_SIZE = 4  # times the smaller size of the group `scaling`


def rows(bench: Bench) -> Iterator[Row]:
    counts = sorted({1, min(4, bench.cores), bench.cores})
    raw, few, out = (bench.folder / name for name in ("raw", "few", "out"))
    for title, (kind, more) in _CASES.items():
        make, count, unit, batch_size, views = KINDS[kind]
        for folder in (raw, few):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        source, options = make(raw, _SIZE * bench.scaled(count))
        warm_up, _ = make(few, max(bench.scaled(count) // 20, 4))
        converting, reading = {}, {}
        for cores in counts:
            shutil.rmtree(out, ignore_errors=True)
            arguments = kind, source, warm_up, out, options | more, cores, bench.repeats
            converting[cores] = measure("contenders.convert", *arguments, cores=cores)
            reading[cores] = measure("contenders.read_numpy", out, batch_size, views, bench.repeats, cores=cores)
        for work, runs in (("converting", converting), ("reading", reading)):
            for cores in counts[1:]:
                yield rates(f"{title}: {work} on {cores} cores, against one", unit, runs[cores], runs[1])
