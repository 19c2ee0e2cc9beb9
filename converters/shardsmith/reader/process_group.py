"""Notices that this process is one of several that train together. It imports no framework, and starts none."""

import sys

from shardsmith.options.errors import UsageError


class _UnsetRank(int):
    """The default of `rank`. It is 0, but a training loader does not accept it under a process group."""


UNSET_RANK = _UnsetRank(0)


def require_none() -> None:
    """Raises an error under a process group, where a loader without `rank` would give all the same batches."""
    if found := _torch_group() or _jax_group() or _tensorflow_group():
        framework, size, arguments = found
        raise UsageError(
            f"this process is one of {size:,} in a {framework} process group, and without rank each would train on the "
            f"same batches. Use reader.Loader(..., {arguments}). If every process is meant to read all rows, pass "
            "rank=0."
        )


_Group = tuple[str, int, str]  # the framework, the number of processes, and the loader's arguments as Python


def _torch_group() -> _Group | None:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return None
    arguments = "rank=torch.distributed.get_rank(), world_size=torch.distributed.get_world_size()"
    return ("PyTorch", size, arguments) if (size := distributed.get_world_size()) > 1 else None


def _jax_group() -> _Group | None:
    """Counting the processes starts JAX's backend, which takes the GPU's memory and rules out a later group."""
    if not (jax := sys.modules.get("jax")):
        return None
    is_joined = getattr(jax.distributed, "is_initialized", None)  # older releases lack these two
    is_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)  # as on a TPU pod
    if not any(test() for test in (is_joined, is_started) if test):
        return None
    arguments = "rank=jax.process_index(), world_size=jax.process_count()"
    return ("JAX", size, arguments) if (size := jax.process_count()) > 1 else None


def _tensorflow_group() -> _Group | None:
    """A multi-worker strategy registers its cluster for the whole process. Before that, TF_CONFIG announces it."""
    tf, eager = sys.modules.get("tensorflow"), sys.modules.get("tensorflow.python.eager.context")
    if not (tf and eager):
        return None
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    jobs, job, index = resolver.cluster_spec().as_dict(), resolver.task_type, resolver.task_id or 0
    if server := getattr(eager.context_safe(), "_collective_ops_server_def", None):
        jobs, job, index = tf.train.ClusterSpec(server.cluster).as_dict(), server.job_name, server.task_index
    chiefs, workers = len(jobs.get("chief", ())), len(jobs.get("worker", ()))
    if job not in ("chief", "worker") or chiefs + workers < 2:
        return None
    rank = index + chiefs if job == "worker" else index
    return "TensorFlow", chiefs + workers, f"rank={rank}, world_size={chiefs + workers}"
