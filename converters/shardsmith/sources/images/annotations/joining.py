"""Joins annotations to images by name, as a label list is joined to its samples."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Sequence

from shardsmith.discovery import split_names
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.schema.sample_names import SampleNames
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.images.annotations import yolo
from shardsmith.sources.images.annotations.table import AnnotationList

# The words by which a folder of annotations differs from its folder of images, as in train/labels and train/images.
_ROLES = re.compile(
    r"(?i)(?<![a-z])((jpeg)?image|img|photo|label|annotation|ann|boxe|xml|mask|segmentation(class)?|seg|gt)s?(?![a-z])"
)


def join(
    groups: Sequence[Sequence[AnnotationList]], images: Collection[str], notes: list[Note]
) -> list[AnnotationList]:
    """Finds the image of each row, and returns the lists that are about these images.

    Each group is a COCO file or the folders of one entry, and must lie beside its images in the same way throughout.
    """
    kept = _distinguishing_folders(images)
    paths = {_without_roles(path, kept): path for path in images}
    samples = SampleNames({name: name.rpartition("/")[2] for name in paths})
    taken: set[str] = set()
    for is_retry in (False, True):
        earlier = frozenset(taken)
        for group in groups:
            rows = [(listed, row) for listed in group for row in range(len(listed.names)) if row not in listed.samples]
            names = [_without_roles(_name(listed, row, is_retry), kept) for listed, row in rows]
            for number, name in samples.join(names, functools.partial(_place, rows)).items():
                if (path := paths[name]) not in earlier:
                    listed, row = rows[number]
                    listed.samples[row] = path
                    taken.add(path)
    lists = [listed for group in groups for listed in group if listed.samples or any(_unmatched_rows(listed))]
    if not taken:
        example = f", and it is for {wording.quote(os.path.basename(lists[0].names[0]), 200)}" if lists else ""
        raise DataError(
            f"{shown(groups[0][0].path)}: no annotation belongs to an image. The images have names such as "
            f"{wording.quote(os.path.basename(min(images)), 200)}{example}. Check the paths."
        )
    return _without_other_splits(lists, images, notes)


def without_images(listed: AnnotationList) -> dict[str, SampleProblem]:
    """Returns the problem of each row that has no image, by the path that stands for it among the rejects."""
    found, folder = {}, os.path.dirname(next(iter(listed.samples.values()), listed.path))
    for row in _unmatched_rows(listed):
        name, annotation = listed.names[row], listed.annotations[row]
        if name == listed.files[row]:
            found[name] = SampleProblem("no image")
        elif isinstance(annotation, SampleProblem) and not listed.other_names[row]:
            found[name] = annotation
        else:
            found[os.path.join(folder, os.path.basename(name))] = SampleProblem("absent", (listed.place(row),))
    return found


def _unmatched_rows(listed: AnnotationList) -> Iterable[int]:
    """Other text files, such as a README, can lie among those of YOLO."""
    rows = (row for row in range(len(listed.names)) if row not in listed.samples)
    return (row for row in rows if not listed.omits_empty or yolo.is_annotation(listed.files[row]))


def _without_other_splits(
    lists: list[AnnotationList], images: Iterable[str], notes: list[Note]
) -> list[AnnotationList]:
    """Leaves out the annotations of a split whose images are not being converted."""
    folders = {name for folder in set(map(os.path.dirname, images)) for name in folder.split("/")[-3:]}
    present = {name.split[:3] for name in map(split_names.read, folders) if name}  # val and valid are the same
    unused = [each for each in lists if not each.samples and each.named_split and each.named_split[:3] not in present]
    if unused:
        names = wording.listing((shown(each.path) for each in unused), 3)
        notes.append(f"Skipped the annotations in {names}, because the images of that split are not among the sources.")
    return [each for each in lists if not any(each is other for other in unused)]


def _name(listed: AnnotationList, row: int, is_retry: bool) -> str:
    name = listed.other_names[row] if is_retry else listed.names[row]
    if listed.files[row] != listed.path and name.lower().endswith(".png"):
        name = f"{name[:-4]}.bin"  # so that the masks of PNGs fit no better than those of JPEGs
    return name.replace("\\", "/")


def _place(rows: Sequence[tuple[AnnotationList, int]], number: int) -> str:
    listed, row = rows[number]
    return listed.place(row)


def _distinguishing_folders(images: Iterable[str]) -> frozenset[str]:
    """Returns the names that only seem to be roles, since images differ in nothing else, as mask/1 and photo/1 do."""
    firsts, kept = dict[str, str](), set[str]()
    for path in images:
        if (first := firsts.setdefault(_without_roles(path, frozenset()), path)) != path:
            kept |= set(first.split("/")) ^ set(path.split("/"))
    return frozenset(kept)


def _without_roles(path: str, kept: frozenset[str]) -> str:
    folder, slash, name = path.rpartition("/")
    return _folder_without_roles(folder, kept) + slash + name


@functools.lru_cache(1024)
def _folder_without_roles(folder: str, kept: frozenset[str]) -> str:
    first, *names = folder.split("/")
    shortened = (name if name in kept else _ROLES.sub("", name).strip("-_. ") for name in names)
    return "/".join([first, *filter(None, shortened)])
