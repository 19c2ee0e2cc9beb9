"""Segments images with a small U-Net: python segments.py [DATASET [NEW_INPUT]]

schemas/annotated.toml makes such a dataset, with `masks` in place of `boxes`. `val` scores the model, or else `test`.
"""

import sys

import keras
import made_up
import numpy as np
from keras import layers
from PIL import Image

import shardsmith
from shardsmith import reader

REAL = reader.Image(256, flip=True, scale=(0.3, 1))
MADE_UP = reader.Image(32, flip=True, scale=(0.5, 1))
IGNORE = 255  # the value of padding, and of pixels that have no class


def make_scenes(folder, count=160):
    """A reddish disc of class 1 and a bluish one of class 2 lie on noise. The images differ in size."""
    random = np.random.default_rng(count)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        mask = np.zeros(random.integers(48, 80, 2), np.uint8)
        for class_id in (1, 2):
            centre = random.uniform(0.2, 0.8, 2) * mask.shape
            mask[np.hypot(*(np.indices(mask.shape).T - centre).T) < random.uniform(8, 18)] = class_id
        pixels = np.array([[110, 130, 110], [190, 90, 90], [90, 90, 190]])[mask] + random.normal(
            0, 30, (*mask.shape, 3)
        )
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "images" / f"{number}.jpg")
        Image.fromarray(mask).save(folder / "masks" / f"{number}.png")
    return folder


def make(folder):
    raw = make_scenes(folder / "raw")
    source = shardsmith.Images(raw / "images", masks=raw / "masks")
    return shardsmith.convert(source, folder / "out", split={"train": 0.75, "val": 0.25}).path


def u_net(x, filters):
    x = layers.Conv2D(filters[0], 3, padding="same", activation="relu")(x)
    if len(filters) == 1:
        return x
    coarse = layers.UpSampling2D()(u_net(layers.MaxPooling2D()(x), filters[1:]))
    return layers.Conv2D(filters[0], 3, padding="same", activation="relu")(layers.Concatenate()([x, coarse]))


def train(dataset, view, batch_size, epochs, save_to=None):
    """Returns the mean intersection over union. Outside training, the view pads and so keeps the whole image."""
    data, options = reader.open(dataset), {"batch_size": batch_size, "views": {"image": view}}
    training = reader.Loader(data, "train", **options)
    scoring = reader.Loader(data, made_up.held_out(data), **options)
    classes = data.statistics("label")["max"] + 1

    inputs = training.keras_inputs()
    x = u_net(layers.Rescaling(1 / 128, offset=-1)(inputs["image"]), (8, 16) if view.size < 64 else (32, 64, 128, 256))
    model = keras.Model(inputs, layers.Conv2D(classes, 1, activation="softmax")(x))
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, epochs * len(training))),
        keras.losses.SparseCategoricalCrossentropy(ignore_class=IGNORE),
    )
    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(training).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    score = keras.metrics.MeanIoU(classes, ignore_class=IGNORE)
    for features, masks in scoring:
        score.update_state(masks, model.predict_on_batch(features).argmax(axis=-1))
    return float(score.result())


def predict(folder, new):
    """Returns for each image, by class, the box around the pixels of that class in the original image."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model, found = keras.saving.load_model(folder / "model.keras", compile=False), {}
    for features, origin in prepare.batches(new, batch_size=16):
        for path, mask in zip(origin["source"], model.predict_on_batch(features).argmax(axis=-1), strict=True):
            classes = np.unique(mask[mask > 0]).tolist()
            points = (np.argwhere(class_id == mask.T) for class_id in classes)
            boxes = np.reshape([[*each.min(axis=0), *each.max(axis=0) + 1] for each in points], (1, -1, 4))
            found[path] = dict(zip(classes, prepare.original_boxes(boxes, [path])[0].round().tolist(), strict=True))
    return found


def make_new(folder):
    return make_scenes(folder / "new", 3) / "images"


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        settings = (REAL, 16, 40) if len(sys.argv) > 1 else (MADE_UP, 8, 5)
        print(f"Mean intersection over union: {train(path, *settings, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
