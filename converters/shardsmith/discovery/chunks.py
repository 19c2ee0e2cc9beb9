"""Reads and hashes whole text files in chunks, through one buffer."""

from collections.abc import Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.discovery import files
from shardsmith.messages import wording
from shardsmith.options.errors import UnreadableInput
from shardsmith.parsing import text
from shardsmith.parsing.rejects import Rejected
from shardsmith.parsing.text import TextFile

PADDING = 128


def rejected(error: text.EncodingError) -> Rejected:
    """Where a file is one record, it is rejected like any other bad record."""
    return Rejected(error.path, error.reason, remedy=text.ENCODING_REMEDY, line=error.line)


class ChunkReader:
    """One buffer for many files. A chunk ends after one of `marks`, and line feeds pad it."""

    def __init__(self, size: int, marks: bytes) -> None:
        self.bytes = bytearray(size + PADDING)
        self.data: NDArray[np.uint8] = np.frombuffer(self.bytes, np.uint8)
        self.digest = b""  # of the last file that was read to its end, for `files.combine_digests`
        self._size, self._marks = size, marks

    def ends(self, path: str, codec: str) -> Iterator[int]:
        """Yields the end of each chunk of a file, which lies at the start of `data` as UTF-8 that is not checked."""
        with filesystems.open(path) as raw:
            size = text.fill(raw, self.data[: self._size].data)
            if codec == "utf-8" and text.is_plain(bytes(self.bytes[: min(size, 16)])):
                hasher = xxhash.xxh3_128(self.data[:size].data)
                yield from self._cut(text.HashingStream(raw, hasher), size, path)
                self.digest = hasher.digest()
                return
        try:
            with TextFile.detect(path, codec).open() as stream:
                yield from self._cut(stream, text.fill(stream, self.data[: self._size].data), path)
        except text.EncodingError as error:
            raise rejected(error) from None
        except UnreadableInput as error:  # it has another format or damaged compression, which costs only this sample
            raise Rejected(path, error.problem) from None
        self.digest = files.digest_of(path)

    def _cut(self, stream: text.ByteStream, size: int, path: str) -> Iterator[int]:
        while size == self._size:
            end = 0
            for mark in self._marks:
                end = max(end, self.bytes.rfind(mark, end, size) + 1)
            if not end:
                raise Rejected(path, f"it has a line or a token past the limit of {wording.size(size)}")
            rest = bytes(self.bytes[end:size])
            self.data[end : end + PADDING] = 10
            yield end
            self.bytes[: len(rest)] = rest
            size = len(rest) + text.fill(stream, self.data[len(rest) : self._size].data)
        self.data[size : size + PADDING] = 10
        yield size
