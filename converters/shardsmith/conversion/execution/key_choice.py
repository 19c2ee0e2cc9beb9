"""Chooses the split key of a version. The first version decides it, so that no record changes its split."""

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.published import PublishedVersion
from shardsmith.options.columns import clean
from shardsmith.options.recipe import Recipe
from shardsmith.options.sample_source import SampleSource
from shardsmith.store import split_key
from shardsmith.store.manifest import CONTENTS, SOURCE, SplitKey
from shardsmith.transforms.plan import TransformPlan


def choose(context: RunContext, transforms: TransformPlan, default: str | None) -> SplitKey:
    """`default` is the key that the kind of input asks for, if the schema has that feature."""
    new, published = _new_key(context, transforms, default), context.published
    if not published:
        return new
    old = published.manifest.split_key or split_key.of_formats_1_and_2(published.manifest, default)
    if not context.rebuild:
        return old
    names = {*transforms.steps.crosses, *(feature.name for feature in transforms.steps.features)}
    if old.feature not in (None, CONTENTS, SOURCE, *names) or _asks_for_new_key(context.recipe, published):
        return new
    return old if names.issuperset(old.row) else old.model_copy(update={"row": new.row, "id_limits": {}})


def _new_key(context: RunContext, transforms: TransformPlan, default: str | None) -> SplitKey:
    recipe, features = context.recipe, transforms.steps.features
    possible = {CONTENTS, SOURCE, *(each.name for each in features)}
    feature = next((name for name in (_inherited(context.donor), default) if name in possible), None)
    if recipe.split_by is not None:
        feature = clean(recipe.split_by)
    if default == CONTENTS or recipe.of_kind(SampleSource):
        return SplitKey(feature=feature, row=(SOURCE,))
    # A column that is joined or that some files lack can get its values later, and a meta feature tells copies apart.
    schema = transforms.schema
    left_out = {*schema.optional, *(name for join in schema.joins for name in join.columns)}
    row = [each for each in features if each.role != "meta" and each.name not in left_out]
    if all(each.role == "label" for each in row):
        row = [each for each in features if each.role != "meta"] or list(features)
    return SplitKey(feature=feature, row=tuple(sorted(each.name for each in row)))


def _inherited(donor: PublishedVersion | None) -> str | None:
    """Returns the --split-by feature of the dataset in --schema-from, unless that is only a time to cut at."""
    options = donor.manifest.recipe if donor else {}
    return clean(options["split_by"]) if donor and options.get("split_by") and not donor.starts else None


def _asks_for_new_key(recipe: Recipe, published: PublishedVersion) -> bool:
    """Whether a rebuild names another key, or is the first to divide the records by one."""
    changed = published.changes(recipe.data_options()).keys()
    is_first_division = "split" in changed and not split_key.is_divided(published.manifest)
    return is_first_division or bool({"split_by", "split_from", "split_last"} & changed)


def with_id_limits(key: SplitKey, transforms: TransformPlan, *, has_new_ids: bool) -> SplitKey:
    """Gives a limit to each vocabulary of the row that has none yet, which is its present size."""
    sizes = {feature: transforms.vocabularies[name].size for feature, name in transforms.counted.items()}
    limits = {name: sizes[name] for name in key.row if name in sizes}
    if not has_new_ids:
        limits |= {name: limit for name, limit in key.id_limits.items() if name in limits or not limit}
    return key.model_copy(update={"id_limits": limits})
