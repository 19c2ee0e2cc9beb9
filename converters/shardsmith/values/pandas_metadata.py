"""Interprets what pandas adds to Arrow data and Parquet files: its index, and its own column types."""

import json
import re
from collections.abc import Sequence

import pyarrow as pa

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.notes import Note
from shardsmith.parsing import names

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def named_ranges(schema: pa.Schema) -> tuple[tuple[str, int, int], ...]:
    """Returns the name, start and step of each index of evenly spaced integers, which pandas writes as metadata."""
    try:
        indexes = json.loads(schema.metadata[b"pandas"])["index_columns"]
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"] is not None]
        return tuple((str(index["name"]), int(index["start"]), int(index["step"])) for index in ranges)
    except (KeyError, TypeError, ValueError):
        return ()


def row_numbers(columns: Sequence[tuple[str, pa.DataType]], notes: list[Note]) -> list[str]:
    """Returns the columns that hold an unnamed index of integers, and adds a note that they are left out."""
    found = [name for name, kind in columns if _UNNAMED_INDEX.fullmatch(name) and pa.types.is_integer(kind)]
    if found:
        notes.append(f"Left out {wording.listing(found)}, the row numbers that pandas wrote.")
    return found


def report_periods(schema: pa.Schema, exclude: Sequence[str], notes: list[Note]) -> None:
    """Adds a note about the columns of periods, which pandas writes as integers."""
    periods = (clean(field.name) for field in schema if _extension_name(field) == "pandas.period")
    if kept := [name for name in periods if not names.is_excluded(name, exclude)]:
        notes.append(
            f"The pandas periods in {wording.listing(kept)} are stored as integers that count periods from 1970, so "
            "the month 2020-01 is 600. To store times instead, convert them with .dt.to_timestamp() in pandas."
        )


def _extension_name(field: pa.Field) -> str:
    """Arrow knows the type only if pandas has registered it. Otherwise its name is in the field's metadata."""
    if isinstance(field.type, pa.BaseExtensionType):
        return str(field.type.extension_name)
    return str((field.metadata or {}).get(b"ARROW:extension:name", b"").decode("utf-8", "replace"))
