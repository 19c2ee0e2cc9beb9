"""How the option `tokenizer` names a Hugging Face tokenizer: as `hf:NAME` on the Hub, or as the path of its file."""

import os
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from shardsmith.messages import wording
from shardsmith.options.model import path_as_text

PREFIX = "hf:"
FILE_NAME = "tokenizer.json"

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", re.ASCII)


def normalized(value: str, built_in: tuple[str, ...] = ()) -> str:
    """Returns `hf:NAME`, or `hf:PATH` with a path that ends in .json. A folder stands for its tokenizer.json.

    The `built_in` names are returned as they are.
    """
    if value in built_in:
        return value
    name = value.removeprefix(PREFIX)
    if name.endswith(".json"):
        return PREFIX + name
    if os.path.isfile(name):
        raise ValueError(f"{wording.quote(name, 200)} is not a {FILE_NAME}. Give that file of the model.")
    if name.startswith(("/", ".", "~", "s3://", "gs://")) or os.path.isfile(os.path.join(name or "?", FILE_NAME)):
        return PREFIX + os.path.join(name, FILE_NAME)
    if name == value or not _HUB_NAME.fullmatch(name):
        others = "".join(f"{each}, " for each in built_in)
        raise ValueError(
            f"expected {others}hf:NAME, such as hf:google-bert/bert-base-uncased, or the path of a {FILE_NAME}. "
            f"Got {wording.quote(value, 200)}."
        )
    return value


TokenizerName = Annotated[str, BeforeValidator(path_as_text), AfterValidator(normalized)]


def is_pretrained(value: object) -> bool:
    """Whether the value of the option names a Hugging Face tokenizer, and not a built-in way to read texts."""
    return isinstance(value, str) and value.startswith(PREFIX)


def path_of(value: Any) -> str | None:
    """Returns the path in the value of the option, if it names a file."""
    return value.removeprefix(PREFIX) if is_pretrained(value) and value.endswith(".json") else None


def with_path(value: Any, change: Callable[[str], str]) -> Any:
    """Returns the value of the option with its path changed, if it has one."""
    return PREFIX + change(path) if (path := path_of(value)) else value
