"""Makes column names valid for Keras and unique, and matches them against the names that users type."""

import functools
import glob
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from shardsmith.messages import wording
from shardsmith.options.columns import clean, matches
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown

MAX_COLUMNS = 20_000
MAX_NAME = 1_000
UNNAMED = re.compile(r"unnamed_\d+")
# What pandas' unnamed index is called: in CSV, in CSV that pandas has read and written again, and in Arrow.
ROW_NUMBERS = re.compile(r"unnamed_0|Unnamed: 0(\.\d+)*|__index_level_\d+__")


def loose(name: str) -> str:
    """Returns a key that is the same for names that differ only in case and spacing."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name).casefold())


def check_count(count: int, path: str, *, may_be_more: bool = False) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{shown(path)} has {'at least ' if may_be_more else ''}{count:,} columns, and the limit is "
            f"{MAX_COLUMNS:,}. Store the values of each row in one list column of a Parquet or JSON Lines file."
        )


def unique(given: Sequence[str], path: str, notes: list[Note]) -> tuple[str, ...]:
    check_count(len(given), path)
    if _are_final(given := tuple(given)):
        return given
    cleaned = [clean(name) or f"unnamed_{i}" for i, name in enumerate(given)]
    if len(longest := max(cleaned, key=len, default="")) > MAX_NAME:
        raise DataError(
            f"{shown(path)}: the column name {wording.quote(longest)} is longer than {MAX_NAME:,} characters. "
            "Check that the delimiter is right, or give the column names with --columns."
        )
    # A name that needed no change keeps itself, whatever comes before it.
    owners = {name: i for i, name in reversed(list(enumerate(cleaned)))}
    owners |= {name: i for i, name in reversed(list(enumerate(cleaned))) if name == given[i]}
    repeats: dict[str, int] = {}
    for i, name in enumerate(cleaned):
        while owners.setdefault(cleaned[i], i) != i:
            repeats[name] = repeats.get(name, 1) + 1
            cleaned[i] = f"{name}_{repeats[name]}"
    report(zip(given, cleaned, strict=True), notes)
    return tuple(cleaned)


@functools.lru_cache(16)  # many files have the same names
def _are_final(given: tuple[str, ...]) -> bool:
    return len(set(given)) == len(given) and all(0 < len(name) <= MAX_NAME and clean(name) == name for name in given)


def report(renamed: Iterable[tuple[str, str]], notes: list[Note]) -> None:
    changes = [f"{wording.quote(old)} to {wording.quote(new)}" for old, new in renamed if old.strip() != new]
    if changes:
        notes.append(f"Renamed {', '.join(changes[:8])}{' and others' if len(changes) > 8 else ''}.")


def patterns(given: Iterable[str], columns: Collection[str]) -> tuple[str, ...]:
    """Turns an option's values into globs. The exact name of a column, such as `ok?`, matches only that column."""
    return tuple(glob.escape(clean(pattern)) if clean(pattern) in columns else pattern for pattern in given)


def is_excluded(name: str, patterns: Iterable[str]) -> bool:
    return any(matches(name, pattern) for pattern in patterns)
