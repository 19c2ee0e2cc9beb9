"""Each example learns from its made-up data, and each recipe converts such data."""

import importlib
import shutil
import sys
from pathlib import Path

import made_up
import numpy as np
import pytest
from PIL import Image

import scenes
import shardsmith
from helpers import write_files
from shardsmith import reader
from shardsmith.cli.main import shardsmith as command

RECIPES = Path(__file__).parents[1] / "schemas"


def example(name):
    importlib.import_module("keras").utils.set_random_seed(0)
    return importlib.import_module(name)


def predictions(module, folder):
    return module.predict(folder / "model", module.make_new(folder))


def run_recipe(name, folder):
    command(["run", shutil.copy(RECIPES / f"{name}.toml", folder), "-o", str(folder / "out")], standalone_mode=False)
    return reader.open(folder / "out")


def test_opcodes_beats_chance(tmp_path):
    opcodes = example("opcodes")
    assert opcodes.train(opcodes.make(tmp_path), epochs=4, folds=2, save_to=tmp_path / "model") > 0.8
    scores = list(predictions(opcodes, tmp_path).values())  # of two benign apps and two malicious ones
    assert sum(scores[:2]) < sum(scores[2:])


@pytest.mark.parametrize("xla", [False, True], ids=["SparseTensor", "Padded under XLA"])
def test_chess_beats_the_mean(tmp_path, xla):
    chess = example("chess")
    assert chess.train(chess.make(tmp_path), xla, epochs=1, save_to=tmp_path / "model") < 0.5
    assert len(set(predictions(chess, tmp_path))) == 3


def test_matching_beats_chance(tmp_path):
    matching = example("matching")
    assert matching.train(matching.make(tmp_path), save_to=tmp_path / "model") > 0.85
    relevant, other = predictions(matching, tmp_path)
    assert relevant > other


def test_the_language_model_remembers_the_animal_of_a_story(tmp_path):
    language_model = example("language_model")
    assert language_model.train(language_model.make(tmp_path), save_to=tmp_path / "model") < 1.5
    assert predictions(language_model, tmp_path) == "grass"


def test_photos_learns_the_direction_of_stripes(tmp_path):
    photos = example("photos")
    assert photos.train(photos.make(tmp_path), photos.MADE_UP, 16, 6, save_to=tmp_path / "model") > 0.8
    assert sum(Path(path).parent.name == name for path, name in predictions(photos, tmp_path).items()) >= 5


def test_segments_learns_the_discs_and_finds_them_in_new_images(tmp_path):
    segments = example("segments")
    assert segments.train(segments.make(tmp_path), segments.MADE_UP, 8, 5, save_to=tmp_path / "model") > 0.7
    for path, boxes in predictions(segments, tmp_path).items():
        rows, columns = np.nonzero(np.asarray(Image.open(Path(path).parents[1] / f"masks/{Path(path).stem}.png")) == 2)
        left, top, right, bottom = boxes[2]
        assert left < columns.mean() < right
        assert top < rows.mean() < bottom


@pytest.mark.needs("torch")
def test_torch_photos_learns_from_augmented_raw_pixels(tmp_path):
    photos = importlib.import_module("torch_photos")
    photos.torch.manual_seed(0)
    assert photos.train(photos.make(tmp_path), photos.MADE_UP, 16, 6, save_to=tmp_path / "model") > 0.8
    assert sum(Path(path).parent.name == name for path, name in predictions(photos, tmp_path).items()) >= 5


def test_actions_learns_a_motion_that_no_frame_shows(tmp_path):
    actions = example("actions")
    assert actions.train(actions.make(tmp_path), actions.MADE_UP, 16, 6, save_to=tmp_path / "model") > 0.8
    assert sum(Path(video).parent.name == name for video, name in predictions(actions, tmp_path).items()) >= 3


def test_wide_and_deep_beats_chance(tmp_path):
    clicks = example("clicks")
    assert clicks.train(clicks.make(tmp_path), epochs=2, save_to=tmp_path / "model") > 0.8
    assert [0 < score < 1 for score in predictions(clicks, tmp_path)] == [True, True]


def test_wide_and_deep_reaches_80_percent_on_the_census(tmp_path, samples):
    for name in ("adult.data", "adult.test"):
        (tmp_path / name).symlink_to(samples / name)
    data = run_recipe("adult", tmp_path)
    rows = {
        split: (samples / name).read_text().count("50K")
        for split, name in (("train", "adult.data"), ("test", "adult.test"))
    }
    assert (data.splits, data.vocabulary("income")) == (rows, ["<=50K", ">50K"])
    assert example("clicks").train(tmp_path / "out") >= 0.8


def test_the_forecast_beats_repeating_the_last_value(tmp_path):
    forecast = example("forecast")
    assert forecast.train(forecast.make(tmp_path), epochs=3, save_to=tmp_path / "model") < 0.5
    [tomorrow] = predictions(forecast, tmp_path)
    assert 60 < tomorrow < 140  # the history is about 100


