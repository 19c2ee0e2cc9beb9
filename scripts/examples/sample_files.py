"""Writes the made-up raw files of a guide into the current folder: python sample_files.py GUIDE"""

import sys
from pathlib import Path

import landscapes
import made_up
import numpy as np


def click_logs(folder):
    """Writes three days of a log, and new.csv, whose rows lack the label."""
    new = made_up.clicks(folder / "new.csv", 18_005)
    header, *rows = new.read_text().splitlines(keepends=True)
    (folder / "logs").mkdir(exist_ok=True)
    for day in range(3):
        (folder / f"logs/day{day + 1}.csv").write_text(header + "".join(rows[6000 * day : 6000 * (day + 1)]))
    new.write_text("".join(line.rpartition(",")[0] + "\n" for line in [header, *rows[-5:]]))


def nightly_training(folder):
    for day in range(1, 7):
        made_up.views(folder / "days", day)
    made_up.views(folder / "incoming", 7)


def sparse_rows(folder):
    made_up.chess(folder / "chunks", 5)
    (folder / "held_out").mkdir(exist_ok=True)
    (folder / "chunks/chunk4").replace(folder / "held_out/chunk4")
    (made_up.chess(folder / "new_chunks", 1, 3) / "chunk0/outputs.npy").unlink()


def set_aside(labelled, new):
    """Moves one sample of each class folder into `new`, to predict on. It is named after its class."""
    new.mkdir(exist_ok=True)
    for samples in labelled.iterdir():
        sample = min(samples.iterdir())
        sample.replace(new / f"{samples.name}{sample.suffix}")


def android_apps(folder):
    set_aside(made_up.apps(folder / "apps"), folder / "new_apps")


def images(folder):
    set_aside(made_up.photos(folder / "photos"), folder / "new_photos")


def boxes_and_masks(folder):
    landscapes.write(folder / "scenes")
    (folder / "new_scenes").mkdir(exist_ok=True)
    landscapes.landscape(np.random.default_rng(0))[0].save(folder / "new_scenes/scene.jpg")


def video(folder):
    set_aside(made_up.actions(folder / "videos"), folder / "new_videos")


GUIDES = {
    "click-logs": click_logs,
    "nightly-training": nightly_training,
    "android-apps": android_apps,
    "sparse-rows": sparse_rows,
    "matching": made_up.matching,
    "text": made_up.stories,
    "images": images,
    "boxes-and-masks": boxes_and_masks,
    "video": video,
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in GUIDES:
        sys.exit(f"{__doc__}\nThe guides are {', '.join(GUIDES)}.")
    GUIDES[sys.argv[1]](Path())
