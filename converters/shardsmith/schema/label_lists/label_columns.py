"""Chooses the columns of label lists that hold the label, and reads one label or several from each row."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import names
from shardsmith.schema.class_file import ClassFile
from shardsmith.schema.columns.reading_rules import has_donor
from shardsmith.schema.label_lists import list_values
from shardsmith.schema.label_lists.label_list import LABEL_COLUMNS, Label, LabelList, is_row_number
from shardsmith.schema.label_lists.list_values import AMBIGUOUS_LIST
from shardsmith.store.schema import Schema

_ID = re.compile(r"0|[1-9][0-9]{0,8}|[01]\.0?")
_DECIMAL = re.compile(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
_YES, _NO = {"1", "1.0", "1,0", "1.", "true", "yes", "y", "x"}, {"0", "0.0", "0,0", "0.", "false", "no", "n"}


@dataclass
class LabelColumnReader:
    """Reads the labels of all lists of a run."""

    options: DataOptions
    class_file: ClassFile | None
    published: Schema | None  # unless this run decides everything anew
    notes: list[Note]
    classes: tuple[str, ...] = ()  # found, if each class has a column or a place in a vector

    def choose(self, lists: Sequence[LabelList]) -> list[list[str]]:
        """Returns the label columns of each list. One for test data may have none."""
        wanted = self.options.shared("label")
        if wanted not in (None, "label"):
            chosen = [_called(wanted, each) if each.labels is None else list(each.columns) for each in lists]
            if lists and not any(chosen) and not has_donor(self.options):
                raise lists[0].no_column("label", wanted)
            return chosen
        chosen = [self._by_usual_name(each) if each.labels is None else list(each.columns) for each in lists]
        # What is no label in one list is none in another.
        others = {name for listed, own in zip(lists, chosen, strict=True) if own for name in listed.columns}
        others |= {clean(self.options.split_by or ""), *self._meta_features()}
        left = ([name for name in each.columns if name not in others and not is_row_number(name)] for each in lists)
        return [own or _only(listed, rest) for listed, own, rest in zip(lists, chosen, left, strict=True)]

    def read(self, listed: LabelList, columns: Sequence[str]) -> Sequence[Label]:
        """Returns the label of each row. A tuple holds several."""
        if listed.labels is not None:
            return self._without_vectors(listed.labels)
        if len(columns) > 1:
            self.classes = self.classes or tuple(columns)
            return self._from_flags(listed, columns)
        cells, old = listed.columns[columns[0]], self.published and self.published.label
        if old and old.has_classes:  # a cell that was one class remains one
            return cells
        if not (self.class_file or (old and old.is_list)) and self._may_be_numbers(
            listed, columns[0], is_known=bool(old)
        ):
            notes = [] if self.published and self.published.has_old_rules else self.notes
            cells = list_values.standardized(listed, listed.columns, notes)[columns[0]]
        labels = {cell: label_in(cell, self.class_file) for cell in set(cells)}
        return self._without_vectors([labels[cell] for cell in cells])

    def _meta_features(self) -> set[str]:
        features = self.published.features if self.published else ()
        return {feature.name for feature in features if feature.role == "meta"} - {"source"}

    def _by_usual_name(self, listed: LabelList) -> list[str]:
        spelt = {name: names.loose(name) for name in listed.columns if name not in self._meta_features()}
        is_old = bool(self.published and self.published.has_old_rules)
        ignored = {"y"} if is_old or "x" in spelt.values() else set()  # beside x, it is a coordinate
        ranked = [[name for name in spelt if spelt[name] in usual - ignored] for usual in LABEL_COLUMNS]
        if is_old and len(usual := [name for name in spelt if any(name in each for each in ranked)]) > 1:
            # Such a dataset has taken the first of them, and keeps its classes.
            self.notes.append(f"The label is {wording.quote(usual[0])}. For another, use --label COL --rebuild.")
            return usual[:1]
        return _only(listed, next(filter(None, ranked), []))

    def _may_be_numbers(self, listed: LabelList, column: str, *, is_known: bool) -> bool:
        """Tells the number 0,5 from the labels 0 and 5. Only with semicolons between cells is a number more likely."""
        cells = [cell for cell in listed.columns[column] if cell]
        with_commas = [cell.split(",") for cell in cells if "," in cell]
        if not with_commas or any(len(items) > 2 for items in with_commas):
            return not with_commas and listed.delimiter == ";"
        if not all(_ID.fullmatch(item) for items in with_commas for item in items):  # such as 0,05 or -1,5
            return not any(cell.startswith("[") or ", " in cell for cell in cells)
        others = (cell for name, own in listed.columns.items() if name != column for cell in own[:1000])
        is_known = is_known or any(re.fullmatch(r"-?[0-9.]+,[0-9]+", cell) for cell in others)
        if listed.delimiter == ";" and not is_known and 10 * len(with_commas) < 9 * len(cells):
            example = wording.quote(",".join(with_commas[0]))
            cause = f"{shown(listed.path)}: {example} is read with a decimal comma, but could be two labels."
            fix = "Put spaces between several labels, and a point in a number."
            self.notes.append(Doubt(AMBIGUOUS_LIST, cause, fix))
        return listed.delimiter == ";"

    def _from_flags(self, listed: LabelList, columns: Sequence[str]) -> list[Label]:
        """Returns for each row the columns that are set. A row of empty cells has no label, unless empty means no."""
        values = {cell.lower() for name in columns for cell in set(listed.columns[name])}
        allowed = {"", *_YES, *(_NO if values & _NO else ("-1", "-1.0"))}  # CelebA writes no as -1
        is_empty_no = values != {""} and values <= {"", *_YES}
        labels, gaps = list[Label](), []
        for row, given in enumerate(zip(*map(listed.columns.__getitem__, columns), strict=True)):
            cells = [cell.lower() for cell in given]
            if not allowed.issuperset(cells):
                name, cell = next(pair for pair in zip(columns, cells, strict=True) if pair[1] not in allowed)
                raise DataError(
                    f"{listed.place(row)}: column {wording.quote(name)} expects 0 or 1, because --label names several "
                    f"columns, got {wording.quote(cell)}. Fix the row, or choose other columns."
                )
            if "" in cells and any(cells) and not is_empty_no:
                gaps.append(row)
            marked = tuple(name for name, cell in zip(columns, cells, strict=True) if cell in _YES)
            labels.append(marked if any(cells) or is_empty_no else None)
        if gaps:
            cause = f"{listed.place(gaps[0])}: an empty cell among the label columns would be read as 0."
            self.notes.append(Doubt(AMBIGUOUS_LIST, cause, "Fill in such cells, or leave those samples out."))
        return labels

    def _without_vectors(self, labels: list[Label]) -> list[Label]:
        """Reads `0 0 1` as a vector that marks class 2, if all labels are such vectors."""
        distinct, published = {label for label in labels if label is not None}, self.published
        lengths = {len(label) if isinstance(label, tuple) and {*label} <= _YES | _NO else 0 for label in distinct}
        is_stored_as_written = published and published.label and not published.classes
        if len(lengths) != 1 or min(lengths) < 2 or is_stored_as_written:
            return labels
        self.classes = tuple(map(self.class_file.name_of if self.class_file else str, range(min(lengths))))
        self.notes.append(f"The labels are read as multi-hot vectors over {len(self.classes):,} classes.")
        marked = {each: tuple(self.classes[i] for i, flag in enumerate(each) if flag in _YES) for each in distinct}
        return [label and marked[label] for label in labels]


def _called(wanted: str, listed: LabelList) -> list[str]:
    """Returns the columns that `--label` names or matches. A list must have all of them, or none."""
    found = {
        pattern: [name] if (name := listed.column_called(pattern)) else fnmatch.filter(listed.columns, clean(pattern))
        for pattern in ([wanted] if listed.column_called(wanted) else wanted.split(","))
    }
    if any(found.values()) and (lacking := [pattern for pattern in found if not found[pattern]]):
        raise listed.no_column("label", lacking[0])
    return list(dict.fromkeys(name for own in found.values() for name in own))


def _only(listed: LabelList, candidates: list[str]) -> list[str]:
    if len(candidates) > 1:
        raise DataError(
            f"{shown(listed.path)}: it is unclear which column is the label. Choose from "
            f"{wording.listing(candidates, 30)} with --label COL, or give --label A,B,C for columns of 0 and 1."
        )
    return candidates


def _items(cell: str) -> tuple[str, ...]:
    """Returns the items of a cell such as `0,3`, `0 3`, `run|jump` or `[0, 3]`."""
    cell = cell[1:-1] if cell[:1] + cell[-1:] == "()" else cell
    items = re.split(r"[\t,;|]" if re.search(r"[^\W\d]", cell) else r"[ \t\n,;|]", cell)
    return tuple(filter(None, (item.strip("[]\"' ") for item in items)))


def label_in(cell: str, classes: ClassFile | None) -> Label:
    """Returns one label, or a tuple if the cell holds several numbers or known classes."""
    if not re.search(r"[\s,;|[]|^\(\)", cell) or (classes and classes.find(cell) is not None):
        return cell or None
    items, is_bracketed = _items(cell), cell[0] + cell[-1] in ("[]", "()")
    if classes and len(items) == 1 and classes.find(items[0]) is None:  # names with spaces between, as in `cat dog`
        items = tuple(items[0].split())
    are_known = all(_ID.fullmatch(item) or (classes and classes.find(item) is not None) for item in items)
    return items if (len(items) > 1 or is_bracketed) and are_known else cell


def joined_classes(classes: tuple[str, ...]) -> list[Note]:
    """Finds a class such as `run,jump` or `run jump` that is made of other classes, or of a few shared words."""
    known = set(classes)
    has_few_words = 2 * len({word for name in classes for word in name.split()}) < len(classes)
    has_few_words = has_few_words and len({len(name.split()) for name in classes}) > 1  # unlike `ace of spades`
    for name in classes:
        items, words = _items(name), name.split()
        if len(items) > 1 and all(map(_DECIMAL.fullmatch, items)) and "." in name:
            cause = f"{wording.quote(name)} is read as one class, but seems to be several measurements."
            return [Doubt(AMBIGUOUS_LIST, cause, "A label is one number. Give each a column, and choose with --label.")]
        is_of_words = len(words) > 1 and (has_few_words or known.issuperset(words))
        if is_of_words or (len(items) > 1 and (known.intersection(items) or name[0] + name[-1] == "[]")):
            cause = f"{wording.quote(name)} is read as one class, but seems to hold several labels."
            return [Doubt(AMBIGUOUS_LIST, cause, "List the single classes in a file, and give it with --classes.")]
    return []
