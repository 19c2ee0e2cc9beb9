"""Raw files with a signal to learn, for the examples to run without any of yours."""

import contextlib
import hashlib
import json
import struct
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

import shardsmith


@contextlib.contextmanager
def dataset(make):
    """Yields the dataset that the command line names, or else the one that `make` builds in a passing folder."""
    if len(sys.argv) > 3 or {"-h", "--help"} & set(sys.argv):
        print(sys.modules["__main__"].__doc__.strip())
        sys.exit(2 if len(sys.argv) > 3 else 0)
    if len(sys.argv) > 1:
        try:
            yield sys.argv[1]
        except shardsmith.Error as error:
            sys.exit(f"Error: {error}")
        return
    with tempfile.TemporaryDirectory(prefix="shardsmith-example-") as folder:
        yield make(Path(folder))


def held_out(data):
    """Returns the split that scores a model, which is `val` or else `test`."""
    for split in ("val", "test"):
        if split in data.splits:
            return split
    raise shardsmith.UsageError(
        "this example scores its model on the split val or test, and the dataset has neither. "
        "Convert it again with --split train=0.8,val=0.2 --rebuild."
    )


def model_folder(dataset):
    """Returns where an example saves its model: in the working folder, or beside a made-up dataset."""
    return Path(f"{Path(sys.argv[0]).stem}-model") if len(sys.argv) > 1 else Path(dataset).with_name("model")


def show_predictions(predict, folder, make_new):
    """Predicts on the input that the command line names, or on what `make_new` makes up beside the model."""
    print(f"Saved the model and its preprocessor in {folder}.")
    if len(sys.argv) == 2:
        print(f"To predict without training again, call this script's predict(Path({str(folder)!r}), NEW_INPUT).")
    else:
        print("Predictions for new input:", predict(folder, sys.argv[2] if sys.argv[2:] else make_new(folder.parent)))


def opcodes(folder, apps=600):
    """Malicious apps call a few opcodes in a row again and again."""
    random = np.random.default_rng(0)
    for app in range(apps):
        ids = random.integers(0, 257, int(random.lognormal(5.5, 0.7)) + 20)
        if app % 2:
            ids[np.arange(len(ids)) % 12 < 3] = np.resize([111, 27, 256], (np.arange(len(ids)) % 12 < 3).sum())
        path = folder / ("malicious" if app % 2 else "benign") / f"app{app}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(",".join(map(str, ids)))
    return folder


def apps(folder, count=600):
    """APK files. Malicious apps have three instructions in a row again and again."""
    random = np.random.default_rng(0)
    short = np.r_[0x00:0x02, 0x0A:0x13, 0x7B:0x90, 0xB0:0xD0]  # opcodes whose instructions are one unit long
    for app in range(count):
        code = random.choice(short, int(random.lognormal(5.5, 0.7)) + 20)
        if app % 2:
            places = np.flatnonzero(np.arange(len(code)) % 12 < 3)
            code[places] = np.resize([0x1D, 0x21, 0x27], len(places))
        path = folder / ("malicious" if app % 2 else "benign") / f"app{app}.apk"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("classes.dex", dex({"com/example/Main": code}))
    return folder


def dex(classes):
    """Returns a small dex file, in which each class has one method with the given 16-bit units."""
    count = len(classes)
    strings, types, methods, definitions, start = (112 + size * count for size in (0, 4, 8, 16, 48))
    data = bytearray(start)
    for number, (name, units) in enumerate(classes.items()):
        data += bytes(-len(data) % 4)
        code = len(data)
        data += struct.pack(f"<12xI{len(units)}H", len(units), *units)
        struct.pack_into("<I", data, strings + 4 * number, len(data))
        data += _leb128(len(name) + 2) + f"L{name};\0".encode()
        struct.pack_into("<I", data, types + 4 * number, number)
        struct.pack_into("<I20xI", data, definitions + 32 * number, number, len(data))
        data += b"".join(map(_leb128, (0, 0, 1, 0, number, 9, code)))
    tables = count, strings, count, types, 0, 0, 0, 0, count, methods, count, definitions
    struct.pack_into("<8s24x3I12x12I", data, 0, b"dex\n035", len(data), 112, 0x12345678, *tables)
    data[12:32] = hashlib.sha1(data[32:]).digest()
    struct.pack_into("<I", data, 8, zlib.adler32(data[12:]))
    return bytes(data)


def _leb128(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _leb128(number >> 7)


def chess(folder, chunks=4, rows=4000):
    """The evaluation is the worth of one side's pieces less that of the other's."""
    random = np.random.default_rng(0)
    squares, worth = random.permutation(24_576)[:768], random.normal(0, 0.2, 768)
    for chunk in range(chunks):
        (path := folder / f"chunk{chunk}").mkdir(parents=True)
        sides = random.random((2, rows, 768)).argsort(axis=2)[:, :, :30]
        for number, side in enumerate(sides, 1):
            np.save(path / f"indices{number}.npy", np.c_[np.arange(rows).repeat(30), squares[side].ravel()])
        np.save(path / "outputs.npy", (worth[sides[0]].sum(axis=1) - worth[sides[1]].sum(axis=1)).astype(np.float32))
        (path / "meta.txt").write_text(f"{30 * rows} {30 * rows} {rows}")
    return folder


def matching(folder, queries=1500, topics=20):
    """A document is relevant if it shares the query's topic. Returns the relations, queries and documents."""
    random = np.random.default_rng(0)

    def text(topic, words):
        return " ".join(f"t{topic}w{random.integers(8)}" if random.random() < 0.6 else "filler" for _ in range(words))

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "queries.tsv").write_text("".join(f"q{i}\t{text(i % topics, 6)}\n" for i in range(queries)))
    documents = (f"d{i}\t{text(i % topics, random.integers(10, 60))}\n" for i in range(50 * topics))
    (folder / "documents.tsv").write_text("".join(documents))
    with (folder / "relations.txt").open("w") as file:
        for query in np.arange(queries).repeat(2):
            for label, topic in ((1, query), (0, query + random.integers(1, topics))):
                file.write(f"{label} q{query} d{random.integers(50) * topics + topic % topics}\n")
    return folder / "relations.txt", folder / "queries.tsv", folder / "documents.tsv"


