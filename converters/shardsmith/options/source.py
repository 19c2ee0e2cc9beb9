"""The options that every kind of source has: paths, an optional split and a label."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from shardsmith.messages import wording
from shardsmith.options import joins, tokenizer_names
from shardsmith.options.columns import ScalarType, UnixTimeType
from shardsmith.options.conversion import OutputOptions, RunOptions
from shardsmith.options.encodings import Encodings
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.options.model import STRING_OR_LIST, Flag, Names, Options, SplitName, as_pairs, path_as_text


def _as_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{split}={path}" for split, paths in value.items() for path in _as_paths(paths)]
    items = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(items, list | tuple):
        return value
    return [path_as_text(item) for item in items]


Paths = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_paths), STRING_OR_LIST]
VocabSize = Annotated[Annotated[int, Field(ge=2, le=2**31)] | None, Flag("N")]
Count = Annotated[Annotated[int, Field(ge=1, lt=2**63)] | None, Flag("N")]


class Source(Options):
    """The options of one source of records. Each kind of input has a subclass."""

    # The kind's `Kind` class. As "module:Class", it is imported only when something is converted.
    implementation: ClassVar[type | str]
    example: ClassVar[str] = "SOURCE -o out"  # the arguments of a command, for its help
    may_be_compressed: ClassVar[bool] = False  # whether the help says so

    # The options that hold paths. They are relative to a recipe, and may change from run to run.
    path_options: ClassVar[tuple[str, ...]] = ("paths",)
    # The path options that --schema-from takes over, unless the new sources name other files.
    inherited_path_options: ClassVar[tuple[str, ...]] = ("join",)
    # The options that apply to all sources of a recipe as soon as one source sets them.
    shared_options: ClassVar[tuple[str, ...]] = ("label",)
    # The options whose entries are collected from all sources, and apply to all of them.
    merged_options: ClassVar[tuple[str, ...]] = ()
    # The merged options that may gain entries for the columns that --add-columns adds.
    per_column_options: ClassVar[tuple[str, ...]] = ("types", "vocab", "hash", "multi")
    # The options in which a source's entries add to those of --schema-from, instead of replacing them.
    additive_options: ClassVar[tuple[str, ...]] = ("exclude",)
    # The options that only say how the files are written. --schema-from takes over all others.
    syntax_options: ClassVar[tuple[str, ...]] = (
        "format",
        "sheet",
        "encoding",
        "header",
        "columns",
        "delimiter",
        "quotes",
        "skip_rows",
        "backslash_escapes",
        "row_names",
        "list_format",
    )
    # The options that may change without --rebuild. Each piece's identity has them, so all inputs are read again.
    changeable_options: ClassVar[tuple[str, ...]] = ()
    # The names of the option that holds the user's function, and of the one that holds its version.
    function_options: ClassVar[tuple[str, str]] = ("function", "function_version")
    needs: ClassVar[dict[str, str]] = {}  # for an option, another option that it requires

    kind: str

    paths: Paths
    """Files, folders or globs. Write val=PATH to put one in the split val."""

    split: SplitName | None = None
    """The split for all records of this source."""

    label: Annotated[str | None, Flag("FEATURE")] = None
    """The feature to predict. Text labels are stored as class ids, numbered in sorted order."""

    def __init__(self, paths: Any = None, **options: Any) -> None:
        """`paths` is a path, a list of them, or a dict from split to paths."""
        super().__init__(**options if paths is None else {"paths": paths, **options})

    @classmethod
    def _unknown_option(cls, name: str) -> UsageError:
        if name in OutputOptions.model_fields or name in RunOptions.model_fields:
            return UsageError(
                f"{name} is an option of the whole conversion, not of a source. In Python, write "
                f"convert(..., {name}=...). In a recipe, put it above the first [[sources]]."
            )
        return super()._unknown_option(name)

    @classmethod
    def implementation_for(cls, sources: Sequence[Any]) -> type | str:
        """Returns the `implementation` that reads these sources of its kind."""
        return cls.implementation

    @property
    def in_memory(self) -> bool:
        return False

    def reading_options(self) -> dict[str, Any]:
        """Returns the options that can change how any of the source's files is read. The encoding is per file."""
        return self.model_dump(exclude={"split", *self.path_options, *self.per_file_options()})

    @classmethod
    def per_file_options(cls) -> tuple[str, ...]:
        """Returns `encoding` if the kind has the built-in option. A kind from another package may have its own."""
        field = cls.model_fields.get("encoding")
        return ("encoding",) if field and field.annotation == Encodings else ()

    @property
    def encodings(self) -> Encodings:
        """The option `encoding`, which only the kinds that read text have."""
        return getattr(self, "encoding", None) if self.per_file_options() else None

    def with_paths(self, change: Callable[[str], str]) -> dict[str, Any]:
        """Returns the options that were given, with each path changed."""
        given = {"kind": self.kind, "paths": [], **self.model_dump(exclude_defaults=True)}
        return self.change_paths(given, change)

    @classmethod
    def change_paths(cls, options: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
        """Returns a copy of some of this kind's options, in which `change` is applied to every path."""
        changed = dict(options)
        for name, value in options.items():
            if name in cls.path_options:
                changed[name] = [joins.with_path(each, change) if name == "join" else change(each) for each in value]
            elif name == "tokenizer":
                changed[name] = tokenizer_names.with_path(value, change)
        return changed

    def side_paths(self) -> list[str]:
        """Returns the paths of the files that are read beside the inputs, such as label lists and side tables."""
        entries = ((name, each) for name in self.path_options if name != "paths" for each in getattr(self, name))
        return [joins.join_parts(each)[0] if name == "join" else each for name, each in entries]

    @pydantic.model_validator(mode="after")
    def _has_input(self) -> Self:
        if not self.paths and not self.in_memory:
            raise ValueError("a source needs at least one path.")
        return self

    @pydantic.model_validator(mode="after")
    def _is_utf8(self) -> Self:
        """A shell can pass any bytes, and names and classes are stored as UTF-8."""
        for name, value in self:
            texts = [*value, *value.values()] if isinstance(value, dict) else [value]
            if wrong := [text for text in texts if isinstance(text, str) and re.search("[\ud800-\udfff]", text)]:
                raise OptionError(name, f"{wording.quote(wrong[0])} is not UTF-8. Write it in that encoding.")
        return self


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


class ColumnSource(Source):
    """The options of a source whose records are named columns. Derive from it to add a kind of input.

    Give the field `kind` the kind's name as its default, and set `implementation` to its `shardsmith.Kind`. Each
    further field is a Python argument and a recipe key, and one that is annotated with a `Flag` is a flag too.
    Its value must be one that JSON can hold.
    """

    merged_options: ClassVar[tuple[str, ...]] = ("types",)

    types: Annotated[
        dict[str, Annotated[Literal[ScalarType, UnixTimeType], BeforeValidator(_type_name)]],
        BeforeValidator(as_pairs),
        Flag("COL=TYPE", name="--type", repeats=True),
    ] = Field(default_factory=dict)
    """Set the type of a column or glob: int64, uint64, float32, float64, bool, timestamp, text or bytes.

    timestamp[s] and timestamp[ms] read Unix times in seconds and milliseconds.
    """

    exclude: Annotated[Names, Flag("COLS", repeats=True, commas=True)] = ()
    """The columns to leave out, as names or globs separated by commas."""
