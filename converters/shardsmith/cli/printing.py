"""All printing goes through here, so that no value from a file can act on the terminal."""

import dataclasses
import json
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import click

from shardsmith.messages import text_layout


def silence() -> None:
    """Leaves only errors and JSON. Notices and progress bars follow the level of the package's logger."""
    logging.getLogger("shardsmith").setLevel(logging.ERROR)


def say(*lines: object, err: bool = False) -> None:
    if lines and logging.getLogger("shardsmith").isEnabledFor(logging.WARNING):
        click.echo(text_layout.joined(map(str, lines)), err=err)


def say_error(*lines: object) -> None:
    click.echo(text_layout.joined(map(str, lines)), err=True)


def say_result(result: Any, as_json: bool) -> None:
    """Prints the dataclass that a command returns."""
    if as_json:
        say_json(dataclasses.asdict(result))
    else:
        say(result)


def failure(message: str, checks: Sequence[str] = ()) -> dict[str, Any]:
    """Returns what `--json` prints when a command fails. `check` is the first of the named checks that failed."""
    return {"error": message, "check": checks[0] if checks else None, "checks": list(checks)}


def say_json(value: Any, indent: int | None = None) -> None:
    click.echo(json.dumps(_strict(value), indent=indent))


def _strict(value: Any) -> Any:
    """JSON has no NaN, no infinity and no bytes. They become "nan", "inf" and hexadecimal text."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
