"""What all groups of rows share."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from benchmarks.meter import measure

Row = tuple[str, str, str, str]  # work, Shardsmith, peer, ratio
Runs = list[dict[str, Any]]


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    repeats: int
    tfx: str | None  # the Python that has tfx-bsl, which only the group `convert` needs
    cores: int = joblib.cpu_count()

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    def convert(
        self, kind: str, source: object, small: object, options: dict[str, Any], repeats: int = 0
    ) -> dict[str, Any]:
        """Converts into the folder `out`, and leaves the dataset there."""
        arguments = kind, source, small, self.folder / "out", options, self.cores, repeats or self.repeats
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return measure("contenders.convert", *arguments)

    def disk(self, conversion: dict[str, Any]) -> Row:
        """Sets a conversion into `out` against the disk, which must take its shards before they are published."""
        sizes = [path.stat().st_size for path in self.folder.glob("out/current/*")]
        ours, limit = (
            conversion["wall"],
            measure("contenders.flush", sizes, self.folder / "flushed", self.repeats)["wall"],
        )
        title = f"Its time, against only writing and flushing {sum(sizes) / 1e9:.2f} GB"
        return title, f"{ours:.1f} s", f"{limit:.1f} s", f"{ours / limit:.2f}x as much"

    def read(self, options: dict[str, Any], views: dict[str, Any], epochs: int = 1, repeats: int = 0) -> dict[str, Any]:
        return measure("contenders.read", self.folder / "out", options, views, epochs, repeats or self.repeats)

    def peer(self, contender: str, *arguments: object) -> dict[str, Any]:
        return measure(contender, *arguments, self.cores, self.repeats)


def median(runs: Runs, figure: str) -> float:
    return statistics.median(run[figure] for run in runs)


def require_same(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        sys.exit(f"{what} differ: Shardsmith has {ours}, and the peer {theirs}")


def rates(title: str, unit: str, ours: dict[str, Any], peer: dict[str, Any]) -> Row:
    """Each has the `wall` time in which it did so many `items`."""
    fast, slow = (run["items"] / run["wall"] for run in (ours, peer))
    return title, *(f"{float(f'{rate:.3g}'):,.0f} {unit}/s" for rate in (fast, slow)), f"{fast / slow:.2f}x faster"


def tenfold(title: str, runs: dict[str, Runs]) -> Iterator[Row]:
    """Takes for each kind of work a run, and one with ten times the data. `title` has a place for the work."""
    for work, (small, large) in runs.items():
        figures = (f"{run['wall']:.1f} s, {run['peak'] / 1e6:.0f} MB" for run in (large, small))
        ratios = f"{large['wall'] / small['wall']:.1f}x the time, {large['peak'] / small['peak']:.2f}x the memory"
        yield title.format(work), *figures, ratios


def peak(title: str, run: dict[str, Any]) -> Row:
    return title, f"{run['peak'] / 1e6:.0f} MB", "", ""
