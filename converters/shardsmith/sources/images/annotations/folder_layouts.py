"""Knows where the usual layouts of annotated datasets keep their images and their splits."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from shardsmith.discovery import split_names
from shardsmith.discovery.split_names import TRAIN
from shardsmith.discovery.walking import FolderWalker
from shardsmith.options.paths import ancestors
from shardsmith.parsing import text
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.sample_names import SampleNames
from shardsmith.sources.images.annotations.table import AnnotationList
from shardsmith.sources.images.annotations.yolo_dataset import YoloDataset
from shardsmith.sources.images.options import Images

_IMAGE_FOLDER = re.compile(r"(images|(VOC[^/]*/)*JPEGImages)/", re.IGNORECASE)
_VOC_MASKS = re.compile(r"(VOC[^/]*/)*Segmentation(Class|Object)[^/]*/")
_TRAINVAL = "trainval"


def image_folders(top: str, images: Sequence[str]) -> list[str]:
    """Takes the images below the top of a dataset. Returns its folders `images` or `JPEGImages`, if these hold all."""
    names = (path[len(top) + 1 :] for path in images)
    matches = [_IMAGE_FOLDER.match(name) for name in names if not _VOC_MASKS.match(name)]
    return sorted({os.path.join(top, match[1]) for match in matches if match}) if all(matches) else []


class SplitListFinder:
    """Finds the splits that come with annotations: in YOLO's YAML file, or else in lists such as `train.txt`."""

    def __init__(self, spec: Images, annotated: Sequence[AnnotationList], splits: Mapping[str, str | None]) -> None:
        """`splits` has each image, with any split that its folder or its source has given it."""
        self._spec, self._annotated, self._walker = spec, annotated, FolderWalker()
        self._images = [path for path, split in splits.items() if split in (None, TRAIN)]
        self._held_out = {split[:3] for split in splits.values() if split not in (None, TRAIN)}  # val is valid
        self.lists: list[LabelList] = []
        self.unlisted: set[str] = set()  # the images that the lists leave out

    def search(self, own_files: Iterable[str]) -> None:
        for path in sorted({listed.yaml for listed in self._annotated if listed.yaml}):
            self._add_yaml(YoloDataset.read(path, self._spec.encoding))
        if not self.lists:
            for folder, images in self._folders_near_annotations().items():
                for paths in self._files_of(folder):
                    if self._add_lists(paths, images):
                        break
        if not self.lists and any(listed.omits_empty for listed in self._annotated):
            self._add_lists(own_files, self._images)
        self.unlisted.difference_update(*(listed.samples.values() for listed in self.lists))
        is_alone = len(self.lists) == 1 and len(self.lists[0].samples) == len(self._images)
        if is_alone and _is_split_folder(os.path.dirname(self._images[0])):  # a lone folder such as val is no split
            self.lists = []

    def _add_yaml(self, dataset: YoloDataset) -> None:
        """An entry that is given for two splits belongs to the first, and an image to the nearest folder above it."""
        above = {folder: [*ancestors(folder)] for folder in set(map(os.path.dirname, self._images))}
        folders, lists = set[str]().union(*above.values()), dict[str, LabelList]()
        for split, places in dataset.entries:
            if place := next((each for each in places if each in folders), None):
                lists.setdefault(place, LabelList(dataset.path, self._spec, split))
            elif places and text.ending(places[0]) == ".txt":
                lists.setdefault(places[0], self._read(places[0], split, self._images))
        for image in self._images:
            if listed := next(filter(None, map(lists.get, above[os.path.dirname(image)])), None):
                listed.samples[len(listed.names)] = image
                listed.names.append(image)
                listed.lines.append(1)
        found = [listed for listed in lists.values() if listed.samples]
        self.lists += found
        if any(listed.split == TRAIN for listed in found):
            self.unlisted.update(image for image in self._images if image.startswith(f"{dataset.root}/"))

    def _folders_near_annotations(self) -> dict[str, list[str]]:
        """Returns the folders from the annotations up to the top of their dataset, each with the images concerned."""
        by_folder: dict[str, list[str]] = {}
        for image in self._images:
            by_folder.setdefault(os.path.dirname(image), []).append(image)
        found: dict[str, set[str]] = {}
        for listed in self._annotated:
            own = by_folder.keys() & set(map(os.path.dirname, listed.samples.values()))
            if not own:
                continue
            for folder in [*ancestors(os.path.dirname(listed.files[0]))][:3]:
                found.setdefault(folder, set()).update(own)
                if all(each.startswith(f"{folder}/") for each in own):
                    break
        return {folder: [path for each in sorted(own) for path in by_folder[each]] for folder, own in found.items()}

    def _files_of(self, folder: str) -> Iterator[list[str]]:
        """Yields the files of each place where a folder can have lists. VOC has other lists for each task."""
        with contextlib.suppress(PermissionError):
            files, folders = self._walker.listing(folder)
            if (sets := os.path.join(folder, "ImageSets")) in folders:
                inside = self._walker.walk(sets)
                for task in ("/Segmentation", "/Main", "") if self._spec.masks else ("/Main", "/Segmentation", ""):
                    yield [path for path in inside if os.path.dirname(path) == sets + task]
            yield files

    def _add_lists(self, paths: Iterable[str], images: Collection[str]) -> bool:
        """Adds the lists among some files, and says whether there are any. `trainval` counts if it is not divided."""
        named = sorted((path, split) for path in paths if (split := _split_of_list(path)))
        if not named:
            return False
        annotations = {listed.files[row] for listed in self._annotated for row in listed.samples}
        lists = [self._read(path, split, images) for path, split in named if path not in annotations]
        lists = [listed for listed in lists if listed.samples]
        is_divided = any(listed.split == TRAIN for listed in lists)
        held_out = {path for listed in lists if listed.split != _TRAINVAL for path in listed.samples.values()}
        for listed in (each for each in lists if each.split == _TRAINVAL):
            listed.split = TRAIN
            listed.samples = {row: path for row, path in listed.samples.items() if not (is_divided or path in held_out)}
        self.lists += lists
        folders = {os.path.dirname(path) for listed in lists for path in listed.samples.values()}
        folders = {each for each in folders if not _is_split_folder(each)}
        beside = {path for path in images if os.path.dirname(path) in folders}
        if any(listed.split == TRAIN for listed in lists):
            self.unlisted |= beside
        elif not any(listed.omits_empty for listed in self._annotated):  # then the annotated images are for training
            self.unlisted |= beside.difference(*(listed.samples.values() for listed in self._annotated))
        return bool(lists)

    def _read(self, path: str, split: str, images: Collection[str]) -> LabelList:
        """A line is the name of an image, and may go on with its annotation or its class."""
        listed = LabelList(path, self._spec, split)
        if split[:3] not in self._held_out:  # or else it names the images of that split, and not their namesakes
            samples = SampleNames({image: os.path.basename(image) for image in images})
            for number, line in text.lines(path, self._spec.encoding):
                listed.lines.append(number)
                listed.names.append(_name_in(line, samples))
            listed.samples = samples.join(listed.names, listed.place)
        return listed


def _name_in(line: str, samples: SampleNames) -> str:
    words = line.split()
    if len(words) < 2 or not samples.find(words[0]):
        return line
    whole = samples.find(line)
    return line if whole and " " in os.path.basename(whole.paths[0]) else words[0]


def _split_of_list(path: str) -> str | None:
    name = os.path.basename(path).lower().removeprefix("autosplit_")
    if not name.endswith(".txt") or not split_names.may_name_splits([name], 0, with_train=True):
        return None
    return _TRAINVAL if name == "trainval.txt" else _plain_split(name)


def _is_split_folder(folder: str) -> bool:
    return any(map(_plain_split, folder.split("/")[-2:]))


def _plain_split(name: str) -> str | None:
    found = split_names.read(name)
    return found.split if found and found.is_plain else None
