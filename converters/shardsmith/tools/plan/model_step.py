"""The memory of a model's training step on the planned batches, and on batches of another sequence length."""

import bisect
import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shardsmith.options.errors import UsageError
from shardsmith.reader import Buckets, Dataset, Window, Windows, nesting
from shardsmith.reader.adapters.mapped_arrays import MappedArray
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.bound_views import default_view
from shardsmith.tools.plan import memory
from shardsmith.tools.plan.memory import MemoryVerdict, ModelSize, ReaderMemory
from shardsmith.tools.plan.request import PlanRequest, view_source

if TYPE_CHECKING:
    from shardsmith.tools.plan.keras_model import PlannedModel


def adapted(request: PlanRequest, data: Dataset, model: "PlannedModel") -> PlanRequest:
    """Returns the request with the lengths that the model fixes, and with `as_dict` as the model needs it."""
    if request.map:
        return request
    spec, views = request.spec(data._manifest, training=True), dict(request.views)
    for feature in spec.input_features:
        if feature.is_sequence and (length := model.fixed_length(feature.name)):
            views.setdefault(feature.name, f"Window({length})")
    is_bare = not request.as_dict or model.takes_bare_array(_arrays(spec, 1))
    return replace(request, views=views, as_dict=not is_bare)


class ModelStep:
    """One training step of a model on the largest batch that a request can give.

    Attributes:
        size: The memory that the step takes.
        sequences: The features that have the longest sequences or clips. Another length applies to all of them.
        length: Their planned length, or 0 if there are none.
    """

    def __init__(self, model: "PlannedModel", request: PlanRequest, data: Dataset, batch_size: int) -> None:
        self._model, self._request, self._manifest, self._batch_size = model, request, data._manifest, batch_size
        self._spec = spec = request.spec(data._manifest, training=True)
        lengths = {
            feature: spec.bound[feature.name].fields[0].shape[0]
            for feature in spec.input_features
            if feature.is_sequence or feature.takes_view("Clip")
        }
        self.length = max(lengths.values(), default=0)
        self.sequences = [feature for feature, length in lengths.items() if length == self.length]
        self.size = self._size(self._resized(self.length))

    def check_budget(self, budget: int, reading: ReaderMemory, max_batch_size: int) -> MemoryVerdict:
        verdict = memory.check_budget(
            budget, lambda size: reading.bytes(size) + self.size.bytes(size), self._batch_size, max_batch_size
        )
        return replace(verdict, largest_length=self._largest_length(budget, reading))

    def _largest_length(self, budget: int, reading: ReaderMemory) -> int | None:
        """Returns the greatest length that fits and that the model takes, or 0. Without sequences, it is None."""
        if not self.sequences:
            return None

        def fits(length: int) -> bool | None:
            """Returns None for a length that the reader or the model refuses."""
            with contextlib.suppress(UsageError):
                request = self._resized(length)
                (spec := request.spec(self._manifest, training=True)).check(self._batch_size)
                more = sum(field.bytes for field in spec.fields) - sum(field.bytes for field in self._spec.fields)
                return self._size(request).bytes(self._batch_size) + reading.bytes(self._batch_size, more) <= budget
            return None

        if not fits(length := self.length):
            # A length that is refused here is too short, as for a convolution.
            found = bisect.bisect_left(range(1, length), True, key=lambda shorter: fits(shorter) is False)
            return found if found and fits(found) else 0
        while fits(2 * length):
            length *= 2
        return length + bisect.bisect_left(range(length + 1, 2 * length), True, key=lambda longer: not fits(longer))

    def _resized(self, length: int) -> PlanRequest:
        views = {}
        for feature in self.sequences:
            view: Any = self._spec.views.get(feature.name) or default_view(feature)
            if isinstance(view, Buckets | Windows):
                view = Window(length, pad_value=view.pad_value, mask=view.mask)
            views[feature.name] = view_source(replace(view, length=length))
        return replace(self._request, views=self._request.views | views)

    def _size(self, request: PlanRequest) -> ModelSize:
        if request.map:  # only running the function shows what it returns
            batch = next(request.loader(self._manifest.version, shuffle=False).epoch(0))
            inputs = nesting.converted(batch[0] if isinstance(batch, tuple) else batch, lambda _, a: MappedArray.of(a))
        else:
            arrays = _arrays(request.spec(self._manifest, training=True), self._batch_size)
            inputs = arrays if request.as_dict else arrays.popitem()[1]
        entries = [field.entries for field in self._spec.inputs if field.entries is not None]
        return self._model.size(inputs, self._batch_size, sum(entries) / max(len(entries), 1))


def _arrays(spec: BatchSpec, batch_size: int) -> dict[str, MappedArray]:
    shapes = {field.name: (batch_size, *field.shape) for field in spec.inputs}
    return {
        field.name: MappedArray(field.dtype, field.entries is not None, shapes[field.name], shapes[field.name])
        for field in spec.inputs
    }
