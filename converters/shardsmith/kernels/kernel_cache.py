"""Keeps compiled kernels on disk, each in one file whose name says what it was compiled from and for which CPU.

Numba's own cache does not suit a container. It ignores a folder that it cannot write to, depends on the modification
times of the source files, and cannot use code that was compiled for a simpler CPU.
"""

import contextlib
import functools
import inspect
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
import xxhash
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

_IMPORTED_NS = time.time_ns()
_LOCK_SECONDS = 60  # after which the process that holds a kernel's lock is taken to be stuck
_X86_V3 = "avx avx2 bmi bmi2 cmov crc32 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"


class Target(NamedTuple):
    """A platform, a CPU model and a list of CPU features, as LLVM names them."""

    triple: str
    cpu: str
    features: str

    def can_run(self, other: "Target") -> bool:
        return set(other.features.split(",")) <= {"", *self.features.split(",")}


def own_target() -> Target:
    """Returns what this process compiles for, which is this machine's CPU unless NUMBA_CPU_NAME names another."""
    return Target(*cpu_target.target_context.codegen().magic_tuple())


def portable_targets() -> list[Target]:
    """Returns targets for all CPUs of this architecture, fastest first. The last one runs on any of them."""
    triple = own_target().triple
    common = Target(triple, "x86-64-v3", ",".join(f"+{name}" for name in _X86_V3.split()))
    return [*([common] if triple.startswith("x86_64") else []), Target(triple, "generic", "")]


class CacheEntry:
    """The files that may hold one kernel. Each has an XXH3 checksum, and then what Numba needs to load the kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.stamp = _stamp(function)
        self._name = f"{function.__module__}.{function.__name__}"
        self.beside_source = Path(function.__code__.co_filename).with_name("__pycache__")
        chosen, personal = numba.config.CACHE_DIR, Path(user_cache_dir("shardsmith", appauthor=False))
        usual = [self.beside_source, personal] if personal.is_absolute() else [self.beside_source]
        self._folders = [Path(chosen)] if chosen else usual

    def read(self, only: Target | None = None) -> bytes | None:
        """Returns the code for one target, or by default the fastest code that this machine can run."""
        own = only or own_target()
        paths = [self._path(folder, own) for folder in self._folders]
        for target in [] if only else filter(own.can_run, portable_targets()):
            # An image's kernels are used even if its host has pointed NUMBA_CACHE_DIR somewhere else.
            paths += [self._path(folder, target) for folder in (*self._folders, self.beside_source)]
        for path in paths:
            with contextlib.suppress(OSError):
                data = path.read_bytes()
                if data[:8] == xxhash.xxh3_64_digest(data[8:]):  # a power cut can leave half a file
                    return data[8:]
        return None

    @functools.cached_property
    def folder(self) -> Path | None:
        """The first folder that can be written to."""
        for folder in self._folders:
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                probe = folder / f"{uuid.uuid4().hex}.tmp"
                probe.touch()
                probe.unlink()
                return folder
        return None

    def write(self, data: bytes) -> None:
        if self.folder:
            partial = self.folder / f"{uuid.uuid4().hex}.tmp"
            try:
                partial.write_bytes(xxhash.xxh3_64_digest(data) + data)
                os.replace(partial, self._path(self.folder, own_target()))
            finally:
                partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self, *, wait: bool = True) -> Iterator[bool]:
        """Keeps other processes from compiling the same kernel. Yields False if one of them still is.

        The lock only saves work, so the caller goes ahead without it where files cannot be locked.
        """
        import filelock

        is_free = True
        with contextlib.ExitStack() as stack:
            if self.folder:
                path = self._path(self.folder, own_target()).with_suffix(".lock")
                try:
                    stack.enter_context(filelock.FileLock(path, timeout=_LOCK_SECONDS if wait else 0))
                    stack.callback(_discard, path)
                except (OSError, NotImplementedError) as error:
                    is_free = not isinstance(error, filelock.Timeout)
            yield is_free

    def _path(self, folder: Path, target: Target) -> Path:
        return folder / f"{self._name}-{self.stamp}-{target.cpu}-{xxhash.xxh32_hexdigest(repr(target).encode())}.nbc"


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _stamp(function: Callable[..., Any]) -> str:
    """Returns a digest of all that the kernel's machine code depends on, apart from the CPU."""
    tools = [sys.implementation.cache_tag, numba.__version__, llvmlite.__version__]
    settings = [numba.config.BOUNDSCHECK, int(numba.config.OPT)]
    files = [_file_digest(str(Path(__file__).with_name(name))) for name in ("jit.py", "compiler.py")]
    used = _dependencies(function, (), function.__module__.partition(".")[0], set())
    return xxhash.xxh3_64_hexdigest(repr([tools, settings, files, *used]).encode())


def _dependencies(value: Any, names: tuple[str, ...], package: str, seen: set[object]) -> Iterator[object]:
    """Yields the constants that `value` leads to, and the digests of the package's files whose functions it calls.

    It follows the names in the code as Numba does, so there is no list of modules to maintain. `names` are those
    in the function that refers to `value`, and select the attributes of a module or class.
    """
    inner: Iterable[Any] = ()
    if isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, xxhash.xxh3_64_hexdigest(value.tobytes())
    elif isinstance(value, int | float | str | bytes | np.generic | np.dtype):
        yield value
    elif isinstance(value, tuple):
        inner = value
    elif inspect.ismodule(value) or inspect.isclass(value):
        inner = () if (value, names) in seen else _look_up(names, vars(value))
        seen.add((value, names))
    elif inspect.isfunction(value := inspect.unwrap(value)) and value not in seen:
        seen.add(value)
        if value.__module__.partition(".")[0] == package:
            yield _file_digest(value.__code__.co_filename)
            names = _names(value.__code__)
            outer = [cell.cell_contents for cell in value.__closure__ or ()]
            inner = [*_look_up(names, value.__globals__), *outer, value.__defaults__]
    for each in inner:
        yield from _dependencies(each, names, package, seen)


def _look_up(names: tuple[str, ...], namespace: Mapping[str, Any]) -> Iterator[object]:
    """Yields the values of these names. An alias of a function or a type also yields the name that it stands for."""
    for name in filter(namespace.__contains__, names):
        yield (value := namespace[name])
        if callable(value) and (original := getattr(value, "__name__", name)) not in (name, "<lambda>"):
            yield original


def _names(code: CodeType) -> tuple[str, ...]:
    return sum((_names(inner) for inner in code.co_consts if inspect.iscode(inner)), code.co_names)


@functools.cache
def _file_digest(path: str) -> str:
    """A file that was edited or upgraded while this process ran gets a digest that no other process shares.

    This process may still have the old code, which must never be cached under the name of the new code.
    """
    digest = xxhash.xxh3_64_hexdigest(Path(path).read_bytes())
    is_edited = _IMPORTED_NS < os.stat(path).st_mtime_ns <= time.time_ns()
    return f"{digest}-{_IMPORTED_NS}" if is_edited else digest
