"""Decodes packed blocks with TensorFlow's own operations.

All keys of one form are decoded together, in all records at once, so the graph hardly grows with the columns.
A cell is the value of one key in one record. Cells are ordered by key, and their arrays are laid end to end.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from shardsmith.layouts.packed import absent_keys
from shardsmith.layouts.packed.row_format import MAX_ROWS, MAX_VARIABLE_BYTES, KeyLimits
from shardsmith.records import wire


def parse_blocks(
    records: tf.Tensor, limits: Sequence[KeyLimits], specs: Mapping[str, Any], added: Collection[wire.Key] = ()
) -> dict[str, Any]:
    """Returns what `tf.io.parse_example` would for the rows of a vector of blocks, if each row were an Example.

    Of the `limits`, it checks those without which values would be cut off or land in another row.
    A block may lack the `added` keys, whose values are then missing in all its rows.
    """
    keys = [each.key for each in limits]
    stored = {key.name: tf.io.FixedLenFeature([], tf.string, b"" if key in added else None) for key in keys}
    cells = tf.io.parse_example(records, stored)
    for key in (key for key in keys if key in added):
        count = tf.strings.substr(cells[next(each.name for each in keys if each not in added)], 0, 4)
        cells[key.name] = tf.where(
            cells[key.name] == b"", count + absent_keys.missing_cell(key, 0)[4:], cells[key.name]
        )
    forms, parsed, counts = defaultdict(list), dict[str, Any](), []
    for each in limits:
        forms[each.key.kind, each.key.many].append(each)
    for (kind, many), own_limits in forms.items():
        names = [each.key.name for each in own_limits]
        cursor = _CellCursor(tf.concat([cells[name] for name in names], 0))
        rows = cursor.counts()
        counts.append(tf.reshape(rows, [len(names), -1]))
        present = 1 - cursor.flags(_checked(rows, rows <= MAX_ROWS))
        items = _sums(present, rows)
        if many:
            lengths = cursor.values(items)
            longest = _of_each_value([each.longest for each in own_limits], items)
            items = _sums(_checked(lengths, (lengths >= 0) & (lengths <= longest)), items)
            items = _checked(items, items <= MAX_VARIABLE_BYTES // 8)
        values, places = _read_items(cursor, items, kind, [each.unit for each in own_limits])
        if many:
            lengths = tf.gather(tf.pad(lengths, [[1, 0]]), tf.cumsum(present) * present)
            totals = tf.reduce_sum(tf.reshape(items, [len(names), -1]), 1)
            parts = tf.split(tf.gather(values, places), totals, num=len(names)), _by_key(lengths, len(names))
            columns = [tf.RaggedTensor.from_row_lengths(*each, validate=False) for each in zip(*parts, strict=True)]
        else:
            defaults = [specs[name].default_value for name in names]
            defaults = tf.constant([b"" if each is None else each for each in defaults], values.dtype)
            places = tf.gather(tf.pad(places, [[1, 0]]), tf.cumsum(present) * present) + len(names)
            shape, own = [len(names), -1], tf.range(len(names), dtype=tf.int64)[:, None]
            places = tf.where(tf.reshape(present, shape) > 0, tf.reshape(places, shape), own)
            columns = _by_key(tf.gather(tf.concat([defaults, values], 0), places), len(names))
        parsed.update(zip(names, columns, strict=True))
    for before, each in itertools.pairwise(limits):
        if each.is_paired:
            lists = parsed[each.key.name]
            is_paired = lists.row_splits == parsed[before.key.name].row_splits
            parsed[each.key.name] = lists.with_values(_checked(lists.values, is_paired))
    first = limits[0].key.name
    parsed[first] = _checked(parsed[first], tf.concat(counts, 0) == counts[0][:1])
    return parsed


def _read_items(cursor: "_CellCursor", items: tf.Tensor, kind: int, units: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the entries of all cells, and the place of each item among them. `units` are those of the keys."""
    is_coded = cursor.flags(items)
    coded = _sums(is_coded, items)
    codes, entries = cursor.values(coded), cursor.counts()
    entries = _checked(entries, (items - coded <= entries) & (entries <= items))
    firsts, cell = tf.cumsum(entries, exclusive=True), _owners(coded)
    codes = _checked(codes, (codes >= 0) & (codes < tf.gather(entries, cell))) + tf.gather(firsts, cell)
    taken = tf.cumsum(is_coded, exclusive=True)
    fresh = _positions(firsts - tf.cumsum(items - coded, exclusive=True), _owners(items)) - taken
    places = tf.where(is_coded > 0, tf.gather(tf.pad(codes, [[0, 1]]), taken), fresh)
    values = cursor.values(entries)
    if kind == wire.BYTES:
        if set(units) != {1}:
            unit = _of_each_value(units, entries)
            values = _checked(values, tf.where(unit > 0, values % unit, values + unit) == 0)
        values = cursor.strings(values, entries)
    elif kind == wire.FLOAT:
        values = tf.bitcast(tf.cast(values, tf.int32), tf.float32)
    return values, _checked(places, cursor.at == cursor.ends)


