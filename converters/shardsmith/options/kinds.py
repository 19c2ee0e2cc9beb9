"""The registry of the kinds of input, by the names that recipes and the command line use.

A kind is registered by the "module:Class" of its options: in `_BUILT_IN`, or by another package as an entry point in
the group `shardsmith.kinds`. Searching for entry points takes time, so a built-in name never leads to a search.
"""

import pkgutil
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Union

from pydantic import BeforeValidator, GetJsonSchemaHandler, TypeAdapter, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.options.source import Source

_BUILT_IN = {
    "table": "shardsmith.sources.table.options:Table",
    "tokens": "shardsmith.sources.tokens.options:Tokens",
    "smali": "shardsmith.sources.smali.options:Smali",
    "sparse": "shardsmith.sources.sparse.options:Sparse",
    "pairs": "shardsmith.sources.pairs.options:Pairs",
    "frames": "shardsmith.sources.frames.options:Frames",
    "images": "shardsmith.sources.images.options:Images",
    "arrays": "shardsmith.sources.arrays.options:Arrays",
    "files": "shardsmith.sources.own_files.options:Files",
}
IF_NOT_INSTALLED = "If another package provides that kind, install the package."


def installed() -> dict[str, dict[str, str]]:
    """Returns the entry points: by the name of a kind, each "module:Class" with the package that registers it."""
    from importlib import metadata

    found: dict[str, dict[str, str]] = {}
    for point in metadata.entry_points(group="shardsmith.kinds"):
        found.setdefault(point.name, {})[point.value] = point.dist.name if point.dist else point.value
    return found


def _load(name: str, target: str, package: str) -> type[Source]:
    try:
        model = pkgutil.resolve_name(target)
        if not (isinstance(model, type) and issubclass(model, Source)):
            raise TypeError(f"{target} must be a shardsmith.ColumnSource")
        if name not in _BUILT_IN and not hasattr(getattr(model, "implementation", None), "infer_schema"):
            raise TypeError(f"the implementation of {target} must be a subclass of shardsmith.Kind")
        if model.model_fields["kind"].default != name:
            raise TypeError(f'the field "kind" of {target} must have the default "{name}"')
    except (Exception, SystemExit) as error:  # importing another package can raise anything
        raise UsageError(
            f"the kind {wording.quote(name)} of the package {wording.quote(package)} cannot be loaded "
            f"({type(error).__name__}: {wording.printable(str(error))}). Fix or uninstall that package."
        ) from error
    return model


class _BuiltInKinds(UserDict[str, Any]):
    """Imports the options class of a built-in kind when it is first looked up, because a run needs only one."""

    def __getitem__(self, name: str) -> type[Source]:
        if isinstance(self.data[name], str):
            self.data[name] = _load(name, self.data[name], "shardsmith")
        model: type[Source] = self.data[name]
        return model


BUILT_IN: Mapping[str, type[Source]] = _BuiltInKinds(_BUILT_IN)


class KindRegistry(Mapping[str, type[Source]]):
    """The options class of each kind. Looking up a kind that is missing, broken or ambiguous raises `UsageError`."""

    def __getitem__(self, name: str) -> type[Source]:
        if name in BUILT_IN:
            return BUILT_IN[name]
        if not (targets := installed().get(name)):
            raise UsageError(
                f"there is no kind {wording.quote(name)}. {wording.choices(name, self)} {IF_NOT_INSTALLED}"
            )
        if len(targets) > 1:
            packages = wording.listing(sorted(targets.values()))
            raise UsageError(f"the packages {packages} each register the kind {wording.quote(name)}. Keep only one.")
        return _load(name, *targets.popitem())

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN or name in installed()

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*BUILT_IN, *sorted(installed())]))

    def __len__(self) -> int:
        return len(BUILT_IN.keys() | installed())


KINDS = KindRegistry()


def _as_source(value: object) -> object:
    if isinstance(value, Source):
        return value
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a source, such as shardsmith.Table(path), got {wording.quote(value)}.")
    return KINDS[str(value.get("kind", "table"))](**value)


class _SchemaOfEveryKind:
    """Describes a source in a JSON Schema as one of the built-in kinds, or as a kind of another package."""

    def __get_pydantic_json_schema__(self, _: object, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        other = {
            "type": "object",
            "required": ["kind", "paths"],
            "properties": {"kind": {"not": {"enum": [*BUILT_IN]}}},
        }
        models = (*BUILT_IN.values(), Annotated[Source, WithJsonSchema(other)])
        union: Any = Union[models]  # noqa: UP007
        return handler(TypeAdapter(union).core_schema)


AnySource = Annotated[Source, BeforeValidator(_as_source), _SchemaOfEveryKind()]
