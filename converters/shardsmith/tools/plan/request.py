"""The reading that is planned: the arguments of `reader.Loader`, which can be run and can be printed."""

import ast
import math
from dataclasses import dataclass, replace
from typing import Any

from shardsmith import reader
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader import filling
from shardsmith.reader.batch_function import Function
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.bound_views import default_view
from shardsmith.reader.filling import OpenGaps
from shardsmith.reader.views import saved
from shardsmith.reader.views.base import View
from shardsmith.reader.views.saved import VIEWS, SavedView
from shardsmith.store.manifest import Manifest


@dataclass(frozen=True)
class PlanRequest:
    """The arguments of the `reader.Loader` that is planned."""

    path: str
    split: str
    version: int | None
    batch_size: int
    features: list[str] | None
    views: dict[str, str]  # by feature, as Python writes them
    stack: dict[str, list[str]]
    fill: float | None
    drop_remainder: bool
    world_size: int
    as_dict: bool
    map: Function | None

    def built_views(self) -> dict[str, View]:
        return {name: saved.parse(source) for name, source in self.views.items()}

    def _options(self) -> dict[str, Any]:
        """Returns those that differ from the reader's defaults."""
        options = {
            "batch_size": self.batch_size,
            "features": self.features,
            "stack": self.stack,
            "drop_remainder": self.drop_remainder,
            "world_size": self.world_size > 1 and self.world_size,
            "version": self.version,
        }
        given = {name: value for name, value in options.items() if value}
        if not self.as_dict:
            given["as_dict"] = False
        return given if self.fill is None else given | {"fill": self.fill}

    def loader(self, version: int, shuffle: bool | None = None) -> reader.Loader:
        options: dict[str, Any] = self._options() | {"version": version, "views": self.built_views()}
        return reader.Loader(self.path, self.split, rank=0, shuffle=shuffle, map=self.map, **options)

    def spec(self, manifest: Manifest, training: bool) -> BatchSpec:
        return BatchSpec(manifest, self.split, self.features, self.built_views(), training, None, self.fill, self.stack)

    def without_gaps(self, data: reader.Dataset) -> tuple["PlanRequest", OpenGaps]:
        """Adds the `fill` and the masks without which the loader would refuse, and returns the gaps that they close."""
        if self.fill is not None:
            return self, OpenGaps([], [])
        spec = self.spec(data._manifest, training=False)
        found, masked = filling.open_gaps(spec, data.select(self.split)), {}
        if found.padded and not self.as_dict:  # a mask would be a second input
            return replace(self, fill=0), found
        for feature in found.padded:
            view: Any = spec.views.get(feature.name) or default_view(feature)
            masked[feature.name] = view_source(replace(view, mask=True))
        return replace(self, views=self.views | masked, fill=0 if found.missing else None), found

    def code(self) -> str:
        arguments = [_literal(self.path), _literal(self.split)]
        arguments += [f"{name}={_literal(value)}" for name, value in self._options().items()]
        lines = []
        if self.views:
            views = ", ".join(f"{_literal(name)}: reader.{source}" for name, source in self.views.items())
            names = {node.id for node in ast.walk(ast.parse(f"{{{views}}}")) if isinstance(node, ast.Name)}
            lines += [f'{name} = float("{name}")' for name in ("inf", "nan") if name in names]
            lines.append(f"views = {{{views}}}")
            arguments.append("views=views")
        if self.world_size > 1:
            lines.append("rank = 0  # set this to the number of the process")
            arguments.append("rank=rank")
        if self.map:
            name = getattr(self.map, "__name__", "")
            arguments.append(f"map={name if name.isidentifier() else 'function'}")
        lines.append(f"loader = reader.Loader({', '.join(arguments)})")
        lines += ["batches = loader.keras()", "inputs = loader.keras_inputs()"]
        return "\n".join(["from shardsmith import reader", "", *lines])


def _literal(value: object) -> str:
    """`repr` escapes all that a terminal must not get."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_literal(key)}: {_literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f'"{repr(value)[1:-1]}"' if isinstance(value, str) and not {'"', "'"} & set(value) else repr(value)


def parse_width(given: str) -> tuple[str | None, int]:
    """Turns `user=64` into a feature's name and its embedding's width. Without a name, that is None."""
    name, _, width = given.rpartition("=")
    if not (width.isdecimal() and len(width) < 10 and int(width)):
        raise OptionError("embedding", f"expected a width such as 64 or user=64, got {wording.quote(given)}.")
    return name or None, int(width)


def parse_stack(given: str) -> tuple[str, list[str]]:
    """Turns `ids=C1,C2` into the name of a matrix and the names or globs of its columns."""
    name, _, patterns = given.partition("=")
    if not (name and patterns):
        raise OptionError("stack", f"expected NAME=FEATURES, such as 'numbers=I*', got {wording.quote(given)}.")
    return name, [pattern.strip() for pattern in patterns.split(",")]


def parse_view(given: str) -> tuple[str, str]:
    """Turns `tokens=Window(4096)` into the feature's name and the text of the view."""
    for name, source in ((given[:i], given[i + 1 :]) for i, character in enumerate(given) if character == "="):
        if _names_a_view(source):
            return name, source
    raise OptionError(
        "views",
        f"expected FEATURE=VIEW, such as 'tokens=Window(4096)', got {wording.quote(given)}. "
        f"The views are {', '.join(sorted(VIEWS))}.",
    )


def _names_a_view(source: str) -> bool:
    return source.strip().removeprefix("reader.").partition("(")[0] in VIEWS


def view_source(view: object) -> str:
    """Returns the call that makes a view, which is given as an object or as text. The text is parsed, and never run."""
    source = str(SavedView.of(view)) if isinstance(view, View) else view
    if not isinstance(source, str) or not _names_a_view(source):
        raise OptionError(
            "views",
            f"expected a view such as reader.Window(4096), got {wording.quote(view)}. "
            f"The views are {', '.join(sorted(VIEWS))}.",
        )
    source = source.strip().removeprefix("reader.") + ("" if "(" in source else "()")
    saved.parse(source)
    return ast.unparse(ast.parse(source))
