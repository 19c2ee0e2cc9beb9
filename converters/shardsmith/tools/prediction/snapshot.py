"""Captures what a preprocessor needs from a dataset and a loader, and saves and loads it as a folder."""

import json
import logging
import math
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
import xxhash

from shardsmith import filesystems, reader
from shardsmith.conversion.published import PublishedVersion
from shardsmith.features.catalog import AnyFeature
from shardsmith.features.statistics import Statistics
from shardsmith.options import paths, wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.reader.batch_spec import RECORD_NUMBER, BatchSpec
from shardsmith.reader.views.base import View
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File, Manifest, Stored
from shardsmith.store.schema import Schema

FORMAT, FORMAT_VERSION = "shardsmith-preprocessor", 2

_NAME = "preprocessor.json"
_SAVE_AGAIN = "Copy the whole folder again, or save the preprocessor again."


class SavedView(Stored):
    """A view as JSON: the name of its class and its arguments."""

    type: str
    options: dict[str, Any]  # those that are not at their defaults

    @classmethod
    def of(cls, view: View) -> "SavedView":
        if getattr(reader, type(view).__name__, None) is not type(view):
            raise UsageError(f"a preprocessor takes only the views of shardsmith.reader, got {type(view).__name__}.")
        given = {name: _to_json(value) for name, value in view._given_options().items()}
        return cls(type=type(view).__name__, options=given)

    def view(self) -> View:
        kind = vars(reader).get(self.type)
        if not (isinstance(kind, type) and issubclass(kind, View)):
            raise ValueError(f"there is no view {wording.quote(self.type)}")
        return kind(**{name: _from_json(value) for name, value in self.options.items()})


