"""Reads YOLO files. Each line is a class number, and then a box or a polygon in fractions of the image."""

import codecs
import contextlib
import os
import re
from collections.abc import Sequence

from shardsmith import filesystems
from shardsmith.discovery import files, split_names
from shardsmith.discovery.walking import FolderWalker
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import ancestors, shown
from shardsmith.schema import class_file
from shardsmith.schema.class_file import ClassFile
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.images.annotations import table
from shardsmith.sources.images.annotations.table import MAX_FILE_BYTES, AnnotationList, ImageBoxes, ObjectFields

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_MAX_CLASSES = 100_000
_LINE = "a line must be a class number, and then the centre, width and height of a box or the points of a polygon"


def read(
    listed: AnnotationList, paths: Sequence[str], names: ClassFile | None, yaml: str | None, notes: list[Note]
) -> None:
    """Fills a list from some files. `names` are those of `--classes`, and `yaml` is the file that `--boxes` names."""
    nearby = [yaml] if yaml and _has_names(yaml) else _nearby_names(listed.path)
    described = (yaml, names and names.path, *nearby)
    listed.yaml = next((path for path in described if path and path.lower().endswith(class_file.YAML)), None)
    has_keypoints = bool(listed.yaml and b"kpt_shape" in filesystems.read(listed.yaml))
    if not names and nearby:
        names, *others = (class_file.read(path, listed.spec.encoding) for path in nearby)
        if other := next((each for each in others if each.names != names.names), None):
            raise DataError(f"{shown(names.path)} and {shown(other.path)} differ. Choose one with --classes.")
        notes.append(f"Took the names of the classes from {shown(names.path)}.")
    count, paths = 0, [path for path in paths if os.path.basename(path).lower() not in _NAME_FILES]
    for path, data in zip(paths, files.read_heads(paths, MAX_FILE_BYTES + 1), strict=True):
        objects = _objects(path, data, names, has_keypoints)
        if isinstance(objects, SampleProblem):
            listed.add(path, path, "", objects)
        else:
            count = max([count, *(number + 1 for _, number, _ in objects)])
            listed.add(path, path, "", ImageBoxes(table.packed(objects), is_relative=True))
    listed.classes = list(names.names if names else map(str, range(count)))
    listed.original_ids, listed.omits_empty = [_first(names) + each for each in range(len(listed.classes))], True


def is_annotation(path: str) -> bool:
    """Whether a text file begins with a box, unlike a README or a list of images."""
    return bool(re.match(rb"\W*[0-9.]+([ \t,;]+[-+0-9.eE]+){4}", next(files.read_heads([path], 200))))


def _nearby_names(folder: str) -> list[str]:
    """Returns the nearest files that name the classes. They lie with the labels, or at the top of the dataset."""
    upwards = folder.lower().split("/")[::-1][:5]
    below_labels = upwards.index("labels") if "labels" in upwards else 0
    for each in [*ancestors(folder)][: max(3 if any(map(split_names.read, upwards[:2])) else 2, below_labels + 2)]:
        with contextlib.suppress(PermissionError):
            found = sorted(FolderWalker().listing(each)[0])
            named = [path for path in found if path.lower().endswith(class_file.YAML) and _has_names(path)]
            if named := named or [path for path in found if os.path.basename(path).lower() in _NAME_FILES]:
                return named
    return []


def _first(names: ClassFile | None) -> int:
    """Classes count from 0, unless their file numbers them otherwise."""
    return names.first if names and names.first else 0


def _has_names(path: str) -> bool:
    return bool(re.search(rb"(?m)^\W*names\W*:", next(files.read_heads([path], MAX_FILE_BYTES))))


def _objects(
    path: str, data: bytes, names: ClassFile | None, has_keypoints: bool
) -> list[ObjectFields] | SampleProblem:
    if len(data) > MAX_FILE_BYTES:
        return table.too_large(path)
    codec = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    first, count = _first(names), len(names.names) if names else _MAX_CLASSES
    objects: list[ObjectFields] = []
    for line_number, line in enumerate(data.decode(codec, "replace").replace("\x1a", "").splitlines(), 1):
        if not (cells := _cells(line)):
            continue
        try:
            number, *values = map(float, cells)
            corners = _corners(values[:4] if has_keypoints else values)
        except ValueError:
            return table.invalid(f"{shown(path)}:{line_number}", _LINE, line)
        if not (number.is_integer() and first <= number < first + count):
            cause = f"a class must be a whole number from {first} to {first + count - 1:,}"
            return table.invalid(f"{shown(path)}:{line_number}", cause, cells[0])
        objects.append((corners, int(number) - first, False))
    return objects


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark if something else separates the numbers."""
    line = line.partition("#")[0]
    cells = [cell.strip(",") for cell in line.replace(";", " ").split()]
    return [cell.replace(",", ".") for cell in cells] if len(cells) >= 5 else line.replace(",", " ").split()


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if len(values) in (4, 5):  # a fifth value is a confidence or the number of a track
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
