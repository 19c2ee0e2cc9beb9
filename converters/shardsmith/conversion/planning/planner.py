"""The third stage: from the changes to groups of pieces, and a first guess at their schema."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.groups import KeptPiece, NeedsAllInputs, PieceGroup, SettledTask, identity
from shardsmith.conversion.planning import encoding_changes, grouping, missing_inputs
from shardsmith.conversion.planning.changes import Changes
from shardsmith.conversion.planning.growing import WAITING
from shardsmith.conversion.planning.listing import Listing
from shardsmith.conversion.planning.missing_inputs import InputStatuses
from shardsmith.conversion.planning.scanning import InputScan, InputScanner
from shardsmith.conversion.provenance import InputRow, real_path, stored_path, to_rows
from shardsmith.discovery.files import ABSENT
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.discovery.pieces import Piece
from shardsmith.layouts.catalog import DEFAULT_LAYOUT, LAYOUTS
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Note, enforce
from shardsmith.options.paths import shown
from shardsmith.options.recipe import Recipe
from shardsmith.schema.inference import SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.store.schema import Schema


@dataclass(frozen=True)
class TaskPlan:
    """The tasks of a run, before it is known which of their results are there."""

    groups: Sequence[PieceGroup]  # empty where all inputs are gone and their records are kept
    inference: SchemaInference | None
    policy: SchemaPolicy
    pieces: Sequence[Piece]  # all that the inference has seen
    scans: Mapping[str, InputScan]  # by path
    known: Mapping[str, Sequence[InputRow]]  # the published rows of the inputs that were looked at, by path
    rows: Sequence[InputRow]  # the same rows, in the order of their tasks
    settled: Sequence[InputRow]  # the first row of each task that stays as it is
    statuses: InputStatuses
    kept: Sequence[KeptPiece]
    run_notes: Sequence[Note]  # about this run alone, so they do not go into the manifest
    waiting_rows: int  # the last rows of growing files, which are left for the next run
    must_publish: bool  # whether later runs need a new version, even one with the same records
    starts: dict[str, str]  # the first time of each split, as far as that is known

    @property
    def is_provisional(self) -> bool:
        """Whether the listing does not account for all records, so that the next run must look again."""
        return bool(self.kept or self.waiting_rows)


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
    policy, rows, found = _policy(context), to_rows(changes.known), listing.inputs(changes.inputs)
    known: dict[str, list[InputRow]] = {}
    for row in rows:
        known.setdefault(row.path, []).append(row)
    del kind.notes[len(listing.notes) :]  # those of an earlier attempt
    encoding_changes.check_side_files(recipe)
    scanner = InputScanner(kind, _task_bytes(recipe), known, rereads=context.rebuild)
    pieces, scans = scanner.scan(found, context.workers, has_old_rules=policy.has_old_rules)

    statuses, kept, run_notes = InputStatuses(), list[KeptPiece](), list[Note]()
    waiting, must_publish = set[str](), False
    if published:
        listed = [input.path for input, _ in found if input.size != ABSENT]
        listed += [missing_inputs.IN_MEMORY for source in recipe.sources if source.in_memory]
        statuses = missing_inputs.follow(known, pieces, listed)
        if not context.rebuild:
            encoding_changes.check(published, recipe, found, pieces, known)
        run_notes = missing_inputs.explain(statuses, published, recipe.on_missing, is_ordered=kind.is_ordered)
        enforce(run_notes, recipe.allow)
        if recipe.on_missing == "keep":
            kept = keep(context, rows, [*statuses.gone, *statuses.emptied], {*statuses.overwritten, *statuses.emptied})
        waiting = {piece.input.path for piece in pieces if piece.input.ctime_ns == WAITING}
        has_waited = any(known[path][0].ctime_ns == WAITING for path in statuses.intact)
        must_publish = bool(waiting) or has_waited or context.function_digests != published.manifest.function_digests
    gone = {piece.input.path for piece in kept}
    pieces = [piece for piece in pieces if stored_path(piece.input.path) not in gone]
    if not pieces and (context.rebuild or not kept):
        place = shown(found[0][0].path) if len(listing.table) == len(found) == 1 else "the input"
        raise DataError(f"{place} is empty, so nothing was published.")
    groups, inference, settled = list[PieceGroup](), None, to_rows(changes.settled)
    if pieces:
        pieces, inference = kind.infer_schema(pieces, policy)
        groups = _groups(context, [*pieces, *kept], rows, settled)
        # Outdated records have no basis to compare, which would show a changed side table.
        if kept and kept[0].is_outdated and _side_tables(policy.frozen) != _side_tables(inference.schema):
            raise missing_inputs.cannot_keep(kept[0])
    return TaskPlan(
        groups,
        inference,
        policy,
        pieces,
        scans,
        known,
        rows,
        settled,
        statuses,
        kept,
        run_notes,
        len(waiting),
        must_publish,
        (published.starts if published and not context.rebuild else {}) | recipe.split_from,
    )


def keep(
    context: RunContext, rows: Sequence[InputRow], paths: Collection[str], replaced: Collection[str]
) -> list[KeptPiece]:
    """Does what `missing_inputs.kept` does, unless the options would now make other records of those inputs."""
    assert context.published
    published, options = context.published, context.recipe.data_options()
    kept = missing_inputs.kept(published, rows, paths, replaced)
    if kept and (published.reads_differently(options) or (published.is_outdated and published.changes(options))):
        raise missing_inputs.cannot_keep(kept[0])
    return kept


def with_kept(context: RunContext, earlier: TaskPlan, kept: Sequence[KeptPiece], cut: Sequence[str]) -> TaskPlan:
    """Returns a plan with other kept pieces. `cut` names the rewritten inputs whose old records are among them."""
    assert context.published
    replaced = {name: now for name, now in earlier.statuses.rewritten.items() if name not in cut}
    statuses = replace(earlier.statuses, rewritten=replaced, cut=cut)
    run_notes = missing_inputs.explain(statuses, context.published, "keep", is_ordered=context.kind.is_ordered)
    groups = _groups(context, [*earlier.pieces, *kept], earlier.rows, earlier.settled)
    return replace(earlier, groups=groups, kept=kept, statuses=statuses, run_notes=run_notes)


def _side_tables(schema: Schema | None) -> list[str]:
    return [join.digest for join in schema.joins] if schema else []


def _task_bytes(recipe: Recipe) -> int:
    """A task aims just under one shard, since its size is only estimated."""
    return max(int(0.9 * recipe.shard_size), 1 << 16)


def _policy(context: RunContext) -> SchemaPolicy:
    published, grow = context.published, context.recipe.grow_vocab
    if not published:
        return SchemaPolicy(context.donor.schema(), grow=grow) if context.donor else SchemaPolicy()
    frozen = published.schema(may_recount=context.may_recount)
    has_lost_classes = context.may_recount and frozen.label and frozen.label.name in published.lost_vocabularies
    return SchemaPolicy(frozen, context.rebuild, grow or bool(has_lost_classes))


def _groups(
    context: RunContext, pieces: list[Piece], rows: Sequence[InputRow], settled: Sequence[InputRow]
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
        # The earlier states of an input come before it, the oldest first.
        pieces.sort(key=lambda piece: (missing_inputs.state_number(piece.input.path) or math.inf, piece.start))
        pieces = natural_sorted(pieces, lambda piece: real_path(missing_inputs.present_path(piece.input.path)))
    growth = LAYOUTS[context.recipe.layout or DEFAULT_LAYOUT].task_growth
    return grouping.group(pieces, homes, _task_bytes(context.recipe), is_ordered=kind.is_ordered, growth=growth)
