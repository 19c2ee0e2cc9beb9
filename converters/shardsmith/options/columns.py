"""How options name columns and their types, and how inputs write numbers and dates."""

import fnmatch
import functools
import glob
import re
from typing import Literal

import pydantic

ScalarType = Literal["int64", "uint64", "float32", "float64", "bool", "timestamp", "text", "bytes"]
UnixTimeType = Literal["timestamp[s]", "timestamp[ms]", "timestamp[us]", "timestamp[ns]"]


def split_unit(kind: str) -> tuple[str, str | None]:
    """Returns the type that is stored, and the unit in which a column has its Unix times."""
    stored, _, unit = kind.removesuffix("]").partition("[")
    return stored, unit or None


class Spelling(pydantic.BaseModel):
    """How the inputs write numbers and dates. Null means that no input has shown it yet."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None


@functools.lru_cache(1 << 12)
def clean(name: str) -> str:
    """Returns a column's feature name. It has no `/`, which Keras refuses, and no line ends or padding."""
    name = name.encode("utf-8", "backslashreplace").decode()  # a key is UTF-8, which has no half of a surrogate pair
    return re.sub(r"\s*[\x00-\x1f\x7f\ufeff]+\s*", " ", name).strip().replace("/", "_")


def matches(name: str, pattern: str) -> bool:
    pattern = clean(pattern)
    return name == pattern or (glob.has_magic(pattern) and fnmatch.fnmatchcase(name, pattern))


def lags_of(name: str) -> str:
    return f"{name}_lags"
