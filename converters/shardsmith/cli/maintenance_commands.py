"""The commands that maintain a dataset: `verify`, `gc`, `compact` and `rollback`."""

import sys
from typing import Any

import click

from shardsmith.cli import arguments, printing

_workers = arguments.number("--workers", "The number of processes that write shards. The default is one for each core.")
_KEEP_DAYS = "Keep a version for this many days after the next one replaced it, because training may still read it."


@arguments.command("Check every byte of a dataset.")
@click.option("--repair", is_flag=True, help="Rewrite damaged files from the original inputs.")
@arguments.version
@arguments.as_json()
@_workers
def verify(as_json: bool, **options: Any) -> None:
    """Check every byte of a dataset: sizes, hashes, checksums, counts and indexes.

    The exit status is 1 if a file is still damaged at the end.
    """
    from shardsmith.tools.verify import verify

    result = verify(**options)
    if result.ok:
        printing.say(*result.notes, err=True)
    else:
        printing.say_error(*result.notes, result._verdict())
    if as_json:
        found = {"version": result.version, "damaged": result.damaged, "repaired": result.repaired}
        printing.say_json(found if result.ok else printing.failure(result._verdict()) | found)
    elif result.ok:
        printing.say(result._verdict())
    sys.exit(0 if result.ok else 1)


@arguments.command()
@arguments.option("--keep-days", "DAYS", _KEEP_DAYS, 7, type=float)
@arguments.number("--keep-versions", "Always keep this many of the latest versions.", 1)
@click.option("--dry-run", is_flag=True, help="Delete nothing, and only say what would be deleted.")
@arguments.as_json()
def gc(as_json: bool, **options: Any) -> None:
    """Delete old versions, and the files that only they use."""
    from shardsmith.tools.maintenance import gc

    result = gc(**options)
    outcome, *warnings = result._lines()
    printing.say_result(result if as_json else outcome, as_json)
    printing.say(*warnings, err=True)


@arguments.command("Merge small shards, or change their layout.")
@click.option("--layout", type=click.Choice(["rows", "packed"]), help="Rewrite all shards in this layout.")
@_workers
@arguments.as_json()
def compact(as_json: bool, **options: Any) -> None:
    """Merge small shards, or change their layout.

    This publishes a new version with the same records. It does not need the input files.
    """
    from shardsmith.tools.maintenance import compact

    printing.say_result(compact(**options), as_json)


@arguments.command("Go back to an earlier version.")
@arguments.number("--to", "The version to go back to. By default, each rollback goes one version further back.")
@arguments.as_json()
def rollback(as_json: bool, **options: Any) -> None:
    """Go back to an earlier version, by publishing it again under the next version number."""
    from shardsmith.tools.maintenance import rollback

    printing.say_result(rollback(**options), as_json)


COMMANDS = (verify, gc, compact, rollback)
