import gzip
import importlib.util
import io
import random
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import made_up
import pytest

import shardsmith
from helpers import files_in, write_files
from shardsmith import DataError, Smali, reader
from shardsmith.parsing import opcodes
from shardsmith.sources.smali import apk, dex

ASSETS = Path(importlib.util.find_spec("uiautomator2").origin).parent / "assets"
NOP, RETURN, THROW, MOVE = 0x00, 0x0E, 0x27, 0x01
HASH = "0f" * 32


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def one_dex(*units):
    return made_up.dex({"A": units})


def one_apk(*units):
    return zipped({"AndroidManifest.xml": "", "classes.dex": one_dex(*units)})


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def with_checksum(data):
    return patched(data, 8, struct.pack("<I", zlib.adler32(data[12:])))


def container(*methods):
    """Returns a dex file of version 041 that contains one for each method, and in which later classes sort first."""
    parts, start = [], 0
    for number, units in enumerate(methods):
        body, name = start + 120, f"\4L{99 - number};\0".encode()
        code = struct.pack(f"<12xI{len(units)}H", len(units), *units)
        at = body + 48  # after one string, type, method and class
        rest = struct.pack("<II8x24xI4x", at + len(code), 0, at + len(code) + len(name)) + code + name
        rest += bytes([0, 0, 1, 0, 0, 9, at & 127 | 128, at >> 7])
        tables = 1, body, 1, body + 4, 0, 0, 0, 0, 1, body + 8, 1, body + 16
        parts.append(
            (struct.pack("<8s24x3I12x12I8x", b"dex\n041", 120 + len(rest), 120, 0x12345678, *tables), start, rest)
        )
        start += 120 + len(rest)
    return b"".join(with_checksum(head + struct.pack("<II", start, at) + rest) for head, at, rest in parts)


def by_source(result):
    columns = result.columns
    return {source: [i - 1 for i in ids] for source, ids in zip(columns["source"], columns["tokens"], strict=True)}


@pytest.mark.needs("baksmali")
@pytest.mark.parametrize(("name", "dex_files"), [("app-uiautomator.apk", 1), ("u2.jar", 7)])
def test_real_apps_give_the_tokens_of_their_smali(build, tmp_path, name, dex_files):
    for number in ["", *range(2, dex_files + 1)]:
        folder = tmp_path / "app" / (f"smali_classes{number}" if number else "smali")
        subprocess.run(["baksmali", "d", f"{ASSETS / name}/classes{number}.dex", "-o", folder], check=True)
    sizes = []
    for exclude in ((), "android.support,androidx/*,kotlin,com/fasterxml/jackson/core/JsonParser"):
        [found], [wanted] = (
            build(Smali(app, exclude=exclude)).columns["tokens"] for app in (ASSETS / name, folder.parent)
        )
        assert found == wanted
        sizes.append(len(found))
    assert sizes[0] > sizes[1] > 1000


@pytest.mark.needs("smali", "baksmali")
def test_odd_names_and_payloads_give_the_tokens_of_their_smali(build, tmp_path):
    names = ["a", "A", "A$1", "A1", "A-b", "A/B", "a/b", "A$1/x", "é", "\uff21"]
    names += [f"p/{'x' * size}{size}{end}" for size in (120, 238, 239, 240, 260) for end in ("a", "$b", "cde")]
    names += [f"q/{'x' * size}${'y' * 200}" for size in range(116, 130, 3)]
    payloads = [
        "packed-switch v0, :p\nsparse-switch v0, :s\nfill-array-data v0, :a\n:e\nreturn-void",
        ":a\n.array-data 1\n1t\n2t\n3t\n.end array-data",
        ":p\n.packed-switch 0x0\n:e\n.end packed-switch",
        ":s\n.sparse-switch\n0x1 -> :e\n.end sparse-switch",
    ]
    for number, name in enumerate(names):
        body = "\n".join(["const/4 v0, 0x0"] * number + payloads)
        methods = f".method public z()V\n.registers 1\n{body}\n.end method\n.method public native n()V\n.end method\n"
        methods += ".method private y()V\n.registers 1\nthrow v0\n.end method\n"
        write_files(
            tmp_path, {f"in/{number}.smali": f".class L{name};\n.super Ljava/lang/Object;\n.field a:I\n{methods}"}
        )
    for command in ("smali a in -o a.dex", "baksmali d a.dex -o app/smali"):
        subprocess.run(["env", "LC_ALL=C.UTF-8", *command.split()], cwd=tmp_path, check=True)
    for exclude in ((), "A,é"):
        found, wanted = (build(Smali(tmp_path / app, exclude=exclude)).columns["tokens"] for app in ("a.dex", "app"))
        assert found == wanted


