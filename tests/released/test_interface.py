"""interface.txt pins what the user docs show. A line that changes or goes needs an upgrade step in CHANGELOG.md."""

import dataclasses
import inspect
from pathlib import Path

import click
import pydantic

import shardsmith
from shardsmith import reader
from shardsmith.cli.main import shardsmith as command
from shardsmith.discovery.files import Input

# The public members of the source API's classes. Shardsmith makes their instances.
SOURCE_API = {
    "Kind": ["extensions", "list_inputs", "cut", "read"],
    "Piece": ["input", "start", "end", "open", "divide"],
    "InputReader": ["source", "reject"],
}
RETURN_RESULTS = ["convert", "verify", "gc", "compact", "rollback", "plan", "report", "export"]


def arguments(name, function):
    yield name
    for place, each in enumerate(
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ):
        how = f"{place}: " if each.kind == each.POSITIONAL_OR_KEYWORD else "**" * (each.kind == each.VAR_KEYWORD)
        yield f"{name}({how}{each.name}{'' if each.default is each.empty else f'={each.default!r}'})"


def describe(name, value):
    if inspect.ismodule(value):
        yield from (line for inner in value.__all__ for line in describe(f"{name}.{inner}", getattr(value, inner)))
    elif name.removeprefix("shardsmith.") in SOURCE_API:
        yield name
        for key in SOURCE_API[value.__name__]:
            yield from (
                [f"{name}.{key}"] if key in value.__annotations__ else arguments(f"{name}.{key}", getattr(value, key))
            )
    elif not inspect.isclass(value):
        yield from arguments(name, value)
    elif issubclass(value, Exception):
        yield f"{name} is {', '.join(base.__name__ for base in value.__bases__)}"
    elif issubclass(value, pydantic.BaseModel):  # its methods are private
        yield from arguments(name, value.__init__)
        for key, field in value.model_fields.items():
            if key in ("frame", "matrix", "targets", "arrays"):  # these keep data that was given in place of paths
                continue
            yield f"{name}({key}{'' if field.is_required() else f'={field.get_default(call_default_factory=True)!r}'})"
    else:
        yield from arguments(name, value)
        for key, member in vars(value).items():
            if isinstance(member, property) and key[0] != "_":
                yield f"{name}.{key}"
            elif isinstance(member, classmethod) and key[0] != "_":
                yield from arguments(f"{name}.{key}", getattr(value, key))
            elif inspect.isfunction(member) and (
                key in ("__len__", "__iter__", "__call__") or not key.startswith(("_", "on_"))
            ):
                yield from arguments(f"{name}.{key}", member)


def flags(name, own):
    yield name
    for each in own.params:
        spellings = each.opts + each.secondary_opts if isinstance(each, click.Option) else [each.human_readable_name]
        yield from (f"{name} {spelling}{' VALUE' * (not getattr(each, 'is_flag', True))}" for spelling in spellings)
    for inner, below in getattr(own, "commands", {}).items():
        yield from flags(f"{name} {inner}", below)


def result_members(name):
    result = inspect.signature(getattr(shardsmith, name)).return_annotation
    properties = [key for key, member in inspect.getmembers(result) if isinstance(member, property)]
    keys = [*(field.name for field in dataclasses.fields(result)), *properties]
    return [f"shardsmith.{name}().{key}" for key in keys if not key.startswith("_")]


def interface():
    results = [line for name in RETURN_RESULTS for line in result_members(name)]
    others = [f"shardsmith.Piece.input.{name}" for name in Input._fields if name in ("path", "size")]
    others += [
        f"shardsmith.ColumnSource.{name}" for name in shardsmith.ColumnSource.__class_vars__ & {"implementation"}
    ]
    return sorted(
        {
            *others,
            *describe("shardsmith", shardsmith),
            *arguments("shardsmith.gc", shardsmith.gc),
            *results,
            *flags("$ shardsmith", command),
        }
    )


def test_the_public_names_arguments_and_flags_are_the_pinned_ones():
    assert interface() == Path(__file__).with_name("interface.txt").read_text().splitlines()


def test_load_takes_the_keywords_of_the_loader():
    options = inspect.signature(reader.load).parameters["options"].annotation.__args__[0]
    assert ["path", "split", *options.__annotations__] == list(inspect.signature(reader.Loader).parameters)


def test_every_command_and_flag_has_help():
    def bare(own):
        yield from [own.name] * (not own.help)
        yield from (
            f"{own.name} {each.name}" for each in own.params if isinstance(each, click.Option) and not each.help
        )
        yield from (name for below in getattr(own, "commands", {}).values() for name in bare(below))

    assert list(bare(command)) == []


if __name__ == "__main__":
    Path(__file__).with_name("interface.txt").write_text("\n".join(interface()) + "\n")
