"""Divides all inputs into pieces, several files at a time. It does not read those that are published and unchanged."""

import contextlib
import dataclasses
import functools
import json
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple

from shardsmith import filesystems
from shardsmith.conversion.groups import REVISION, PieceGroup, identity
from shardsmith.conversion.planning import growing
from shardsmith.conversion.provenance import InputRow, stored_path
from shardsmith.conversion.workers import progress
from shardsmith.conversion.workers.pool import WorkerPool
from shardsmith.discovery.files import ABSENT, Input
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels import hashing
from shardsmith.options.encodings import codec_for
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.sources.kinds import Kind
from shardsmith.store.staging import Staging
from shardsmith.system import resources

_SMALL_BYTES = 1 << 20  # the scan of a smaller file is mostly Python, which threads only slow down

Scanned = tuple[Sequence[Piece], list[Note]]  # with notes


class InputScan(NamedTuple):
    """What the next version records of one input's scan."""

    saved: str | None  # as JSON, so that a later run need not read the input to cut it
    variant: str  # its source, its notes and the form of its pieces


class _ScanJob(NamedTuple):
    """The scan of one input, which can also be a job for a cluster."""

    kind: Kind
    input: Input
    spec: Source
    estimated_bytes: int
    rows: Sequence[InputRow]  # the published ones

    @property
    def group(self) -> PieceGroup:
        return PieceGroup((Piece(input=self.input, estimated_bytes=self.input.size, input_bytes=self.input.size),))

    def run(self, _: Staging, report: Callable[[int], None]) -> Scanned:
        return self.cut(report)

    def cut(self, report: Callable[[int], None]) -> Scanned:
        scan = Scan(self.estimated_bytes, report)
        return growing.cut(self.kind, self.input, self.spec, scan, self.rows), scan.notes


