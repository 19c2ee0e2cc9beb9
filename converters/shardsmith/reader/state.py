"""Saves and checks a reader's position, as JSON values that include everything its batches depend on."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from shardsmith.kernels import hashing
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.reader.arguments import integer
from shardsmith.reader.order import ALGORITHM
from shardsmith.reader.selection.selections import Selection
from shardsmith.reader.stream import BatchStream
from shardsmith.reader.views.base import View
from shardsmith.reader.views.saved import SavedView

# The world sizes that an epoch had before its present one, each with the step at which it stopped.
History = list[tuple[int, int]]

_OPTIONAL = ("selection", "label", "weight", "fill", "stack")  # a state has these only where they are used
_FOLDS = 2  # the revision of the rules for folds. A state from the first does not name it.
_WRONG_KEYS = "cannot resume: the state has missing or unknown keys. Pass the unchanged result of Loader.state."


def identity(
    stream: BatchStream, selection: Selection, split: str, views: Mapping[str, View], training: bool
) -> dict[str, Any]:
    """Returns a state without its step. The rank is left out, so that one state serves all ranks."""
    order, manifest, parts = stream.order, stream.spec.manifest, stream.spec.parts
    optional: dict[str, Any] = {} if selection._is_whole else {"selection": selection._describe(with_digests=True)}
    if parts.label != (manifest.label if manifest.split(split).labelled else None):
        optional["label"] = [feature.name for feature in parts.labels]
    if parts.weights:
        optional["weight"] = parts.weights.name
    if stream.spec.fill is not None:
        optional["fill"] = repr(float(stream.spec.fill))  # as text, since it may be NaN
    if stream.spec.stacks:
        optional["stack"] = {stack.name: list(stack.first_columns) for stack in stream.spec.stacks}
    shards = [shard for source in selection._sources for shard in source.shards]
    return {
        "order": ALGORITHM,
        **({"folds": _FOLDS} if selection._outer_folds else {}),
        "version": stream.spec.manifest.version,
        "shards": hashing.digest([(shard.hash, shard.index.hash) for shard in shards]),
        "options": {
            "split": split,
            "batch_size": order.batch_size,
            "views": {name: str(SavedView.of(views[name], explicit_defaults=False)) for name in sorted(views)},
            "training": training,
            "shuffle": order.shuffle,
            "shuffle_bytes": order.window_bytes if order.shuffle else None,
            "seed": order.seed,
            "drop_remainder": order.drop_remainder,
            "world_size": order.world_size,
            "features": [field.name for field in stream.spec.fields],
            **optional,
        },
    }


def at_step(own: Mapping[str, Any], step: int, steps: int, history: History) -> dict[str, Any]:
    """Returns the state at a step. It includes the history only while the resumed epoch is still in progress."""
    state = copy.deepcopy(dict(own)) | {"step": step}
    if history and history[0][1] // steps == step // steps and step % steps:
        if step < history[-1][1]:
            raise UsageError(
                f"cannot save a state for step {step:,}, because this loader resumed at step {history[-1][1]:,}. "
                "Pass that step or a later one."
            )
        state["resumed"] = [{"world_size": world_size, "step": stopped} for world_size, stopped in history]
    return state


def read(state: object, own: Mapping[str, Any], steps: int) -> tuple[int, History]:
    """Returns the step of a state, and the history of its epoch if that is to be finished by other ranks."""
    step = _checked_step(state, own)
    assert isinstance(state, Mapping)
    entries, options = state.get("resumed", []), own["options"]
    keys = {"world_size", "step"}
    if not isinstance(entries, list) or not all(isinstance(each, dict) and set(each) == keys for each in entries):
        raise UsageError(_WRONG_KEYS)
    if not step % steps:
        return step, []
    history: History = []
    for entry in [*entries, {"world_size": state["options"]["world_size"], "step": step}]:
        last = history[-1][1] if history else step - step % steps + 1
        world_size = integer("the state's world_size", entry["world_size"], 1)
        stopped = integer("the step at which the state was resumed", entry["step"], last, step)
        if options["batch_size"] * options["world_size"] % world_size:
            raise UsageError(_WRONG_KEYS)
        if not history or stopped > last:  # ranks that took no step leave no trace
            history.append((world_size, stopped))
    return step, history[:-1] if history[-1][0] == options["world_size"] else history


def _checked_step(state: object, own: Mapping[str, Any]) -> int:
    """Returns a state's step after checking that it matches `own`. Only the split of the global batch may differ."""
    if not isinstance(state, Mapping) or "order" not in state:
        raise UsageError(f"cannot resume from {wording.quote(state)}: pass the dict that Loader.state returned.")
    if state["order"] != own["order"]:
        raise UsageError(
            f"cannot resume: the state was saved with order algorithm {wording.quote(state['order'])}, but this "
            f"release uses {own['order']}. Use the release that saved it, or start training again."
        )
    options = state.get("options")
    if {*state, "resumed", "folds"} != {*own, "step", "resumed", "folds"} or not isinstance(options, Mapping):
        raise UsageError(_WRONG_KEYS)
    if {*options, *_OPTIONAL} != {*own["options"], *_OPTIONAL}:
        raise UsageError(_WRONG_KEYS)
    ours, sharing = dict.fromkeys(_OPTIONAL) | own["options"], ("batch_size", "world_size")
    if "fill" not in options:  # a state without it resumes with any `fill`
        del ours["fill"]
    changed = [name for name, value in ours.items() if options.get(name) != value]
    global_batch = math.prod(integer(f"the state's {name}", options[name], 1) for name in sharing)
    if global_batch == ours["batch_size"] * ours["world_size"]:
        changed = [name for name in changed if name not in sharing]
    is_same_data = (state["version"], state["shards"]) == (own["version"], own["shards"])
    if "selection" in changed and is_same_data and "folds" in own and state.get("folds") != own["folds"]:
        raise UsageError(
            "cannot resume: the state was saved on other rows than this fold has. It is from another fold, or from a "
            "Shardsmith release that draws folds differently. Use the fold and the release that saved it, or start "
            "training again."
        )
    if changed:
        then, now = (", ".join(f"{name}={each.get(name)!r}" for name in changed) for each in (options, ours))
        hint = f" To change world_size, keep batch_size * world_size at {global_batch:,}."
        raise UsageError(
            f"cannot resume: the state was saved with {then}, but this loader has {now}. "
            f"Use the same options, or start training again.{hint if 'world_size' in changed else ''}"
        )
    if state["version"] != own["version"]:
        raise UsageError(
            f"cannot resume: the state was saved on version {state['version']!r} of the dataset, but this loader "
            f"reads version {own['version']}. Open it with version={state['version']!r}, or start training again."
        )
    if state["shards"] != own["shards"]:
        raise UsageError(
            "cannot resume: the state was saved on other shards. Either this is another dataset, or it was deleted and "
            "converted again. Open the original dataset, or start training again."
        )
    return integer("the state's step", state["step"], 0)