def test_the_nightly_job_goes_on_from_the_last_night_as_the_catalogue_grows(tmp_path):
    nightly, nights = example("nightly"), []
    for days in (range(6), [6], []):
        for day in days:
            made_up.views(tmp_path / "logs", day)
        nights.append(nightly.run_night(shutil.copy(RECIPES / "nightly.toml", tmp_path), tmp_path / "model"))
    first, second, idle = nights
    assert (second["trained_rows"], idle["trained_rows"]) == (pytest.approx(2000, abs=50), 0)
    assert second["items"] > first["items"]
    assert idle["hit_rate"] == second["hit_rate"] > 0.4  # chance is 1 in 5
    predicted = [line.split(",")[0] for line in (tmp_path / "model/predictions.csv").read_text().splitlines()[1:]]
    assert predicted == reader.open(tmp_path / "views").read("val")["event_id"].to_pylist()


def criteo(folder):
    rows = ([i % 2, *[i] * 13, *[f"{i % 3:08x}"] * 26] for i in range(100))
    (folder / "train.txt").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def smali_apps(folder):
    for app in range(20):
        (code := folder / "apps" / f"class{app % 2}" / f"app{app}" / "smali").mkdir(parents=True)
        (code / "A.smali").write_text(".class LA;\n.method f()V\n" + "nop\n" * (app + 1) + ".end method\n")


def ntu_videos(folder):
    raw = made_up.actions(folder / "raw", 2)
    (folder / "nturgb+d_rgb").mkdir()
    for video, performer in zip(raw.glob("*/*"), (1, 3), strict=True):
        video.rename(folder / "nturgb+d_rgb" / f"S001C001P00{performer}R001A007_rgb")


def ucf_videos(folder):
    videos = made_up.actions(folder / "jpegs", 2)
    (videos / "right/video1").rename(videos / "left/video1")
    (lists := folder / "ucfTrainTestlist").mkdir()
    for name, text in {
        "trainlist01": "left/video0.avi 2",
        "testlist01": "left/video1.avi",
        "classInd": "1 right\n2 left",
    }.items():
        (lists / f"{name}.txt").write_text(text)


def coco_folders(folder):
    for split, some in {"train2017": scenes.scenes(range(4)), "val2017": scenes.scenes([7])}.items():
        write_files(
            folder, scenes.images(split, some) | {f"annotations/instances_{split}.json": scenes.coco_text(some)}
        )


@pytest.mark.parametrize(
    ("name", "write", "records"),
    [
        ("tokens", lambda folder: made_up.opcodes(folder / "raw", 20), 20),
        ("smali", smali_apps, 20),
        ("text", lambda folder: write_files(folder / "books", {f"{i}.txt": f"Book {i}" for i in range(99)}), 99),
        ("sparse", lambda folder: [made_up.chess(folder / name, 1, 10) for name in ("chunks", "held_out")], 20),
        ("pairs", lambda folder: made_up.matching(folder, 30), 120),
        ("clicks", criteo, 100),
        ("forecast", lambda folder: made_up.sales(folder / "sales.csv"), 3 * (1461 - 20)),
        ("annotated", coco_folders, 5),
        ("ntu", ntu_videos, 2),
        ("ucf101", ucf_videos, 2),
        ("images", lambda folder: made_up.photos(folder / "photos", 60), 60),
    ],
)
def test_the_recipes_run(tmp_path, name, write, records):
    write(tmp_path)
    splits = run_recipe(name, tmp_path).splits
    assert (len(splits), sum(splits.values())) == (2, records)


def test_clicks_is_scored_on_the_split_that_is_held_out(tmp_path):
    clicks = example("clicks")

    rows = {"test.csv": "x,y\n" + "0,1\n1,0\n", "train.csv": "x,y\n" + "0,0\n1,1\n" * 200}
    sources = [f"{path.stem}={path}" for path in write_files(tmp_path / "raw", rows).iterdir()]
    path = shardsmith.convert(shardsmith.Table(sources, label="y"), tmp_path / "out", workers=1).path
    assert clicks.train(path, batch_size=8, epochs=1) == 0


def test_a_wrong_dataset_gives_no_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["clicks.py", str(tmp_path)])
    with pytest.raises(SystemExit, match="is not a published dataset"), made_up.dataset(None) as path:
        reader.open(path)


def test_audio_learns_a_sweep_that_no_frame_shows(tmp_path):
    audio = example("audio")
    audio.whistles(tmp_path / "clips")
    shutil.copy(Path(audio.__file__).with_name("spectrograms.py"), tmp_path)
    assert run_recipe("audio", tmp_path).features["spectrogram"].describe() == "float32 [?, 129]"
    assert audio.train(tmp_path / "out", save_to=tmp_path / "model") > 0.8
    assert sum(Path(clip).parent.name == name for clip, name in predictions(audio, tmp_path).items()) >= 5


def test_the_mnist_recipe_sets_a_part_of_train_aside(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (100, 28, 28), np.uint8), np.arange(100) % 10
    np.savez(tmp_path / "mnist.npz", x_train=x[:90], y_train=y[:90], x_test=x[90:], y_test=y[90:])
    splits = run_recipe("mnist", tmp_path).splits
    assert (splits["train"] + splits["val"], splits["test"]) == (90, 10)
