"""Cuts all inputs into pieces, several files at a time. Reading, unpacking and hashing leave the GIL free."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from shardsmith.build import progress
from shardsmith.sources.base import Scan
from shardsmith.sources.files import Input
from shardsmith.sources.table import dataframe
from shardsmith.sources.table.block import TablePiece
from shardsmith.sources.table.scan import scan_file
from shardsmith.spec.recipe import Recipe
from shardsmith.spec.table import Table

_SMALL = 1 << 20  # the scan of a smaller file is mostly Python, which threads only slow down


def pieces(inputs: Sequence[tuple[Input, Table]], recipe: Recipe, weight: int, notes: list[str]) -> list[TablePiece]:
    """Returns the pieces in source order, and adds to `notes` in that order too."""
    stop = threading.Event()

    def one(input: Input, spec: Table) -> tuple[list[TablePiece], list[str]]:
        left = input.size  # a compressed file passes more bytes than it has

        def report(size: int) -> None:
            nonlocal left
            if stop.is_set():
                raise CancelledError
            bar.update(min(size, left))
            left -= min(size, left)

        scan = Scan(weight, report)
        found = scan_file(input, spec, scan)
        report(left)
        return found, scan.notes

    found: list[TablePiece] = []
    threads = min(recipe.workers or os.cpu_count() or 1, 16)
    with progress.bar("Scanning", sum(input.size for input, _ in inputs)) as bar, ThreadPoolExecutor(threads) as pool:
        try:
            jobs = [pool.submit(one, input, spec) if input.size > _SMALL else None for input, spec in inputs]
            for (input, spec), job in zip(inputs, jobs, strict=True):
                more, said = job.result() if job else one(input, spec)
                found += more
                notes += said
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    for spec in recipe.sources:
        if spec.frame is not None:
            found += dataframe.pieces(spec, Scan(weight, lambda _: None, notes))
    return found
