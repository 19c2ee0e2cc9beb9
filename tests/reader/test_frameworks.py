"""PyTorch, JAX and tf.distribute, each in processes of its own. The programs that they run are beside this file."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from shardsmith.reader import Loader

HERE = Path(__file__).parent


@contextlib.contextmanager
def running(program, *arguments, **variables):
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    command = [sys.executable, HERE / "programs" / program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out


@pytest.mark.parametrize("backend", [pytest.param("torch", marks=pytest.mark.needs("torch")), "jax"])
def test_keras_trains_and_resumes_without_tensorflow(kinds, tmp_path, backend):
    with running("keras_backend.py", kinds, tmp_path, KERAS_BACKEND=backend) as process:
        assert output(process) == f"{backend} False\n"


@pytest.mark.needs("torch")
def test_a_data_loader_gives_the_same_batches_with_any_workers(kinds, numbered):
    with running("torch_loop.py", kinds, numbered) as process:
        assert output(process) == "False False\n"


def test_two_processes_train_under_multi_worker_mirrored_strategy(kinds):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]}

    def worker(rank):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
        return running("tf_worker.py", kinds / "sparse", rank, TF_CONFIG=config)

    with worker(0) as first, worker(1) as second:
        found = [json.loads(output(process)) for process in (first, second)]

    loaders = [Loader(kinds / "sparse", batch_size=4, rank=rank, world_size=2) for rank in range(2)]
    ranks, weights = [[*loader.epoch(0, 1), *loader.epoch(1)] for loader in loaders], np.zeros(50)
    for step in zip(*ranks, strict=True):
        gradient = np.zeros(50)
        for features, label in step:
            rows = np.zeros(features["features"].dense_shape)
            rows[tuple(features["features"].indices.T)] = features["features"].values
            gradient += 2 * rows.T @ (rows @ weights - label)
        weights -= 1e-4 * gradient
    for rank, result in enumerate(found):
        assert result["labels"] == [label.tolist() for _, label in ranks[rank]]
        without_rank, wrong_rank = result["refusals"]
        assert "TensorFlow process group" in without_rank
        assert f"rank={rank}, world_size=2)" in without_rank
        assert f"needs rank={rank}, world_size=2" in wrong_rank
        np.testing.assert_allclose(result["weights"], weights, rtol=1e-3, atol=1e-5)
    assert sorted(i for result in found for batch in result["labels"][-len(loaders[0]) :] for i in batch) == [
        *range(29)
    ]
