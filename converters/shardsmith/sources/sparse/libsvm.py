"""libsvm and libffm text: `label[,label...] [qid:N] [field:]index:value ... [# comment]`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.floating import Float64
from shardsmith.records import arrays
from shardsmith.records.jit import Bytes, Int32s, OutInt32Table, OutIntTable, inline, kernel
from shardsmith.records.machine import load8, load32, widen
from shardsmith.records.spans import Spans
from shardsmith.sources import cutting
from shardsmith.sources import rows as lines
from shardsmith.sources.base import Reject, Scan
from shardsmith.sources.cutting import TextPiece
from shardsmith.sources.facts import Facts
from shardsmith.sources.files import Input, shown
from shardsmith.sources.labels import Labels
from shardsmith.sources.sparse.block import FEATURES, FIELDS, Block, SparsePiece
from shardsmith.sources.sparse.rows import Rows
from shardsmith.sources.table import cells, fitting
from shardsmith.sources.text import TextFile
from shardsmith.spec.errors import DataError
from shardsmith.store.manifest import Spelling
from shardsmith.store.scratch import Scratch

_LINES = lines.Syntax()
_POINT = Spelling(decimal=".")
# What is noted of a line: its counts, its qid or -1, and the place of a fault or else one of the two states.
_LABELS, _ENTRIES, _QID, _FAULT = range(4)
_SOUND, _BLANK = -1, -2
_QID_WORD = int.from_bytes(b"qid:", "little")


@dataclass(frozen=True, kw_only=True)
class LibsvmPiece(TextPiece, SparsePiece):
    def identity(self) -> list[Any]:
        return [*super().identity(), self.names]

    @property
    def effort(self) -> int:
        return 3 * self.weight

    def blocks(self, facts: Facts, scratch: Scratch, digests: dict[str, str]) -> Iterator[Block]:
        done = 0
        with self.scanner(1 << 20) as scanner:
            for rows in scanner.rows(1, 1 << 14):
                found = self._block(rows, facts)
                found.work, done = scanner.offset - done, scanner.offset
                yield found

    def _block(self, rows: lines.Rows, facts: Facts) -> Block:
        whole, has_fields = rows.whole, FIELDS in self.names
        room = int(whole.sizes.sum()) // 2 + len(rows) + 1
        notes, numbers, spans = (
            np.empty((4, len(rows)), np.int64),
            np.empty((2, room), np.int64),
            np.empty((4, room), np.int32),
        )
        _parse(whole.data, whole.starts.copy(), whole.sizes, has_fields, notes, numbers, spans)
        rejects = []
        for row in np.flatnonzero(notes[_FAULT] >= 0).tolist():
            token = (
                rows.raw(row)[notes[_FAULT, row] - whole.starts[row] :].split()[0].decode("utf-8", "backslashreplace")
            )
            reason = f"an entry must be {'field:' * has_fields}index:value, with an index of 0 or more"
            rejects.append(Reject(self.input.path, rows.line(row), reason, value=token, record=rows.text(row)))
        is_row = notes[_FAULT] == _SOUND
        skipped, rows, notes = len(rows) - int(is_row.sum()) - len(rejects), rows[is_row], notes[:, is_row]

        bounds, count = arrays.bounds_of(notes[_ENTRIES]), int(notes[_LABELS].sum())
        labels = Labels.of_text(Spans(whole.data, *spans[:2, :count]), notes[_LABELS], facts)
        texts = Spans(whole.data, *spans[2:, : bounds[-1]])
        values = fitting.fit(cells.classify(texts, _POINT), Float64(name=""), _POINT, declared=True).array
        is_bad = np.diff(arrays.bounds_of(~arrays.present(values))[bounds]) > 0
        indices, fields = numbers[:, : bounds[-1]]
        features = {FEATURES: Rows(bounds, indices, arrays.values(values, np.float64).copy())}
        if has_fields:
            features[FIELDS] = Rows(bounds, indices.copy(), fields.astype(np.float64))
        has_qid = notes[_QID] >= 0
        qid = arrays.from_values(pa.int64(), notes[_QID], has_qid) if has_qid.any() else None
        problems = [(is_bad, "each value must be a number", None)]
        return Block(features, labels, rows.line, rows.text, {}, qid, list(problems), rejects, skipped)


@inline
def _digits(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Returns a whole number and its end. It is -1 if there is none, or if it is too large."""
    start, value = at, 0
    while at < end and 48 <= load8(data, at) <= 57:
        value = -1 if value < 0 or value > 922337203685477579 else 10 * value + load8(data, at) - 48
        at += 1
    return (value if at > start else -1), at


