"""Reads through PyTorch's DataLoader, with every kind of worker: torch_loop.py KINDS NUMBERED"""

import sys
from pathlib import Path

import numpy as np
import torch

from shardsmith import reader


def ids(batches):
    return [features["id"].tolist() for features, _ in batches]


def workers_give_the_loaders_batches(numbered):
    loader = reader.Loader(numbered, batch_size=1100, shuffle_bytes="400kB", rank=1, world_size=2)
    expected = [ids(loader.epoch(1, 3)), ids(loader.epoch(2))]
    for workers, method, persistent in [(0, None, False), (3, "fork", False), (2, "fork", True), (2, "spawn", True)]:
        options = {"num_workers": workers, "multiprocessing_context": method, "persistent_workers": persistent}
        batches = loader.torch(len(loader) + 3, **options)
        assert len(batches) == len(loader)
        assert [ids(batches), ids(batches)] == expected, options
        next(iter(batches))  # an epoch that is abandoned
        assert ids(batches) == ids(loader.epoch(4)), options


def no_worker_decodes_what_it_does_not_deliver(kinds):
    import simplejpeg

    decode, count = simplejpeg.decode_jpeg, torch.multiprocessing.get_context("fork").Value("i")

    def counting(*arguments, **options):
        with count.get_lock():
            count.value += 1
        return decode(*arguments, **options)

    simplejpeg.decode_jpeg = counting
    loader = reader.Loader(kinds / "frames", batch_size=2, views={"frames": reader.Clip(2, 8, flip=True, clips=3)})
    found = [features["frames"] for features, _ in loader.torch(num_workers=3, multiprocessing_context="fork")]
    assert count.value == 7 * 3 * 2  # videos, clips, frames
    assert np.array_equal(torch.cat(found), np.concatenate([features["frames"] for features, _ in loader]))


def sparse_rows_and_text_arrive(kinds):
    loader = reader.Loader(kinds / "sparse", batch_size=4, fill=0)
    state = torch.get_rng_state()
    for (found, _), (expected, _) in zip(loader.torch(num_workers=2), loader, strict=True):
        rows = np.zeros(expected["features"].dense_shape)
        rows[tuple(expected["features"].indices.T)] = expected["features"].values
        assert np.array_equal(found["features"] @ torch.eye(50), rows)
    assert torch.equal(state, torch.get_rng_state())
    features, label = next(iter(reader.Loader(kinds / "table", fill=0).torch(num_workers=1)))
    assert features["word"].tolist() == [f"w{i % 5}" for i in label]
    assert torch.equal(features["big"], label + (1 << 40))


def with_noise(batch, rng):
    return {"noise": rng.random((len(batch[1]), 4))[:, ::-1]}, batch[1]


def a_function_gives_the_same_in_workers(kinds):
    loader = reader.Loader(kinds / "table", batch_size=8, fill=0, map=with_noise)
    for (found, _), (expected, _) in zip(loader.torch(num_workers=2), loader.epoch(0), strict=True):
        assert np.array_equal(found["noise"], expected["noise"])


if __name__ == "__main__":
    import pytest

    kinds, numbered = map(Path, sys.argv[1:])
    workers_give_the_loaders_batches(numbered)
    no_worker_decodes_what_it_does_not_deliver(kinds)
    sparse_rows_and_text_arrive(kinds)
    a_function_gives_the_same_in_workers(kinds)
    with pytest.raises(ValueError, match="takes no batch_size"):
        reader.Loader(numbered).torch(batch_size=8)
    print("tensorflow" in sys.modules, "keras" in sys.modules)
