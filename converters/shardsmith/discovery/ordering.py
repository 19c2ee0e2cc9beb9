"""The natural order of paths, in which `day2` comes before `day10`.

Paths are compared folder by folder, and runs of ASCII digits are compared as numbers. Paths that differ only in
leading zeros follow the order of their text.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_PATHS_AT_ONCE = 1 << 12
_LEADING_ZEROS = re.compile(rb"0(?<![0-9]0)0*(?=[0-9])")
_SEPARATOR, _NUMBER = 1, 2
# UTF-8 never uses the highest bytes, so all others can move up to make room for the two marks.
_SHIFT = bytes(_SEPARATOR if byte == ord("/") else byte and min(byte + 2, 255) for byte in range(256))


def natural_sorted(items: Iterable[T], path: Callable[[Any], str] = str) -> list[T]:
    """Returns paths, or items that each have a `path`, in natural order."""
    ordered = sorted(items, key=path)
    if len(ordered) > 1:
        batches = (ordered[start : start + _PATHS_AT_ONCE] for start in range(0, len(ordered), _PATHS_AT_ONCE))
        keys = iter([key for batch in batches for key in _sort_keys(map(path, batch))])
        ordered.sort(key=lambda _: next(keys))  # `sort` asks for each key once, in the list's order
    return ordered


def _sort_keys(paths: Iterable[str]) -> list[bytes]:
    """Returns bytes that sort as the paths should, without running any Python code per path.

    A number becomes its mark, its count of digits in two bytes, and its digits without leading zeros.
    """
    text = _LEADING_ZEROS.sub(b"", "\0".join(paths).encode("utf-8", "surrogatepass"))
    data = np.frombuffer(text.translate(_SHIFT), np.uint8)
    is_digit = (data >= _SHIFT[ord("0")]) & (data <= _SHIFT[ord("9")])
    starts, ends = np.flatnonzero(np.diff(is_digit, prepend=False, append=False)).reshape(-1, 2).T
    high, low = np.divmod(ends - starts, 255)
    headers = np.column_stack([np.full(len(starts), _NUMBER), high + 1, low + 1])
    return np.insert(data, starts.repeat(3), headers.ravel()).tobytes().split(b"\0")
