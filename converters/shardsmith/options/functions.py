"""Options that hold a user's function: a callable, or its name as `module:name` in a recipe or a flag.

Declare such a field with `Field(default=None, exclude=True)`, so that only the function's version reaches a dataset,
and give it one of the names in `_FUNCTION_OPTIONS`, so that a dataset cannot bring a function either.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.options.model import Flag
from shardsmith.system import user_modules

_FUNCTION_OPTIONS = ("function", "read")

_recipe_folders: ContextVar[tuple[str, ...]] = ContextVar("recipe_folders", default=())


@contextlib.contextmanager
def beside(folder: str) -> Iterator[None]:
    """Makes the options that are built inside this block look for their modules in `folder` first."""
    token = _recipe_folders.set((os.path.abspath(folder),))
    try:
        yield
    finally:
        _recipe_folders.reset(token)


@dataclass(frozen=True)
class NamedFunction:
    """A function that was given as `module:name`. It travels to a worker as that name, and is imported there."""

    reference: str
    folders: tuple[str, ...]  # absolute, and searched before sys.path

    def __call__(self, *arguments: Any) -> Any:
        return self.target(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.reference, self.folders)

    @functools.cached_property
    def target(self) -> Callable[..., Any]:
        """The function itself. Raises `UsageError` if it cannot be imported."""
        module_name, _, name = self.reference.partition(":")
        try:
            found: Any = user_modules.load(module_name, self.folders)
        except (Exception, SystemExit) as error:  # importing a user's module can raise anything
            raise UsageError(self._explain(module_name, error)) from error
        for part in name.split("."):
            if not hasattr(found, part):
                public = [each for each, value in vars(found).items() if callable(value) and not each.startswith("_")]
                raise UsageError(
                    f"the module {wording.quote(module_name)} has no function {wording.quote(name)}. "
                    + (wording.choices(part, public) if public else "Check the name.")
                )
            found = getattr(found, part)
        if not callable(found):
            raise UsageError(f"{wording.quote(self.reference)} is not a function. Its type is {type(found).__name__}.")
        return found  # type: ignore[no-any-return]

    def _explain(self, module_name: str, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            places = wording.printable(", ".join(self.folders))
            return (
                f"there is no module {wording.quote(module_name)} in {places} or on Python's path. Put it beside the "
                "recipe or into the current folder, or install it. On a cluster, the workers need it too."
            )
        reason = f"{type(error).__name__}: {wording.printable(str(error))}"
        return f"importing the module {wording.quote(module_name)} failed ({reason}). Fix the module."


def _received(reference: str, folders: tuple[str, ...]) -> NamedFunction:
    """Imports at once, so that a module which a worker lacks fails the task and is not taken for a bad record."""
    function = NamedFunction(reference, folders)
    _ = function.target
    return function


def _as_function(value: object) -> object:
    if value is None or callable(value):
        return value
    module, _, name = value.partition(":") if isinstance(value, str) else ("", "", "")
    if module.endswith(".py") or not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise ValueError(
            "expected a function, or its name as MODULE:NAME, such as cleaning:add_ratio for the function add_ratio "
            f"in cleaning.py. Got {wording.quote(value)}."
        )
    user_modules.forget_edited()
    return _received(str(value), tuple(dict.fromkeys([*_recipe_folders.get(), os.getcwd()])))


def without_functions(source: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the stored options of a source without any that names a function.

    Shardsmith stores no such name. Stored options pass through here as they are parsed, so no other code sees one.
    """
    return {name: value for name, value in source.items() if not (name in _FUNCTION_OPTIONS and ":" in str(value))}


def _as_version(value: object) -> object:
    return str(value) if type(value) is int else value


FunctionOption = Annotated[
    Callable[..., Any] | None, BeforeValidator(_as_function), WithJsonSchema({"type": "string"}), Flag("MODULE:NAME")
]
FunctionVersion = Annotated[
    str | None, BeforeValidator(_as_version), WithJsonSchema({"type": ["string", "integer"]}), Flag("TEXT")
]
