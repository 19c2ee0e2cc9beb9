"""What every kind of source has: paths, perhaps a fixed split, and a label."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from shardsmith.spec.model import STRING_OR_LIST, Flag, Options, SplitName


def _as_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{split}={path}" for split, paths in value.items() for path in _as_paths(paths)]
    items = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(items, list | tuple):
        return value
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]


class Source(Options):
    paths: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_paths), STRING_OR_LIST]
    """Files, folders or globs. SPLIT=PATH puts one in that split."""

    split: SplitName | None = None
    """The split that all of this source goes to."""

    label: Annotated[str | None, Flag("FEATURE")] = None
    """The feature to predict. Text is stored as ids of its sorted names."""
