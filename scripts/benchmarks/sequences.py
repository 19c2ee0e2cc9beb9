"""The rows of token files, smali and APK files."""

import importlib.util
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.bench import Bench, Row, rates, require_same
from benchmarks.meter import measure
from shardsmith import reader
from shardsmith.parsing.opcodes import MNEMONICS

_WINDOW = 4096
_BLOCKS = (".annotation", ".packed-switch", ".sparse-switch", ".array-data")
_BLOCK_ENDS = tuple(f".end {name[1:]}" for name in _BLOCKS)


def token_text(seed: int, length: int) -> bytes:
    """One id a line. A few opcodes are most of an app."""
    lines = np.array([f"{i}\n" for i in np.random.default_rng(0).permutation(256) + 1], "S4")
    return lines[(256 ** np.random.default_rng(seed).random(length)).astype(int) - 1].tobytes().replace(b"\0", b"")


def write_samples(root: Path, count: int, name: str, content: Any) -> list[str]:
    paths = [root / ("benign", "malicious")[i % 2] / name.format(i) for i in range(count)]
    for i, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content(i))
    return [str(path) for path in paths]


def _same_records(bench: Bench, peer: dict[str, Any], paths: list[str]) -> None:
    """The peer gets only some of the samples, or it would take minutes."""
    sources = [os.path.join(*Path(path).parts[-2:]) for path in paths]
    ours = measure("contenders.digest", reader.open(bench.folder / "out").files(), -1, sources)
    require_same("The records", ours["digest"], peer["digest"])


def tokens(bench: Bench) -> Iterator[Row]:
    texts = [token_text(seed, 100_000) for seed in range(50)]
    paths = write_samples(bench.folder / "raw", bench.scaled(4000), "{}.csv", lambda i: texts[i % 50])
    write_samples(bench.folder / "small", 8, "{}.csv", texts.__getitem__)
    ours = bench.convert("Tokens", bench.folder / "raw", bench.folder / "small", {"vocab_size": 257})
    peer = bench.peer("sequences.pandas_loop", paths[:600], bench.folder / "peer")
    _same_records(bench, peer, paths[:600])
    yield rates("Convert 100,000-token CSVs, against pandas and the Example loop", "files", ours, peer)
    yield bench.disk(ours)
    ours = bench.read({"batch_size": 64}, {"tokens": ("Window", _WINDOW)}, epochs=3)
    title = "Read 4,096-token windows from them, against"
    yield rates(f"{title} pandas per file", "windows", ours, bench.peer("sequences.pandas_windows", paths[:500]))
    yield rates(f"{title} tf.data", "windows", ours, bench.peer("sequences.tf_windows", bench.folder / "out"))


def _example(path: str, ids: Any) -> list[Any]:
    import tensorflow as tf

    example, source = tf.train.Example(), os.path.join(*Path(path).parts[-2:])
    feature = example.features.feature
    feature["tokens"].bytes_list.value.append(np.asarray(ids, np.uint16).tobytes())
    feature["label"].int64_list.value.append(source.startswith("malicious") * 1)
    feature["source"].bytes_list.value.append(source.encode())
    return [example]


def _read_csv(path: str) -> Any:
    return pd.read_csv(path, header=None, dtype=np.uint16, na_filter=False).to_numpy().ravel()


def pandas_loop(paths: list[str], output: str, workers: int, repeats: int) -> dict[str, Any]:
    return contenders.write_examples(lambda path: _example(path, _read_csv(path)), paths, output, workers, repeats)


def pandas_windows(paths: list[str], workers: int, repeats: int) -> dict[str, Any]:
    def windows(paths: list[str]) -> int:
        random = np.random.default_rng(0)
        return len(
            [ids[random.integers(len(ids) - _WINDOW) :][:_WINDOW].astype(np.int32) for ids in map(_read_csv, paths)]
        )

    return contenders.in_processes(windows, paths, workers, repeats)


