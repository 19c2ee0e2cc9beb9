"""Applies `Fill` to a tensor, which `Standardize` builds on. The windows of a tensor are in `sequences.py`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.reader.samples import ViewSamples
from shardsmith.reader.views.base import ArraySpec, BoundView, ViewContext
from shardsmith.reader.views.sequences import Window
from shardsmith.records.decode import Column


class BoundTensorFill(BoundView):
    """Gives tensors their stored dtype and shape. A variable first axis is padded or cropped to `length`.

    The mask has the shape of the values, as that of a list does.
    """

    def __init__(self, context: ViewContext, length: int | None, filler: NDArray[Any] | None, mask: bool) -> None:
        feature = self._feature = context.feature
        self._filler, self._window = filler, None
        field = ArraySpec(context.name, feature.dtype, feature.fixed_shape)
        if feature.is_sequence:
            can_grow = length is None and context.overall.length_varies
            length = max(context.overall.max_length or 0, 1) if length is None else length
            window = Window(length, "head", pad_value=0 if filler is None else filler.item(), mask=mask)
            self._window = window._bind(context)
            field = replace(self._window.fields[0], can_grow=can_grow)
        elif length is not None:
            name = wording.quote(context.name)
            raise UsageError(f"views: length= is for lists and variable tensors, but {name} is {feature.describe()}.")
        self.fields = [field, field.mask()] if mask else [field]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        if self._window:
            values, *masks = self._window.apply(columns, samples)
        else:
            values, present = np.asarray(self._feature.to_batch(columns[0].items)), columns[0].present
            masks = [present] * (len(self.fields) - 1)
            if self._filler is not None:
                values[~present] = self._filler
        return [values, *(real.repeat(values.size // real.size).reshape(values.shape) for real in masks)]
