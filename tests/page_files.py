"""The files that the examples of each reference page expect. A guide makes its own."""

import audio
import made_up
import segments

import shardsmith


def _listed_photos(folder):
    made_up.photos(folder / "photos", 30)
    rows = [f"{i},p{i // 2},{('mole', 'wart')[i % 2]}\n" for i in range(30)]
    (folder / "meta.csv").write_text("image_id,patient,diagnosis\n" + "".join(rows))


def _images_and_videos(folder):
    made_up.photos(folder / "photos", 30)
    segments.make_scenes(folder / "scenes", 30)
    made_up.actions(folder / "jpegs", 12)


def _pictures(folder):
    shardsmith.convert(shardsmith.Images(made_up.photos(folder / "photos", 30)), folder / "pictures")


_MORE_FILES = {
    "sequences.md": lambda folder: made_up.opcodes(folder / "raw", 20),
    "sparse.md": lambda folder: [made_up.chess(folder / name, 1, 100) for name in ("chunks", "held_out")],
    "pairs.md": lambda folder: made_up.matching(folder, 40),
    "labels.md": _listed_photos,
    "images.md": _images_and_videos,
    "reading.md": _pictures,
    "views.md": _pictures,
    "arrays.md": lambda folder: audio.whistles(folder / "clips", 12),
    "updating.md": lambda folder: (folder / "cleaning.py").write_text("def add_ratio(table):\n    return table\n"),
    "transforms.md": lambda folder: (made_up.clicks(folder / "clicks.csv", 200), made_up.sales(folder / "sales.csv")),
}
_WITH_MISSING_VALUES = ("README.md", "reading.md", "training.md", "prediction.md", "tools.md", "views.md")
_WITH_DATASET = ("reading.md", "training.md", "tools.md", "selections.md", "views.md")


def write(page, folder):
    if page.startswith("guides/"):
        return
    (folder / "logs").mkdir()
    rows = [f"{i / 4},{i % 9},{i % 2}\n" for i in range(300)]
    if page in _WITH_MISSING_VALUES:
        rows[::5] = [f",{i % 9 or ''},{i % 2}\n" for i in range(60)]
    for name in ("logs/day1.csv", "holdout.csv"):
        (folder / name).write_text("price,position,clicked\n" + "".join(rows))
    if page in _WITH_DATASET:
        source = shardsmith.Table(folder / "logs", label="clicked")
        shardsmith.convert(source, folder / "clicks", split={"train": 0.9, "val": 0.1})
    if page in _MORE_FILES:
        _MORE_FILES[page](folder)