def tf_windows(dataset: str, workers: int, repeats: int) -> dict[str, Any]:
    import tensorflow as tf

    def window(record: Any) -> Any:
        spec = {"tokens": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_single_example(record, spec)
        start = tf.random.uniform([], 0, tf.strings.length(parsed["tokens"]) // 2 - _WINDOW + 1, tf.int32)
        ids = tf.io.decode_raw(tf.strings.substr(parsed["tokens"], 2 * start, 2 * _WINDOW), tf.uint16)
        return {"tokens": tf.cast(ids, tf.int32)}, parsed["label"]

    def make() -> Any:
        return contenders.shuffled_records(dataset, 64).map(window, workers, deterministic=False).batch(64).prefetch(2)

    return contenders.through_tf(make, 1, repeats)


def smali_class(seed: int) -> bytes:
    """About 9 kB, with baksmali's blank lines, debug lines and lengths."""
    random, names = np.random.default_rng(seed), list(MNEMONICS)
    lines = [f".class public Lcom/app/C{seed};", ".super Ljava/lang/Object;", ""]
    for method in range(int(random.integers(2, 14))):
        lines += [f".method public m{method}(Ljava/lang/String;I)V", "    .registers 6", '    .param p1, "name"']
        if method % 4 == 0:
            lines += ["    .annotation system Ldalvik/annotation/Throws;", "        value = {}", "    .end annotation"]
        for step in range(int(random.integers(2, 36))):
            name = names[int(len(names) ** random.random()) * 55 % len(names)]
            target = "Lcom/app/Something;->call(Ljava/lang/String;I)Ljava/lang/Object;" if step % 5 < 2 else "v2"
            lines += [f"    .line {step}"] * (step % 3 == 0) + [f"    :cond_{step}"] * (step % 7 == 0)
            lines += [f"    {name} v0, v1, {target}", ""]
        lines += [".end method", ""]
    return "\n".join(lines).encode()


def smali(bench: Bench) -> Iterator[Row]:
    classes = [smali_class(seed) for seed in range(500)]
    write_samples(bench.folder / "small", 4, "{}.smali", lambda _: b"".join(classes[:50]))
    for write, title in ((_combined_apps, "one file an app"), (_app_folders, "500 files an app")):
        paths = write(bench, raw := bench.folder / "raw", classes)
        ours = bench.convert("Smali", raw, bench.folder / "small", {})
        peer = bench.peer("sequences.line_loop", paths[:40], bench.folder / "peer")
        _same_records(bench, peer, paths[:40])
        yield rates(f"Convert smali, {title}, against a Python line loop", "apps", ours, peer)
        shutil.rmtree(raw)  # a small page cache holds only one of the two sets


def _combined_apps(bench: Bench, root: Path, classes: list[bytes]) -> list[str]:
    return write_samples(root, bench.scaled(400), "{}.smali", lambda i: b"".join(classes[i % 9 :]))


def _app_folders(bench: Bench, root: Path, classes: list[bytes]) -> list[str]:
    folders = [str(root / ("benign", "malicious")[i % 2] / str(i)) for i in range(bench.scaled(200))]
    for number, text in enumerate(classes):
        for app in folders:
            (path := Path(app, f"smali/p{number % 20}/C{number}.smali")).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
    return folders


def _opcodes(app: str) -> list[int]:
    paths = sorted(os.path.join(folder, name) for folder, _, names in os.walk(app) for name in names) or [app]
    ids, in_method, in_block = [], False, False
    for path in paths:
        with open(path, encoding="utf-8") as file:
            for line in file:
                if not (line := line.lstrip()):
                    continue
                if line[0] != ".":
                    if in_method and not in_block and line[0] not in ":#":
                        ids.append(MNEMONICS[line.split(None, 1)[0]] + 1)
                elif line.startswith((".method", ".end method")):
                    in_method = line[1] == "m"
                elif line.startswith(_BLOCK_ENDS if in_block else _BLOCKS):
                    in_block = not in_block
    return ids


def line_loop(apps: list[str], output: str, workers: int, repeats: int) -> dict[str, Any]:
    return contenders.write_examples(lambda app: _example(app, _opcodes(app)), apps, output, workers, repeats)


def apk(bench: Bench) -> Iterator[Row]:
    """The apps are copies of the two real ones in the package uiautomator2, with one dex file and with seven."""
    assets = Path(importlib.util.find_spec("uiautomator2").origin).parent / "assets"
    apps = [(assets / name).read_bytes() for name in ("app-uiautomator.apk", "u2.jar")]
    paths = write_samples(bench.folder / "raw", bench.scaled(200), "{}.apk", lambda i: apps[i // 2 % 2])
    write_samples(bench.folder / "small", 4, "{}.apk", lambda _: apps[0])
    ours = bench.convert("Smali", bench.folder / "raw", bench.folder / "small", {})
    some = paths[: 4 * -(-bench.cores // 2)]  # as many of each
    peer = measure("sequences.androguard_loop", some, bench.folder / "peer", bench.cores, 1)
    _same_records(bench, peer, some)
    yield rates("Convert APK files, against androguard's get_instructions in processes", "apps", ours, peer)


def _androguard_opcodes(path: str) -> list[int]:
    from androguard.core.dex import DEX
    from loguru import logger

    logger.remove()
    ids = []
    with zipfile.ZipFile(path) as archive:  # which is quicker than androguard's APK, as that also parses the manifest
        names = [name for name in archive.namelist() if name.startswith("classes") and name.endswith(".dex")]
        for name in sorted(names, key=lambda name: (len(name), name)):
            for each in sorted(DEX(archive.read(name)).get_classes(), key=lambda each: f"{each.name[1:-1]}.smali"):
                for method in each.get_methods():
                    opcodes = (instruction.get_op_value() for instruction in method.get_instructions())
                    ids += [opcode + 1 for opcode in opcodes if opcode < 256]  # the others are payloads
    return ids


def androguard_loop(apps: list[str], output: str, workers: int, repeats: int) -> dict[str, Any]:
    return contenders.write_examples(
        lambda app: _example(app, _androguard_opcodes(app)), apps, output, workers, repeats
    )
