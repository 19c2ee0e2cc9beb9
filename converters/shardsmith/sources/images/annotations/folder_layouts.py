"""Knows where the usual layouts of annotated datasets keep their images and their splits."""

import os
import re
from collections.abc import Collection, Iterable, Sequence

from shardsmith.discovery.walking import FolderWalker
from shardsmith.parsing import text
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.sample_names import SampleNames
from shardsmith.sources.images.options import Images

_IMAGE_FOLDER = re.compile(r"(images|(VOC[^/]*/)*JPEGImages)/", re.IGNORECASE)
_YOLO_LIST = re.compile(r"(autosplit_)?(train|val|valid|test)(20\d\d)?\.txt")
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
            listed = _split_list(spec, path, "train" if split == "trainval" else split)
            stems = (os.path.join(folder, name) for name in listed.names)
            listed.samples = {row: by_stem[stem] for row, stem in enumerate(stems) if stem in by_stem}
            lists.append(listed)
            listed_images.update(listed.samples.values())
        unlisted += [path for path in by_stem.values() if path not in listed_images]
    return lists, unlisted


def yolo_image_lists(spec: Images, paths: Iterable[str], images: Collection[str]) -> list[LabelList]:
    """Returns the lists of splits among some text files. Darknet and CVAT write train.txt with a path on each line."""
    named = [(path, match[2]) for path in paths if (match := _YOLO_LIST.fullmatch(os.path.basename(path)))]
    lists = [_split_list(spec, path, split) for path, split in named]
    samples = SampleNames({path: os.path.basename(path) for path in images})
    for listed in lists:
        listed.samples = samples.join(listed.names, listed.place)
    return [listed for listed in lists if listed.samples]


def _split_list(spec: Images, path: str, split: str) -> LabelList:
    lines = dict(text.lines(path, spec.encoding))
    return LabelList(path, spec, split, lines=list(lines), names=list(lines.values()))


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
