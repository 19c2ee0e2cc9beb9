"""A recipe: everything that one conversion is asked to do."""

import math
import os
import re
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from shardsmith.spec import wording
from shardsmith.spec.model import Flag, Options, Size, SplitName, as_pairs
from shardsmith.spec.table import Table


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


class DataOptions(Options):
    """The options that decide the bytes of the shards."""

    sources: tuple[Table, ...] = Field(min_length=1)
    """Where the records come from."""

    split: Annotated[
        dict[SplitName, float], BeforeValidator(as_pairs), AfterValidator(_ratios), Flag("NAME=SHARE,...", repeats=True)
    ] = Field(default={"train": 1.0})
    """Shares of the splits, such as train=0.9,val=0.1. By default all is train."""

    split_by: Annotated[str | None, Flag("FEATURE")] = None
    """Keep records with the same value of this feature in the same split."""

    seed: Annotated[int, Field(ge=0, lt=2**63), Flag("N")] = 0
    """The seed of the split's hash. The default is 0."""

    shard_size: Annotated[Size, Flag("SIZE")] = 128_000_000
    """The most that a shard holds. The default is 128MB."""

    @pydantic.model_validator(mode="after")
    def _sources_agree(self) -> Self:
        for option in ("label", "decimal", "date_order"):
            values = {getattr(source, option) for source in self.sources} - {None}
            if len(values) > 1:
                raise ValueError(f"the sources must agree on {option}, got {wording.listing(sorted(values))}.")
        return self

    def shared(self, option: str) -> Any:
        """Returns an option that holds for all sources as soon as one of them sets it."""
        return next((value for source in self.sources if (value := getattr(source, option)) is not None), None)


class Recipe(DataOptions):
    """One conversion: its sources, its options and its output folder."""

    output: Annotated[str, BeforeValidator(_as_path), Field(min_length=1)]
    """The dataset's folder: new, empty, or written by Shardsmith."""

    workers: Annotated[Annotated[int, Field(ge=1)] | None, Flag("N")] = None
    """Worker processes. The default is one for each core."""

    max_bad: Annotated[
        int | str, BeforeValidator(_allowance), WithJsonSchema({"type": ["integer", "string"]}), Flag("N|P%")
    ] = 0
    """Publish despite this many rejected records. The default is 0."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _nothing_misplaced(cls, values: Any) -> Any:
        if misplaced := [name for name in values if name in Table.model_fields and name not in cls.model_fields]:
            raise ValueError(f"the option {wording.quote(misplaced[0])} belongs to a source, under [[sources]].")
        return values

    def allows(self, rejected: int, total: int) -> bool:
        if isinstance(self.max_bad, int):
            return rejected <= self.max_bad
        return rejected * 100 <= float(self.max_bad[:-1]) * total * (1 + 1e-12)

    def data_options(self) -> DataOptions:
        return DataOptions(**{name: getattr(self, name) for name in DataOptions.model_fields})
