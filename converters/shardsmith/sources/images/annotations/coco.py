"""Reads a COCO file. Only the boxes are held in memory, and not the polygons that make up most of it."""

import os
from array import array
from typing import Any

import numpy as np

from shardsmith.discovery import split_names
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import json_members
from shardsmith.parsing.text import TextFile
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.images.annotations import table
from shardsmith.sources.images.annotations.table import OBJECT, AnnotationList, ImageBoxes


def read(listed: AnnotationList) -> bool:
    """Fills a list from the file at its path. Returns False if that is no COCO file with annotations."""
    contents, seen = _CocoContents(shown(listed.path)), set[str]()
    adders = {"images": contents.add_image, "annotations": contents.add_object, "categories": contents.add_category}
    for key, items in json_members.arrays(TextFile.detect(listed.path, listed.spec.encoding)):
        if key in adders:
            seen.add(key)
            for item in items:
                id_key = "image_id" if key == "annotations" else "id"
                if not isinstance(item, dict) or not isinstance(item.get(id_key), int | float | str):
                    raise DataError(
                        f'{contents.place}: each of the "{key}" of a COCO file needs an "{id_key}", got '
                        f"{wording.quote(str(item), 80)}. Fix the file."
                    )
                adders[key](item)
    if not seen >= {"images", "annotations"}:
        return False
    contents.fill(listed)
    return True


def _id(value: Any) -> int | str:
    """Tools write the same id as 7, 7.0 or "7"."""
    if isinstance(value, int):
        return value
    text = str(value).removesuffix(".0")
    return int(text) if len(text) < 19 and text.isdecimal() and text == str(int(text)) else str(value)


class _CocoContents:
    """Collects the three arrays of a COCO file, which can come in any order."""

    def __init__(self, place: str) -> None:
        self.place = place
        self._images: list[tuple[int | str, str, tuple[int, int] | None]] = []  # the id, the name and the size
        self._names: dict[int | str, str] = {}  # of the categories, by id
        self._problems: dict[int | str, SampleProblem] = {}  # by image id
        # The ids that the objects mention are numbered as they come.
        self._image_numbers: dict[int | str, int] = {}
        self._category_numbers: dict[int | str, int] = {}
        self._owners, self._categories, self._crowds, self._corners = array("i"), array("i"), array("b"), array("f")

    def add_image(self, image: dict[str, Any]) -> None:
        url_end = "/".join(str(image.get("coco_url", "")).split("/")[-2:])  # all that LVIS has
        name = str(image.get("file_name") or url_end or image["id"])
        self._images.append((_id(image["id"]), name, table.stated_size(image.get("height"), image.get("width"))))

    def add_category(self, category: dict[str, Any]) -> None:
        name = str(category.get("name") or "").strip() or str(category["id"])
        if self._names.setdefault(_id(category["id"]), name) != name:
            raise DataError(f"{self.place}: two categories have the id {category['id']}. Give each its own.")

    def add_object(self, annotation: dict[str, Any]) -> None:
        image, box = _id(annotation["image_id"]), annotation.get("bbox")
        owner = self._image_numbers.setdefault(image, len(self._image_numbers))
        try:
            x, y, width, height = map(float, box if isinstance(box, list) else ())
        except (TypeError, ValueError, OverflowError):
            self._problems[image] = table.invalid(self.place, 'a "bbox" must be four numbers', str(box))
            return
        category = _id(annotation.get("category_id"))
        self._owners.append(owner)
        self._categories.append(self._category_numbers.setdefault(category, len(self._category_numbers)))
        self._crowds.append(annotation.get("iscrowd") in (1, "1") or annotation.get("ignore") in (1, "1"))
        self._corners.extend((x, y, x + width, y + height))

    def fill(self, listed: AnnotationList) -> None:
        objects = self._objects(listed)
        order = np.argsort(self._owners, kind="stable")
        bounds = np.searchsorted(self._owners, np.arange(len(self._image_numbers) + 1), sorter=order)
        names: dict[int | str, str] = {}
        for image, name, _ in self._images:
            if names.setdefault(image, name) != name:
                self._problems[image] = table.invalid(self.place, "two images have the same id", image)
        # Images of different splits can have the same name, so the file's own split counts as their folder.
        folder, own_name = os.path.split(listed.path)
        folder = os.path.join(folder, listed.split or (named.split if (named := split_names.read(own_name)) else ""))
        for image, name, size in self._images:
            number = self._image_numbers.get(image)
            own = objects[:0] if number is None else objects[order[bounds[number] : bounds[number + 1]]]
            annotation = self._problems.get(image) or ImageBoxes(own.tobytes(), size)
            listed.add(listed.path, os.path.join(folder, name), name, annotation)
        unlisted = [image for image in self._image_numbers if image not in names]
        for image in unlisted:
            problem = table.invalid(self.place, 'its "image_id" is not among the "images"', image)
            listed.add(listed.path, f"{listed.path} (image {image})", "", problem)
        listed.columns["image_id"] = [str(image) for image in (*(each[0] for each in self._images), *unlisted)]

    def _objects(self, listed: AnnotationList) -> np.ndarray[Any, Any]:
        """Gives the list its classes in the order of their ids, and returns the objects of all images."""
        names = self._names or {each: str(each) for each in self._category_numbers if isinstance(each, int)}
        listed.original_ids = sorted(names, key=lambda each: (isinstance(each, str), each))
        # Roboflow begins with a supercategory, which can have the name of a real one.
        last_ids = {names[each]: each for each in listed.original_ids}
        listed.classes = [
            names[each] if last_ids[names[each]] == each else f"{names[each]} ({each})" for each in listed.original_ids
        ]
        places, mentioned = {each: place for place, each in enumerate(listed.original_ids)}, [*self._category_numbers]
        objects = np.empty(len(self._owners), OBJECT)
        objects["corners"], objects["is_ignored"] = np.reshape(self._corners, (-1, 4)), self._crowds
        objects["class"] = np.array([places.get(each, -1) for each in mentioned], np.int32)[
            np.asarray(self._categories)
        ]
        images = [*self._image_numbers]
        for row in np.flatnonzero(objects["class"] < 0).tolist():
            cause, category = 'a "category_id" is not among the "categories"', mentioned[self._categories[row]]
            self._problems[images[self._owners[row]]] = table.invalid(self.place, cause, category)
        return objects
