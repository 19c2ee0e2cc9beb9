"""Recipes as TOML files. Paths in a file are relative to the file, so it runs from any folder."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from shardsmith.filesystems import local
from shardsmith.options import functions, paths
from shardsmith.options.errors import UsageError
from shardsmith.options.recipe import Recipe

_FIRST_LINE = "# A Shardsmith recipe. Run it with: shardsmith run FILE\n"


def load(path: Path, output: str | None = None) -> Recipe:
    """Reads a recipe. `output` overrides the output folder in the file, which may then be left out."""
    override = {} if output is None else {"output": output}
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        with functions.beside(str(path.parent)):
            values = _rebased(Recipe(**tomllib.loads(text) | override), str(path.parent), ".")
    except OSError as error:
        raise UsageError(f"{path}: cannot read the recipe: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: the recipe is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: the recipe is not valid TOML: {error}.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    with functions.beside(str(path.parent)):
        return Recipe(**values | override)


def save(recipe: Recipe, path: Path) -> None:
    """Writes a recipe. It overwrites a recipe that was saved earlier, but no other file."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(_FIRST_LINE)) != _FIRST_LINE.encode():
                raise UsageError(f"{path} exists and is not a saved recipe. Give --save-recipe another name.")
    local.write_whole(path, (_FIRST_LINE + tomli_w.dumps(_rebased(recipe, ".", str(path.parent)))).encode())


def _rebased(recipe: Recipe, old: str, new: str) -> dict[str, Any]:
    values = recipe.model_dump(mode="json", exclude_defaults=True)
    values["output"] = paths.move(recipe.output, old, new)
    if recipe.schema_from:
        values["schema_from"] = paths.move(recipe.schema_from, old, new)
    values["sources"] = [
        source.with_paths(lambda entry: paths.rebase(entry, old, new))
        | {name: value.reference for name, value in source if isinstance(value, functions.NamedFunction)}
        for source in recipe.sources
    ]
    return values
