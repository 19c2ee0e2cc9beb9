"""What a version records of its inputs and tasks, so that the next run can tell what has changed.

There is one row for each piece of input, in the order of the tasks, and one result for each task. They are stored in
parts of whole tasks, and a run writes only the parts that have changed. docs/format.md describes the files.
"""

import contextlib
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.conversion.groups import fill
from shardsmith.conversion.results import TaskResult, from_json, to_json
from shardsmith.discovery.files import Input
from shardsmith.kernels import arrays
from shardsmith.options.errors import DatasetError
from shardsmith.store import parquet
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import PARTS, Manifest, ProvenanceFiles
from shardsmith.store.staging import Staging

_SMALL_PART_ROWS = 1000  # a smaller part is written again with its new neighbours, so that parts stay few.
_MAX_STATISTICS = 50_000  # of features, in all tasks of a part. A part is decoded as a whole.
_STATE = ("path", "split", "size", "mtime_ns", "ctime_ns", "start", "task", "variant")


class InputRow(NamedTuple):
    """What a version records of one piece of input."""

    path: str  # with " (version N)" after it, for records that were kept from an overwritten input
    split: str | None  # the one that the input is bound to
    size: int
    mtime_ns: int = 0
    ctime_ns: int = 0  # -1 if the last row was still being written
    start: int = 0  # in the format's own unit, such as bytes or row groups
    end: int = 0
    hash: str = ""  # a digest of the piece's contents
    identity: str = ""
    task: str = ""  # the task's key, which is valid only for the manifest's `revision`
    scan: str | None = None  # with an input's first piece, all that its scan found
    variant: str | None = None  # equal for inputs that tell schema inference the same

    @property
    def input(self) -> Input:
        return Input(*self[:5])


def stored_path(path: str) -> str:
    """Returns a path as a row has it, which is valid UTF-8."""
    return path if path.isascii() else path.encode("utf-8", "backslashreplace").decode()


