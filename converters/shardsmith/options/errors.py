"""The errors that users meet. Each message gives the place, the value and what to do.

No code reads or edits a message. An error that a caller must put in other words has a subclass with fields.
"""


class Error(Exception):
    """Base of every error that Shardsmith raises on purpose."""


class UsageError(Error, ValueError):
    """An option or argument is wrong. The command exits with status 2."""


class DataError(Error):
    """An input cannot be converted as it is. Nothing was published."""


class DatasetError(Error):
    """A dataset is missing, damaged, busy, or written in a newer format."""


class OptionError(UsageError):
    """One option has a wrong value. The command line shows its flag in place of its Python name."""

    def __init__(self, option: str, problem: str, keys: tuple[str, ...] = ()) -> None:
        """`keys` lead to the wrong part, if the value is a dict or a list."""
        super().__init__(option, problem, keys)
        self.option, self.problem, self.keys = option, problem, keys

    def __str__(self) -> str:
        return f"{'.'.join([self.option, *self.keys])}: {self.problem}"


class UnreadableInput(DataError):
    """A whole file cannot be read. Where a file is one sample, its reader rejects the sample with the `problem`."""

    def __init__(self, place: str, problem: str, remedy: str) -> None:
        """`problem` continues a sentence that begins with the file, as in "is cut short". `remedy` is a sentence."""
        super().__init__(place, problem, remedy)
        self.place, self.problem, self.remedy = place, problem, remedy

    def __str__(self) -> str:
        return f"{self.place} {self.problem}. {self.remedy}"


class DamagedFile(DatasetError):
    """A file of a dataset differs from what was written."""

    def __init__(self, place: str, problem: str, remedy: str) -> None:
        super().__init__(place, problem, remedy)
        self.place, self.problem, self.remedy = place, problem, remedy

    @property
    def finding(self) -> str:
        """The message without the remedy, for a repair that is already following it."""
        return f"{self.place} is damaged: {self.problem}."

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"
