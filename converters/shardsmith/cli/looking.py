"""The commands that only read a dataset: `files`, `head` and `inspect`."""

import os
import sys

import click

from shardsmith.cli import terminal

_dataset = click.argument("dataset", metavar="OUT")
_version = click.option("--version", type=click.IntRange(min=1), metavar="N", help="An earlier version.")


@click.command()
@_dataset
@click.option("--split", metavar="NAME", help="Only this split.")
@_version
def files(dataset: str, split: str | None, version: int | None) -> None:
    """Print the shards, one absolute path a line."""
    from shardsmith.store.folder import Folder

    folder = Folder(dataset)
    for path in folder.shard_paths(folder.manifest(version), split):
        if sys.stdout.isatty():
            terminal.say(path)
        else:  # for another program, which needs the name as it is
            click.echo(os.fsencode(path))


@click.command()
@_dataset
@click.option("--split", metavar="NAME", help="The default is train.")
@click.option("-n", "--records", "count", type=click.IntRange(min=1), default=5, metavar="N", help="The default is 5.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole record as a line of JSON.")
@_version
def head(dataset: str, split: str | None, count: int, as_json: bool, version: int | None) -> None:
    """Print the first records of a split."""
    from shardsmith.cli import describe
    from shardsmith.tools.head import head

    records = head(dataset, split, count, version)
    if as_json:
        for record in records:
            terminal.say_json(record)
    else:
        terminal.say("\n".join(describe.records(records)))


@click.command()
@_dataset
@click.option("--json", "as_json", is_flag=True, help="Print the manifest, with its statistics.")
@_version
def inspect(dataset: str, as_json: bool, version: int | None) -> None:
    """Print a dataset's splits, features, statistics and versions."""
    from shardsmith.cli import describe
    from shardsmith.store.folder import Folder

    folder = Folder(dataset)
    manifest = folder.manifest(version)
    if as_json:
        terminal.say_json(manifest.model_dump(exclude_none=True) | {"versions": describe.versions(folder)}, indent=1)
    else:
        terminal.say("\n".join(describe.dataset(folder, manifest)))


COMMANDS = (files, head, inspect)
