"""The options of a table source."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from shardsmith.options import wording
from shardsmith.options.errors import UsageError
from shardsmith.options.functions import FunctionOption, FunctionVersion
from shardsmith.options.joins import Joins
from shardsmith.options.model import STRING_OR_LIST, Flag, Names, as_named, as_pairs
from shardsmith.options.source import ColumnSource, Count, Encoding
from shardsmith.options.tokenizer_names import TokenizerName
from shardsmith.sources.table import streams

TableFormat = Literal["csv", "parquet", "jsonl"]


def _delimiter(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if not 1 <= len(value) <= 8 or not value.isascii() or set(value) & set('"\r\n\0'):
        raise ValueError(f"expected 1 to 8 ASCII characters without a quote or line end, got {wording.quote(value)}.")
    return value


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_texts(value: Any) -> object:
    pairs = list(value.items()) if isinstance(value, dict) else value
    if isinstance(pairs, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        return {_cell(old): _cell(new) for old, new in pairs}
    return value


def _cell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _each_named(value: object) -> object:
    """Gives each name of `a,b=8` that value."""
    named = as_pairs(value)
    return (
        {name.strip(): item for names, item in named.items() for name in str(names).split(",")}
        if isinstance(named, dict)
        else named
    )


def _crosses(crosses: dict[str, int]) -> dict[str, int]:
    if alone := [names for names in crosses if "," not in names]:
        raise ValueError(f"a cross needs two columns or more, such as city,hour=1000. Got {wording.quote(alone[0])}.")
    return crosses


def _is_held(value: object) -> bool:
    return isinstance(value, streams.RowStream) or streams.is_pandas(value)


Buckets = Annotated[int, Field(ge=1, lt=2**63)]


class Table(ColumnSource):
    """Rows from CSV, TSV, Parquet or JSON Lines files. In Python, also from a DataFrame or a stream.

    A stream is anything with `__arrow_c_stream__` (Polars, DuckDB, pyarrow), or an iterable of dicts.
    Options that you leave out are detected from the data, and the summary reports what was detected.
    """

    implementation = "shardsmith.sources.table.kind:TableKind"
    example = "'logs/*.csv' -o out --label clicked --split train=0.9,val=0.1"
    may_be_compressed = True
    path_options = ("paths", "join")
    shared_options = (
        "join",
        "label",
        "decimal",
        "date_order",
        "keep_brackets",
        "min_count",
        "top_k",
        "tokenizer",
        "lags",
        "horizon",
        "series",
        "time",
        "function_version",
    )
    merged_options = ("types", "multi", "label_map", "vocab", "hash", "cross", "tokenize")
    needs: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("min_count", "top_k"), "vocab"),
        **dict.fromkeys(("horizon", "series", "time"), "lags"),
        "label_map": "label",
        "tokenize": "tokenizer",
        "keep_brackets": "multi",
        "function": "function_version",
        "function_version": "function",
    }

    kind: Literal["table"] = "table"

    frame: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)

    format: Annotated[TableFormat | None, Flag("csv|parquet|jsonl")] = None
    """The format of the files. By default it is detected from their extensions and contents."""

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
    """The encoding of the text, such as utf-8, utf-16 or cp1252."""

    skip_rows: Annotated[Annotated[int, Field(ge=0)] | None, Flag("N")] = None
    """The number of lines to skip at the top of each file, before the header."""

    partitions: Annotated[bool | None, Flag(name="--partitions/--no-partitions")] = None
    """Whether the names of Hive partition folders, such as day=3/, become columns. In a new dataset they do."""

    join: Joins = ()
    """Add the columns of a side table, such as users.csv=user_id, to the rows that have the same key."""

    null: Annotated[tuple[str, ...], BeforeValidator(_one_or_many), STRING_OR_LIST, Flag("TEXT", repeats=True)] = ()
    """Read this text as a missing value in every column, including text columns."""

    decimal: Annotated[Literal[".", ","] | None, Flag(".|,")] = None
    """The decimal mark. The other character may be used as a thousands separator."""

    date_order: Annotated[Literal["dmy", "mdy"] | None, Flag("dmy|mdy")] = None
    """Whether the day or the month comes first in a date such as 01/02/2024."""

    multi: Annotated[
        dict[str, Annotated[str, Field(min_length=1)]], BeforeValidator(as_named), Flag("COL=SEP", repeats=True)
    ] = Field(default_factory=dict)
    """Split each cell of a column into a list at this separator, such as genres='|'."""

    keep_brackets: Annotated[bool, Flag(name="--keep-brackets")] = False
    """Make --multi split a cell such as [1] like any other cell, instead of reading it as a list literal."""

    label_map: Annotated[
        dict[str, str], BeforeValidator(_as_texts), WithJsonSchema({"type": "object"}), Flag("OLD NEW", repeats=True)
    ] = Field(default_factory=dict)
    """Replace one value of the label with another."""

    vocab: Annotated[Names, Flag("COLS", repeats=True, commas=True)] = ()
    """Store these columns as ids in vocabularies built from the train split. Id 0 is missing, and 1 is unknown."""

    min_count: Count = None
    """Values that occur fewer times than this in the train split get the unknown id."""

    top_k: Annotated[Annotated[int, Field(ge=1, le=1 << 24)] | None, Flag("N")] = None
    """Keep only this many of the most frequent values in each vocabulary."""

    hash: Annotated[dict[str, Buckets], BeforeValidator(_each_named), Flag("COLS=BUCKETS", repeats=True)] = Field(
        default_factory=dict
    )
    """Hash the text of these columns into this many buckets, as Keras's Hashing layer does."""

    cross: Annotated[
        dict[str, Buckets], BeforeValidator(as_named), AfterValidator(_crosses), Flag("A,B=BUCKETS", repeats=True)
    ] = Field(default_factory=dict)
    """Add the feature A_x_B, which hashes the columns together as Keras's HashedCrossing layer does."""

    tokenizer: Annotated[TokenizerName | None, Flag("hf:NAME|FILE")] = None
    """Store text as the ids of this Hugging Face tokenizer, given by its name or as a tokenizer.json."""

    tokenize: Annotated[Names, Flag("COLS", repeats=True, commas=True)] = ()
    """The columns to tokenize. The default is all text columns that are not in --vocab or --hash."""

    lags: Annotated[
        dict[str, Annotated[int, Field(ge=1, le=4096)]], BeforeValidator(_each_named), Flag("COLS=N", repeats=True)
    ] = Field(default_factory=dict)
    """Add the feature COL_lags, a list of the column's N previous values with the oldest first."""

    horizon: Annotated[Annotated[int, Field(ge=1, le=1 << 16)] | None, Flag("N")] = None
    """How many rows ahead to forecast: the last lag is this many rows before the label. The default is 1."""

    series: Annotated[str | None, Flag("COL")] = None
    """The column that identifies the time series of each row, such as a shop or a sensor."""

    time: Annotated[str | None, Flag("COL")] = None
    """The column that must increase within each series. The default is the only timestamp column."""

    function: FunctionOption = Field(default=None, exclude=True)
    """A function that takes a pyarrow RecordBatch of typed rows and returns another. It runs before the split."""

    function_version: FunctionVersion = None
    """The version of the function's code. Change it whenever the function would give different results."""

    def __init__(self, paths: Any = None, **options: Any) -> None:
        """`paths` is a path, a list of them, a dict from split to paths, or the rows themselves."""
        if "frame" in options and not _is_held(options["frame"]):
            raise UsageError('there is no option "frame". Pass a DataFrame in place of the paths.')
        if _is_held(paths) or _is_held(paths := streams.paths_or_stream(paths)):
            options["frame"], paths = paths, ()
        super().__init__(paths=paths, **options)

    @property
    def in_memory(self) -> bool:
        return self.frame is not None
