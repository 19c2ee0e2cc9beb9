"""Finds a row of totals at the end or the start of an input, by its label and by the sums of the other rows.

A piece that is a whole input is judged at once. Other pieces leave their sums in the summary, for the end of the run.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.parsing.spread import NO_NUMBERS, Spread
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.schema.columns.cell_checks import DRESSED_NUMBER
from shardsmith.schema.summary import EdgeRow, InputSummary, PieceSums
from shardsmith.tables.block import ColumnBlock, ColumnPiece

_NUMBER_COLUMNS, _LABEL_COLUMNS = 32, 8  # that are looked at
_FOOTER_ROWS = 6
_LABEL_BYTES = 80
_TOTAL = re.compile(
    r"\b((sub|grand)?tota+l(s|e|es|t|en)?|totaux|sums?|summen?|summa|suma|somm?a|somme|(ins)?gesamt\w*|razem|celkem"
    r"|toplam|overall|all|итого|всего)\b|合计|总计|合計|總計|総計|합계|[∑Σ]$",
    re.IGNORECASE,
)
_ONLY_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?", re.IGNORECASE)
_OTHER_FIGURE = re.compile(r"\b(average|avg|mean|median|count|min|max|minimum|maximum|mittelwert)\b", re.IGNORECASE)
# Thousands of small files repeat the same few texts.
_names_total, _names_figure = (functools.lru_cache(1024)(pattern.search) for pattern in (_TOTAL, _OTHER_FIGURE))


class TotalsFinder:
    """Adds up the numbers of one piece, and keeps the rows at its edges that may not be records."""

    def __init__(self) -> None:
        self._spreads: dict[str, Spread] = {}
        self._has_rows = False
        self._first: EdgeRow | None = None
        self._footer: list[EdgeRow] = []

    def add(self, piece: ColumnPiece, rows: "BlockRows") -> None:
        if not (block := rows.block).length:
            return
        if not piece.start and not self._has_rows:
            [self._first] = rows.edge_rows([0])
        self._has_rows = True
        for name in rows.numbers:
            self._spreads[name] = self._spreads.get(name, NO_NUMBERS).merge(rows.spreads[name])
        if not piece.is_last:
            return
        ends = rows.edge_rows(range(block.length)[::-1][:_FOOTER_ROWS])
        footer = [row for row in itertools.takewhile(bool, ends) if row][::-1]
        self._footer = [*self._footer, *footer][-_FOOTER_ROWS:] if len(footer) == block.length else footer

    def finish(self, piece: ColumnPiece, summary: InputSummary) -> None:
        is_whole = piece.is_last and not piece.start
        if is_whole and not (self._first or self._footer):
            return
        sums = PieceSums(
            path=piece.input.path,
            split=piece.input.split,
            start=piece.start,
            end=piece.end,
            spreads=self._spreads,
            first=self._first,
            footer=self._footer,
        )
        if is_whole:
            summary.add_notes(doubts([sums]))
        else:
            summary.sums.append(sums)


@dataclass(frozen=True)
class BlockRows:
    """Tells the rows of a block that look like records from those that do not."""

    block: ColumnBlock
    values: Mapping[str, pa.Array]
    spreads: Mapping[str, Spread]
    numbers: Mapping[str, pa.Array]
    labels: Sequence[str]  # the names of the other columns
    kept: arrays.Mask

    @classmethod
    def of(
        cls,
        piece: ColumnPiece,
        block: ColumnBlock,
        values: Mapping[str, pa.Array],
        spreads: Mapping[str, Spread],
        kept: arrays.Mask,
    ) -> "BlockRows":
        """`values` are the block's typed columns, and `spreads` belong to those that hold single numbers."""
        folders = dict(piece.partition)
        own = [name for name in block.columns if name not in folders]
        numbers = {name: values[name] for name in itertools.islice(filter(spreads.__contains__, own), _NUMBER_COLUMNS)}
        labels = list(itertools.islice(itertools.filterfalse(spreads.__contains__, own), _LABEL_COLUMNS))
        return cls(block, values, spreads, numbers, labels, kept)

    def edge_rows(self, rows: Sequence[int]) -> Iterator[EdgeRow | None]:
        """Yields None for an ordinary record. Notes, averages and rejects can follow the totals, so they are none."""
        texts = {name: _labels(self.values.get(name, self.block.columns[name]), rows) for name in self.labels}
        for place, row in enumerate(rows):
            yield self._edge_row(row, {name: own[place] for name, own in texts.items()})

    def _edge_row(self, row: int, texts: Mapping[str, str]) -> EdgeRow | None:
        stored = [text for name, text in texts.items() if name in self.values]
        is_named = any(map(_names_total, texts.values()))
        is_blank = not any(stored) and ("" in texts.values() or not all(c[row].is_valid for c in self.numbers.values()))
        is_note = self.numbers and not any(not c.null_count or c[row].is_valid for c in self.numbers.values())
        if self.kept[row] and not (is_named or is_blank or is_note or any(map(_names_figure, texts.values()))):
            return None
        cells = {name: column[row].as_py() for name, column in self.numbers.items()}
        return EdgeRow(
            line=self.block.line(row),
            is_named=is_named and bool(self.kept[row]),
            is_blank=is_blank and bool(self.kept[row]),
            has_amounts=any(map(_ONLY_TOTAL.fullmatch, stored)) and any(map(DRESSED_NUMBER.fullmatch, stored)),
            values={name: cell for name, cell in cells.items() if cell is not None and math.isfinite(cell)},
        )


