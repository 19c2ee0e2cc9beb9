"""Gives each image its boxes and its mask in place of a label, and the classes their ids."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.features.boxes import BoxesFeature
from shardsmith.features.lists import List
from shardsmith.features.mask import MaskFeature
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.columns.reading_rules import has_donor
from shardsmith.schema.label_lists import list_values
from shardsmith.schema.sample_labels import LabelResolver
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources.images.annotations.table import OBJECT, Annotation, AnnotationList, ImageBoxes
from shardsmith.sources.images.options import Images

IGNORED, ORIGINAL_SIZE, MASK = "ignored", "original_size", "mask"  # the names of features


class AnnotationResolver(LabelResolver):
    """A sample has a label if it has all the kinds of annotation that the dataset has. All lists give meta features."""

    def __init__(self, boxes: Sequence[AnnotationList], masks: Sequence[AnnotationList], *arguments: Any) -> None:
        self._box_lists, self._mask_lists = boxes, masks
        super().__init__(*arguments)

    def describe(self, path: str, problem: SampleProblem | None) -> dict[str, Any]:
        boxes, mask = self._boxes.get(path), self._masks.get(path)
        if self._origins[path].split in self._labelled_splits and not (problem or path in self._problems):
            if self._box_lists and boxes is None:
                problem = SampleProblem("not annotated", ("--boxes",))
            elif self._mask_lists and mask is None:
                problem = SampleProblem("not annotated", ("--masks",))
        fields = super().describe(path, problem) | {"boxes": boxes, "mask": mask}
        mask_classes = len(self.classes) if self._class_file and not self._box_lists else None
        return fields | {
            "mask_classes": mask_classes,
            "annotated_on": cast(Images, self._origins[path].spec).annotated_on,
        }

    def _find_labels(self, order: ClassOrder) -> None:
        if self.name in (*self._patterns, MASK, IGNORED, ORIGINAL_SIZE):
            raise OptionError("label", "the boxes and masks are the label. Leave out this option.")
        self._label_columns, self._is_listed = [[] for _ in self._lists], bool(self._box_lists or self._mask_lists)
        self._choose_features()
        self._boxes = self._by_image([(listed, self._with_ids(listed)) for listed in self._box_lists], "boxes")
        self._masks = self._by_image([(listed, listed.annotations) for listed in self._mask_lists], "masks")
        self._add_backgrounds()
        self._labels = {
            path: "annotated" if path in self._boxes or path in self._masks else None for path in self._origins
        }
        self._no_label, self._written = SampleProblem("unlisted"), dict(self._labels)

    def _choose_features(self) -> None:
        frozen = self._policy.frozen
        old = frozen.label if frozen and frozen.label and frozen.label.is_annotation else None
        known = frozen.classes if frozen and old else ()
        if frozen and not self._is_listed:
            if not has_donor(self._options):
                raise UsageError(
                    "the dataset has boxes or masks. Give --boxes or --masks, or use --rebuild to drop them."
                )
            self.classes, self.features = known, [f for f in frozen.features if f.is_annotation or f.is_list]
            return
        if self._class_file:
            self.classes = self._class_file.extending(() if self._policy.rebuild else known)
        elif self._box_lists:
            names = {name for listed in self._box_lists for name in listed.classes}
            self.classes = self._rules.classes(known, names, [(*each.classes,) for each in self._numbered_lists()])
        if self._box_lists:
            self.features.append(
                BoxesFeature(name=self.name, role="label", original_ids=self._original_ids(old, known))
            )
        if self._mask_lists:
            self.features.append(MaskFeature(name=MASK if self._box_lists else self.name, role="label"))
        if self._box_lists:
            self.features.append(BoxesFeature(name=IGNORED, role="meta"))
        self.features.append(List(name=ORIGINAL_SIZE, role="meta", item="int64"))

    def _numbered_lists(self) -> list[AnnotationList]:
        return [listed for listed in self._box_lists if listed.original_ids]

    def _original_ids(self, old: Feature | None, known: Sequence[str]) -> tuple[int | str | None, ...] | None:
        """Where files disagree, the ids of a held-out split count, since that is the one that gets scored."""
        earlier = old.source_ids if old else ()
        if has_donor(self._options):  # equal features can be mixed
            return earlier or None
        ids = dict(zip(known, earlier, strict=False))
        for listed in sorted(self._numbered_lists(), key=lambda each: each.named_split not in (None, "train")):
            ids.update(zip(map(self._class_name, listed.classes), listed.original_ids, strict=True))
        return tuple(map(ids.get, self.classes)) if ids else None

    def _class_name(self, name: str) -> str:
        """Returns a name as the class file spells it."""
        found = self._class_file.find(name) if self._class_file else None
        return name if found is None else self.classes[found]

    def _with_ids(self, listed: AnnotationList) -> list[Annotation]:
        """Returns the annotations with the dataset's class ids in place of the list's own."""
        by_name = {name: number for number, name in enumerate(self.classes)}
        ids = np.array([by_name.get(self._class_name(name), -1) for name in listed.classes], np.int32)
        if (ids == np.arange(len(ids))).all():
            return listed.annotations

        def renumbered(boxes: ImageBoxes) -> Annotation:
            objects = np.frombuffer(boxes.objects, OBJECT).copy()
            if unknown := objects["class"][ids[objects["class"]] < 0].tolist():
                cause = "not in class file" if self._class_file else "new class"
                return SampleProblem(cause, value=listed.classes[unknown[0]])
            objects["class"] = ids[objects["class"]]
            return boxes._replace(objects=objects.tobytes())

        return [renumbered(each) if isinstance(each, ImageBoxes) else each for each in listed.annotations]

    def _by_image(self, parts: Sequence[tuple[AnnotationList, Sequence[Annotation]]], noun: str) -> dict[str, Any]:
        found = list_values.by_sample(parts, noun, self._problems)
        self._problems |= {path: each for path, each in found.items() if isinstance(each, SampleProblem)}
        return {path: each for path, each in found.items() if not isinstance(each, SampleProblem)}

    def _add_backgrounds(self) -> None:
        """In YOLO, an image without a file has no objects, unless all of its split is without labels."""
        paths = (path for listed in self._box_lists if listed.omits_empty for path in listed.samples.values())
        groups = {(id(at.spec), at.split) for at in filter(None, map(self._origins.get, paths))}
        among = (path for path, at in self._origins.items() if (id(at.spec), at.split) in groups)
        if empty := [path for path in among if path not in self._boxes and path not in self._problems]:
            self._boxes |= dict.fromkeys(empty, ImageBoxes(is_relative=True))
            self._notes.append(f"Took {wording.count(len(empty), 'image')} without a YOLO file to have no objects.")
