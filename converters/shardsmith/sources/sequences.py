"""The schema of samples that each hold one sequence of tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardsmith.features.tokens import TokensFeature
from shardsmith.kernels import arrays
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.parsing import opcodes
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.sample_reading import SampleRules
from shardsmith.store.schema import Schema

NAME = "tokens"
MAX_TOKENS = 1 << 25


@dataclass(frozen=True, kw_only=True)
class SequenceRules(SampleRules):
    """The schema of token ids, words or opcodes."""

    form: str  # ids, words, opseq or smali

    def basis(self) -> object:
        return self.form

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        if self.form == "words":
            return self.with_contents(TokensFeature.of(NAME, 1, "random"), words=(NAME,))
        if self.form == "ids":
            return self.with_contents(TokensFeature.of(NAME, self.size_for(summary), "random"))
        return self.with_contents(TokensFeature.of(NAME, len(opcodes.NAMES), "random"), names={NAME: opcodes.NAMES})

    def column(self, values: list[Any], feature: Any) -> pa.Array:
        bounds = arrays.bounds_of(np.array([len(each) for each in values]))
        if self.form == "words":
            return arrays.from_items(bounds, pa.concat_arrays(values))
        return feature.pack(bounds, values[0] if len(values) == 1 else np.concatenate(values))

    def content_hash(self, value: Any, digest: str) -> int:
        """Hashes the tokens, so that a copy with other separators, line ends or compression is still a copy."""
        if self.form != "words":
            return xxhash.xxh3_64_intdigest(value)  # whose dtype follows from its largest id
        bounds = arrays.offsets(value)
        sizes = xxhash.xxh3_64_intdigest(np.diff(bounds).data)
        return xxhash.xxh3_64_intdigest(arrays.heap(value)[bounds[0] : bounds[-1]].data, sizes)

    def notes(self, summary: InputSummary, schema: Schema, pieces: object) -> list[Note]:
        if self.form == "ids":
            return self.size_notes(summary, "Ids", "--vocab-size")
        if self.form == "opseq":
            return ["Each id is its opcode plus one, so that 0 can pad."]
        return []
