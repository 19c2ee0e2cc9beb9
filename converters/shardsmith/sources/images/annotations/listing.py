"""Takes annotations into account while images are listed: they are no samples, give splits, and can lack images."""

import os
from collections.abc import Callable, Iterator, MutableMapping

from shardsmith.discovery import split_names
from shardsmith.discovery.files import ABSENT, Input, InputFinder, PathMatch
from shardsmith.messages import wording
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.schema import class_file
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.sample_labels import SampleOrigin
from shardsmith.sources.images.annotations import finding, folder_layouts, joining
from shardsmith.sources.images.annotations.table import AnnotationList
from shardsmith.sources.images.options import Images


class SourceAnnotations:
    """The boxes and the masks of one source."""

    def __init__(self, spec: Images, notes: list[Note]) -> None:
        self.spec, self._notes = spec, notes
        self._box_files, self._mask_files = (list(finding.named_files(spec, each)) for each in (spec.boxes, spec.masks))
        self.own_files = {path for named in self._mask_files for path in named.with_ending(".png")}
        self.own_files.update(
            path
            for named in self._box_files
            for ending in (".json", ".xml", ".txt")
            for path in named.with_ending(ending)
        )
        self.own_files.update(*(named.outputs for named in self._box_files))
        self.boxes: list[AnnotationList] = []
        self.masks: list[AnnotationList] = []
        self.split_lists: list[LabelList] = []

    def matches(self, finder: InputFinder, is_image: Callable[[str], bool]) -> Iterator[PathMatch]:
        """Does what `finder.matches` does, but goes on from the top of a dataset to its folders of images."""
        for entry in self.spec.paths:
            entries = [entry]
            for match in (each for each in finder.matches(self.spec, [entry]) if each.is_folder and not each.base):
                images = [path for path in finder.walk(match.path) if is_image(path) and path not in self.own_files]
                if folders := folder_layouts.image_folders(match.path, images):
                    self._notes.append(f"Took the images from {wording.listing(map(shown, folders), 3)}.")
                    entries = [f"{match.split}={folder}" if match.split else folder for folder in folders]
            yield from finder.matches(self.spec.model_copy(update={"paths": entries}))

    def join(self, options: DataOptions, origins: MutableMapping[str, SampleOrigin]) -> list[Input]:
        """Reads the annotations and finds their images.

        Returns an input for each annotation that has no image. `origins` gains those, and loses the images to skip.
        """
        spec, notes = self.spec, self._notes
        if not (images := [path for path, origin in origins.items() if origin.spec is spec]):
            return []
        if spec.boxes:
            names = class_file.of(options)
            groups = [group for named in self._box_files for group in finding.box_groups(spec, named, names, notes)]
            self.boxes = joining.join(groups, images, notes)
        if spec.masks:
            self.masks = joining.join([finding.mask_lists(spec, named) for named in self._mask_files], images, notes)
        self._take_splits_from_names()
        absent = [input for listed in (*self.boxes, *self.masks) for input in self._without_images(listed, origins)]
        if not spec.labels:
            self._take_splits_from_lists(images, origins)
        return absent

    def _take_splits_from_lists(self, images: list[str], origins: MutableMapping[str, SampleOrigin]) -> None:
        splits = {path: origins[path].split for path in images}
        found = folder_layouts.SplitListFinder(self.spec, [*self.boxes, *self.masks], splits)
        found.search(self.own_files)
        self.split_lists, unlisted = found.lists, found.unlisted
        if unlisted or any(listed.split != split_names.TRAIN for listed in found.lists):
            files = wording.listing(dict.fromkeys(shown(listed.path) for listed in found.lists), 3)
            skipped = f", and skipped {wording.count(len(unlisted), 'image')} in none of them" if unlisted else ""
            self._notes.append(f"Took the splits from {files}{skipped}.")
        for path in unlisted:
            del origins[path]

    def _take_splits_from_names(self) -> None:
        """With train.json and val.json, or train/a.json and val/a.json, the images of both can lie in one folder."""
        lists = [*self.boxes, *self.masks]
        named = split_names.read_all(listed.path for listed in lists)
        folders = split_names.read_all(os.path.dirname(listed.path) for listed in lists).splits
        for listed in lists:
            if listed.path in named.splits or listed.path in named.doubtful or os.path.dirname(listed.path) in folders:
                listed.split = listed.named_split

    def _without_images(self, listed: AnnotationList, origins: MutableMapping[str, SampleOrigin]) -> Iterator[Input]:
        held_out = listed.split if listed.split != split_names.TRAIN else None
        split = next((origins[path].split for path in listed.samples.values()), self.spec.split) or held_out
        for path, problem in joining.without_images(listed).items():
            listed.problems[path] = problem
            if path not in origins:
                origins[path] = SampleOrigin(os.path.dirname(path), split, self.spec)
                yield Input(path, split, ABSENT)
