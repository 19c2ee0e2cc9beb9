"""The base of all option models: one declaration gives a Python argument, a recipe key and a flag."""

import abc
import inspect
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, WithJsonSchema
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError


@dataclass(frozen=True)
class Flag:
    """Makes a field a command-line flag, as in `Annotated[int, Flag("N")]`. The field's docstring is its help.

    Args:
        metavar: What the help calls the value. Without it, the flag takes no value.
        name: Another spelling than the field's name with dashes.
        repeats: Whether the flag can be repeated, which collects its values.
        commas: Whether its repeats mean the same as one value with commas.
    """

    metavar: str | None = None
    name: str | None = None
    repeats: bool = False
    commas: bool = False


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(pydantic.BaseModel)

_ARGUMENTS = "\n\nArgs:\n"


class BriefHelp(abc.ABCMeta):
    """A metaclass that hides a class's methods from `help`, which then shows only its signature and its docstring."""

    def __dir__(cls) -> list[str]:
        return []


class _OptionsType(BriefHelp, ModelMetaclass):
    """Makes `help` show a model's options, one on each line, instead of pydantic's methods and annotations.

    It also keeps type checkers from deriving `__init__` from the fields. Those have the stored types, such as a tuple,
    while the arguments may also be lists or text.
    """

    def __init__(cls, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        options = public_options(cls)
        lines = (" ".join([f"    {name}:", *(field.description or "").split()]) for name, field in options.items())
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + _ARGUMENTS + "\n".join(lines)

    @property
    def __signature__(cls) -> inspect.Signature:
        return inspect.Signature([_parameter(name, field) for name, field in public_options(cls).items()])

    @__signature__.setter
    def __signature__(cls, _: object) -> None:
        """pydantic assigns its own signature when it builds the model, which happens on first use."""


def public_options(model: Any) -> dict[str, FieldInfo]:
    """Returns the fields that users pass, `paths` first. An excluded field without a docstring holds data in memory."""
    fields = sorted(model.__pydantic_fields__.items(), key=lambda item: item[0] != "paths")
    return {name: field for name, field in fields if name != "kind" and (field.description or not field.exclude)}


def flag_of(model: type[pydantic.BaseModel], option: str) -> str:
    """Returns how the command line spells an option. A switch with an opposite comes as `--on/--off`."""
    named = (item.name for item in model.model_fields[option].metadata if isinstance(item, Flag) and item.name)
    return next(named, "--" + option.replace("_", "-"))


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if name == "paths" else inspect.Parameter.KEYWORD_ONLY
    default = field.get_default(call_default_factory=True, validated_data={})
    return inspect.Parameter(name, kind, default=inspect.Parameter.empty if field.is_required() else default)


def _without_arguments(schema: dict[str, Any]) -> None:
    """A JSON Schema describes each field in its own place."""
    description = ("\n\n" + schema.pop("description", "")).partition(_ARGUMENTS)[0].strip()
    if description:
        schema["description"] = description


class Options(pydantic.BaseModel, metaclass=_OptionsType):
    """Frozen options that validate themselves and report a mistake as a `UsageError`."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        json_schema_extra=_without_arguments,
        defer_build=True,  # a run uses few of the models, and building all of them would slow down its start
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise self._usage_error(error.errors()[0]) from None

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        """Leaves out the options that were not given."""
        return [(name, value) for name, value in super().__repr_args__() if name in self.model_fields_set]

    @classmethod
    def _usage_error(cls, problem: ErrorDetails) -> UsageError:
        """Turns pydantic's description of a mistake into an error."""
        location = tuple(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return cls._unknown_option(".".join(location))
        if problem["type"] == "missing":
            return UsageError(f"the option {wording.quote('.'.join(location))} is required.")
        if problem["type"] == "value_error":
            cause = problem["ctx"]["error"]
            if isinstance(cause, UsageError) and not location:
                return cause
            reason = str(cause)
        elif problem["type"] == "too_short":
            reason = "must not be empty."
        else:
            reason = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, got {wording.quote(problem['input'])}."
        return OptionError(location[0], reason, location[1:]) if location else UsageError(reason)

    @classmethod
    def _unknown_option(cls, name: str) -> UsageError:
        return UsageError(f"there is no option {wording.quote(name)}. {wording.choices(name, cls.model_fields)}")


def parse_size(value: object) -> int:
    """Returns the bytes in a number, or in text such as `128MB` or `1GiB`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match:
        power = " kmgt".index(match[2] or " ")
        if (size := int(float(match[1]) * (1024 if match[3] else 1000) ** power)) > 0:
            return size
    raise UsageError(f"expected a size such as 128MB or 1GiB, got {wording.quote(value)}.")


def check_split_name(name: str) -> str:
    # A split's name becomes part of file names.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f"a split's name may contain only letters, digits, _ and -, got {wording.quote(name)}.")
    return name


def path_as_text(value: Any) -> Any:
    """Returns a path object as text, and leaves any other value for the caller to check."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_names(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def as_pairs(value: object) -> object:
    """Turns `a=1,b=2`, or a list of such text, into a dict. A name may hold commas."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return value
    pairs: dict[str, str] = {}
    for item in map(str, items):
        found = re.findall(r"(.+?)=([^,=]+)(?:,|$)", item)
        if ",".join(f"{name}={text}" for name, text in found) != item:
            raise ValueError(f"expected NAME=VALUE, got {wording.quote(item)}.")
        for name, text in found:
            if name.strip() in pairs:
                raise ValueError(f"{wording.quote(name.strip())} is given twice.")
            pairs[name.strip()] = text.strip()
    return pairs


def as_named(value: object) -> object:
    """Turns `name=text`, or a list of such, into a dict. The text may hold anything."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return value
    named: dict[str, str] = {}
    for item in map(str, items):
        name, equals, text = item.partition("=")
        if not (name and equals and text):
            raise ValueError(f"expected NAME=VALUE, got {wording.quote(item)}.")
        if named.setdefault(name.strip(), text) != text:
            raise ValueError(f"{wording.quote(name.strip())} is given twice.")
    return named


STRING_OR_LIST = WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names), STRING_OR_LIST]
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": ["integer", "string"]})]
LayoutName = Literal["rows", "packed"]
SplitName = Annotated[str, pydantic.AfterValidator(check_split_name)]
