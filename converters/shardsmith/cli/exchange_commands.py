"""The commands that exchange data with other tools: `adopt` and `export`."""

from typing import Any

import click

from shardsmith.cli import arguments, printing


def _adopt_params() -> list[click.Parameter]:
    from shardsmith.cli import model_flags
    from shardsmith.options.adoption import Adoption

    files = click.Argument(["paths"], nargs=-1, required=True, metavar="FILES...")
    return [files, arguments.output(arguments.NEW_OUTPUT), *model_flags.of(Adoption)]


@click.command(
    cls=arguments.ShardsmithCommand,
    load_params=_adopt_params,
    short_help="Make a dataset of TFRecords that another tool wrote.",
)
@arguments.as_json()
def adopt(paths: tuple[str, ...], output: str, as_json: bool, **values: Any) -> None:
    """Make a dataset of TFRecord files that another tool wrote, by indexing them. The files are not changed.

    FILES are files, folders or globs, and may be compressed with gzip. Write val=PATH to put one in the split val.
    The default is train. From a folder, it takes files with names such as a.tfrecord, a.tfrec, a.tf_record,
    a.record.gz and a.tfrecord-00000-of-00008. If the names suggest different splits, give each file its split.

    \b
    shardsmith adopt 'train-*.tfrecord' val=val.tfrecord -o out --label clicked
    """
    from shardsmith.cli import model_flags
    from shardsmith.options.adoption import Adoption
    from shardsmith.tools.adopt import adopt

    summary = adopt(paths, output, **model_flags.given(Adoption, values))
    if as_json:
        shown = ("path", "version", "published", "records", "seconds", "notes")
        printing.say_json({name: getattr(summary, name) for name in shown})
    else:
        printing.say(summary)


@arguments.command("Export a dataset for TensorFlow Datasets, DALI or Model Garden.")
@click.argument("destination", metavar="DEST")
@click.option(
    "--format",
    required=True,
    type=click.Choice(["tfds", "dali", "model-garden"]),
    help="The tool that will read the export.",
)
@arguments.version
@arguments.as_json()
def export(as_json: bool, **options: Any) -> None:
    """Export a dataset for TensorFlow Datasets, DALI or Model Garden, into the new or empty folder DEST.

    Shards are hard-linked where that is possible, and copied otherwise. For Model Garden, which takes images with
    classes, boxes or masks, they are rewritten with its keys.
    """
    from shardsmith.tools.export import export

    printing.say_result(export(**options), as_json)


COMMANDS = (adopt, export)
