"""`--schema-from`: a conversion that takes its options, types, ids and scaling from another dataset, the donor."""

from typing import Any

from shardsmith.conversion.published import PublishedVersion
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import UsageError
from shardsmith.options.model import flag_of
from shardsmith.options.notes import Note
from shardsmith.options.recipe import Recipe, merged_entries
from shardsmith.options.source import Source
from shardsmith.store.folder import DatasetFolder


def donor(recipe: Recipe) -> PublishedVersion | None:
    if recipe.schema_from is None:
        return None
    found = PublishedVersion(folder := DatasetFolder(recipe.schema_from), folder.manifest())
    if found.kind != recipe.sources[0].kind:
        raise UsageError(
            f"--schema-from: {folder.root} is of kind {found.kind}, and the sources are {recipe.sources[0].kind}."
        )
    return found


def with_options(recipe: Recipe, other: PublishedVersion, notes: list[Note]) -> Recipe:
    """Returns the recipe with every option of the donor that shapes a record."""
    first, theirs = recipe.sources[0], other.manifest.recipe["sources"]
    sources = [_with_schema_options(recipe, other), *recipe.sources[1:]]
    apart = {"kind", "split", *first.path_options, *first.shared_options, *first.merged_options}
    for option in (name for name in type(first).model_fields if name not in apart):
        if not any(option in source for source in theirs):
            continue
        if option in first.syntax_options:
            if all(getattr(source, option) is None for source in sources) and not first.in_memory:
                value = next(source[option] for source in theirs if option in source)
                flag = flag_of(type(first), option)
                notes.append(
                    f"{other.folder.root} was converted with {flag} set to {wording.quote(value)}. That describes its "
                    "files, so --schema-from does not apply it. Give it again if these files are written the same way."
                )
            continue
        sources = [_with_source_option(source, option, other) for source in sources]
    return Recipe(**dict(recipe) | {"sources": sources})


def _updated(source: Source, options: dict[str, Any]) -> Source:
    return type(source)(**{name: value for name, value in source if name in source.model_fields_set} | options)


def _with_source_option(source: Source, option: str, other: PublishedVersion) -> Source:
    """Takes an option that each source has for itself. A source's own value wins, and exclusions add up."""
    values = [each.get(option) for each in other.manifest.recipe["sources"]]
    if option in source.additive_options:
        every = [*(name for value in values for name in value or ()), *getattr(source, option)]
        return _updated(source, {option: list(dict.fromkeys(every))})
    if getattr(source, option) != type(source).model_fields[option].get_default(call_default_factory=True):
        return source
    if any(value != values[0] for value in values):
        raise UsageError(
            f"--schema-from: the sources of {other.folder.root} differ in {option}: {wording.listing(values)}. "
            f"Choose one with {flag_of(type(source), option)}."
        )
    return _updated(source, {option: values[0]})


def _with_schema_options(recipe: Recipe, other: PublishedVersion) -> Source:
    """Gives the first source the options that hold for all sources. It may repeat those, but not differ."""
    first, theirs = recipe.sources[0], other.manifest.recipe["sources"]
    inherited, (function, version) = {}, first.function_options
    for option in (*first.shared_options, *first.merged_options):
        values = [source[option] for source in theirs if option in source]
        if not values or option in first.path_options:
            continue
        if option == version and recipe.shared(function) is None:
            raise UsageError(f"--schema-from: {other.folder.root} was converted with a function. Pass the same one.")
        inherited[option] = values[0]
        if option in first.merged_options:
            inherited[option] = type(values[0])(merged_entries(values))  # a dict or a list
    source = _updated(first, inherited)
    for option in first.inherited_path_options:
        if (values := [each[option] for each in theirs if option in each]) and not recipe.shared(option):
            source = _updated(source, {option: values[0]})
    for option, own in first.change_paths({name: getattr(first, name) for name in inherited}, paths.absolute).items():
        if own and own != getattr(source, option):
            raise UsageError(
                f"--schema-from: {option} is {wording.quote(getattr(source, option))} in {other.folder.root}, and "
                f"{wording.quote(own)} here. Remove the option."
            )
    return source
