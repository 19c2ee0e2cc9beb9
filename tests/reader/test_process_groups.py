"""A training loader needs `rank` under a process group. test_frameworks.py has the same for TensorFlow's workers."""

import json
import socket

import pytest

from helpers import run_python
from reader.test_frameworks import output, running
from shardsmith import UsageError, reader


@pytest.mark.parametrize("framework", [pytest.param("torch", marks=pytest.mark.needs("torch")), "jax"])
def test_two_real_processes(numbered, framework):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    arguments = "process_group.py", numbered, framework, address
    with (
        running(*arguments, 0, GLOO_SOCKET_IFNAME="lo") as first,
        running(*arguments, 1, GLOO_SOCKET_IFNAME="lo") as second,
    ):
        assert [output(process).splitlines()[-1] for process in (first, second)] == ["15000"] * 2


def test_tf_config_announces_a_group(numbered, monkeypatch):
    import tensorflow  # noqa: F401

    def announce(job, **cluster):
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}}))

    early = reader.Loader(numbered)
    announce("worker", chief=["127.0.0.1:1"], worker=["127.0.0.1:2"])
    for start in (lambda: reader.load(numbered), early.tf, early.tf_stream, early.keras, lambda: iter(early)):
        with pytest.raises(UsageError, match=r"reader.Loader\(..., rank=1, world_size=2\)"):
            start()
    assert len(reader.Loader(numbered, rank=0)) == len(reader.Loader(numbered, training=False)) == len(early)
    for job, cluster in (("worker", ["127.0.0.1:1"]), ("evaluator", ["127.0.0.1:1", "127.0.0.1:2"])):
        announce(job, worker=cluster)
        assert len(reader.Loader(numbered)) == len(early)


def test_a_loader_does_not_start_jax(numbered):
    code = "import sys, jax; from shardsmith import reader; next(iter(reader.Loader(sys.argv[1])))\n"
    assert run_python(code + "print(jax._src.xla_bridge.backends_are_initialized())", numbered).stdout == "False\n"