@kernel
def _parse(
    data: Bytes,
    starts: Int32s,
    sizes: Int32s,
    has_fields: bool,
    notes: OutIntTable,
    numbers: OutIntTable,
    spans: OutInt32Table,
) -> None:
    """Fills `numbers` with indices and fields, and `spans` with the starts and sizes of labels and then of values."""
    labels = entries = 0
    for row in range(len(starts)):
        at, end = widen(starts[row]), widen(starts[row]) + sizes[row]
        first_label, first_entry, qid, fault = labels, entries, -1, _BLANK
        while at < end and load8(data, at) != 35 and fault < 0:
            stop, colons = at, 0
            while stop < end and load8(data, stop) > 32 and load8(data, stop) != 35:
                colons += int(load8(data, stop) == 58)
                stop += 1
            if stop == at:
                fault = at if load8(data, at) == 0 else fault
                at += 1
                continue
            is_first, fault = fault == _BLANK, _SOUND
            if is_first and colons == 0:
                for cut in range(at, stop + 1):
                    if cut == stop or load8(data, cut) == 44:
                        spans[0, labels], spans[1, labels] = at, cut - at
                        labels, at = labels + int(cut > at), cut + 1
            elif load32(data, at) == _QID_WORD and qid < 0:
                qid, cut = _digits(data, at + 4, stop)
                fault = at if qid < 0 or cut != stop else fault
            else:
                field, cut = _digits(data, at, stop) if has_fields else (0, at - 1)
                is_sound = (
                    colons == 1 + int(has_fields) and 0 <= field <= 1 << 24 and (cut < at or load8(data, cut) == 58)
                )
                index, cut = _digits(data, cut + 1, stop)
                if not is_sound or index < 0 or load8(data, cut) != 58:
                    fault = at
                numbers[0, entries], numbers[1, entries] = index, field
                spans[2, entries], spans[3, entries] = cut + 1, stop - cut - 1
                entries += 1
            at = stop
        if fault >= 0:
            labels, entries = first_label, first_entry
        notes[_LABELS, row], notes[_ENTRIES, row] = labels - first_label, entries - first_entry
        notes[_QID, row], notes[_FAULT, row] = qid, fault


def pieces(input: Input, scan: Scan) -> list[LibsvmPiece]:
    file = TextFile.detect(input.path, None)
    head = re.sub(rb"#[^\r\n]*", b"", file.head(1 << 18))
    plain, with_field = (len(re.findall(rb"(?:^|\s)" + rb"\d+:" * n + rb"[^\s:]+(?!\S)", head)) for n in (1, 2))
    if not plain and not with_field and re.search(rb"\0|\S[ \t]+[^\sq]|,.*,|[A-Za-z]{4}", head):
        raise DataError(
            f"{shown(input.path)} has no index:value entries, as libsvm and libffm do. Sparse rows also come from "
            "chunk folders, .npz and .npy; for CSV, use `convert table`."
        )
    file, cuts = cutting.cut(file, _LINES, scan.weight, scan.report)
    input.check_unchanged()
    names = (FEATURES, FIELDS) if with_field > plain else (FEATURES,)
    return [
        LibsvmPiece(**cut.fields(input, file, 1), syntax=_LINES, names=names) for cut in cuts if cut.end > cut.start
    ]