def test_the_widths_are_androids(samples):
    rows = [line.split() for line in (samples.parent / "smali/dalvik_opcodes.tsv").read_text().splitlines()[1:]]
    assert {int(row[0], 16): int(row[2][0]) for row in rows} == {i: n for i, n in enumerate(opcodes.WIDTHS) if n}


def test_each_form_of_an_app(build, tmp_path):
    parts = {"classes10.dex": one_dex(THROW), "classes.dex": one_dex(MOVE), "classes9.dex": one_dex(NOP, RETURN)}
    whole, single = zipped({**parts, "assets/classes.dex": one_dex(NOP)}), one_dex(MOVE, NOP, RETURN, THROW)
    encrypted = whole.replace(b"PK\x01\x02\x14\x03\x14\0\0", b"PK\x01\x02\x14\x03\x14\0\1")  # which Android ignores
    assert encrypted != whole
    apps = {
        **dict.fromkeys(
            ["a/x.apk", "a/Y.APK", "a/plain", f"a/{HASH}", "a/com.example.app", "a/org.example.json", "a/lib.jar"],
            whole,
        ),
        **dict.fromkeys(["b/x.dex", "b/classes.dex", "b/plain", "b/dump.bin"], single),
        "b/container.apk": zipped({"classes.dex": container([MOVE], [NOP, RETURN], [THROW])}),
        "b/stored.apk": zipped(parts, zipfile.ZIP_STORED),
        "b/flagged.apk": encrypted,
        "b/z.dex.gz": gzip.compress(single),
        "b/z.apk.gz": gzip.compress(whole),
    }
    unzipped = {f"a/unzipped/{name}": data for name, data in {**parts, "assets/more.dex": single}.items()}
    others = {"a/README": "text", "a/photos.zip": zipped({"a.txt": "1", "b.txt": "2"})}
    raw = write_files(tmp_path / "raw", apps | unzipped | others)
    wanted = {name: [MOVE, NOP, RETURN, THROW] for name in [*apps, "a/unzipped"]}
    assert by_source(result := build(Smali(raw))) == wanted
    assert "README" in result.notes
    assert "photos.zip" in result.notes
    assert by_source(build(Smali(f"{raw}/*/*"))) == wanted


def test_classes_are_in_the_order_of_their_files_and_can_be_excluded(build, tmp_path):
    classes = {"b/A": [THROW], "a/B": [MOVE], "a/B$1": [NOP], "a/B1": [RETURN]}
    path = write_files(tmp_path, {"x.dex": made_up.dex(classes)}) / "x.dex"
    assert by_source(build(Smali(path))) == {"x.dex": [NOP, MOVE, RETURN, THROW]}
    assert by_source(build(Smali(path, exclude="a.B,b"))) == {"x.dex": [RETURN]}
    # A dex file has surrogate pairs, whose bytes sort before U+FF21.
    halves = made_up.dex({"123456": [NOP], "\uff21": [MOVE]}).replace(b"123456", b"\xed\xa0\xbd\xed\xb8\x80")
    other = write_files(tmp_path, {"y.dex": with_checksum(halves)}) / "y.dex"
    assert by_source(build(Smali(other))) == {"y.dex": [MOVE, NOP]}
    assert by_source(build(Smali(other, exclude="\U0001f600"))) == {"y.dex": [MOVE]}
    with pytest.raises(DataError, match="no instructions outside --exclude"):
        build(Smali(path, exclude="*"))


