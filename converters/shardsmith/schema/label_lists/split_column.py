"""Reads the splits that a label list has in a column, or that the list was given with."""

import re
from collections.abc import Collection, Sequence

from shardsmith.discovery import split_names
from shardsmith.discovery.split_folders import MIXED_SPLITS
from shardsmith.discovery.split_names import TRAIN
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.schema.label_lists.label_list import LabelList
from shardsmith.schema.sample_problems import SampleProblem

# These may also say where a sample came from, as in a list that merges several datasets.
_VAGUE_NAMES = ("set", "subset", "dataset", "usage", "phase", "mode")
COLUMN_NAMES = ("split", "partition", *_VAGUE_NAMES, "isvalid", "istest", "istrain")  # as `names.loose` spells them


def may_give_splits(name: str, values: Collection[str]) -> bool:
    """Whether one of `COLUMN_NAMES` with these distinct values seems to say which rows are held out."""
    return any(map(split_names.read, values)) or (len(values) > 1 and name not in _VAGUE_NAMES)


def take(listed: LabelList, options: DataOptions, notes: list[Note]) -> list[str | None]:
    """Returns the split of each row. A column that gives the splits is removed from the list."""
    chosen = [listed.column_called(name) for name in (options.split_by, options.shared("label")) if name]
    for name in COLUMN_NAMES:
        column = listed.column_called(name)
        if not column or column in chosen or not may_give_splits(name, values := set(listed.columns[column]) - {""}):
            continue
        splits = {value: _split_name(value) for value in values}
        if all(splits.values()) and (
            all(map(split_names.read, values)) or (name == "split" and TRAIN in splits.values())
        ):
            found = [listed.split or splits.get(cell) for cell in listed.columns.pop(column)]
            without = {path: listed.place(row) for row, path in listed.samples.items() if not found[row]}
            listed.problems |= {path: SampleProblem("no split", (place,)) for path, place in without.items()}
            return found
        if not (listed.split or listed.spec.split or options.split_by):
            cause = (
                f"{shown(listed.path)}: the column {wording.quote(column)} seems to give splits, but it is unclear "
                f"which of its values are held out: {wording.listing(sorted(values), 4)}."
            )
            fix = f"Say so with --split-by {wording.quote(column)} --split-values test=VALUES."
            notes.append(Doubt(MIXED_SPLITS, cause, fix))
    return [listed.split] * len(listed.names)


def mixed_lists(parts: Sequence[tuple[LabelList, Sequence[str | None]]], flag: str) -> list[Note]:
    """Raises a doubt about lists such as train.csv and test.csv whose rows have no splits."""
    unbound = [listed.path for listed, splits in parts if not any(splits)]
    if not (held := split_names.read_all(unbound, has_train=any(TRAIN in splits for _, splits in parts)).held_out):
        return []
    path = shown(held[0])
    cause = f"{path} looks like the list of a held-out split, but its samples would be mixed with the training data."
    return [Doubt(MIXED_SPLITS, cause, f"Give each list its split, as in {flag} test={path}.")]


def _split_name(value: str) -> str | None:
    """Returns the split that a cell means, or None if no split can have its name."""
    name = split_names.read(value)
    if name and (name.is_plain or not name.is_held_out):
        return "val" if name.split == "validate" else name.split  # Kinetics has both for one split
    spelt = re.sub(r"\s+", "_", value.lower())
    return spelt if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", spelt) else None
