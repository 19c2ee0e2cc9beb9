"""What a reader leaves behind when it is dropped, and what becomes of it in a forked child."""

import gc
import threading
import weakref

import pytest

from helpers import run_python
from shardsmith import reader
from shardsmith.layouts.rows import FetchedRecords

FORK = """
import os, signal, sys
from shardsmith import UsageError, reader

def in_child(job):
    if not (child := os.fork()):
        signal.alarm(60)  # so that a hang fails the test
        try:
            print(job(), flush=True)
        except UsageError as error:
            print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

def ids(batches):
    return [features["id"].tolist() for features, _ in batches]

loader = reader.Loader(sys.argv[1], batch_size=100, shuffle_bytes="300kB")
expected, batches = ids(loader.epoch(0))[1:], loader.epoch(0)
next(batches)
in_child(lambda: ids(batches) == expected)
print(ids(batches) == expected, flush=True)

dataset = loader.tf()
next(batches := iter(dataset))
in_child(lambda: next(batches))
in_child(lambda: iter(dataset))
print(len(list(batches)))
"""


def test_a_forked_child_continues_numpy_batches_and_refuses_tensorflow(numbered):
    assert run_python(FORK, numbered).stdout.split() == ["True", "True", "refused", "refused", "299"]


@pytest.mark.parametrize("adapt", [iter, reader.Loader.tf, reader.Loader.tf_stream])
def test_a_dropped_reader_frees_its_windows_without_the_garbage_collector(numbered, monkeypatch, adapt):
    list(reader.Loader(numbered, batch_size=5000))  # compiling a kernel leaves cycles of its own
    buffers, read = [], FetchedRecords.read
    monkeypatch.setattr(
        FetchedRecords, "read", lambda self, some: (buffers.append(weakref.ref(self.data)), read(self, some))
    )
    earlier = set(threading.enumerate())
    gc.disable()
    try:
        batches = iter(adapt(reader.Loader(numbered, features=["id"], shuffle_bytes="300kB")))
        next(batches)
        assert any(buffer() is not None for buffer in buffers)
        del batches
        for thread in set(threading.enumerate()) - earlier:
            if thread.name.startswith("shardsmith"):
                thread.join(30)
        assert all(buffer() is None for buffer in buffers)
    finally:
        gc.enable()
