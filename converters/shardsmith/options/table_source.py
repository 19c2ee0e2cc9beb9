"""The options that say how a table is written, whether it is the input, a side table or a label list."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from shardsmith.messages import wording
from shardsmith.options.encodings import Encoding
from shardsmith.options.model import STRING_OR_LIST, Flag, Names
from shardsmith.options.source import ColumnSource

TableFormat = Literal["csv", "parquet", "jsonl"]


def _delimiter(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if not 1 <= len(value) <= 8 or not value.isascii() or set(value) & set('"\r\n\0'):
        raise ValueError(f"expected 1 to 8 ASCII characters without a quote or line end, got {wording.quote(value)}.")
    return value


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


class TableSource(ColumnSource):
    """Where a table is and how it is written. The table reader needs no other options."""

    kind: str = "table"

    frame: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)

    format: Annotated[TableFormat | None, Flag("csv|parquet|jsonl")] = None
    """The format of the files. By default it is detected, as it always is for Arrow, Excel and JSON arrays."""

    sheet: Annotated[Annotated[str, Field(min_length=1)] | None, Flag("NAME")] = None
    """The sheet to read from each workbook. It is needed if a workbook has data in several."""

    columns: Annotated[Names | None, Flag("NAMES")] = None
    """The names of all columns, in order and separated by commas."""

    header: Annotated[bool | None, Flag(name="--header/--no-header")] = None
    """Whether the first row is a header. Without a header, the columns are named c0, c1 and so on."""

    delimiter: Annotated[Annotated[str, AfterValidator(_delimiter)] | None, Flag("TEXT")] = None
    """The text that separates cells, such as ";", "::", ", " or tab."""

    quotes: Annotated[bool | None, Flag(name="--quotes/--no-quotes")] = None
    """Whether double quotes enclose cells, or are ordinary characters."""

    backslash_escapes: Annotated[bool | None, Flag(name="--backslash-escapes/--no-backslash-escapes")] = None
    """Whether a backslash escapes a quote inside a quoted cell, as in files from Spark and R."""

    row_names: Annotated[bool | None, Flag(name="--row-names/--no-row-names")] = None
    """Whether each row starts with a name that has no cell in the header, as in files from R's write.table."""

    encoding: Encoding = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16. GLOB=CODEC sets it for some files only."""

    skip_rows: Annotated[Annotated[int, Field(ge=0)] | None, Flag("N")] = None
    """The number of lines to skip at the top of each file, before the header."""

    null: Annotated[tuple[str, ...], BeforeValidator(_one_or_many), STRING_OR_LIST, Flag("TEXT", repeats=True)] = ()
    """Read this text as a missing value in every column, including text columns."""
