"""Describes a version to TensorFlow Datasets, so that it reads the shards as they are."""

import json
import os
import re
from collections.abc import Iterator, Mapping

from shardsmith.features import tfds
from shardsmith.messages import wording
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest


class TfdsFiles:
    """Names the shards and writes the metadata as TFDS expects them. What it has to change goes into `notes`."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest, notes: list[str]) -> None:
        self._folder, self._manifest, self._notes = folder, manifest, notes
        words = "_".join(re.findall(r"[a-z0-9]+", os.path.basename(folder.root).lower()))
        self._name = words if words[:1].isalpha() else f"dataset_{words}".rstrip("_")
        self._splits = {name: name for name in manifest.splits}
        if "all" in self._splits:
            self._splits["all"] = max(manifest.splits, key=len) + "_all" if "all_" in self._splits else "all_"
            notes.append(
                f'Split "all" was renamed to {wording.quote(self._splits["all"])}, because TFDS reserves that name.'
            )

    def shard_name(self, split: str, place: str) -> str:
        return f"{self._name}-{self._splits[split]}.tfrecord-{place}"

    def files(self, split_bytes: Mapping[str, int]) -> Iterator[tuple[str, str]]:
        """Yields names and contents. TFDS sees no dataset before the last is there."""
        manifest, features, optional = self._manifest, {}, []
        for feature in manifest.features:
            classes = self._folder.vocabulary(manifest.vocabularies[feature.name]) if feature.has_classes else []
            if classes and all(name and name == name.strip() and not {*name} & {"\n", "\r"} for name in classes):
                yield f"{feature.name}.labels.txt", "\n".join(classes) + "\n"
            elif classes:
                self._notes.append(
                    f"The classes of {wording.quote(feature.name)} have no names, because TFDS would change one."
                )
            label = tfds.connector("class_label_feature.ClassLabel", classLabel={"numClasses": str(len(classes))})
            features[feature.name] = label if classes else feature.tfds_form()
            if manifest.overall(feature.name).missing and not feature.keys[0].many:
                features[feature.name] = tfds.sequence(features[feature.name])
                optional.append(feature.name)
        if optional:
            self._notes.append(
                f"Each of {wording.listing(optional)} is exported as a sequence, which is empty for a missing value."
            )
        yield "features.json", json.dumps(tfds.dictionary(features), indent=1) + "\n"
        yield "dataset_info.json", json.dumps(self._info(split_bytes), indent=1) + "\n"

    def _info(self, split_bytes: Mapping[str, int]) -> tfds.Json:
        manifest = self._manifest
        splits = [
            {
                "name": self._splits[name],
                "numBytes": str(split_bytes[name]),
                "shardLengths": [str(shard.records) for shard in split.shards],
                "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
            }
            for name, split in manifest.splits.items()
        ]
        info: tfds.Json = {
            "name": self._name,
            "version": f"{manifest.version}.0.0",
            "fileFormat": "tfrecord",
            "splits": splits,
        }
        inputs = {f.name: {"featureKey": f.name} for f in manifest.features if f.role == "input"}
        if manifest.label and inputs:
            info["supervisedKeys"] = {
                "tuple": {"items": [{"dict": {"dict": inputs}}, {"featureKey": manifest.label.name}]}
            }
        return info
