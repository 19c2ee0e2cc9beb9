"""Knows where the usual layouts of annotated datasets keep their images and their splits."""

import os
import re
from collections.abc import Collection, Sequence

from shardsmith.discovery.walking import FolderWalker
from shardsmith.parsing import text
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.sources.images.options import Images

_IMAGE_FOLDER = re.compile(r"(images|(VOC[^/]*/)*JPEGImages)/", re.IGNORECASE)
_VOC_MASKS = re.compile(r"(VOC[^/]*/)*Segmentation(Class|Object)[^/]*/")


def image_folders(top: str, images: Sequence[str]) -> list[str]:
    """Takes the images below the top of a dataset. Returns its folders `images` or `JPEGImages`, if these hold all."""
    names = (path[len(top) + 1 :] for path in images)
    matches = [_IMAGE_FOLDER.match(name) for name in names if not _VOC_MASKS.match(name)]
    return sorted({os.path.join(top, match[1]) for match in matches if match}) if all(matches) else []


def voc_image_sets(spec: Images, images: Collection[str]) -> tuple[list[LabelList], list[str]]:
    """Returns the lists of splits in the `ImageSets` beside any `JPEGImages`, and the images that are in no split."""
    lists, unlisted, walker = [], [], FolderWalker()
    for folder in sorted(set(map(os.path.dirname, images))):
        if os.path.basename(folder) != "JPEGImages" or not (files := _split_files(spec, folder, walker)):
            continue
        by_stem = {os.path.splitext(path)[0]: path for path in images if os.path.dirname(path) == folder}
        listed_images: set[str] = set()
        for split, path in files.items():
            listed = LabelList(path, spec, "train" if split == "trainval" else split)
            for number, line in text.lines(path, spec.encoding):
                if sample := by_stem.get(os.path.join(folder, line)):
                    listed.samples[len(listed.names)] = sample
                listed.lines.append(number)
                listed.names.append(line)
            lists.append(listed)
            listed_images.update(listed.samples.values())
        unlisted += [path for path in by_stem.values() if path not in listed_images]
    return lists, unlisted


def _split_files(spec: Images, folder: str, walker: FolderWalker) -> dict[str, str]:
    """Returns by split the lists for the task at hand. `trainval` counts only if it is not divided."""
    sets = os.path.join(os.path.dirname(folder), "ImageSets")
    if sets not in walker.listing(os.path.dirname(folder))[1]:
        return {}
    present, task = set(walker.walk(sets)), "Segmentation" if spec.masks else "Main"
    paths = {split: os.path.join(sets, task, f"{split}.txt") for split in ("train", "val", "test", "trainval")}
    found = {split: path for split, path in paths.items() if path in present}
    if found.keys() & {"train", "val"}:
        found.pop("trainval", None)
    return found