def real_path(path: str) -> str:
    """Undoes `stored_path`, so that a published input sorts as it did when it was listed."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), path)


def to_table(rows: Sequence[Sequence[object]], names: Sequence[str] = InputRow._fields) -> pa.Table:
    """Takes the first fields of `InputRow`, as many as there are names."""
    columns = (_column(name, list(map(operator.itemgetter(i), rows))) for i, name in enumerate(names))
    return pa.Table.from_arrays(list(columns), names=list(names))


def _column(name: str, values: list[Any]) -> pa.Array:
    if InputRow.__annotations__[name] is int:
        return arrays.from_ints(values)
    return pa.nulls(len(values), pa.string()) if values.count(None) == len(values) else arrays.from_strings(values)


def to_rows(table: pa.Table) -> list[InputRow]:
    """Columns that the table lacks get their defaults."""
    lists = {name: _values(table[name].combine_chunks()) for name in table.schema.names}
    return list(
        map(InputRow, *(lists.get(n) or [InputRow._field_defaults.get(n)] * len(table) for n in InputRow._fields))
    )


def _values(column: pa.Array) -> list[Any]:
    return arrays.values(column, np.int64).tolist() if column.type == pa.int64() else arrays.to_strings(column)


def integers(column: pa.ChunkedArray) -> NDArray[np.int64]:
    return arrays.values(column.combine_chunks(), np.int64)


@dataclass(frozen=True)
class TaskRecord:
    """A task as a new version is to record it."""

    key: str
    result: TaskResult | None  # adopted files have none
    rows: Sequence[InputRow] | None = None  # None stands for those of the published task with this key


_Tasks = list[tuple[TaskResult | None, pa.Table]]  # the result and the rows of each


class _ProvenancePart:
    """The rows and results of some consecutive tasks. Only the columns that tell a change are always decoded."""

    def __init__(self, folder: DatasetFolder, files: ProvenanceFiles) -> None:
        self.files, self._data = files, folder.read(files.inputs)
        self.states = self._read(_STATE)
        self.results: list[TaskResult] = []
        with contextlib.suppress(DatasetError, ValueError):  # a task whose result cannot be read is run again
            self.results = from_json(folder.read(files.tasks))

    @cached_property
    def rows(self) -> pa.Table:
        return self._read(InputRow._fields)

    def _read(self, names: Sequence[str]) -> pa.Table:
        table = parquet.from_bytes(self._data, names)
        for name in names[table.num_columns :]:  # which format 1 lacks
            table = table.append_column(name, _column(name, [InputRow._field_defaults[name]] * len(table)))
        return table


class Provenance:
    """The rows and results of a published version. Rows are numbered through all parts, and so are tasks."""

    def __init__(self, parts: Sequence[_ProvenancePart] = ()) -> None:
        self._parts = parts
        self._part_starts = np.cumsum([0, *(len(part.states) for part in parts)])
        self.states = pa.concat_tables([part.states for part in parts] or [to_table([], _STATE)])
        self.results = {result.key: result for part in parts for result in part.results}
        tasks = self.states["task"].combine_chunks().dictionary_encode()
        starts = np.flatnonzero(np.diff(arrays.values(tasks.indices, np.int32), prepend=-1))
        self.keys = [str(key) for key in arrays.to_strings(tasks.take(arrays.from_ints(starts)).dictionary_decode())]
        self.numbers = {key: number for number, key in enumerate(self.keys)}
        self.bounds = np.append(starts, len(self.states))  # of each task's rows

    @classmethod
    def read(cls, folder: DatasetFolder, manifest: Manifest) -> "Provenance":
        return cls(
            list(folder.filesystem.map(lambda files: _ProvenancePart(folder, files), folder.provenance(manifest)))
        )

    def take(self, numbers: NDArray[np.int64]) -> pa.Table:
        """Returns all columns of some rows, whose numbers must ascend."""
        by_part = np.split(numbers, numbers.searchsorted(self._part_starts[1:-1]))
        tables = [
            part.rows.take(arrays.from_ints(own - start))
            for part, start, own in zip(self._parts, self._part_starts, by_part, strict=False)
            if len(own)
        ]
        return pa.concat_tables(tables or [to_table([])])

    def all_rows(self) -> pa.Table:
        return self.take(np.arange(len(self.states)))

    def has_all_results(self) -> bool:
        """Whether the tasks' results account for each row exactly once."""
        pieces = [len(result.skipped) for result in self.results.values()]
        return list(self.results) == self.keys and pieces == np.diff(self.bounds).tolist()

    def of_task(self, key: str) -> pa.Table:
        return self.take(np.arange(*self.bounds[self.numbers[key] :][:2]))

    def write(self, tasks: Sequence[TaskRecord], staging: Staging) -> ProvenanceFiles:
        """Stages what the next version records, and returns the two files that its manifest names."""
        tables = [None if task.rows is None else to_table(task.rows) for task in tasks]
        reusable = {p.results[0].key: p for p in self._parts if p.results and len(p.states) >= _SMALL_PART_ROWS}
        parts: list[_ProvenancePart | _Tasks] = []
        waiting: _Tasks = []
        at = 0
        while at < len(tasks):
            old = reusable.get(tasks[at].key)
            end = at + len(old.results) if old else at
            if old and self._is_unchanged(old, tasks[at:end], tables[at:end]):
                parts += [*_divided(waiting), old]
                waiting, at = [], end
            else:
                waiting.append((tasks[at].result, tables[at] or self.of_task(tasks[at].key)))
                at += 1
        parts += _divided(waiting)
        files = [part.files if isinstance(part, _ProvenancePart) else _staged(part, staging) for part in parts]
        if len(files) == 1:
            return files[0]
        index = staging.add("inputs", PARTS.dump_json(files), "json")
        return ProvenanceFiles(inputs=index, tasks=index)

    def _is_unchanged(
        self, part: _ProvenancePart, tasks: Sequence[TaskRecord], tables: Sequence[pa.Table | None]
    ) -> bool:
        return [task.result for task in tasks] == part.results and all(
            rows is None or rows.equals(self.of_task(task.key)) for task, rows in zip(tasks, tables, strict=True)
        )


def _statistics_count(result: TaskResult | None) -> int:
    return sum(len(output.statistics) for output in result.outputs.values()) if result else 0


def _divided(tasks: _Tasks) -> list[_Tasks]:
    return fill(tasks, lambda task: (_statistics_count(task[0]), len(task[1])), _MAX_STATISTICS)


def _staged(tasks: _Tasks, staging: Staging) -> ProvenanceFiles:
    """Stages the rows of the tasks as a Parquet file, and their results as JSON."""
    table = pa.concat_tables([rows for _, rows in tasks]).combine_chunks()
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    return ProvenanceFiles(
        inputs=staging.add("inputs", parquet.to_bytes(columns), "parquet"),
        tasks=staging.add("inputs", to_json([result for result, _ in tasks if result]), "json"),
    )