def _to_json(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return bytes.fromhex(value["bytes"]) if "bytes" in value else float(value["float"])


class Snapshot(Stored):
    """The contents of preprocessor.json. docs/prediction.md describes the fields."""

    format: Literal["shardsmith-preprocessor"]
    format_version: Literal[1, 2]
    source: dict[str, Any]
    source_schema: Schema
    features: tuple[AnyFeature, ...]
    views: dict[str, SavedView]
    unfilled: tuple[str, ...] = ()  # the features for whose gaps the loader had no value. Format 1 makes them 0.
    statistics: dict[str, Statistics]
    scaling: dict[str, list[float]]
    vocabularies: dict[str, File]
    tokenizer: File | None = None
    other_classes: tuple[str, ...] | None = None  # of the loader's label, if that is not the dataset's

    def files(self) -> list[File]:
        joined = (join.file for join in self.source_schema.joins)
        return [*self.vocabularies.values(), *filter(None, [self.tokenizer, *joined])]

    def only(self, names: Collection[str]) -> "Snapshot":
        """Returns the snapshot of a loader that has only these of the features."""
        features = tuple(feature for feature in self.features if feature.name in names)
        views = {name: view for name, view in self.views.items() if name in names}
        return self.model_copy(update={"features": features, "views": views})


def capture(folder: DatasetFolder, spec: BatchSpec) -> tuple[Snapshot, dict[str, bytes]]:
    """Returns the snapshot of a loader, and the contents of its vocabulary files by path."""
    manifest, inputs = spec.manifest, {field.name for field in spec.inputs}
    if spec.width:
        raise UsageError(
            "a preprocessor makes one sample of each row, but this loader gives groups. Make it from a loader with the "
            "same features and views but without groups, and stack the rows of a group yourself."
        )
    inputs -= {f"{label.name}_mask" for label in spec.parts.labels} - {feature.name for feature in manifest.features}
    inputs -= {RECORD_NUMBER} if spec.parts.record_number else set()
    if manifest.recipe["sources"][0]["kind"] not in KINDS:
        raise UsageError(f"{folder.root} was adopted and not converted, so it has no raw input that could be prepared.")
    features = {
        owner.name: owner for field, owner in zip(spec.fields, spec.owners, strict=True) if field.name in inputs
    }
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
    snapshot = Snapshot(
        format=FORMAT,
        format_version=FORMAT_VERSION,
        source=_source_options(manifest, spec.split),
        source_schema=schema.model_copy(update=changes),
        features=tuple(features.values()),
        views={name: SavedView.of(view) for name, view in spec.views.items() if name in features},
        unfilled=tuple(gaps.feature.name for gaps, _ in spec.unfilled if gaps.feature.name in features),
        statistics={feature.name: manifest.overall(feature.name) for feature in manifest.features},
        scaling={name: list(pair) for name in features if (pair := manifest.moments(name))},
        vocabularies=vocabularies,
        tokenizer=manifest.tokenizer if any(feature.is_sequence for feature in features.values()) else None,
        other_classes=_other_classes(folder, spec),
    )
    return snapshot, {file.path: folder.read(file) for file in snapshot.files()}


def _other_classes(folder: DatasetFolder, spec: BatchSpec) -> tuple[str, ...] | None:
    labels, manifest = spec.parts.labels, spec.manifest
    if not labels or manifest.label in labels:
        return None
    file = manifest.vocabularies.get(labels[0].name)
    return tuple(folder.vocabulary(file)) if file and len(labels) == 1 else ()


def _source_options(manifest: Manifest, split: str) -> dict[str, Any]:
    """Merges the options of the dataset's sources. Where they conflict, those of the source of `split` are used."""
    sources = manifest.recipe["sources"]
    model = KINDS[sources[0]["kind"]]
    chosen = next((each for each in sources if _feeds(each, split)), sources[0])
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
        elif name not in model.syntax_options:
            options |= {name: chosen[name]} if name in chosen else {}
            logging.getLogger("shardsmith").warning(
                "The dataset's sources differ in %s. New input is read with %s=%r.", name, name, chosen.get(name)
            )
    if keys := {key for join in manifest.joins or () for key in join.keys}:  # new input must have them
        options["exclude"] = [name for name in options.get("exclude", ()) if clean(name) not in keys]
    if options.get("lags") and manifest.recipe.get("split_from"):
        options.setdefault("time", manifest.recipe["split_by"])
    return options


def _feeds(source: Mapping[str, Any], split: str) -> bool:
    return source.get("split") == split or any(entry.startswith(f"{split}=") for entry in source["paths"])


def save(path: str | os.PathLike[str], snapshot: Snapshot, files: Mapping[str, bytes]) -> None:
    """Vocabularies are named by their contents and the JSON is replaced last, so an interrupted save breaks nothing."""
    if not filesystems.of(os.fspath(path)).is_local:
        raise UsageError(f"{paths.shown(os.fspath(path))} is not a local folder. Save to one, and upload that.")
    fields = snapshot.model_dump(mode="json", exclude_none=True)
    document = json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode() + b"\n"
    try:
        for name, data in (*files.items(), (_NAME, document)):
            (target := Path(path, name)).parent.mkdir(parents=True, exist_ok=True)
            (partial := target.with_name(f".{os.urandom(8).hex()}.partial")).write_bytes(data)
            partial.replace(target)
    except OSError as error:
        raise UsageError(f"{paths.shown(os.fspath(path))}: {error.strerror}. Save to a writable folder.") from error


def _checksum(fields: Mapping[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(fields).encode())


def load(path: str | os.PathLike[str]) -> tuple[Snapshot, dict[str, bytes]]:
    root = paths.absolute(os.fspath(path))
    place = paths.shown(f"{root}/{_NAME}")
    if not filesystems.exists(f"{root}/{_NAME}"):
        raise DatasetError(f"{place} does not exist. Give the folder that Preprocessor.save wrote.")
    try:
        fields = json.loads(filesystems.read(f"{root}/{_NAME}"))
    except (ValueError, RecursionError):
        raise DatasetError(f"{place} is damaged: it is not valid JSON. {_SAVE_AGAIN}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise DatasetError(f"{place} is not a saved preprocessor. Give the folder that Preprocessor.save wrote.")
    if isinstance(found := fields.get("format_version"), int) and found > FORMAT_VERSION:
        raise DatasetError(
            f"{place} has format version {found}, and this Shardsmith reads up to {FORMAT_VERSION}. Upgrade Shardsmith."
        )
    if fields.pop("checksum", None) != _checksum(fields):
        raise DatasetError(f"{place} is damaged or was edited: it fails its checksum. {_SAVE_AGAIN}")
    try:
        snapshot = Snapshot.model_validate(fields)
        for view in snapshot.views.values():
            view.view()
    except (pydantic.ValidationError, ValueError, TypeError) as error:
        problem = wording.printable(re.sub(r"\s+", " ", str(error))[:200])
        raise DatasetError(f"{place} uses something that this release lacks ({problem}). Upgrade Shardsmith.") from None
    return snapshot, {file.path: _read(root, file) for file in snapshot.files()}


def _read(root: str, file: File) -> bytes:
    path = f"{root}/{file.path}"
    data = filesystems.read(path) if filesystems.exists(path) else b""
    if xxhash.xxh3_128_hexdigest(data) != file.hash:
        raise DatasetError(f"{paths.shown(path)} is missing or damaged. {_SAVE_AGAIN}")
    return data
