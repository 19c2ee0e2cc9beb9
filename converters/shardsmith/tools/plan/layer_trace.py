"""Finds the arrays that each layer of a Keras model keeps for the backward pass. It works on shapes alone."""

import contextlib
import inspect
import math
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import keras
from keras import layers, ops

# What a layer keeps, in arrays of the size of its output. The figures are fitted to measured steps on TensorFlow.
_KEPT = {"Dropout": 1.25, "BatchNormalization": 2, "LayerNormalization": 2, "GroupNormalization": 2}
_KEPT_BY_ACTIVATION = {"gelu": 2, "mish": 2}  # besides, as they take several operations
# The gradient of any other activation needs its input, which a layer that applies it must therefore keep too.
_NEEDS_NO_INPUT = {"linear", "relu", "relu6", "sigmoid", "tanh", "softmax", "log_softmax", "elu", "selu", "exponential"}
_VIEWS = {"Reshape", "Flatten", "ExpandDims", "Squeeze", "Identity", "ConvertToTensor", "StopGradient", "Masking"}
_KEPT_FOR_A_STEP = {"LSTM": 10, "GRU": 10, "SimpleRNN": 3}  # of a recurrent layer, in arrays of the size of its state
_KEPT_SCORES = 2  # of attention, in arrays of [batch, heads, queries, keys]
_ATTENTION = (layers.MultiHeadAttention, layers.GroupQueryAttention, layers.Attention)
_CONTAINERS = (keras.Model, layers.Bidirectional, layers.TimeDistributed, layers.Pipeline)

_call, _check_input = keras.Operation.__call__, layers.Layer._assert_input_compatibility
_LOCK = threading.Lock()


