"""Says which tasks a run would do, and why, without writing to the dataset."""

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution import rounds
from shardsmith.conversion.execution.task import Task
from shardsmith.conversion.execution.task_results import ResultStore
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.provenance import stored_path
from shardsmith.messages import wording
from shardsmith.options.paths import shown
from shardsmith.schema.inference import SchemaInference


def reasons(
    context: RunContext, plan: TaskPlan, inference: SchemaInference, store: ResultStore
) -> tuple[list[str], list[str]]:
    """Returns a line for each task that would run, and notes."""
    settings, uncounted = rounds.known_settings(context, plan, inference)
    if not uncounted <= settings.plan.vocabularies.keys():
        return [f"{group.name}: its vocabularies are not counted yet" for group in plan.groups], []
    every = rounds.tasks(plan, settings)
    tasks = [task for task, result in zip(every, store.find(every), strict=True) if result is None]
    note = "If the vocabularies grow, the inputs with unknown values will be converted again too."
    notes = [note] if uncounted else []
    return [f"{task.group.name}: {_why(task, context, plan)}" for task in tasks], notes


def _why(task: Task, context: RunContext, plan: TaskPlan) -> str:
    if context.published is None or context.rebuild:
        return "--rebuild converts it again" if context.published else "it is new"
    results = context.published.provenance.results
    if result := results.get(task.key):
        return task.validation_error(result) or "a file of its result is missing or damaged"
    states: dict[str, dict[str, None]] = {"new": {}, "changed": {}}
    for piece, identity in zip(task.group.pieces, task.group.identities, strict=True):
        rows = plan.known.get(stored_path(piece.input.path), [])
        if all(row.identity != identity for row in rows):
            states["changed" if rows else "new"][shown(piece.input.path)] = None
    said = [f"{state}: {wording.listing(paths, 3)}" for state, paths in states.items() if paths]
    if said:
        return "; ".join(said)
    is_same_basis = any(result.conditions.basis == task.settings.basis for result in results.values())
    return "an input that shared its task is gone or has moved" if is_same_basis else "the schema has changed"