def _labels(column: RawColumn, rows: Sequence[int]) -> list[str]:
    """Returns each cell's text if that is short. Any other value becomes a placeholder, and a missing one is empty."""
    array = column.array if isinstance(column, UntypedText) else column
    if isinstance(array, Spans):
        cells = list(map(array.item, rows))
    elif array.type == pa.string():
        cells = array.view(pa.binary()).take(arrays.from_ints(rows)).to_pylist()
    else:
        return ["?" if array[row].is_valid else "" for row in rows]
    return ["?" if len(c or b"") > _LABEL_BYTES else (c or b"").decode("utf-8", "replace").strip(" -") for c in cells]


def doubts(sums: Iterable[PieceSums]) -> list[Doubt]:
    """Judges each input of which these are all the pieces."""
    inputs: dict[tuple[str, str | None], dict[int, PieceSums]] = {}
    for part in sums:
        inputs.setdefault((part.path, part.split), {})[part.start] = part
    found = []
    for by_start in inputs.values():
        parts = [by_start[start] for start in sorted(by_start)]
        if parts[0].start == 0 and all(before.end == after.start for before, after in itertools.pairwise(parts)):
            found += _input_doubts(parts)
    return found


def _input_doubts(parts: Sequence[PieceSums]) -> list[Doubt]:
    spreads: dict[str, Spread] = {}
    for part in parts:
        spreads |= {name: spreads.get(name, NO_NUMBERS).merge(spread) for name, spread in part.spreads.items()}
    first, footer = parts[0].first, parts[-1].footer
    candidates = [([first], 1)] if first and first.is_named else []
    for place, row in enumerate(footer):
        candidates.append((footer[place:], 1))
        if place and row.is_named and footer[place - 1].is_named:  # subtotals have counted each record once more
            candidates.append((footer[place:], 2))
    for rows, times in candidates:
        if columns := _summed_columns(rows, spreads, times):
            cause = (
                f"{shown(parts[0].path)}:{rows[0].line}: this row holds the totals of the other rows in "
                f"{wording.listing(columns, 3)}, and would be stored as a record."
            )
            return [Doubt("total-row", cause, "Remove the row.")]
    for row in footer:
        if row.is_named and row.has_amounts and not row.values:  # text such as $1,200 cannot be added up
            cause = f"{shown(parts[0].path)}:{row.line}: this row is called a total, and would be stored as a record."
            return [Doubt("total-row", cause, "Remove the row.")]
    return []


def _summed_columns(rows: Sequence[EdgeRow], spreads: Mapping[str, Spread], times: int) -> list[str]:
    """Returns the columns in which the first of `rows` is the sum of all rows but those, if that is no coincidence.

    Two numbers often add up to a third by chance, as a counter's 1, 2 and 3 do. So do the numbers of a row that
    merely lacks its text, which therefore needs more evidence than a row that is called a total.
    """
    row, addends = rows[0], {}
    figures = {name: value for name, value in row.values.items() if value}
    for name, value in figures.items():
        left_out = [each.values[name] for each in rows if name in each.values]
        total, count = spreads[name].total - sum(left_out), spreads[name].nonzero - sum(map(bool, left_out))
        is_whole = value == round(value) and math.isclose(total, round(total), rel_tol=1e-9)
        tolerance = 1e-6 if is_whole else 2e-3 if row.is_named else 1e-4  # a report rounds its figures
        is_only_record = spreads[name].size - len(left_out) == 1
        if math.isclose(times * value, total, rel_tol=tolerance) and (count > 1 or is_only_record):
            addends[name] = count
    is_long_sum = any(count > 2 for count in addends.values())
    if row.is_named:
        return list(addends) if is_long_sum or len(addends) == len(figures) else []
    return list(addends) if row.is_blank and is_long_sum and 2 * len(addends) >= len(figures) else []
