"""The Keras model that a plan is made for: its file, its optimizer, its inputs and the memory of a training step."""

import json
import os
import warnings
import zipfile
from collections import Counter
from typing import Any

import keras

from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader import nesting
from shardsmith.reader.adapters.mapped_arrays import MappedArray
from shardsmith.tools.plan.layer_trace import LayerTrace, array_bytes
from shardsmith.tools.plan.memory import OPTIMIZER_SLOTS, ModelSize

# Each of these options makes an optimizer keep one more array for each weight.
_MORE_SLOTS = ("momentum", "amsgrad", "centered", "use_ema", "gradient_accumulation_steps")
_UPDATE_ARRAYS = 2  # of the size of a weight, that exist while the optimizer updates it


class PlannedModel:
    """A Keras model, which is given as an object or as a `.keras` file. Without an `optimizer`, it has its own."""

    def __init__(self, model: object, optimizer: str | None) -> None:
        if isinstance(model, keras.Model):
            self._model, own = model, keras.saving.serialize_keras_object(getattr(model, "optimizer", None))
        elif isinstance(model, str | os.PathLike):
            self._model, own = _load(os.fspath(model))
        else:
            raise OptionError("model", f"expected a Keras model or a .keras file, got {wording.quote(model)}.")
        self.optimizer, self._slots = (optimizer, OPTIMIZER_SLOTS[optimizer]) if optimizer else _slots(own)
        self._declared = getattr(self._model, "inputs", [])  # a subclassed or an unbuilt model has none

    def fixed_length(self, name: str) -> int | None:
        """Returns the size of the first axis after the batch's, if the model's input for this feature fixes it."""
        found = [each for each in self._declared if each.name == name or len(self._declared) == 1]
        return found[0].shape[1] if found and len(found[0].shape) > 1 else None

    def takes_bare_array(self, inputs: dict[str, Any]) -> bool:
        """Whether the model takes the only one of these inputs as it is, rather than in a dict."""
        if len(inputs) != 1 or isinstance(self._model, keras.Sequential):
            return len(inputs) == 1
        if self._declared:
            return not isinstance(self._model.input, dict)
        try:
            self.size(inputs, 1)
        except OptionError:
            return True
        return False

    def size(self, inputs: Any, batch_size: int, entries: float = 0) -> ModelSize:
        """`inputs` has a `MappedArray` for each input of a batch. A row of a sparse one has `entries` on average."""
        model = self._model
        try:
            if not all(layer.built for layer in [model, *model.layers]) and not self._declared:
                with warnings.catch_warnings(action="ignore"):
                    model(nesting.converted(inputs, lambda _, array: _symbolic(array, (None, *array.shape[1:]))))
            symbolic = nesting.converted(inputs, lambda _, array: _symbolic(array, array.shape))
            trace = LayerTrace(model, symbolic, entries)
        except Exception as error:  # it comes from the user's layers
            raise OptionError(
                "model",
                f"it cannot take a batch of {nesting.converted(inputs, lambda _, array: str(array))}. Give the plan "
                f"the features, views and stack that the model was made for. Keras says: {_reason(error)}",
            ) from error
        trainable = [array_bytes(weight) for weight in model.trainable_weights]
        layers = {name: size for name, size in trace.kept.most_common() if size}
        totals = trace.kept + Counter({name: own * (2 + self._slots) for name, own in trace.trainable.items()})
        return ModelSize(
            batch_size=batch_size,
            weights=sum(map(array_bytes, model.weights)),
            gradients=sum(trainable),
            optimizer_state=self._slots * sum(trainable),
            activations=sum(layers.values()),
            backward=trace.working,
            update=_UPDATE_ARRAYS * max(trainable, default=0),
            layers=layers,
            largest_layer=max(totals, key=totals.__getitem__, default=None),
        )


def _symbolic(array: MappedArray, shape: tuple[int | None, ...]) -> keras.KerasTensor:
    return keras.KerasTensor(shape, array.type_name, sparse=array.is_sparse)


def _load(path: str) -> tuple[keras.Model, Any]:
    """Returns the model, and the configuration of its optimizer. Compiling it would need its losses and metrics too."""
    if not path.endswith(".keras") or not os.path.isfile(path):
        raise OptionError(
            "model", f"{wording.quote(path, 400)} is not a local .keras file. Write one with model.save('model.keras')."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            compiled = json.loads(archive.read("config.json")).get("compile_config") or {}
        with warnings.catch_warnings(action="ignore"):
            return keras.saving.load_model(os.path.abspath(path), compile=False, safe_mode=True), compiled.get(
                "optimizer"
            )
    except Exception as error:  # Keras has no error type of its own
        raise OptionError(
            "model",
            f"Keras cannot load {wording.quote(path, 400)} in safe mode. If it has custom layers or lambdas, load it "
            f"yourself and call shardsmith.plan(model=model). Keras says: {_reason(error)}",
        ) from error


def _slots(optimizer: Any) -> tuple[str, int]:
    """Returns the name of a serialized optimizer and its number of arrays for a weight. Adam stands in for others."""
    config = optimizer["config"] if isinstance(optimizer, dict) else {}
    if inner := config.get("inner_optimizer"):  # loss scaling, in mixed precision
        return _slots(inner)
    if not config or (name := optimizer["class_name"].lower()) not in OPTIMIZER_SLOTS:
        return "adam", OPTIMIZER_SLOTS["adam"]
    return name, OPTIMIZER_SLOTS[name] + sum(bool(config.get(option)) for option in _MORE_SLOTS)


def _reason(error: BaseException) -> str:
    """Keras wraps an error in one more for each layer around it, and the innermost says what is wrong."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return wording.printable(wording.shorten(" ".join(str(error).split()), 300))