def test_an_app_beside_its_smali_is_read_once(build, tmp_path):
    smali = ".class LA;\n.method f()V\nnop\n.end method\n"
    files = {
        "a/x.apk": one_apk(NOP),
        "a/x/smali/A.smali": smali,
        "a/x/dist/x.apk": one_apk(NOP),
        "b/x.apk": one_apk(MOVE),
    }
    result = build(Smali(write_files(tmp_path / "raw", files)))
    assert by_source(result) == {"a/x": [NOP], "b/x.apk": [MOVE]}
    assert "Skipped apps whose smali lies beside them" in result.notes


def test_nights_workers_and_prediction(tmp_path):
    raw = made_up.apps(tmp_path / "raw", 12)
    for workers in (1, 2):
        shardsmith.convert(Smali(raw), tmp_path / str(workers), workers=workers, shard_size="2kB")
    assert files_in(tmp_path / "1") == files_in(tmp_path / "2")
    write_files(raw, {f"benign/{HASH}": one_apk(MOVE, THROW)})
    assert shardsmith.convert(Smali(raw), tmp_path / "1", shard_size="2kB").records == {"train": 13}
    prepare = shardsmith.Preprocessor(reader.Loader(tmp_path / "1", views={"tokens": reader.Window(3)}))
    new = write_files(tmp_path / "new", {"x.dex": one_dex(RETURN), "bad.apk": one_apk(NOP)[:-30]})
    assert prepare([raw / "benign" / HASH, new / "x.dex"])["tokens"].tolist() == [[2, 0x28, 0], [0x0F, 0, 0]]
    with pytest.raises(DataError, match=r"bad\.apk.*cut short"):
        prepare([new / "bad.apk"])


def in_directory(at, new, data=None):
    """Changes the last entry of a zip directory."""
    data = data or one_apk(NOP)
    return patched(data, data.rindex(b"PK\x01\x02") + at, new)


TWO = zipped({"classes.dex": one_dex(NOP), "classes2.dex": one_dex(NOP)})
DAMAGED = {
    "it is empty": b"",
    "it has no zip directory": one_apk(NOP)[:-5],
    "it is not an APK or a dex file": b"<html>Not found</html>",
    "without a classes.dex": zipped({"base.apk": one_apk(NOP)}),
    "two files named classes2.dex": zipped({f"classes{i}.dex": "" for i in (2, 3)}).replace(b"classes3", b"classes2"),
    "does not match the header": in_directory(46, b"x", TWO),
    "zip directory is damaged": patched(TWO, len(TWO) - 12, b"\1"),
    "larger than the limit of 128 MiB": in_directory(24, struct.pack("<I", 129 << 20)),
    "size or its checksum differs": in_directory(24, struct.pack("<I", 100), zipped({"classes.dex": bytes(1 << 20)})),
    "compression method 12": zipped({"classes.dex": one_dex(NOP)}, zipfile.ZIP_BZIP2),
    "in classes2.dex, the dex header is missing": zipped({"classes.dex": one_dex(NOP), "classes2.dex": "x"}),
    "the dex file is cut short": one_dex(NOP)[:-1],
    "its checksum does not match": patched(one_dex(NOP), 176, b"\1"),
    "the dex version is 042": patched(one_dex(NOP), 4, b"042"),
    "the dex header is damaged": patched(one_dex(NOP), 4, b"041"),
    "the dex file is cut short: it has 300 of": container([NOP], [NOP])[:300],
    "a container of more than 32": container(*[[NOP]] * 33),
    "the class table lies outside": with_checksum(patched(one_dex(NOP), 96, b"\xff\xff")),
    '"A" has an instruction whose opcode is not in use': one_dex(NOP, 0x3E),
    "whose code is cut short": one_dex(NOP, 0x14, 0),
    "refers to a string": one_dex(0x1A, 1),
    "whose data is missing": one_dex(0x2B, 3, 0, RETURN),
    "code is cut short or lies outside": one_dex(RETURN, NOP, 0x300, 0xFFFF, 0xFFFF, 0xFFFF),
}


