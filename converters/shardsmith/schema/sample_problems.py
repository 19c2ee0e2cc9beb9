"""Why a sample is rejected before it is read, because of what its path or a list says."""

from typing import NamedTuple

from shardsmith.parsing.rejects import Rejected

_WORDING = {  # for each cause, the reason and an option that would accept the sample
    "absent": ("{} lists it, and it is missing", None),
    "no class folder": ("it is in no class folder", None),
    "unmatched label": ("its path does not match the label's --extract", None),
    "unmatched feature": ("its path does not match --extract {}", None),
    "unlisted": ("no list gives it a label", None),
    "missing label": ("its label is a mark for a missing value", None),
    "no split": ("{} gives it no split, unlike other rows", None),
    "two splits": ("{} give it different splits", None),
    "second label": ("an earlier row and {} give it different labels", None),
    "second value": ("{} gives it a second value in one column", "--exclude-columns"),
    "other number": ("{} gives it another number than the class file does", None),
    "several labels": ("it has several labels", "--rebuild"),
    "several names": (
        "where samples have several labels, each must be a whole number or be in a class file",
        "--classes",
    ),
    "not in class file": ("its class is not in the class file", None),
    "new class": ("its class is not in the dataset", "--grow-vocab"),
    "label misfit": ("its label must be a value that {} holds", None),
    "column misfit": ("{} has a value that does not fit the type of its column", "--rebuild"),
}


class SampleProblem(NamedTuple):
    cause: str  # a key of `_WORDING`
    subject: str = ""  # the place, name or type that the reason mentions
    value: str | None = None

    def rejected(self, path: str) -> Rejected:
        reason, remedy = _WORDING[self.cause]
        return Rejected(path, reason.format(self.subject), self.value, remedy)
