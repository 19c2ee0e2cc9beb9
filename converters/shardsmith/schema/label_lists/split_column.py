"""Gives samples the splits that a label list has in a column, or that the list was given with."""

import os
import re
from collections.abc import Collection, Sequence

from shardsmith.discovery import split_names
from shardsmith.discovery.split_folders import MIXED_SPLITS, EarlierSplits, common_folder
from shardsmith.discovery.split_names import TRAIN
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import names
from shardsmith.schema.label_lists.joining import LabelList
from shardsmith.schema.sample_problems import SampleProblem

# These may also say where a sample came from, as in a list that merges several datasets.
_VAGUE_NAMES = ("set", "subset", "dataset", "usage", "partition", "phase", "mode")
COLUMN_NAMES = ("split", *_VAGUE_NAMES, "isvalid", "istest", "istrain")  # as `names.loose` spells them


def may_give_splits(column: str, values: Collection[str]) -> bool:
    """Whether a column with these distinct values seems to say which rows are held out."""
    name = names.loose(column)
    is_vague = name in _VAGUE_NAMES and name != "partition"
    return name in COLUMN_NAMES and (any(map(split_names.read, values)) or (len(values) > 1 and not is_vague))


def of_rows(listed: LabelList, options: DataOptions, notes: list[Note]) -> list[str | None]:
    """Returns the split of each row. A column that gives the splits is then no label and no meta feature."""
    table, chosen = listed.table, {names.loose(each or "") for each in (options.split_by, options.shared("label"))}
    columns = [name for name in listed.columns if names.loose(name) in {*COLUMN_NAMES} - chosen]
    for column in sorted(columns, key=lambda name: COLUMN_NAMES.index(names.loose(name))):
        cells = table.texts(column)
        if not may_give_splits(column, values := set(cells) - {""}):
            continue
        splits = {value: _split_name(value) for value in values}
        is_clear = all(map(split_names.read, values)) or (names.loose(column) == "split" and TRAIN in splits.values())
        if is_clear and all(splits.values()):
            listed.used.add(column)
            if listed.split:
                break
            for row, path in listed.rows():
                if not cells[row]:
                    listed.problems[path] = SampleProblem("no split", table.place(row))
            return [splits.get(cell) for cell in cells]
        if not listed.split and not options.split_by:
            cause = (
                f"{shown(table.path)}: the column {wording.quote(column)} seems to give splits, but it is unclear "
                f"which of its values are held out: {wording.listing(sorted(values), 4)}."
            )
            fix = f"Say so with --split-by {wording.quote(column)} --split-values test=VALUES."
            notes.append(Doubt(MIXED_SPLITS, cause, fix))
    return [listed.split] * len(table)


def held_out(
    lists: Sequence[LabelList],
    trained: Collection[str],
    options: DataOptions,
    earlier: EarlierSplits | None,
    notes: list[Note],
) -> dict[str, str]:
    """Returns the split of each sample that the lists hold out. `trained` has those that are not held out already.

    The samples that they put in train stay without a split, so that `--split` can divide them.
    """
    found: dict[str, tuple[str, LabelList, int]] = {}
    unbound = []
    for listed in lists:
        own_notes: list[Note] = []
        splits = of_rows(listed, options, own_notes)
        if not any(path in trained for _, path in listed.rows()):
            continue
        notes += own_notes
        if not any(splits):
            unbound.append(listed.table.path)
            continue
        for row, path in listed.rows():
            if (split := splits[row]) and path in trained:
                first, other, other_row = found.setdefault(path, (split, listed, row))
                if first != split:
                    places = f"{other.table.place(other_row)} and {listed.table.place(row)}"
                    listed.problems[path] = SampleProblem("two splits", places)
    held = {path: split for path, (split, _, _) in found.items() if split != TRAIN}
    notes += mixed_lists(unbound, "--labels", has_train=len(held) < len(found))
    if held and earlier:
        published = earlier.splits_of(list(held), common_folder(map(os.path.dirname, trained)))
        if published and all(set(splits) <= {None, TRAIN} for splits in published.values()):
            notes += _kept_in_train(
                *found[next(iter(published))], is_mixed=len(set(held.values())) + (len(held) < len(found)) > 1
            )
            return {}
    return held


def mixed_lists(paths: Sequence[str], flag: str, *, has_train: bool) -> list[Note]:
    """Raises a doubt about lists such as train.csv and test.csv whose samples get no split."""
    if not (held := split_names.read_all(paths, has_train=has_train).held_out):
        return []
    path = shown(held[0])
    cause = f"{path} looks like the list of a held-out split, but its samples would be mixed with the training data."
    return [Doubt(MIXED_SPLITS, cause, f"Give each list its split, as in {flag} test={path}.")]


def _kept_in_train(split: str, listed: LabelList, row: int, *, is_mixed: bool) -> list[Note]:
    """A dataset that has not taken its splits from the list keeps those that it has."""
    if not is_mixed:
        return []
    cause = f"{listed.table.place(row)} puts a sample in {split}, but the dataset has not held it out."
    return [Doubt(MIXED_SPLITS, cause, "Convert into a new folder to take the splits from the list.")]


def _split_name(value: str) -> str | None:
    """Returns the split that a cell means, or None if no split can have its name."""
    name = split_names.read(value)
    if name and (name.is_plain or not name.is_held_out):
        return "val" if name.split == "validate" else name.split  # Kinetics has both for one split
    spelt = re.sub(r"\s+", "_", value.lower())
    return spelt if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", spelt) else None