class _CellCursor:
    """Reads the next part of every cell at once. `at` and `ends` count words."""

    def __init__(self, cells: tf.Tensor) -> None:
        sizes = tf.cast(tf.strings.length(cells), tf.int64)
        self._bytes = tf.strings.reduce_join(tf.concat([cells, [bytes(24)]], 0))
        self._words = tf.io.decode_raw(_checked(self._bytes, sizes % 8 == 0), tf.int64)
        self.at, self.ends = tf.cumsum(sizes // 8, exclusive=True), tf.cumsum(sizes // 8)

    def counts(self) -> tf.Tensor:
        return tf.gather(self._words, self.at) & 0xFFFFFFFF

    def values(self, counts: tf.Tensor) -> tf.Tensor:
        """Reads a bit array from each cell, which must have these counts."""
        header = tf.gather(self._words, self.at)
        bits, has_base = _right(header, 32) & 0xFF, _right(header, 40)
        base, start = tf.gather(self._words, self.at + 1) * has_base, self.at + 1 + has_base
        self.at = start + (counts * bits + 63) // 64
        is_sound = ((header & 0xFFFFFFFF) == counts) & (bits <= 64) & (has_base <= 1) & (self.at <= self.ends)
        cell = _owners(_checked(counts, is_sound))
        mask = tf.where(bits == 64, tf.constant(-1, tf.int64), tf.bitwise.left_shift(tf.ones_like(bits), bits) - 1)
        origin = 64 * start - bits * tf.cumsum(counts, exclusive=True)
        place = tf.gather(origin, cell) + tf.range(tf.size(cell, tf.int64)) * tf.gather(bits, cell)
        word, shift = tf.bitwise.right_shift(place, 6), place & 63
        doubled = tf.bitwise.left_shift(self._words[1:], 1)  # because a shift by 64 is not defined
        above = tf.bitwise.left_shift(tf.gather(doubled, word), 63 - shift)
        return ((_right(tf.gather(self._words, word), shift) | above) & tf.gather(mask, cell)) + tf.gather(base, cell)

    def flags(self, counts: tf.Tensor) -> tf.Tensor:
        values = self.values(counts)
        return _checked(values, (values & -2) == 0)

    def strings(self, sizes: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        """Reads a heap from each cell, with `counts` strings of these sizes."""
        totals = _sums(_checked(sizes, (sizes >= 0) & (sizes < 1 << 31)), counts)
        shifts = 8 * self.at - tf.cumsum(totals, exclusive=True)
        self.at += (totals + 7) // 8
        starts = tf.gather(shifts, _owners(counts)) + tf.cumsum(sizes, exclusive=True)
        return tf.strings.substr(self._bytes, _checked(starts, self.at == self.ends), sizes)


def _right(words: tf.Tensor, shift: Any) -> tf.Tensor:
    """Shifts without regard to the sign."""
    shift = tf.bitcast(tf.convert_to_tensor(shift, tf.int64), tf.uint64)
    return tf.bitcast(tf.bitwise.right_shift(tf.bitcast(words, tf.uint64), shift), tf.int64)


def _owners(counts: tf.Tensor) -> tf.Tensor:
    """Returns the cell of each value, where each cell has so many."""
    ends = tf.cumsum(counts)
    marks = tf.scatter_nd(ends[:, None], tf.ones_like(ends), [tf.reduce_sum(counts) + 1])
    return tf.cumsum(marks)[:-1]


def _of_each_value(by_key: list[int], counts: tf.Tensor) -> tf.Tensor:
    """Repeats the number of each key for all values in its cells, where each cell has so many."""
    if len(set(by_key)) == 1:
        return tf.constant(by_key[0], tf.int64)
    totals = tf.reduce_sum(tf.reshape(counts, [len(by_key), -1]), 1)
    return tf.gather(tf.constant(by_key, tf.int64), _owners(totals))


def _positions(shifts: tf.Tensor, cell: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.size(cell, tf.int64)) + tf.gather(shifts, cell)


def _sums(values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Returns the sum of each cell's values."""
    running = tf.pad(tf.cumsum(values), [[1, 0]])
    return tf.gather(running, tf.cumsum(counts)) - tf.gather(running, tf.cumsum(counts, exclusive=True))


def _by_key(values: tf.Tensor, keys: int) -> list[tf.Tensor]:
    return list(tf.unstack(tf.reshape(values, [keys, -1]), keys))


def _checked(value: Any, holds: tf.Tensor) -> Any:
    """Returns `value`, which cannot be used before `holds` has been found true everywhere."""
    problem = "A record is not a packed block of this version of the dataset. Run `shardsmith verify`."
    check = tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[problem])
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(value)
