"""Infers features from Examples that another program wrote, by looking at every entry of every record."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import utf8
from shardsmith.kernels.jit import Bytes, Int32s, Ints, IntTable, OutInt32s, OutInts, OutIntTable, inline, kernel
from shardsmith.kernels.machine import load8, load64
from shardsmith.layouts.rows import RowsLayout
from shardsmith.messages import wording
from shardsmith.options.columns import ScalarType
from shardsmith.options.errors import DataError
from shardsmith.parsing.names import MAX_COLUMNS, MAX_NAME
from shardsmith.records import fields, keys
from shardsmith.records.fields import BROKEN
from shardsmith.records.framing import FOOTER, HEADER
from shardsmith.records.wire import BYTES, FIELD_1, FIELD_2, FLOAT, INT, Key
from shardsmith.tools import external_records, ranking_lists
from shardsmith.tools.external_records import RecordChunk

# The columns of a key's evidence, which seeing a record twice does not change. Each _FIRST is a row of that kind.
_RANK, _NOT_ONE, _NOT_TEXT, _FIRST_BYTES, _FIRST_FLOAT, _FIRST_INT = range(6)
_LISTS = {_FIRST_BYTES: "bytes_list", _FIRST_FLOAT: "float_list", _FIRST_INT: "int64_list"}
_SOUND, _MALFORMED, _SEQUENCE = range(3)
_PROBLEMS = {
    _MALFORMED: "is not a tf.train.Example, which is the only kind of record that can be read.",
    _SEQUENCE: "is a tf.train.SequenceExample, which cannot be read. Write its feature lists as lists in an Example.",
}
_NEVER = 1 << 62
_MAX_NEW_KEYS = 4096  # entries with unknown keys that one pass collects


@dataclass
class _KeyEvidence:
    """What the records have shown of one key."""

    rank: int  # its latest place among the entries of a record
    is_list: bool
    is_binary: bool
    lists: dict[str, str]  # by kind, the first record that has it

    def merge(self, later: "_KeyEvidence") -> None:
        self.rank = max(self.rank, later.rank)
        self.is_list, self.is_binary = self.is_list or later.is_list, self.is_binary or later.is_binary
        self.lists |= {kind: place for kind, place in later.lists.items() if kind not in self.lists}


class FeatureInference:
    """Collects what each key of some records holds, and chooses a feature type that can store all of it."""

    def __init__(self) -> None:
        self._seen: dict[str, _KeyEvidence] = {}
        self._lookup = keys.build([])

    def add(self, chunk: RecordChunk) -> None:
        new_keys, no_items = np.empty((_MAX_NEW_KEYS, 3), np.int64), (np.empty(0, np.int64), np.empty(0, np.int32))
        row = 0
        _refuse_ranking_list(chunk, row)
        while row < len(chunk):
            evidence = np.zeros((len(self._seen), 6), np.int64)
            evidence[:, _FIRST_BYTES:] = _NEVER
            problem, row, count = _scan_entries(
                chunk.data, chunk.bounds[:-1], row, *self._lookup, evidence, new_keys, *no_items
            )
            if problem:
                _refuse_ranking_list(chunk, row)
                raise DataError(f"{chunk.place(row)} {_PROBLEMS[problem]}")
            for seen, note in zip(self._seen.values(), evidence.tolist(), strict=True):
                new = [i for i, kind in _LISTS.items() if note[i] < _NEVER and kind not in seen.lists]
                lists = {_LISTS[i]: chunk.place(note[i]) for i in new}
                seen.merge(_KeyEvidence(note[_RANK], bool(note[_NOT_ONE]), bool(note[_NOT_TEXT]), lists))
            if count:
                row = int(new_keys[0, 0])
                self._learn(chunk, new_keys[:count])

    def _learn(self, chunk: RecordChunk, new_keys: NDArray[np.int64]) -> None:
        for row, start, end in new_keys.tolist():
            key = chunk.data[start:end].tobytes()
            try:
                name = key.decode()
            except UnicodeDecodeError:
                raise DataError(f"{chunk.place(row)} has the key {key[:60]!r}, which is not UTF-8.") from None
            if len(name) > MAX_NAME:
                raise DataError(
                    f"{chunk.place(row)} has the key {wording.quote(name)}. The limit is {MAX_NAME:,} characters."
                )
            self._seen.setdefault(name, _KeyEvidence(0, False, False, {}))
        self._check_count()
        self._lookup = keys.build([Key(name, 0) for name in self._seen])

    def _check_count(self) -> None:
        if len(self._seen) > MAX_COLUMNS:
            raise DataError(
                f"the records have over {MAX_COLUMNS:,} different keys, which is the limit: "
                f"{wording.listing(self._seen, 3)}. Write such values as one list."
            )

    def merge(self, later: "FeatureInference") -> None:
        """Takes over what another has seen. After that, nothing more can be added."""
        for name, seen in later._seen.items():
            self._seen.setdefault(name, seen).merge(seen)
        self._check_count()

    @property
    def names(self) -> list[str]:
        """In the writer's order, if it had one. The decoder is fastest in that."""
        return sorted(self._seen, key=lambda name: (self._seen[name].rank, name))

    def features(self, exclude: Collection[str] = ()) -> list[Feature]:
        """A key that never has a list is left out, since nothing says what its type is."""
        return [self._feature(name) for name in self.names if self._seen[name].lists and name not in exclude]

    def _feature(self, name: str) -> Feature:
        seen = self._seen[name]
        if len(seen.lists) > 1:
            both = " and ".join(f"{kind} ({place})" for kind, place in seen.lists.items())
            raise DataError(f"the key {wording.quote(name)} holds {both}. Leave it out with `adopt --exclude`.")
        item: ScalarType = "bytes" if seen.is_binary else "text"
        item = "int64" if "int64_list" in seen.lists else "float32" if "float_list" in seen.lists else item
        return List(name=name, item=item) if seen.is_list else SCALARS[item](name=name)


