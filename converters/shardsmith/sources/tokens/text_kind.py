"""Reads text files as documents, which a Hugging Face tokenizer then turns into ids."""

import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import pyarrow as pa
import xxhash

from shardsmith import filesystems
from shardsmith.discovery import chunks, files
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.features.text import Text
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import Spelling
from shardsmith.options.encodings import codec_for
from shardsmith.options.errors import UnreadableInput, UsageError
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.parsing.rejects import Rejected
from shardsmith.parsing.text import EncodingError, TextFile
from shardsmith.schema.batch import Batch
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.sample_reading import SamplePiece, SampleRules
from shardsmith.sources.sequences import NAME
from shardsmith.sources.tokens import documents
from shardsmith.sources.tokens.documents import Utf8
from shardsmith.sources.tokens.kind import OTHER_ENDINGS, TokensKind
from shardsmith.sources.tokens.options import Tokens
from shardsmith.store.schema import Schema
from shardsmith.system import resources

_TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_KEY_BYTES = 2048
_SCAN_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class DocumentPiece(SamplePiece):
    """A text file, or one section of it if `end` is not 0. Its only option is its codec."""

    is_text = True

    line: int = 1

    def identity(self) -> list[Any]:
        return [*super().identity(), self.start, self.line]

    @property
    def estimated_cost(self) -> int:
        return super().estimated_cost + 2 * self.input_bytes

    def file(self) -> TextFile:
        return TextFile.detect(self.input.path, self.options[0])

    def input_holds(self, ranges: Sequence[tuple[int, int, str]]) -> bool:
        if not ranges[-1][1]:  # the earlier input was not cut into sections
            return False
        return ((file := self.file()).can_seek or not ranges[0][0]) and file.holds(ranges)


class TextSection(NamedTuple):
    line: int  # that it begins on
    data: Utf8
    is_cut: bool  # whether its file is large enough to have several documents


@dataclass(slots=True)
class Document:
    """A text in UTF-8, and the hash that decides its split."""

    data: Utf8
    key: int

    def __len__(self) -> int:
        """Returns about how many tokens it has, by which the size of a batch is limited."""
        return len(self.data) // 4


@dataclass(frozen=True, kw_only=True)
class DocumentRules(SampleRules):
    """The schema of documents. They are still text, since the tokenizer is a transform."""

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        return self.with_contents(Text(name=NAME))

    def column(self, values: list[Document], feature: Any) -> pa.Array:
        return arrays.from_bytes(cast(list[bytes], [each.data for each in values]), pa.string())

    def content_hash(self, value: Document, digest: str) -> int:
        return value.key


