"""`--on-missing keep` for an input that is still there, but was cut or emptied: keeps each old record exactly once.

The old records stay as an earlier state of the input, such as `app.csv (version 3)`, without those that the input
still has. When records come back to the input later, its earlier states lose them.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from shardsmith.conversion.commit import version
from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution.rounds import Results
from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.input_records import InputRecords, InputUpdate, PieceResult
from shardsmith.conversion.planning import missing_inputs, planner
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.provenance import TaskRecord
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.record_hashes import RecordHasher
from shardsmith.conversion.record_matching import Hashes, common
from shardsmith.kernels import hashing
from shardsmith.kernels.arrays import Mask

_NOTHING = np.zeros(0, np.int64)


def replan(context: RunContext, plan: TaskPlan, done: Results) -> TaskPlan | None:
    """Returns the plan with the kept records that the results call for, or None if it has the right ones."""
    published = context.published
    if not published or context.recipe.on_missing != "keep":
        return None
    records = InputRecords(published, plan, done.results)
    hasher = RecordHasher(context, published, done.settings.plan)
    # An input with an earlier state is a log, which may be refilled to any length. Any other may have been corrected.
    logs = {
        missing_inputs.present_name(piece.input.path)
        for piece in plan.kept
        if missing_inputs.state_number(piece.input.path)
    }
    cut = []
    for update in records.rewritten():
        if update.has_shrunk or update.name in logs:
            cut += _lost_records(context, plan, done, update, hasher)
    kept = _without_returned([*plan.kept, *cut], plan, records, hasher, published.manifest.version)
    if [piece.known_as for piece in kept] == [piece.known_as for piece in plan.kept]:
        return None
    names = list(dict.fromkeys(missing_inputs.present_name(piece.input.path) for piece in cut))
    return planner.with_kept(context, replace(plan, starts=done.settings.splitter.starts), kept, names)


def _lost_records(
    context: RunContext, plan: TaskPlan, done: Results, update: InputUpdate, hasher: RecordHasher
) -> list[KeptPiece]:
    """Returns the published pieces of a rewritten input without the records that it still has, if it lost most."""
    paths, splits = {piece.path for piece in update.before}, {piece.split for piece in update.before}
    pieces = [piece for piece in planner.keep(context, plan.rows, paths, paths) if piece.input.split in splits]
    if misfit := next((piece for piece in pieces if not done.settings.fits(piece)), None):
        raise missing_inputs.cannot_keep(misfit)
    old, new = _by_split(hasher.published, pieces), _by_split(hasher.converted, update.now)
    stayed = {split: common(hashes, _counterpart(new, split, plan))[0] for split, hashes in old.items()}
    if not update.has_shrunk and 2 * _count(stayed.values()) >= sum(map(len, old.values())):
        return []
    return _without([piece.replace(omitted_rejects=hasher.rejected(update.now)) for piece in pieces], stayed)


def _without_returned(
    kept: Sequence[KeptPiece], plan: TaskPlan, records: InputRecords, hasher: RecordHasher, last_version: int
) -> list[KeptPiece]:
    """Takes the records that an input has gained out of its earlier states.

    Those of a state that begins in this run may also have gone to a new input, as when a file is divided.
    """
    states: dict[str, list[KeptPiece]] = {}
    for piece in kept:
        states.setdefault(piece.input.path, []).append(piece)
    earlier = [path for path in states if missing_inputs.state_number(path)]
    latest = [path for path in earlier if missing_inputs.state_number(path) == last_version]
    names = set(map(missing_inputs.present_name, earlier))
    changed = [
        (old, new) for new, old in plan.statuses.changed.items() if (old or new) in names or (latest and not old)
    ]
    for update in records.updates(changed):
        before, now = _by_split(hasher.published, update.before), _by_split(hasher.converted, update.now)
        gained = {split: own[~common(_counterpart(before, split, plan), own)[1]] for split, own in now.items()}
        own_states = [
            path for path in earlier if missing_inputs.present_name(path) == update.name and path not in latest
        ]
        for path in own_states if update.before else [*own_states, *latest]:
            states[path] = _without_repeats(states[path], gained, hasher, plan)
    return list(itertools.chain.from_iterable(states.values()))


def _without_repeats(
    pieces: list[KeptPiece], gained: dict[str, Hashes], hasher: RecordHasher, plan: TaskPlan
) -> list[KeptPiece]:
    """A few equal records among many that differ are new ones with the same values, and both stay."""
    old = _by_split(hasher.published, pieces)
    omitted = {split: _omitted(pieces, split) for split in old}
    left = {split: hashes[~omitted[split]] for split, hashes in old.items()}
    repeats = {split: common(hashes, _counterpart(gained, split, plan))[0] for split, hashes in left.items()}
    if 2 * _count(repeats.values()) <= min(sum(map(len, each.values())) for each in (left, gained)):
        return pieces
    for split, mask in omitted.items():
        mask[~mask] = repeats[split]
    return _without(pieces, omitted)


def _by_split(
    hashes: Callable[[Sequence[PieceResult | KeptPiece], str], Hashes], pieces: Sequence[PieceResult | KeptPiece]
) -> dict[str, Hashes]:
    splits = dict.fromkeys(split for piece in pieces for split in piece.result.outputs)
    return {split: found for split in splits if len(found := hashes(pieces, split))}


def _counterpart(hashes: dict[str, Hashes], split: str, plan: TaskPlan) -> Hashes:
    """Records are looked for in all splits if a start can move them, or their input has gone to another as a whole."""
    return hashes[split] if split in hashes and not plan.starts else np.concatenate([_NOTHING, *hashes.values()])


def _count(masks: Iterable[Mask]) -> int:
    return sum(int(mask.sum()) for mask in masks)


def _length(piece: KeptPiece, split: str) -> int:
    return piece.result.outputs[split].records[piece.place] if split in piece.result.outputs else 0


def _omitted(pieces: Sequence[KeptPiece], split: str) -> Mask:
    return np.concatenate([piece.omitted.get(split, np.zeros(_length(piece, split), np.bool_)) for piece in pieces])


def _without(pieces: Sequence[KeptPiece], omitted: dict[str, Mask]) -> list[KeptPiece]:
    """Takes for each split a mask over the records of all the pieces. Returns no piece if no record is left."""
    if all(mask.all() for mask in omitted.values()):
        return []
    parts = {split: np.split(mask, np.cumsum([_length(p, split) for p in pieces])) for split, mask in omitted.items()}
    found = []
    for place, piece in enumerate(pieces):
        own = {split: masks[place] for split, masks in parts.items()}
        contents = {split: np.packbits(mask).tobytes() for split, mask in own.items()}
        found.append(piece.replace(omitted=own, known_as=hashing.digest([piece.known_as, contents])))
    return found


def publish_renamed(context: RunContext, published: PublishedVersion, plan: TaskPlan) -> PublishedVersion:
    """Records the emptied inputs as earlier states, in a run that has no input left to convert."""
    old, results, tasks = published.manifest, published.provenance.results, []
    for key, pieces in itertools.groupby(zip(plan.rows, plan.kept, strict=True), lambda pair: pair[0].task):
        rows = [row._replace(path=piece.input.path, identity=piece.known_as) for row, piece in pieces]
        tasks.append(TaskRecord(key, results[key], rows))
    fields = dict(old) | {"origin": None, "stamp": None, "arrivals": old.row_arrivals}
    return version.publish_version(context.workers.staging, published, tasks, **fields)
