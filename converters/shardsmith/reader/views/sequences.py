"""Views of token sequences and of tensors with a variable first axis. They read only the part that they use."""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays, pool, spans
from shardsmith.kernels.jit import Bytes, Ints, OutInt32s, OutInt32Table, inline, kernel
from shardsmith.kernels.machine import load8, load16, move
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.rows import SEGMENT_BYTES
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import integer, one_of
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.lists import BoundList, place
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

Keep = Literal["head", "centre", "center", "tail", "random"]
Pad = Literal["right", "left", "random"]


class _DefaultPadding(int):
    """The default of `pad_value`. It stands for the padding token of a tokenizer, the loader's `fill`, or 0."""


_DEFAULT_PADDING = _DefaultPadding(0)


class _SequenceView(View):
    """A view that pads sequences."""

    pad_value: float

    @property
    def _takes_fill(self) -> bool:
        return isinstance(self.pad_value, _DefaultPadding)

    @property
    def _filler(self) -> float:
        return self.pad_value

    def _with_fill(self, value: float) -> View:
        return replace(self, pad_value=value)  # type: ignore[type-var]


@dataclass(frozen=True)
class Window(_SequenceView):
    """Crops or pads each sequence to one length, as int32 `[B, length]`.

    A list of ids or numbers keeps its dtype. So does a tensor, which is cut along its first axis and gives
    `[B, length, ...]`.

    Args:
        length: The length of every sequence in a batch.
        keep: Which part of a longer sequence to keep: "head", "centre", "tail" or "random". The default is "random"
            for tokens and smali, "tail" for lags and for a tokenizer that truncates on the left, and otherwise "head".
        pad: The side on which a shorter sequence is padded: "right", "left" or "random".
        pad_value: The value to pad with. The default is the padding token of the dataset's tokenizer, or else the
            loader's `fill`, or else 0. The loader refuses that 0 if it is also a real value and there is no mask.
        mask: Whether to add `NAME_mask`, which is True where a token or a step is real.

    Outside training, "random" keeps the centre and pads on the right. A cropped sequence keeps the special tokens that
    a tokenizer puts around each text, such as [CLS] and [SEP].
    """

    length: int
    keep: Keep | None = None
    pad: Pad = "right"
    pad_value: float = _DEFAULT_PADDING
    mask: bool = False

    def __post_init__(self) -> None:
        integer("length", self.length, 1)
        _check_options(self)

    def _bind(self, context: ViewContext) -> BoundView:
        feature = context.require("Window", "token sequences, tensors and lists of ids or numbers")
        if feature.is_sequence:
            return _BoundWindow(self, context, (int(self.length),))
        steps, step_shape = ArraySpec(context.name, feature.element.dtype, (int(self.length),)), feature.fixed_shape[1:]
        field = replace(steps, shape=(*steps.shape, *step_shape), step_axes=len(step_shape))
        value = feature.padding if self._takes_fill else _pad_value(self.pad_value, feature.element)
        filler = np.array(value, field.dtype) if value else None
        return BoundList(feature, field, filler, steps.mask() if self.mask else None, *_placement(self, context))


