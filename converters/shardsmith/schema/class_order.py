"""The order in which new classes get their ids: that of their categories, of their numbers, or of their text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa

ClassOrder = tuple[str, ...]

_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.[0-9]+)?")
_DIGITS = re.compile(r"[0-9]+")


def of_categories(column: object, renamed: Mapping[str, str]) -> set[ClassOrder]:
    """Returns the order of a column that is an ordered categorical, and nothing for any other column."""
    if not isinstance(column, pa.DictionaryArray) or not column.type.ordered:
        return set()
    names = (name for name in column.dictionary.to_pylist() if name and isinstance(name, str))
    return {tuple(renamed.get(name, name) for name in names)}


def arranged(names: Collection[str], orders: Iterable[ClassOrder] = ()) -> list[str]:
    """Returns all classes of `orders`, whether or not they occur, and then the other names."""
    declared = _merged(orders)
    return declared + _sorted(set(names).difference(declared))


def _merged(orders: Iterable[ClassOrder]) -> list[str]:
    """Files may each lack some categories. One that the longest order lacks goes after its own predecessor."""
    longest, *others = sorted(orders, key=lambda order: (-len(order), order)) or [()]
    merged = list(dict.fromkeys(longest))
    for order in others:
        known = set(merged)
        for place, name in enumerate(order):
            if name not in known:
                merged.insert(merged.index(order[place - 1]) + 1 if place else 0, name)
                known.add(name)
    return merged


def _sorted(names: Collection[str]) -> list[str]:
    """Digits count as numbers if most names have one after the same text, as `2` and `10` or `c2` and `c10` do."""
    prefixes = Counter(name[: digits.start()].rstrip("-+") for name in names if (digits := _DIGITS.search(name)))
    if 2 * max(prefixes.values(), default=0) <= len(names):
        return sorted(names)
    numbers = sorted(filter(_NUMBER.fullmatch, names), key=lambda name: (float(name), name))
    if all(map(str.isdigit, numbers)):  # only signs and fractions need the numbers apart from the other names
        numbers = []
    others = set(names).difference(numbers)
    return numbers + sorted(others, key=lambda name: (_DIGITS.sub(lambda digits: digits[0].zfill(20), name), name))