def test_a_damaged_app_is_a_reject_with_its_reason(build, tmp_path):
    files = {f"a/{number:032}": data for number, data in enumerate(DAMAGED.values())}
    result = build(Smali(write_files(tmp_path / "raw", files | {"a/good.apk": one_apk(NOP)})), max_bad=len(files))
    assert by_source(result) == {"a/good.apk": [NOP]}
    rejects = sorted(result.data.rejects().to_pylist(), key=lambda reject: reject["file"])
    assert [wanted for wanted, found in zip(DAMAGED, rejects, strict=True) if wanted not in found["reason"]] == []


def test_the_limits_on_entries_and_on_all_dex_files(build, tmp_path, monkeypatch):
    many = zipped({"classes.dex": one_dex(NOP)} | dict.fromkeys(map(str, range(65_535)), b""), zipfile.ZIP_STORED)
    raw = write_files(tmp_path, {"many.apk": many, "two.apk": TWO})
    with pytest.raises(DataError, match="the limits are 65,535 entries"):
        build(Smali(raw / "many.apk"))
    monkeypatch.setattr(apk, "MAX_APP_BYTES", 300)
    with pytest.raises(DataError, match="together are larger than the limit"):
        build(Smali(raw / "two.apk"))


def test_code_that_many_classes_share_cannot_take_unbounded_time(build, tmp_path):
    data = bytearray(made_up.dex({"A": [0x200, 0] * 100_000} | {f"B{i}": [NOP] for i in range(2000)}))
    [definitions] = struct.unpack_from("<I", data, 100)
    for number in range(2001):
        data[definitions + 32 * number + 24 : definitions + 32 * number + 28] = data[
            definitions + 24 : definitions + 28
        ]
    with pytest.raises(DataError, match="more than 33,554,432 instructions"):
        build(Smali(write_files(tmp_path, {"x.dex": with_checksum(bytes(data))}) / "x.dex"))


def plain_scan(data):
    """Reads a dex file in plain Python, which raises wherever the kernel would leave the file."""

    def word(at):
        return struct.unpack_from("<I", data, at)[0]

    def numbers(at):
        while True:
            size = next(size for size in range(1, 6) if data[at + size - 1] < 128)
            yield sum((byte & 127) << 7 * i for i, byte in enumerate(data[at : at + size]))
            at += size

    def path(definition):
        at = word(word(60) + 4 * word(word(68) + 4 * word(definition)))
        return data[data.index(b"L", at + 1) + 1 : data.index(b";\0", at)] + b".smali"

    ids = []
    for definition in sorted(range(word(100), word(100) + 32 * word(96), 32), key=path):
        read = numbers(word(definition + 24)).__next__
        static, instance, direct, virtual = [read() if word(definition + 24) else 0 for _ in range(4)]
        for _ in range(2 * (static + instance)):
            read()
        for method in range(direct + virtual):
            step, _, code = read(), read(), read()
            is_read = code and (step or method in (0, direct))
            units, at = struct.unpack_from(f"<{word(code + 12)}H", data, code + 16) if is_read else (), 0
            while at < len(units):
                if units[at] == 0x300:
                    at += 4 + (units[at + 1] * (units[at + 2] + (units[at + 3] << 16)) + 1) // 2
                elif units[at] in (0x100, 0x200):
                    at += 4 + 2 * units[at + 1] if units[at] == 0x100 else 2 + 4 * units[at + 1]
                else:
                    ids.append((units[at] & 255) + 1)
                    at += opcodes.WIDTHS[units[at] & 255] or len(units) + 1
            assert at == len(units)
    return ids


def damaged(data, rng, places):
    for _ in range(rng.choice([1, 1, 2, 8])):
        extreme = struct.pack(
            "<I", rng.choice([0, 1, len(data), len(data) - 1, len(data) - 17, 1 << 31, (1 << 32) - 1])
        )
        new = rng.choice([rng.randbytes(1), rng.randbytes(4), extreme, b"\x80" * 6, b"\0\1", b"\0\3"])
        data = patched(data, rng.choice(rng.choice(places)), new)[: len(data)]
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def scan(scanner, files):
    """Returns None for a reject."""
    scanner.start_app(None)
    try:
        assert all(scanner.add(data, name) for name, data in files)
    except dex.DexError:
        return None
    return scanner.ids().tolist()