class LayerTrace(keras.Operation):  # type: ignore[misc]
    """Calls a model with symbolic inputs, and notes each layer and operation that the call reaches.

    It goes into nested models and custom layers. The call is made under the backend's shape inference, so that even a
    constant, such as a causal mask, takes no memory.

    Attributes:
        kept: The bytes that stay in memory until the backward pass, by the name of the layer.
        trainable: The bytes of each layer's own trainable weights.
        working: The most bytes that one operation needs besides, for the gradients of its inputs and outputs.
    """

    def __init__(self, model: keras.Model, inputs: Any, entries: float) -> None:
        """`entries` is the mean number of entries in a row of a sparse input."""
        super().__init__(name="trace")
        self.kept, self.trainable, self.working = Counter[str](), Counter[str](), 0
        self._model, self._inputs, self._entries, self._thread = model, inputs, entries, threading.get_ident()
        self._path: list[str] = []
        self._is_whole = False  # whether the call is inside a layer that is counted as a whole
        with _LOCK, warnings.catch_warnings(action="ignore"), self._watching():
            self.compute_output_spec()

    def call(self) -> list[Any]:
        self._model(self._inputs, training=True)
        return []

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Keras has no hook that sees the operations inside a layer, so the methods that call them are replaced."""

        def watched(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
                is_ours = threading.get_ident() == self._thread and not self._is_whole
                return self._visit(operation, args, kwargs) if is_ours else method(operation, *args, **kwargs)

            return call

        def check_input(layer: layers.Layer, inputs: Any) -> None:
            if not isinstance(layer, keras.Model):  # whose `Input` may fix a length that its layers do not need
                _check_input(layer, inputs)

        with contextlib.ExitStack() as stack:
            for name in ("__call__", "symbolic_call"):
                stack.enter_context(mock.patch.object(keras.Operation, name, watched(getattr(keras.Operation, name))))
            stack.enter_context(mock.patch.object(layers.Layer, "_assert_input_compatibility", check_input))
            # A symbolic call adds to a layer's nodes, and `model.summary()` shows the shapes of the last one.
            for layer in self._model._flatten_layers():
                for nodes in (layer._inbound_nodes, layer._outbound_nodes):
                    stack.callback(nodes.__delitem__, slice(len(nodes), None))
            yield

    def _visit(self, operation: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_named = isinstance(operation, layers.Layer) and operation is not self._model
        outer, self._path = self._path, [*self._path, operation.name] if is_named else self._path
        try:
            if _has_parts(operation):
                kept = self.kept.copy()
                try:
                    return self._visit_parts(operation, args, kwargs)
                except Exception:
                    if not _is_custom(operation):
                        raise
                    # It may call the backend directly, which takes no symbolic tensors. Tracing sees its layers.
                    self.kept = kept
            return self._count(operation, args, kwargs)
        finally:
            self._path = outer

    def _visit_parts(self, layer: layers.Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._note_weights(layer, layer._trainable_variables)
        if not isinstance(layer, layers.TimeDistributed):
            return layer.call(*args, **kwargs)
        batch, steps, *rest = args[0].shape
        output = layer.layer(keras.KerasTensor((batch * steps, *rest), args[0].dtype), training=True)
        return ops.reshape(output, (batch, steps, *output.shape[1:]))

    def _count(self, operation: keras.Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = inspect.signature(operation.call).bind(*args, **kwargs).arguments
        is_symbolic = any(isinstance(value, keras.KerasTensor) for value in keras.tree.flatten(dict(arguments)))
        if _has_parts(operation):  # the base class traces `call`, even if the layer states its output's shape
            outputs = keras.Operation.compute_output_spec(operation, *args, **kwargs)
        else:
            with mock.patch.object(self, "_is_whole", True):
                outputs = (
                    operation.compute_output_spec(*args, **kwargs) if is_symbolic else _call(operation, *args, **kwargs)
                )
            self._note_weights(operation, getattr(operation, "trainable_weights", []))
        if type(operation).__name__ not in _VIEWS:
            kept, working = _operation_bytes(operation, dict(arguments), outputs, self._entries)
            self.working = max(self.working, working)
            if self.trainable:  # the layers before the first trainable one need no gradients, and keep nothing
                self.kept[self._name(operation)] += kept
        return outputs

    def _note_weights(self, operation: keras.Operation, weights: list[keras.Variable]) -> None:
        if size := sum(array_bytes(weight) for weight in weights if weight.trainable):
            self.trainable[self._name(operation)] = size

    def _name(self, operation: keras.Operation) -> str:
        return "/".join(self._path) or operation.name


def _is_custom(operation: keras.Operation) -> bool:
    return not type(operation).call.__module__.startswith("keras.")


def _has_parts(operation: keras.Operation) -> bool:
    """Whether it is a layer that is counted by the layers and operations inside it."""
    is_custom_layer = isinstance(operation, layers.Layer) and _is_custom(operation)
    return is_custom_layer or isinstance(operation, _CONTAINERS)


def _operation_bytes(
    operation: keras.Operation, arguments: dict[str, Any], outputs: Any, entries: float
) -> tuple[int, int]:
    """Returns the bytes that an operation keeps, and those that its backward pass needs for a moment."""
    kind, size, output = type(operation).__name__, _bytes(outputs), keras.tree.flatten(outputs)[0]
    first, *others = keras.tree.flatten(list(arguments.values()))
    if isinstance(operation, layers.Dense) and _is_sparse(first):  # which looks up a row of weights for each entry
        return round(size * (1 + entries)), size
    if isinstance(operation, layers.RNN):
        states = _bytes(output) * (1 if operation.return_sequences else first.shape[1])
        return states * _KEPT_FOR_A_STEP.get(kind, _KEPT_FOR_A_STEP["LSTM"]) + _bytes(first), _bytes(first) + size
    if isinstance(operation, _ATTENTION) or kind == "DotProductAttention":
        scores = _bytes(output) // output.shape[-1] * _scores_for_a_query(operation, others[0])
        has_dropout = getattr(operation, "dropout", 0) > 0
        return 4 * size + round(scores * (_KEPT_SCORES + _KEPT["Dropout"] * has_dropout)), 2 * scores
    inner = _activation_arrays(operation)
    return round(size * (_KEPT.get(kind, 1) + inner)), _bytes(arguments) + size * (2 if inner else 1)


def _activation_arrays(operation: keras.Operation) -> int:
    """Returns how many more arrays of the size of its output an operation keeps for an activation."""
    function = getattr(operation, "activation", None)
    name = getattr(function, "__name__", type(operation).__name__.lower())
    keeps_input = function is not None and name not in _NEEDS_NO_INPUT and not isinstance(operation, layers.Activation)
    return _KEPT_BY_ACTIVATION.get(name, 0) + keeps_input


def _scores_for_a_query(attention: keras.Operation, keys: Any) -> int:
    heads: int = getattr(attention, "num_heads", None) or getattr(attention, "num_query_heads", 1)
    if isinstance(attention, layers.AdditiveAttention):  # which adds whole vectors before it sums them
        heads = keys.shape[-1]
    return heads * math.prod(int(keys.shape[axis]) for axis in getattr(attention, "_attention_axes", None) or [1])


def _bytes(values: Any) -> int:
    """Returns the size of the dense arrays among the values. An axis whose size depends on the data counts as 1."""
    arrays = (each for each in keras.tree.flatten(values) if isinstance(each, keras.KerasTensor) or ops.is_tensor(each))
    return sum(array_bytes(array) for array in arrays if not _is_sparse(array))


def _is_sparse(array: Any) -> bool:
    """TensorFlow's and JAX's sparse arrays have `indices`. PyTorch's dense ones have a method of that name."""
    return bool(getattr(array, "sparse", False)) or hasattr(getattr(array, "indices", None), "shape")


def array_bytes(array: Any) -> int:
    """Returns the size of a Keras tensor or variable."""
    dtype = keras.backend.standardize_dtype(array.dtype)
    width = next((bits // 8 for bits in (64, 32, 16) if dtype.endswith(str(bits))), 1)
    return width * math.prod(size or 1 for size in array.shape)
