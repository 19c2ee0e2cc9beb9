"""The command class, and the arguments and flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from shardsmith.cli import printing
from shardsmith.options.errors import OptionError

_ABOUT_OUT = "OUT is a dataset: the folder that `convert` wrote, or its s3:// or gs:// URL."

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def quiet() -> click.Option:
    def silence(_context: click.Context, _option: click.Parameter, is_quiet: bool) -> None:
        if is_quiet:
            printing.silence()

    help = "Print only errors, and the result if --json is given."
    return click.Option(["-q", "--quiet"], is_flag=True, expose_value=False, callback=silence, help=help)


class ShardsmithCommand(click.Command):
    """A command whose errors name its flags, and not the arguments of the Python function that it calls.

    Flags that come from an option model need pydantic. `load_params` makes them when they are first used.
    """

    def __init__(self, *args: Any, load_params: Callable[[], list[click.Parameter]] = list, **settings: Any) -> None:
        self._load_params, self._params = load_params, list[click.Parameter]()
        super().__init__(*args, **settings)
        self._params.append(quiet())

    @property
    def params(self) -> list[click.Parameter]:
        self._params, self._load_params = [*self._load_params(), *self._params], list
        return self._params

    @params.setter
    def params(self, params: list[click.Parameter]) -> None:
        self._params = params

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            flags = {each.name: each.opts[-1] for each in self.params if isinstance(each, click.Option)}
            if error.option in flags:
                raise OptionError(flags[error.option], error.problem) from None
            raise


def command(short_help: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command whose first argument is a dataset."""
    dataset = click.argument("dataset", metavar="OUT")
    make = click.command(cls=ShardsmithCommand, epilog=_ABOUT_OUT, short_help=short_help)
    return lambda function: make(dataset(function))


def option(flag: str, metavar: str, help: str, default: object = None, **settings: Any) -> Decorator:
    """Makes a flag that takes a value. Its help ends with the default."""
    if default:
        help += f" The default is {default}."
    return click.option(flag, metavar=metavar, help=help, default=default, **settings)


def number(flag: str, help: str, default: int | None = None) -> Decorator:
    return option(flag, "N", help, default, type=int)


def as_json(help: str = "Print the result as one JSON object.") -> Decorator:
    return click.option("--json", "as_json", is_flag=True, help=help)


def output(help: str, *, required: bool = True) -> click.Option:
    return click.Option(["-o", "--output"], required=required, metavar="OUT", help=help)


NEW_OUTPUT = "The folder or URL to write the dataset to. It must be new, empty, or a Shardsmith dataset."

version = number("--version", "Use this earlier version instead of the current one.")
