"""Reads chunk folders: [row, column] pairs in `indices*.npy`, labels in `outputs.npy`, and counts in `meta.txt`."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.messages import wording
from shardsmith.options.encodings import Encodings, codec_for
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.schema.inference import InputReader
from shardsmith.sources.sparse import entries
from shardsmith.sources.sparse.block import SparseBlock, SparsePiece
from shardsmith.sources.sparse.entries import STEP, SparseEntries
from shardsmith.tables import npy
from shardsmith.tables.npy import NpyArray

_OUTPUTS, _META = "outputs.npy", "meta.txt"
MEMBER = re.compile(rf"(indices|values)\w*\.npy|{_OUTPUTS}|{_META}")


def is_chunk(inside: list[str]) -> bool:
    return any(os.path.basename(path) in (_OUTPUTS, _META, "indices1.npy") for path in inside)


def members(inside: list[str]) -> list[str]:
    """Returns the files that belong to a chunk. A values file belongs only if its indices file is there too."""
    paths = {os.path.basename(path): path for path in inside}
    own = (name for name in paths if MEMBER.fullmatch(name) and re.sub("^values", "indices", name) in paths)
    return natural_sorted(paths[name] for name in own)


@dataclass(frozen=True, kw_only=True)
class ChunkPiece(SparsePiece):
    """One chunk folder."""

    codec: str | None  # of meta.txt
    members: tuple[str, ...]

    @property
    def estimated_cost(self) -> int:
        return 3 * self.estimated_bytes

    def identity(self) -> list[Any]:
        return [*super().identity(), self.members]

    def member_files(self) -> tuple[str, ...]:
        return self.members

    def blocks(self, reader: InputReader) -> Iterator[SparseBlock]:
        folder = self.input.path
        with contextlib.ExitStack() as stack:
            arrays = {
                os.path.basename(p): stack.enter_context(npy.opened(p)) for p in self.members if p.endswith(".npy")
            }
            outputs = arrays.get(_OUTPUTS)
            if outputs is not None:
                outputs.expect("biuf", "a number for each row, with shape (n,) or (n, k)", dimensions=(1, 2))
            features = {name: _entries(name, arrays) for name in self.names}
            total = self._rows(features, outputs)
            places = {name: each.array.place for name, each in features.items()}
            places["label"] = os.path.join(folder, _OUTPUTS)
            parts = entries.by_rows(features, total, reader.rules.scratch)
            yield from self.numbered(parts, None if outputs is None else outputs.take, total, reader, **places)
            reader.digests[folder] = files.combine_digests(
                arrays[name].digest() if (name := os.path.basename(path)) in arrays else files.digest_of(path)
                for path in self.members
            )
        self.input.check_unchanged(list(self.members))

    def _rows(self, features: dict[str, SparseEntries], outputs: NpyArray | None) -> int:
        meta = os.path.join(self.input.path, _META)
        if meta not in self.members:
            if outputs is None:
                raise DataError(
                    f"{shown(self.input.path)} has neither {_OUTPUTS} nor {_META}, so its number of rows is unknown. "
                    "Add one of these files."
                )
            return len(outputs)
        words = re.findall(r"[^\s,;]+", " ".join(line for _, line in text.lines(meta, self.codec)))
        if len(words) != len(features) + 1 or not all(re.fullmatch(r"[0-9]{1,12}(\.0*)?", word) for word in words):
            raise DataError(
                f"{shown(meta)} should have {len(features) + 1} counts (the number of entries in each of "
                f"{wording.listing(features)}, then the number of rows), got {wording.quote(' '.join(words))}. "
                "Write the chunk again."
            )
        counts = [int(float(word)) for word in words]
        for count, array in zip(counts, [*(each.array for each in features.values()), outputs], strict=True):
            if array is not None and count != len(array):
                raise DataError(
                    f"{shown(meta)} counts {count} {'rows' if array is outputs else 'entries'}, but "
                    f"{shown(array.place)} has {len(array)}. The chunk may be incomplete. Write it again."
                )
        return counts[-1]


def _entries(name: str, arrays: dict[str, NpyArray]) -> SparseEntries:
    pairs, values = arrays[f"{name}.npy"], arrays.get(f"values{name.removeprefix('indices')}.npy")
    pairs.expect("iu", "integers with shape (entries, 2)", dimensions=(2,) if len(pairs) else (1, 2))
    if len(pairs) and pairs.shape[1] != 2:
        raise pairs.error(
            f"it should have shape (entries, 2), but has {pairs.shape}", "Write a [row, column] pair for each entry"
        )
    if values is not None and len(values.expect("biuf", "a number for each entry", dimensions=(1,))) != len(pairs):
        raise values.error(f"it has {len(values):,} values for {len(pairs):,} entries", "Write the chunk again")
    taken = (pairs.take(STEP) for _ in range(0, len(pairs), STEP))
    parts = ((part[:, 0], part[:, 1], None if values is None else values.take(STEP)) for part in taken)
    return SparseEntries(pairs, len(pairs), values is not None, parts)


def piece(input: Input, inside: list[str], encodings: Encodings) -> ChunkPiece:
    names = [name[:-4] for name in map(os.path.basename, inside) if name.startswith("indices")]
    if not names:
        raise DataError(
            f"{shown(input.path)} looks like a chunk, but has no indices1.npy. "
            "Write it again, or move it out of the source."
        )
    return ChunkPiece(
        input=input,
        estimated_bytes=input.size // 4,
        input_bytes=input.size,
        names=tuple(names),
        members=tuple(inside),
        codec=codec_for(encodings, os.path.join(input.path, _META)),
    )