class InputScanner:
    """Cuts inputs into pieces. It takes what it can from `known`, the published rows by path, unless it `rereads`."""

    def __init__(self, kind: Kind, max_bytes: int, known: Mapping[str, Sequence[InputRow]], *, rereads: bool) -> None:
        self._kind, self._max_bytes, self._published = kind, max_bytes, known
        self._known = {} if rereads else known
        sources = kind.options.sources
        self._options = {id(spec): hashing.digest([REVISION, max_bytes, spec.reading_options()]) for spec in sources}
        self._numbers = {id(spec): number for number, spec in enumerate(sources)}
        self._stop = threading.Event()
        self._from_cluster: dict[str, Scanned] = {}

    def scan(
        self, found: Sequence[tuple[Input, Source]], workers: WorkerPool, *, has_old_rules: bool
    ) -> tuple[list[Piece], dict[str, InputScan]]:
        """Returns the pieces in source order and the scans by path. The kind's notes get theirs in that order too."""
        kind, pieces, scans = self._kind, list[Piece](), {}
        if workers.cluster and kind.remembered:
            self._scan_on_cluster(found, workers)
        is_remote = not all(filesystems.of(input.path).is_local for input, _ in found)
        threads = 16 if is_remote else min(workers.count or resources.cpu_count(), 16)
        least = -1 if is_remote else _SMALL_BYTES
        self._bar = progress.bar("Scanning", sum(input.size for input, _ in found))
        with self._bar, ThreadPoolExecutor(threads) as pool:
            try:
                jobs = [pool.submit(self._scan_input, *pair) if pair[0].size > least else None for pair in found]
                for (input, spec), job in zip(found, jobs, strict=True):
                    own, notes, scans[input.path] = job.result() if job else self._scan_input(input, spec)
                    pieces += own
                    kind.notes += notes
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
        seen: Counter[str] = Counter()
        scan = Scan(self._max_bytes, lambda _: None, kind.notes, has_old_rules=has_old_rules)
        for spec in (spec for spec in kind.options.sources if spec.in_memory):
            for piece in kind.in_memory(spec, scan):
                # Data in memory has no path to tell copies apart, and no two tasks may have the same key.
                seen[key := identity(piece)] += 1
                pieces.append(piece.replace(digest=f"{piece.digest}-{seen[key]}") if seen[key] > 1 else piece)
        return pieces, scans

    def _scan_on_cluster(self, found: Sequence[tuple[Input, Source]], workers: WorkerPool) -> None:
        large = [pair for pair in found if pair[0].size > self._kind.max_unscanned_bytes or pair[0].size == ABSENT]
        unknown = [(input, spec) for input, spec in large if not self._recall(input, spec)]
        if jobs := [_ScanJob(self._kind, input, spec, self._max_bytes, self._rows(input)) for input, spec in unknown]:
            self._kind.prepare()
            self._from_cluster = dict(zip((job.input.path for job in jobs), workers.map(jobs, "Scanning"), strict=True))

    def _rows(self, input: Input) -> Sequence[InputRow]:
        return self._published.get(stored_path(input.path), ())

    def _options_key(self, input: Input, spec: Source) -> str:
        """Stands for the options that an input is cut with. A codec for another file does not change it."""
        return self._options[id(spec)] + (codec_for(spec.encodings, input.path) or "")

    def _recall(self, input: Input, spec: Source) -> tuple[str, Scanned] | None:
        rows = self._known.get(stored_path(input.path), ())
        saved = next((row.scan for row in rows if row.scan and row[1:5] == input[1:]), None)
        if saved and saved.startswith(f'["{self._options_key(input, spec)}"'):
            with contextlib.suppress(KeyError, TypeError, ValueError):  # it is cut again if its scan is unreadable
                return saved, _from_json(saved, input, self._kind.remembered)
        return None

    def _scan_input(self, input: Input, spec: Source) -> tuple[Sequence[Piece], list[Note], InputScan]:
        left = max(input.size, 0)  # a compressed file passes more bytes than it has

        def report(size: int) -> None:
            nonlocal left
            if self._stop.is_set():
                raise CancelledError
            self._bar.update(min(size, left))
            left -= min(size, left)

        saved = None
        if recalled := self._recall(input, spec):
            saved, (pieces, notes) = recalled
        else:
            job = _ScanJob(self._kind, input, spec, self._max_bytes, self._rows(input))
            pieces, notes = self._from_cluster.get(input.path) or job.cut(report)
            if pieces and pieces[0].digest:
                saved = json.dumps(
                    [self._options_key(input, spec), pieces, notes], default=_to_json, separators=(",", ":")
                )
            else:
                pieces = self._with_digest(input, pieces)
        report(left)
        notes = notes if pieces else [*notes, f"{shown(input.path)} is empty."]
        variant = ascii([self._numbers[id(spec)], input.split, notes, pieces and pieces[0].variant()])
        return pieces, notes, InputScan(saved, sys.intern(variant))

    def _with_digest(self, input: Input, pieces: Sequence[Piece]) -> Sequence[Piece]:
        """Takes an input that its scan did not read. It is read now only if it may be a known one that was touched."""
        rows = self._known.get(stored_path(input.path))
        if not pieces or not rows or not rows[0].size == input.size != ABSENT:
            return pieces
        with contextlib.suppress(OSError):  # its task will say why
            digest = rows[0].hash if rows[0][1:5] == input[1:] else pieces[0].read_digest()
            pieces = [piece.replace(digest=digest) for piece in pieces]
        return pieces


def _to_json(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    return {"class": kind.__name__, **{name: getattr(value, name) for name in _saved_fields(kind)}}


@functools.cache
def _saved_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name != "input"]


def _from_json(saved: str, input: Input, classes: Sequence[type]) -> Scanned:
    """Restores a scan from its JSON. It makes nothing but the given dataclasses."""
    known = {each.__name__: each for each in (*classes, Doubt)}

    def with_tuples(value: object) -> object:
        return tuple(map(with_tuples, value)) if isinstance(value, list) else value

    def build(fields: dict[str, Any]) -> Any:
        made = known[fields.pop("class")]
        values = {key: with_tuples(value) for key, value in fields.items()}
        return made(**values, **{"input": input} if issubclass(made, Piece) else {})

    _, pieces, notes = json.loads(saved, object_hook=build)
    return pieces, notes
