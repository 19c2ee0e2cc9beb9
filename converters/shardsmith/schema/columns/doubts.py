"""Checks that the types which a dataset's columns have got suit their values, once all input is read."""

import math
from collections.abc import Iterator

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.parsing.tally import CellTally
from shardsmith.schema import precision
from shardsmith.schema.columns.cell_checks import DRESSED_NUMBER, as_argument, example
from shardsmith.schema.columns.reading_rules import ColumnReadingRules
from shardsmith.schema.summary import InputSummary
from shardsmith.store.schema import Schema

_MANY_CLASSES = 20


def about_columns(summary: InputSummary, schema: Schema, rules: ColumnReadingRules) -> list[Note]:
    found: list[Note] = []
    for feature in schema.features:
        if tally := summary.columns.get(feature.name):
            # The few rows that --schema-from may get say nothing about the spread that its types were chosen for.
            if not rules.declared(feature.name) and not rules.has_donor:
                found += _lost_digits(feature, tally, rules)
            if feature.has_classes and not rules.is_fixed(feature.name):
                option = f"--type {as_argument(feature.name)}"
                fix = f"Correct such cells, or reject them with {option}=float32. For classes, use {option}=text."
                found += numbers_as_classes(feature.name, tally, len(schema.classes), fix)
    if rules.lags and not rules.lags.time_of(schema):
        times = [feature.name for feature in schema.features if feature.is_time]
        why = f"{wording.listing(times)} all hold times" if times else "no column holds dates"
        cause = f"--lags: the order of the rows is not checked, because {why}, so lags could be later values."
        found.append(Doubt("lag-order", cause, "Name the column that must increase with --time."))
    if 3 * summary.counts["tied rows"] > summary.counts["rows of one series"]:
        cause = "--lags: many rows have the same time, so the lags may mix several series."
        found.append(Doubt("lag-order", cause, "Name the column that tells them apart with --series."))
    return found


def _lost_digits(feature: Feature, tally: CellTally, rules: ColumnReadingRules) -> Iterator[Note]:
    name, spread = feature.name, tally.spread
    fix = f"To keep their digits, use --type {as_argument(name)}=float64 --rebuild."
    yield from precision.doubts(feature, spread, rules.policy, fix)
    if not tally.counts["rounded"] or spread.size < 2:
        return
    if feature.element.dtype == np.float64 and spread.squares and not spread.hides(math.ulp(spread.mean) / 2):
        cause = f"The values of {wording.quote(name)} differ in digits that even float64 does not keep."
        yield Doubt(
            precision.CHECK, cause, f"Subtract what they have in common, or use --type {as_argument(name)}=text."
        )
    elif feature.element.is_number and feature.element.dtype == np.int64 and not spread.hides(1):
        cause = f"The durations in {wording.quote(name)} differ by so little that whole microseconds are too coarse."
        yield Doubt(precision.CHECK, cause, "Convert them to integers that count nanoseconds.")


def numbers_as_classes(name: str, tally: CellTally, classes: int, fix: str) -> Iterator[Doubt]:
    """A few cells that are no numbers, or a unit in every cell, must not turn a regression into a classification."""
    if not tally.total("word", "other_mark"):
        return
    place, value = example(tally, "word", "other_mark")
    are_numbers = 2 * (tally.numbers + tally.counts["other_mark"]) > tally.values and not tally.counts["code"]
    has_unit = "word" in tally.examples and DRESSED_NUMBER.fullmatch(tally.examples["word"][1].strip())
    if (are_numbers and tally.counts["decimal"]) or (classes > _MANY_CLASSES and (are_numbers or has_unit)):
        cause = (
            f"The label {wording.quote(name)} seems to hold numbers, but would become "
            f"{wording.count(classes, 'class')}, because {value} ({place}) is not a plain number."
        )
        yield Doubt("numbers-as-classes", cause, fix)
