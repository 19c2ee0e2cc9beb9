"""The module that serves each kind of source. Only the one in use is imported."""

import importlib
from collections.abc import Callable
from pathlib import Path

from shardsmith.sources.base import Kind
from shardsmith.spec.recipe import DataOptions


def of(options: DataOptions, scratch: Callable[[], Path], notes: list[str]) -> Kind:
    name = options.sources[0].kind
    kind: type[Kind] = getattr(importlib.import_module(f"shardsmith.sources.{name}.kind"), f"{name.title()}Kind")
    return kind(options, scratch, notes)
