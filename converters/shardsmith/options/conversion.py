"""The options of a whole conversion, apart from its sources."""

import math
import re
from collections import Counter
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options import periods
from shardsmith.options.check_names import CheckNames
from shardsmith.options.checks import Checks
from shardsmith.options.errors import OptionError
from shardsmith.options.model import Flag, LayoutName, Options, Size, SplitName, as_named, as_pairs, path_as_text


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


class OutputOptions(Options):
    """How records are divided into splits and written to shards."""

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

    split_last: Annotated[
        dict[SplitName, Annotated[str, BeforeValidator(periods.as_text)]],
        BeforeValidator(as_pairs),
        WithJsonSchema({"type": "object"}),
        Flag("NAME=PERIOD", repeats=True),
    ] = Field(default_factory=dict)
    """Put the latest period of --split-by in the split NAME, such as val=7d. Records leave it as later ones arrive."""

    seed: Annotated[int, Field(ge=0, lt=2**63), Flag("N")] = 0
    """The seed of the hash that assigns records to splits. The default is 0."""

    shard_size: Annotated[Size, Flag("SIZE")] = 128_000_000
    """The maximum size of a shard (one TFRecord file), before compression. The default is 128MB."""

    compression: Annotated[Literal["gzip"] | None, Flag("gzip")] = None
    """Compress the shards. TensorFlow then reads them with compression_type="GZIP"."""

    layout: Annotated[LayoutName | None, Flag("rows|packed")] = None
    """rows, the default, writes a tf.train.Example for each row. packed is smaller and faster to read."""

    @property
    def time_splits(self) -> tuple[str, ...]:
        """The splits that begin at some time or number of `split_by`."""
        return (*self.split_from, *self.split_last)

    @pydantic.model_validator(mode="after")
    def _splits_make_sense(self) -> Self:
        if self.split_by is None and (self.split_values or self.time_splits):
            raise ValueError(
                "--split-values, --split-from and --split-last need --split-by, which names the feature to look at."
            )
        if both := sorted(self.split_last.keys() & self.split_from.keys()):
            raise OptionError("split_last", f"{wording.quote(both[0])} is also in --split-from. Remove it from one.")
        if len(set(map(periods.parse, self.split_last.values()))) < len(self.split_last):
            raise OptionError(
                "split_last",
                "two splits have the same period. Each counts back from the latest time, so write val=14d,test=7d "
                "for a week of each.",
            )
        listed = [value for values in self.split_values.values() for value in set(values)]
        if twice := [value for value, count in Counter(listed).items() if count > 1]:
            raise OptionError("split_values", f"{wording.quote(twice[0])} is listed for two splits.")
        return self


class RunOptions(Options):
    """Where and how one run works, and what it accepts. Unlike the other options, these may change between runs."""

    output: Annotated[str, BeforeValidator(path_as_text), Field(min_length=1)]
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

    schema_from: Annotated[Annotated[str, BeforeValidator(path_as_text)] | None, Flag("DATASET")] = None
    """Convert like this existing dataset, with its types, transforms, vocabularies and classes."""

    checks: Annotated[Checks, BeforeValidator(as_pairs), Flag("NAME=LIMIT", name="--check", repeats=True)] = Checks()
    """Fail the run unless the data meets this limit, such as min_new_records=1000 or max_unknown_rate=5%."""

    allow: Annotated[CheckNames, Flag("CHECK", repeats=True, commas=True)] = ()
    """Accept what a named check has stopped the run for. The error gives the name."""

    refit: Annotated[bool, Flag()] = False
    """Compute the means, standard deviations and quantiles that views use again. They are otherwise frozen."""

    stall_timeout: Annotated[Annotated[float, Field(gt=0)] | None, Flag("SECONDS")] = None
    """Stop a worker that makes no progress for this long, and retry its work. The default is 900."""

    def allows(self, rejected: int, total: int) -> bool:
        if isinstance(self.max_bad, int):
            return rejected <= self.max_bad
        return rejected * 100 <= float(self.max_bad[:-1]) * total * (1 + 1e-12)
