"""`shardsmith.plan`."""

from collections.abc import Mapping, Sequence

from shardsmith import reader
from shardsmith.messages import wording
from shardsmith.options import validation
from shardsmith.options.errors import OptionError
from shardsmith.options.validation import StrPath
from shardsmith.reader import filling, stacks
from shardsmith.reader.views.base import View
from shardsmith.tools.plan import planning, request
from shardsmith.tools.plan.memory import OPTIMIZER_SLOTS
from shardsmith.tools.plan.result import TrainingPlan


def plan(
    dataset: StrPath,
    split: str | None = None,
    *,
    batch_size: int = 32,
    features: Sequence[str] | None = None,
    views: Mapping[str, View | str] | None = None,
    stack: stacks.StackOption | None = None,
    fill: float | None = None,
    drop_remainder: bool = False,
    world_size: int = 1,
    embedding: int | Mapping[str, int] | Mapping[str | None, int] = 32,
    optimizer: str = "adam",
    memory: int | str | None = None,
    measure: bool = False,
    sample: int | str = "256MB",
    version: int | None = None,
) -> TrainingPlan:
    """Estimates the bytes, steps, padding and embeddings of training. It writes nothing, and needs no TensorFlow.

        plan = shardsmith.plan("clicks", batch_size=4096, embedding=64, memory="8GB")
        print(plan.steps, plan.batch_bytes, plan.code)

    Args:
        dataset: The dataset's folder or URL.
        split: The split to read. The default is "train", or the first split if there is none of that name.
        batch_size: The number of samples in a batch of one training process.
        features: The input features to read. By default all are read.
        views: The view of each feature, such as `reader.Window(4096)` or the text "Window(4096)".
        stack: The features to deliver as matrices, as in `reader.Loader`, such as `{"numbers": "I*"}`.
        fill: The loader's value for missing numbers and for padding. Without it, the code has `fill=0` if numbers are
            missing, and a mask where padding equals a real value.
        drop_remainder: Leave out the last samples if they do not fill a batch.
        world_size: The number of training processes (ranks) that share the split.
        embedding: The width of all embeddings, or a dict of widths by feature. The key None stands for all others.
        optimizer: The optimizer whose state counts towards memory, such as "adam" or "sgd".
        memory: Check what fits in this much memory, given in bytes or as text such as "8GB".
        measure: Time the loader for a few seconds, and name its slowest stage.
        sample: Read at most this much of the split.
        version: Use this earlier version instead of the current one.
    """
    path, version = validation.path("dataset", dataset), validation.optional_number("version", version)
    validation.choice("optimizer", optimizer := str(optimizer).lower(), OPTIMIZER_SLOTS)
    budget = None if memory is None else validation.size("memory", memory)
    given = embedding.items() if isinstance(embedding, Mapping) else [(None, embedding)]
    widths = {name: validation.whole_number("embedding", width) for name, width in given}
    if not isinstance(views, Mapping | None):
        raise OptionError("views", f"expected a dict from features to views, got {wording.quote(views)}.")
    data = reader.open(path, version=version)
    wanted = request.PlanRequest(
        path=path,
        split=validation.chosen_split(data.splits, split),
        version=version,
        batch_size=validation.whole_number("batch_size", batch_size),
        features=validation.feature_names(features or (), data.features) or None,
        views={name: request.view_source(view) for name, view in (views or {}).items()},
        stack=stacks.checked(stack),
        fill=filling.checked(fill),
        drop_remainder=bool(drop_remainder),
        world_size=validation.whole_number("world_size", world_size),
    )
    return planning.plan(data, wanted, widths, optimizer, budget, validation.size("sample", sample), measure)
