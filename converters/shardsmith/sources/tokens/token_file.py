"""Reads one token file."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery import chunks, files
from shardsmith.discovery.chunks import ChunkReader
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.parsing import token_ids, words
from shardsmith.parsing.numbers import MARKERS
from shardsmith.parsing.rejects import Rejected
from shardsmith.parsing.text import EncodingError, TextFile
from shardsmith.parsing.token_ids import FIRST_LINE, NUMBER, PREAMBLE, TOKEN, explain
from shardsmith.schema.inference import InputReader
from shardsmith.sources.sample_reading import SamplePiece
from shardsmith.sources.sequences import MAX_TOKENS

_MAX_WORD_BYTES = 128 << 20
_CHUNK = 1 << 19
_NO_VALUE = re.compile(rb"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")  # what a spreadsheet writes for an error
_THOUSANDS = re.compile(rb'"(?<![^\s,;]")([1-9][0-9]{0,2},[0-9]{3})"')
_ROW_NUMBERS = re.compile(rb'(?i)"?(|index|idx|id|unnamed: ?0|pos|position|row|offset|line|n)"?\s*[,;\t]\s*[^,;\s]')


def lone_first_word(head: bytes) -> bytes | None:
    """Returns the first word if it looks like a header: it is alone on its line and does not occur again."""
    first, *rest = head.splitlines() or [b""]
    tokens = TOKEN.findall(first)
    return tokens[0] if len(tokens) == 1 and rest and tokens[0] not in TOKEN.findall(b" ".join(rest)) else None


class TokenFileReader:
    """Reads token files one after another, through the same buffers."""

    def __init__(self, reader: InputReader) -> None:
        self._form, self._summary = reader.rules.form, reader.summary
        self._way_past_limit = reader.rules.way_past_limit("--vocab-size")
        self._chunker = ChunkReader(_CHUNK, b"\n, \r\t;")
        self._out = np.empty(_CHUNK // 2 + 2, np.int32)
        self._span, self._found = np.zeros((2, 1), np.int32), np.zeros(3, np.int32)

    def read(self, piece: SamplePiece) -> tuple[Any, str]:
        path, (drop, header, codec) = piece.input.path, piece.options
        parts: list[Any] = []
        offset = count = size = self._high = 0
        for end in self._chunker.ends(path, codec):
            start = 0 if offset else self._after_header(path, end, header)
            if self._form == "words":
                parts.append(self._words(path, codec, offset, start, end, drop))
                size += parts[-1].nbytes
            else:
                parts.append(self._ids(path, codec, offset, start, end, drop))
            offset, count = offset + end, count + len(parts[-1])
            if count > MAX_TOKENS or size > _MAX_WORD_BYTES:
                raise Rejected(
                    path, f"it is past the limit of {MAX_TOKENS:,} tokens or {_MAX_WORD_BYTES >> 20} MiB of words"
                )
        piece.input.check_unchanged()
        if not count:
            raise Rejected(
                path, "it has no tokens but those of --drop" if drop and offset else "it is empty: it has no tokens"
            )
        if self._form == "words":
            return pa.concat_arrays(parts), files.combine_digests([self._chunker.digest])
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
        self._summary.high = max(self._summary.high, self._high)
        return whole, files.combine_digests([self._chunker.digest])

    def _after_header(self, path: str, end: int, header: bool | None) -> int:
        data = self._chunker.bytes
        if header is False or (header is None and (self._form != "ids" or 48 <= data[0] <= 57)):
            return 0
        start = PREAMBLE.match(data, 0, end).end()  # type: ignore[union-attr]
        line = FIRST_LINE.match(data, start, end)[0]  # type: ignore[index]
        tokens = TOKEN.findall(line, 0, 1 << 16)
        if _ROW_NUMBERS.match(line) and tokens and (len(tokens) == 1 or not NUMBER.fullmatch(tokens[0])):
            shown = line[:100].decode("utf-8", "replace")
            raise Rejected(path, "its first column numbers the rows, as pandas does without index=False", shown, line=1)
        are_names = not any(
            chr(token[0]).isdigit() or NUMBER.fullmatch(token) or _NO_VALUE.match(token) for token in tokens
        )
        return start + len(line) if header or (are_names and line.decode("latin-1").lower() not in MARKERS) else start

    def _ids(self, path: str, codec: str, offset: int, start: int, end: int, drop: tuple[str, ...]) -> NDArray[Any]:
        data, limit = self._chunker.data, self._summary.limit
        dropped = np.array([int(each) for each in drop], np.int64)
        if self._form == "opseq":
            count, fault = token_ids.parse_hex(data[start:], end - start, self._out)
            if fault < 0:
                return self._out[:count][~np.isin(self._out[:count], dropped)].astype(np.uint16)
            fault += start
            self._check_text(path, codec, offset, end)
            value = bytes(self._chunker.bytes[fault : fault + 2]).decode("utf-8", "replace").strip()
            raise Rejected(
                path,
                "an opcode must be two hex digits",
                value,
                line=TextFile.detect(path, codec).line_at(offset + fault),
            )
        self._span[:, 0] = start, end - start
        bounds, faults = self._found[:2], self._found[2:]
        token_ids.parse(
            data, self._span[0], self._span[1], limit or token_ids.MAX_ID + 1, dropped, self._out, bounds, faults
        )
        _, count, fault = self._found.tolist()
        if fault < 0:
            self._check_thousands(path, codec, offset, start, end)
            high = int(self._out[:count].max(initial=0))
            self._high = max(self._high, high)
            return self._out[:count].astype(np.uint16 if high < 1 << 16 else np.int32)
        self._check_text(path, codec, offset, end)
        token = bytes(self._chunker.bytes[fault : fault + 200])
        reason, value, remedy = explain(token, 0, limit, self._way_past_limit, "--format words or opseq")
        self._summary.counts["beyond"] += remedy is not None
        remedy = remedy or (f"--drop={value}" if value.startswith("-") and value[1:].isdigit() else None)
        raise Rejected(path, reason, value, remedy, TextFile.detect(path, codec).line_at(offset + fault))

    def _check_thousands(self, path: str, codec: str, offset: int, start: int, end: int) -> None:
        """Commas separate ids, so a spreadsheet's "1,040" would be stored as 1 and 40."""
        data = self._chunker.bytes
        if data.find(b'"', start, end) >= 0 and (found := _THOUSANDS.search(data, start, end)):
            line = TextFile.detect(path, codec).line_at(offset + found.start())
            raise Rejected(path, "an id must not have a thousands separator", found[1].decode(), line=line)

    def _words(self, path: str, codec: str, offset: int, start: int, end: int, drop: tuple[str, ...]) -> pa.Array:
        self._check_text(path, codec, offset, end)
        self._span[:, 0] = start, end - start
        found = words.split(Spans(self._chunker.data, *self._span), words.LISTED).values
        if drop:
            import pyarrow.compute as pc

            found = found.filter(pc.invert(pc.is_in(found, value_set=arrays.from_strings(drop))))
        return pa.concat_arrays([found])

    def _check_text(self, path: str, codec: str, offset: int, end: int) -> None:
        """Rejects the file unless its current chunk is text. Ids that parse need no such check."""
        if self._chunker.bytes.find(0, 0, end) >= 0:
            raise chunks.rejected(EncodingError(path, 0, codec, b"\0"))
        try:
            str(self._chunker.data[:end].data, "utf-8")
        except UnicodeDecodeError as error:
            raise chunks.rejected(TextFile.detect(path, codec).error(error, offset)) from None
