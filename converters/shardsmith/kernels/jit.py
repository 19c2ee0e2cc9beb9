"""Turns annotated functions into Numba kernels: compiled on first use, cached on disk, free of the GIL.

A kernel allocates nothing. Its caller hands it every array, which keeps reference counting out of its loops.
"""

import contextlib
import functools
import importlib
import inspect
import logging
import os
import threading
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ParamSpec, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import compiler, precompile
from shardsmith.kernels.kernel_cache import CacheEntry, own_target
from shardsmith.system.gc_pause import uncollected

P = ParamSpec("P")
R = TypeVar("R")


def _array(item: Any, dimensions: int = 1, *, readonly: bool = False) -> Any:
    return numba.types.Array(item, dimensions, "C", readonly=readonly)


Bytes = Annotated[NDArray[np.uint8], _array(numba.uint8, readonly=True)]
Int32s = Annotated[NDArray[np.int32], _array(numba.int32, readonly=True)]
Ints = Annotated[NDArray[np.int64], _array(numba.int64, readonly=True)]
StridedInts = Annotated[NDArray[np.int64], numba.types.Array(numba.int64, 1, "A", readonly=True)]
IntTable = Annotated[NDArray[np.int64], _array(numba.int64, 2, readonly=True)]
Int32Table = Annotated[NDArray[np.int32], _array(numba.int32, 2, readonly=True)]
Doubles = Annotated[NDArray[np.float64], _array(numba.float64, readonly=True)]
OutBytes = Annotated[NDArray[np.uint8], _array(numba.uint8)]
OutByteTable = Annotated[NDArray[np.uint8], _array(numba.uint8, 2)]
OutInt32s = Annotated[NDArray[np.int32], _array(numba.int32)]
OutInt32Table = Annotated[NDArray[np.int32], _array(numba.int32, 2)]
OutInts = Annotated[NDArray[np.int64], _array(numba.int64)]
OutIntTable = Annotated[NDArray[np.int64], _array(numba.int64, 2)]
OutDoubles = Annotated[NDArray[np.float64], _array(numba.float64)]

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_kernels: list["Kernel"] = []
_expected: list[str] = []
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A child that was forked while another thread compiled would wait forever for that thread's locks.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a step that is compiled into the kernels that call it."""
    compiled: Callable[P, R] = numba.njit(forceinline=True, no_cpython_wrapper=True, **compiler.OPTIONS)(function)
    return compiled


def outline(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a rare or large step, which the compiler may keep out of its callers' loops."""
    compiled: Callable[P, R] = numba.njit(no_cpython_wrapper=True, **compiler.OPTIONS)(function)
    return compiled


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that Python calls. Its annotations are its one signature."""
    return _lazy(function, compiler.OPTIONS)


def summing_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a kernel that may add its decimals in any order, so that their last digits depend on the CPU."""
    return _lazy(function, compiler.OPTIONS | {"fastmath": {"reassoc"}})


def _lazy(function: Callable[P, R], options: dict[str, Any]) -> Callable[P, R]:
    own = Kernel(function, options)
    _kernels.append(own)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = (own.compiled or own.load())(*args, **kwargs)
        return result

    return call


class Kernel:
    """A marked function, and its machine code once that has been loaded or compiled."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self._options = function, options
        self.compiled: Any = None

    @functools.cached_property
    def cache(self) -> CacheEntry:
        entry = CacheEntry(self.function)
        self.function.__qualname__ += "_" + entry.stamp  # which gives each version of the code its own symbol
        return entry

    def load(self) -> Any:
        """Returns the compiled function. It compiles the function unless another process has, or is about to."""
        with _lock:
            if not (self.compiled or self._read()):
                _announce()
                _start_expected(self)
                with self.cache.locked():
                    if not self._read():
                        data = self._compile()
                        with contextlib.suppress(OSError):  # a full disk only means compiling again next time
                            self.cache.write(data)
        return self.compiled

    def store(self, *, wait: bool) -> None:
        """Compiles the kernel into the cache, unless it is there or, without `wait`, another process is at it."""
        if not self.cache.read(own_target()):
            with self.cache.locked(wait=wait) as is_free:
                if (is_free or wait) and not self.cache.read(own_target()):
                    self.cache.write(self._compile())

    def _read(self) -> bool:
        if data := self.cache.read():
            self.compiled = compiler.load(self.function, self._options, data)
        return bool(data)

    def _compile(self) -> bytes:
        hints = [parameter.annotation for parameter in inspect.signature(self.function).parameters.values()]
        signature = tuple(_SCALARS.get(hint) or typing.get_args(hint)[1] for hint in hints)
        with uncollected():
            self.compiled = numba.njit(signature, **self._options)(self.function)
        return compiler.dump(self.compiled)


def kernels_of(modules: Iterable[str]) -> list[Kernel]:
    """Imports these modules and returns their kernels, in the order of the modules."""
    names = [importlib.import_module(module).__name__ for module in modules]
    return [each for name in names for each in _kernels if each.function.__module__ == name]


def compile_modules(modules: Iterable[str]) -> None:
    """Fills the cache with the kernels of these modules. Processes that do so at the same time share the work."""
    kernels = kernels_of(modules)
    for wait in (False, True):
        for each in kernels:
            each.store(wait=wait)


def expect(*modules: str) -> None:
    """Names modules whose kernels will be called soon, the slowest to compile first.

    This costs nothing when all kernels are cached. If one is not, spare cores compile these meanwhile.
    """
    _expected.extend(module for module in modules if module not in _expected)


def _start_expected(current: Kernel) -> None:
    modules, _expected[:] = list(_expected), []
    kernels = [each for each in kernels_of(modules) if each is not current and not (each.compiled or each.cache.read())]
    if kernels and current.cache.folder:
        precompile.in_background(list(dict.fromkeys(each.function.__module__ for each in kernels)))


@functools.cache  # once in each process
def _announce() -> None:
    logging.getLogger("shardsmith").warning("Compiling code for this machine. Later runs will reuse it.")
