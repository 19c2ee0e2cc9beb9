"""Makes the data, runs each contender in turn, checks that they agree, and prints medians as Markdown."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import shardsmith
from benchmarks import click_log
from benchmarks.meter import measure

Row = tuple[str, str, str, str]  # work, Shardsmith, peer, ratio
Runs = list[dict[str, Any]]


def median(runs: Runs, figure: str) -> float:
    return statistics.median(run[figure] for run in runs)


def require_same(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        sys.exit(f"{what} differ: Shardsmith has {ours}, and the peer {theirs}")


class Bench:
    def __init__(self, folder: Path, rows: int, repeats: int, tfx_python: str) -> None:
        self.folder, self.rows, self.repeats, self.tfx_python = folder, rows, repeats, tfx_python
        self.cores = joblib.cpu_count()
        self.log = click_log.write(folder / "log.csv", rows)
        self.small = click_log.write(folder / "small.csv", 20_000)

    def _convert(self, who: str, source: Path, workers: int) -> dict[str, Any]:
        shutil.rmtree(output := self.folder / who, ignore_errors=True)
        python = self.tfx_python if who == "tfx_bsl" else sys.executable
        return measure(f"converters.{who}", source, self.small, output, workers, python=python)

    def _in_turn(self, **contenders: Callable[[], dict[str, Any]]) -> dict[str, Runs]:
        runs: dict[str, Runs] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, run in contenders.items():
                runs[name].append(run())
        return runs

    def convert(self) -> Iterator[Row]:
        share = 8  # a loop would take minutes a run, so it gets the head of the file
        head = click_log.write(self.folder / "head.csv", self.rows // share)
        runs = self._in_turn(
            one=lambda: self._convert("shardsmith", self.log, 1),
            ours=lambda: self._convert("shardsmith", self.log, self.cores),
            tfx=lambda: self._convert("tfx_bsl", self.log, self.cores),
            loop=lambda: self._convert("example_loop", head, self.cores),
            tuned=lambda: self._convert("tuned_loop", head, self.cores),
            parse=lambda: self._convert("pyarrow_parse", self.log, 1),
        )
        for peer, rows in (("tfx", self.rows), ("loop", self.rows // share), ("tuned", self.rows // share)):
            digests = [measure("readers.digest_of_files", runs[who][-1]["files"], rows) for who in ("ours", peer)]
            require_same(f"The records of {peer}", *digests)
        wall = {
            name: median(found, "wall") * (share if name in ("loop", "tuned") else 1) for name, found in runs.items()
        }
        peers = {
            "tfx": "tfx-bsl",
            "loop": "the usual Example loop",
            "tuned": "the Example loop, filling messages in place",
            "one": "Shardsmith with 1 worker",
        }
        for peer, title in peers.items():
            ratio = f"{wall[peer] / wall['ours']:.1f}x faster"
            yield f"Convert, against {title}", f"{wall['ours']:.2f} s", f"{wall[peer]:.1f} s", ratio
        ours, parse = median(runs["ours"], "cpu"), median(runs["parse"], "cpu")
        yield (
            "Convert, CPU time against pyarrow only parsing",
            f"{ours:.1f} s",
            f"{parse:.1f} s",
            f"{ours / parse:.2f}x as much",
        )
        yield (
            "Start-up left out above, against tfx-bsl",
            *(f"{median(runs[who], 'startup'):.1f} s" for who in ("ours", "tfx")),
            "",
        )

    def read(self) -> Iterator[Row]:
        dataset = self.folder / "read"
        shardsmith.convert(shardsmith.Table(self.log, label=click_log.LABEL), dataset)
        both = ("shardsmith", "tf.data")
        require_same("The epochs", *(measure("readers.digest_of_epoch", who, dataset) for who in both))

        def rates(title: str, ours: Runs, peer: Runs) -> Row:
            require_same("The rows", *({run["rows"] for run in runs} for runs in (ours, peer)))
            fast, slow = (self.rows / median(runs, "wall") / 1e6 for runs in (ours, peer))
            return title, f"{fast:.2f} M rows/s", f"{slow:.2f} M rows/s", f"{fast / slow:.1f}x faster"

        for size in (4096, 256):
            runs = self._in_turn(
                **{who: lambda who=who, size=size: measure("readers.epoch", who, dataset, size) for who in both}
            )
            yield rates(f"Read with text columns, batch {size}, against tf.data", *runs.values())
        yield rates(
            "Read from a cold cache, batch 4096, one run",
            *([measure("readers.epoch", who, dataset, 4096, True)] for who in both),
        )
        size = sum(map(os.path.getsize, shardsmith.reader.open(dataset).files()))
        yield "Bytes read for each byte delivered", *(f"{median(runs[who], 'read') / size:.3f}" for who in both), ""
        yield "Reader's memory beyond TensorFlow", *(f"{median(runs[who], 'peak') / 1e6:.0f} MB" for who in both), ""
        runs = self._in_turn(
            **{
                who: lambda who=who: measure("readers.waiting", who, dataset, min(300, self.rows // 4096))
                for who in both
            }
        )
        yield "Share of `fit` that the input costs", *(f"{median(runs[who], 'share'):.0%}" for who in both), ""
        shutil.rmtree(dataset)

    def mixing(self) -> Iterator[Row]:
        rows, dataset = 2 * self.rows, self.folder / "sorted"
        frame = pd.DataFrame({"text": "x" * 100, "label": np.arange(rows) * 2 // rows})
        shardsmith.convert(shardsmith.Table(frame, label="label"), dataset)
        window = sum(map(os.path.getsize, shardsmith.reader.open(dataset).files())) // 10
        skew = {
            who: measure("readers.mixing", who, dataset, 256, window)["skew"]
            for who in ("shardsmith", "tf.data", "uniform")
        }
        title = "Skew of a batch's classes, on sorted data of 10 windows"
        yield title, f"{skew['shardsmith']:.3f}", f"{skew['tf.data']:.3f}", f"uniform: {skew['uniform']:.3f}"
        shutil.rmtree(dataset)

    def memory(self) -> Iterator[Row]:
        runs = {}
        for rows in (self.rows * 9 // 40, self.rows * 9 // 4):
            source = click_log.write(self.folder / "scaled.csv", rows)
            runs[source.stat().st_size] = self._convert("shardsmith", source, self.cores)
        source.unlink()
        (small, first), (large, second) = runs.items()
        title = f"on a {large / 1e9:.1f} GB file, against {small / 1e9:.2f} GB"
        for figure, name, unit, scale in (("peak", "A worker's peak memory", "MB", 1e6), ("wall", "Time", "s", 1)):
            values = (f"{run[figure] / scale:.3g} {unit}" for run in (second, first))
            yield f"{name} {title}", *values, f"{second[figure] / first[figure]:.2f}x as much"

    def startup(self) -> Iterator[Row]:
        tiny = click_log.write(self.folder / "tiny.csv", 1000)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(self.folder / "kernels")}

        def seconds(*arguments: object) -> float:
            shutil.rmtree(self.folder / "tiny", ignore_errors=True)
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "shardsmith", *map(str, arguments)],
                check=True,
                capture_output=True,
                env=environment,
            )
            return time.perf_counter() - began

        convert = ("convert", "table", tiny, "-o", self.folder / "tiny", "--split", "train=0.9,val=0.1")
        yield "A small CSV, the first time, while kernels compile", f"{seconds(*convert):.1f} s", "", ""
        for title, arguments in (("A small CSV", convert), ("`--help`", ["--help"])):
            yield title, f"{statistics.median(seconds(*arguments) for _ in range(5)):.2f} s", "", ""


def main() -> None:
    groups = ("convert", "read", "mixing", "memory", "startup")
    parser = argparse.ArgumentParser(prog="scripts/benchmarks/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rows", type=int, default=4_000_000, help="of the click log (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tfx-python", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="shardsmith-benchmark-") as folder:
        bench = Bench(Path(folder), options.rows, options.repeats, options.tfx_python)
        print(f"{options.rows:,} rows, {bench.cores} cores, medians of {options.repeats}\n")
        print("| Work | Shardsmith | Peer | Ratio |\n|---|---|---|---|")
        for group in options.only:
            for row in getattr(bench, group)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
