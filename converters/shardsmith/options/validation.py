"""Checks the arguments of the functions behind the commands."""

import numbers
import os
from collections.abc import Collection, Iterable

from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.options.model import parse_size, path_as_text

StrPath = str | os.PathLike[str]

_MOST = 1 << 40


def path(name: str, value: object) -> str:
    text = path_as_text(value)
    if not isinstance(text, str) or not text:
        raise OptionError(name, f"expected a path, got {wording.shorten(repr(value), 60)}.")
    return text


def whole_number(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise OptionError(name, f"expected a whole number, got {wording.shorten(repr(value), 60)}.")
    if not least <= (number := int(value)) <= _MOST:
        limit = f"at most {_MOST:,}" if number > _MOST else f"{least} or more"
        raise OptionError(name, f"expected {limit}, got {number}.")
    return number


def optional_number(name: str, value: object) -> int | None:
    return None if value is None else whole_number(name, value)


def size(name: str, value: object) -> int:
    try:
        return parse_size(value)
    except UsageError as error:
        raise OptionError(name, str(error)) from None


def choice(name: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise OptionError(name, f"expected one of {wording.listing(known, 20)}, got {wording.quote(value)}.")


def feature_names(given: Iterable[str], known: Collection[str]) -> list[str]:
    """Returns the features that were asked for. A comma separates names, unless it is part of one."""
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    parts = (part for each in map(str, texts) for part in ([each] if each in known else each.split(",")))
    names = [name if name in known else name.strip() for name in parts]
    for name in names:
        if name not in known:
            raise OptionError("features", f"there is no feature {wording.quote(name)}. {wording.choices(name, known)}")
    return names


def chosen_split(splits: Collection[str], given: str | None = None) -> str:
    """Returns the split that was given, or else train, or else the first one."""
    return given if given is not None else "train" if "train" in splits else next(iter(splits))
