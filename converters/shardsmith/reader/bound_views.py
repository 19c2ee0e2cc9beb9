"""The views of some features, which turn their decoded columns into arrays for a loader or a preprocessor."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from shardsmith.features.base import MAX_UNASKED_BYTES, Feature
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.views import annotations
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.clips import Clip
from shardsmith.reader.views.fill import Fill
from shardsmith.reader.views.images import Image
from shardsmith.reader.views.numbers import OneHot
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.reader.views.sequences import Buckets
from shardsmith.reader.views.sparse import AsSparseTensor
from shardsmith.records.decode import Column

_MAX_BATCH_BYTES = 2 << 30
_DEFAULT_VIEWS: dict[str, type[View]] = {
    view.__name__: view for view in (Fill, OneHot, Buckets, Clip, Image, AsSparseTensor)
}


def default_view(feature: Feature) -> View:
    name, options = feature.default_view
    return _DEFAULT_VIEWS[name](**options)


def _bound(context: ViewContext, view: View | None) -> BoundView:
    view = view or default_view(context.feature)
    return annotations.bind(context, view) if context.feature.is_annotation else view._bind(context)


class BoundViews:
    """Binds each feature to its view, or to its default view.

    `fields` describes the arrays that the views make, and `owners` has the feature of each. `asked` has the
    features for which the user has chosen a view.
    """

    def __init__(self, contexts: Sequence[ViewContext], views: Mapping[str, View], *, asked: Container[str]) -> None:
        features = [context.feature for context in contexts]
        self.bound = {each.name: _bound(each, views.get(each.name)) for each in contexts}
        self.fields = [field for bound in self.bound.values() for field in bound.fields]
        self.owners = [feature for feature in features for _ in self.bound[feature.name].fields]
        self._unasked = {f.name for f in features if f.is_sequence and f.name not in asked}
        if len({field.name for field in self.fields}) < len(self.fields):
            clash = next(f.name for f in self.fields if sum(other.name == f.name for other in self.fields) > 1)
            raise OptionError(
                "views", f"the mask {wording.quote(clash)} has the name of a feature. Leave out one of them."
            )
        self.repeats = max((bound.repeats for bound in self.bound.values()), default=1)
        self.windows = self._windows()
        # Where several features have buckets, the longest matters most.
        bucketed = [(name, bound.buckets) for name, bound in self.bound.items() if bound.buckets]
        self.buckets = dict(sorted(bucketed, key=lambda pair: -pair[1][-1]))

    def _windows(self) -> BoundView | None:
        """Returns the view whose number of samples differs from record to record, if there is one."""
        uneven = [bound for bound in self.bound.values() if not bound.is_even]
        if uneven and sum(bound.repeats > 1 or not bound.is_even for bound in self.bound.values()) > 1:
            raise OptionError(
                "views", "Windows cannot be combined with another view that makes several samples of a record."
            )
        return uneven[0] if uneven else None

    def limit(self, field: ArraySpec) -> int:
        """Returns the most bytes that a batch of this field may take."""
        return MAX_UNASKED_BYTES if field.name in self._unasked else _MAX_BATCH_BYTES

    def apply_views(self, columns: Sequence[Sequence[Column]], samples: ViewSamples) -> list[Any]:
        """Takes the decoded columns of each feature, and returns the arrays that the views make of them."""
        return [
            each for view, own in zip(self.bound.values(), columns, strict=False) for each in view.apply(own, samples)
        ]

    def to_numpy(self, values: Sequence[Any]) -> list[Any]:
        if Spans not in map(type, values):
            return list(values)
        return [
            items.flat().to_arrow(owner.element.arrow_type).to_numpy(zero_copy_only=False).reshape(items.starts.shape)
            if isinstance(items, Spans)
            else items
            for owner, items in zip(self.owners, values, strict=True)
        ]
