"""Reads blocks from shards and checks every byte of them."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardsmith.records import framing
from shardsmith.records.decode import PADDING, Column, Decoder, MalformedRecord
from shardsmith.spec.errors import DatasetError
from shardsmith.store.folder import Folder
from shardsmith.store.manifest import Shard


class Blocks:
    """The blocks of one split, numbered in source order."""

    def __init__(self, folder: Folder, shards: Sequence[Shard]) -> None:
        self.folder, self.shards = folder, shards
        folder.check_sizes(shards)  # a cut shard is better found now than hours into an epoch
        indexes = [folder.index(shard) for shard in shards]
        self.shard = np.repeat(np.arange(len(shards)), [len(index.size) for index in indexes])
        self.offset = np.concatenate([index.offset for index in indexes])
        self.size = np.concatenate([index.size for index in indexes])
        self.records = np.concatenate([index.records for index in indexes])
        self.digest = np.concatenate([index.digest for index in indexes])

    def __len__(self) -> int:
        return len(self.shard)

    def damaged(self, block: int, record: int, problem: str) -> DatasetError:
        """`record` counts from the start of the block."""
        shard = self.shard[block]
        number = int(self.records[:block][self.shard[:block] == shard].sum()) + record
        return self.folder.damaged(self.shards[shard], f"record {number:,} {problem}")


class Fetched:
    """Some blocks, end to end in one buffer. Threads may `read` different ones at once."""

    def __init__(self, blocks: Blocks, chosen: NDArray[np.int64], spare: NDArray[np.uint8] | None = None) -> None:
        self._blocks, self._chosen = blocks, chosen
        self._byte_at = np.concatenate([[0], np.cumsum(blocks.size[chosen])])
        self._record_at = np.concatenate([[0], np.cumsum(blocks.records[chosen])])
        size = int(self._byte_at[-1]) + PADDING
        self.data = spare if spare is not None and len(spare) >= size else np.empty(size + size // 16, np.uint8)
        self.starts = np.empty(self._record_at[-1], np.int64)  # of the records

    def parts(self, size: int) -> list[NDArray[np.int64]]:
        """Returns arguments for `read` of about `size` bytes each, that go through each shard in order."""
        places = np.argsort(self._chosen)
        count = min(-(-int(self._byte_at[-1]) // size), len(places))
        return list(np.array_split(places, count))

    def read(self, places: NDArray[np.int64]) -> None:
        blocks = self._blocks
        pairs = zip(places.tolist(), self._chosen[places].tolist(), strict=True)
        for number, group in itertools.groupby(pairs, lambda pair: int(blocks.shard[pair[1]])):
            shard = blocks.shards[number]
            with blocks.folder.open(shard) as file:
                for place, block in group:
                    at, end = self._byte_at[place : place + 2].tolist()
                    blocks.folder.read_into(shard, file, int(blocks.offset[block]), self.data[at:end].data)
                    starts = self.starts[self._record_at[place] : self._record_at[place + 1]]
                    sound, stop, digest = framing.verify(self.data, at, end, starts, 0)
                    if sound < len(starts):
                        raise blocks.damaged(block, sound, "fails its checksum")
                    if stop != end or digest != blocks.digest[block]:
                        raise blocks.damaged(block, 0, "and those after it are not the ones that were written")

    def decode(self, decoder: Decoder, starts: NDArray[np.int64]) -> list[Column]:
        try:
            return decoder.decode(self.data, starts)
        except MalformedRecord as error:
            start = starts[error.row]
            place = int(self._byte_at.searchsorted(start, "right")) - 1
            before = int(((self.starts >= self._byte_at[place]) & (self.starts < start)).sum())
            raise self._blocks.damaged(int(self._chosen[place]), before, str(error)) from None
