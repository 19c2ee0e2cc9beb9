"""Makes typed columns of many lines of JSON at once, where all of them are valid and each key has one type."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays, pool
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import clean
from shardsmith.parsing import json_scanner, names
from shardsmith.parsing.json_scanner import COUNT, ITEMS, KINDS, PARENT, SIZE, START

_MAX_KEYS = 1 << 15
_MAX_LINE = 1 << 20  # an entry takes up to 8 times the memory of its text
_EXACT = 2.0**53  # from here on, a double may not be the number that was written

_NULL, _BOOLEAN, _STRING = 1 << json_scanner.NULL, 1 << json_scanner.BOOLEAN, 1 << json_scanner.STRING
_LIST, _OBJECT = 1 << json_scanner.LIST, 1 << json_scanner.OBJECT
_INTEGERS = 1 << json_scanner.INTEGER | 1 << json_scanner.LONG_INTEGER
_LONG = 1 << json_scanner.LONG_INTEGER | 1 << json_scanner.LONG_DECIMAL
_NUMBERS = _INTEGERS | _LONG | 1 << json_scanner.DECIMAL


@dataclass(frozen=True)
class ScannedLines:
    """The values of some lines, as `json_scanner` describes them."""

    lines: Spans
    keys: list[list[int]]
    entries: NDArray[np.int64]
    heap: NDArray[np.uint8]

    @classmethod
    def of(cls, lines: Spans) -> "ScannedLines | None":
        """Returns None unless each line is an object. A line end and 8 more bytes must follow each line."""
        if not len(lines) or lines.sizes.max() > _MAX_LINE:
            return None
        size = int(lines.sizes.sum()) + len(lines)
        most_keys = min(1 << size.bit_length(), _MAX_KEYS)
        keys, slots = np.empty((most_keys, json_scanner.FIELDS), np.int64), np.zeros(2 * most_keys, np.int32)
        entries, heap = pool.empty((size + 4 * json_scanner.MAX_DEPTH,), np.int64), pool.empty((size + 32,), np.uint8)
        stack = np.empty(3 * json_scanner.MAX_DEPTH, np.int64)
        starts, sizes = np.ascontiguousarray(lines.starts), np.ascontiguousarray(lines.sizes)
        key_count, count = json_scanner.scan(lines.data, starts, sizes, keys, slots, stack, entries, heap)
        if key_count == json_scanner.FAILED:
            return None
        return cls(lines, keys[:key_count].tolist(), entries[: 2 * count], heap)

    def columns(self, exclude: tuple[str, ...]) -> dict[str, pa.Array] | None:
        """Returns None if that would lose something, or if a line needs to be rejected. Excluded columns are empty."""
        text = self.lines.data[self.lines.starts[0] : self.lines.starts[-1] + self.lines.sizes[-1]]
        try:
            if text.max() > 127:
                str(text.data, "utf-8")
            return self._columns(exclude)
        except ValueError:  # which includes invalid UTF-8, and Arrow's errors
            return None

    def _columns(self, exclude: tuple[str, ...]) -> dict[str, pa.Array]:
        children: dict[int, list[int]] = {}
        for key, fields in enumerate(self.keys):
            children.setdefault(fields[PARENT], []).append(key)
        leaves, length = list(self._leaves(children, 0, "", exclude)), len(self.lines)
        by_name = dict(leaves)
        if len(by_name) < len(leaves) or "" in by_name or len(leaves) > names.MAX_COLUMNS:
            raise ValueError("the names cannot be those of columns")

        sizes = {key: length for key in by_name.values() if key is not None}
        sizes |= {items: self.keys[items][COUNT] for key in sizes if (items := self.keys[key][ITEMS])}
        bounds = np.cumsum([0, *sizes.values()])
        firsts = np.full(len(self.keys), -1)
        firsts[list(sizes)] = bounds[:-1]
        kinds, values = np.zeros(bounds[-1], np.uint8), np.zeros(bounds[-1], np.int64)
        json_scanner.distribute(self.entries, firsts, kinds, values)

        def column(key: int, *, may_be_list: bool) -> pa.Array:
            own, found = slice(firsts[key], firsts[key] + sizes[key]), self.keys[key][KINDS] & ~_NULL
            if found == _LIST and may_be_list:
                items = column(self.keys[key][ITEMS], may_be_list=False) if self.keys[key][ITEMS] else pa.nulls(0)
                return arrays.from_items(arrays.bounds_of(values[own]), items, kinds[own] != json_scanner.NULL)
            return self._scalars(found, kinds[own], values[own])

        return {name: pa.nulls(length) if key is None else column(key, may_be_list=True) for name, key in leaves}

    def _leaves(
        self, children: dict[int, list[int]], parent: int, prefix: str, exclude: tuple[str, ...]
    ) -> Iterator[tuple[str, int | None]]:
        """Yields the name and the key of each column in an object. An excluded one has no key."""
        for key in children.get(parent, ()):
            fields = self.keys[key]
            name = prefix + json.loads(str(self.lines.data[fields[START] :][: fields[SIZE]].data, "utf-8"))
            if names.is_excluded(clean(name), exclude):
                yield clean(name), None
            elif fields[KINDS] & ~_NULL == _OBJECT:
                yield from self._leaves(children, key, f"{name}.", exclude)
            else:
                yield clean(name), key

    def _scalars(self, found: int, kinds: NDArray[np.uint8], values: NDArray[np.int64]) -> pa.Array:
        """`found` has a bit for each of the `kinds` other than null."""
        present = None if kinds.all() else kinds != json_scanner.NULL
        if not found:
            return pa.nulls(len(kinds))
        if found == _BOOLEAN:
            return arrays.from_values(pa.bool_(), values != 0, present)
        if found == _STRING:
            return self._texts(values, present)
        if found & ~_NUMBERS:
            raise ValueError("the values have several types, or are nested")
        kind, numbers = pa.int64(), values
        if found & ~_INTEGERS:
            kind, numbers = pa.float64(), values.view(np.float64)
            if found & _INTEGERS:
                numbers = np.where(kinds == json_scanner.INTEGER, values, numbers)
        if found & _LONG:
            long = np.flatnonzero(kinds >= json_scanner.LONG_INTEGER)
            numbers[long] = arrays.values(self._texts(values[long], None).cast(kind), numbers.dtype)
        if kind == pa.float64() and (np.abs(numbers) >= _EXACT).any():
            raise ValueError("a number has more digits than a double")
        return arrays.from_values(kind, numbers, present)

    def _texts(self, spans: NDArray[np.int64], present: arrays.Mask | None) -> pa.Array:
        return Spans(self.heap, (spans >> 32).astype(np.int32), spans.astype(np.int32)).to_arrow(pa.string(), present)
