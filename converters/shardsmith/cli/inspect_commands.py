"""The commands that only read a dataset: `files`, `head`, `inspect`, `plan` and `report`."""

from typing import Any

import click

from shardsmith.cli import arguments, printing

_split = click.option("--split", metavar="NAME", help="The split to read. The default is train.")
_sample = arguments.option("--sample", "SIZE", "Read at most this much of a split.", "256MB")


@arguments.command()
@click.option("--split", metavar="NAME", help="Print only the shards of this split.")
@arguments.version
def files(dataset: str, split: str | None, version: int | None) -> None:
    """Print the absolute path of each shard, one on each line."""
    from shardsmith.tools import inspection

    folder, manifest = inspection.open_version(dataset, version)
    for path in folder.shard_paths(manifest, split):
        printing.say_path(path)


@arguments.command("Print the first records of a split or of a TFRecord file.")
@_split
@click.option("-n", "--records", "count", default=5, metavar="N", help="The number of records. The default is 5.")
@arguments.number("--skip", "Skip the first N records.", 0)
@click.option("--features", multiple=True, metavar="NAMES", help="Print only these features, separated by commas.")
@arguments.as_json("Print each record in full, as a line of JSON.")
@arguments.version
def head(as_json: bool, **options: Any) -> None:
    """Print the first records of a split. OUT can also be one TFRecord file from any tool, plain or gzip.

    With --json, bytes are hexadecimal, NaN is "nan", and a video is its numbers of frames and bytes.
    """
    from shardsmith.tools import head

    records = head.first_records(items=None if as_json else 100, **options)
    if as_json:
        for record in records:
            printing.say_json(record)
    else:
        printing.say(*head.lines(list(records)))


@arguments.command()
@arguments.as_json("Print the manifest as JSON. It lists the shards, features and statistics.")
@arguments.version
def inspect(dataset: str, as_json: bool, version: int | None) -> None:
    """Print a dataset's splits, features, statistics and versions."""
    from shardsmith.tools import inspection

    folder, manifest = inspection.open_version(dataset, version)
    if as_json:
        printing.say_json(manifest.model_dump(exclude_none=True) | {"versions": inspection.versions(folder)}, indent=1)
    else:
        printing.say(*inspection.lines(folder, manifest))


_FEATURES = "The input features to read, separated by commas. By default all are read."
_VIEW = "How a feature becomes an array, written as in Python: 'tokens=Window(4096)'. Repeat it for each feature."
_STACK = "Deliver features as one matrix: 'numbers=I*' or 'ids=C1,C2'. Repeat it for each matrix."
_EMBEDDING = (
    "The embedding width of one feature or, without NAME, of all others. It can be repeated. The default is 32."
)
_MODEL = "Count this Keras model's weights, gradients, optimizer state and activations. It is loaded in safe mode."
_OPTIMIZER = "The optimizer whose state counts towards memory, such as sgd. The default is the model's, or adam."


def _number(text: str) -> float:
    """Keeps a whole number exact."""
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


@arguments.command("Estimate what training needs, and print the code to paste.")
@_split
@arguments.number("--batch-size", "The number of samples in a batch of one training process.", 32)
@click.option("--features", multiple=True, metavar="NAMES", help=_FEATURES)
@click.option("--view", "views", multiple=True, metavar="NAME=VIEW", help=_VIEW)
@click.option("--stack", multiple=True, metavar="NAME=FEATURES", help=_STACK)
@click.option("--fill", type=_number, metavar="NUMBER", help="The value for missing numbers and for padding.")
@click.option("--drop-remainder", is_flag=True, help="Leave out the last samples if they do not fill a batch.")
@arguments.number("--world-size", "The number of training processes (ranks) that share the split.", 1)
@click.option("--as-dict/--no-as-dict", default=True, help="Deliver the inputs as a dict, or the only one as it is.")
@click.option("--embedding", multiple=True, metavar="[NAME=]WIDTH", help=_EMBEDDING)
@click.option("--model", metavar="FILE.keras", help=_MODEL)
@click.option("--optimizer", metavar="NAME", help=_OPTIMIZER)
@click.option("--memory", metavar="SIZE", help="Check what fits in this much memory, such as 8GB.")
@click.option("--measure", is_flag=True, help="Time the loader for a few seconds, and name its slowest stage.")
@_sample
@arguments.as_json("Print the plan as one JSON object.")
@arguments.version
def plan(
    as_json: bool, views: tuple[str, ...], stack: tuple[str, ...], embedding: tuple[str, ...], **options: Any
) -> None:
    """Estimate what training needs: batch sizes in bytes, steps, padding and memory. Print the code to paste."""
    from shardsmith.tools.plan import api, request

    widths, matrices = dict(map(request.parse_width, embedding)), dict(map(request.parse_stack, stack))
    result = api.plan(views=dict(map(request.parse_view, views)), stack=matrices, embedding=widths, **options)
    if as_json:
        printing.say_json(printing.fields_of(result), indent=1)
    else:
        printing.say(result)


@arguments.command("Write an HTML report on a dataset.")
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write, such as report.html.")
@_sample
@arguments.version
def report(**options: Any) -> None:
    """Write one HTML page with a dataset's class balance, distributions, rejects, duplicates and sample records."""
    from shardsmith.tools.report.api import report

    printing.say(report(**options))


COMMANDS = (files, head, inspect, plan, report)
