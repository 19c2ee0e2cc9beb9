"""libsvm and libffm text: `label[,label...][:weight] [qid:N] [field:]index:value ... [# comment]`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.features.floating import Float64
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import cells, fitting
from shardsmith.parsing.rejects import Reject, RowFault
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.text_rows import Syntax, TextRows, of_file
from shardsmith.schema.inference import InputReader
from shardsmith.schema.labels import RawLabels
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.sparse import libsvm_lines
from shardsmith.sources.sparse.block import FEATURES, FIELDS, SparseBlock, SparsePiece
from shardsmith.sources.sparse.libsvm_lines import BLANK, ENTRIES, FAULT, LABELS, QID, SOUND, WEIGHT_SIZE, WEIGHT_START
from shardsmith.sources.sparse.options import Sparse
from shardsmith.sources.sparse.sparse_rows import CsrRows
from shardsmith.tables import cutting
from shardsmith.tables.cutting import TextPiece

_LINES = Syntax()
_POINT = Spelling(decimal=".")
_COUNTS = re.compile(rb"(\s*)([0-9]{1,18})[ \t]+([0-9]{1,18})[ \t]+([0-9]{1,18})[ \t]*(?:[\r\n]|$)")
_WEIGHTED = re.compile(rb"\s*[-+.,0-9eE]+:[-+.0-9eE]+(?!\S)")


@dataclass(frozen=True, kw_only=True)
class LibsvmPiece(TextPiece, SparsePiece):
    """Some lines of a libsvm or libffm file. If the file starts with a line of counts, `width` is its column count."""

    has_weights: bool = False
    label_count: int | None = None  # in the line of counts

    def identity(self) -> list[Any]:
        return [*super().identity(), self.names, self.width, self.label_count, self.has_weights]

    @property
    def estimated_cost(self) -> int:
        return 3 * self.estimated_bytes

    def blocks(self, reader: InputReader) -> Iterator[SparseBlock]:
        for rows, input_bytes in self.rows(1, 1 << 14, 1 << 20):
            found = self._block(rows, reader.summary)
            found.input_bytes = input_bytes
            yield found

    def _block(self, rows: TextRows, summary: InputSummary) -> SparseBlock:
        parsed = libsvm_lines.parse(rows.whole, FIELDS in self.names, self.has_weights)
        faults = parsed.notes[FAULT]
        rejects = [self._reject(rows, row, int(faults[row])) for row in np.flatnonzero(faults >= 0).tolist()]
        skipped, rows, notes = int((faults == BLANK).sum()), rows[faults == SOUND], parsed.notes[:, faults == SOUND]

        bounds, labels = arrays.bounds_of(notes[ENTRIES]), RawLabels.of_text(parsed.labels, notes[LABELS], summary)
        values, is_bad = _numbers(parsed.values)
        if is_bad.any() and (is_nan := _spell_nan(parsed.values, is_bad)).any():
            values[is_nan], is_bad = np.nan, is_bad & ~is_nan
            summary.counts["nan"] += 1
        problems = [RowFault(fitting.any_item(is_bad, bounds), "each value must be a number")]
        if self.label_count is not None:
            problems += self._past_counts(parsed, bounds, labels)
        features = {FEATURES: CsrRows(bounds, parsed.indices, values)}
        if FIELDS in self.names:
            features[FIELDS] = CsrRows(bounds, parsed.indices.copy(), parsed.fields.astype(np.float64))
        has_qid = notes[QID] >= 0
        qid = arrays.from_values(pa.int64(), notes[QID], has_qid) if has_qid.any() else None
        block = SparseBlock(features, labels, qid, problems, line=rows.line, record=rows.text, rejects=rejects)
        block.skipped = skipped
        if self.has_weights:
            block.weights = _weights(rows.data, notes)
            problems.append(RowFault(~np.isfinite(block.weights), "the weight must be a number that fits in float32"))
        elif FIELDS not in self.names and self.label_count is None and (notes[LABELS] == 0).any():
            # scikit-learn writes a space where a row has no label, and a weighted label begins with a digit.
            firsts = rows.data[rows.whole.starts]
            is_unclear = (notes[LABELS] == 0) & (firsts >= ord("0")) & (firsts <= ord("9"))
            block.leading = np.full(len(rows), -1)
            block.leading[is_unclear] = parsed.indices[bounds[:-1][is_unclear]]
        return block

    def _reject(self, rows: TextRows, row: int, fault: int) -> Reject:
        line = rows.raw(row)
        token = line[fault - rows.whole.starts[row] :].split()[0].decode("utf-8", "backslashreplace")
        form = "field:index:value" if FIELDS in self.names else "index:value"
        reason = f"an entry must be {form}, with an index of 0 or more"
        remedy = "--weights" if _WEIGHTED.match(line) and not self.has_weights else None
        return Reject(self.input.path, rows.line(row), reason, value=token, record=rows.text(row), remedy=remedy)

    def _past_counts(
        self, parsed: libsvm_lines.LibsvmLines, bounds: NDArray[np.int32], labels: RawLabels
    ) -> list[RowFault]:
        """Finds indices and labels above the first line's counts. Equal ones pass, because some files count from 1."""
        is_past = fitting.any_item(_numbers(parsed.labels)[0] > (self.label_count or np.inf), labels.bounds)
        is_wide = fitting.any_item(parsed.indices > self.width, bounds)
        where = "that the file's first line declares"
        return [
            RowFault(is_wide, f"an index exceeds the {self.width:,} columns {where}"),
            RowFault(is_past, f"a label exceeds the {self.label_count:,} labels {where}"),
        ]


