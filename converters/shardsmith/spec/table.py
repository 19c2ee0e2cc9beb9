"""The options of a table source."""

import sys
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError
from shardsmith.spec.model import STRING_OR_LIST, Flag, Names, as_pairs
from shardsmith.spec.source import Encoding, Source

ScalarType = Literal["int64", "uint64", "float32", "float64", "bool", "timestamp", "text", "bytes"]
TableFormat = Literal["csv", "parquet", "jsonl"]

_TYPE_ALIASES = {
    "int": "int64",
    "integer": "int64",
    "float": "float32",
    "double": "float64",
    "boolean": "bool",
    "str": "text",
    "string": "text",
    "date": "timestamp",
    "datetime": "timestamp",
}


def _type_name(value: object) -> object:
    return _TYPE_ALIASES.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _delimiter(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if not 1 <= len(value) <= 8 or not value.isascii() or set(value) & set('"\r\n\0'):
        raise ValueError(f"expected 1 to 8 ASCII characters and no quote or line end, got {wording.quote(value)}.")
    return value


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


class Table(Source):
    """Rows from CSV, TSV, Parquet or JSON Lines files, or from a pandas DataFrame.

    What is left out is detected, and what was detected is reported.
    """

    shared_options: ClassVar[tuple[str, ...]] = ("label", "decimal", "date_order")

    kind: Literal["table"] = "table"

    frame: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)

    types: Annotated[
        dict[str, Annotated[ScalarType, BeforeValidator(_type_name)]],
        BeforeValidator(as_pairs),
        Flag("COL=TYPE", name="--type", repeats=True),
    ] = Field(default_factory=dict)
    """Store a column, or a glob of them, as int64, uint64, float32, float64, bool, timestamp, text or bytes."""

    exclude: Annotated[Names, Flag("COLS", repeats=True, commas=True)] = ()
    """Columns to leave out: names or globs, between commas."""

    format: Annotated[TableFormat | None, Flag("csv|parquet|jsonl")] = None
    """The files' format, where neither their names nor their contents show it."""

    columns: Annotated[Names | None, Flag("NAMES")] = None
    """The names of all columns, in order and between commas."""

    header: Annotated[bool | None, Flag(name="--header/--no-header")] = None
    """Whether the first row holds names. Without one, columns are called c0, c1, ..."""

    delimiter: Annotated[Annotated[str, AfterValidator(_delimiter)] | None, Flag("TEXT")] = None
    """What stands between cells, such as ";", "::", ", " or tab."""

    quotes: Annotated[bool | None, Flag(name="--quotes/--no-quotes")] = None
    """Whether a double quote at the start of a cell quotes it, or is a plain character."""

    encoding: Encoding = None
    """The text's encoding, such as utf-8, utf-16 or cp1252."""

    skip_rows: Annotated[Annotated[int, Field(ge=0)] | None, Flag("N")] = None
    """Lines to skip at the top of each file, before the header."""

    null: Annotated[tuple[str, ...], BeforeValidator(_one_or_many), STRING_OR_LIST, Flag("TEXT", repeats=True)] = ()
    """A cell that means "missing" in every column, text too."""

    decimal: Annotated[Literal[".", ","] | None, Flag(".|,")] = None
    """The decimal mark. The other of the two may group thousands."""

    date_order: Annotated[Literal["dmy", "mdy"] | None, Flag("dmy|mdy")] = None
    """Whether the day or the month comes first in a date such as 01/02/2024."""

    def __init__(self, paths: Any = None, **options: Any) -> None:
        """`paths` is a path, a list of them, a dict from split to paths, or a DataFrame."""
        pandas = sys.modules.get("pandas")
        if pandas is not None and isinstance(paths, pandas.DataFrame):
            options["frame"], paths = paths, ()
        elif hasattr(paths, "shape"):
            raise UsageError(f"a table takes paths or a pandas DataFrame, got {type(paths).__name__}.")
        super().__init__(paths, **options)

    @property
    def in_memory(self) -> bool:
        return self.frame is not None
