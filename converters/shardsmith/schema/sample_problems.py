"""Why a sample is rejected before it is read, because of what its path or a list says."""

from typing import NamedTuple

from shardsmith.parsing.rejects import Rejected

_WORDING = {  # for each cause, the reason and an option that would accept the sample
    "absent": ("{} lists it, and it is missing", None),
    "no class folder": ("it is in no class folder", None),
    "unmatched": ("its path does not match --extract {}", None),
    "unlisted": ("no list gives it a label", None),
    "no split": ("{} gives it no split, unlike other rows", None),
    "two values": ("an earlier row and {} give it different {}", None),
    "other number": ("{} gives it another number than the class file does", None),
    "misfit": ('its value in "{}" does not fit the type {}', None),
    "new type": ('its value in "{}" does not fit the type {} that the dataset has', "--rebuild"),
    "several labels": ("it has several labels", "--rebuild"),
    "several names": ("where samples have several labels, each must be a whole number or a listed class", "--classes"),
    "not in class file": ("its class is not in the class file", None),
    "bad annotation": ("in {}, {}", None),
    "no image": ("it is the annotation of an image that is missing", None),
    "not annotated": ("{} has nothing for it, unlike for other images", None),
    "new class": ("its class is not in the dataset", "--grow-vocab"),
}


class SampleProblem(NamedTuple):
    cause: str  # a key of `_WORDING`
    subjects: tuple[str, ...] = ()  # the places, names or types that the reason mentions
    value: str | None = None

    def rejected(self, path: str) -> Rejected:
        reason, remedy = _WORDING[self.cause]
        return Rejected(path, reason.format(*self.subjects), self.value, remedy)
