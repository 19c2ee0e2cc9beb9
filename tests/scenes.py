"""Images with boxes and masks, written in the layouts that people have."""

import io
import json

import numpy as np
from PIL import Image

from pictures import encoded

NAMES, COCO_IDS = ["red", "green", "blue"], [3, 17, 90]


def scene(seed, height=None, width=None):
    """Returns pixels, a mask, and objects as (class, xmin, ymin, xmax, ymax). A class is also a colour channel."""
    random = np.random.default_rng(seed)
    height, width = height or int(random.integers(40, 90)), width or int(random.integers(40, 90))
    pixels, objects = np.zeros((height, width, 3), np.uint8), []
    for number in sorted(random.permutation(3)[: seed % 4].tolist()):
        (left, right), (top, bottom) = (
            (a := int(random.integers(n - 16)), int(random.integers(a + 12, n + 1))) for n in (width, height)
        )
        pixels[top:bottom, left:right, number] = 255
        objects.append((number, left, top, right, bottom))
    return pixels, (pixels // 255 @ [1, 2, 4]).astype(np.uint8), objects


def scenes(seeds):
    return {f"{seed:03}": scene(seed) for seed in seeds}


def images(folder, some):
    return {f"{folder}/{name}.png": encoded(pixels, "PNG") for name, (pixels, _, _) in some.items()}


def palette_png(values):
    image = Image.fromarray(values).convert("P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    image.save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def masks(folder, some):
    return {f"{folder}/{name}.png": palette_png(mask) for name, (_, mask, _) in some.items()}


def coco(some):
    objects = [(int(name), *each) for name, (_, _, own) in some.items() for each in own]
    return {
        "info": {},
        "images": [
            {"id": int(name), "file_name": f"{name}.png", "height": mask.shape[0], "width": mask.shape[1]}
            for name, (_, mask, _) in some.items()
        ],
        "annotations": [
            {
                "id": i,
                "image_id": image,
                "category_id": COCO_IDS[c],
                "bbox": [x, y, r - x, b - y],
                "area": 1,
                "iscrowd": 0,
            }
            for i, (image, c, x, y, r, b) in enumerate(objects, 1)
        ],
        "categories": [{"id": id, "name": name} for id, name in zip(COCO_IDS, NAMES, strict=True)],
    }


def coco_text(some):
    return json.dumps(coco(some))


def voc_object(name, x, y, right, bottom, more=""):
    corners = f"<xmin>{x + 1}</xmin><ymin>{y + 1}.0</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
    return f"<object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object>"


def voc(folder, some):
    def text(mask, objects):
        size = "<size><height>{}</height><width>{}</width></size>".format(*mask.shape)
        return f"<annotation>{size}{''.join(voc_object(NAMES[c], *box) for c, *box in objects)}</annotation>"

    return {f"{folder}/{name}.xml": text(*rest) for name, (_, *rest) in some.items()}


def yolo(folder, some):
    """An image without objects has no file."""

    def line(height, width, number, x, y, right, bottom):
        fractions = np.divide([(x + right) / 2, (y + bottom) / 2, right - x, bottom - y], [width, height] * 2)
        return " ".join(map(str, [number, *fractions.tolist()])) + "\n"

    return {
        f"{folder}/{name}.txt": "".join(line(*mask.shape, *each) for each in objects)
        for name, (_, mask, objects) in some.items()
        if objects
    }
