"""Finds the files that `--boxes` and `--masks` name, and reads them in whichever format they have."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.ordering import natural_sorted
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.parsing import text
from shardsmith.schema import class_file
from shardsmith.schema.class_file import ClassFile
from shardsmith.sources.images.annotations import coco, voc, yolo
from shardsmith.sources.images.annotations.table import AnnotationList
from shardsmith.sources.images.annotations.yolo_dataset import YoloDataset
from shardsmith.sources.images.options import Images

_MASK_SUFFIX = re.compile(r"(?i)[-_. ](masks?|m|gt|labels?|seg|segmentation|annotation)(?=\.png$)")
_YOLO_OUTPUT = re.compile(r"/runs/(detect|segment|pose|obb|train|val)/")
_CITYSCAPES_SUFFIX = re.compile(r"_gt(Fine|Coarse)_label(Train)?Ids(?=\.png$)")


class NamedFiles(NamedTuple):
    """What one entry of an option names."""

    entry: str
    split: str | None
    paths: list[str]
    outputs: list[str]  # what YOLO's training and prediction have written into the folder
    yaml: str | None

    def with_ending(self, ending: str) -> list[str]:
        return [path for path in self.paths if text.ending(path) == ending]


def named_files(spec: Images, entries: Sequence[str]) -> Iterator[NamedFiles]:
    """A YOLO dataset's YAML file stands for the text files of that dataset."""
    finder, unsplit = InputFinder([]), spec.model_copy(update={"split": None})
    for entry in entries:
        matches = list(finder.matches(unsplit, [entry]))
        yaml = next((match.path for match in matches if match.path.lower().endswith(class_file.YAML)), None)
        paths, outputs = list[str](), list[str]()
        for match in matches:
            top = YoloDataset.read(match.path, spec.encoding).root if match.path == yaml else match.path
            for path in finder.walk(top) if match.is_folder or match.path == yaml else [top]:
                if _YOLO_OUTPUT.match(path, len(top)):
                    outputs.append(path)
                elif match.path != yaml or text.ending(path) == ".txt":
                    paths.append(path)
        yield NamedFiles(entry, matches[0].split, natural_sorted(paths), outputs, yaml)


def box_groups(
    spec: Images, named: NamedFiles, names: ClassFile | None, notes: list[Note]
) -> list[list[AnnotationList]]:
    """Reads the VOC files or, if there are none, the COCO files, or else the YOLO files. `names` is `--classes`.

    It returns the lists in the groups that `joining.join` takes.
    """
    by_folder = _by_folder(spec, named, ".xml")
    for listed, paths in by_folder:
        voc.read(listed, paths)
    if lists := [listed for listed, _ in by_folder if listed.names]:
        return [lists]
    if lists := _coco_lists(spec, named):
        return [[listed] for listed in lists]
    by_folder = _by_folder(spec, named, ".txt")
    for listed, paths in by_folder:
        yolo.read(listed, paths, names, named.yaml, notes)
    if lists := [listed for listed, _ in by_folder if listed.names]:
        return [lists]
    raise DataError(
        f'--boxes: {wording.printable(named.entry)} has no annotations. Give a COCO file (.json with "images" and '
        '"annotations"), or a folder of VOC (.xml) or YOLO (.txt) files.'
    )


def mask_lists(spec: Images, named: NamedFiles) -> list[AnnotationList]:
    by_folder = _by_folder(spec, named, ".png")
    if not by_folder:
        raise DataError(f"--masks: {wording.printable(named.entry)} has no PNG files. Check the path.")
    for listed, paths in by_folder:
        for input in Input.of_each(paths, None):
            image = _CITYSCAPES_SUFFIX.sub("_leftImg8bit", _MASK_SUFFIX.sub("", input.path))
            listed.add(input.path, input.path, image, input)
    return [listed for listed, _ in by_folder]


def _coco_lists(spec: Images, named: NamedFiles) -> list[AnnotationList]:
    """COCO's own folder also has captions and keypoints, for the same images as its instances."""
    paths = named.with_ending(".json")
    instances = [path for path in paths if os.path.basename(path).startswith("instances")]
    lists = (AnnotationList(path, spec, named.split) for path in instances or paths)
    return [listed for listed in lists if coco.read(listed)]


def _by_folder(spec: Images, named: NamedFiles, ending: str) -> list[tuple[AnnotationList, list[str]]]:
    """Returns a list to fill for each folder, with the files in that folder."""
    paths = sorted(named.with_ending(ending), key=os.path.dirname)
    groups = itertools.groupby(paths, os.path.dirname)
    return [(AnnotationList(folder, spec, named.split), list(own)) for folder, own in groups]
