import csv
import importlib.util
import re
import subprocess
import time
import zipfile
from pathlib import Path

import pytest

import shardsmith
from helpers import files_in, write_files
from shardsmith import DataError, Smali
from shardsmith.parsing import opcodes
from shardsmith.sources.smali import apps


def one_class(name, *body):
    return (
        f".class public L{name};\n.super Ljava/lang/Object;\n.method f()V\n"
        + "".join(f"    {line}\n\n" for line in body)
        + ".end method\n"
    )


def mnemonics(result):
    names, table = result.data.vocabulary("tokens"), result.data.read().to_pydict()
    return {
        source: " ".join(names[i] for i in ids) for source, ids in zip(table["source"], table["tokens"], strict=True)
    }


def test_the_opcodes_are_androids(samples):
    with (samples.parent / "smali/dalvik_opcodes.tsv").open() as file:
        assert {
            row["mnemonic"]: int(row["opcode"], 16) for row in csv.DictReader(file, delimiter="\t")
        } == opcodes.MNEMONICS


def test_the_traps(build, samples):
    assert build(Smali(samples.parent / "smali/Traps.smali")).columns["tokens"] == [[0x1B, 0x1B, 0x0F]]


BODY = [
    ".locals 1",
    '.param p0, "nop"    # I',
    ".param p1",
    ".annotation build LA;",
    "value = .subannotation LB;",
    "move = 0x1",
    ".end subannotation",
    ".end annotation",
    ".end param",
    "nop# a comment",
    ".end local v0    # goto",
    ":goto_0",
    "# return",
    f'const-string v0, "{"x" * 70_000}"',
    "\tinvoke-polymorphic/range {v0 .. v1}",
    ".packed-switch 0x0",
    ":pswitch_0",
    ".end packed-switch",
    ".sparse-switch",
    "0x1 -> :sswitch_0",
    ".end sparse-switch",
    ".array-data 4",
    "0x1",
    ".end array-data",
    "return-void",
]


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_only_instructions_count(build, tmp_path, save):
    outside = ".annotation system LC;\n    nop = 1\n.end annotation\n.field a:I\n"
    raw = write_files(tmp_path / "raw", {"c/app.smali": save((outside + one_class("A", *BODY)) * 40)})
    wanted = ["nop const-string invoke-polymorphic/range return-void"] * 40
    assert mnemonics(build(Smali(raw))) == {"c/app.smali": " ".join(wanted)}


