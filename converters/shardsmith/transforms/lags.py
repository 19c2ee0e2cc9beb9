"""The options of `--lags`, and the features that they add."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.lists import List
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import clean, lags_of
from shardsmith.options.errors import UsageError
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import typed
from shardsmith.store.manifest import SOURCE
from shardsmith.store.schema import Schema

FIRST_STEP_KEY = "/first step"  # a column of a batch: the split key of the row that gave a label its first step


@dataclass(frozen=True)
class LagOptions:
    """Which columns get lags, and how rows form series."""

    counts: tuple[tuple[str, int], ...]
    horizon: int  # of the row's own value
    series: str | None
    time: str | None
    min_lags: int | None = None  # None demands full lists without gaps
    label: str | None = None  # if it becomes a list of several steps
    steps: tuple[int, ...] = ()  # those steps, of which `horizon` is the last
    split_key: str | None = None  # if the splits go by time, so that those steps can lie in two of them
    unknown_rows: int = 0  # the rows just before a row that may lack values, as those in a forecast's horizon do

    @classmethod
    def of(cls, options: DataOptions) -> "LagOptions | None":
        if not (counts := options.transform("lags")):
            return None
        series = options.shared("series")
        split_time = options.split_by if options.time_splits else None
        time = options.shared("time") or (None if split_time == SOURCE else split_time)
        is_by_series = options.split_by is not None and options.split_by == series
        if (len(options.split) > 1 or options.split_values) and not is_by_series:
            raise UsageError(
                "--lags: splitting row by row would put validation labels among the training inputs. Split by time, "
                "with --split-by COL --split-from val=TIME, or by whole series, with the --series column in --split-by."
            )
        named, min_lags = tuple((clean(name), count) for name, count in counts.items()), options.shared("min_lags")
        if (min_lags or 0) > max(counts.values()):
            raise UsageError(f"--min-lags is {min_lags:,}, but no list has more than {max(counts.values()):,} lags.")
        horizon = options.shared("horizon") or 1
        lags = cls(named, horizon, series and clean(series), time and clean(time), min_lags)
        if isinstance(horizon, int):
            return lags
        if not options.shared("label") or options.shared("function_version"):
            raise UsageError("--horizon with several steps needs --label, and cannot be combined with a function.")
        label, key = clean(options.shared("label")), split_time and clean(split_time)
        return replace(lags, horizon=horizon[-1], label=label, steps=horizon, split_key=key)

    def for_prediction(self) -> "LagOptions":
        return replace(self, label=None, steps=(), split_key=None, unknown_rows=self.horizon - 1)

    @property
    def depth(self) -> int:
        """The number of earlier rows that a row may need."""
        return max(count for _, count in self.counts) + self.horizon - 1

    @property
    def columns(self) -> list[str]:
        """The columns whose earlier values are needed."""
        return list(dict.fromkeys([*dict(self.counts), *filter(None, [self.label, self.split_key])]))

    def time_of(self, schema: Schema) -> str | None:
        times = [feature.name for feature in schema.features if feature.is_time]
        return self.time or (times[0] if len(times) == 1 else None)

    def lists(self, features: Sequence[Feature]) -> list[Feature]:
        return [
            List.model_validate({"name": lags_of(each.name), "item": each.type, "lags": True})
            for each in features
            if each.name in dict(self.counts) and _can_lag(each)
        ]

    def features(self, given: Sequence[Feature]) -> list[Feature]:
        """Returns the features with the lists. A lagged number is no input, because its current value would leak."""
        lagged, names = dict(self.counts), {feature.name for feature in given}
        if clash := next((lags_of(name) for name in lagged if lags_of(name) in names), None):
            raise UsageError(f"--lags would make {wording.quote(clash)}, which is already a column. Exclude it.")
        found: list[Feature] = []
        for feature in given:
            if feature.name == self.label and feature.is_number:
                found.append(List.model_validate({"name": feature.name, "role": "label", "item": feature.type}))
            elif feature.name in lagged and feature.role == "input" and not feature.is_string:
                found.append(feature.model_copy(update={"role": "meta"}))
            else:
                found.append(feature)
        return [*found, *self.lists(given)]

    def problem(self, schema: Schema) -> str | None:
        """Returns why the options do not fit a schema, if they do not."""
        wanted: list[tuple[str, str | None]] = [("--lags", name) for name, _ in self.counts]
        wanted += [("--horizon", self.label), ("--time", self.time), ("--series", self.series)]
        wanted += [("--split-by with several steps", self.split_key)]
        for flag, name in ((flag, name) for flag, name in wanted if name):
            if (feature := schema.feature(name)) is None:
                known = wording.choices(name, [f.name for f in schema.features])
                return f"{flag}: there is no column {wording.quote(name)}. {known}"
            if flag == "--lags" and feature.has_classes:
                return (
                    f"--lags: {wording.quote(name)} is the label, whose classes have no id for padding. Put it in "
                    "--vocab instead, and make it the label of the loader, as in Loader(data, label=...)."
                )
            fits = {"--lags": _can_lag(feature), "--horizon": feature.is_number, "--time": feature.is_quantity}
            if not fits.get(flag, feature.is_scalar):
                subject = f"{flag}: {wording.quote(name)} is {feature.describe()}"
                if flag == "--time":
                    return f"{subject}, but --lags needs times or numbers there. Use --type {name}=timestamp."
                return f"{subject}, which this option cannot use. To change the type, use --type."
        return None


def _can_lag(feature: Feature) -> bool:
    return feature.is_number or feature.is_string


def has_value(column: pa.Array) -> arrays.Mask:
    """Returns the rows whose value is neither missing nor NaN."""
    return arrays.present(typed.without_nan(column))
