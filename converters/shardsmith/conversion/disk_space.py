"""Estimates what raw pixels will take on disk, which can be a hundred times the size of their files."""

import shutil
from pathlib import Path

from shardsmith import filesystems
from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution import rounds
from shardsmith.conversion.execution.task_results import ResultStore
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.discovery.pieces import Piece
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.schema.inference import SchemaInference
from shardsmith.store.folder import DatasetFolder

_SAMPLES = 200


def _estimate(pieces: list[Piece]) -> int:
    """Measures some of the pieces, evenly spaced from the smallest input to the largest."""
    pieces = sorted(pieces, key=lambda piece: piece.input_bytes)
    if not (count := min(len(pieces), _SAMPLES)):
        return 0
    sample = [pieces[(2 * number + 1) * len(pieces) // (2 * count)] for number in range(count)]
    sizes = filesystems.of(sample[0].input.path).map(lambda piece: piece.raw_pixel_bytes(), sample)
    return sum(sizes) * len(pieces) // count


def notes(context: RunContext, plan: TaskPlan, inference: SchemaInference, store: ResultStore) -> list[Note]:
    """Gives the size of the raw pixels in the tasks that have yet to run. It is a doubt if the disk has less room."""
    if not any(feature.has_raw_pixels for feature in inference.schema.features):
        return []
    tasks = rounds.tasks(plan, rounds.known_settings(context, plan, inference)[0])
    waiting = (task for task, result in zip(tasks, store.find(tasks), strict=True) if result is None)
    size = _estimate([piece for task in waiting for piece in task.group.pieces])
    root = DatasetFolder(context.recipe.output).root
    sentence = f"The raw pixels to be written take about {wording.size(size)}"
    if context.recipe.compression:
        return [f"{sentence} before compression."]
    if not filesystems.of(root).is_local:
        return [f"{sentence}."]
    free = shutil.disk_usage(next(folder for folder in (Path(root), *Path(root).parents) if folder.exists())).free
    sentence += f", and the disk of {shown(root)} has {wording.size(free)} free."
    fix = "Use a smaller --short-side, leave out --pixels raw, or choose a folder with more room."
    return [Doubt("disk-space", sentence, fix) if size > free else sentence]
