"""Takes what a preprocessor needs from a dataset and a loader."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from shardsmith.conversion.published import PublishedVersion
from shardsmith.features.base import Feature
from shardsmith.options.columns import clean
from shardsmith.options.errors import UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.notes import Doubt
from shardsmith.prediction import concealing, records
from shardsmith.prediction.needed_columns import NeededColumns
from shardsmith.prediction.snapshot import FORMAT, FORMAT_VERSION, Snapshot
from shardsmith.prediction.transforming import FeatureTransformer, TextLookups
from shardsmith.reader import filling
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.views.saved import SavedView
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest


def capture(folder: DatasetFolder, spec: BatchSpec, allow: Collection[str]) -> tuple[Snapshot, dict[str, bytes]]:
    """Returns the snapshot of a loader, and the contents of its vocabulary files by path."""
    manifest, features = spec.manifest, {feature.name: feature for feature in spec.input_features}
    if spec.width:
        raise UsageError(
            "a preprocessor makes one sample of each row, but this loader gives groups. Make it from a loader with the "
            "same features and views but without groups, and stack the rows of a group yourself."
        )
    if manifest.recipe["sources"][0]["kind"] not in KINDS:
        raise UsageError(f"{folder.root} was adopted and not converted, so it has no raw input that could be prepared.")
    if not features:
        raise UsageError("the loader delivers nothing but the label. Give it at least one input in features=.")
    schema = PublishedVersion(folder, manifest).schema()
    named = {f.name for f in schema.features if f.role != "label" and not f.is_text}
    fixed = named & manifest.vocabularies.keys() - {*manifest.counted}
    changes = {
        "names": {name: tuple(folder.vocabulary(manifest.vocabularies[name])) for name in sorted(fixed)},
        # If the dataset has never shown a decimal mark, a new "12.500" would otherwise be refused as ambiguous.
        "spelling": schema.spelling.model_copy(update={"decimal": schema.spelling.decimal or "."}),
        "unlabelled": (),
    }
    vocabularies = {name: manifest.vocabularies[name] for name in manifest.counted if name in features}
    allowed = sorted({*allow, *(doubt.check for doubt in manifest.doubts)})
    source = _source_options(manifest, spec.split, allowed)
    snapshot = Snapshot(
        format=FORMAT,
        format_version=FORMAT_VERSION,
        source=source,
        source_schema=schema.model_copy(update=changes),
        features=tuple(features.values()),
        views={name: SavedView.of(view) for name, view in spec.views.items() if name in features},
        stacks={stack.name: tuple(stack.first_columns) for stack in spec.stacks},
        as_dict=spec.parts.as_dict,
        unfilled=tuple(gaps.feature.name for gaps, _ in spec.unfilled if gaps.feature.name in features),
        statistics={feature.name: manifest.overall(feature.name) for feature in manifest.features},
        scaling={name: list(pair) for name in features if (pair := manifest.moments(name))},
        vocabularies=vocabularies,
        tokenizer=manifest.tokenizer if any(feature.is_sequence for feature in features.values()) else None,
        other_classes=_other_classes(folder, spec),
        real_nulls=_real_nulls(folder, manifest, features.values(), source.get("null", ())),
        allowed=allowed,
    )
    if not snapshot.has_columns and manifest.label in snapshot.features:
        raise UsageError("the label is an input of this loader, but new input has none. Leave it out of features=.")
    return _reduced(snapshot, {file.path: folder.read(file) for file in snapshot.files()})


def _reduced(snapshot: Snapshot, files: Mapping[str, bytes]) -> tuple[Snapshot, dict[str, bytes]]:
    """Leaves out the side tables, side columns and statistics that the features are not made from."""
    needed, sides = {feature.name for feature in snapshot.features}, {}
    if snapshot.function_version:  # a function may use any column
        listed = {f.name for f in snapshot.source_schema.features if f.role == "meta" and "version" in snapshot.source}
        needed |= snapshot.statistics.keys() - listed  # that of `Files` never sees the columns of a label list
        columns = [name for join in snapshot.source_schema.joins for name in join.columns]
        sides = concealing.reduced(TextLookups.of(snapshot, files).side_tables, columns, {})
    elif snapshot.has_columns:
        options = snapshot.data_options()
        transformer = FeatureTransformer(snapshot, TextLookups.of(snapshot, files), options)
        read, uses = NeededColumns.of(options, transformer, has_history=True), transformer.text_uses()
        if read.lags:  # a row may bring its series itself, and must then match the rows that have it from the join
            uses.pop(read.lags.series or "", None)
        sides = concealing.reduced(read.joins, read.names, uses)
        needed.update(read.names)
    statistics = {name: found for name, found in snapshot.statistics.items() if name in needed}
    schema = snapshot.source_schema.model_copy(update={"joins": tuple(sides)})
    snapshot = snapshot.model_copy(update={"source_schema": schema, "statistics": statistics})
    contents = {**files, **{join.file.path: data for join, data in sides.items() if join.file}}
    return snapshot, {file.path: contents[file.path] for file in snapshot.files()}


def null_numbers(texts: Iterable[str]) -> dict[str, float]:
    """Returns the number that each of these texts spells, for those that spell a finite one."""
    found: dict[str, float] = {}
    for text in texts:
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(text)):
                found[text] = int(text) if text.lstrip("+-").isdecimal() else number
    return found


def _real_nulls(
    folder: DatasetFolder, manifest: Manifest, features: Iterable[Feature], nulls: Iterable[str]
) -> dict[str, tuple[str, ...]]:
    numbers, found = null_numbers(nulls).items(), {}
    for feature in (feature for feature in features if feature.element.has_mean):
        if real := tuple(text for text, number in numbers if filling.holds_value(folder, manifest, feature, number)):
            found[feature.name] = real
    return found


def _other_classes(folder: DatasetFolder, spec: BatchSpec) -> tuple[str, ...] | None:
    labels, manifest = spec.parts.labels, spec.manifest
    if not labels or manifest.label in labels:
        return None
    file = manifest.vocabularies.get(labels[0].name)
    return tuple(folder.vocabulary(file)) if file and len(labels) == 1 else ()


def _source_options(manifest: Manifest, split: str, allowed: Collection[str]) -> dict[str, Any]:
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
    if options.get("lags") and (manifest.recipe.get("split_from") or manifest.recipe.get("split_last")):
        options.setdefault("time", manifest.recipe["split_by"])
    return options


def _feeds(source: Mapping[str, Any], split: str | None) -> bool:
    """Whether a source names this split. With None, whether it has a path that names no split."""
    named = (entry.partition("=")[0] if re.match(r"[\w-]+=", entry) else None for entry in source["paths"])
    return any((source.get("split") or name) == split for name in [*named] or [None])
