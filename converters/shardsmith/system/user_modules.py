"""Imports the module of a user's function, so that a process which outlives a run never uses its old code.

Python imports a module once. This file remembers the modules that a function has brought in, and removes them from
`sys.modules` when one of them is edited. The modules that a program has imported itself are left for it to reload.
"""

import contextlib
import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import site
import sys
import time
from collections.abc import Iterator
from types import ModuleType

_CLOCK_SECONDS = 2  # by which a file's time can lag behind the clock
_PERMANENT = {"__main__", "__mp_main__", "shardsmith"}

_imported_at: dict[str, float] = {}  # by module
_last_folder: str | None = None  # from which `load` has imported
_added_to_path: set[str] = set()


@contextlib.contextmanager
def tracking() -> Iterator[None]:
    """Remembers the modules that are imported inside this block."""
    before, began = set(sys.modules), time.time()
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            _imported_at[name] = began
            # Python would take the cached bytecode for that of an edit in the same second and of the same size.
            if _is_own(name) and _is_edited(name, began):
                with contextlib.suppress(OSError):
                    os.unlink(importlib.util.cache_from_source(_file(name)))


def forget_edited(*, process_start: float | None = None) -> None:
    """Makes the next import read edited modules again, together with those that may use them.

    With `process_start`, that includes the user's modules which something other than a function has imported.
    """
    times = dict(_imported_at)
    if process_start is not None:
        times = dict.fromkeys(filter(_is_own, list(sys.modules)), process_start) | times
    if edited := [name for name, since in times.items() if _is_edited(name, since)]:
        _forget(edited)


def _forget(edited: list[str]) -> None:
    """Removes whole packages. One with compiled code stays, because that cannot be loaded twice."""
    packages = {name: name.partition(".")[0] for name in list(sys.modules)}
    extensions = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    compiled = {package for name, package in packages.items() if _file(name).endswith(extensions)}
    stale = {packages.get(name) for name in (*edited, *filter(_is_own, list(_imported_at)))} - compiled - _PERMANENT
    for name, package in packages.items():
        if package in stale:
            sys.modules.pop(name, None)
            _imported_at.pop(name, None)
    importlib.invalidate_caches()


def _file(name: str) -> str:
    module = sys.modules.get(name)
    # Any attribute of a lazy module would load it.
    path = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, ModuleType) else None
    return path if isinstance(path, str) else ""


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
    return tuple(os.path.join(folder, "") for folder in folders)


def _is_own(name: str) -> bool:
    """Whether a module is a source file that is not installed."""
    path = _file(name)
    return path.endswith(".py") and not path.startswith(_library_folders()) and name.split(".")[0] not in _PERMANENT


def _is_edited(name: str, since: float) -> bool:
    try:
        found = os.stat(_file(name))
    except OSError:
        return _is_own(name)
    # A copy may keep an earlier modification time. An installed file's change time also moves when it is linked.
    return (found.st_ctime if _is_own(name) else found.st_mtime) > since - _CLOCK_SECONDS


def load(name: str, folders: tuple[str, ...]) -> ModuleType:
    """Imports a module from the first folder that has it, or else from sys.path.

    A module from a folder is loaded inside a private package that is named after its path and its text, so that it
    cannot replace an installed module.
    """
    for folder in folders:
        stem = os.path.join(folder, *name.split("."))
        if path := next(filter(os.path.isfile, (os.path.join(stem, "__init__.py"), f"{stem}.py")), None):
            _search_only(folder)
            with open(path, "rb") as file:
                package = f"_shardsmith_user_{hashlib.sha256(os.fsencode(path) + file.read()).hexdigest()[:16]}"
            if package not in sys.modules:
                spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
                spec.submodule_search_locations = [folder]
                sys.modules[package] = importlib.util.module_from_spec(spec)
                importlib.invalidate_caches()
            name = f"{package}.{name}"
            break
    with tracking():
        return importlib.import_module(name)


def _search_only(folder: str) -> None:
    """Lets a module import its neighbours, and not their namesakes beside the function of an earlier run."""
    global _last_folder
    if _last_folder not in (None, folder):
        sys.path[:] = [entry for entry in sys.path if entry not in _added_to_path]
        _added_to_path.clear()
        _forget([])
    _last_folder = folder
    if folder not in sys.path:
        sys.path.append(folder)
        _added_to_path.add(folder)
