"""The commands that only read a dataset: `files`, `head`, `inspect`, `plan` and `report`."""

import dataclasses
import os
import sys
from collections.abc import Iterable
from typing import Any

import click

from shardsmith.cli import terminal
from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError
from shardsmith.spec.model import parse_size
from shardsmith.spec.optimizers import SLOTS


def _size(_: click.Context, flag: click.Parameter, value: str | None) -> int | None:
    try:
        return None if value is None else parse_size(value)
    except UsageError as error:
        raise UsageError(f"{flag.opts[0]}: {error}") from None


_dataset = click.argument("dataset", metavar="OUT")
_version = click.option("--version", type=click.IntRange(min=1), metavar="N", help="An earlier version.")
_split = click.option("--split", metavar="NAME", help="The default is train.")
_sample = click.option(
    "--sample",
    default="256MB",
    callback=_size,
    metavar="SIZE",
    help="The most to read of a split. The default is 256MB.",
)
_positive = click.IntRange(1, 1 << 40)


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
@_split
@click.option("-n", "--records", "count", type=_positive, default=5, metavar="N", help="The default is 5.")
@click.option("--skip", type=click.IntRange(min=0), default=0, metavar="N", help="Start at record N, counted from 0.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole record as a line of JSON.")
@_version
def head(dataset: str, split: str | None, count: int, skip: int, as_json: bool, version: int | None) -> None:
    """Print the first records of a split. OUT can also be one TFRecord file of any writer, plain or gzip."""
    from shardsmith import reader
    from shardsmith.cli import describe
    from shardsmith.tools.head import Head, of_file

    items = None if as_json else 100
    records: Iterable[dict[str, Any]]
    if not os.path.isfile(dataset):
        data = reader.open(dataset, version=version)
        records = Head(data, items).records(split or _usual(data.splits), skip, count)
    elif split or version:
        raise UsageError(f"--split and --version are for a dataset, and {wording.quote(dataset, 200)} is a file.")
    else:
        records = of_file(dataset, skip, count, items)
    if as_json:
        for record in records:
            terminal.say_json(record)
    else:
        terminal.say("\n".join(describe.records(list(records))))


def _usual(splits: dict[str, int]) -> str:
    return "train" if "train" in splits else next(iter(splits))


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


@click.command()
@_dataset
@_split
@click.option("--batch-size", type=_positive, default=32, metavar="N", help="Of one rank. The default is 32.")
@click.option("--features", multiple=True, metavar="NAMES", help="The inputs to read, between commas. By default all.")
@click.option("--view", "views", multiple=True, metavar="NAME=VIEW", help="A view, such as 'tokens=Window(4096)'.")
@click.option("--drop-remainder", is_flag=True, help="Leave out the samples that do not fill a batch.")
@click.option("--world-size", type=_positive, default=1, metavar="N", help="The number of ranks.")
@click.option(
    "--embedding", multiple=True, metavar="[NAME=]WIDTH", help="Of one embedding, or of all others. The default is 32."
)
@click.option("--optimizer", type=click.Choice(SLOTS, False), default="adam", help="The default is adam.")
@click.option("--memory", callback=_size, metavar="SIZE", help="Say what fits in this much, such as 8GB.")
@click.option("--measure", is_flag=True, help="Time the loader for a few seconds, and name its slowest stage.")
@_sample
@click.option("--json", "as_json", is_flag=True, help="Print the plan as one JSON object.")
@_version
def plan(dataset: str, as_json: bool, **options: Any) -> None:
    """Say what training will take: bytes, steps, padding, embeddings, and the code to paste."""
    from shardsmith import reader
    from shardsmith.cli import describe_plan
    from shardsmith.tools.plan import planning, request

    data = reader.open(dataset, version=options["version"])
    names = [
        name for given in options["features"] for name in ([given] if given in data.features else given.split(","))
    ]
    wanted = request.Request(
        path=dataset,
        split=options["split"] or _usual(data.splits),
        features=names or None,
        views=dict(map(request.parse_view, options["views"])),
        **{name: options[name] for name in ("version", "batch_size", "drop_remainder", "world_size")},
    )
    widths = dict(map(_width, options["embedding"]))
    found = planning.plan(wanted, widths, *(options[name] for name in ("optimizer", "memory", "sample", "measure")))
    if as_json:
        terminal.say_json(dataclasses.asdict(found), indent=1)
    else:
        terminal.say("\n".join(describe_plan.lines(found, wording.printable(dataset))))


def _width(given: str) -> tuple[str | None, int]:
    name, _, width = given.rpartition("=")
    if not (width.isdecimal() and len(width) < 10 and int(width)):
        raise UsageError(f"--embedding: expected a width such as 64 or user=64, got {wording.quote(given)}.")
    return name or None, int(width)


@click.command()
@_dataset
@click.option("-o", "--output", required=True, metavar="FILE", help="The page to write, such as report.html.")
@_sample
@_version
def report(dataset: str, output: str, sample: int, version: int | None) -> None:
    """Write one HTML page that shows a dataset: balance, distributions, rejects, leaks and samples."""
    from shardsmith import reader
    from shardsmith.tools.report import page

    size = page.write(reader.open(dataset, version=version), output, sample)
    terminal.say(f"Wrote {wording.printable(output)} ({wording.size(size)}).")


COMMANDS = (files, head, inspect, plan, report)
