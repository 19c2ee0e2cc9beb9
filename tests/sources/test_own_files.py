"""`Files` stores what the user's function gives, and each file whole or not at all."""

import datetime
import json
import os
import wave
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError, Files, UsageError, reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.tables import spool


def write_clip(path, length, seed=0):
    samples = np.random.default_rng(seed).integers(-(2**15), 2**15, length, np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples.tolist()


def read_clip(path):
    with wave.open(path) as file:
        audio = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return {"audio": audio, "rate": file.getframerate(), "label": Path(path).parent.name}


def clips(folder, lengths, first=0):
    names = (f"{'ab'[i % 2]}/{i}.wav" for i in range(first, first + len(lengths)))
    return {name: write_clip(folder / name, n, seed) for seed, (name, n) in enumerate(zip(names, lengths, strict=True))}


def run(folder, read=read_clip, version="1", label="label", **options):
    source = Files(folder / "raw", read=read, version=version, label=label)
    return shardsmith.convert(source, folder / "out", **{"workers": 1} | options)


def by_source(folder, name="audio"):
    data = reader.open(folder / "out")
    return {row["source"]: row[name] for split in data.splits for row in data.read(split).to_pylist()}


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_clips_are_stored_as_wave_reads_them(layout, tmp_path):
    expected = clips(tmp_path / "raw", [100] * 27 + [0, 40_000] + [100] * 11)  # the samples see only one length
    run(tmp_path, layout=layout, split={"train": 0.7, "val": 0.3})
    data = reader.open(tmp_path / "out")
    assert by_source(tmp_path) == expected
    assert {name: (each.describe(), each.role) for name, each in data.features.items()} == {
        "audio": ("int16 [?]", "input"),
        "rate": ("int64", "input"),
        "label": ("class", "label"),
        "source": ("text", "meta"),
    }
    assert all(data.vocabulary("label")[label] == name[0] for name, label in by_source(tmp_path, "label").items())


def test_a_night_reads_only_new_files_and_a_new_version_reads_all(tmp_path):
    calls = []

    def read(path, gain=1):
        calls.append(os.path.basename(path))
        return (record := read_clip(path)) | {"audio": record["audio"] // gain}

    expected = clips(tmp_path / "raw", [5, 6, 7, 8])
    run(tmp_path, read)
    calls.clear()
    assert (run(tmp_path, read).tasks_run, calls) == (0, [])
    expected |= clips(tmp_path / "raw", [9], first=10)
    assert (run(tmp_path, read).tasks_run, set(calls), by_source(tmp_path)) == (1, {"10.wav"}, expected)

    run(tmp_path, lambda path: read(path, 2), version="2")
    assert by_source(tmp_path) == {name: [n // 2 for n in audio] for name, audio in expected.items()}
    [source] = json.loads((tmp_path / "out/manifest.json").read_text())["recipe"]["sources"]
    assert {name: source[name] for name in source.keys() - {"paths"}} == {
        "kind": "files",
        "version": "2",
        "label": "label",
    }

    (tmp_path / "raw/a/0.wav").unlink()
    with pytest.raises(DataError, match="cannot be kept"):
        run(tmp_path, version="3", on_missing="keep")


def test_a_length_that_was_fixed_needs_a_rebuild_to_vary(tmp_path):
    expected = clips(tmp_path / "raw", [5, 5])
    assert reader.open(run(tmp_path).path).features["audio"].describe() == "int16 [5]"
    expected |= clips(tmp_path / "raw", [6], first=2)
    with pytest.raises(DataError, match=r'expects int16 \[5\], got "int16 \[6\]".*--rebuild to make its first axis'):
        run(tmp_path)
    run(tmp_path, rebuild=True)
    assert by_source(tmp_path) == expected


@pytest.mark.parametrize("memory", [0, 1 << 20], ids=["spooled", "in memory"])
def test_a_file_is_stored_whole_or_not_at_all(memory, tmp_path, monkeypatch):
    def read(path):
        buffer = np.zeros(2, np.float32)  # which is used again for every record
        for word in Path(path).read_text().split():
            buffer[:] = len(word)
            if word == "raise":
                yield {"x": buffer, "only_here": 1, "label": "unseen"}
                raise ValueError("a bad word")
            yield {"x": buffer.astype(int) if word == "int" else buffer, "n": 0.5 if word == "z" else 1, "label": "l"}

    monkeypatch.setattr(spool, "_MEMORY_BYTES", memory)
    write_files(tmp_path / "raw", {"a": "z yy xxx z", "b": "z yy raise", "c": "z yy int z", "d": "", "e": "wwww"})
    with pytest.raises(DataError, match="ValueError: a bad word"):
        run(tmp_path, read)
    summary = run(tmp_path, read, max_bad=2)
    data = reader.open(summary.path)
    assert data.read().to_pydict() == {
        "x": [[n, n] for n in (1, 2, 3, 1, 4)],
        "n": [0.5, 1, 1, 0.5, 1],
        "label": [0] * 5,
        "source": [*"aaaae"],
    }
    assert (summary.rejected, summary.skipped, data.vocabulary("label")) == (2, 1, ["l"])
    assert [(row["file"][-1], row["line"]) for row in data.rejects().to_pylist()] == [("b", 0), ("c", 3)]


def test_the_records_of_a_file_stay_in_one_split(tmp_path):
    write_files(tmp_path / "raw", {f"{i}.txt": "" for i in range(30)})
    data = reader.open(run(tmp_path, lambda _: [{"n": n} for n in range(5)], label=None, split="train=.5,val=.5").path)
    train, val = (set(data.read(split)["source"].to_pylist()) for split in ("train", "val"))
    assert (len(train | val), train & val, sum(data.splits.values())) == (30, set(), 150)


def test_python_values_keep_their_values(tmp_path):
    when = datetime.datetime(2024, 1, 2, 3, 4, 5, 6)
    plain = {"f": 0.1, "b": True, "u": 2**64 - 1, "raw": b"\xff\0", "t": when, "s": "007", "tags": ["a"], "ids": [1, 2]}
    others = {"np": np.float32(0.5), "zero": np.array(3), "nested": {"k": 1}, "grid": [[1.5], [2]], "skip": object()}
    write_files(tmp_path / "raw", {"a": ""})
    records = [plain | others, {"f": None, "tags": [], "np": np.float32(1)}]
    source = Files(tmp_path / "raw", read=lambda _: records, version=1, exclude="skip")
    first, second = reader.open(shardsmith.convert(source, tmp_path / "out").path).read().to_pylist()
    assert first == plain | {"np": 0.5, "zero": 3, "nested.k": 1, "grid": [[1.5], [2]], "source": "a"}
    assert second == dict.fromkeys(first) | {"tags": [], "np": 1, "source": "a"}


def test_times_are_utc_and_the_loss_of_nanoseconds_is_reported(tmp_path):
    noon, east = datetime.datetime(2024, 1, 2, 12), datetime.timezone(datetime.timedelta(hours=2))
    times = [noon.replace(hour=14, tzinfo=east), pd.Timestamp("2024-01-02 12:00:00.000000001Z"), pd.NaT, noon.date()]
    write_files(tmp_path / "raw", {"a": ""})
    summary = run(tmp_path, lambda _: [{"t": time} for time in times], label=None)
    assert reader.open(summary.path).read()["t"].to_pylist() == [noon, noon, None, noon.replace(hour=0)]
    assert any("microseconds" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "must give a dict of values for each record, and gave NoneType"),
        (np.zeros(3), "gave ndarray"),
        ({}, "gave an empty dict"),
        ({"x": {1, 2}}, '"x" is of type set'),
        ({"x": np.ones(2, complex)}, "complex"),
        ({"x": [[1], [2, 3]]}, "different lengths"),
        ({"x": [[[1], [2, 3]]]}, "different lengths"),
        (
            {"x": type("Lazy", (), {"__array__": lambda *_, **__: 1 / 0})()},
            "cannot be made an array .ZeroDivisionError",
        ),
        ({"x": np.ma.array([1, 2], mask=[True, False])}, "mask would be lost"),
        ({"source": "mine"}, "Rename it"),
        ([{"x": np.ones(1)}, {"x": np.ones(2)}, {"x": None}], "needs a value, which may be an empty array"),
        ([{"x": np.ones((1, 2))}] * 2 + [{"x": np.ones((1, 3))}], r':3: column "x" expects float64 \[1, 2\]'),
        ([{"x": np.ones(1)}] * 2 + [{"x": "text"}], r'expects float64 \[1\], got "text"'),
        ([{"x": 1}] * 2 + [{"x": np.ones(2)}], r'expects int64, got "float64 \[2\]"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_stored_rejects_the_file(result, message, tmp_path):
    write_files(tmp_path / "raw", {"a": ""})
    with pytest.raises(DataError, match=message):
        run(tmp_path, lambda _: result, label=None)


def test_sources_can_have_different_functions_and_a_closure_runs_in_workers(tmp_path):
    write_files(tmp_path, {f"{folder}/{i}": "" for folder in "ab" for i in range(3)})
    sources = [
        Files(tmp_path / name, read=lambda _, name=name: {"by": name, "pid": os.getpid()}, version="1") for name in "ab"
    ]
    table = reader.open(shardsmith.convert(sources, tmp_path / "out", workers=2, shard_size="100KB").path).read()
    assert (table["by"].to_pylist(), os.getpid() in table["pid"].to_pylist()) == ([*"aaabbb"], False)


def test_the_command_line_names_the_function_and_the_recipe_keeps_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(
        tmp_path, {"raw/x/1.txt": "abc", "sizes.py": "def size(path):\n    return {'n': len(open(path).read())}\n"}
    )
    arguments = "convert files raw/**/*.txt -o out --read sizes:size --version 1 --save-recipe r.toml"
    command(arguments.split(), standalone_mode=False)
    write_files(tmp_path, {"raw/2.txt": "a"})
    command(["run", "r.toml"], standalone_mode=False)
    assert by_source(tmp_path, "n") == {"x/1.txt": 3, "2.txt": 1}
    assert b"sizes" not in (tmp_path / "out/manifest.json").read_bytes()
    for lacking, given in (("read", {"version": "1"}), ("version", {"read": len})):
        with pytest.raises(UsageError, match=f'"{lacking}" is required'):
            Files("raw", **given)


def test_the_preprocessor_needs_the_function_again_and_checks_its_version(tmp_path):
    expected = clips(tmp_path / "raw", [3, 9, 5])
    loader = reader.Loader(run(tmp_path).path, views={"audio": reader.Window(6)}, training=False)
    shardsmith.Preprocessor(loader).save(tmp_path / "saved")
    with pytest.raises(UsageError, match="Pass it again"):
        shardsmith.Preprocessor.load(tmp_path / "saved")
    with pytest.raises(UsageError, match='must be "1"'):
        shardsmith.Preprocessor.load(tmp_path / "saved", function=read_clip, function_version="2")
    prepare = shardsmith.Preprocessor.load(tmp_path / "saved", function=read_clip, function_version="1")
    windows = [[*audio, 0, 0, 0][:6] for audio in expected.values()]
    found = prepare([tmp_path / "raw" / name for name in expected])
    assert (found["audio"].tolist(), found["audio"].dtype, set(found)) == (windows, np.int16, {"audio", "rate"})
    assert prepare(read_clip(str(tmp_path / "raw/a/0.wav")))["audio"].tolist() == windows[:1]

    write_clip(tmp_path / "new/unknown class/0.wav", 4)
    [(features, origin)] = prepare.batches(tmp_path / "new")
    assert (features["audio"].shape, Path(origin["source"][0]).name) == ((1, 6), "0.wav")
    (tmp_path / "new/bad.wav").write_text("no audio in here")
    with pytest.raises(DataError, match=r"bad\.wav: the function raised Error: file does not start with RIFF"):
        prepare(tmp_path / "new")


def test_schema_from_takes_the_shapes_and_classes(tmp_path):
    clips(tmp_path / "raw", [3, 9])
    write_clip(tmp_path / "more/b/0.wav", 4)
    source = Files(tmp_path / "more", read=read_clip, version="1")
    data = reader.open(shardsmith.convert(source, tmp_path / "second", schema_from=run(tmp_path).path).path)
    assert (data.features, data.record(0)["label"]) == (reader.open(tmp_path / "out").features, 1)


def test_a_misfit_among_small_files_rejects_only_its_own(tmp_path):
    def read(path):
        return [{"x": np.ones(2), "label": None if (Path(path).name, n) == ("4", 1) else "a"} for n in range(3)]

    write_files(tmp_path / "raw", {str(i): "" for i in range(9)})
    data = reader.open(run(tmp_path, read, max_bad=1).path)
    assert "".join(data.read()["source"].to_pylist()) == "000111222333555666777888"
    assert [(Path(row["file"]).name, row["line"]) for row in data.rejects().to_pylist()] == [("4", 2)]


@pytest.mark.parametrize("name", ["{label}/{number}", "{number}_{label}"], ids=["in folders", "in names"])
def test_many_classes_and_a_rare_length_do_not_make_the_function_run_twice(name, tmp_path):
    def read(path):
        calls.append(path)
        return {"x": np.frombuffer(text := Path(path).read_bytes(), np.uint8), "label": text.decode().strip()}

    calls, labels = [], [f"c{number % 20:02}" for number in range(1000)]
    texts = {name.format(label=label, number=n): label + " " * (n == 501) for n, label in enumerate(labels)}
    write_files(tmp_path / "raw", texts)
    data = reader.open(run(tmp_path, read).path)
    assert (len(data.vocabulary("label")), data.features["x"].describe()) == (20, "uint8 [?]")
    assert 1000 < len(calls) < 1300


def test_a_later_file_can_add_a_column_and_no_record_at_all_is_explained(tmp_path):
    def read(path):
        return json.loads(Path(path).read_text())

    write_files(tmp_path / "raw", {"a": "[]"})
    with pytest.raises(DataError, match="gave no record"):
        run(tmp_path, read, label=None)
    write_files(tmp_path / "raw", {"b": '{"x": 1}'})
    run(tmp_path, read, label=None)
    write_files(tmp_path / "raw", {"c": '{"x": 2, "y": [[3]]}'})
    assert run(tmp_path, read, label=None, add_columns=True).tasks_run == 1
    assert by_source(tmp_path, "y") == {"b": None, "c": [[3]]}


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([[2**53 + 1, 0.5]], "would lose digits"),
        ([np.array([2**53 + 1]), np.array([0.5])], "would lose digits"),
        (np.datetime64("400000-01-01"), "does not fit into 64 bits"),
    ],
    ids=["lists", "arrays", "date"],
)
def test_a_value_that_numpy_would_change_is_rejected(tmp_path, value, reason):
    (tmp_path / "a.txt").touch()
    with pytest.raises(DataError, match=reason):
        shardsmith.convert(Files(tmp_path / "a.txt", read=lambda _: {"x": value}, version="1"), tmp_path / "out")
