"""The reasons for which a single cell gets its row rejected."""

import re

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.parsing.rejects import Reject, RowFault
from shardsmith.parsing.text import ENCODING_REMEDY
from shardsmith.schema.columns.cell_checks import as_argument
from shardsmith.tables.block import ColumnBlock
from shardsmith.values import tensors

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,15})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")


def _likely_unit(value: str) -> str | None:
    """Returns the unit in which a number is a Unix time of our age."""
    match = re.fullmatch(r"([0-9]{9,19})(\.[0-9]*)?", value.strip())
    return ("s", "ms", "us", "ns")[(len(match[1]) - 9) // 3] if match else None


class CellFault(RowFault):
    """A fault whose rejects name a column and show its cell."""

    def reject(self, path: str, found: ColumnBlock, row: int) -> Reject:
        raw = found.columns.get(self.feature)
        value = "" if raw is None else tensors.cell_text(raw, row)
        reason, remedy = self.explain(value)
        return Reject(path, found.line(row), reason, self.feature, value, found.record(row), remedy)

    def explain(self, value: str) -> tuple[str, str | None]:
        return self.reason, self.remedy


class TypeMisfit(CellFault):
    """Rows whose cells do not fit their feature's type."""

    def __init__(self, rows: arrays.Mask, feature: Feature, is_frozen: bool, time_unit: str | None = None) -> None:
        super().__init__(rows, f"expects {feature.expected_cell}", None, feature.name)
        self._feature, self._rebuild = feature, " --rebuild" if is_frozen else ""
        self._time_unit = time_unit  # of a column of Unix times

    def explain(self, value: str) -> tuple[str, str | None]:
        element, name = self._feature.element, as_argument(self.feature)
        reason, remedy = self.reason, f"--type {name}=text"
        if self._feature.is_list:
            remedy = f"--exclude {name}"
            if re.search(r"\s\.\.\.,?\s", value):
                reason = 'expects a whole list, not one that NumPy has shortened with "..."'
            elif re.search(r"^\s*\[\s*[\[({]|\b(None|null|nan|NaN)\b", value):
                reason += " and none is missing or nested"
        elif value.startswith("[") and element.is_string:
            reason, remedy = "expects a single value", f"--exclude {name}"
        elif element.is_text:
            remedy = ENCODING_REMEDY
        elif re.fullmatch(r"#[A-Z/0]+[!?]", value):  # an error of a spreadsheet
            remedy = f"--null '{value}'"
        elif element.is_time and (unit := _likely_unit(value)) and unit != self._time_unit:
            reason = f"expects a Unix time in {self._time_unit}" if self._time_unit else reason
            remedy = "--type " + as_argument(f"{self.feature}=timestamp[{unit}]")
        elif element.is_number and element.dtype != np.float64 and _PLAIN_NUMBER.fullmatch(value.strip()):
            reason = "expects a number that fits float32" if element.dtype == np.float32 else reason
            remedy = f"--type {name}=float64"
        elif re.fullmatch(r"[-+]?0[0-9]+", value.strip()) and not element.is_time:
            reason += " without a leading zero"
        return reason, remedy + self._rebuild
