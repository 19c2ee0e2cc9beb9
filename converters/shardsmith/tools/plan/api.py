"""`shardsmith.plan`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from shardsmith import reader
from shardsmith.messages import wording
from shardsmith.options import validation
from shardsmith.options.errors import OptionError
from shardsmith.options.validation import StrPath
from shardsmith.reader import filling, stacks
from shardsmith.reader.batch_function import Function
from shardsmith.reader.views.base import View
from shardsmith.tools.plan import planning, request
from shardsmith.tools.plan.memory import OPTIMIZER_SLOTS
from shardsmith.tools.plan.result import TrainingPlan

if TYPE_CHECKING:
    import keras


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
    as_dict: bool = True,
    map: Function | None = None,
    embedding: int | Mapping[str, int] | Mapping[str | None, int] = 32,
    model: "keras.Model | StrPath | None" = None,
    optimizer: str | None = None,
    memory: int | str | None = None,
    measure: bool = False,
    sample: int | str = "256MB",
    version: int | None = None,
) -> TrainingPlan:
    """Estimates the bytes, steps, padding and memory of training. It writes nothing. Only `model` needs Keras.

        plan = shardsmith.plan("clicks", batch_size=4096, model=model, memory="8GB")
        print(plan.steps, plan.memory.fits, plan.code)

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
        as_dict: With False, the only input is a bare array, as in `reader.Loader`. A `model` can imply this.
        map: The loader's function for each batch. The model is planned for the arrays that it returns.
        embedding: The width of all embeddings, or a dict of widths by feature. The key None stands for all others.
        model: A Keras model, or a `.keras` file, which is loaded in safe mode. Its weights, gradients, optimizer state
            and activations are counted in place of the embeddings. It is not run, but it is built if it is not yet.
        optimizer: The optimizer whose state counts towards memory, such as "sgd". The default is the one with which
            the model was compiled, or else "adam".
        memory: Check what fits in this much memory, given in bytes or as text such as "8GB". Only with a `model` can
            the answer be that training fits.
        measure: Time the loader for a few seconds, and name its slowest stage.
        sample: Read at most this much of the split.
        version: Use this earlier version instead of the current one.
    """
    path, version = validation.path("dataset", dataset), validation.optional_number("version", version)
    if optimizer is not None:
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
        as_dict=bool(as_dict),
        map=map,
    )
    sample_bytes, planned = validation.size("sample", sample), None
    if model is not None:
        from shardsmith.tools.plan.keras_model import PlannedModel

        planned = PlannedModel(model, optimizer)
    optimizer = planned.optimizer if planned else optimizer or "adam"
    return planning.plan(data, wanted, widths, planned, optimizer, budget, sample_bytes, measure)
