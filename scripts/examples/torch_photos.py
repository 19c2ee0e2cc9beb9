"""Classifies images in plain PyTorch, with colour jitter and MixUp: python torch_photos.py [DATASET [NEW_INPUT]]

schemas/images.toml makes such a dataset. `val` scores the model, or else `test`. Install PyTorch first.
"""

import sys

import made_up
import numpy as np
import torch
from torch import nn

import shardsmith
from shardsmith import reader

REAL = reader.Image(224, flip=True, center=0.875)
MADE_UP = reader.Image(32, flip=True, scale=(0.5, 1))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make(folder):
    source = shardsmith.Images(made_up.photos(folder / "raw"), pixels="raw")
    return shardsmith.convert(source, folder / "out", split={"train": 0.75, "val": 0.25}).path


def jitter_colours(images, rng, strength=0.3):
    """Changes the brightness, the contrast and the saturation of each image by factors of its own."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, (3, len(images), 1, 1, 1)).astype("f4")
    images = images * brightness
    grey = images @ np.float32([[0.299], [0.587], [0.114]])
    images = grey + (images - grey) * saturation
    mean = grey.mean(axis=(1, 2), keepdims=True)
    return (mean + (images - mean) * contrast).clip(0, 255)


def augment(batch, rng):
    """Runs in the reader's threads. MixUp blends each image and its one-hot label with another of the batch."""
    features, labels = batch
    images = jitter_colours(features["image"], rng)
    share, others = np.float32(rng.beta(0.2, 0.2)), rng.permutation(len(images))
    images, labels = (share * each + (1 - share) * each[others] for each in (images, labels))
    return {"image": images.round().astype(np.uint8)}, labels


def network(classes, stages):
    layers, channels = [], 3
    for filters in (16, 32, 64, 128, 256)[:stages]:
        layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU(), nn.MaxPool2d(2)]
        channels = filters
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)).to(DEVICE)


def logits(model, features):
    """Pixels travel to the device as bytes, with their channels last."""
    return model(torch.as_tensor(features["image"]).to(DEVICE).permute(0, 3, 1, 2) / 128 - 1)


def train(dataset, view, batch_size, epochs, save_to=None):
    options = {"batch_size": batch_size, "views": {"image": view, "label": reader.OneHot()}}
    training = reader.Loader(dataset, "train", map=augment, **options)
    scoring = reader.Loader(dataset, made_up.held_out(reader.open(dataset)), **options)
    shape = {"classes": next(scoring.epoch(0))[1].shape[1], "stages": 2 if view.size < 64 else 5}

    model, batches = network(**shape), training.torch()
    optimizer = torch.optim.AdamW(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))
    for epoch in range(epochs):
        for features, labels in batches:  # each pass is the next epoch
            loss = nn.functional.cross_entropy(logits(model, features), labels.to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")

    if save_to:
        shardsmith.Preprocessor(scoring).save(save_to / "inputs")  # from the loader that does not augment
        torch.save({"shape": shape, "weights": model.state_dict()}, save_to / "model.pt")
    model.eval()
    with torch.no_grad():
        hits = [logits(model, features).argmax(1).cpu() == labels.argmax(1) for features, labels in scoring.torch()]
    return torch.cat(hits).float().mean().item()


@torch.no_grad()
def predict(folder, new):
    """Returns the class of each image."""
    prepare, saved = shardsmith.Preprocessor.load(folder / "inputs"), torch.load(folder / "model.pt", DEVICE)
    model = network(**saved["shape"]).eval()
    model.load_state_dict(saved["weights"])
    names, found = prepare.classes or range(saved["shape"]["classes"]), {}
    for features, origin in prepare.batches(new, batch_size=64):
        best = logits(model, features).argmax(1).tolist()
        found |= {path: names[number] for path, number in zip(origin["source"], best, strict=True)}
    return found


def make_new(folder):
    return made_up.photos(folder / "new", 6)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        settings = (REAL, 64, 30) if len(sys.argv) > 1 else (MADE_UP, 16, 6)
        print(f"Accuracy: {train(path, *settings, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
