"""Follows the records of published inputs that have been moved, compressed, rewritten or deleted."""

import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.provenance import InputRow, stored_path
from shardsmith.conversion.published import PublishedVersion
from shardsmith.options import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing.text import COMPRESSED_ENDINGS, TextFile
from shardsmith.sources.base import Piece
from shardsmith.sources.files import ABSENT

_MOST_COMPARISONS = 1000  # among files with similar names, each of which reads a file


@dataclass(frozen=True)
class InputFates:
    """What has become of the published inputs whose records are no longer under their paths."""

    moved: list[str]  # another input now holds their records
    gone: list[str]  # no input holds their records
    rewritten: list[str]  # they hold other records now, which may well be corrections
    overwritten: frozenset[str]  # those among `gone` that another input has been moved onto, as log rotation does
    namesakes: list[str]  # new inputs that are named like one that is gone, but for the file extension


def follow(known: Mapping[str, Sequence[InputRow]], pieces: Sequence[Piece]) -> InputFates:
    """`known` has the published pieces by path, and `pieces` are those of the inputs as they are now."""
    present: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces if known else ():
        if piece.input.size != ABSENT:
            present[stored_path(piece.input.path)].append(piece)
    lost = {
        path: rows for path, rows in known.items() if rows[0].size != ABSENT and not _holds(present.get(path, []), rows)
    }
    arrived = {path: own for path, own in present.items() if path in lost or path not in known} if lost else {}
    moves = _moves(lost, arrived)
    # A file that was compressed or decompressed, and changed too, is still the same input.
    renamed = {_uncompressed(path) for path in arrived.keys() - known.keys() - set(moves.values())}
    left = [path for path in lost if path not in moves]
    overwritten = frozenset(left) & set(moves.values())
    if not all(map(_is_file, present)):  # a stream may take the place of a DataFrame, or the reverse
        renamed |= {path for path in left if not _is_file(path)}
    is_there = {path: path in present or _uncompressed(path) in renamed for path in left if path not in overwritten}
    gone = [path for path in left if not is_there.get(path)]
    stems = {_stem(path) for path in gone if path not in overwritten}
    return InputFates(
        moved=sorted(moves),
        gone=gone,
        namesakes=[path for path in arrived if path not in known and _stem(path) in stems],
        rewritten=[path for path in left if is_there.get(path)],
        overwritten=overwritten,
    )


def _is_file(path: str) -> bool:
    """Data in memory has a plain name in place of a path."""
    return "/" in path


def _holds(pieces: Sequence[Piece], rows: Sequence[InputRow]) -> bool:
    """Whether an input begins with the contents that these rows describe."""
    ranges = [(row.start, row.end, row.hash) for row in rows]
    same = 0
    while same < min(len(pieces), len(rows)) and (pieces[same].end, pieces[same].digest) == ranges[same][1:]:
        same += 1
    return same == len(rows) or (same < len(pieces) and pieces[0].input_holds(ranges[same:]))


def _moves(lost: Mapping[str, Sequence[InputRow]], arrived: Mapping[str, Sequence[Piece]]) -> dict[str, str]:
    """Pairs lost inputs with the inputs that now hold their records. No input stands in for two."""
    sizes = {rows[0].size for rows in lost.values()}
    by_content: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path, own in arrived.items():
        if own[0].digest or own[0].input.size in sizes:
            with contextlib.suppress(OSError):
                by_content[tuple(piece.digest or piece.read_digest() for piece in own)].append(path)
    moves = {}
    for path, rows in lost.items():
        if found := by_content.get(tuple(row.hash for row in rows)):
            moves[path] = found.pop()
    # A log grows until it is rotated, and a compressed file has other pieces. Those must be read to be recognized.
    for name_key in (_uncompressed, _family):
        free = _by(name_key, sorted(arrived.keys() - set(moves.values())))
        for key, paths in _by(name_key, [path for path in lost if path not in moves]).items():
            others = free.get(key, [])
            for path in paths if len(paths) * len(others) <= _MOST_COMPARISONS else ():
                if other := next((o for o in others if o != path and _holds(arrived[o], lost[path])), None):
                    others.remove(moves.setdefault(path, other))
    return moves


def _by(key: Callable[[str], Hashable], paths: Sequence[str]) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups


