"""Decides what becomes of the records of inputs that are gone. One that has only moved is not gone."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence

from shardsmith.build import inputs
from shardsmith.build.carry import Kept
from shardsmith.build.previous import Published
from shardsmith.sources.base import Piece
from shardsmith.sources.files import ABSENT, shown
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError


def gone(published: Published, pieces: Sequence[Piece]) -> tuple[list[str], list[str]]:
    """Returns the paths that are gone, and those whose contents are now under a new one."""
    there = {inputs.name(piece.input.path) for piece in pieces if piece.input.size != ABSENT}
    lost = {path: rows for path, rows in published.by_path.items() if path not in there and rows[0].size != ABSENT}
    sizes = {rows[0].size for rows in lost.values()}
    arrived: Counter[tuple[str, ...]] = Counter()
    for input, own in itertools.groupby(pieces if lost else (), lambda piece: piece.input):
        if input.size in sizes and inputs.name(input.path) not in published.by_path:
            with contextlib.suppress(OSError):
                arrived[tuple(piece.digest or piece.read_digest() for piece in own)] += 1
    found = []
    for path, rows in lost.items():
        arrived[content := tuple(row.hash for row in rows)] -= 1
        if arrived[content] < 0:
            found.append(path)
    return found, sorted(lost.keys() - set(found))


def refuse(published: Published, paths: Sequence[str]) -> DataError:
    others = f", and {wording.count(len(paths) - 1, 'other')} too" if len(paths) > 1 else ""
    return DataError(
        f"{shown(paths[0])} is in version {published.manifest.version} of {published.folder.root}, and is now gone, "
        f"empty or not among the sources{others}. Bring it back, or say what becomes of its records with "
        "--on-missing keep or --on-missing drop."
    )


def kept(published: Published, paths: Sequence[str] | None = None) -> list[Kept]:
    """Returns the published pieces of these inputs, or of all."""
    wanted, pieces = published.by_path.keys() if paths is None else set(paths), []
    for key, rows in itertools.groupby(published.rows, lambda row: row.task):
        for place, row in enumerate(rows):
            if row.path in wanted:
                if (result := published.results.get(key)) is None:
                    raise published.folder.damaged(published.manifest.tasks, "it lacks a task whose records are kept")
                weight = sum(shard.plain_bytes for shard in result.shards()) // len(result.skipped)
                known = {"start": row.start, "end": row.end, "digest": row.hash, "known_as": row.identity}
                pieces.append(Kept(input=row.input, weight=weight, work=weight, result=result, place=place, **known))  # type: ignore[arg-type]
    return pieces
