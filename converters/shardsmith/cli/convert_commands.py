"""The commands that convert raw files: `convert` and `run`."""

from collections import Counter
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

import click

from shardsmith.cli import arguments, printing
from shardsmith.cli.arguments import ShardsmithCommand
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.system.gc_pause import importing

if TYPE_CHECKING:
    from shardsmith.conversion.summary import Summary

_SWITCHES = {
    ("--rebuild",): "Convert everything again. This allows changed options and new columns.",
    ("--dry-run",): "Write nothing, and only list the work that would be done and why.",
    ("--json", "as_json"): "Print the result as one JSON object.",
}


def _switches() -> list[click.Parameter]:
    return [click.Option(names, is_flag=True, help=help) for names, help in _SWITCHES.items()]


def _print(summary: "Summary", as_json: bool) -> None:
    printing.say_result(summary, as_json)
    if as_json:
        printing.say(*summary.notes, err=True)


class _KindGroup(click.Group):
    """Has a command for each kind of input, and makes each command only when it is asked for."""

    @property
    def commands(self) -> MutableMapping[str, click.Command]:
        from shardsmith.options import kinds

        return {kind: _kind_command(kind) for kind in kinds.BUILT_IN}

    @commands.setter
    def commands(self, commands: MutableMapping[str, click.Command]) -> None:
        """click assigns an empty dict here. The registry of kinds takes its place."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from shardsmith.options import kinds

        for name, targets in kinds.installed().items():
            if name in kinds.BUILT_IN:
                packages = wording.listing(targets.values())
                printing.say(
                    f'Ignored the kind "{name}" of {packages}, because a built-in kind has that name.', err=True
                )
        return sorted(kinds.KINDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        from shardsmith.options import kinds

        try:
            return _kind_command(cmd_name) if cmd_name in kinds.KINDS else None
        except UsageError:  # the list of commands goes on, and `resolve_command` gives the reason
            return click.Command(cmd_name, short_help="This kind cannot be loaded. Run it to see why.")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        with importing():
            from shardsmith.options import kinds

        if args[0].startswith("-") or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if args[0] not in kinds.KINDS:  # it is most often a path or a format
            ctx.fail(
                f"{wording.quote(args[0])} is not a kind of input. Put one of {', '.join(kinds.KINDS)} first, as in: "
                f"shardsmith convert table data.csv -o out\n{kinds.IF_NOT_INSTALLED}"
            )
        return args[0], _kind_command(args[0]), args[1:]


@click.group(cls=_KindGroup, subcommand_metavar="KIND SOURCE... -o OUT")
def convert() -> None:
    """Convert raw files into a dataset, or update one.

    KIND is the type of input, and is one of the commands below. `shardsmith convert KIND --help` lists its options.
    """


def _kind_command(kind: str) -> click.Command:
    from pathlib import Path

    from shardsmith.cli import model_flags
    from shardsmith.options.kinds import KINDS
    from shardsmith.options.recipe import Recipe

    model = KINDS[kind]

    def call(paths: tuple[str, ...], output: str, save_recipe: Path | None, **values: Any) -> None:
        source = model(paths, **model_flags.given(model, values))
        recipe = Recipe(sources=[source], output=output, **model_flags.given(Recipe, values))
        with importing():
            from shardsmith.conversion import recipe_file
            from shardsmith.conversion.run import run
            from shardsmith.conversion.workers import pool
        pool.expect_one_run()
        if save_recipe:
            recipe_file.save(recipe, save_recipe)
        _print(run(recipe, rebuild=values["rebuild"], dry_run=values["dry_run"]), values["as_json"])

    params = [
        click.Argument(["paths"], nargs=-1, required=True, metavar="SOURCE..."),
        arguments.output(arguments.NEW_OUTPUT),
        *model_flags.of(model),
        *model_flags.of(Recipe),
        *_switches(),
        click.Option(
            ["--save-recipe"],
            type=click.Path(dir_okay=False, path_type=Path),
            help="Also save these options as a recipe, which is a TOML file for `shardsmith run`.",
        ),
    ]
    used = Counter(name for each in params for name in {each.name, *each.opts, *each.secondary_opts})
    if taken := sorted(str(name) for name, count in used.items() if count > 1):
        raise UsageError(f'the kind "{kind}" has an option that all kinds have: {wording.listing(taken)}. Rename it.')
    summary = (model.__doc__ or "").partition("Args:")[0].strip().partition("\n")[0].replace("`", "")
    summary = summary or f"Inputs of the kind {kind}."
    compressed = " Text files may be compressed." if model.may_be_compressed else ""
    sources = f"A SOURCE is a file, a folder or a glob. Write val=PATH to put one in the split val.{compressed}"
    help = f"{summary}\n\n{sources}\n\n\b\nshardsmith convert {kind} {model.example}"
    return ShardsmithCommand(kind, callback=call, params=params, help=help, short_help=summary)


def _run_params() -> list[click.Parameter]:
    with importing():
        from shardsmith.cli import model_flags
        from shardsmith.options.recipe import DataOptions, Recipe

    return [
        click.Argument(["recipe"], type=click.Path()),
        arguments.output("Write the dataset to this folder instead of the one in the recipe.", required=False),
        *model_flags.of(Recipe, without=DataOptions.model_fields),
        *_switches(),
    ]


@click.command(cls=ShardsmithCommand, load_params=_run_params)
def run(recipe: str, output: str | None, rebuild: bool, dry_run: bool, as_json: bool, **values: Any) -> None:
    """Run the conversion that a TOML recipe describes.

    `shardsmith convert ... --save-recipe FILE` writes a RECIPE. The options below override the recipe's.
    """
    with importing():
        from shardsmith.cli import model_flags
        from shardsmith.conversion import api
        from shardsmith.conversion.workers import pool
        from shardsmith.options.recipe import Recipe

    pool.expect_one_run()
    _print(api.run(recipe, output, rebuild=rebuild, dry_run=dry_run, **model_flags.given(Recipe, values)), as_json)


COMMANDS = (convert, run)
