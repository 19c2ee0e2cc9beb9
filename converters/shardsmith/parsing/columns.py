"""Gives one raw column the type of its feature, and tallies what it held on the way."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.parsing import cells, fitting, id_spellings, typed
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.spread import NO_NUMBERS
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn, UntypedText

_TYPE_NAMES = {
    pa.int64(): "int64",
    pa.uint64(): "uint64",
    pa.float32(): "float32",
    pa.float64(): "float64",
    pa.bool_(): "bool",
    pa.timestamp("us"): "timestamp",
    pa.string(): "text",
    pa.binary(): "bytes",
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


def convert(raw: RawColumn, target: ColumnTarget, tally: CellTally, place: Callable[[int], str]) -> FittedColumn:
    if isinstance(raw, pa.Array):
        raw, rounded = typed.narrow(raw, has_old_rules=target.has_old_rules)
        tally.counts["rounded"] += rounded
        if isinstance(raw, pa.Array) and not target.has_old_rules:
            raw = typed.without_nan(raw)
    array: Any = raw.array if isinstance(raw, UntypedText) else raw
    if not isinstance(raw, Spans) and pa.types.is_list(array.type):
        fitted = _lists(array, isinstance(raw, UntypedText), target, tally, place)
    else:
        fitted = _scalars(raw, target, tally, place)
        present = raw.sizes > 0 if isinstance(raw, Spans) else arrays.present(array)
        tally.counts["single"] += int(np.count_nonzero(present))
        if target.feature.is_list:
            fitted = _wrong_shape(target.feature, present)
    tally.counts["rounded"] += fitted.rounded
    return fitted


def _wrong_shape(feature: Feature, present: arrays.Mask) -> FittedColumn:
    return FittedColumn(pa.nulls(len(present), feature.stored_type), present if present.any() else None)


def _lists(
    array: pa.Array, is_loose: bool, target: ColumnTarget, tally: CellTally, place: Callable[[int], str]
) -> FittedColumn:
    bounds, present = arrays.offsets(array), arrays.present(array)
    tally.counts["list"] += int(np.count_nonzero(present))
    items = _scalars(
        UntypedText(array.values) if is_loose else array.values,
        target,
        tally,
        lambda item: place(int(np.searchsorted(bounds, item, "right")) - 1),
    )
    if not target.feature.is_list:
        return _wrong_shape(target.feature, present)
    misfits = None
    if items.array.null_count or items.misfits is not None:  # an Example's list has no way to hold a missing item
        is_bad = ~arrays.present(items.array) | (False if items.misfits is None else items.misfits)
        misfits = fitting.any_item(is_bad, bounds)
    return FittedColumn(arrays.from_items(bounds, items.array, present), misfits, items.rounded)


def _scalars(raw: RawColumn, target: ColumnTarget, tally: CellTally, place: Callable[[int], str]) -> FittedColumn:
    element = target.feature.element
    is_text = element.is_string
    spelling = target.spelling
    if isinstance(raw, Spans):
        spans, present = raw, raw.sizes > 0
    else:
        array = raw.array if isinstance(raw, UntypedText) else raw
        if pa.types.is_null(array.type):
            return FittedColumn(pa.nulls(len(array), element.arrow_type))
        if not isinstance(raw, UntypedText):
            tally.counts[f"typed {_TYPE_NAMES[array.type]}"] += 1
        if array.type not in (pa.string(), pa.binary()):
            if target.nulls:
                array = _without(array, _is_among(array.cast(pa.string()), target.nulls))
            found, is_float32 = cells.of_array(array), array.type == pa.float32()
            spread = tally.add(found, lambda row: (place(row), typed.cell_text(array, row)), is_float32=is_float32)
            if is_text:
                return FittedColumn(id_spellings.as_text(array, target.id_spelling).view(element.arrow_type))
            fitted = fitting.fit(found, element, spelling, declared=target.declared)
            fitted.spread = spread
            return fitted
        if isinstance(raw, UntypedText):  # JSON and Python write a point, wherever they run
            spelling = Spelling(decimal=".", date_order=spelling.date_order)
        spans, present = Spans.of(array), arrays.present(array)

    if target.nulls:
        present = present & ~_is_among(spans.to_arrow(pa.binary()), target.nulls)
        spans = Spans(spans.data, spans.starts, spans.sizes * present)
    is_typed = isinstance(raw, pa.Array)
    if is_typed:
        tally.counts[_TYPE_NAMES[array.type]] += int(np.count_nonzero(present))
    if is_text and (is_typed or target.is_plain_text):
        return as_text(spans, present, element)
    found, spread = cells.classify(spans, spelling), NO_NUMBERS
    if not is_typed:
        spread = tally.add(
            found, lambda row: (place(row), spans.item(row).decode("utf-8", "backslashreplace")), target.delimiter
        )
    if is_text:
        return as_text(spans, present, element)
    fitted = fitting.fit(found, element, spelling, declared=target.declared)
    fitted.spread = spread
    tally.counts["rounded"] += element.dtype == np.float64 and _outruns_float64(spans, fitted)
    return fitted


def _outruns_float64(spans: Spans, fitted: FittedColumn) -> bool:
    """Whether the longest cells have digits that their doubles, printed as long, do not give back."""
    values, sizes = arrays.values(fitted.array, np.float64), spans.sizes * arrays.present(fitted.array)
    long = np.flatnonzero(sizes > 16)
    for row in long[np.argsort(sizes[long], kind="stable")[-16:]].tolist():
        digits = re.sub(rb"[eE].*|[^0-9]", b"", spans.item(row)).strip(b"0").decode()
        if digits and f"{Decimal(abs(values[row])):.{len(digits) - 1}e}".replace(".", "").partition("e")[0] != digits:
            return True
    return False


def _is_among(strings: pa.Array, wanted: tuple[str, ...]) -> arrays.Mask:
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
