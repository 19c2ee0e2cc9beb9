"""The base of the values that commands return."""

import abc
from collections.abc import Iterable

from shardsmith.messages import text_layout


class CommandResult(abc.ABC):
    """A frozen result. Its `str` is what the command prints, and a notebook shows that as plain text."""

    @abc.abstractmethod
    def _lines(self) -> Iterable[str]: ...

    def __str__(self) -> str:
        return text_layout.joined(self._lines())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": str(self)}
