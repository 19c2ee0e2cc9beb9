"""Makes the files of a table agree on their columns: how they are spelt, and which of them every file must have."""

from collections.abc import Sequence
from dataclasses import replace

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import names
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.tables.block import ColumnPiece


def align(pieces: list[ColumnPiece], known: Sequence[str], notes: list[Note]) -> list[ColumnPiece]:
    """Gives each column the spelling that it has in `known`, or else in the first file that has it."""
    spellings: dict[str, str] = {}
    respelt: dict[tuple[str, ...], tuple[str, ...]] = {}
    for columns in (tuple(known), *(piece.names for piece in pieces if piece.names)):
        if columns not in respelt:
            matched = tuple(spellings.get(names.loose(name), name) for name in columns)
            is_clear = len({names.loose(name) for name in columns}) == len(columns)
            respelt[columns] = matched if is_clear else columns
            names.report(zip(columns, respelt[columns], strict=True), notes)
            spellings = {names.loose(name): name for name in columns} | spellings
    return [replace(p, names=respelt[p.names]) if p.names and respelt[p.names] != p.names else p for p in pieces]


def optional_columns(
    pieces: Sequence[ColumnPiece], label: str | None, policy: SchemaPolicy, *, may_add: bool
) -> tuple[str, ...]:
    """Returns the columns that only some files have, or raises if the files may not differ in that way.

    Files may differ in the columns that were added to the dataset, or that are being added now. When the files decide
    the schema, those are the columns beyond the narrowest file's, provided that all files have that one's columns.
    """
    distinct = {(piece.names, piece.exclude, len(piece.partition)): piece for piece in reversed(pieces) if piece.names}
    files = [(piece, _kept(piece, label)) for piece in reversed(distinct.values())]
    every = set[str]().union(*(kept for _, kept in files))
    shared = every.intersection(*(kept for _, kept in files))
    old = {feature.name for feature in policy.frozen.features} if policy.frozen else set()
    allowed = set(policy.frozen.optional if policy.frozen else ())
    allowed |= {name for piece in pieces for name, _ in piece.partition}
    if every - shared - allowed:
        _check_unnamed_label(pieces, label)
    if may_add and policy.is_open and any(kept == shared for _, kept in files):
        allowed = every
    elif (may_add or policy.rebuild) and policy.frozen:
        allowed |= every - old
    for piece, kept in files[1:]:
        first, expected = files[0]
        if differing := (kept ^ expected) - allowed:
            how = [
                f"{verb} {wording.listing(sorted(these), 4)}"
                for verb, these in (("has", kept - expected), ("lacks", expected - kept))
                if these
            ]
            way_out = "Give the files the same columns, or leave the differing ones out with --exclude."
            if may_add:
                way_out = f"--add-columns lets files gain columns, but not lose or rename them. {way_out}"
            elif not differing & old and shared in (kept, expected):
                way_out += " To store such a column, with a missing value where a file lacks it, use --add-columns."
            raise DataError(f"{piece.place}: unlike {first.place}, it {' and '.join(how)}. {way_out}")
    return tuple(sorted(every - shared))


def _check_unnamed_label(pieces: Sequence[ColumnPiece], label: str | None) -> None:
    """Refuses a split without a header that seems to lack the label. Its numbered columns would be shifted by one."""
    numbered = {(piece.names, piece.input.split): piece for piece in reversed(pieces) if piece.names}
    for (columns, _), wide in numbered.items():
        if label not in columns[:-1] or columns != tuple(f"c{i}" for i in range(len(columns))):
            continue
        for (others, split), narrow in numbered.items():
            if split and others == columns[:-1] and (columns, split) not in numbered:
                raise DataError(
                    f"{shown(narrow.input.path)}: its rows have one cell fewer than those of {shown(wide.input.path)}. "
                    "If it lacks the label, name all columns with --columns. A file that is given as SPLIT=PATH may "
                    "then leave out the label."
                )


def _kept(piece: ColumnPiece, label: str | None) -> set[str]:
    return {
        name
        for name in piece.names or ()
        if name != (label and clean(label))
        and not names.is_excluded(name, piece.exclude)
        and not names.UNNAMED.fullmatch(name)
    }
