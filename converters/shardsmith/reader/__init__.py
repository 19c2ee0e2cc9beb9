"""Streams a dataset into training. A framework is imported only by the calls that return its objects."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from shardsmith.reader.dataset import Dataset, open
from shardsmith.reader.loader import Loader, load
from shardsmith.reader.selection.mixed import mix
from shardsmith.reader.selection.selections import Selection
from shardsmith.reader.views.clips import Clip
from shardsmith.reader.views.fill import Fill
from shardsmith.reader.views.images import Image
from shardsmith.reader.views.numbers import Log, OneHot, Quantiles, Standardize
from shardsmith.reader.views.pack import Pack
from shardsmith.reader.views.sequences import Buckets, Window, Windows
from shardsmith.reader.views.sparse import Padded

if TYPE_CHECKING:
    from shardsmith.reader.adapters.checkpoint import Checkpoint

__all__ = [
    "Buckets",
    "Checkpoint",
    "Clip",
    "Dataset",
    "Fill",
    "Image",
    "Loader",
    "Log",
    "OneHot",
    "Pack",
    "Padded",
    "Quantiles",
    "Selection",
    "Standardize",
    "Window",
    "Windows",
    "load",
    "mix",
    "open",
]


def __getattr__(name: str) -> object:
    if name == "Checkpoint":  # a Keras callback
        _import_module("shardsmith.options.extras").require_framework("keras", "reader.Checkpoint")
        return _import_module("shardsmith.reader.adapters.checkpoint").Checkpoint
    raise AttributeError(f"module 'shardsmith.reader' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