@pytest.mark.parametrize(("name", "copies"), [("classes5.dex", 3000), ("classes6.dex", 2000), ("classes7.dex", 100)])
def test_a_fuzzed_dex_is_rejected_or_read_as_plain_python_reads_it(name, copies):
    scanner, rng, whole = dex.DexScanner(), random.Random(0), zipfile.ZipFile(ASSETS / "u2.jar").read(name)
    assert scan(scanner, [("", whole)]) == plain_scan(whole)
    rejected = 0
    for _ in range(copies):
        # With the right checksum, the damage gets as far as the kernel.
        data = with_checksum(damaged(whole, rng, [range(112), *[range(len(whole))] * 5]))
        found = scan(scanner, [("", data)])
        rejected += found is None
        assert found is None or found == plain_scan(data)
    assert copies // 10 < rejected < copies * 9 // 10


@pytest.mark.parametrize("name", ["app-uiautomator.apk", "u2.jar"])
def test_a_fuzzed_apk_is_rejected_or_gives_all_its_tokens(tmp_path, name):
    scanner, rng, whole = dex.DexScanner(), random.Random(0), (ASSETS / name).read_bytes()
    with zipfile.ZipFile(ASSETS / name) as archive:
        dex_names = [each for each in archive.namelist() if each.endswith(".dex")]
        headers = [archive.getinfo(each).header_offset for each in dex_names]
    headers += [whole.rindex(each.encode()) - 46 for each in dex_names]
    places = [range(len(whole)), range(len(whole) - 22, len(whole)), *(range(at, at + 58) for at in headers)]
    wanted, rejected = scan(scanner, apk.dex_files(str(ASSETS / name))), 0
    for _ in range(60):
        (path := tmp_path / "x.apk").write_bytes(damaged(whole, rng, places))
        found = scan(scanner, apk.dex_files(str(path)))
        rejected += found is None
        assert found in (None, wanted)
    assert 10 < rejected < 60


def test_lists_name_apps_by_a_hash_in_either_case_or_by_their_package(build, tmp_path):
    files = dict.fromkeys([f"{'AB' * 32}.apk", "cd" * 16, "com.shop.lite", "com.shop.pro"], one_apk(NOP))
    rows = {"ab" * 32: 1, "CD" * 16: 2, "com.shop.lite": 3, "com.shop.pro": 4, "com.shop.absent": 5}
    (tmp_path / "list.csv").write_text("name,score\n" + "".join(f"{name},{score}\n" for name, score in rows.items()))
    result = build(Smali(write_files(tmp_path / "raw", files), labels=tmp_path / "list.csv"))
    found = result.data.read(features=["source", "label"]).to_pydict()
    assert dict(zip(found["source"], found["label"], strict=True)) == dict(zip(files, [1, 2, 3, 4], strict=True))


@pytest.mark.parametrize(
    ("listed", "unlisted"),
    [("com.foo.bar", "com.foo.baz"), ("com.foo.bar", "com.foo.apk"), ("com.foo", "com.foo.bar"), ("com.a", "com.b")],
)
def test_an_app_does_not_get_the_label_of_a_package_with_a_similar_name(build, tmp_path, listed, unlisted):
    files = dict.fromkeys([unlisted, "org.one.apk", "org.two"], one_apk(NOP))
    (tmp_path / "list.csv").write_text(f"name,score\n{listed},1\norg.one,2\norg.two.apk,3\n")
    result = build(Smali(write_files(tmp_path / "raw", files), labels=tmp_path / "list.csv"), max_bad=1)
    assert sorted(result.columns["source"]) == ["org.one.apk", "org.two"]


def test_a_bundle_is_rejected_and_not_passed_over(build, tmp_path):
    files = {"a/good.apk": one_apk(NOP), "a/shop.xapk": zipped({"base.apk": one_apk(NOP)})}
    [reject] = build(Smali(write_files(tmp_path / "raw", files)), max_bad=1).data.rejects().to_pylist()
    assert "such as a bundle" in reject["reason"]
