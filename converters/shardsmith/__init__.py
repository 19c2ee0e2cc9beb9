"""Raw files to sharded TFRecords, and shards to Keras.

The public interface is the names below and those of `shardsmith.reader`. Every other module is private.
Type checkers read `__init__.pyi`, which scripts/write_stub.py generates from this module.
"""

from importlib import import_module as _import_module

from shardsmith.options.errors import DataError, DatasetError, Error, UsageError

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


# These bring in pydantic, Arrow or Numba, which `shardsmith --help` should not wait for.
_LAZY = {
    "Flag": "options.model",
    "ColumnSource": "options.source",
    "Arrays": "sources.arrays.options",
    "Files": "sources.own_files.options",
    "Frames": "sources.frames.options",
    "Images": "sources.images.options",
    "Pairs": "sources.pairs.options",
    "Smali": "sources.smali.options",
    "Sparse": "sources.sparse.options",
    "Table": "sources.table.options",
    "Tokens": "sources.tokens.options",
    "convert": "conversion.api",
    "adopt": "tools.adopt",
    "compact": "tools.maintenance",
    "export": "tools.export",
    "gc": "tools.maintenance",
    "plan": "tools.plan.api",
    "report": "tools.report.api",
    "rollback": "tools.maintenance",
    "run": "conversion.api",
    "verify": "tools.verify",
    "Kind": "sources.kinds",
    "Piece": "discovery.pieces",
    "InputReader": "schema.inference",
    "Preprocessor": "prediction.preprocessor",
}


def __getattr__(name: str) -> object:
    if name in _LAZY:
        return getattr(_import_module(f"shardsmith.{_LAZY[name]}"), name)
    if name == "reader":
        return _import_module("shardsmith.reader")
    raise AttributeError(f"module 'shardsmith' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "gc"]  # `gc` is not in `__all__`, where it would hide the standard module
