"""Reports what the columns turned out to be once all input is read, and refuses options that name no column."""

from collections.abc import Callable, Collection

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.columns import clean, matches
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import ColumnSource
from shardsmith.parsing import names, typed
from shardsmith.parsing.tally import CellTally
from shardsmith.schema.columns.cell_checks import DRESSED_NUMBER, as_argument, example
from shardsmith.schema.columns.reading_rules import ColumnReadingRules
from shardsmith.schema.summary import InputSummary
from shardsmith.store.manifest import SOURCE
from shardsmith.store.schema import Schema


def check_names(options: DataOptions, columns: Collection[str], excluded: Collection[str]) -> None:
    """Refuses an option that names no column. Ignoring a misspelt name would silently change the result."""

    def refuse(flag: str, name: str, known: Collection[str]) -> UsageError:
        if clean(name) in excluded and flag != "--exclude":
            return UsageError(f"{flag}: column {wording.quote(name)} is also in --exclude. Remove it from one.")
        return UsageError(f"{flag}: there is no column {wording.quote(name)}. {wording.choices(name, known)}")

    if not columns:
        raise UsageError("no column is left to convert. Check the input and --exclude.")
    may_be_no_column = options.transform("function_version") or options.split_by == SOURCE
    for flag, name in (
        ("--label", options.shared("label")),
        ("--split-by", None if may_be_no_column else options.split_by),
    ):
        if name is not None and clean(name) not in columns:
            raise refuse(flag, name, columns)
    every = [*columns, *excluded]
    for source in options.of_kind(ColumnSource):
        multi = dict(options.transform("multi") or ())
        for flag, patterns in (("--type", source.types), ("--exclude", source.exclude), ("--multi", multi)):
            for pattern in patterns:
                if not any(matches(name, pattern) for name in every):
                    raise refuse(flag, pattern, every)


def notes(summary: InputSummary, schema: Schema, rules: ColumnReadingRules) -> list[Note]:
    def columns(test: Callable[[Feature, CellTally], object]) -> list[str]:
        return [f.name for f in schema.features if f.name in summary.columns and test(f, summary.columns[f.name])]

    found: list[Note] = []
    if schema.spelling.decimal == "," and rules.given.decimal is None:
        found.append("Numbers are read with a decimal comma. To change that, use --decimal.")
    if grouped := columns(lambda f, tally: f.element.is_number and tally.counts["grouped"]):
        found.append(f"Numbers have thousands separators in {wording.listing(grouped)}.")
    if schema.spelling.date_order and rules.given.date_order is None:
        order = schema.spelling.date_order
        first = "day" if order == "dmy" else "month"
        found.append(f"Dates are read as {order}, with the {first} first. To change that, use --date-order.")
    lossy, types = columns(lambda _, tally: tally.counts["rounded"]), {f.name: f.element.type for f in schema.features}
    for kind in typed.ROUNDING:
        if rounded := [name for name in lossy if types[name] == kind]:
            found.append(typed.lost_digits(kind, rounded))
    if markers := columns(lambda f, tally: not f.is_read_as_text and tally.counts["marker"]):
        found.append(f"Cells such as NA, null and ? are read as missing in {wording.listing(markers)}.")
    for name in columns(lambda f, _: f.as_read.element.is_text and not rules.is_fixed(f.name)):
        found += _why_text(name, summary.columns[name])
    if row_numbers := columns(lambda f, _: f.role == "meta" and names.ROW_NUMBERS.fullmatch(f.name)):
        found.append(f"The row numbers in {wording.listing(row_numbers)} are a meta feature, and no input of a model.")
    stored = {feature.name for feature in schema.features}
    if dropped := [name for name in summary.columns if name not in stored and names.UNNAMED.fullmatch(name)]:
        found.append(f"Left out {wording.count(len(dropped), 'column')} with neither a name nor a value.")
    if schema.optional:
        found.append(f"A file may lack {wording.listing(schema.optional)}. Its rows then have missing values there.")
    label = summary.columns.get(rules.labels.name, CellTally())
    unused = [old for old, _ in rules.label_map if not label.counts[f"mapped {old}"]]
    if unused and rules.labels.name in summary.columns:
        found.append(f"--label-map changed nothing for {wording.listing(unused)}, because no label has that value.")
    if rules.lags:
        inputs = [f.name for f in rules.lags.features(schema.features) if f.role == "input" and not f.is_lags]
        if rules.lags.min_lags is None:
            found.append(
                "Rows without all their lags, at the start of a series or after a gap, are skipped. To keep them, use "
                "--min-lags."
            )
        elif rules.lags.min_lags or rules.lags.steps:
            found.append("Rows with too few earlier values for --min-lags or --horizon are skipped.")
        if rules.lags.split_key:
            found.append("Rows whose label has steps in two splits are skipped.")
        if inputs:
            found.append(
                f"These inputs come from the row that is to be predicted: {wording.listing(inputs)}. "
                "Exclude any that you will not know when you make a forecast."
            )
    return found


def _why_text(name: str, tally: CellTally) -> list[str]:
    """Explains a text column that a user would have expected to hold numbers or dates."""
    subject = f"Column {wording.quote(name)} is text"
    if tally.is_mostly(tally.numbers) and tally.counts["code"]:
        place, value = example(tally, "code")
        return [f"{subject}, because a number would not keep the digits of {value} ({place})."]
    if tally.is_mostly(tally.numbers):
        return [f"{subject}, because no 64-bit type holds both its negative and its largest values."]
    number = "int64" if tally.counts["int"] == tally.numbers else "float32"
    for noun, count, kind in (("numbers", tally.numbers, number), ("dates", tally.dates, "timestamp")):
        if 2 * count >= tally.values > 0 and tally.total("word", "other_mark"):
            place, value = example(tally, "word", "other_mark")
            return [
                f"{subject}, because fewer than 99% of its values are {noun}: {place} has {value}. "
                f"To store {noun} and reject such rows, use --type {as_argument(name)}={kind}."
            ]
    if 2 * tally.counts["other_mark"] > tally.values:
        place, value = example(tally, "other_mark")
        return [f"{subject}, because {value} ({place}) does not have the table's decimal mark. See --decimal."]
    if "word" in tally.examples and DRESSED_NUMBER.fullmatch(tally.examples["word"][1].strip()):
        place, value = example(tally, "word")
        return [f"{subject}, because {value} ({place}) is not a plain number."]
    return []
