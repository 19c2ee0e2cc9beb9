"""What a published version asks of the next one: the same options, the same schema, and no input gone."""

import os
from collections.abc import Sequence
from typing import Any

from shardsmith.build.task import Task
from shardsmith.records import arrays
from shardsmith.sources.files import shown
from shardsmith.sources.schema import Schema
from shardsmith.sources.table.block import TablePiece
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError, DatasetError, UsageError
from shardsmith.spec.recipe import DataOptions
from shardsmith.store import parquet
from shardsmith.store.folder import MANIFEST, Folder
from shardsmith.store.manifest import Manifest


def manifest(folder: Folder) -> Manifest | None:
    return folder.manifest() if os.path.lexists(folder.root / MANIFEST) else None


def schema(folder: Folder, published: Manifest, rebuild: bool, notes: list[str]) -> Schema:
    label = published.label
    vocabulary = published.vocabularies.get(label.name) if label else None
    try:
        classes = folder.vocabulary(vocabulary) if vocabulary else []
    except DatasetError:
        if not rebuild:
            raise
        classes = []
        notes.append("The label's vocabulary was damaged, so its classes are numbered anew, in sorted order.")
    return Schema(features=published.features, classes=tuple(classes), spelling=published.spelling)


def recipe(options: DataOptions) -> dict[str, Any]:
    """Returns the options as the manifest has them."""
    values = options.model_dump(exclude={"sources"})
    values["sources"] = [
        {
            "kind": source.kind,
            **source.model_dump(exclude_defaults=True),
            "paths": [*map(wording.printable, source.paths)],
        }
        for source in options.sources
    ]
    return dict(_as_json(values))


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, list | tuple) else value


def check_options(folder: Folder, published: Manifest, options: DataOptions) -> None:
    old, new = _settings(published.recipe), _settings(recipe(options))
    changes = [
        f"{name} was {old.get(name, 'not set')} and is now {new.get(name, 'not set')}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
    if changes:
        raise UsageError(
            f"{folder.root} was converted with other options: {wording.printable('; '.join(changes))}. "
            "Use --rebuild to convert all of it again with the new ones, or choose another folder."
        )


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    """Flattens a recipe. Paths may change from run to run, and so may the number of sources."""
    flat = {name: value for name, value in values.items() if name != "sources" and value is not None}
    for source in values["sources"]:
        for name, value in source.items():
            if name not in ("paths", "split") and value not in flat.setdefault(name, []):
                flat[name].append(value)
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in flat.items()}


def fingerprints(pieces: Sequence[TablePiece], keys: Sequence[str]) -> bytes:
    """Returns the Parquet table of a version's inputs. `keys` has the task of each piece."""
    return parquet.to_bytes(
        {
            "path": arrays.from_strings([piece.input.path for piece in pieces]),
            "split": arrays.from_strings([piece.input.split for piece in pieces]),
            "size": arrays.from_ints([piece.input.size for piece in pieces]),
            "mtime_ns": arrays.from_ints([piece.input.mtime_ns for piece in pieces]),
            "start": arrays.from_ints([piece.start for piece in pieces]),
            "end": arrays.from_ints([piece.end for piece in pieces]),
            "hash": arrays.from_strings([piece.digest for piece in pieces]),
            "task": arrays.from_strings(keys),
        }
    )


def is_same(folder: Folder, old: Manifest, new: Manifest, tasks: Sequence[Task]) -> bool:
    """Whether a new version would say nothing but that some inputs were touched."""
    same_files = old.splits == new.splits and old.vocabularies == new.vocabularies
    if not same_files or _settings(old.recipe) != _settings(new.recipe):
        return False
    try:
        keys = parquet.from_bytes(folder.read(old.inputs)).column("task").to_pylist()
    except DatasetError:
        return False
    return set(keys) == {task.key for task in tasks}


def check_inputs(folder: Folder, published: Manifest, pieces: Sequence[TablePiece]) -> None:
    """Refuses to drop the records of an input that is gone or empty. One that has only moved is not gone."""
    paths = set(arrays.from_strings([piece.input.path for piece in pieces]).to_pylist())
    digests = {piece.digest for piece in pieces}
    earlier = parquet.from_bytes(folder.read(published.inputs)).select(["path", "hash"]).to_pylist()
    gone = list(
        dict.fromkeys(row["path"] for row in earlier if row["path"] not in paths and row["hash"] not in digests)
    )
    if gone:
        others = f", and {wording.count(len(gone) - 1, 'other')} too" if len(gone) > 1 else ""
        raise DataError(
            f"{shown(gone[0])} is in version {published.version} of {folder.root}, and is now gone, empty or not "
            f"among the sources{others}. Bring it back, or use --rebuild to publish a version without its records."
        )
