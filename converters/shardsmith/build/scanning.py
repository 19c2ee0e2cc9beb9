"""Cuts all inputs into pieces, several files at a time, and spares those that the published version knows."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from shardsmith.build import inputs, progress
from shardsmith.build.inputs import Row
from shardsmith.build.task import REVISION
from shardsmith.records import hashing
from shardsmith.sources.base import Kind, Piece, Scan
from shardsmith.sources.files import ABSENT, Input
from shardsmith.spec.source import Source

_SMALL = 1 << 20  # the scan of a smaller file is mostly Python, which threads only slow down


class Scanner:
    def __init__(self, kind: Kind, weight: int, known: dict[str, list[Row]]) -> None:
        self.scans: dict[str, str] = {}  # by path, what a later run needs in order to skip the scan
        self._kind, self._weight, self._known = kind, weight, known
        self._options = {
            id(spec): hashing.digest([REVISION, weight, spec.model_dump(exclude={"split", *spec.path_options})])
            for spec in kind.options.sources
        }
        self._stop = threading.Event()

    def pieces(self, found: Sequence[tuple[Input, Source]], threads: int | None) -> list[Piece]:
        """Returns the pieces in source order, and adds to the kind's notes in that order too."""
        pieces: list[Piece] = []
        self._bar = progress.bar("Scanning", sum(input.size for input, _ in found))
        with self._bar, ThreadPoolExecutor(min(threads or os.cpu_count() or 1, 16)) as pool:
            try:
                jobs = [pool.submit(self._one, *pair) if pair[0].size > _SMALL else None for pair in found]
                for (input, spec), job in zip(found, jobs, strict=True):
                    more, said = job.result() if job else self._one(input, spec)
                    pieces += more
                    self._kind.notes += said
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
        for spec in self._kind.options.sources:
            if spec.in_memory:
                pieces += self._kind.in_memory(spec, Scan(self._weight, lambda _: None, self._kind.notes))
        return pieces

    def _one(self, input: Input, spec: Source) -> tuple[Sequence[Piece], list[str]]:
        left = max(input.size, 0)  # a compressed file passes more bytes than it has

        def report(size: int) -> None:
            nonlocal left
            if self._stop.is_set():
                raise CancelledError
            self._bar.update(min(size, left))
            left -= min(size, left)

        rows, options = self._known.get(inputs.name(input.path), []), self._options[id(spec)]
        is_same = bool(rows) and rows[0][1:5] == input[1:]
        frozen = next((row.scan for row in rows if row.scan), None) if is_same else None
        if frozen and (thawed := inputs.thaw(frozen, options, input, self._kind.remembered)):
            self.scans[input.path] = frozen
            report(left)
            return thawed
        scan = Scan(self._weight, report)
        pieces = self._kind.scan(input, spec, scan)
        if pieces and pieces[0].digest:
            self.scans[input.path] = inputs.freeze(options, pieces, scan.notes)
        elif pieces and rows and rows[0].size == input.size != ABSENT:
            pieces = [pieces[0].but(digest=rows[0].hash if is_same else _digest(pieces[0]))]
        report(left)
        return pieces, scan.notes


def _digest(piece: Piece) -> str:
    try:
        return piece.read_digest()
    except OSError:  # its task will say why
        return ""
