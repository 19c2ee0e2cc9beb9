"""Checks that the cells of each column were read as they were meant. New input must pass these checks too."""

import re
from collections.abc import Collection, Iterator

from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.parsing.tally import CellTally
from shardsmith.schema.summary import InputSummary
from shardsmith.store.schema import Schema

DRESSED_NUMBER = re.compile(r"[-(]?([$€£¥₹] ?)?-?\d[\d.,\uff0e ]*([%$€£)-]| [A-Za-z°]{1,3})?")


def check_ambiguity(summary: InputSummary, schema: Schema, given: Spelling, delimiters: Collection[str]) -> None:
    parsed = [summary.columns.get(f.name, CellTally()) for f in schema.features if f.element.is_number]
    showing = {mark for mark in delimiters if any(tally.counts[f"shows mark {mark}"] for tally in parsed)}
    # Files with another delimiter come from another program, so they do not settle each other's decimal mark.
    on_trust = set(delimiters) - showing if showing and given.decimal is None else set()
    for feature in schema.features:
        tally = summary.columns.get(feature.name, CellTally())
        element, as_text = feature.element, f"--type {as_argument(feature.name)}=text"
        if element.is_number and tally.counts["either_mark"]:
            place, value = example(tally, "either_mark")
            if has_open_mark(tally, schema.spelling, delimiters) or any(
                tally.counts[f"needs mark {mark}"] for mark in on_trust
            ):
                raise DataError(
                    f"{place}: column {wording.quote(feature.name)} has {value}, and nothing shows whether its "
                    f"separator marks decimals or thousands. Give the decimal mark with --decimal, or use {as_text}."
                )
        if element.is_time and has_open_order(tally, schema.spelling):
            place, value = example(tally, "either_first", "day_first", "month_first")
            raise DataError(
                f"{place}: column {wording.quote(feature.name)} has {value}, and the dates do not show whether "
                f"the day or the month comes first. Use --date-order dmy, --date-order mdy or {as_text}."
            )


def has_open_mark(tally: CellTally, spelling: Spelling, delimiters: Collection[str]) -> bool:
    """Whether a column has a separator that may mark decimals or thousands. Between semicolons, even a point may."""
    return bool(not spelling.decimal and tally.counts["either_mark"] and (";" in delimiters or tally.counts["grouped"]))


def has_open_order(tally: CellTally, spelling: Spelling) -> bool:
    """Whether a column has dates in which either the day or the month may come first."""
    return spelling.date_order is None and tally.dates > tally.counts["date"]


def list_brackets(name: str, tally: CellTally) -> Iterator[Doubt]:
    if tally.counts["literal"] and tally.counts["separated"]:
        cause = (
            f"In {wording.quote(name)}, some cells are read as list literals, such as [1, 2], and the others are split "
            "at the separator."
        )
        yield Doubt("list-brackets", cause, "If the brackets belong to the items, use --keep-brackets.")
    elif 10 * tally.counts["bracketed"] > tally.counts["separated"]:
        cause = (
            f"Cells in {wording.quote(name)} are in brackets but are not Python or JSON lists, so the brackets stay in "
            "the items."
        )
        yield Doubt(
            "list-brackets", cause, "Remove them or quote the items. If they belong there, use --keep-brackets."
        )


def id_spellings(name: str, tally: CellTally) -> Iterator[Doubt]:
    is_typed = tally.total("typed float32", "typed float64")  # these are written as 1 before they become ids
    has_mark = tally.counts["whole"] and tally.total("own_mark", "either_mark")  # a hex id such as 6223e5 has none
    if tally.counts["int"] and has_mark and 2 * tally.numbers > tally.values and not is_typed:
        cause = (
            f"Whole numbers are written both as 1 and as 1.0 in {wording.quote(name)}. Ids are made from a cell's "
            "text, so these are different vocabulary entries or buckets."
        )
        yield Doubt("id-spelling", cause, "Write them in one way.")


def as_argument(name: str) -> str:
    return name if name.replace("_", "").replace(".", "").isalnum() else wording.quote(name)


def example(tally: CellTally, *kinds: str) -> tuple[str, str]:
    place, value = next(tally.examples[kind] for kind in kinds if kind in tally.examples)
    return shown(place), wording.quote(value)
