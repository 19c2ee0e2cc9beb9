"""`--schema-from`: a conversion that takes its options, types and ids from another dataset."""

from shardsmith.build.previous import Published
from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError
from shardsmith.spec.recipe import Recipe
from shardsmith.store.folder import Folder


def donor(recipe: Recipe) -> Published | None:
    if recipe.schema_from is None:
        return None
    found = Published(folder := Folder(recipe.schema_from), folder.manifest())
    if found.kind != recipe.sources[0].kind:
        raise UsageError(
            f"--schema-from: {folder.root} is of kind {found.kind}, and the sources are {recipe.sources[0].kind}."
        )
    return found


def with_options(recipe: Recipe, other: Published) -> Recipe:
    """Returns the recipe with the other's options for the schema. Its sources may repeat those, but not differ."""
    first, theirs = recipe.sources[0], other.manifest.recipe["sources"]
    inherited = {}
    for option in (*first.shared_options, *first.merged_options):
        values = [source[option] for source in theirs if option in source]
        if not values or option in first.path_options:
            continue
        if option == "function_version" and recipe.shared(option) is None:
            raise UsageError(f"--schema-from: {other.folder.root} was converted with a function. Pass the same one.")
        inherited[option] = values[0]
        if option in first.merged_options:
            is_dict = isinstance(values[0], dict)
            inherited[option] = (
                {k: v for each in values for k, v in each.items()}
                if is_dict
                else list(dict.fromkeys(v for each in values for v in each))
            )
    given = {name: value for name, value in first if name in first.model_fields_set}
    source = type(first)(**given | inherited)
    for option in inherited:
        if (own := getattr(first, option)) and own != getattr(source, option):
            raise UsageError(
                f"--schema-from: {option} is {wording.quote(getattr(source, option))} in {other.folder.root}, and "
                f"{wording.quote(own)} here. Leave it out."
            )
    return Recipe(**dict(recipe) | {"sources": [source, *recipe.sources[1:]]})
