"""A recipe: everything that one conversion is asked to do."""

import math
import os
import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options.checks import Checks
from shardsmith.options.kinds import BUILT_IN, AnySource
from shardsmith.options.model import Flag, LayoutName, Names, Options, Size, SplitName, as_named, as_pairs
from shardsmith.options.source import Source

S = TypeVar("S", bound=Source)


def _ratios(ratios: dict[str, float]) -> dict[str, float]:
    for name, ratio in ratios.items():
        if not ratio > 0:
            raise ValueError(f"the share of {wording.quote(name)} must be above 0, got {ratio:g}.")
    if not math.isclose(total := sum(ratios.values()), 1, abs_tol=1e-6):
        raise ValueError(f"the shares must add up to 1, got {total:g}. Write them as train=0.9,val=0.1.")
    return ratios


def _allowance(value: object) -> int | str:
    text = str(value).strip()
    if re.fullmatch(r"[0-9]+", text):
        return int(text)
    if re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)%", text) and float(text[:-1]) <= 100:
        return text
    raise ValueError(f"expected a count such as 10 or a share such as 0.1%, got {wording.quote(value)}.")


def _as_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_listed(value: object) -> object:
    named = as_named(value)
    if not isinstance(named, dict):
        return named
    lists = {name: items.split(",") if isinstance(items, str) else items for name, items in named.items()}
    return {
        name: [str(item).strip() for item in items] if isinstance(items, list | tuple | range) else [str(items)]
        for name, items in lists.items()
    }


def _as_starts(value: object) -> object:
    named = as_named(value)
    return {name: str(start) for name, start in named.items()} if isinstance(named, dict) else named


@dataclass(frozen=True)
class SplitDestinations:
    """Says which splits records can go to. Unlike the options, it is small enough to send to a worker."""

    free: tuple[str, ...]  # for the records whose source names no split

    def __call__(self, *bound: str | None) -> tuple[str, ...]:
        """Takes the split that each input is bound to, or None, and returns those that their records can reach."""
        return tuple(dict.fromkeys([*(() if all(bound) else self.free), *filter(None, bound)]))


class DataOptions(Options):
    """The options that decide the bytes of the shards."""

    sources: tuple[AnySource, ...] = Field(min_length=1)
    """The inputs to convert, with the options for reading them."""

    split: Annotated[
        dict[SplitName, float], BeforeValidator(as_pairs), AfterValidator(_ratios), Flag("NAME=SHARE,...", repeats=True)
    ] = Field(default={"train": 1.0})
    """Divide the records among splits, such as train=0.9,val=0.1. By default all records go to train."""

    split_by: Annotated[str | None, Flag("FEATURE")] = None
    """Keep records with the same value of this feature in the same split, and in the same fold."""

    split_values: Annotated[
        dict[SplitName, tuple[str, ...]],
        BeforeValidator(_as_listed),
        WithJsonSchema({"type": "object", "additionalProperties": {"type": "array"}}),
        Flag("NAME=VALUES", repeats=True),
    ] = Field(default_factory=dict)
    """Put records in the split NAME if their --split-by feature has one of these values, such as test=3,6,7."""

    split_from: Annotated[
        dict[SplitName, str],
        BeforeValidator(_as_starts),
        WithJsonSchema({"type": "object"}),
        Flag("NAME=VALUE", repeats=True),
    ] = Field(default_factory=dict)
    """Put records in the split NAME if their --split-by feature is at or after this time or number."""

    seed: Annotated[int, Field(ge=0, lt=2**63), Flag("N")] = 0
    """The seed of the hash that assigns records to splits. The default is 0."""

    shard_size: Annotated[Size, Flag("SIZE")] = 128_000_000
    """The maximum size of a shard (one TFRecord file), before compression. The default is 128MB."""

    compression: Annotated[Literal["gzip"] | None, Flag("gzip")] = None
    """Compress the shards. TensorFlow then reads them with compression_type="GZIP"."""

    layout: Annotated[LayoutName | None, Flag("rows|packed")] = None
    """rows, the default, writes a tf.train.Example for each row. packed is smaller and faster to read."""

    @pydantic.model_validator(mode="after")
    def _sources_agree(self) -> Self:
        if len(kinds := sorted({source.kind for source in self.sources})) > 1:
            raise ValueError(f"the sources must be of one kind, got {wording.listing(kinds)}.")
        for option in self.sources[0].shared_options:
            values = {str(value) for source in self.sources if (value := getattr(source, option))}
            if len(values) > 1:
                raise ValueError(f"the sources must agree on {option}, got {wording.listing(sorted(values))}.")
        for option, needed in self.sources[0].needs.items():
            if self.shared(option) and not self.shared(needed):
                raise ValueError(f"{option} has no effect without {needed}. Add {needed}, or remove {option}.")
        return self

    @pydantic.model_validator(mode="after")
    def _splits_make_sense(self) -> Self:
        if self.split_by is None and (self.split_values or self.split_from):
            raise ValueError("--split-values and --split-from need --split-by, which names the feature to look at.")
        listed = [value for values in self.split_values.values() for value in set(values)]
        if twice := [value for value, count in Counter(listed).items() if count > 1]:
            raise ValueError(f"split_values: {wording.quote(twice[0])} is listed for two splits.")
        return self

    @property
    def destinations(self) -> SplitDestinations:
        """`destinations("val")` is only val, and `destinations(None)` is every split that these options name."""
        return SplitDestinations(tuple(dict.fromkeys([*self.split, *self.split_values, *self.split_from])))

    @property
    def adds_columns(self) -> bool:
        """Whether an input may bring a new column. Only a whole recipe can allow that."""
        return False

    def merged(self, option: str) -> list[Any]:
        """Returns the names, or the pairs of a dict, that all sources give an option together."""
        values = (getattr(source, option) for source in self.sources)
        return list(
            dict.fromkeys(item for value in values for item in (value.items() if isinstance(value, dict) else value))
        )

    def transform(self, option: str) -> Any:
        """Returns an option of the transforms, such as `hash`, or None if the sources' kind does not offer it.

        A kind offers one by listing it in its `merged_options` or `shared_options`.
        """
        if option in self.sources[0].merged_options:
            return self.merged(option)
        return self.shared(option) if option in self.sources[0].shared_options else None

    def of_kind(self, model: type[S]) -> list[S]:
        return [source for source in self.sources if isinstance(source, model)]

    def shared(self, option: str) -> Any:
        """Returns an option that holds for all sources as soon as one of them sets it."""
        return next((value for source in self.sources if (value := getattr(source, option))), None)


