"""Makes the data, runs each contender in turn, checks that they agree, and prints medians as Markdown."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    adopted,
    boxes,
    cores,
    frames,
    images,
    moving_split,
    nightly,
    ordinary_reading,
    ordinary_tables,
    ordinary_use,
    packed,
    pairs,
    predict,
    scaling,
    selections,
    sequences,
    sparse,
    startup,
    tables,
    text,
)
from benchmarks.bench import Bench

GROUPS = {
    "ordinary-tables": ordinary_tables.rows,
    "ordinary-reading": ordinary_reading.rows,
    "ordinary-use": ordinary_use.rows,
    "convert": tables.convert,
    "read": tables.read,
    "mixing": tables.mixing,
    "packed": packed.rows,
    "packed-memory": packed.limits,
    "predict": predict.rows,
    "selection": selections.rows,
    "selection-memory": selections.limits,
    "startup": startup.rows,
    "tokens": sequences.tokens,
    "smali": sequences.smali,
    "apk": sequences.apk,
    "text": text.rows,
    "sparse": sparse.rows,
    "pairs": pairs.rows,
    "frames": frames.rows,
    "images": images.rows,
    "boxes": boxes.rows,
    "adopt": adopted.rows,
    "nightly": nightly.rows,
    "many-files": nightly.many_files,
    "moving-split": moving_split.rows,
    "scaling": scaling.rows,
    "cores": cores.rows,
    "counting-memory": tables.counting,
    "sparse-memory": sparse.limits,
    "pairs-memory": pairs.limits,
    "frames-memory": frames.limits,
    "boxes-memory": boxes.limits,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmarks/run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--scale", type=float, default=1, help="of the data, for a quick look (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tfx-python", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if "convert" in options.only and not options.tfx_python:
        parser.error("the group convert needs tfx-bsl. Run scripts/benchmarks/run, which installs it.")
    print(f"Scale {options.scale:g}, {Bench.cores} cores, medians of {options.repeats}\n")
    print("| Work | Shardsmith | Peer | Ratio |\n|---|---|---|---|")
    for group in options.only:
        with tempfile.TemporaryDirectory(prefix="shardsmith-benchmark-") as folder:
            for row in GROUPS[group](Bench(Path(folder), options.scale, options.repeats, options.tfx_python)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
