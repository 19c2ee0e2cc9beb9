"""Reads Pascal VOC files, each of which has the objects of one image as XML."""

import os
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from shardsmith.discovery import files
from shardsmith.features.boxes import CORNERS
from shardsmith.options.encodings import codec_for
from shardsmith.options.paths import shown
from shardsmith.sources.images.annotations import table
from shardsmith.sources.images.annotations.table import MAX_FILE_BYTES, Annotation, AnnotationList, ImageBoxes


def read(listed: AnnotationList, paths: Sequence[str]) -> None:
    """Fills a list from some files. A file's own name counts first, since the image that it names is often outdated."""
    classes: dict[str, int] = {}
    for path, data in zip(paths, files.read_heads(paths, MAX_FILE_BYTES + 1), strict=True):
        if len(data) > MAX_FILE_BYTES:
            listed.add(path, path, "", table.too_large(path))
            continue
        try:
            codec = codec_for(listed.spec.encoding, path) or _multibyte_codec(data)
            root = ElementTree.fromstring(data.decode(codec).lstrip() if codec else data.lstrip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            listed.add(path, path, "", table.invalid(shown(path), f"it is not valid XML ({error})"))
            continue
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
        if root.tag == "annotation":
            image = os.path.join(listed.path, root.findtext("filename", "").strip())
            listed.add(path, path, image, _boxes(root, classes, path))
    listed.classes = list(classes)


def _multibyte_codec(data: bytes) -> str | None:
    """Returns the encoding that a file declares, if it is one that Python's XML parser refuses."""
    declared = re.match(rb"(?i)<\?xml[^>]*encoding=.((gb|big5|euc|shift)[-\w]*)", data)
    return declared[1].decode() if declared else None


def _boxes(root: ElementTree.Element, classes: dict[str, int], path: str) -> Annotation:
    """The parts of an object, such as a head, have boxes too, but are no objects."""
    objects = []
    for element in root.iter("object"):
        name, texts = element.findtext("name", "").strip(), [element.findtext(f"bndbox/{each}", "") for each in CORNERS]
        try:
            left, top, right, bottom = (float(text.replace(",", ".")) for text in texts)
        except ValueError:
            return table.invalid(shown(path), f"a <bndbox> needs the numbers {', '.join(CORNERS)}", texts)
        if not name:
            return table.invalid(shown(path), "an <object> has no <name>")
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        # VOC counts pixels from 1, and a box includes its last one.
        objects.append(((left - 1, top - 1, right, bottom), classes.setdefault(name, len(classes)), is_difficult))
    size = table.stated_size(root.findtext("size/height"), root.findtext("size/width"))
    return ImageBoxes(table.packed(objects), size)