@dataclass(frozen=True)
class Buckets(_SequenceView):
    """Pads each batch to the shortest of `lengths` that holds it, and crops sequences that are longer than all.

    When shuffling, sequences of similar length are put into the same batch. By default there are up to four lengths,
    the last of which is that of the longest sequence. The other options are those of `Window`.
    """

    lengths: Sequence[int] | None = None
    _: KW_ONLY
    keep: Keep | None = None
    pad: Pad = "right"
    pad_value: float = _DEFAULT_PADDING
    mask: bool = False

    def __post_init__(self) -> None:
        if self.lengths is not None:
            if not hasattr(self.lengths, "__len__") or not len(self.lengths):
                raise UsageError(f"lengths must be a list such as [256, 1024, 4096], got {self.lengths!r}.")
            object.__setattr__(self, "lengths", tuple(sorted({integer("a length", n, 1) for n in self.lengths})))
        _check_options(self)

    def _bind(self, context: ViewContext) -> BoundView:
        longest = max(context.overall.max_length or 0, 1)
        shorter = (-(-longest // 4**power) for power in (3, 2, 1))
        lengths = self.lengths or [*(n for n in shorter if n >= max(context.overall.min_length or 0, 8)), longest]
        bound = _BoundWindow(self, context, tuple(lengths), can_grow=not self.lengths and context.overall.length_varies)
        if (context.statistics.max_length or 0) > lengths[-1] and self.keep is None:
            context.warnings.append(
                f"Sequences of {wording.quote(context.name)} are up to {context.statistics.max_length:,} long, and are "
                f"cropped to the last bucket, {lengths[-1]:,}. Choose the part with keep=."
            )
        return bound


@dataclass(frozen=True)
class Windows(_SequenceView):
    """Makes a sample of every window of a sequence, as int32 `[B, length]`. Together they cover all of it.

    A window starts every `stride` tokens, until one reaches the end. That last one is padded on the right. Each
    window has the special tokens that a tokenizer puts around a text, and the stride is shortened to make room.

    Args:
        length: The length of each window.
        stride: The distance between the starts of two windows. It is at most `length`, which is the default.
        pad_value: The value with which the last window is padded, as in `Window`.
        mask: Whether to add `NAME_mask`, which is True where a token or a step is real.
    """

    length: int
    stride: int | None = None
    _: KW_ONLY
    pad_value: float = _DEFAULT_PADDING
    mask: bool = False

    def __post_init__(self) -> None:
        integer("length", self.length, 1)
        if self.stride is not None:
            integer(f"stride, for windows of {self.length} that leave no gap,", self.stride, 1, self.length)
        _check_pad_value(self.pad_value)

    def _bind(self, context: ViewContext) -> BoundView:
        _require_sequence(context, "Windows")
        return _BoundWindows(self, context)


def _check_options(view: Window | Buckets) -> None:
    one_of("keep", view.keep, None, "head", "centre", "center", "tail", "random")
    one_of("pad", view.pad, "right", "left", "random")
    _check_pad_value(view.pad_value)


def _check_pad_value(value: object) -> None:
    if not isinstance(value, numbers.Real | np.bool_):
        raise UsageError(f"pad_value must be a number, got {value!r}.")


def _placement(view: Window | Buckets, context: ViewContext) -> tuple[str, str]:
    """Returns the view's `keep` and `pad` as they apply in this context."""
    keep = view.keep or context.feature.default_keep
    if context.training:
        return keep, view.pad
    return "centre" if keep == "random" else keep, "right" if view.pad == "random" else view.pad


def _require_sequence(context: ViewContext, view: str) -> Feature:
    return context.require(view, "token sequences and tensors with a variable first axis")


def _pad_value(value: float, feature: Feature) -> float:
    if feature.dtype.kind == "f":
        if not feature.holds(value):
            raise UsageError(f"pad_value={value!r} does not fit {wording.quote(feature.name)}: {feature.describe()}.")
        return value
    low, high = (0, 1) if feature.dtype.kind == "b" else (np.iinfo(feature.dtype).min, np.iinfo(feature.dtype).max)
    return integer(f"pad_value, for {wording.quote(feature.name)},", value, low, high)


class _BoundWindow(BoundView):
    """Crops or pads the sequences of a batch to the shortest of `lengths` that holds them all."""

    def __init__(
        self, view: Window | Buckets, context: ViewContext, lengths: tuple[int, ...], *, can_grow: bool = False
    ) -> None:
        feature = self._feature = _require_sequence(context, "Window" if isinstance(view, Window) else "Buckets")
        self._name, self._width, self._lengths = context.name, feature.step_bytes, lengths
        self._pad_value = feature.padding if view._takes_fill else _pad_value(view.pad_value, feature)
        self._opening, self._closing = feature.special_tokens
        self._is_widened = feature.item_dtype != feature.dtype  # ids are stored as narrow as they can be
        if lengths[-1] <= (special := len(self._opening) + len(self._closing)):
            raise OptionError(
                "views",
                f"a length of {lengths[-1]} leaves no room for the text of {wording.quote(context.name)}, whose "
                f"tokenizer adds {wording.count(special, 'special token')}. Use a longer one.",
            )
        self._room = lengths[-1] - special
        self._keep, self._pad = _placement(view, context)
        self.buckets = lengths if len(lengths) > 1 else ()
        steps = ArraySpec(context.name, feature.dtype, (lengths[-1],), varies=len(lengths) > 1, can_grow=can_grow)
        field = replace(steps, shape=(*steps.shape, *feature.fixed_shape), step_axes=len(feature.fixed_shape))
        self.fields = [field, steps.mask()] if view.mask else [field]

    def pads(self, lengths: range) -> bool:
        return super().pads(lengths) and not (len(lengths) == 1 and lengths.start in self._lengths)

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        short, blocks = columns[0].items, samples.store
        assert isinstance(short, Spans)
        sizes = short.sizes.astype(np.int64)
        segments = blocks.segments[self._name]
        long = np.flatnonzero(~columns[0].present)
        owners = samples.blocks[long] if len(long) else long  # finding the block of every sample is slow
        first, last = segments.bounds[owners], segments.bounds[owners + 1]
        is_some = last > first
        long, first, last = long[is_some], first[is_some], last[is_some]
        sizes[long] = (last - first - 1) * SEGMENT_BYTES + segments.sizes[last - 1]

        have = sizes // self._width
        length = next((n for n in self._lengths if n >= have.max()), self._lengths[-1])
        is_random = "random" in (self._keep, self._pad)
        draws = samples.draws(self._name, 2) if is_random else np.zeros((2, 1), np.int64)
        skipped = self._skipped(np.maximum(have - length, 0), draws[0], samples)
        counts, starts = np.clip(have - skipped, 0, length), skipped * self._width
        offsets = place(self._pad, length - counts, draws[1])

        out = pool.empty((len(samples), length, *self._feature.fixed_shape), self._feature.dtype)
        rows, held = np.arange(len(samples)), counts * (short.sizes > 0)  # a long sequence has no ids in its stub
        self._copy(short.data, short.starts + starts, held, offsets, rows, out)
        if len(long):
            first, skip = first + starts[long] // SEGMENT_BYTES, starts[long] % SEGMENT_BYTES
            spanned = -(-(skip + counts[long] * self._width) // SEGMENT_BYTES)
            before = np.cumsum(spanned) - spanned
            data, bounds = blocks.read_segments(self._name, arrays.joined_ranges(first, spanned))
            self._copy(data, bounds[before] + skip, counts[long], offsets[long], long, out)
        if self._room < self._lengths[-1]:
            cropped = np.flatnonzero(have > length)  # these start at the first place, or are padded on the right
            out[cropped, : len(self._opening)] = self._opening
            out[cropped[:, None], counts[cropped, None] + np.arange(-len(self._closing), 0)] = self._closing
        if len(self.fields) == 1:
            return [out]
        places = np.arange(length)
        return [out, (places >= offsets[:, None]) & (places < (offsets + counts)[:, None])]

    def _copy(self, data: Bytes, starts: Ints, counts: Ints, offsets: Ints, rows: Ints, out: NDArray[Any]) -> None:
        """Fills each of `rows` with `counts` steps from `starts`, put at `offsets` between padding."""
        if self._is_widened:
            _widen(data, starts, counts, offsets, rows, self._width, int(self._pad_value), out)
            return
        out[rows[counts < out.shape[1]]] = self._pad_value
        sizes = np.clip(counts * self._width, 0, np.maximum(len(data) - starts, 0))
        found = Spans(data, (starts * (sizes > 0)).astype(np.int32), sizes.astype(np.int32))
        spans.scatter(found, out.reshape(-1).view(np.uint8), (rows * out.shape[1] + offsets) * self._width)

    def _skipped(self, room: NDArray[np.int64], draws: NDArray[np.int64], samples: ViewSamples) -> NDArray[np.int64]:
        """Returns how many tokens come before each window, given how many do not fit in it."""
        return place(self._keep, room, draws)


class _BoundWindows(_BoundWindow):
    """Gives sample number i of a record the window that starts at i times the stride."""

    is_even = False

    def __init__(self, view: Windows, context: ViewContext) -> None:
        super().__init__(Window(view.length, "head", "right", view.pad_value, view.mask), context, (int(view.length),))
        self._stride = min(int(view.stride or view.length), self._room)
        self.repeats = int(self.counts(np.array([context.overall.max_length or 0]))[0])

    def counts(self, lengths: NDArray[np.int32]) -> NDArray[np.int64]:
        missing: NDArray[np.int64] = np.minimum(self._lengths[0] - lengths.astype(np.int64), 0)
        return 1 - missing // self._stride

    def pads(self, lengths: range) -> bool:
        return super().pads(lengths) or any(max(n - self._lengths[0], 0) % self._stride for n in lengths[-2:])

    def _skipped(self, room: NDArray[np.int64], draws: NDArray[np.int64], samples: ViewSamples) -> NDArray[np.int64]:
        return samples.places % self.repeats * self._stride


@kernel
def _widen(
    data: Bytes, starts: Ints, counts: Ints, offsets: Ints, rows: Ints, width: int, pad: int, out: OutInt32Table
) -> None:
    """Fills each of `rows` with `counts` ids from `starts`, put at `offsets` between padding."""
    for i in range(len(rows)):
        row, at = out[rows[i]], starts[i]
        count = max(min(counts[i], (len(data) - at) // width), 0)
        ids, rest = row[offsets[i] :], row[offsets[i] + count :]
        for k in range(offsets[i]):
            row[k] = pad
        copy_ids(data, at, count, width, ids)
        for k in range(len(rest)):
            rest[k] = pad


@inline
def copy_ids(data: Bytes, at: int, count: int, width: int, ids: OutInt32s) -> None:
    """Widens `count` stored ids of `width` bytes to int32."""
    if width == 1:
        for k in range(count):
            ids[k] = load8(data, at + k)
    elif width == 2:
        for k in range(count):
            ids[k] = load16(data, at + 2 * k)
    else:
        move(ids, 0, data, at, 4 * count)
