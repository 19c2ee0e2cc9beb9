"""Turns a text label into class ids."""

from collections.abc import Sequence

import pyarrow as pa

from shardsmith.records import arrays


class ClassIds:
    def __init__(self, classes: Sequence[str]) -> None:
        self._ids = {name: number for number, name in enumerate(classes)}

    def __call__(self, names: pa.Array) -> pa.Array:
        """Every name must be one of the classes."""
        coded = names.dictionary_encode()
        return arrays.from_ints([self._ids[name] for name in coded.dictionary.to_pylist()]).take(coded.indices)
