"""Converts mutated inputs of every text format: python fuzz.py [ROUNDS [SEED]]

A mutated file must give one of Shardsmith's errors, or a dataset that verifies and reads. Anything else is printed
with the input, and makes the exit status 1.
"""

import logging
import lzma
import random
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import simplejpeg

import shardsmith
from shardsmith import Frames, Pairs, Smali, Sparse, Table, Tokens, reader
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools import verify

_TEXTS = b"q1\t1 2\nq2\t3\nd1\t4 5 6\n"
_SMALI = (
    b".class LA;\n.method f()V\n .annotation a\n x = 1\n .end annotation\n :a\n const/4 v0\n return-void\n.end method\n"
)
_ALLOWED = ("list-brackets", "json-document")  # which two of the seeds raise on purpose
# By name: a sound file, and the source that reads it from the path `file`, beside the files of `_BESIDE`.
FORMATS = {
    "csv": (b'a,b,c\n1,"x,""y""\n",2024-01-02\n2.5e3,caf\xc3\xa9,13/04/2024\n,NA,\n', Table),
    "tsv": (
        b"t\tv\tg\ty\n1\t1,5\ta|b\tp\n2\t-2\t\tq\n3\t7\tb\tp\n",
        lambda file: Table(file, label="y", multi={"g": "|"}, vocab="g", lags="v=1", time="t"),
    ),
    "escapes": (b'"a" "b"\n"1" 2 "x\\"y"\n"2" 3 "\\\\"\n', Table),
    "literals": (
        b"g\tn\n['a', \"b's\\n\"]\t[1. 2e3]\n('\\xe9',)\t[]\n[np.str_('c')]\t4,5\n",
        lambda file: Table(file, multi={"g": ",", "n": ","}, vocab="g"),
    ),
    "json": (b'{"a": {"x": 1, "y": [2]}, "b": {"x": 3}}', Table),
    "streams": (lzma.compress(b"a,b\n1,2\n") + bytes(4) + lzma.compress(b"3,4\n"), Table),
    "jsonl": (
        b'{"a": 1, "b": {"c": [1.5, 2]}, "d": "x"}\n{"a": null, "d": "\\u00e9"}\n',
        lambda file: Table(file, format="jsonl"),
    ),
    "ids": (b"op\n" + b"12,0,256\r\n7.0 1e2\n" + b"1,22,333," * 30, Tokens),
    "words": (b"move const/4,nop\ncaf\xc3\xa9\n", lambda file: Tokens(file, format="words", drop="nop")),
    "opseq": (b"1a0e\n00ff\n", lambda file: Tokens(file, format="opseq")),
    "smali": (_SMALI * 2, lambda file: Smali(file, exclude="b")),
    "libsvm": (b"+1 qid:2 3:0.5 1:2 # c\n0,2 7:1e-3\n 4:1\n", Sparse),
    "libffm": (b"1 0:3:1 2:9:0.5\n0 1:4:1\n", Sparse),
    "relations": (
        b"qid,did,label\nq1,d1,1\nq2,d1,0\n",
        lambda file: Pairs(file, queries=file.with_name("texts"), documents=file.with_name("texts")),
    ),
    "texts": (
        b"q1 2 1 2\nq2 1 3\nd1 0\n",
        lambda file: Pairs(file.with_name("relations"), queries=file, documents=file),
    ),
    "beir": (
        b'{"_id": "q1", "text": "A b"}\n{"_id": "d1", "title": "T", "text": "c"}\n',
        lambda file: Pairs(file.with_name("relations"), queries=file, documents=file),
    ),
    "labels": (b"name,label\na,1\nb,2.5\n", lambda file: Tokens(file.with_name("samples"), labels=file)),
    "classes": (b"1 x\r\n2 y\r\n", lambda file: Tokens(file.with_name("samples"), classes=file)),
    "videos": (b"x/a.avi 1\r\nb 1 0\n", lambda file: Frames(file.with_name("videos"), lists=file)),
}
_BESIDE = {"texts": _TEXTS, "relations": b"1 q1 d1\n0 q2 d1\n", "samples/x/a": b"1", "samples/y/b": b"2"}
_BESIDE |= dict.fromkeys(
    ("videos/x/a/1.jpg", "videos/y/b/1.jpg"), simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))
)
_BITS = [
    *(bytes([c]) for c in b"\0\t\n\r \"#',-.:;[]{}()\\|e09\x1a\x80\xff"),
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"9" * 25,
    b" " * 70,
    b"nan",
    b"\xc2\xb2",
]


def mutated(data: bytes, chance: random.Random) -> bytes:
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, size = chance.randrange(len(data) + 1), chance.choice([0, 1, 1, 3, 20, 1000])
        data = (
            data[:at]
            + chance.choice([b"", chance.choice(_BITS), chance.choice(_BITS), data[at : at + size] * 2])
            + data[at + size :]
        )
    return data


def attempt(name: str, data: bytes, folder: Path) -> bool:
    """Returns whether it converts."""
    for path, content in (_BESIDE | {"file": data}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    try:
        summary = shardsmith.convert(FORMATS[name][1](folder / "file"), out, max_bad="100%", allow=_ALLOWED)
    except shardsmith.Error:
        return False
    assert not verify.problems(DatasetFolder(out), DatasetFolder(out).manifest())
    reader.open(out).read().validate(full=True)
    assert len(list(reader.Loader(out, batch_size=1, fill=0))) == summary.records["train"]
    return True


def main(rounds: int = 1000, seed: int = 0) -> int:
    chance, found = random.Random(seed), 0
    logging.getLogger("shardsmith").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="shardsmith-fuzz-") as folder:
        for name, data in ((name, mutated(FORMATS[name][0], chance)) for _ in range(rounds) for name in FORMATS):
            try:
                attempt(name, data, Path(folder))
            except Exception:
                print(f"{name}: {data!r}\n{traceback.format_exc(-2)}", flush=True)
                found = 1
    return found


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
