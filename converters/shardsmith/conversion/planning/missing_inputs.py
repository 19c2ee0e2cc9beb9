"""Follows the records of published inputs that have been moved, compressed, rewritten or deleted."""

import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.provenance import InputRow, stored_path
from shardsmith.conversion.published import PublishedVersion
from shardsmith.discovery.files import ABSENT
from shardsmith.discovery.pieces import Piece
from shardsmith.kernels import hashing
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing.text import COMPRESSED_ENDINGS, raw_head
from shardsmith.store.source_names import EARLIER_STATE

_MAX_COMPARISONS = 1000  # among files with similar names, each of which reads a file
IN_MEMORY = "the data in memory"


@dataclass(frozen=True)
class InputStatuses:
    """What has become of the published inputs. Inputs are known by `input_name`."""

    intact: Sequence[str] = ()  # the paths that begin with their published contents
    moved: Mapping[str, str] = field(default_factory=dict)  # with the input that now holds their records
    rewritten: Mapping[str, str] = field(default_factory=dict)  # with their name now; they may well be corrected
    cut: Sequence[str] = ()  # rewritten too, but their old records are kept. Only converting them shows that.
    emptied: Sequence[str] = ()
    gone: Sequence[str] = ()  # no input holds their records
    overwritten: Collection[str] = ()  # those among `gone` that another input has been moved onto, as log rotation does
    # The inputs that may have gained records, each with its published name unless it is new.
    changed: Mapping[str, str | None] = field(default_factory=dict)
    # The new inputs that differ only in their file extension from one that is gone, each with that one.
    reformatted: Mapping[str, str] = field(default_factory=dict)


def follow(known: Mapping[str, Sequence[InputRow]], pieces: Sequence[Piece], listed: Iterable[str]) -> InputStatuses:
    """`known` has the published pieces by path. `pieces` are those of the `listed` paths as they are now."""
    present: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if piece.input.size != ABSENT:
            present[stored_path(piece.input.path)].append(piece)
    lost = {
        path: rows for path, rows in known.items() if rows[0].size != ABSENT and not holds(present.get(path, []), rows)
    }
    arrived = {path: own for path, own in present.items() if path in lost or path not in known}
    # An input that is back in an earlier state has not moved. It may have lost records that it had in between.
    moves = {old: new for old, new in _moves(lost, arrived).items() if present_name(old) != new} if lost else {}
    targets = set(moves.values())
    new = [path for path in arrived if path not in targets and (path not in known or path in moves)]
    unmoved = [path for path in lost if path not in moves]
    overwritten = frozenset(unmoved) & targets
    stayed = [path for path in arrived if path not in targets and path not in moves]
    rewritten = _successors([path for path in unmoved if path not in overwritten], stayed)
    missing = [path for path in unmoved if input_name(path) not in rewritten]
    empty = {input_name(stored_path(path)) for path in listed} - set(map(input_name, present)) if missing else set()
    gone = [path for path in missing if input_name(path) not in empty]

    intact = [path for path in present if path in known and path not in lost]
    grown = [input_name(path) for path in intact if present[path][-1].digest != known[path][-1].hash]
    changed: dict[str, str | None] = dict.fromkeys(map(input_name, new))
    changed |= {name: name for name in grown} | {now: before for before, now in rewritten.items()}
    return InputStatuses(
        intact=intact,
        moved=moves,
        rewritten=rewritten,
        emptied=[path for path in missing if input_name(path) in empty],
        gone=gone,
        overwritten=overwritten,
        changed=changed,
        reformatted=_reformatted([path for path in gone if path not in overwritten], new),
    )


def _successors(lost: Sequence[str], arrived: Sequence[str]) -> dict[str, str]:
    """Pairs the names of inputs that are still there. One that was compressed or decompressed is still the same."""
    if not lost:
        return {}
    names = set(map(input_name, arrived))
    uncompressed = {_uncompressed(name): name for name in sorted(names)}
    found = {name: name if name in names else uncompressed.get(_uncompressed(name)) for name in map(input_name, lost)}
    return {name: successor for name, successor in found.items() if successor}


