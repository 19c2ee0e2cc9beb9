"""The view that lays sequences end to end and cuts them into samples, as language models are trained."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.tokens import TokensFeature
from shardsmith.kernels import pool
from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutInt32Table, kernel
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.arguments import integer
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.reader.views.sequences import copy_ids
from shardsmith.records.decode import Column

_MAX_ID = (1 << 31) - 1
_MAX_LENGTH = 1 << 27


@dataclass(frozen=True)
class Pack(View):
    """Lays token sequences end to end, each followed by a separator, and cuts them into samples of one length.

    It gives three int32 arrays of the shape `[B, length]`. `NAME` has the tokens. `NAME_segments` numbers the
    sequences within a sample from 1, and is 0 for padding. `NAME_positions` counts from 0 within each segment.

    Each token appears once in an epoch, and only the last sample is padded. A sample holds several records, so the
    loader delivers no label and no other feature with it.

    Args:
        length: The number of tokens in a sample.
        separator: The id to put after each sequence, or False for none. The default is the tokenizer's end-of-text
            id. There is none by default without a tokenizer, or if the tokenizer ends each text itself, as with [SEP].
        pad_value: The id to pad with. The default is the tokenizer's padding token, or else the loader's `fill`, or 0.
    """

    length: int
    _: KW_ONLY
    separator: int | Literal[False] | None = None
    pad_value: int | None = None

    def __post_init__(self) -> None:
        integer("length", self.length, 1, _MAX_LENGTH)
        if self.separator is not None and self.separator is not False:
            integer("separator", self.separator, 0, _MAX_ID)
        if self.pad_value is not None:
            integer("pad_value", self.pad_value, -_MAX_ID - 1, _MAX_ID)

    @property
    def _takes_fill(self) -> bool:
        return self.pad_value is None

    @property
    def _filler(self) -> int | None:
        return self.pad_value

    def _with_fill(self, value: float) -> View:
        return Pack(self.length, separator=self.separator, pad_value=int(value))

    def _bind(self, context: ViewContext) -> BoundView:
        feature = cast(TokensFeature, context.require("Pack", "token sequences"))
        padding = feature.padding if self.pad_value is None else int(self.pad_value)
        return BoundPack(feature, int(self.length), self._separator(feature), padding)

    def _separator(self, feature: TokensFeature) -> int | None:
        if self.separator is not None:
            return None if self.separator is False else int(self.separator)
        if not feature.tokenizer or feature.tokenizer.closing:
            return None
        if feature.tokenizer.end_id is None:
            raise OptionError(
                "views",
                f"the tokenizer of {wording.quote(feature.name)} has no known end-of-text token. Give Pack the id to "
                "put after each text, as in separator=0, or use separator=False.",
            )
        return feature.tokenizer.end_id


def packed_feature(views: Mapping[str, View], names: Sequence[str] | None) -> str | None:
    """Returns the feature that has the view `Pack`, if it is among the delivered `names`. None stands for all."""
    packed = (name for name, view in views.items() if isinstance(view, Pack))
    return next((name for name in packed if names is None or name in names), None)


class BoundPack(BoundView):
    """Fills each sample from runs of tokens. A run is the part of one sequence that lies in one sample.

    A loader decides the runs, and passes them as a list for each sample. A preprocessor passes whole sequences. Each
    of those starts a new sample, so that predictions belong to one input.
    """

    is_even = False

    def __init__(self, feature: TokensFeature, length: int, separator: int | None, padding: int) -> None:
        self.feature, self.length, self.separator, self._padding = feature, length, separator, padding
        self.repeats = _MAX_ID // length + 1  # which is enough for any sequence
        names = feature.name, f"{feature.name}_segments", f"{feature.name}_positions"
        self.fields = [ArraySpec(name, feature.dtype, (length,)) for name in names]

    def places(self, lengths: NDArray[np.int32]) -> NDArray[np.int64]:
        """Returns the places that sequences of these lengths take, with their separators."""
        return lengths.astype(np.int64) + (self.separator is not None)

    def counts(self, lengths: NDArray[np.int32]) -> NDArray[np.int64]:
        return np.maximum(-(-self.places(lengths) // self.length), 1)

    def pads(self, lengths: range) -> bool:
        return True

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        runs, bounds, width = columns[0].items, columns[0].bounds, self.feature.width
        assert isinstance(runs, Spans)
        starts, counts = runs.starts.astype(np.int64), runs.sizes.astype(np.int64) // width
        if bounds is None:
            skipped = samples.places % self.repeats * self.length
            starts, counts = starts + skipped * width, np.clip(counts - skipped, 0, self.length)
            bounds = np.arange(len(samples) + 1, dtype=np.int32)
        out = [pool.empty((len(samples), self.length), np.int32) for _ in self.fields]
        separator = -1 if self.separator is None else self.separator
        _fill(runs.data, starts, counts, bounds, width, separator, self._padding, *out)
        return out


@kernel
def _fill(
    data: Bytes,
    starts: Ints,
    counts: Ints,
    bounds: Int32s,
    width: int,
    separator: int,
    padding: int,
    tokens: OutInt32Table,
    segments: OutInt32Table,
    positions: OutInt32Table,
) -> None:
    """Gives sample i the runs from `bounds[i]` on, each with `counts` ids of `width` bytes at `starts` in `data`.

    A run that leaves room in its sample has ended its sequence, so the separator follows it, unless that is -1.
    """
    length = tokens.shape[1]
    for i in range(len(tokens)):
        used = 0
        for run in range(bounds[i], bounds[i + 1]):
            at, count, ids = starts[run], min(counts[run], length - used), tokens[i][used:]
            copy_ids(data, at, count, width, ids)
            if separator >= 0 and count < len(ids):
                ids[count] = separator
                count += 1
            segment, numbers, places = run - bounds[i] + 1, segments[i][used:], positions[i][used:]
            for k in range(count):
                numbers[k] = segment
            for k in range(count):
                places[k] = k
            used += count
        for k in range(used, length):
            tokens[i, k], segments[i, k], positions[i, k] = padding, 0, 0
