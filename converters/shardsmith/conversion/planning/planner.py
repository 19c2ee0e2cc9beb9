"""The third stage: from the changes to groups of pieces, and a first guess at their schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.groups import KeptPiece, NeedsAllInputs, PieceGroup, SettledTask, identity
from shardsmith.conversion.planning import fates, grouping
from shardsmith.conversion.planning.changes import Changes
from shardsmith.conversion.planning.listing import Listing
from shardsmith.conversion.planning.scanning import InputScan, InputScanner
from shardsmith.conversion.provenance import InputRow, real_path, stored_path, to_rows
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.sources.base import Piece, SchemaPolicy
from shardsmith.sources.inference import SchemaInference
from shardsmith.sources.ordering import natural_sorted


@dataclass(frozen=True)
class TaskPlan:
    """The tasks of a run, before it is known which of their results are there."""

    groups: Sequence[PieceGroup]  # empty where all inputs are gone and their records are kept
    inference: SchemaInference | None
    policy: SchemaPolicy
    pieces: Sequence[Piece]  # all that the inference has seen
    scans: Mapping[str, InputScan]  # by path
    known: Mapping[str, Sequence[InputRow]]  # the published rows of the inputs that were looked at, by path
    has_gone_inputs: bool
    remarks: Sequence[Note]  # about this run alone, so they do not go into the manifest
    must_publish: bool = False  # whether later runs need a new version, even one with the same records


def plan(context: RunContext, listing: Listing, changes: Changes) -> TaskPlan:
    """Raises `NeedsAllInputs` if the changed inputs turn out to affect a task that `changes` takes as settled."""
    try:
        return _plan(context, listing, changes)
    except (DataError, UsageError):
        if len(changes.settled):  # the fault may lie in seeing only some inputs, and its message may depend on that
            raise NeedsAllInputs from None
        raise


def _plan(context: RunContext, listing: Listing, changes: Changes) -> TaskPlan:
    recipe, kind, published = context.recipe, context.kind, context.published
    # A task aims just under one shard, since its size is only estimated.
    max_bytes = max(int(0.9 * recipe.shard_size), 1 << 16)
    policy, rows, found = _policy(context), to_rows(changes.known), listing.inputs(changes.inputs)
    known: dict[str, list[InputRow]] = {}
    for row in rows:
        known.setdefault(row.path, []).append(row)
    del kind.notes[len(listing.notes) :]  # those of an earlier attempt
    scanner = InputScanner(kind, max_bytes, {} if context.rebuild else known)
    pieces, scans = scanner.scan(found, context.workers)

    fate, kept, remarks = fates.follow(known, pieces), list[KeptPiece](), list[Note]()
    if published:
        remarks = fates.explain(fate, published, recipe.on_missing, is_ordered=kind.is_ordered)
        if recipe.on_missing == "keep":
            kept = fates.kept(published, rows, fate.gone, fate.overwritten)
        options = recipe.data_options()
        if kept and (published.reads_differently(options) or (published.is_outdated and published.changes(options))):
            raise fates.cannot_keep(kept[0])
    gone = {piece.input.path for piece in kept}
    pieces = [piece for piece in pieces if stored_path(piece.input.path) not in gone]
    if not pieces and (context.rebuild or not kept):
        place = shown(found[0][0].path) if len(listing.table) == len(found) == 1 else "the input"
        raise DataError(f"{place} is empty, so nothing was published.")
    groups, inference = list[PieceGroup](), None
    if pieces:
        pieces, inference = kind.infer_schema(pieces, policy)
        groups = _groups(context, [*pieces, *kept], rows, to_rows(changes.settled), max_bytes)
    return TaskPlan(groups, inference, policy, pieces, scans, known, bool(fate.gone), remarks)


def _policy(context: RunContext) -> SchemaPolicy:
    published, grow = context.published, context.recipe.grow_vocab
    if not published:
        return SchemaPolicy(context.donor.schema(), grow=grow) if context.donor else SchemaPolicy()
    frozen = published.schema(may_recount=context.may_recount)
    has_lost_classes = context.may_recount and frozen.label and frozen.label.name in published.lost_vocabularies
    return SchemaPolicy(frozen, context.rebuild, grow or bool(has_lost_classes))


def _groups(
    context: RunContext, pieces: list[Piece], rows: list[InputRow], settled: list[InputRow], max_bytes: int
) -> list[PieceGroup]:
    """`rows` are the published rows of the pieces' inputs, and `settled` the first rows of the tasks that stay."""
    kind, homes = context.kind, grouping.by_name([] if context.rebuild else rows)
    if settled and context.published:
        provenance, keys = context.published.provenance, {row.task for row in settled}
        staying = {row.identity for row in rows if row.task in keys}
        planned = [piece for piece in pieces if identity(piece) not in staying]
        if len(pieces) - len(planned) != len(staying):  # an input of a settled task is now cut or read differently
            raise NeedsAllInputs
        results = provenance.results
        pieces = planned + [SettledTask(input=row.input, start=row.start, result=results[row.task]) for row in settled]
        homes = grouping.by_name(sorted([*rows, *settled], key=lambda row: provenance.numbers[row.task]))
    if kind.is_ordered and any(isinstance(piece, KeptPiece | SettledTask) for piece in pieces):
        pieces = natural_sorted(sorted(pieces, key=lambda piece: piece.start), lambda p: real_path(p.input.path))
    if kind.is_one_task:
        return [PieceGroup(tuple(pieces))]
    is_packed = context.recipe.layout == "packed"
    return grouping.group(pieces, homes, max_bytes, is_ordered=kind.is_ordered, is_packed=is_packed)
