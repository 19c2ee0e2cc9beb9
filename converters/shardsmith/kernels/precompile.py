"""Compiles kernels in other processes, since Numba compiles one function at a time in each."""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO

from shardsmith.kernels.kernel_cache import Target, own_target
from shardsmith.system import resources

_PROGRAM = "import sys; from shardsmith.kernels import jit; jit.compile_modules(sys.argv[1:])"


def start(
    modules: Sequence[str], target: Target, errors: IO[bytes] | int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """Starts a process that compiles the kernels of these modules into the cache. Several of them share the work."""
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "NUMBA_CPU_NAME": target.cpu,
        "NUMBA_CPU_FEATURES": target.features,
        "OPENBLAS_NUM_THREADS": "1",  # idle threads of NumPy would spin on the other cores while it starts
    }
    command = [sys.executable, "-P", "-c", _PROGRAM, *modules]
    nothing = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=errors, env=os.environ | settings)


def in_background(modules: Sequence[str]) -> None:
    """Uses the spare cores for these modules. If that fails, their kernels are simply compiled when they are called."""
    for _ in range(min(resources.worker_count() - 1, len(modules), 3)):
        with contextlib.suppress(OSError):
            process = start(modules, own_target())
            atexit.register(process.kill)
            threading.Thread(target=process.wait, daemon=True).start()
