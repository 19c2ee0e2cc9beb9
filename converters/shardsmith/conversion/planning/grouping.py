"""Joins pieces into tasks. Published groups stay as they are, so that a new input disturbs no other."""

import itertools
from collections.abc import Mapping, Sequence

from shardsmith.conversion.groups import MAX_TASK_PIECES, PieceGroup, fill
from shardsmith.conversion.provenance import InputRow, stored_path
from shardsmith.discovery.pieces import Piece

# A task grows for its layout only up to the default size, unless there are enough tasks for many workers.
_DEFAULT_TASK_BYTES, _ENOUGH_TASKS = 128_000_000, 64
_COLUMN_BYTES = 1 << 20  # it grows further for a wide table, because each task has a fixed cost for each column

PieceName = tuple[str, str | None, int]  # its path, split and start


def piece_name(piece: Piece) -> PieceName:
    return stored_path(piece.input.path), piece.input.split, piece.start


def by_name(rows: Sequence[InputRow]) -> dict[PieceName, InputRow]:
    return {(row.path, row.split, row.start): row for row in rows}


def group(
    pieces: Sequence[Piece],
    published: Mapping[PieceName, InputRow],
    max_bytes: int,
    *,
    is_ordered: bool,
    growth: int,
) -> list[PieceGroup]:
    """`published` is in the order of its tasks. `growth` is the layout's `task_growth`.

    The groups do not depend on the number of workers.
    """
    named = [(piece_name(piece), piece) for piece in pieces]
    limit = growth * max_bytes
    new_limit = _limit_for_new([piece for name, piece in named if name not in published], limit)
    # A piece ends with the row that passes `max_bytes`, so a task for several needs a little room.
    new_limit = new_limit + max_bytes // 64 if new_limit > max_bytes else max_bytes
    if not is_ordered:
        places = {name: place for place, name in enumerate(published)}
        named.sort(key=lambda pair: places.get(pair[0], len(places)))

    joined: list[tuple[str | None, list[Piece]]] = []  # each with the key of its published task, if it has one
    for home, run in itertools.groupby(named, lambda pair: published[pair[0]].task if pair[0] in published else None):
        members = [piece for _, piece in run]
        # New pieces that sort into a published group join it, unless they would make it too large.
        if home and len(joined) > 1 and joined[-1][0] is None and joined[-2][0] == home:
            whole = [*joined[-2][1], *joined[-1][1], *members]
            fits = sum(piece.estimated_bytes for piece in whole) <= 2 * limit and len(whole) <= MAX_TASK_PIECES
            joined[-2:] = [(home if fits else None, whole)]
        elif home is None and joined and joined[-1][0] is None:
            joined[-1][1].extend(members)
        else:
            joined.append((home, members))

    def parts(home: str | None, members: list[Piece]) -> list[list[Piece]]:
        if home and len(members) <= MAX_TASK_PIECES:
            return [members]
        return fill(members, lambda piece: (piece.estimated_bytes, 1), new_limit)

    return [PieceGroup(tuple(part)) for home, members in joined for part in parts(home, members)]


def _limit_for_new(new: Sequence[Piece], limit: int) -> int:
    """Halves the limit until the new pieces make enough tasks. With such steps, one more input seldom moves a cut."""
    for_columns = _COLUMN_BYTES * max((piece.known_columns for piece in new), default=0)
    enough = max(_DEFAULT_TASK_BYTES, for_columns, sum(piece.estimated_bytes for piece in new) // _ENOUGH_TASKS)
    while limit > enough:
        limit //= 2
    return limit
