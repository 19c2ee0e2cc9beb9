"""Gives raw columns the types of their features, and tallies what they held on the way."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays, span_table
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import cells, fitting, id_spellings, typed
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.spread import NO_NUMBERS
from shardsmith.parsing.tally import CellTally, add_all
from shardsmith.parsing.typed import RawColumn, UntypedText

_TYPE_NAMES = {
    pa.int64().id: "int64",
    pa.uint64().id: "uint64",
    pa.float32().id: "float32",
    pa.float64().id: "float64",
    pa.bool_().id: "bool",
    pa.timestamp("us").id: "timestamp",
    pa.string().id: "text",
    pa.binary().id: "bytes",
}


@dataclass(frozen=True)
class ColumnTarget:
    feature: Feature  # a class label is text here
    spelling: Spelling
    declared: bool
    nulls: tuple[str, ...]
    delimiter: str
    is_plain_text: bool  # its cells need not be classified, since nothing will make it anything but text
    id_spelling: str | None = None
    has_old_rules: bool = False  # a dataset from before format 3 stores NaN, since the split of a row depends on that
    is_only_tallied: bool = False  # nobody will look at its text, as in the samples from which a schema is guessed

    @functools.cached_property
    def element(self) -> Feature:
        return self.feature.element

    @functools.cached_property
    def is_text(self) -> bool:
        """Whether its cells are to be kept as text."""
        return self.element.is_string and not self.is_only_tallied


@dataclass(slots=True)
class _ScalarColumn:
    """Single values, or the items of lists, on their way to their type."""

    raw: RawColumn
    target: ColumnTarget
    tally: CellTally
    spelling: Spelling
    source: Spans | pa.Array | None = None  # what is to be classified, if anything
    is_tallied: bool = True  # a typed source's strings are text, whatever they look like
    filled: int | None = None  # the number of its cells that have any bytes, where classifying has counted them
    fitted: FittedColumn | None = None


def convert(raw: RawColumn, target: ColumnTarget, tally: CellTally, place: Callable[[int], str]) -> FittedColumn:
    return convert_all([(raw, target, tally)], place)[0]


def convert_all(
    columns: Sequence[tuple[RawColumn, ColumnTarget, CellTally]], place: Callable[[int], str]
) -> list[FittedColumn]:
    """Takes columns of one length. Those of single values share their compiled calls. `place` names a row."""
    found: dict[int, FittedColumn] = {}
    singles: dict[int, _ScalarColumn] = {}
    for number, (raw, target, tally) in enumerate(columns):
        if not isinstance(raw, Spans):
            raw = _narrowed(raw, target, tally)
            if pa.types.is_list((array := _array_of(raw)).type):
                found[number] = _lists(array, isinstance(raw, UntypedText), target, tally, place)
                continue
        singles[number] = _ScalarColumn(raw, target, tally, target.spelling)
    for (number, column), fitted in zip(singles.items(), _scalars([*singles.values()], place), strict=True):
        column.tally.counts["single"] += _count_present(column.raw) if column.filled is None else column.filled
        feature = column.target.feature
        found[number] = _wrong_shape(feature, _present(column.raw)) if feature.is_list else fitted
    for number, fitted in found.items():
        if fitted.rounded:
            columns[number][2].counts["rounded"] += 1
    return [found[number] for number in range(len(columns))]


def _narrowed(raw: pa.Array | UntypedText, target: ColumnTarget, tally: CellTally) -> pa.Array | UntypedText:
    if isinstance(raw, UntypedText):
        return raw
    raw, rounded = typed.narrow(raw, has_old_rules=target.has_old_rules)
    if rounded:
        tally.counts["rounded"] += 1
    return raw if isinstance(raw, UntypedText) or target.has_old_rules else typed.without_nan(raw)


def _array_of(raw: pa.Array | UntypedText) -> pa.Array:
    return raw.array if isinstance(raw, UntypedText) else raw


def _present(raw: RawColumn) -> arrays.Mask:
    return raw.sizes > 0 if isinstance(raw, Spans) else arrays.present(_array_of(raw))


def _count_present(raw: RawColumn) -> int:
    if isinstance(raw, Spans):
        return int(np.count_nonzero(raw.sizes))
    return int(len(array := _array_of(raw)) - array.null_count)


def _wrong_shape(feature: Feature, present: arrays.Mask) -> FittedColumn:
    return FittedColumn(pa.nulls(len(present), feature.stored_type), present if present.any() else None)


def _lists(
    array: pa.Array, is_loose: bool, target: ColumnTarget, tally: CellTally, place: Callable[[int], str]
) -> FittedColumn:
    bounds, present = arrays.offsets(array), arrays.present(array)
    tally.counts["list"] += int(np.count_nonzero(present))
    column = _ScalarColumn(UntypedText(array.values) if is_loose else array.values, target, tally, target.spelling)
    [items] = _scalars([column], lambda item: place(int(np.searchsorted(bounds, item, "right")) - 1))
    if not target.feature.is_list:
        return _wrong_shape(target.feature, present)
    is_bad = items.misfits
    if items.array.null_count and not target.feature.is_lags:  # no other list has a way to hold a missing item
        is_bad = ~arrays.present(items.array) | (False if is_bad is None else is_bad)
    misfits = None if is_bad is None else fitting.any_item(is_bad, bounds)
    return FittedColumn(arrays.from_items(bounds, items.array, present), misfits, items.rounded)


def _scalars(columns: Sequence[_ScalarColumn], place: Callable[[int], str]) -> list[FittedColumn]:
    span_table.pack(column.raw for column in columns if column.target.is_text or column.target.nulls)
    for column in columns:
        _prepare(column)
    if parsed := [column for column in columns if column.source is not None]:
        _parse(parsed, place)
    return [column.fitted for column in columns if column.fitted]


def _prepare(column: _ScalarColumn) -> None:
    """Says what is to be classified, and finishes a column whose feature is text."""
    raw, target = column.raw, column.target
    if target.is_only_tallied:
        column.fitted = FittedColumn(pa.nulls(len(raw if isinstance(raw, Spans) else _array_of(raw)), pa.string()))
    if isinstance(raw, Spans) and not (target.is_text or target.nulls):
        column.source = raw
        return
    name = "text"
    if isinstance(raw, UntypedText):  # JSON and Python write a point, wherever they run
        column.spelling = Spelling(decimal=".", date_order=target.spelling.date_order)
    if not isinstance(raw, Spans):
        array = _array_of(raw)
        if pa.types.is_null(array.type):
            column.fitted = FittedColumn(pa.nulls(len(array), target.element.arrow_type))
            return
        name = _TYPE_NAMES[array.type.id]
        if raw is array:
            column.tally.counts[f"typed {name}"] += 1
        if name not in ("text", "bytes"):
            column.source = _without(array, is_among(array.cast(pa.string()), target.nulls)) if target.nulls else array
            if target.is_text:
                texts = id_spellings.as_text(column.source, target.id_spelling)
                column.fitted = FittedColumn(texts.view(target.element.arrow_type))
            return
        if target.is_text and not target.nulls and (raw is array or target.is_plain_text) and _is_ascii(array):
            if raw is array:
                column.tally.counts[name] += _count_present(array)
            column.fitted = FittedColumn(array.view(target.element.arrow_type))
            return
    spans, present = raw if isinstance(raw, Spans) else _spans_of(_array_of(raw)), _present(raw)
    if target.nulls:
        present = present & ~is_among(spans.to_arrow(pa.binary()), target.nulls)
        spans = Spans(spans.data, spans.starts, spans.sizes * present)
    if isinstance(raw, pa.Array):
        column.is_tallied = False
        column.tally.counts[name] += int(np.count_nonzero(present))
    if target.is_text:
        column.fitted = as_text(spans, present, target.element)
    if not target.element.is_string or (column.is_tallied and not target.is_plain_text):
        column.source = spans


def _is_ascii(strings: pa.Array) -> bool:
    """Whether the strings can be stored as they are: they need no check for UTF-8, and no null has bytes of its own."""
    bounds = arrays.offsets(strings)
    if strings.null_count and np.diff(bounds)[~arrays.present(strings)].any():
        return False
    return bool(arrays.heap(strings)[bounds[0] : bounds[-1]].max(initial=0) < 128)


def _spans_of(strings: pa.Array) -> Spans:
    """Views strings. Unless a null has bytes of its own, they need no copy to lie end to end."""
    bounds = arrays.offsets(strings)
    data, sizes = arrays.heap(strings)[bounds[0] : bounds[-1]], np.diff(bounds)
    if strings.null_count and sizes[~arrays.present(strings)].any():
        return Spans.of(strings)
    bounds = bounds - bounds[0] if bounds[0] else bounds
    return Spans(data, bounds[:-1], sizes, bounds)


def _parse(columns: Sequence[_ScalarColumn], place: Callable[[int], str]) -> None:
    """Classifies and tallies the cells of these columns, and gives those that are not text their types."""
    sources = [column.source for column in columns]
    table = cells.classify_all(sources, [column.spelling for column in columns])
    spreads = add_all(
        [column.tally if column.is_tallied else CellTally() for column in columns],
        table,
        lambda number, row: (place(row), typed.cell_text(sources[number], row)),
        columns[0].target.delimiter,
        [number for number, each in enumerate(sources) if isinstance(each, pa.FloatArray)],
    )
    rules = {}
    for number, (column, filled) in enumerate(zip(columns, table.filled.tolist(), strict=True)):
        if column.source is column.raw and isinstance(column.raw, Spans):
            column.filled = filled
        if not column.fitted:
            rules[number] = fitting.rule_for(column.target.element, column.spelling, declared=column.target.declared)
    for number, fitted in zip(rules, fitting.fit_all(table, rules) if rules else [], strict=True):
        column, source = columns[number], sources[number]
        column.fitted, fitted.spread = fitted, spreads[number] if column.is_tallied else NO_NUMBERS
        if isinstance(fitted.array, pa.DoubleArray) and isinstance(source, Spans) and _outruns_float64(source, fitted):
            column.tally.counts["rounded"] += 1


def _outruns_float64(spans: Spans, fitted: FittedColumn) -> bool:
    """Whether the longest cells have digits that their doubles, printed as long, do not give back."""
    values, sizes = arrays.values(fitted.array, np.float64), spans.sizes * arrays.present(fitted.array)
    long = np.flatnonzero(sizes > 16)
    for row in long[np.argsort(np.minimum(sizes[long], 255).astype(np.uint8), kind="stable")[-16:]].tolist():
        digits = re.sub(rb"[eE].*|[^0-9]", b"", spans.item(row)).strip(b"0").decode()
        if digits and f"{Decimal(abs(values[row])):.{len(digits) - 1}e}".replace(".", "").partition("e")[0] != digits:
            return True
    return False


def is_among(strings: pa.Array, wanted: tuple[str, ...]) -> arrays.Mask:
    import pyarrow.compute as pc

    found = pc.is_in(strings.view(pa.binary()), value_set=arrays.from_strings(wanted).view(pa.binary()))
    return arrays.values(found, np.bool_)


def _without(array: pa.Array, rows: arrays.Mask) -> pa.Array:
    values = arrays.values(array, f"u{max(array.type.bit_width // 8, 1)}")
    return arrays.from_values(array.type, values, arrays.present(array) & ~rows)


def as_text(spans: Spans, present: arrays.Mask, element: Feature) -> FittedColumn:
    bounds, data = spans.packed()
    array = arrays.from_heap(element.arrow_type, bounds, data, present)
    if element.is_text and data[: bounds[-1]].max(initial=0) > 127:
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:
            items = map(spans.item, range(len(spans)))
            misfits = np.array([item.decode("utf-8", "ignore").encode() != item for item in items])
            return FittedColumn(arrays.from_heap(element.arrow_type, bounds, data, present & ~misfits), misfits)
    return FittedColumn(array)
