"""A table's transforms and views as a Keras model. It uses only standard layers, so that it runs without Shardsmith."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import matches
from shardsmith.options.errors import UsageError
from shardsmith.prediction.capturing import null_numbers
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.transforming import FeatureTransformer
from shardsmith.prediction.viewing import RecordViewer
from shardsmith.reader import Fill, OneHot, stacks
from shardsmith.reader.adapters import input_names
from shardsmith.reader.stacks import ColumnStack
from shardsmith.reader.views.numbers import Log, NumberView, Quantiles
from shardsmith.transforms import fingerprint
from shardsmith.transforms.counting import RESERVED


class _Inexpressible(Exception):
    """Raised with the name of an option that standard layers cannot express."""


def build(snapshot: Snapshot, transformer: FeatureTransformer, viewer: RecordViewer) -> keras.Model:
    if keras.backend.backend() != "tensorflow":
        raise UsageError(
            "keras() needs the TensorFlow backend, because only that one has text tensors and SavedModels."
        )
    builder, outputs, problems = _ModelBuilder(snapshot, transformer, viewer), dict[str, Any](), []
    for feature in snapshot.features:
        try:
            outputs |= builder.outputs(feature)
        except _Inexpressible as problem:
            problems.append(str(problem))
    for stack in viewer.stacks:
        if stack.field.dtype == np.int64 and any(member.dtype == np.uint64 for member in stack.members):
            problems.append(f"unsigned integers in the int64 matrix {wording.quote(stack.name)}")
    if problems:
        raise UsageError(
            f"keras() cannot express {'; '.join(dict.fromkeys(problems))}. Leave those features out of the loader, or "
            "call the preprocessor itself."
        )
    matrices = {stack.name: _matrix(stack, outputs) for stack in viewer.stacks}
    outputs = stacks.in_place_of_members(viewer.stacks, matrices, outputs)
    return keras.Model(builder.inputs, outputs if snapshot.as_dict else outputs.popitem()[1], name="preprocessor")


def _matrix(stack: ColumnStack, outputs: dict[str, Any]) -> Any:
    """A model cannot raise an error, so an integer that the matrix would change becomes NaN."""
    columns, dtype = [], stack.field.dtype
    for member in stack.members:
        values = outputs[member.name] if member.shape else ops.expand_dims(outputs[member.name], -1)
        converted = ops.cast(values, dtype.name)
        if dtype.kind == "f" and member.dtype.kind in "iu":
            is_exact = ops.equal(ops.cast(converted, member.type_name), values)
            converted = ops.where(is_exact, converted, np.array(np.nan, dtype))
        columns.append(converted)
    return ops.concatenate(columns, -1)


class _ModelBuilder:
    """Makes the outputs of one feature at a time, and an input for each column that they use."""

    def __init__(self, snapshot: Snapshot, transformer: FeatureTransformer, viewer: RecordViewer) -> None:
        self.inputs: dict[str, Any] = {}
        self._snapshot, self._transformer, self._viewer, self._steps = snapshot, transformer, viewer, transformer.steps
        self._parts = {feature.name: feature for feature in transformer.parts}
        self._names = input_names.for_dict(self._parts)
        self._nulls: list[str] = [text for text in snapshot.source.get("null", ()) if text]

    def outputs(self, feature: Feature) -> dict[str, Any]:
        values, present = self._stored(feature)
        view, name = self._viewer.views[feature.name], feature.name
        field = next(field for field in self._viewer.spec.fields if field.name == name)
        if isinstance(view, OneHot) and feature.is_scalar:
            hot = ops.one_hot(ops.cast(values, "int64"), field.shape[0], dtype="float32")
            return {name: ops.where(ops.expand_dims(present, -1), hot, ops.zeros_like(hot))}
        if not isinstance(view, Fill | NumberView) or (feature.is_list and field.shape != tuple(values.shape[1:])):
            raise _Inexpressible(f"the view {view!r} of {wording.quote(name)}")
        if isinstance(view, Quantiles):
            # Discretization would round the boundaries and the values to float32.
            reached = ops.greater_equal(ops.expand_dims(ops.cast(values, "float64"), -1), np.array(view.boundaries))
            values = ops.where(present, ops.sum(ops.cast(reached, "int64"), -1), np.array(view.missing, np.int64))
        elif isinstance(view, NumberView):
            scaled = self._scaled(name, view, ops.cast(values, "float64"))
            present = ops.logical_and(present, ops.isfinite(scaled))
            values = ops.cast(ops.where(present, scaled, ops.zeros_like(scaled)), "float32")
        elif field.dtype.hasobject:
            if view.value or self._nulls:
                option = f"the view {view!r}" if view.value else "the option null"
                raise _Inexpressible(f"{option} for the text {wording.quote(name)}")
            values = layers.Identity()(values)
        elif name in self._snapshot.unfilled and values.dtype == field.type_name:
            values = layers.Identity()(values)  # so that NaN gives NaN, and does not pass for 0
        else:
            values = ops.where(present, ops.cast(values, field.type_name), np.array(view.value or 0, field.dtype))
        return {name: values} | ({f"{name}_mask": present} if view.mask else {})

    def _scaled(self, name: str, view: NumberView, values: Any) -> Any:
        if isinstance(view, Log):
            return ops.multiply(ops.sign(values), ops.log1p(ops.abs(values)))
        mean, std = self._snapshot.scaling[name]
        return ops.divide(ops.subtract(values, np.array(mean)), np.array(std or 1.0))

    def _stored(self, feature: Feature) -> tuple[Any, Any]:
        """Returns the stored values, and where they are present."""
        name = feature.name
        if name in self._steps.tokenized:
            raise _Inexpressible(f"the option tokenizer of {wording.quote(name)}")
        if name in self._steps.crosses:
            ids = self._cross(name)
        elif size := self._steps.hashed.get(name):
            ids = layers.Hashing(size)(self._input(name))
            if name in self._steps.keeps_missing or name in self._steps.lagged:
                return ids, self._has_text(name)
            if self._nulls:
                empty = fingerprint.buckets(arrays.from_strings([""]), size)[0]
                ids = ops.where(self._has_text(name), ids, np.array(empty))
        elif name in self._steps.counted:
            words = arrays.to_strings(self._transformer.lexicons[name].words())[len(RESERVED) :]
            return self._look_up(name, words), self._has_text(name)
        else:
            values = self._input(name)
            return values, self._has_text(name) if feature.element.is_string else self._has_number(name, values)
        return ids, ops.greater_equal(ids, 0)

    def _look_up(self, name: str, words: list[Any]) -> Any:
        """Gives the empty text 0, an unknown text 1, and the words the ids from 2."""
        if not words:
            return ops.cast(self._has_text(name), "int64")
        return layers.StringLookup(vocabulary=words, mask_token=RESERVED[0], oov_token=RESERVED[1])(self._input(name))

    def _has_text(self, name: str) -> Any:
        lookup = layers.StringLookup(vocabulary=["", *self._nulls], oov_token="\x00unknown")
        return ops.equal(lookup(self._input(name)), 0)

    def _has_number(self, name: str, values: Any) -> Any:
        """A conversion compares `null` with the text of a cell, so it may have kept "-1.0" and dropped "-1"."""
        present = ops.equal(values, values)  # NaN is not equal to itself
        element, real = self._parts[name].element, self._snapshot.real_nulls.get(name, ())
        if real and self._snapshot.statistics[name].missing:
            raise _Inexpressible(f"the option null for {wording.quote(name)}, where {real[0]} is also a real value")
        if values.dtype == "bool":
            return present
        for text, number in null_numbers(self._nulls).items():
            if text not in real and (element.holds(number) or values.dtype == "float64" != element.dtype.name):
                present = ops.logical_and(present, ops.not_equal(values, np.array(number, values.dtype)))
        return present

    def _cross(self, name: str) -> Any:
        parts, size = self._steps.crosses[name]
        columns = [self._input(part) for part in parts]
        if len(parts) > 2:
            raise _Inexpressible(f"the cross {wording.quote(name)}, since HashedCrossing takes only two columns")
        if self._nulls:
            raise _Inexpressible(f"the option null in the cross {wording.quote(name)}")
        if any(column.dtype not in ("string", "int64") for column in columns):
            raise _Inexpressible(f"the cross {wording.quote(name)}, which has integers that are missing or not int64")
        return layers.HashedCrossing(size)(tuple(columns))

    def _input(self, name: str) -> Any:
        if name not in self.inputs:
            part, seen = self._parts[name], self._snapshot.statistics[name]
            if part.element.is_time:
                raise _Inexpressible(f"the parsing of the timestamp {wording.quote(name)}")
            dtype = "string" if part.element.is_string else part.element.dtype.name
            if seen.missing and part.element.dtype.kind in "iub":  # only a float can say that it is missing
                if max(abs(seen.min or 0), abs(seen.max or 0)) > 1 << 53:
                    raise _Inexpressible(f"missing values among the large integers of {wording.quote(name)}")
                dtype = "float64"
            self.inputs[name] = keras.Input(self._shape(part), dtype=dtype, name=self._names[name])
        return self.inputs[name]

    def _shape(self, part: Feature) -> tuple[int, ...]:
        if not part.is_list:
            return ()
        seen, source = self._snapshot.statistics[part.name], self._snapshot.source
        if not part.is_lags and any(matches(part.name, pattern) for pattern in source.get("multi", ())):
            raise _Inexpressible(f"the option multi of {wording.quote(part.name)}")
        if seen.missing or seen.min_length != seen.max_length:
            raise _Inexpressible(f"the lists of different lengths in {wording.quote(part.name)}")
        return (seen.max_length or 0,)