def stories(folder, count=400):
    """Writes books/ and a tokenizer.json for their words. The animal that starts a story decides what is eaten."""
    foods = {"cat": "fish", "dog": "bones", "cow": "grass", "bee": "nectar"}
    places = ("garden", "field", "forest", "barn", "yard")
    random, words = np.random.default_rng(0), {"<|endoftext|>", "<unk>"}
    (folder / "books").mkdir(exist_ok=True)
    for number in range(count):
        animal = random.choice(list(foods))
        walk = "".join(f" The {animal} went to the {place} ." for place in random.choice(places, random.integers(1, 5)))
        (folder / f"books/{number}.txt").write_text(story := f"There was a {animal} .{walk} It ate {foods[animal]} .")
        words.update(story.split())
    model = {"type": "WordLevel", "unk_token": "<unk>", "vocab": {word: id for id, word in enumerate(sorted(words))}}
    (folder / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}))


def photos(folder, count=240):
    """Noisy stripes of any colour, which run across, down or both ways. The images differ in size."""
    random = np.random.default_rng(count)
    for number in range(count):
        name = ("across", "down", "grid")[number % 3]
        rows, columns = np.sin(np.indices(random.integers(48, 80, 2)) / random.uniform(1.5, 2.5))
        waves = {"across": rows, "down": columns, "grid": (rows + columns) / 2}[name]
        pixels = 128 + waves[..., None] * random.uniform(50, 110, 3) + random.normal(0, 10, (*waves.shape, 3))
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.jpg")
    return folder


def actions(folder, videos=160):
    """A pattern drifts left, right, up or down, and wraps around. No single frame shows which."""
    random = np.random.default_rng(0)
    moves = {"left": (0, -2), "right": (0, 2), "up": (-2, 0), "down": (2, 0)}
    for video in range(videos):
        name = list(moves)[video % 4]
        (path := folder / name / f"video{video}").mkdir(parents=True)
        pattern = random.integers(0, 256, (10, 12, 3), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
        for frame in range(random.integers(10, 16)):
            moved = np.roll(pattern, np.multiply(moves[name], frame), (0, 1))
            Image.fromarray(moved).save(path / f"image_{frame + 1:05d}.jpg")
    return folder


def clicks(path, rows=20_000):
    """Each ad suits some sites. Cheap things and the top positions are clicked more. Some prices are missing."""
    random = np.random.default_rng(0)
    ads, sites, prices = random.integers(0, 12, rows), random.integers(0, 8, rows), random.gamma(2, 10, rows).round(2)
    appeal = random.normal(0, 2, (12, 8))[ads, sites] - (prices - 20) / 10 + random.logistic(0, 0.5, rows)
    users = random.integers(0, 2**63, 500)[random.integers(0, 500, rows)]
    positions = random.integers(1, 6, rows)
    clicked = appeal > (positions - 3) / 2
    written_prices = np.where(np.arange(rows) % 50 == 7, "", prices.astype(str))
    cells = zip(users, ads, sites, positions, written_prices, clicked * 1, strict=True)
    lines = ("{},{:04x},s{},{},{},{}\n".format(*row) for row in cells)
    path.write_text("user,ad,site,position,price,clicked\n" + "".join(lines))
    return path


def views(folder, day, rows=2000):
    """Writes one day of a log. Each user mostly views items of one genre, and every day brings new items."""
    random = np.random.default_rng(day)
    users, times = (
        random.integers(0, 400, rows),
        1_709_251_200 + 86_400 * day + np.sort(random.integers(86_400, size=rows)),
    )
    genres = np.where(random.random(rows) < 0.9, users % 10, random.integers(0, 10, rows))
    items = 10 * random.integers(0, 10 + day, rows) + genres
    lines = (f"e{day}-{row},{times[row]},u{users[row]},i{items[row]}\n" for row in range(rows))
    folder.mkdir(exist_ok=True)
    (folder / f"day{day:02}.csv").write_text("event_id,time,user,item\n" + "".join(lines))


def sales(path, shops=3):
    """Four years of days, with a weekly pattern and a slow wave."""
    random, days = np.random.default_rng(0), np.arange("2021-01-01", "2025-01-01", dtype="datetime64[D]")
    week = random.normal(0, 10, 7)
    with path.open("w") as file:
        file.write("day,shop,sales\n")
        for i, day in enumerate(days):
            file.writelines(
                f"{day},shop{s},{100 + week[i % 7] + 15 * np.sin(i / 9 + s) + random.normal():.1f}\n"
                for s in range(shops)
            )
    return path
