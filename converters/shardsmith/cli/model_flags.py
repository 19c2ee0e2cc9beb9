"""Turns the fields of an option model into command-line flags, and the flags' values back into arguments."""

from collections.abc import Collection, Iterator
from typing import Any

import click

from shardsmith.options.errors import UsageError
from shardsmith.options.model import Flag, Options, flag_of


def _flags(model: type[Options]) -> Iterator[tuple[str, str, Flag]]:
    for name, field in model.model_fields.items():
        for flag in (item for item in field.metadata if isinstance(item, Flag)):
            yield name, flag_of(model, name), flag


def of(model: type[Options], without: Collection[str] = ()) -> list[click.Parameter]:
    """Returns the model's flags, apart from those of the fields in `without`."""
    return [
        click.Option(
            [spelling, name],
            default=None,
            metavar=flag.metavar,
            multiple=bool(flag.metavar),
            help=model.model_fields[name].description,
            is_flag=None if flag.metavar else True,
            nargs=len((flag.metavar or "_").split()),
            required=model.model_fields[name].is_required(),
        )
        for name, spelling, flag in _flags(model)
        if name not in without
    ]


def given(model: type[Options], values: dict[str, Any]) -> dict[str, Any]:
    """Returns the model's arguments for the flags that were given.

    click would silently keep the last of a repeated flag, so each flag arrives as a tuple and is checked here.
    """
    found = {}
    for name, spelling, flag in _flags(model):
        value = values.get(name)
        if isinstance(value, tuple) and not flag.repeats:
            if len(set(value)) > 1:
                raise UsageError(f"{spelling} is given more than once. Keep only one.")
            value = value[0] if value else None
        if value not in (None, ()):
            found[name] = ",".join(value or ()) if flag.commas else value
    return found
