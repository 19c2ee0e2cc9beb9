"""`gc` spares a version for as long as a reader on this machine has it open."""

import fcntl
import os
import pickle
import subprocess
import sys

import pytest

import shardsmith
from helpers import files_in, numbered_csv
from shardsmith import Table, reader

FORKING_READER = """
import os, sys
from shardsmith import reader
data = reader.open(sys.argv[1], version=1)
if os.fork():
    os._exit(0)
print(os.getpid(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def out(tmp_path):
    """A dataset whose versions 1, 2 and 3 have 10, 20 and 30 records."""
    for rows in (10, 20, 30):
        shardsmith.convert(Table(numbered_csv(tmp_path / "a.csv", rows), label="label"), tmp_path / "out", workers=1)
    return tmp_path / "out"


def collect(out, **options):
    result = shardsmith.gc(out, keep_days=0, **options)
    return result.versions, result.open_versions


READERS = {
    "dataset": (lambda out: reader.open(out, version=1), lambda data: len(data.read())),
    "selection": (lambda out: reader.open(out, version=1).select(), lambda rows: len(rows.read())),
    "loader": (lambda out: reader.Loader(out, version=1, batch_size=1), lambda loader: len(list(loader))),
    "iterator": (lambda out: iter(reader.Loader(out, version=1, batch_size=1)), lambda batches: len(list(batches))),
    "pickled": (
        lambda out: pickle.loads(pickle.dumps(reader.Loader(out, version=1, batch_size=1))),
        lambda loader: len(list(loader)),
    ),
}


@pytest.mark.parametrize("form", READERS)
def test_a_version_stays_until_its_reader_is_dropped(out, form):
    opened = READERS[form][0](out)
    assert collect(out, dry_run=True) == collect(out) == ((2,), (1,))
    assert "Kept version 1, because a reader has it open." in str(shardsmith.gc(out, keep_days=0))
    assert READERS[form][1](opened) == 10
    del opened
    assert collect(out) == ((1,), ())
    assert len(os.listdir(out / "shards")) == 1


def test_a_forked_reader_in_another_process_holds_its_version_until_it_is_killed(out):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKING_READER, out], **pipes) as parent:
        child = int(parent.stdout.readline())
        parent.wait()
        assert collect(out) == ((2,), (1,))
        os.kill(child, 9)
        parent.stdout.read()
    with open(out / "versions/1.json") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # waits for the kernel to close the child's files
    assert collect(out) == ((1,), ())


def test_opening_writes_nothing_and_many_readers_share_a_descriptor(out):
    before, descriptors = files_in(out), len(os.listdir("/dev/fd"))
    for path in out.rglob("*.json"):
        path.chmod(0o444)
    readers = [reader.open(out, version=1) for _ in range(50)]
    assert (files_in(out), len(os.listdir("/dev/fd")) <= descriptors + 1) == (before, True)
    assert (collect(out), len(readers[-1].read())) == (((2,), (1,)), 10)
