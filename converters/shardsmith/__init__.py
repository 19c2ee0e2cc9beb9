"""Raw files to sharded TFRecords, and shards to Keras.

The public interface is the names below and those of `shardsmith.reader`. Every other module is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from shardsmith.spec.errors import DataError, DatasetError, Error, UsageError
from shardsmith.spec.frames import Frames
from shardsmith.spec.pairs import Pairs
from shardsmith.spec.samples import Smali, Tokens
from shardsmith.spec.sparse import Sparse
from shardsmith.spec.table import Table

if TYPE_CHECKING:
    from shardsmith import reader
    from shardsmith.build.api import convert

__all__ = [
    "DataError",
    "DatasetError",
    "Error",
    "Frames",
    "Pairs",
    "Smali",
    "Sparse",
    "Table",
    "Tokens",
    "UsageError",
    "convert",
    "reader",
]


def __getattr__(name: str) -> object:
    # These two bring in Arrow and Numba, which `shardsmith --help` should not wait for.
    if name == "convert":
        return _import_module("shardsmith.build.api").convert
    if name == "reader":
        return _import_module("shardsmith.reader")
    raise AttributeError(f"module 'shardsmith' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