def _reformatted(gone: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    by_stem = {_stem(path): path for path in gone if not state_number(path)}
    return {path: by_stem[_stem(path)] for path in new if _stem(path) in by_stem} if by_stem else {}


def input_name(path: str) -> str:
    """Data in memory has a plain name in place of a path. It is all one input, whether a DataFrame or a stream."""
    return path if "/" in path or state_number(path) else IN_MEMORY


def state_number(path: str) -> int | None:
    """If a path stands for an earlier state of an input, returns the last version in which the input was like that."""
    return int(match[1]) if (match := EARLIER_STATE.search(path)) else None


def present_path(path: str) -> str:
    """Returns the path of the input that a path is, or is an earlier state of."""
    return EARLIER_STATE.sub("", path)


def present_name(path: str) -> str:
    return input_name(present_path(path))


def holds(pieces: Sequence[Piece], rows: Sequence[InputRow]) -> bool:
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
            if len(paths) * len(others) > _MAX_COMPARISONS:
                continue
            for path in paths:
                if other := next((o for o in others if o != path and holds(arrived[o], lost[path])), None):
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
    """Returns a path without the extension that names its format. A number or a date in that place stays."""
    return re.sub(r"\.[A-Za-z][A-Za-z]+[0-9]?$", "", _uncompressed(path))


def _family(path: str) -> str:
    """Returns what `app.csv`, `app-2.csv` and `old/app.csv.3.gz` have in common."""
    return re.split(r"[-_.\d]", os.path.basename(path), maxsplit=1)[0]


def check_compressed_copies(paths: Sequence[str]) -> None:
    """Refuses a compressed file that is listed beside its original, which would store the same records twice."""
    compressed = [path for path in paths if path.endswith(COMPRESSED_ENDINGS)]
    every = set(paths) if compressed else set()
    for path in (path for path in compressed if _uncompressed(path) in every):
        if len({raw_head(each, 1 << 20) for each in (path, _uncompressed(path))}) == 1:
            raise DataError(
                f"{shown(path)} is a compressed copy of {shown(_uncompressed(path))}, so their records would be stored "
                "twice. Delete one of the two, or choose one form with a glob such as '*.csv'."
            )


def _named(paths: Sequence[str]) -> str:
    return wording.listing(map(shown, paths), 3)


def explain(statuses: InputStatuses, published: PublishedVersion, on_missing: str, *, is_ordered: bool) -> list[Note]:
    """Returns notes for the summary, or fails the run if inputs are gone and the user has not said what to do."""
    version, gone, notes = published.manifest.version, statuses.gone, list[Note]()
    if gone and on_missing == "fail":
        others = f", and {wording.count(len(gone) - 1, 'other')} too" if len(gone) > 1 else ""
        raise DataError(
            f"{shown(gone[0])} is in version {version} of {published.folder.root}, and is now gone, "
            f"overwritten or not among the sources{others}. Restore it, keep its records with --on-missing keep, or "
            "remove them with --on-missing drop."
        )
    if statuses.moved:
        notes.append(
            f"Treated as moved, because other inputs now have their contents: {_named(sorted(statuses.moved))}."
        )
    if statuses.rewritten and is_ordered:
        notes.append(
            f"The earlier records of {_named(list(statuses.rewritten))} are replaced, because the contents changed and "
            f"did not just grow. If logs are rotated, keep the older files among the sources: version {version} still "
            "has their records."
        )
    if statuses.cut:
        notes.append(f"Kept the earlier records of {_named(statuses.cut)} that are no longer there.")
    if on_missing == "fail":
        notes += [shrunk(path, published, 0, None) for path in statuses.emptied]
    elif missing := [*gone, *statuses.emptied]:
        verb = "Kept" if on_missing == "keep" else "Dropped"
        notes.append(f"{verb} the records of {wording.count(len(missing), 'input')} now gone: {_named(missing)}.")
    if on_missing == "keep":
        notes += [
            Doubt(
                "kept-twice",
                f"{shown(new)} may hold the kept records of {shown(old)} in another format, and they would then be "
                "stored twice.",
                "If so, use --on-missing drop.",
            )
            for new, old in statuses.reformatted.items()
        ]
    return notes


def shrunk(name: str, published: PublishedVersion, now: int, before: int | None) -> Doubt:
    """Returns the doubt about an input that has lost more than half of its records."""
    had = "had records" if before is None else f"had {wording.count(before, 'record')}"
    state = f"now has {now:,}" if now else "is now empty"
    return Doubt(
        "shrunk-input",
        f"{shown(name)} {had} in version {published.manifest.version} of {published.folder.root}, and {state}.",
        "Restore it, or keep the earlier records with --on-missing keep.",
    )


def cannot_keep(piece: KeptPiece) -> DataError:
    return DataError(
        f"the records of {shown(present_path(piece.input.path))} cannot be kept, because they are gone from it and "
        "the schema or the options have changed. Restore it, or use --on-missing drop."
    )


def kept(
    published: PublishedVersion, rows: Sequence[InputRow], paths: Collection[str], replaced: Collection[str] = ()
) -> list[KeptPiece]:
    """Returns the published pieces of some inputs. Those of a `replaced` input become an earlier state of it.

    `rows` must have all rows of those inputs' tasks.
    """
    manifest, wanted, pieces = published.manifest, set(paths), []
    for key, own in itertools.groupby(rows, lambda row: row.task):
        for place, row in enumerate(own):
            if row.path in wanted:
                if (result := published.provenance.results.get(key)) is None:
                    raise published.folder.damaged(manifest.tasks, "it lacks a task whose records are kept")
                path, known_as = row.path, row.identity
                if path in replaced:
                    path = f"{path} (version {manifest.version})"
                    known_as = hashing.digest([known_as, path])
                size = sum(shard.plain_bytes for shard in result.shards()) // len(result.skipped)
                pieces.append(
                    KeptPiece(
                        input=row.input._replace(path=path),
                        start=row.start,
                        end=row.end,
                        digest=row.hash,
                        estimated_bytes=size,
                        input_bytes=size,
                        result=result,
                        features=manifest.features,
                        place=place,
                        known_as=known_as,
                        is_outdated=published.is_outdated,
                    )
                )
    return pieces