class Recipe(DataOptions):
    """One conversion: its sources, its options and its output folder."""

    output: Annotated[str, BeforeValidator(_as_path), Field(min_length=1)]
    """The folder or URL to write the dataset to. It must be new, empty, or a Shardsmith dataset."""

    workers: Annotated[Annotated[int, Field(ge=1)] | None, Flag("N")] = None
    """The number of worker processes, by default one for each core. On a cluster, how many work at once."""

    scheduler: Annotated[Annotated[str, Field(min_length=1)] | None, Flag("ADDRESS")] = None
    """Do the work on the Dask cluster at this address, such as tcp://10.0.0.5:8786."""

    max_bad: Annotated[
        int | str, BeforeValidator(_allowance), WithJsonSchema({"type": ["integer", "string"]}), Flag("N|P%")
    ] = 0
    """Allow this number or percentage of bad records, which are left out and listed. The default is 0."""

    on_missing: Annotated[Literal["fail", "keep", "drop"], Flag("fail|keep|drop")] = "fail"
    """What to do with the records of an input file that has disappeared. By default the run fails."""

    grow_vocab: Annotated[bool, Flag(name="--grow-vocab")] = False
    """Add new words and classes to the vocabularies, and convert the inputs that contain them again."""

    add_columns: Annotated[bool, Flag()] = False
    """Let a file bring a new column. Records from other files have it as missing, and their shards stay as they are."""

    schema_from: Annotated[Annotated[str, BeforeValidator(_as_path)] | None, Flag("DATASET")] = None
    """Convert like this existing dataset, with its types, transforms, vocabularies and classes."""

    checks: Annotated[Checks, BeforeValidator(as_pairs), Flag("NAME=LIMIT", name="--check", repeats=True)] = Checks()
    """Fail the run unless the data meets this limit, such as min_new_records=1000 or max_unknown_rate=5%."""

    allow: Annotated[Names, Flag("CHECK", repeats=True, commas=True)] = ()
    """Accept what a named check has stopped the run for. The error gives the name."""

    refit: Annotated[bool, Flag()] = False
    """Compute the means, standard deviations and quantiles that views use again. They are otherwise frozen."""

    stall_timeout: Annotated[Annotated[float, Field(gt=0)] | None, Flag("SECONDS")] = None
    """Stop a worker that makes no progress for this long, and retry its work. The default is 900."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _nothing_misplaced(cls, values: Any) -> Any:
        for name in values:
            if name not in cls.model_fields and any(name in model.model_fields for model in BUILT_IN.values()):
                raise ValueError(f"the option {wording.quote(name)} belongs to a source, under [[sources]].")
        return values

    @property
    def adds_columns(self) -> bool:
        return self.add_columns

    def allows(self, rejected: int, total: int) -> bool:
        if isinstance(self.max_bad, int):
            return rejected <= self.max_bad
        return rejected * 100 <= float(self.max_bad[:-1]) * total * (1 + 1e-12)

    def data_options(self) -> DataOptions:
        return DataOptions(**{name: getattr(self, name) for name in DataOptions.model_fields})
