# Written by scripts/write_stub.py. Do not edit it.

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from shardsmith import reader as reader
from shardsmith.conversion.api import convert as convert
from shardsmith.conversion.api import run as run
from shardsmith.discovery.pieces import Piece as Piece
from shardsmith.options.errors import DataError as DataError
from shardsmith.options.errors import DatasetError as DatasetError
from shardsmith.options.errors import Error as Error
from shardsmith.options.errors import UsageError as UsageError
from shardsmith.options.model import Flag as Flag
from shardsmith.options.source import ColumnSource as ColumnSource
from shardsmith.prediction.preprocessor import Preprocessor as Preprocessor
from shardsmith.schema.inference import InputReader as InputReader
from shardsmith.sources.arrays.options import Arrays as _Arrays
from shardsmith.sources.frames.options import Frames as _Frames
from shardsmith.sources.images.options import Images as _Images
from shardsmith.sources.kinds import Kind as Kind
from shardsmith.sources.own_files.options import Files as _Files
from shardsmith.sources.pairs.options import Pairs as _Pairs
from shardsmith.sources.smali.options import Smali as _Smali
from shardsmith.sources.sparse.options import Sparse as _Sparse
from shardsmith.sources.table.options import Table as _Table
from shardsmith.sources.tokens.options import Tokens as _Tokens
from shardsmith.tools.adopt import adopt as adopt
from shardsmith.tools.export import export as export
from shardsmith.tools.maintenance import compact as compact
from shardsmith.tools.maintenance import gc as gc
from shardsmith.tools.maintenance import rollback as rollback
from shardsmith.tools.plan.api import plan as plan
from shardsmith.tools.report.api import report as report
from shardsmith.tools.verify import verify as verify

__all__ = [
    "Arrays",
    "ColumnSource",
    "DataError",
    "DatasetError",
    "Error",
    "Files",
    "Flag",
    "Frames",
    "Images",
    "InputReader",
    "Kind",
    "Pairs",
    "Piece",
    "Preprocessor",
    "Smali",
    "Sparse",
    "Table",
    "Tokens",
    "UsageError",
    "adopt",
    "compact",
    "convert",
    "export",
    "plan",
    "reader",
    "report",
    "rollback",
    "run",
    "verify",
]

_Path: TypeAlias = str | os.PathLike[str]
_Paths: TypeAlias = _Path | Sequence[_Path] | Mapping[str, _Path | Sequence[_Path]]

class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, *args: Any, **kwargs: Any) -> Any: ...

class Arrays(_Arrays):
    def __init__(
        self,
        paths: _Paths | Iterable[Any] | _ArrowStream,
        *,
        split: str | None = ...,
        label: str | None = ...,
        types: Mapping[str, str] | Sequence[str] = ...,
        exclude: Sequence[str] = ...,
    ) -> None: ...

class Files(_Files):
    def __init__(
        self,
        paths: _Paths,
        *,
        split: str | None = ...,
        label: str | Sequence[str] | None = ...,
        types: Mapping[str, str] | Sequence[str] = ...,
        exclude: Sequence[str] = ...,
        labels: _Paths = ...,
        name_column: str | None = ...,
        exclude_columns: Sequence[str] = ...,
        classes: _Paths = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
        read: Callable[..., Any] | str | None = ...,
        version: str | None = ...,
    ) -> None: ...

class Frames(_Frames):
    def __init__(
        self,
        paths: _Paths,
        *,
        split: str | None = ...,
        label: str | Sequence[str] | None = ...,
        labels: _Paths = ...,
        name_column: str | None = ...,
        exclude_columns: Sequence[str] = ...,
        classes: _Paths = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
        extract: Mapping[str, str] | Sequence[str] = ...,
        lists: _Paths = ...,
        list_format: Literal["tsn", "labels"] | None = ...,
        short_side: int | None = ...,
        pixels: Literal["raw"] | None = ...,
        fps: float | None = ...,
        images: str | None = ...,
        flow: bool = ...,
    ) -> None: ...