def _uncompressed(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(COMPRESSED_ENDINGS) else path


def _stem(path: str) -> str:
    return os.path.splitext(_uncompressed(path))[0]


def _family(path: str) -> str:
    """Returns what `app.csv`, `app-2.csv` and `old/app.csv.3.gz` have in common."""
    return re.split(r"[-_.\d]", os.path.basename(path), maxsplit=1)[0]


def check_twins(paths: Sequence[str]) -> None:
    """Refuses a compressed file that is listed beside its original, which would store the same records twice."""
    compressed = [path for path in paths if path.endswith(COMPRESSED_ENDINGS)]
    every = set(paths) if compressed else set()
    for path in (path for path in compressed if _uncompressed(path) in every):
        if len({TextFile.detect(each, None).head(1 << 20) for each in (path, _uncompressed(path))}) == 1:
            raise DataError(
                f"{shown(path)} is a compressed copy of {shown(_uncompressed(path))}, so their records would be stored "
                "twice. Delete one of the two, or choose one form with a glob such as '*.csv'."
            )


def _named(paths: Sequence[str]) -> str:
    return wording.listing(map(shown, paths), 3)


def explain(fates: InputFates, published: PublishedVersion, on_missing: str, *, is_ordered: bool) -> list[Note]:
    """Returns notes for the summary, or fails the run if inputs are gone and the user has not said what to do."""
    version, gone, notes = published.manifest.version, fates.gone, list[Note]()
    if gone and on_missing == "fail":
        others = f", and {wording.count(len(gone) - 1, 'other')} too" if len(gone) > 1 else ""
        raise DataError(
            f"{shown(gone[0])} is in version {version} of {published.folder.root}, and is now gone, empty, "
            f"overwritten or not among the sources{others}. Restore it, keep its records with --on-missing keep, or "
            "remove them with --on-missing drop."
        )
    if fates.moved:
        caveat = "" if is_ordered else " A sample's class and split depend on its path, so they may change."
        notes.append(f"Treated as moved, because other inputs now have their contents: {_named(fates.moved)}.{caveat}")
    if fates.rewritten and is_ordered:
        notes.append(
            f"The earlier records of {_named(fates.rewritten)} are replaced, because the contents changed and did not "
            f"just grow. If logs are rotated, keep the older files among the sources: version {version} still has "
            "their records. --check max_shrink=0 stops a run that loses records."
        )
    if gone:
        verb = "Kept" if on_missing == "keep" else "Dropped"
        notes.append(f"{verb} the records of {wording.count(len(gone), 'input')} now gone: {_named(gone)}.")
    if fates.namesakes and on_missing == "keep":
        notes.append(
            f"{_named(fates.namesakes)} may hold the kept records in another format, and they would then be stored "
            "twice. If so, use --on-missing drop."
        )
    return notes


def cannot_keep(piece: KeptPiece) -> DataError:
    return DataError(
        f"the records of {shown(piece.input.path)} cannot be kept, because it is gone and the schema or the options "
        "have changed. Restore it, or use --on-missing drop."
    )


def kept(
    published: PublishedVersion, rows: Sequence[InputRow], paths: Collection[str], overwritten: Collection[str] = ()
) -> list[KeptPiece]:
    """Returns the published pieces of some inputs. An overwritten input gets a name of its own.

    `rows` must have all rows of those inputs' tasks.
    """
    manifest, wanted, pieces = published.manifest, set(paths), []
    for key, own in itertools.groupby(rows, lambda row: row.task):
        for place, row in enumerate(own):
            if row.path in wanted:
                if (result := published.provenance.results.get(key)) is None:
                    raise published.folder.damaged(manifest.tasks, "it lacks a task whose records are kept")
                suffix = f" (version {manifest.version})" * (row.path in overwritten)
                size = sum(shard.plain_bytes for shard in result.shards()) // len(result.skipped)
                pieces.append(
                    KeptPiece(
                        input=row.input._replace(path=row.path + suffix),
                        start=row.start,
                        end=row.end,
                        digest=row.hash,
                        estimated_bytes=size,
                        input_bytes=size,
                        result=result,
                        features=manifest.features,
                        place=place,
                        known_as=row.identity,
                        is_outdated=published.is_outdated,
                    )
                )
    return pieces
