"""Made-up pictures of houses, trees and balloons, with a COCO file of their boxes and a mask for each."""

import json

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("house", "tree", "balloon")  # their ids count from 1, since 0 is the background of a mask
COLOURS = {
    "tree": ("#2d6a4f", "#1b5e3b", "#40774a"),
    "house": ("#fff3d6", "#f6dfc0", "#fde8c8"),
    "balloon": ("#e63946", "#f4842d", "#b5479b"),
}


def write(folder, count=160):
    """Writes images/N.jpg, masks/N.png and instances.json."""
    random, images, objects = np.random.default_rng(count), [], []
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, mask, boxes = landscape(random)
        image.save(folder / f"images/{number}.jpg", quality=92)
        mask.save(folder / f"masks/{number}.png")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": image.width, "height": image.height})
        for class_id, box in boxes:
            objects.append({"id": len(objects), "image_id": number, "category_id": class_id, "bbox": box})
    categories = [{"id": class_id, "name": name} for class_id, name in enumerate(CLASSES, 1)]
    coco = {"images": images, "annotations": objects, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(coco))
    return folder


def landscape(random):
    """Returns a picture, its mask, and each object's class id and box. The objects stand side by side."""
    width, height = int(random.integers(300, 341)), 240
    image, mask, boxes = background(random, 2 * width, 2 * height), Image.new("L", (width, height)), []
    for place, name in enumerate(random.permutation(CLASSES)):
        size = random.uniform(70, 92)
        left = (place + 0.5) * width / 3 - size / 2 + random.uniform(-4, 4)
        top = random.uniform(20, 55) if name == "balloon" else random.uniform(195, 228) - size
        outline, class_id = Image.new("1", mask.size), CLASSES.index(name) + 1
        for shape, points, colour in parts(name, random.choice(COLOURS[name])):
            corners = np.reshape(points, (-1, 2)) * size + (left, top)
            getattr(ImageDraw.Draw(image), shape)((2 * corners).ravel().tolist(), fill=colour)
            getattr(ImageDraw.Draw(outline), shape)(corners.ravel().tolist(), fill=1)
        mask.paste(class_id, mask=outline)
        x, y, right, bottom = outline.getbbox()
        boxes.append((class_id, [x, y, right - x, bottom - y]))
    return image.reduce(2), mask, boxes  # drawn at twice the size, for smooth edges


def background(random, width, height):
    """Returns a sky with clouds above two ranges of hills."""
    zenith = np.array([96, 165, 225]) + random.uniform(-20, 20)
    sky = np.linspace(zenith, (240, 245, 250), height).astype(np.uint8)
    image = Image.fromarray(sky[:, None]).resize((width, height))
    draw, columns = ImageDraw.Draw(image), np.linspace(0, width, 80)
    for x, y in random.uniform((0, 30), (width, 0.35 * height), (3, 2)):
        draw.rounded_rectangle([x - 55, y, x + 55, y + 28], 14, fill="#f4f9fd")
        draw.ellipse([x - 32, y - 22, x + 22, y + 26], fill="#f4f9fd")
    for level, colour in ((0.6, "#b4d6b0"), (0.72, "#9ccb78")):
        ridge = height * (level + 0.04 * np.sin(columns / random.uniform(70, 130) + random.uniform(0, 7)))
        draw.polygon([(0, height), *zip(columns, ridge, strict=True), (width, height)], fill=colour)
    return image


def parts(name, colour):
    """Returns the shapes of an object in a square of side 1, from back to front."""
    return {
        "tree": [
            ("rectangle", (0.43, 0.6, 0.57, 1), "#7a5238"),
            ("ellipse", (0.22, 0, 0.78, 0.55), colour),
            ("ellipse", (0.05, 0.28, 0.55, 0.76), colour),
            ("ellipse", (0.45, 0.28, 0.95, 0.76), colour),
        ],
        "house": [
            ("rectangle", (0.1, 0.5, 0.9, 1), colour),
            ("polygon", (0, 0.52, 0.5, 0.1, 1, 0.52), "#8d5a46"),
            ("rectangle", (0.22, 0.66, 0.42, 1), "#7a5238"),
            ("rectangle", (0.56, 0.64, 0.78, 0.84), "#5c8fb8"),
        ],
        "balloon": [
            ("polygon", (0.2, 0.54, 0.8, 0.54, 0.56, 0.85, 0.44, 0.85), colour),
            ("ellipse", (0.14, 0, 0.86, 0.7), colour),
            ("ellipse", (0.39, 0, 0.61, 0.82), "#ffd166"),
            ("rectangle", (0.42, 0.88, 0.58, 1), "#7a5238"),
        ],
    }[name]