class TextKind(TokensKind):
    """Text files, each of which is one document or, if it is large, several."""

    can_read_ahead = True
    remembered = (DocumentPiece,)
    max_unscanned_bytes = documents.MAX_DOCUMENT_BYTES

    def other_endings(self, spec: Tokens) -> tuple[str, ...]:
        return _other_endings(spec.paths)

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        for option in ("vocab_size", "min_count", "drop", "format", "header"):
            if self.options.shared(option):
                raise UsageError(f"--{option.replace('_', '-')} has no effect with --tokenizer. Remove one of them.")
        found = super().list_inputs(finder)
        if any(text.ending(path) in _TABLE_ENDINGS for spec in self.options.sources for path in spec.paths):
            self.notes += _table_doubts([input.path for input, _ in found])
        return found

    def cut(self, input: Input, spec: Tokens, scan: Scan) -> list[SamplePiece]:
        codec, size = codec_for(spec.encoding, input.path) or "utf-8", input.size
        whole = DocumentPiece(input=input, estimated_bytes=size + 100, input_bytes=size, options=(codec,))
        if size <= self.max_unscanned_bytes:
            return [whole]
        try:
            file = whole.file()
        except (EncodingError, UnreadableInput):  # its task rejects it
            return [whole]
        if not file.can_seek:
            return [whole.replace(estimated_bytes=3 * size if file.compression else size)]
        pieces: list[SamplePiece] = []
        numbers, line = range(-(-size // documents.SECTION_BYTES)), 1
        measure = functools.partial(_measure, file)
        for start, length, lines, digest in resources.map_in_threads(measure, numbers, _SCAN_THREADS):
            if length:
                sizes = {"estimated_bytes": length, "input_bytes": length}
                pieces.append(whole.replace(start=start, end=start + length, line=line, digest=digest, **sizes))
            line += lines
            scan.report(length)
        return pieces

    @staticmethod
    def read(piece: Any, reader: InputReader) -> Iterator[tuple[Document, str]]:
        try:
            yield from _read(piece, reader)
        except EncodingError as error:
            raise chunks.rejected(error) from None
        except UnreadableInput as error:  # it has another format or damaged compression
            raise Rejected(piece.input.path, error.problem) from None

    def first_guess(self, pieces: list[SamplePiece], labels: LabelRules, common: Schema) -> SchemaInference:
        return SchemaInference.sample([], DocumentRules(read=self.read, labels=labels, common=common))

    def parse_texts(self, texts: dict[str, Spans], schema: Schema) -> Batch:
        columns = {name: spans.to_arrow(pa.string()) for name, spans in texts.items()}
        return Batch(columns, len(next(iter(texts.values()))))


def _table_doubts(paths: Sequence[str]) -> Iterator[Doubt]:
    if table := next((path for path in paths if text.ending(path) in _TABLE_ENDINGS), None):
        yield Doubt(
            "table-as-text",
            f"{shown(table)} looks like a table, but would be tokenized whole, with its syntax and all of its columns.",
            "To tokenize a column, use `convert table` with --tokenizer and --tokenize.",
        )


@functools.lru_cache(1)
def _other_endings(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Markdown is text too, and so is any type of file that a glob asks for, as `*.py` does."""
    wanted = {".md", *map(text.ending, patterns)}
    tables = [each + packing for each in _TABLE_ENDINGS if each not in wanted for packing in text.COMPRESSED_ENDINGS]
    return *(each for each in (*OTHER_ENDINGS, *_TABLE_ENDINGS) if each not in wanted), *tables


def _measure(file: TextFile, number: int) -> tuple[int, int, int, str]:
    """Returns the offset, the size, the line count and the digest of a section."""
    start, data = documents.section(file, number)
    return start, len(data), documents.count_lines(data), xxhash.xxh3_128_hexdigest(data)


def _read(piece: DocumentPiece, reader: InputReader) -> Iterator[tuple[Document, str]]:
    """Yields each document with the digest of its piece. A document that is not text is rejected alone."""
    digest, parts = _parts(piece)
    for line, data, is_cut in parts:
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        start = 0
        for document in documents.cut(data) if is_cut else filter(None, [data]):
            if (at := _first_fault(document)) >= 0:
                own_line = line + data.count(b"\n", 0, start + at)
                error = EncodingError(piece.input.path, own_line, piece.options[0], _around(document, at))
                reader.rejects.append(chunks.rejected(error).reject)
            else:
                # Only its start counts, so that the last document keeps its split when the file grows.
                key = xxhash.xxh3_64_intdigest(document[:_KEY_BYTES] if is_cut else document)
                yield Document(document, key), digest
            start += len(document)


def _first_fault(data: Utf8) -> int:
    """Returns the offset of a byte that is zero or is not UTF-8, or -1."""
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return data.find(0)


def _around(data: Utf8, at: int) -> bytes:
    """Returns a few bytes on each side of an offset, within its line."""
    return bytes(data[max(at - 30, data.rfind(b"\n", 0, at) + 1) : at + 30].partition(b"\n")[0])


def _parts(piece: DocumentPiece) -> tuple[str, Iterator[TextSection]]:
    """Returns the digest of a piece, and its sections."""
    path = piece.input.path
    if piece.end:
        with (file := piece.file()).undecoded(piece.start) as stream:
            text.fill(stream, memoryview(data := bytearray(piece.end - piece.start)))
        if xxhash.xxh3_128_hexdigest(data) != piece.digest:
            raise piece.input.changed()
        is_cut = piece.end > documents.MAX_DOCUMENT_BYTES
        return piece.digest, iter([TextSection(piece.line, _decoded(file, data), is_cut)])
    if piece.input.size <= documents.MAX_DOCUMENT_BYTES and piece.options[0] == "utf-8":
        with filesystems.open(path) as opened:
            whole = opened.read(piece.input.size + 1)
        if len(whole) == piece.input.size and text.is_plain(whole[:16]):
            return files.combine_digests([xxhash.xxh3_128_digest(whole)]), iter([TextSection(1, whole, False)])
    return piece.read_digest(), _streamed(piece)


def _streamed(piece: DocumentPiece) -> Iterator[TextSection]:
    file, line, size = piece.file(), 1, 0
    for data in documents.sections(file):
        size += len(data)
        yield TextSection(line, _decoded(file, bytes(data)), size > documents.MAX_DOCUMENT_BYTES)
        line += documents.count_lines(data)
    piece.input.check_unchanged()


def _decoded(file: TextFile, data: Utf8) -> Utf8:
    if file.encoding == "utf-8" or not file.keeps_ascii:
        return data
    return b"".join(map(bytes, text.chunks(file.decode(io.BytesIO(data)))))
