"""Rows as they were read, and the records among them that cannot be stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.paths import shown


@dataclass(frozen=True, slots=True)
class Reject:
    """A record that is not stored, with its place and the reason."""

    file: str
    line: int  # from 1; the row, where the format has no lines; 0 for a whole file or folder
    reason: str
    column: str | None = None
    value: str | None = None
    record: str | None = None
    remedy: str | None = None  # an option that would let the record in

    def brief(self) -> "Reject":
        """Returns a copy without the parts that `message` does not show."""
        return replace(self, value=self.value and wording.shorten(self.value, 100), record=None)

    def message(self, *, is_allowed: bool = False) -> str:
        place = f"{shown(self.file)}:{self.line}" if self.line else shown(self.file)
        subject = "" if self.column is None else f"column {wording.quote(self.column)} "
        value = "" if self.value is None else f", got {wording.quote(self.value)}"
        fix = "Fix the row" if self.record is not None or self.column is not None else "Fix it"
        others = [] if is_allowed else ["allow it with --max-bad"]
        if self.remedy is not None:
            others.append(f"use {self.remedy}")
        ways = ", ".join([fix, *others[:-1], *(f"or {last}" for last in others[-1:])]) + "."
        return wording.printable(f"{place}: {subject}{self.reason}{value}. {ways}")


class Rejected(Exception):
    """Is raised to reject a record that is a whole file or folder."""

    def __init__(self, path: str, reason: str, value: object = None, remedy: str | None = None, line: int = 0) -> None:
        self.reject = Reject(path, line, reason, value=None if value is None else str(value), remedy=remedy)


@dataclass(kw_only=True)
class RawBlock:
    """Some rows of a piece, before they have the schema's types. A subclass adds their values."""

    line: Callable[[int], int]  # of a row
    record: Callable[[int], str] = lambda _: ""  # a row as its file has it, for the rejects
    rejects: list[Reject] = field(default_factory=list)  # the lines that could not be read as rows at all
    skipped: int = 0
    input_bytes: int = 0
    places: dict[str, str] = field(default_factory=dict)  # by feature or "label", its file, where that is not the input
    path: Callable[[int], str] | None = None  # of a row, where the rows come from several inputs

    def path_of(self, row: int, default: str) -> str:
        return self.path(row) if self.path else default

    def sift(self, path: str, length: int, faults: Sequence["RowFault"]) -> arrays.Mask:
        """Rejects each row for the first of its faults, and returns the rows that have none."""
        kept = np.ones(length, np.bool_)
        for fault in faults:
            rows = np.flatnonzero(fault.rows & kept).tolist()
            self.rejects += [fault.reject(self.path_of(row, path), self, row) for row in rows]
            kept &= ~fault.rows
        return kept


@dataclass
class RowFault:
    """The rows of a block that cannot be stored for one reason."""

    rows: arrays.Mask
    reason: str
    remedy: str | None = None
    feature: str = "label"
    value: Callable[[int], object] | None = None  # that is at fault in a row; by default the whole row is shown

    def reject(self, path: str, block: Any, row: int) -> Reject:
        path, record = block.places.get(self.feature, path), block.record(row)
        value = str(self.value(row)) if self.value else record or None
        return Reject(path, block.line(row), self.reason, None, value, record, self.remedy)
