"""A view as data, for reader states, saved preprocessors and the code that `plan` prints."""

import ast
import dataclasses
import inspect
import math
from typing import Any, Self

import numpy as np

from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.views.base import View
from shardsmith.reader.views.clips import Clip
from shardsmith.reader.views.fill import Fill
from shardsmith.reader.views.images import Image
from shardsmith.reader.views.numbers import Log, OneHot, Quantiles, Standardize
from shardsmith.reader.views.pack import Pack
from shardsmith.reader.views.sequences import Buckets, Window, Windows
from shardsmith.reader.views.sparse import Padded
from shardsmith.store.manifest import Stored

_PUBLIC = (Buckets, Clip, Fill, Image, Log, OneHot, Pack, Padded, Quantiles, Standardize, Window, Windows)
VIEWS: dict[str, type[View]] = {view.__name__: view for view in _PUBLIC}


class SavedView(Stored):
    """The name of a view's class and its arguments, as JSON. `str` gives the call that makes the view.

    Arguments at their defaults are left out, so that what was saved stays valid when a view gains an option.
    """

    type: str
    options: dict[str, Any]

    @classmethod
    def of(cls, view: View, *, explicit_defaults: bool = True) -> Self:
        """`explicit_defaults` keeps an argument such as `pad_value=0`, which equals its default but overrides it."""
        options = {}
        for field in dataclasses.fields(view):  # type: ignore[arg-type]
            value = getattr(view, field.name)
            if value != field.default or (explicit_defaults and type(value) is not type(field.default)):
                options[field.name] = _to_json(value)
        return cls(type=type(view).__name__, options=options)

    def __str__(self) -> str:
        return f"{self.type}({', '.join(f'{name}={_from_json(value)!r}' for name, value in self.options.items())})"

    def view(self) -> View:
        if not (kind := VIEWS.get(self.type)):
            raise UsageError(f"{wording.quote(self.type)} is not one of the views of shardsmith.reader.")
        return kind(**{name: _from_json(value) for name, value in self.options.items()})


def parse(text: str) -> View:
    """Returns the view that a call such as `Window(4096)` makes. The text is parsed, and never run."""
    try:
        call: Any = ast.parse(text, mode="eval").body
        keywords = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
        kind, arguments = VIEWS[call.func.id], [_literal(argument) for argument in call.args]
    except (SyntaxError, ValueError, TypeError, AttributeError, KeyError, RecursionError, MemoryError):
        raise OptionError(
            "views", f"{wording.quote(text)} is not a call with plain values, such as Window(4096, keep='head')."
        ) from None
    try:
        inspect.signature(kind).bind(*arguments, **keywords)  # whose errors do not mention __init__
        return kind(*arguments, **keywords)
    except (TypeError, UsageError) as error:
        raise OptionError("views", f"in {wording.quote(text)}, {error}") from None


def _literal(node: ast.expr) -> Any:
    return float(text) if (text := ast.unparse(node)) in ("nan", "inf", "-inf") else ast.literal_eval(node)


def _to_json(value: object) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _from_json(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return bytes.fromhex(value["bytes"]) if "bytes" in value else float(value["float"])
