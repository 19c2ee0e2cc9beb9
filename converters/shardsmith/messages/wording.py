"""Puts users' values into messages so that they stay text and stay short."""

import difflib
from collections.abc import Iterable

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def printable(text: str) -> str:
    """Returns one line in which nothing can move a terminal's cursor or reorder what follows."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _ESCAPES.get(c, ascii(c)[1:-1]) for c in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quote(value: object, limit: int = 60) -> str:
    return f'"{printable(shorten(str(value), limit))}"'


def listing(values: Iterable[object], limit: int = 8) -> str:
    """Returns `"a", "b" and 3 more`. A path gets more room than other values, since its end matters most."""
    items = list(values)
    shown = ", ".join(quote(item, 400 if "/" in str(item) else 60) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def choices(wrong: str, known: Iterable[str]) -> str:
    """Returns a sentence that leads from a name that does not exist to those that do."""
    names = list(known)
    close = [name for name in names if name.lower() == wrong.lower()] or difflib.get_close_matches(wrong, names, 1)
    return f"Did you mean {quote(close[0])}?" if close else f"Choose from {listing(names, 12)}."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith(("s", "tch", "x")) else "s")


def size(number: float) -> str:
    """Returns a number of bytes in decimal units."""
    for unit in ("B", "kB", "MB", "GB"):
        if number < 999.95:
            return f"{number:.0f} B" if unit == "B" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:.1f} TB"
