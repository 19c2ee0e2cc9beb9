"""A recipe: everything that one conversion is asked to do."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pydantic
from pydantic import Field

from shardsmith.messages import wording
from shardsmith.options.conversion import OutputOptions, RunOptions
from shardsmith.options.kinds import BUILT_IN, AnySource
from shardsmith.options.source import Source

S = TypeVar("S", bound=Source)


def merged_entries(values: Iterable[Iterable[object]]) -> list[Any]:
    """Takes the value that each source gives an option, and returns their distinct names or, of dicts, pairs."""
    entries: list[object] = []
    for each in values:
        if isinstance(each, dict):  # one from a manifest has lists where the options have tuples
            entries += [(name, tuple(item) if isinstance(item, list) else item) for name, item in each.items()]
        else:
            entries += each
    return list(dict.fromkeys(entries))


def _is_set(value: object) -> bool:
    return bool(value) or type(value) is int


@dataclass(frozen=True)
class SplitDestinations:
    """Says which splits records can go to. Unlike the options, it is small enough to send to a worker."""

    free: tuple[str, ...]  # for the records whose source names no split

    def __call__(self, *bound: str | None) -> tuple[str, ...]:
        """Takes the split that each input is bound to, or None, and returns those that their records can reach."""
        return tuple(dict.fromkeys([*(() if all(bound) else self.free), *filter(None, bound)]))


class DataOptions(OutputOptions):
    """The options that decide the bytes of the shards."""

    sources: tuple[AnySource, ...] = Field(min_length=1)
    """The inputs to convert, with the options for reading them."""

    @pydantic.model_validator(mode="after")
    def _sources_agree(self) -> Self:
        if len(kinds := sorted({source.kind for source in self.sources})) > 1:
            raise ValueError(f"the sources must be of one kind, got {wording.listing(kinds)}.")
        for option in self.sources[0].shared_options:
            values = {str(value) for source in self.sources if _is_set(value := getattr(source, option))}
            if len(values) > 1:
                raise ValueError(f"the sources must agree on {option}, got {wording.listing(sorted(values))}.")
        for option, needed in self.sources[0].needs.items():
            if _is_set(self.shared(option)) and not any(map(self.shared, needed.split(" or "))):
                raise ValueError(f"{option} has no effect without {needed}. Add {needed}, or remove {option}.")
        return self

    @property
    def destinations(self) -> SplitDestinations:
        """`destinations("val")` is only val, and `destinations(None)` is every split that these options name."""
        return SplitDestinations(tuple(dict.fromkeys([*self.split, *self.split_values, *self.time_splits])))

    @property
    def adds_columns(self) -> bool:
        """Whether an input may bring a new column. Only a whole recipe can allow that."""
        return False

    def merged(self, option: str) -> list[Any]:
        """Returns the names, or the pairs of a dict, that all sources give an option together."""
        return merged_entries(getattr(source, option) for source in self.sources)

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
        return next((value for source in self.sources if _is_set(value := getattr(source, option))), None)


class Recipe(RunOptions, DataOptions):
    """One conversion: its sources, its options and its output folder."""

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

    def data_options(self) -> DataOptions:
        return DataOptions(**{name: getattr(self, name) for name in DataOptions.model_fields})
