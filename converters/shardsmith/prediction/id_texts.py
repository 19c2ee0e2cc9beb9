"""Ids are made of text. A value that is not text must get the text that the dataset had for it, or be refused."""

import datetime
import enum
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.parsing import id_spellings, typed
from shardsmith.prediction import records
from shardsmith.store.schema import Schema
from shardsmith.values.python_values import UnstorableValue

_FIX = "Pass it as it was written in the dataset's files. With pandas, read the column with dtype=str."


def check(name: str, column: pa.Array, schema: Schema, place: Callable[[int], str]) -> None:
    """Refuses values whose text in the dataset's files cannot be told from them, as that of 7.0 cannot."""
    kind, spelling = typed.target(column.type), schema.id_spellings.get(name)
    kind = getattr(kind, "value_type", kind)
    if spelling == id_spellings.VALUES:
        return
    if pa.types.is_floating(kind) or (pa.types.is_timestamp(kind) and not schema.has_old_rules):
        what = "floats" if pa.types.is_floating(kind) else "times"
        reason, shortest = f"so it takes strings and integers but no {what}", None
    elif pa.types.is_integer(kind) and spelling and spelling not in id_spellings.BOOLEANS:
        has_zeros = spelling != id_spellings.FRACTION
        reason = f"and the dataset has such numbers with {'leading zeros' if has_zeros else 'a decimal point'}"
        shortest = len(spelling) if has_zeros else None
    else:
        return
    for row, cell in enumerate(column.to_pylist()):
        for item in cell if isinstance(cell, list) else [cell]:
            if item is not None and (shortest is None or len(str(item)) < shortest):
                raise records.bad_value(place(row), name, f"becomes an id by its text, {reason}", cell, _FIX)


def from_vocabularies(vocabularies: Mapping[str, Lexicon]) -> dict[str, str]:
    """Returns the spellings of booleans, which a dataset from before format 3 shows only in its vocabularies."""
    return {
        name: spelling
        for name, words in vocabularies.items()
        for spelling, texts in id_spellings.BOOLEANS.items()
        if _has_any(words, texts) and not _has_any(words, ["false", "true"])
    }


def _has_any(vocabulary: Lexicon, words: Sequence[str]) -> bool:
    return bool(np.any(vocabulary.find(Spans.of(arrays.from_strings(words))) >= 0))


def had_two_texts(cells: Iterable[Any]) -> bool:
    """Whether there is a value whose text in formats 1 and 2 differs between a DataFrame and a dict."""
    return any(issubclass(kind, enum.Enum | datetime.time | uuid.UUID) for kind in set(map(type, cells)))


def as_in_old_dataset(cells: Sequence[Any], vocabulary: Lexicon | None) -> list[Any]:
    """Gives each `Enum` and time of day the text that the vocabulary has. For a hash, nothing tells which it was."""
    found = list(cells)
    for row, cell in enumerate(cells):
        if isinstance(cell, enum.Enum | datetime.time) and not isinstance(cell, str | int | float):
            in_frame = str(cell) if isinstance(cell, enum.Enum) else cell.isoformat("microseconds")
            in_dict = str(cell.value if isinstance(cell, enum.Enum) else cell)
            if vocabulary is None and in_frame != in_dict:
                problem = "becomes an id by its text, which has two forms in a dataset that began in format 1 or 2"
                fix = f"Pass {in_frame!r} if it was converted from a DataFrame, and {in_dict!r} if from dicts"
                raise UnstorableValue(problem, fix).at(row)
            if vocabulary is not None and _has_any(vocabulary, [in_frame]):
                found[row] = in_frame
    return found