def _numbers(texts: Spans) -> tuple[NDArray[np.float64], arrays.Mask]:
    """Returns the values of some texts, and which of them are not numbers."""
    found = fitting.fit(cells.classify(texts, _POINT), Float64(name=""), _POINT, declared=True).array
    return arrays.values(found, np.float64).copy(), ~arrays.present(found)


def _spell_nan(texts: Spans, candidates: arrays.Mask) -> arrays.Mask:
    """Returns which texts are `nan`, in any case and with any sign. Other marks for a missing value are not."""
    places = np.flatnonzero(candidates & ((texts.sizes == 3) | (texts.sizes == 4)))
    starts, sizes = texts.starts[places], texts.sizes[places]
    endings = texts.data[(starts + sizes)[:, None] - np.arange(3, 0, -1)] | 0x20  # in lower case
    is_nan = np.zeros(len(texts), np.bool_)
    is_nan[places] = (endings == list(b"nan")).all(axis=1) & ((sizes == 3) | np.isin(texts.data[starts], list(b"+-")))
    return is_nan


def _weights(data: NDArray[np.uint8], notes: NDArray[np.int64]) -> NDArray[np.float32]:
    """Returns each row's weight, which is 1 if the row has none and NaN if it is not a number."""
    is_given, weights = notes[WEIGHT_SIZE] >= 0, np.ones(notes.shape[1], np.float32)
    values, is_bad = _numbers(Spans(data, *(notes[i, is_given].astype(np.int32) for i in (WEIGHT_START, WEIGHT_SIZE))))
    with np.errstate(over="ignore"):
        weights[is_given] = np.where(is_bad, np.nan, values)
    return weights


def pieces(input: Input, spec: Sparse, scan: Scan) -> list[LibsvmPiece]:
    file = TextFile.detect(input.path, spec.encoding, scan.text_limit)
    head = re.sub(rb"#[^\r\n]*", b" ", file.head(1 << 18))
    counts = _COUNTS.match(head)
    entries = re.sub(rb"(?:^|[\r\n])[ \t]*\S+", b" ", head) if spec.weights else head
    plain, with_field = (len(re.findall(rb"(?:^|\s)" + rb"\d+:" * n + rb"[^\s:]+(?!\S)", entries)) for n in (1, 2))
    if not plain and not with_field and re.search(rb"\0|\S[ \t]+[^\sq]|,.*,|[A-Za-z]{4}", head):
        raise DataError(
            f"{shown(input.path)} has no index:value entries, so it is not a libsvm or libffm file. The other sparse "
            "formats are chunk folders, .npz and .npy. For a CSV file, use `convert table`."
        )
    lead_lines = 1 + len(re.findall(rb"\r\r\n|\r\n|\r|\n", counts[1])) if counts else 0
    cuts = cutting.cut(input, file, _LINES, scan, lead=(lead_lines, 0))
    if counts:
        _check_rows(cuts[0].file, lead_lines, int(counts[2]), scan.notes)
    input.check_unchanged()
    return [
        LibsvmPiece(
            **vars(cut),
            names=(FEATURES, FIELDS) if with_field > plain else (FEATURES,),
            has_weights=spec.weights,
            width=int(counts[3]) if counts else 0,
            label_count=int(counts[4]) if counts else None,
        )
        for cut in cuts
        if cut.end > cut.start
    ]


def _check_rows(file: TextFile, lead_lines: int, counted: int, notes: list[Note]) -> None:
    """Compares a file with its line of counts. A blank line can be a row with neither labels nor entries."""
    filled = blank = 0
    for rows in of_file(file, _LINES, 1, 1 << 14, lead_lines):
        whole = rows.whole
        unclear = np.flatnonzero(whole.data[whole.starts] <= ord("#")).tolist()
        others = sum(not rows.raw(row).partition(b"#")[0].strip(b" \t\x1a") for row in unclear)
        filled, blank = filled + len(rows) - others, blank + others
    place = f"{shown(file.path)}:{lead_lines}"
    if not filled <= counted <= filled + blank:
        raise DataError(
            f"{place}: the line of counts declares {wording.count(counted, 'row')}, but the file has {filled:,}. "
            "The file may be incomplete. Download it again, or correct or remove that line."
        )
    if counted > filled:
        notes.append(
            f"{place} counts {wording.count(counted - filled, 'blank line')} as rows, but blank lines are skipped."
        )
