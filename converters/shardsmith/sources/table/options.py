"""The options of a table source."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.options.functions import FunctionOption, FunctionVersion
from shardsmith.options.joins import Joins
from shardsmith.options.model import Flag, Names, as_named, as_pairs
from shardsmith.options.source import Count
from shardsmith.options.table_source import TableSource
from shardsmith.options.tokenizer_names import TokenizerName
from shardsmith.values import frames, streams

_MAX_STEP = 1 << 16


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
    return isinstance(value, streams.RowStream) or frames.is_pandas(value)


def _as_steps(value: object) -> int | tuple[int, ...]:
    """Turns `1-3,7` or a list into its steps in ascending order. A single step stays a number."""
    steps = set[int]()
    for part in value if isinstance(value, list | tuple | range) else str(value).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,5})(?:-([0-9]{1,5}))?\s*", str(part))
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= _MAX_STEP:
            raise ValueError(
                f"expected steps from 1 to {_MAX_STEP:,}, such as 7, 1-7 or 1,7,28. Got {wording.quote(part)}."
            )
        steps.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    if not steps:
        raise ValueError("expected at least one step.")
    return tuple(sorted(steps)) if len(steps) > 1 else steps.pop()


Horizon = Annotated[
    int | tuple[int, ...],
    BeforeValidator(_as_steps),
    WithJsonSchema({"type": ["integer", "string", "array"], "items": {"type": "integer"}}),
]
Buckets = Annotated[int, Field(ge=1, lt=2**63)]


class Table(TableSource):
    """Rows from CSV, TSV, Parquet, Arrow, JSON or Excel files. In Python, also from a DataFrame or a stream.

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
        "min_lags",
        "horizon",
        "series",
        "time",
        "function_version",
    )
    merged_options = ("types", "multi", "label_map", "vocab", "shared_vocab", "hash", "cross", "tokenize")
    needs: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("min_count", "top_k"), "vocab or shared_vocab"),
        **dict.fromkeys(("min_lags", "horizon", "series", "time"), "lags"),
        "label_map": "label",
        "tokenize": "tokenizer",
        "keep_brackets": "multi",
        "function": "function_version",
        "function_version": "function",
    }

    kind: Literal["table"] = "table"

    partitions: Annotated[bool | None, Flag(name="--partitions/--no-partitions")] = None
    """Whether the names of Hive partition folders, such as day=3/, become columns. In a new dataset they do."""

    join: Joins = ()
    """Add the columns of a side table, such as users.csv=user_id, to the rows that have the same key."""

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

    shared_vocab: Annotated[
        dict[str, Annotated[Names, Field(min_length=1)]], BeforeValidator(as_named), Flag("NAME=COLS", repeats=True)
    ] = Field(default_factory=dict)
    """Store these columns, which may be lists, as ids in one vocabulary, such as items=item,history."""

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

    min_lags: Annotated[Annotated[int, Field(ge=0)] | None, Flag("N")] = None
    """Keep every row that has this many earlier values. Its lists may then be shorter, and have missing values."""

    horizon: Annotated[Horizon | None, Flag("N|STEPS")] = None
    """How many rows ahead to forecast, by default 1. Several steps, such as 1-7 or 1,7,28, make the label a list."""

    series: Annotated[str | None, Flag("COL")] = None
    """The column that identifies the time series of each row, such as a shop or a sensor."""

    time: Annotated[str | None, Flag("COL")] = None
    """The column by which each series is sorted. The default is the only timestamp column."""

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