def test_each_layout_of_an_app(build, tmp_path):
    parts = {"a/B": "move", "androidx/C": "goto", "com/D": "throw"}
    raw = write_files(
        tmp_path / "raw",
        {
            "good/apktool/smali_classes10/com/D.smali": one_class("com/D", "throw"),
            "good/apktool/smali_classes2/androidx/C.smali": one_class("androidx/C", "goto"),
            "good/apktool/smali/a/B.smali": one_class("a/B", "move"),
            "good/apktool/res/note.txt": "no code",
            **{f"bad/baksmali/{name}.smali": one_class(name, line) for name, line in parts.items()},
            "bad/combined.smali": "".join(one_class(*pair) for pair in parts.items()),
        },
    )
    apps = ("good/apktool", "bad/baksmali", "bad/combined.smali")
    result = build(Smali(raw))
    assert (mnemonics(result), result.data.vocabulary("label")) == (
        dict.fromkeys(apps, "move goto throw"),
        ["bad", "good"],
    )
    for exclude in ("androidx,com.D", ["android*/*", "com/"]):
        assert mnemonics(build(Smali(raw, exclude=exclude))) == dict.fromkeys(apps, "move")
    assert mnemonics(build(Smali(raw / "bad/baksmali"))) == {"baksmali": "move goto throw"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_class("A", "nop", "iget-quick v0"), r'A.smali:6: the mnemonic is unknown, got "iget-quick"'),
        (one_class("A", "invoke-polymorphic/ranges"), "unknown"),
        (one_class("A", "nop")[:-12], "A.smali: it ends inside a method"),
        (one_class("A", ".array-data 1", "nop"), "A.smali:8: a method or a block above this line does not end"),
        (".class LA;\n", "app: it is empty"),
    ],
    ids=range(5),
)
def test_a_bad_app_is_a_reject(build, tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        build(Smali(write_files(tmp_path / "raw", {"c/app/smali/A.smali": text})))


@pytest.mark.needs("baksmali", "dexdump")
def test_baksmali_and_dexdump_agree_on_a_real_dex(build, tmp_path):
    package = importlib.util.find_spec("uiautomator2")
    with zipfile.ZipFile(Path(package.origin).parent / "assets/u2.jar") as jar:
        dex = max(
            (each for each in jar.infolist() if each.file_size < 2_000_000 and each.filename.endswith(".dex")),
            key=lambda each: each.file_size,
        )
        jar.extract(dex, tmp_path)
    subprocess.run(["baksmali", "d", dex.filename, "-o", "app/smali"], cwd=tmp_path, check=True)
    dump = subprocess.run(["dexdump", "-d", dex.filename], cwd=tmp_path, check=True, capture_output=True).stdout
    wanted = {}
    for part in dump.split(b"Class descriptor  : 'L")[1:]:
        # Each line has an instruction's bytes. The tables of switches and arrays begin with the opcode of nop.
        lines = re.findall(rb"(?m)^[0-9a-f]{6}: ([0-9a-f]{2})[^|\n]*\|[0-9a-f]{4}: (\S+)", part)
        ids = [int(opcode, 16) + 1 for opcode, name in lines if not name.endswith(b"-data") or opcode != b"00"]
        wanted[part[: part.index(b";")].decode() + ".smali"] = ids
    [found] = build(Smali(tmp_path / "app")).columns["tokens"]
    assert len(found) > 1000
    assert found == [i for name in sorted(wanted) for i in wanted[name]]


def test_workers_that_look_through_the_apps_find_the_same(tmp_path, monkeypatch):
    code = ".class LA;\n.method f()V\n{}.end method\n"
    raw = write_files(tmp_path / "raw", {f"c{i % 2}/{i}/smali/A.smali": code.format("nop\n" * i) for i in range(1, 40)})
    monkeypatch.setattr("shardsmith.conversion.workers.pool._START_SECONDS", 0)
    for workers in (1, 2):
        shardsmith.convert(shardsmith.Smali(raw), tmp_path / str(workers), workers=workers)
    assert files_in(tmp_path / "1") == files_in(tmp_path / "2")


@pytest.mark.parametrize("name", ["smali_classes2", "smali/com"])
def test_an_app_is_not_stored_without_the_code_behind_a_broken_link(build, tmp_path, name):
    raw = write_files(tmp_path / "raw", {"c/app/smali/A.smali": one_class("A", "nop")})
    (raw / "c/app/res").symlink_to("gone")
    (raw / "c/app" / name).symlink_to("gone")
    with pytest.raises(DataError, match=f"app/{name} is a link to gone, which does not exist"):
        build(Smali(raw))
    (raw / "c/app" / name).unlink()
    assert mnemonics(build(Smali(raw))) == {"c/app": "nop"}


def test_a_broken_link_in_place_of_a_sample_is_named(build, tmp_path):
    raw = write_files(tmp_path / "raw", {"c/app/smali/A.smali": one_class("A", "nop")})
    for name in ("other", ".#lock"):
        (raw / "c" / name).symlink_to("gone")
    with pytest.raises(DataError, match=r"c/other leads to nothing.*--allow broken-link"):
        build(Smali(raw))
    with pytest.raises(DataError, match="other is a link to gone, which does not exist"):
        build(Smali(raw / "c/other"))


@pytest.mark.parametrize("name", ["smali/a/B.smali", "smali/b/B.smali", "smali_classes2/B.smali", "smali/a/A.smali"])
@pytest.mark.parametrize("is_old", [False, True])
def test_a_file_that_appears_or_grows_after_the_listing_stops_the_run(build, tmp_path, monkeypatch, name, is_old):
    raw = write_files(tmp_path / "raw", {"c/app/smali/a/A.smali": one_class("A", "nop")})
    describe = apps.describe

    def describe_and_change(*arguments):
        input, listing = describe(*arguments)
        if is_old:  # as if the folders had last changed just long enough before the listing
            newest = max(path.stat().st_ctime_ns for path in raw.rglob("*"))
            listing = listing._replace(listed_ns=newest + 1 + apps._CLOCK_MARGIN_NS)
            time.sleep(0.02)  # file times advance in steps
        write_files(raw / "c/app", {name: one_class("B", "nop", "nop")})
        return input, listing

    monkeypatch.setattr(apps, "describe", describe_and_change)
    with pytest.raises(DataError, match="app changed while it was being read"):
        build(Smali(raw))


def test_a_kept_listing_gives_the_same_files_until_one_vanishes(tmp_path):
    names = ["smali/a/A.smali", "smali/b/\udce9.smali", "smali_classes2/A.smali", "smali_classes10/A.smali"]
    app = str(write_files(tmp_path / "app", dict.fromkeys(names, "")))
    listing = apps.describe(None, 1000, app)[1]
    trusted = listing._replace(listed_ns=2 * listing.listed_ns)
    (tmp_path / "app" / names[0]).unlink()
    assert trusted.members(app) == [f"{app}/{name}" for name in names]
    assert listing.members(app) == [f"{app}/{name}" for name in names[1:]]
    assert apps.describe(None, 10, app)[1] is None
