"""`mix`, which interleaves several selections."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import factor, integer
from shardsmith.reader.selection import agreement, populations
from shardsmith.reader.selection.folding import Fold
from shardsmith.reader.selection.populations import MixedPopulation, Population
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.reader.selection.selections import MAX_SAMPLES, Selection, SourcePlaces


class MixedSelection(Selection):
    """Several selections, interleaved in set proportions."""

    def __init__(self, parts: Sequence[Selection], weights: Sequence[float] | None, samples: int | None) -> None:
        self._parts, self._weights, self._samples = parts, weights, samples
        self._sources = list({source.key: source for part in parts for source in part._sources}.values())
        self._training, self._width = any(part._training for part in parts), parts[0]._width
        self._groupings = tuple(dict.fromkeys(names for part in parts for names in part._groupings))
        self._outer_folds = tuple(dict.fromkeys(draw for part in parts for draw in part._outer_folds))
        for source in self._sources[1:]:
            agreement.require_agreement(self._sources[0], source)
        for number, part in enumerate(parts):
            part._require_rows(f"mix, at position {number}")
            if part._width != self._width:
                raise OptionError(
                    "mix", "if any selection uses groups, all of them must use groups with the same size."
                )
        self._counts = self._shares([len(part) for part in parts])

    def _shares(self, sizes: Sequence[int]) -> list[int]:
        weights = self._weights or sizes
        total = self._samples or sum(size for size, weight in zip(sizes, weights, strict=True) if weight)
        return populations.apportion(weights, total)

    def __len__(self) -> int:
        return sum(self._counts)

    def groups(self, by: str | Sequence[str], size: int | None = None, positives: int | None = None) -> Selection:
        size = size or max(part.groups(by, None, positives)._width or 1 for part in self._parts)
        return super().groups(by, size, positives)

    def _held_out(self, fold: Fold) -> Selection | None:
        parts = [rows for part in self._parts if (rows := part._held_out(fold)) is not None]
        return MixedSelection(parts, None, None) if parts else None

    def _map(self, step: Callable[[Selection], Selection]) -> Selection:
        return MixedSelection([step(part) for part in self._parts], self._weights, self._samples)

    def _row_sets(self) -> list[tuple[SelectedSplits, RowSet]]:
        return [pair for part in self._parts for pair in part._row_sets()]

    def _population(self, places: SourcePlaces) -> Population:
        parts = [part._population(places) for part in self._parts]
        return MixedPopulation(parts, self._shares([part.size for part in parts]))

    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        total = collections.defaultdict[Any, float](float)
        for part, count in zip(self._parts, self._counts, strict=True):
            for value, own in part._class_counts(feature).items():
                total[value] += own * count / len(part)
        return total

    def _describe(self, *, with_digests: bool) -> str:
        places = {source.key: place for place, source in enumerate(self._sources)}
        return "a mix of " + " and ".join(
            f"{count:,} from [{part._describe(with_digests=with_digests)}] "
            f"of source {', '.join(str(places[s.key]) for s in part._sources)}"
            for part, count in zip(self._parts, self._counts, strict=True)
        )


def mix(
    selections: Sequence[Selection], weights: Sequence[float] | None = None, samples: int | None = None
) -> Selection:
    """Interleaves several selections in fixed proportions, and returns the result as one selection.

        both = reader.mix([old.select("train"), new.select("train")], weights=[0.7, 0.3])

    The selections may come from different datasets, if these have the same features and vocabularies. A selection
    with fewer rows than its share is repeated. If it has more, each epoch of training uses its next rows.

    Args:
        selections: The selections to mix, from `Dataset.select` or from the methods of a selection.
        weights: The proportion of each selection. The default is their lengths.
        samples: The number of samples in an epoch. The default is the sum of their lengths.
    """
    if not isinstance(selections, Sequence) or not selections or not all(isinstance(s, Selection) for s in selections):
        raise UsageError('mix needs a list of selections, such as [data.select("train"), other.select("train")].')
    if weights is not None:
        if isinstance(weights, Mapping) or not hasattr(weights, "__len__") or len(weights) != len(selections):
            raise OptionError(
                "mix", f"weights must be a list of {len(selections)} numbers, got {wording.quote(weights)}."
            )
        weights = [factor("mix: a weight", weight) for weight in weights]
        if not 0 < sum(weights) < math.inf:
            raise OptionError("mix", f"the weights must have a finite sum above 0, got {weights}.")
    samples = None if samples is None else integer("samples", samples, 1, MAX_SAMPLES)
    return MixedSelection(list(selections), weights, samples)
