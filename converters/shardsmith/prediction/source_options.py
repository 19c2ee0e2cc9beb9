"""The options with which new input is read: those of the dataset's sources, merged into one source."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from shardsmith.options.columns import clean
from shardsmith.options.errors import UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.notes import Doubt
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import Source
from shardsmith.prediction import records
from shardsmith.store.manifest import Manifest

_ANY_PATH = ["rows"]  # a source needs a path, even if only its options are used


def merged(manifest: Manifest, split: str, allowed: Collection[str]) -> dict[str, Any]:
    """Merges the options of the dataset's sources. Where they conflict, those of the sources of `split` are used."""
    sources = manifest.recipe["sources"]
    model = KINDS[sources[0]["kind"]]
    own = (
        [each for each in sources if _feeds(each, split)] or [each for each in sources if _feeds(each, None)] or sources
    )
    options: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        values = [source[name] for source in sources if name in source]
        is_same = len(values) == len(sources) and all(value == values[0] for value in values)
        if not values or name in ("paths", "split") or (name in model.path_options and not field.is_required()):
            continue
        if name in model.merged_options and isinstance(values[0], dict):
            options[name] = {key: item for value in values for key, item in value.items()}
        elif name in (*model.merged_options, *model.path_options):
            options[name] = list(dict.fromkeys(item for value in values for item in value))
        elif is_same or name in model.shared_options:
            options[name] = values[0]
        elif name in model.additive_options:  # a column that any source keeps can be a feature
            options[name] = [item for item in values[0] if all(item in each.get(name, ()) for each in own)]
        elif name not in model.syntax_options:
            options |= {name: own[0][name]} if name in own[0] else {}
            if any(each.get(name) != own[0].get(name) for each in own):
                cause = f"The sources of {split} differ in {name}, so it is unclear how new input is to be read."
                fix = f"Convert them with the same {name}, or accept that of the first, {own[0].get(name)!r}."
                records.enforce([Doubt("sources-differ", cause, fix)], allowed)
    if keys := {key for join in manifest.joins or () for key in join.keys}:  # new input must have them
        options["exclude"] = [name for name in options.get("exclude", ()) if clean(name) not in keys]
    if options.get("lags") and manifest.recipe.get("split_from"):
        options.setdefault("time", manifest.recipe["split_by"])
    return options


def _feeds(source: Mapping[str, Any], split: str | None) -> bool:
    """Whether a source names this split. With None, whether it has a path that names no split."""
    named = (entry.partition("=")[0] if re.match(r"[\w-]+=", entry) else None for entry in source["paths"])
    return any((source.get("split") or name) == split for name in [*named] or [None])


def data_options(options: Mapping[str, Any]) -> DataOptions:
    return DataOptions(sources=[new_source(options, _ANY_PATH)])


def new_source(options: Mapping[str, Any], given: Any) -> Source:
    """Returns a source with the dataset's options. If `given` is a source already, its format options are kept."""
    model = KINDS[options["kind"]]
    if not isinstance(given, Source):
        return model(given, **options)
    if not isinstance(given, model):
        raise UsageError(f"the dataset is of kind {options['kind']}, but the source is of kind {given.kind}.")
    own = {name: value for name, value in given if name in given.model_fields_set}
    kept = {name: value for name, value in options.items() if name not in given.syntax_options}
    source, trained = model(**kept | own), model(_ANY_PATH, **options)
    for name in (*given.shared_options, *given.merged_options):
        may_differ, expected = name in (*given.path_options, *given.syntax_options), getattr(trained, name)
        if not may_differ and getattr(source, name) != expected:
            raise UsageError(f"{name} is {expected!r} in the dataset, but differs in this source. Leave it out.")
    return source
