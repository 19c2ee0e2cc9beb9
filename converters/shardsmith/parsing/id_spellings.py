"""How a column of text writes values that other inputs hold as booleans, numbers or times.

Ids are made of text, so `True`, `true`, `007` and `7` all differ. A dataset records one of these spellings:

    True, TRUE      booleans, in that letter case
    00000           integers that have leading zeros, to this many digits
    0.0             whole numbers that have a fraction
    values          the input held typed values, and Arrow wrote their text
"""

import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.parsing.tally import CellTally

VALUES, FRACTION = "values", "0.0"
BOOLEANS = {"True": ("False", "True"), "TRUE": ("FALSE", "TRUE")}


def of(tally: CellTally) -> str | None:
    """Returns the spelling that the cells show, if there is anything to know about it. It has none of their digits."""
    if tally.total("typed bool", "typed float32", "typed float64", "typed timestamp"):
        return VALUES
    if "bool" in tally.examples:
        return next((name for name, words in BOOLEANS.items() if tally.examples["bool"][1].strip() in words), None)
    if tally.numbers < tally.values or not tally.numbers:
        return None
    if "code" in tally.examples and (digits := tally.examples["code"][1].strip()).isdigit():
        return "0" * len(digits)
    return FRACTION if tally.counts["whole"] and not tally.counts["int"] else None


def as_text(values: pa.Array, spelling: str | None) -> pa.Array:
    """Takes booleans, numbers or times."""
    if spelling in BOOLEANS and pa.types.is_boolean(values.type):
        return arrays.from_strings(BOOLEANS[spelling]).take(values.cast(pa.int8()))
    return values.cast(pa.string())
