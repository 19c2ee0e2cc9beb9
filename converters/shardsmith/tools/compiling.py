"""Compiles every kernel ahead of time, so that a container image never has to."""

import contextlib
import importlib
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numba

from shardsmith.filesystems import os_errors
from shardsmith.kernels import jit, precompile
from shardsmith.kernels.kernel_cache import Target, own_target, portable_targets
from shardsmith.messages import wording
from shardsmith.options.errors import Error, OptionError
from shardsmith.system import resources

_PACKAGE = Path(__file__).parents[1]
_KERNEL_MARK = re.compile(rb"^\s*@[\w.]*kernel\b", re.MULTILINE)
_MOST_WORKERS = 8  # more would spend longer on starting than on compiling


@dataclass(frozen=True)
class CompileSummary:
    """What `compile_kernels` did. It prints as a message for the user."""

    kernels: int
    compiled: int  # of those, how many were not in the cache yet
    is_portable: bool
    seconds: float
    note: str

    def __str__(self) -> str:
        cpu = f"any {own_target().triple.partition('-')[0]} CPU" if self.is_portable else "this machine's CPU"
        if not self.compiled:
            return f"All {self.kernels} kernels are already compiled for {cpu}."
        return f"Compiled {self.compiled} of {self.kernels} kernels for {cpu} in {self.seconds:.0f} s. {self.note}"


def compile_kernels(cpu: str | None = None, workers: int | None = None) -> CompileSummary:
    """Compiles the kernels that are not in the cache, in several processes.

    Args:
        cpu: "native", the default, compiles for this machine. "generic" compiles for all CPUs of its architecture,
            and each machine then loads the fastest version that it can run.
        workers: The number of processes. The default is one for each core.
    """
    os_errors.check_platform()
    if cpu not in (None, "native", "generic"):
        raise OptionError(
            "cpu", f"{wording.quote(str(cpu))} is not a choice. Use native for this machine, or generic for any."
        )
    if workers is not None and workers < 1:
        raise OptionError("workers", f"expected at least 1, got {workers}.")
    began, kernels = time.perf_counter(), all_kernels()
    compiled: dict[jit.Kernel, None] = {}
    for target in portable_targets() if cpu == "generic" else [own_target()]:
        if missing := [each for each in kernels if not each.cache.read(target)]:
            _compile(missing, target, workers or min(resources.worker_count(), _MOST_WORKERS))
            compiled |= dict.fromkeys(missing)
    note = _describe_place(next(iter(compiled))) if compiled else ""
    return CompileSummary(len(kernels), len(compiled), cpu == "generic", time.perf_counter() - began, note)


def all_kernels() -> list[jit.Kernel]:
    """Returns the package's kernels. It imports only the files that mark one, since others need TensorFlow."""
    files = sorted(_PACKAGE.rglob("*.py"), key=lambda path: -path.stat().st_size)  # so that no slow one comes last
    modules = []
    for path in files:
        if _KERNEL_MARK.search(path.read_bytes()):
            name = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
            with contextlib.suppress(ModuleNotFoundError):  # it needs an extra, without which it cannot run either
                modules.append(importlib.import_module(name).__name__)
    return jit.kernels_of(modules)


def _compile(kernels: Sequence[jit.Kernel], target: Target, workers: int) -> None:
    if not all(each.cache.folder for each in kernels):
        place = numba.config.CACHE_DIR or f"{_PACKAGE} or in the user's cache folder"
        raise Error(
            f"Cannot store compiled kernels in {place}. Run the command as the user who installed Shardsmith, or set "
            "NUMBA_CACHE_DIR to a folder that can be written to."
        )
    modules = list(dict.fromkeys(each.function.__module__ for each in kernels))
    with tempfile.TemporaryFile() as errors, contextlib.ExitStack() as stack:
        processes = []
        for _ in range(min(workers, len(kernels))):
            processes.append(stack.enter_context(precompile.start(modules, target, errors)))
            stack.callback(processes[-1].kill)  # after Ctrl-C
        for process in processes:
            process.wait()
        if failed := [each for each in kernels if not each.cache.read(target)]:
            errors.seek(0)
            killed = "The compiling process was killed, perhaps for lack of memory. Try again with --workers 1."
            reason = (errors.read().decode(errors="replace").strip() or killed).splitlines()[-1]
            raise Error(f"Could not compile and store {len(failed)} of {len(kernels)} kernels. {reason}")


def _describe_place(kernel: jit.Kernel) -> str:
    folder = kernel.cache.folder
    if numba.config.CACHE_DIR:
        return f"They are in {folder}, so keep NUMBA_CACHE_DIR set to that folder."
    if folder == kernel.cache.beside_source:
        return f"They are in {_PACKAGE}, where every user of this install finds them."
    return (
        f"They are in {folder}, where other users will not find them, because {_PACKAGE} is read-only. "
        "To share them, run the command as the user who installed Shardsmith."
    )
