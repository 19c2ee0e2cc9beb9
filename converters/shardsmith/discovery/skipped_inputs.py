"""Tells whether what a listing has left out may be input after all."""

import os
import re
from collections.abc import Sequence

from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import text

_DATA_ENDINGS = (
    *(".txt", ".dat", ".data", ".json", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"),
    *(".arrow", ".feather", ".orc", ".avro", ".h5", ".hdf5"),
)
_DIGITS = re.compile(r"[0-9]+(?=[^/]*$)")


def about_broken_links(links: Sequence[str], inputs: set[str]) -> Note:
    """Returns a doubt if one of the links may have led to a folder of inputs, and otherwise a note."""

    def may_hold_inputs(link: str) -> bool:
        has_extension, leads_to_itself = (
            os.path.splitext(link)[1][1:2].isalpha(),
            os.path.islink(os.path.realpath(link)),
        )
        return not has_extension and not leads_to_itself and inputs.isdisjoint(paths.ancestors(link))

    if folders := list(filter(may_hold_inputs, links)):
        cause = f"The link {shown(folders[0])} leads to nothing, and may stand for a folder of inputs."
        return Doubt("broken-link", cause, "Restore what it leads to, or remove the link.")
    return f"Skipped broken links that do not stand for inputs: {wording.listing(map(shown, links), 3)}."


def stem(path: str) -> str:
    """Returns a path without the extensions of its format and its compression."""
    plain = os.path.splitext(path)[0] if path.lower().endswith(text.COMPRESSED_ENDINGS) else path
    return os.path.splitext(plain)[0]


def of_same_series(wanted: Sequence[str], others: Sequence[str]) -> list[Note]:
    """Finds a file such as day3.xlsx that would be skipped beside day1.csv and day2.csv."""
    if not (suspects := [path for path in others if text.ending(path) in _DATA_ENDINGS]):
        return []
    stems = set(map(stem, wanted))
    series = {_DIGITS.sub("0", each) for each in stems}
    for path in suspects:
        if stem(path) not in stems and _DIGITS.sub("0", stem(path)) in series:
            cause = f"{shown(path)} is named like the inputs beside it, but would be skipped."
            return [Doubt("skipped-input", cause, "Save it in the format of the others, or name it as a source.")]
    return []
