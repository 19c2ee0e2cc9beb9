"""The entry point, and the exit statuses: 0 done, 1 failed, 2 wrong usage, 130 or 143 interrupted."""

import gc
import signal
import sys
from collections.abc import Sequence
from types import FrameType

import click

from shardsmith.cli import (
    arguments,
    convert_commands,
    exchange_commands,
    inspect_commands,
    maintenance_commands,
    printing,
    setup_commands,
)
from shardsmith.options.errors import Error, UsageError
from shardsmith.options.notes import FailedChecks, FailedLimits

_INTERRUPTED = "Interrupted. Run the same command again to finish."
_MODULES = (convert_commands, inspect_commands, exchange_commands, maintenance_commands, setup_commands)


class _Stopped(BaseException):
    """Unlike KeyboardInterrupt, this passes through click, which would turn that into status 1."""


def _stop(number: int, _: FrameType | None) -> None:
    raise _Stopped(number)


@click.group(
    commands=[command for module in _MODULES for command in module.COMMANDS],
    params=[arguments.quiet()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="shardsmith", message="%(package)s %(version)s")
def shardsmith() -> None:
    """Turn raw files into sharded TFRecords that stream into Keras.

    A dataset is a folder of shards, which are TFRecord files. Start with `shardsmith convert --help`, or try
    `shardsmith demo`.
    """


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(shardsmith(prog_name="shardsmith", standalone_mode=False))
    except _Stopped as stopped:
        printing.say_error(_INTERRUPTED)
        _report(_INTERRUPTED)
        sys.exit(128 + stopped.args[0])
    except click.ClickException as error:
        error.show()
        _report(error.format_message())
        sys.exit(error.exit_code)
    except (Error, OSError) as error:
        printing.say_error(f"Error: {error}")
        _report(str(error), error.checks if isinstance(error, FailedChecks | FailedLimits) else ())
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Exception as error:
        _report(f"{type(error).__name__}: {error}")
        raise
    finally:
        gc.freeze()  # or Python would search all of Numba and Arrow for cycles on its way out


def _report(message: str, checks: Sequence[str] = ()) -> None:
    """Prints a failure as JSON if asked to. It searches the arguments, which may not have been parsed."""
    if "--json" in sys.argv[1:]:
        printing.say_json(printing.failure(message, checks))
