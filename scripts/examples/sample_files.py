"""Writes the made-up raw files of a guide into the current folder: python sample_files.py GUIDE"""

import sys
from pathlib import Path

import landscapes
import made_up
import numpy as np


def click_logs(folder):
    made_up.clicks(folder / "clicks.csv")


def set_aside(labelled, new):
    """Moves one sample of each class folder into `new`, to predict on. It is named after its class."""
    new.mkdir(exist_ok=True)
    for samples in labelled.iterdir():
        sample = min(samples.iterdir())
        sample.replace(new / f"{samples.name}{sample.suffix}")


def android_apps(folder):
    set_aside(made_up.apps(folder / "apps"), folder / "new")


def images(folder):
    set_aside(made_up.photos(folder / "photos"), folder / "new")


def boxes_and_masks(folder):
    landscapes.write(folder / "scenes")
    (folder / "new").mkdir(exist_ok=True)
    landscapes.landscape(np.random.default_rng(0))[0].save(folder / "new/scene.jpg")


def video(folder):
    set_aside(made_up.actions(folder / "videos"), folder / "new")


GUIDES = {
    "click-logs": click_logs,
    "android-apps": android_apps,
    "text": made_up.stories,
    "images": images,
    "boxes-and-masks": boxes_and_masks,
    "video": video,
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in GUIDES:
        sys.exit(f"{__doc__}\nThe guides are {', '.join(GUIDES)}.")
    GUIDES[sys.argv[1]](Path())
