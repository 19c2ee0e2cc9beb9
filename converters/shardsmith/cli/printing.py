"""All printing goes through here, so that no value from a file can act on the terminal."""

import json
import math
from typing import Any

import click

from shardsmith.messages import text_layout


def say(*lines: object, err: bool = False) -> None:
    if lines:
        click.echo(text_layout.joined(map(str, lines)), err=err)


def say_json(value: Any, indent: int | None = None) -> None:
    click.echo(json.dumps(_strict(value), indent=indent))


def _strict(value: Any) -> Any:
    """JSON has no NaN, no infinity and no bytes. They become "nan", "inf" and hexadecimal text."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
