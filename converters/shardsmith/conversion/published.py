"""The published version, with the options and the schema that the next version must keep."""

import glob
import json
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from shardsmith.conversion.groups import REVISION
from shardsmith.conversion.provenance import Provenance
from shardsmith.layouts.catalog import DEFAULT_LAYOUT
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.columns import matches
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.recipe import DataOptions, Recipe, merged_entries
from shardsmith.store import split_key
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File, LargeFile, Manifest
from shardsmith.store.schema import Schema


class PublishedVersion:
    """The version that a run starts from."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    @classmethod
    def find(cls, folder: DatasetFolder) -> "PublishedVersion | None":
        return cls(folder, folder.latest()) if folder.is_published() else None

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance.read(self.folder, self.manifest)

    def is_up_to_date(self, stamp: str | None, recipe: Recipe) -> bool:
        """Whether it has the same inputs and options, no missing file, and only rejects and doubts that are allowed."""
        manifest = self.manifest
        total = manifest.rejected + manifest.records
        if stamp is None or manifest.stamp != stamp or not recipe.allows(manifest.rejected, total):
            return False
        if any(doubt.check not in recipe.allow for doubt in manifest.doubts):
            return False
        if recipe.add_columns and manifest.rejected:  # they may have been rejected for a new column
            return False
        try:
            self.folder.check_sizes(files := self.folder.files(manifest))
            small = [file for file in files if not isinstance(file, LargeFile)]
            return all(self.folder.filesystem.map(lambda file: bool(self.folder.read(file)), small))
        except DatasetError:
            return False

    @property
    def is_outdated(self) -> bool:
        """Whether another revision of the converter has read its inputs."""
        return self.manifest.revision != REVISION

    @property
    def kind(self) -> str:
        return str(self.manifest.recipe["sources"][0]["kind"])

    @property
    def starts(self) -> dict[str, str]:
        """The first time or number of each split that has one."""
        return self.manifest.split_starts or self.manifest.recipe.get("split_from") or {}

    def schema(self, *, may_recount: bool = False) -> Schema:
        """With `may_recount`, classes whose file is damaged are left to be found again, which `check_ids` checks."""
        manifest, label = self.manifest, self.manifest.label
        features = manifest.source_features or manifest.features
        classes = []
        if label and label.name in manifest.vocabularies and not (may_recount and label.name in self.lost_vocabularies):
            classes = self.folder.vocabulary(manifest.vocabularies[label.name])
        words = [f.name for f in features if f.is_sequence and f.name in manifest.counted]
        bare = sorted(name for name, split in manifest.splits.items() if not split.labelled)
        return Schema(
            features=features,
            classes=classes,
            spelling=manifest.spelling,
            id_spellings=manifest.id_spellings,
            unlabelled=bare,
            words=words,
            optional=manifest.optional_columns or (),
            joins=manifest.joins or (),
            has_old_rules=manifest.has_old_rules,
        )

    @cached_property
    def lost_vocabularies(self) -> dict[str, File]:
        """By feature, the vocabulary files that are missing or damaged."""
        lost = {}
        for name, file in self.manifest.vocabularies.items():
            try:
                self.folder.read(file)
            except DatasetError:
                lost[name] = file
        return lost

    def check_ids(self, vocabularies: Mapping[str, File]) -> None:
        """Refuses vocabularies that were counted again in place of lost ones, unless they came out the same."""
        for name, file in self.lost_vocabularies.items():
            if vocabularies.get(name, file) != file:
                raise DatasetError(
                    f"{self.folder.locate(file)}, the vocabulary of {wording.quote(name)}, is missing or damaged, and "
                    "counting it again gives other ids. Nothing was published. Restore the file from a copy, or "
                    "convert into a new folder and train again."
                )

    def changes(self, options: DataOptions) -> dict[str, tuple[object, object]]:
        """Returns the old and the new value of each data option that differs. None means that it is not set."""
        now = with_layout(stored_options(options), options.layout or self.manifest.layout)
        old, new = _settings(self.manifest.recipe), _settings(now)
        if self.manifest.has_old_rules:  # then partition folders are left out by default, so False says nothing new
            old, new = ({**each, "partitions": each.get("partitions") or None} for each in (old, new))
        return {
            name: (old.get(name), new.get(name))
            for name in sorted(old.keys() | new.keys())
            if old.get(name) != new.get(name) or _globs(old.get(name)) != _globs(new.get(name))
        }

    def reads_differently(self, options: DataOptions) -> bool:
        """Whether an option differs that needs no `--rebuild`, but makes the run read all inputs again."""
        old, new = self.manifest.recipe["sources"], stored_options(options)["sources"]
        return any(
            {str(each[name]) for each in old if name in each} != {str(each[name]) for each in new if name in each}
            for name in options.sources[0].changeable_options
        )

    def _is_about_new_columns(self, option: str, options: DataOptions) -> bool:
        """Whether an option has only gained entries, none of which matches a published column."""
        first = options.sources[0]
        if option not in first.per_column_options or option not in first.merged_options:
            return False
        before = merged_entries(source.get(option, ()) for source in self.manifest.recipe["sources"])
        now, stored = options.merged(option), (*(self.manifest.source_features or ()), *self.manifest.features)
        gained = [item if isinstance(item, str) else item[0] for item in now if item not in before]
        is_kept = [item for item in now if item in before] == before
        return is_kept and not any(matches(feature.name, pattern) for feature in stored for pattern in gained)

    def _can_move_starts(self, options: DataOptions) -> bool:
        """The run checks that they move forward, once it knows the type of the key."""
        return self.starts.keys() == set(options.time_splits) and not split_key.of(self.manifest).is_alphabetical

    def check_options(self, options: DataOptions, *, rebuild: bool, adds_columns: bool = False) -> None:
        if self.kind != options.sources[0].kind:
            raise UsageError(f"{self.folder.root} is a dataset of kind {self.kind}. Choose another folder.")
        if rebuild:
            return
        if options.layout not in (None, self.manifest.layout):
            raise UsageError(
                f"{self.folder.root} has the {self.manifest.layout} layout, not {options.layout}. Leave out --layout "
                f"to keep it, or change it with `shardsmith compact {self.folder.root} --layout {options.layout}`."
            )
        changes = [
            f"{name} was {'not set' if old is None else old} and is now {'not set' if new is None else new}"
            for name, (old, new) in self.changes(options).items()
            if not (adds_columns and self._is_about_new_columns(name, options))
            if not (name in ("split_from", "split_last") and self._can_move_starts(options))
        ]
        if changes:
            raise UsageError(
                f"{self.folder.root} was converted with other options: {wording.printable('; '.join(changes))}. "
                "Use --rebuild to convert all of it again with the new ones, or choose another folder."
            )


def stored_options(options: DataOptions) -> dict[str, Any]:
    """Returns the options as the manifest has them, with absolute paths."""
    values = options.model_dump(exclude={"sources"})
    values["sources"] = [source.with_paths(_absolute) for source in options.sources]
    return with_layout(json.loads(json.dumps(values)), options.layout)


def with_layout(options: Mapping[str, Any], layout: str | None) -> dict[str, Any]:
    """Returns stored options with this layout. They do not name the default, `rows`."""
    others = {name: value for name, value in options.items() if name != "layout"}
    return others if layout in (None, DEFAULT_LAYOUT) else others | {"layout": layout}


def _absolute(entry: str) -> str:
    split, path = paths.split_prefix(entry)
    path, here = paths.expanded(path), os.getcwd()
    whole = paths.join(here if os.path.exists(path) else glob.escape(here), path)
    return wording.printable(whole if split is None else f"{split}={whole}")


def _globs(option: object) -> list[str]:
    """Where two globs fit a column the last one wins, so their order counts."""
    return list(filter(glob.has_magic, option)) if isinstance(option, dict) else []


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    """Flattens a recipe. Paths and encodings may change from run to run, and so may the number of sources."""
    flat = {name: value for name, value in values.items() if name != "sources" and value not in (None, {})}
    for source in values["sources"]:
        model = KINDS[source["kind"]]
        ignored = {"split", *model.path_options, *model.per_file_options(), *model.changeable_options}
        # A file that another option names may move too. Whatever reads it compares its contents.
        for name, value in model.change_paths(source, lambda _: "FILE").items():
            if name not in ignored and value not in flat.setdefault(name, []):
                flat[name].append(value)
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in flat.items()}
