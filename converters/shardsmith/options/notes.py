"""What a conversion has to say about its input: facts for the summary, and doubts that stop the run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from shardsmith.messages import wording
from shardsmith.options.errors import DataError

_SHOWN_PER_CHECK = 3


@dataclass(frozen=True)
class Doubt:
    """A reason to think that the result would be wrong. It stops the run unless `--allow` names its check."""

    check: str
    cause: str  # a sentence with the place and the value
    fix: str  # a sentence that says how to get the right result

    def message(self) -> str:
        return wording.printable(f"{self.cause} {self.fix} To accept it as it is, use --allow {self.check}.")


Note = str | Doubt  # text is a fact about correct data


class FailedChecks(DataError):
    """The input has raised doubts that the user has not allowed."""

    def __init__(self, doubts: Iterable[Doubt]) -> None:
        self.doubts = tuple(doubts)
        super().__init__(self.doubts)

    @property
    def checks(self) -> list[str]:
        return list(dict.fromkeys(doubt.check for doubt in self.doubts))

    def __str__(self) -> str:
        lines = []
        for check in self.checks:
            own = [doubt for doubt in self.doubts if doubt.check == check]
            lines += [doubt.message() for doubt in own[:_SHOWN_PER_CHECK]]
            if len(own) > _SHOWN_PER_CHECK:
                lines.append(f"The check {check} failed in {wording.count(len(own) - _SHOWN_PER_CHECK, 'more place')}.")
        return "\n".join(lines)


class FailedLimits(DataError):
    """The data does not meet limits that the user has set with `--check`. `checks` has their names."""

    def __init__(self, message: str, checks: list[str]) -> None:
        super().__init__(message, checks)
        self.message, self.checks = message, checks

    def __str__(self) -> str:
        return self.message


def doubts_in(notes: Iterable[Note]) -> list[Doubt]:
    return [note for note in dict.fromkeys(notes) if isinstance(note, Doubt)]


def enforce(notes: Iterable[Note], allowed: Collection[str]) -> None:
    """Raises for the doubts whose checks are not allowed."""
    if failed := [doubt for doubt in doubts_in(notes) if doubt.check not in allowed]:
        raise FailedChecks(failed)


def worded(notes: Iterable[Note]) -> list[str]:
    """Returns the distinct notes as lines of a summary, in which any doubt has been allowed."""
    return [
        wording.printable(f"Allowed {note.check}: {note.cause}") if isinstance(note, Doubt) else note
        for note in dict.fromkeys(notes)
    ]
