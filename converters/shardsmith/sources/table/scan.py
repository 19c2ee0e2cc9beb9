"""From the sources of a recipe to pieces, in source order and with their columns matched by name."""

import os
from collections.abc import Sequence
from dataclasses import replace

from shardsmith.sources import files, text
from shardsmith.sources.base import Scan
from shardsmith.sources.files import Input, shown
from shardsmith.sources.table import delimited, json_lines, names, parquet
from shardsmith.sources.table.block import TablePiece
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError, UsageError
from shardsmith.spec.table import Table

_ENDINGS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
}


def find(sources: Sequence[Table], notes: list[str]) -> list[tuple[Input, Table]]:
    """Returns each file once, in natural order."""
    found: dict[str, tuple[Input, Table]] = {}
    for source in sources:
        for input in files.find(source, lambda path: _ending(path) in _ENDINGS, notes):
            earlier, spec = found.setdefault(os.path.realpath(input.path), (input, source))
            if earlier.split != input.split or spec != source:
                raise UsageError(f"{shown(input.path)} is named twice, with different splits or options. Name it once.")
            if earlier.path != input.path:
                notes.append(f"{shown(input.path)} is the same file as {shown(earlier.path)}, and is read once.")
    return sorted(found.values(), key=lambda pair: files.natural_key(pair[0].path))


def _ending(path: str) -> str:
    stem, ending = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if ending in text.COMPRESSED_ENDINGS else ending


def scan_file(input: Input, spec: Table, scan: Scan) -> list[TablePiece]:
    with open(input.path, "rb") as raw:
        is_parquet = raw.read(5) == b"PAR1\x15"
    kind = spec.format or ("parquet" if is_parquet else _ENDINGS.get(_ending(input.path)))
    if kind == "parquet":
        pieces = parquet.pieces(input, spec, scan)
    else:
        file = text.TextFile.detect(input.path, spec.encoding)
        if kind is None and (_ending(input.path) == ".json" or file.head(256).lstrip().startswith(b"{")):
            kind = "jsonl"
        pieces = (json_lines if kind == "jsonl" else delimited).pieces(input, file, spec, scan)
    input.check_unchanged()
    if not pieces:
        scan.notes.append(f"{shown(input.path)} is empty.")
    return pieces


def align(pieces: list[TablePiece], known: Sequence[str], label: str | None, notes: list[str]) -> list[TablePiece]:
    """Spells each column as `known` or the first file does, and refuses files whose columns differ."""
    spellings: dict[str, str] = {}
    respelt: dict[tuple[str, ...], tuple[str, ...]] = {}
    for columns in (tuple(known), *(piece.names for piece in pieces if piece.names)):
        if columns not in respelt:
            matched = tuple(spellings.get(names.loose(name), name) for name in columns)
            is_clear = len({names.loose(name) for name in columns}) == len(columns)
            respelt[columns] = matched if is_clear else columns
            names.report(zip(columns, respelt[columns], strict=True), notes)
            spellings = {names.loose(name): name for name in columns} | spellings
    pieces = [replace(piece, names=respelt[piece.names]) if piece.names else piece for piece in pieces]

    distinct = {(piece.names, piece.exclude): piece for piece in reversed(pieces) if piece.names}
    named = [(piece, _kept(piece, label)) for piece in reversed(distinct.values())]
    for piece, kept in named[1:]:
        first, expected = named[0]
        if kept != expected:
            extra, lacking = sorted(kept - expected), sorted(expected - kept)
            how = [
                f"{verb} {wording.listing(these, 4)}" for verb, these in (("has", extra), ("lacks", lacking)) if these
            ]
            raise DataError(
                f"{shown(piece.input.path)}: unlike {shown(first.input.path)}, it {' and '.join(how)}. "
                "Give the files the same columns, or leave those out with --exclude."
            )
    return pieces


def _kept(piece: TablePiece, label: str | None) -> set[str]:
    return {
        name
        for name in piece.names or ()
        if name != (label and names.clean(label))
        and not names.is_excluded(name, piece.exclude)
        and not names.UNNAMED.fullmatch(name)
    }
