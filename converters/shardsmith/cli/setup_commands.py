"""The commands for a new installation: `demo` and `compile`."""

import click

from shardsmith.cli import arguments, printing


@click.command(cls=arguments.ShardsmithCommand)
@click.option("-o", "--output", metavar="OUT", help="Keep the dataset in this folder. By default it is deleted.")
def demo(output: str | None) -> None:
    """Make a small table, convert it, and train a Keras model on it."""
    from shardsmith.tools import demo

    for text in demo.steps(output):
        printing.say(text)


_CPU = (
    "Compile for this machine (native), or for every CPU of its architecture (generic). Use generic in an image that "
    "will run on other machines."
)


@click.command(
    "compile", cls=arguments.ShardsmithCommand, short_help="Compile all kernels now, for example in a Dockerfile."
)
@arguments.option("--cpu", "native|generic", _CPU, "native")
@arguments.number("--workers", "The number of processes that compile. The default is one for each core, up to 8.")
def compile_command(cpu: str, workers: int | None) -> None:
    """Compile all kernels now, so that no later run has to wait for the compiler. Use it in a Dockerfile.

    Kernels are the functions that Numba turns into machine code. Otherwise each is compiled when it is first needed.
    """
    from shardsmith.tools.compiling import compile_kernels

    printing.say(compile_kernels(cpu, workers))


COMMANDS = (demo, compile_command)
