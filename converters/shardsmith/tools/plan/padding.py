"""How much of a batch is padding, and which lengths would waste less. It reads only the index."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.reader import Clip
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.order import EpochOrder
from shardsmith.reader.sampler import Sampler
from shardsmith.reader.views.base import ArraySpec, BoundView
from shardsmith.reader.views.pack import BoundPack
from shardsmith.reader.views.saved import SavedView
from shardsmith.store.blocks import Ints
from shardsmith.tools.block_sample import BlockSample
from shardsmith.tools.plan.request import PlanRequest

_MAX_SAMPLES = 1 << 20
_LIST_BYTES = 64 << 20  # of records that are read for the lengths of a list
_BUCKETS = 4  # XLA compiles the model once for each


@dataclass(frozen=True)
class ViewFit:
    """What one view makes of a feature."""

    view: str
    length: float  # of a sample in a batch, on average
    waste: float  # the share of a batch that is padding, or repeated frames
    cropped: float  # the share of the samples that lose something
    lost: float  # the share of the items that are left out


@dataclass(frozen=True)
class PaddingSummary:
    lengths: dict[str, int]
    planned: ViewFit | None  # None for a SparseTensor
    suggested: list[ViewFit]
    samples: int  # behind the figures


def recommend(found: PaddingSummary) -> ViewFit | None:
    """Returns the suggested view to use, or None if none is clearly better than the planned one.

    A view that loses nothing is preferred. If batches would still be mostly padding, it is worth cropping a few
    outliers or, if nothing else helps, as little as possible.
    """
    if not (planned := found.planned):
        return None
    whole = [fit for fit in found.suggested if fit.lost <= planned.lost and fit.length < 0.95 * planned.length]
    best = min(whole, key=lambda fit: fit.length, default=None)
    if (best or planned).waste <= 0.5:
        return best
    limit = 0.75 * (best or planned).length
    cropping = [fit for fit in found.suggested if fit.length < limit and (fit.cropped <= 0.02 or not best)]
    return min(cropping, key=lambda fit: (fit.lost, fit.length), default=best)


def percentiles(lengths: NDArray[np.integer]) -> dict[str, int]:
    some = lengths if len(lengths) <= _MAX_SAMPLES else np.random.default_rng(0).choice(lengths, _MAX_SAMPLES)
    middle = np.percentile(some, [50, 90, 99], method="higher").tolist()
    marks = map(int, [lengths.min(), *middle, lengths.max()])
    return dict(zip(("min", "p50", "p90", "p99", "max"), marks, strict=True))


def rounded(length: int) -> int:
    """Rounds up by at most an eighth, to a multiple of a power of two."""
    step = 1 << max(length.bit_length() - 4, 0)
    return max(-(-length // step) * step, 1)


class PaddingEstimator:
    """Simulates the start of the first epoch with the reader's own order, on lengths in place of records."""

    def __init__(self, request: PlanRequest, sample: BlockSample, order: EpochOrder) -> None:
        self._request, self._sample, self._order = request, sample, order
        self._manifest, self._blocks = sample.data._manifest, sample.blocks

    def padding(
        self, feature: Feature, field: ArraySpec, spec: BatchSpec, limit: int | None = None
    ) -> PaddingSummary | None:
        """`limit` is the greatest length that a suggested view may have."""
        view = self._request.views.get(feature.name) or self._request.views.get(feature.drawn_as)
        if feature.is_sequence:
            view = view or _bucket_view(spec.buckets.get(feature.name, field.shape[:1]))
            if spec.windows:
                return self._whole_sequences(feature, view, spec.bound[feature.name])
            return self._tokens(feature, view, field.shape[0], limit)
        if feature.takes_view("Clip"):
            kind, options = feature.default_view
            return self._frames(feature, view or str(SavedView(type=kind, options=options)), field.shape[0])
        if not feature.padded_view or (view or feature.default_view[0]).startswith("OneHot"):
            return None
        split = self._sample.split
        found = split.statistics[feature.name]
        length = field.shape[0] if field.entries is None else self._manifest.overall(feature.name).max_length or 1
        waste = 1 - (found.total_length or 0) / (split.records * length)
        fit = ViewFit(view or f"{feature.padded_view}()", length, waste, 0, 0)
        lengths = {"min": found.min_length or 0, "max": found.max_length or 0}
        if field.entries is not None:
            return PaddingSummary(lengths, None, [fit], split.records)
        if length >= lengths["max"]:
            return PaddingSummary(lengths, fit, [], split.records)
        # What a cap cuts off depends on lengths that only the records hold.
        batches = self._sample.resized(_LIST_BYTES).batches([feature])
        have = np.concatenate([feature.lengths(columns[feature.name]) for columns, _ in batches], dtype=int)
        fit = _fit(fit.view, have, np.minimum(have, length), length * len(have))
        return PaddingSummary(lengths, fit, [], len(have))

    def _frames(self, feature: Feature, view: str, length: int) -> PaddingSummary:
        clip = self._request.built_views().get(feature.name) or self._request.built_views().get(feature.drawn_as)
        have = self._blocks.lengths[feature.name].astype(np.int64) // feature.images_per_frame
        # A short video loops, and then a stride that shares a factor with its length meets only some frames.
        used = np.minimum(length, have // np.gcd(have, clip.stride if isinstance(clip, Clip) else 1))
        return PaddingSummary(percentiles(have), _fit(view, have, used, length * len(have)), [], len(have))

    def _whole_sequences(self, feature: Feature, view: str, bound: BoundView) -> PaddingSummary:
        """Under `Windows` or `Pack` a sample is not one record, so the order cannot be simulated with other views."""
        have, length = self._blocks.lengths[feature.name], bound.fields[0].shape[0]
        if bound.is_even:
            fit = _fit(view, have.astype(np.int64), np.minimum(have, length, dtype=np.int64), length * len(have))
        else:
            used = bound.places(have) if isinstance(bound, BoundPack) else have
            waste = 1 - int(used.sum()) / (length * int(self._order.records.sum()))
            fit = ViewFit(view, length, max(waste, 0), 0, 0)  # windows can overlap
        return PaddingSummary(percentiles(have), fit, [], len(have))

    def _tokens(self, feature: Feature, view: str, length: int, limit: int | None) -> PaddingSummary:
        lengths = self._blocks.lengths[feature.name]
        found, longest = percentiles(lengths), self._manifest.overall(feature.name).max_length or 1
        most = min(limit or longest, longest)
        windows = sorted({min(rounded(found[name]), most) for name in ("p50", "p90", "p99")})
        views = [f"Window({length})" for length in windows]
        for last in sorted({windows[-1], most}):
            buckets = _best_buckets(lengths, last, len(self._order.windows(0)[0].bounds) - 1)
            views.append(_bucket_view(buckets, f", keep={feature.default_keep!r}" if last < longest else ""))
        planned, samples = self._simulate(feature, view)
        fits = (self._simulate(feature, each)[0] for each in dict.fromkeys(views) if each != view)
        is_too_long = limit is not None and length > limit
        better = [fit for fit in fits if is_too_long or fit.waste < planned.waste or fit.lost < planned.lost]
        return PaddingSummary(found, planned, better, samples)

    def _simulate(self, feature: Feature, view: str) -> tuple[ViewFit, int]:
        request = replace(self._request, views=self._request.views | {feature.name: view})
        spec = request.spec(self._manifest, self._order.shuffle)
        sampler, haves, widths = Sampler(self._order, spec.repeats, spec.buckets, self._blocks.lengths), [], []
        [field] = (field for field in spec.fields if field.name == feature.name)
        buckets = np.array(spec.buckets.get(feature.name, field.shape[:1]))
        for window in self._order.windows(0):
            rows = sampler.rows_at(window, sampler.places(window)[: window.bounds[-1]])
            haves.append(self._blocks.lengths[feature.name][rows])
            longest = np.maximum.reduceat(haves[-1], window.bounds[:-1])
            widths.append(np.repeat(buckets[buckets[:-1].searchsorted(longest)], np.diff(window.bounds)))
            if sum(map(len, haves)) >= _MAX_SAMPLES:
                break
        have, width = np.concatenate(haves, dtype=np.int64), np.concatenate(widths)
        return _fit(view, have, np.minimum(have, width), int(width.sum())), len(have)


def _fit(view: str, have: Ints, used: Ints, places: int) -> ViewFit:
    total, kept, cropped = int(have.sum()), int(used.sum()), float(np.mean(used < have))
    return ViewFit(view, places / len(have), 1 - kept / places, cropped, (total - kept) / max(total, 1))


def _bucket_view(lengths: tuple[int, ...], more: str = "") -> str:
    return f"Buckets({list(lengths)}{more})" if len(lengths) > 1 else f"Window({lengths[0]})"


def _best_buckets(lengths: NDArray[np.integer], last: int, batches: int) -> tuple[int, ...]:
    """Returns the few lengths up to `last` that pad least. One more must save a twentieth to be worth compiling.

    A window has only so many `batches`, and the samples that do not fill one go with the next longer ones.
    """
    some = np.sort(np.minimum(lengths[:: len(lengths) // _MAX_SAMPLES + 1], last))
    marks = {rounded(int(n)) for n in some[np.linspace(0, len(some) - 1, 40).astype(int)]}
    limits = [n for n in sorted(marks | {0, last}) if n <= last]
    held = {n: int(some.searchsorted(n, "right")) * batches // len(some) for n in limits} | {0: 0}

    def places(buckets: tuple[int, ...]) -> int:
        return sum(high * (held[high] - held[low]) for low, high in itertools.pairwise((0, *buckets)))

    best: tuple[int, ...] = (last,)
    for count in range(1, _BUCKETS):
        more = min(((*own, last) for own in itertools.combinations(list(held)[1:-1], count)), key=places, default=best)
        best = more if places(more) < 0.95 * places(best) else best
    return best
