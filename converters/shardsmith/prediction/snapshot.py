"""What a preprocessor knows of a dataset and a loader, and its saved form as a folder."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic
import xxhash

from shardsmith import filesystems
from shardsmith.features.catalog import AnyFeature
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options import functions, paths
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import ColumnSource, Source
from shardsmith.reader.views.saved import SavedView
from shardsmith.store.manifest import File, Stored
from shardsmith.store.schema import Schema

FORMAT, FORMAT_VERSION = "shardsmith-preprocessor", 2

_NAME = "preprocessor.json"
_ANY_PATH = ["rows"]  # a source needs a path, even if only its options are used
_SAVE_AGAIN = "Copy the whole folder again, or save the preprocessor again."


class Snapshot(Stored):
    """The contents of preprocessor.json. docs/format.md describes the main fields."""

    format: Literal["shardsmith-preprocessor"]
    format_version: Literal[1, 2]
    source: dict[str, Any]  # the kind and its options. Where the sources differ, those of the loader's split.
    source_schema: Schema
    features: tuple[AnyFeature, ...]
    views: dict[str, SavedView]
    stacks: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  # the arrays in each matrix, in the order of its columns
    is_one_side: bool = False  # whether a path is always read as queries or documents, and never as relations
    as_dict: bool = True  # whether the arrays come in a dict, or the only one comes bare
    unfilled: tuple[str, ...] = ()  # the features for whose gaps the loader had no value. Format 1 makes them 0.
    statistics: dict[str, Statistics]
    scaling: dict[str, list[float]]
    vocabularies: dict[str, File]
    tokenizer: File | None = None
    other_classes: tuple[str, ...] | None = None  # of the loader's label, if that is not the dataset's
    real_nulls: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  # the `null` texts whose numbers a feature also holds
    allowed: tuple[str, ...] = ()  # the checks that do not stop new input

    @pydantic.field_validator("source")
    @classmethod
    def _names_no_code(cls, source: dict[str, Any]) -> dict[str, Any]:
        return functions.without_functions(source)

    @property
    def source_class(self) -> type[Source]:
        return KINDS[self.source["kind"]]

    @property
    def has_columns(self) -> bool:
        """Whether its kind of input has named columns, as tables and arrays do."""
        return issubclass(self.source_class, ColumnSource)

    @property
    def function_version(self) -> str | None:
        """The version of the user's function, if the dataset was converted with one."""
        return self.source.get(self.source_class.function_options[1])

    def data_options(self, function: Callable[[Any], Any] | None = None) -> DataOptions:
        return DataOptions(sources=[self.new_source(_ANY_PATH, function)])

    def new_source(self, given: Any, function: Callable[[Any], Any] | None = None) -> Source:
        """Returns a source with the dataset's options. If `given` is a source already, its format options are kept."""
        model, options = self.source_class, dict(self.source)
        if function:
            options[model.function_options[0]] = function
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

    def files(self) -> list[File]:
        joined = (join.file for join in self.source_schema.joins)
        return [*self.vocabularies.values(), *filter(None, [self.tokenizer, *joined])]

    def only(self, names: Collection[str]) -> "Snapshot":
        """Returns the snapshot of a loader that has only these of the features, and stacks none."""
        features = tuple(feature for feature in self.features if feature.name in names)
        views = {name: view for name, view in self.views.items() if name in names}
        return self.model_copy(update={"features": features, "views": views, "stacks": {}})


def save(path: str | os.PathLike[str], snapshot: Snapshot, files: Mapping[str, bytes]) -> None:
    """Vocabularies are named by their contents and the JSON is replaced last, so an interrupted save breaks nothing.

    The files of a preprocessor that it replaces are deleted, because they may hold values that this one leaves out.
    """
    if not filesystems.of(os.fspath(path)).is_local:
        raise UsageError(f"{paths.shown(os.fspath(path))} is not a local folder. Save to one, and upload that.")
    fields = snapshot.model_dump(mode="json", exclude_none=True)
    document = json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode() + b"\n"
    replaced = []
    with contextlib.suppress(DatasetError):
        replaced = [file.path for file in _parse(paths.absolute(os.fspath(path))).files() if file.path not in files]
    try:
        for name, data in (*files.items(), (_NAME, document)):
            (target := Path(path, name)).parent.mkdir(parents=True, exist_ok=True)
            (partial := target.with_name(f".{os.urandom(8).hex()}.partial")).write_bytes(data)
            partial.replace(target)
        for name in replaced:
            Path(path, name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{paths.shown(os.fspath(path))}: {error.strerror}. Save to a writable folder.") from error


def _checksum(fields: Mapping[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(fields).encode())


def load(path: str | os.PathLike[str]) -> tuple[Snapshot, dict[str, bytes]]:
    snapshot = _parse(root := paths.absolute(os.fspath(path)))
    return snapshot, {file.path: _read(root, file) for file in snapshot.files()}


def _parse(root: str) -> Snapshot:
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
    if found == 1:
        fields["source_schema"]["has_old_rules"] = True
    try:
        snapshot = Snapshot.model_validate(fields)
        for view in snapshot.views.values():
            view.view()
    except (ValueError, TypeError) as error:
        problem = error.errors()[0]["loc"] if isinstance(error, pydantic.ValidationError) else [error]
        what = wording.printable(".".join(map(str, problem)))
        raise DatasetError(f"{place} uses something that this Shardsmith lacks ({what}). Upgrade Shardsmith.") from None
    return snapshot


def _read(root: str, file: File) -> bytes:
    path = f"{root}/{file.path}"
    data = filesystems.read(path) if filesystems.exists(path) else b""
    if xxhash.xxh3_128_hexdigest(data) != file.hash:
        raise DatasetError(f"{paths.shown(path)} is missing or damaged. {_SAVE_AGAIN}")
    return data