def _refuse_ranking_list(chunk: RecordChunk, row: int) -> None:
    if ranking_lists.is_ranking_list(chunk.data[chunk.bounds[row] + HEADER : chunk.bounds[row + 1] - FOOTER].data):
        raise DataError(f"{chunk.place(row)} {ranking_lists.PROBLEM}")


def head(path: str, count: int, skip: int = 0) -> tuple[list[Feature], pa.Table]:
    """Returns some records of a TFRecord file, with the features that those suggest. Later damage is not seen."""
    chunks, inference = [], FeatureInference()
    with contextlib.closing(external_records.chunks(path)) as every:
        while count and (chunk := next(every, None)):
            if (start := max(skip - chunk.first, 0)) < len(chunk):
                chunks.append(replace(chunk, first=chunk.first + start, bounds=chunk.bounds[start:][: count + 1]))
                inference.add(chunks[-1])
                count -= len(chunks[-1])
    features = inference.features()
    schema = pa.schema([(feature.name, feature.stored_type) for feature in features])
    parts = (columns for chunk in chunks for columns in chunk.columns(RowsLayout(features)))
    return features, pa.Table.from_batches([pa.RecordBatch.from_arrays(part, schema=schema) for part in parts], schema)


@kernel
def _scan_entries(
    data: Bytes,
    starts: Ints,
    first: int,
    table: IntTable,
    slots: Int32s,
    names: Bytes,
    evidence: OutIntTable,
    new_keys: OutIntTable,
    no_items: OutInts,
    no_sizes: OutInt32s,
) -> tuple[int, int, int]:
    """Fills `evidence` for the known keys, and lists the row, start and end of others until `new_keys` is full.

    Returns a problem, the row where it stopped, and the number of new_keys.
    """
    count = 0
    for row in range(first, len(starts)):
        outer, rank = starts[row] + HEADER, 0
        outer_end = outer + load64(data, starts[row])
        while outer < outer_end:
            tag, at, outer = fields.next_field(data, outer, outer_end)
            if tag != FIELD_1:
                return (_SEQUENCE if tag == FIELD_2 else _MALFORMED), row, count
            while at < outer:
                tag, start, at = fields.next_field(data, at, outer)
                if tag != FIELD_1:
                    return _MALFORMED, row, count
                kind, key, key_end, start, end = fields.split_entry(data, start, at)
                items = BROKEN if kind == BROKEN else fields.read_items(data, start, end, kind, no_items, no_sizes, 0)
                if items == BROKEN:
                    return _MALFORMED, row, count
                rank += 1
                column = keys.find(table, slots, names, data, key, key_end - key)
                if column < 0:
                    new_keys[count, 0], new_keys[count, 1], new_keys[count, 2] = row, key, key_end
                    count += 1
                    if count == len(new_keys):
                        return _SOUND, row, count
                elif kind:
                    which = _FIRST_INT if kind == INT else _FIRST_FLOAT if kind == FLOAT else _FIRST_BYTES
                    evidence[column, which] = min(evidence[column, which], row)
                    evidence[column, _RANK] = max(evidence[column, _RANK], rank)
                    evidence[column, _NOT_ONE] |= items != 1
                    while kind == BYTES and start < end and not evidence[column, _NOT_TEXT]:
                        tag, value, start = fields.next_field(data, start, end)
                        evidence[column, _NOT_TEXT] = tag == FIELD_1 and not _is_text(data, value, start)
    return _SOUND, len(starts), count


@inline
def _is_text(data: Bytes, at: int, end: int) -> bool:
    """Whether it is UTF-8 without a zero byte. Packed small numbers are valid UTF-8, but are full of zeros."""
    for i in range(at, end):
        if not load8(data, i):
            return False
    return utf8.is_valid(data, at, end)