class Images(_Images):
    def __init__(
        self,
        paths: _Paths,
        *,
        split: str | None = ...,
        label: str | Sequence[str] | None = ...,
        labels: _Paths = ...,
        name_column: str | None = ...,
        exclude_columns: Sequence[str] = ...,
        classes: _Paths = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
        extract: Mapping[str, str] | Sequence[str] = ...,
        short_side: int | None = ...,
        pixels: Literal["raw"] | None = ...,
        boxes: _Paths = ...,
        masks: _Paths = ...,
        annotated_on: Literal["upright", "stored"] | None = ...,
    ) -> None: ...

class Pairs(_Pairs):
    def __init__(
        self,
        paths: _Paths,
        *,
        split: str | None = ...,
        label: str | None = ...,
        queries: _Paths,
        documents: _Paths,
        tokenizer: str | None = ...,
        vocab_size: int | None = ...,
        min_count: int | None = ...,
        columns: Sequence[str] | None = ...,
        quotes: bool | None = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
    ) -> None: ...

class Smali(_Smali):
    def __init__(
        self,
        paths: _Paths,
        *,
        split: str | None = ...,
        label: str | Sequence[str] | None = ...,
        labels: _Paths = ...,
        name_column: str | None = ...,
        exclude_columns: Sequence[str] = ...,
        classes: _Paths = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
        extract: Mapping[str, str] | Sequence[str] = ...,
        exclude: Sequence[str] = ...,
    ) -> None: ...

class Sparse(_Sparse):
    def __init__(
        self,
        paths: _Paths | Iterable[Any] | _ArrowStream,
        *,
        split: str | None = ...,
        label: str | None = ...,
        width: int | None = ...,
        labels: _Paths | Iterable[Any] = ...,
        padding: int | None = ...,
        weights: bool = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
    ) -> None: ...

class Table(_Table):
    def __init__(
        self,
        paths: _Paths | Iterable[Any] | _ArrowStream,
        *,
        split: str | None = ...,
        label: str | None = ...,
        types: Mapping[str, str] | Sequence[str] = ...,
        exclude: Sequence[str] = ...,
        format: Literal["csv", "parquet", "jsonl"] | None = ...,
        sheet: str | None = ...,
        columns: Sequence[str] | None = ...,
        header: bool | None = ...,
        delimiter: str | None = ...,
        quotes: bool | None = ...,
        backslash_escapes: bool | None = ...,
        row_names: bool | None = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
        skip_rows: int | None = ...,
        null: Sequence[str] = ...,
        partitions: bool | None = ...,
        join: Sequence[str] | Mapping[Any, str | Sequence[str]] = ...,
        decimal: Literal[".", ","] | None = ...,
        date_order: Literal["dmy", "mdy"] | None = ...,
        multi: Mapping[str, str] | Sequence[str] = ...,
        keep_brackets: bool = ...,
        label_map: Mapping[Any, object] | Sequence[tuple[object, object]] = ...,
        vocab: Sequence[str] = ...,
        shared_vocab: Mapping[str, Sequence[str]] | Sequence[str] = ...,
        min_count: int | None = ...,
        top_k: int | None = ...,
        hash: Mapping[str, int] | Sequence[str] = ...,
        cross: Mapping[str, int] | Sequence[str] = ...,
        tokenizer: str | None = ...,
        tokenize: Sequence[str] = ...,
        lags: Mapping[str, int] | Sequence[str] = ...,
        min_lags: int | None = ...,
        horizon: int | str | Sequence[int] | None = ...,
        series: str | None = ...,
        time: str | None = ...,
        function: Callable[..., Any] | str | None = ...,
        function_version: str | None = ...,
    ) -> None: ...

class Tokens(_Tokens):
    def __init__(
        self,
        paths: _Paths,
        *,
        split: str | None = ...,
        label: str | Sequence[str] | None = ...,
        labels: _Paths = ...,
        name_column: str | None = ...,
        exclude_columns: Sequence[str] = ...,
        classes: _Paths = ...,
        encoding: str | Sequence[str] | Mapping[Any, str] | None = ...,
        extract: Mapping[str, str] | Sequence[str] = ...,
        tokenizer: str | None = ...,
        class_folders: bool | None = ...,
        vocab_size: int | None = ...,
        min_count: int | None = ...,
        drop: int | Sequence[int | str] = ...,
        format: Literal["ids", "words", "opseq"] | None = ...,
        header: bool | None = ...,
    ) -> None: ...
