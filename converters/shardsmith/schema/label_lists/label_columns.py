"""Chooses the columns of label lists that hold the label, and reads one label or several from each row."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, OptionError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import names
from shardsmith.schema.class_file import ClassFile
from shardsmith.schema.columns.reading_rules import has_donor
from shardsmith.schema.label_lists import column_types, joining
from shardsmith.schema.label_lists.column_types import AMBIGUOUS_LIST
from shardsmith.schema.label_lists.joining import LabelList
from shardsmith.schema.label_lists.list_table import LABEL_COLUMNS, Cell
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_problems import SampleProblem

_ID = re.compile(r"0|[1-9][0-9]{0,8}")
_SEPARATOR = re.compile(r"[,;|]")
_COMMA_NUMBER = re.compile(r"[-+]?([0-9]+|[0-9]{1,3}([.'\s][0-9]{3})+)(,[0-9]+)?([eE][-+]?[0-9]+)?")
_YES, _NO = {"1", "1.0", "1,0", "true", "yes", "y", "x"}, {"0", "0.0", "0,0", "false", "no", "n"}
_MINUS_ONE = {"-1", "-1.0", "-1,0"}


@dataclass
class ListedLabels:
    """The labels that some lists give. A tuple holds several labels of one sample."""

    by_path: dict[str, Cell] = field(default_factory=dict)
    problems: dict[str, SampleProblem] = field(default_factory=dict)
    columns: list[tuple[str, ...]] = field(default_factory=list)  # of each list, those that the labels are from
    is_given: bool = False  # whether any list has a label column
    classes: tuple[str, ...] = ()  # if each class has a column, or a place in a vector


@dataclass(frozen=True)
class LabelColumnReader:
    """Reads the labels of all lists of a run."""

    options: DataOptions
    class_file: ClassFile | None
    policy: SchemaPolicy
    notes: list[Note]

    def read(self, lists: Sequence[LabelList], is_extracted: bool) -> ListedLabels:
        """If the label `is_extracted` from the paths, no column of a header is the label."""
        if is_extracted:
            return ListedLabels(columns=[() if each.table.has_header else tuple(each.columns) for each in lists])
        found = ListedLabels(columns=self._choose(lists))
        for listed, columns in zip(lists, found.columns, strict=True):
            if listed.labels is None and len(columns) > 1:
                labels, found.classes = self._from_flags(listed, columns), found.classes or columns
            elif listed.labels is not None or columns:
                labels = self._from_cells(listed, listed.labels or listed.table.cells(columns[0]), columns)
                if vectors := self._from_vectors(listed, labels):
                    labels, found.classes = vectors
            else:
                continue
            found.is_given |= listed.table.has_header or any(label is not None for label in labels)
            for row, path in listed.rows():
                if (label := labels[row]) is not None and found.by_path.setdefault(path, label) != label:
                    value = " ".join(label) if isinstance(label, tuple) else label
                    found.problems[path] = SampleProblem("second label", listed.table.place(row), value)
        return found

    def _choose(self, lists: Sequence[LabelList]) -> list[tuple[str, ...]]:
        """Returns the label columns of each list. One for test data may have none."""
        wanted = self.options.shared("label")
        if wanted not in (None, "label"):
            chosen = [_called(wanted, each) if each.labels is None else tuple(each.columns) for each in lists]
            if lists and not any(chosen) and not has_donor(self.options):
                if clean(wanted) in lists[0].used:
                    raise OptionError("label", f"{wording.quote(wanted)} names the samples. Choose another column.")
                raise joining.no_column(wanted.partition(",")[0], lists[0].table, "label")
            return chosen
        by_name = [self._by_usual_name(listed) for listed in lists]
        # The other columns of a list with a label are no label in another list.
        others = {name for listed, own in zip(lists, by_name, strict=True) if own for name in listed.columns}
        return [own or self._only_column(listed, others) for listed, own in zip(lists, by_name, strict=True)]

    def _candidates(self, listed: LabelList) -> list[str]:
        frozen = None if self.policy.rebuild else self.policy.frozen
        taken = {feature.name for feature in frozen.features if feature.role == "meta"} if frozen else set()
        return [name for name in listed.columns if name not in taken - {"source"} and not joining.is_row_number(name)]

    def _by_usual_name(self, listed: LabelList) -> tuple[str, ...]:
        if listed.labels is not None or listed.table.is_ragged:
            return tuple(listed.columns)
        spelt, frozen = {name: names.loose(name) for name in self._candidates(listed)}, self.policy.frozen
        if "x" in spelt.values():  # then y is a coordinate
            spelt = {name: loose for name, loose in spelt.items() if loose != "y"}
        ranked = [[name for name in spelt if spelt[name] in usual] for usual in LABEL_COLUMNS]
        best = next(filter(None, ranked), [])
        if frozen and frozen.has_old_rules and not self.policy.rebuild:
            # A dataset from before format 3 took the first of them, and keeps its classes.
            first = [name for name in spelt if spelt[name] != "y" and any(name in own for own in ranked)][:1]
            if first and first != best:
                self.notes.append(
                    f"{shown(listed.table.path)}: the label is the column {wording.quote(first[0])}, as in the earlier "
                    "versions of the dataset. To take another, use --label COL --rebuild."
                )
            return tuple(first)
        if len(best) > 1:
            raise _unclear(listed, best)
        return tuple(best)

    def _only_column(self, listed: LabelList, others: set[str]) -> tuple[str, ...]:
        split_by = clean(self.options.split_by or "")
        left = [name for name in self._candidates(listed) if name not in others and name != split_by]
        if len(left) > 1:
            raise _unclear(listed, left)
        return tuple(left)

    def _from_cells(self, listed: LabelList, cells: list[Cell], columns: tuple[str, ...]) -> list[Cell]:
        """Finds the cells that hold several labels, and writes numbers with a decimal point."""
        old = None if self.policy.rebuild or not self.policy.frozen else self.policy.frozen.label
        distinct = dict.fromkeys(cells)
        if old and old.has_classes:  # a cell that was one class remains one
            labels = {cell: cell if isinstance(cell, str) else _label(cell, self.class_file) for cell in distinct}
        elif not (self.class_file or (old and old.is_list)) and self._has_decimal_commas(listed, cells, columns):
            labels = {cell: _with_point(cell) for cell in distinct}
        else:
            labels = {cell: _label(cell, self.class_file) for cell in distinct}
        return [labels[cell] for cell in cells]

    def _has_decimal_commas(self, listed: LabelList, cells: list[Cell], columns: tuple[str, ...]) -> bool:
        """Tells the number 0,5 from the labels 0 and 5."""
        table, texts = listed.table, [cell for cell in cells if isinstance(cell, str)]
        whole, frozen = "".join(texts), self.policy.frozen
        if not table.delimiter or not ("," in whole or ("." in whole and table.delimiter == ";")):
            return False
        numbers = [text for text in texts if _COMMA_NUMBER.fullmatch(text)]
        if 2 * len(numbers) <= len(texts) or any(re.fullmatch(r"[0-9]+(,[0-9]+){2,}", text) for text in texts):
            return False
        pairs = [text.split(",") for text in numbers if "," in text]
        if any(first == second or not (_ID.fullmatch(first) and _ID.fullmatch(second)) for first, second in pairs):
            return True
        spelling, tallies = column_types.survey(table, [name for name in listed.columns if not table.is_ragged])
        if not pairs:
            if columns and columns[0] in tallies and not (frozen and frozen.has_old_rules):
                self.notes.extend(column_types.unclear_marks(table, spelling, tallies[columns[0]]))
            return spelling.decimal == ","
        if any(tallies[name].counts["own_mark"] for name in tallies if name not in columns):
            return spelling.decimal == ","
        if table.delimiter != ";":
            return False
        could_be_thousands = all(len(second) == 3 for _, second in pairs)
        is_known = frozen and frozen.label and frozen.label.dtype.kind == "f"
        if not is_known and (could_be_thousands or 10 * len(pairs) < 9 * len(numbers)):
            example = wording.quote(",".join(pairs[0]))
            cause = f"{shown(table.path)}: {example} is read with a decimal comma, but could be two labels."
            self.notes.append(
                Doubt(AMBIGUOUS_LIST, cause, "Put spaces between several labels, and a point in a number.")
            )
        return True

    def _from_flags(self, listed: LabelList, columns: tuple[str, ...]) -> list[Cell]:
        """Returns for each row the columns that are set. A row of empty cells has no label, unless that means no."""
        table = listed.table
        values = {cell.lower() for name in columns for cell in set(table.texts(name))}
        has_zeros = bool(values & _NO)
        allowed = {"", *_YES, *(_NO if has_zeros else _MINUS_ONE)}  # CelebA writes no as -1
        found: list[list[str]] = [[] for _ in range(len(table))]
        blanks = [0] * len(table)
        for name in columns:
            for row, cell in enumerate(map(str.lower, table.texts(name))):
                if cell in _YES:
                    found[row].append(name)
                elif not cell:
                    blanks[row] += 1
                elif cell not in allowed:
                    raise DataError(
                        f"{table.place(row)}: column {wording.quote(name)} expects 0 or 1, because --label names "
                        f"several columns, got {wording.quote(cell)}. Fix the row, or choose other columns."
                    )
        if values <= {"", *_YES}:
            return [tuple(own) if len(values) > 1 or "" not in values else None for own in found]
        for row in [row for row, count in enumerate(blanks) if 0 < count < len(columns)][:1]:
            cause = f"{table.place(row)}: an empty cell among the label columns would be read as 0."
            self.notes.append(Doubt(AMBIGUOUS_LIST, cause, "Fill in such cells, or leave those samples out."))
        return [None if count == len(columns) else tuple(own) for own, count in zip(found, blanks, strict=True)]

    def _from_vectors(self, listed: LabelList, labels: list[Cell]) -> tuple[list[Cell], tuple[str, ...]] | None:
        """Reads `0 0 1` as a vector that marks class 2. Returns None unless all labels are such vectors."""
        distinct, frozen = set(labels) - {None}, self.policy.frozen
        if not all(isinstance(label, tuple) and {*label} <= {"0", "1", "0.0", "1.0", "0.", "1."} for label in distinct):
            return None
        if len(lengths := {len(label or ()) for label in distinct}) != 1 or (length := lengths.pop()) < 2:
            return None
        if frozen and frozen.label and frozen.label.is_list and not (frozen.classes or self.policy.rebuild):
            return None  # the dataset has stored them as they are written
        classes = tuple(map(self.class_file.name_of if self.class_file else str, range(length)))
        self.notes.append(
            f"{shown(listed.table.path)}: the labels are read as multi-hot vectors over {length} classes."
        )
        marked = {
            each: tuple(name for name, flag in zip(classes, each, strict=True) if flag[0] == "1")
            for each in distinct
            if each
        }
        return [marked.get(label) for label in labels], classes  # type: ignore[arg-type]


def _called(wanted: str, listed: LabelList) -> tuple[str, ...]:
    """Returns the columns that `--label` names or matches. A list must have all of them, or none."""
    columns = listed.columns

    def matching(pattern: str) -> list[str]:
        exact = [name for name in columns if name == clean(pattern)]
        alike = [name for name in columns if names.loose(name) == names.loose(clean(pattern))]
        return exact or alike[:1] or [name for name in columns if fnmatch.fnmatchcase(name, clean(pattern))]

    if whole := matching(wanted):
        return tuple(whole)
    found = {pattern: matching(pattern) for pattern in wanted.split(",")}
    if any(found.values()):
        for pattern in (pattern for pattern, own in found.items() if not own):
            raise joining.no_column(pattern, listed.table, "label")
    return tuple(dict.fromkeys(name for own in found.values() for name in own))


def _unclear(listed: LabelList, candidates: list[str]) -> DataError:
    table = listed.table
    return DataError(
        f"{shown(table.path)} has {len(table.columns)} columns, and it is unclear which is the label. Choose from "
        f"{wording.listing(candidates, 30)} with --label COL, or give --label A,B,C for columns of 0 and 1."
    )


def _with_point(cell: Cell) -> Cell:
    is_number = isinstance(cell, str) and _COMMA_NUMBER.fullmatch(cell)
    return re.sub(r"[.'\s]", "", str(cell)).replace(",", ".") if is_number else cell


def _items(cell: str) -> tuple[str, ...]:
    """Returns the items of a cell such as `0,3`, `0 3`, `run|jump` or `[0, 3]`."""
    items = _SEPARATOR.split(cell) if re.search(r"[^\W\d]", cell) else re.split(r"[ \t\n,;|]", cell)
    return tuple(filter(None, (item.strip("[]\"' ") for item in items)))


def _label(cell: Cell, classes: ClassFile | None) -> Cell:
    """Returns one label, or a tuple if the cell holds several numbers or known classes."""
    if not isinstance(cell, str):
        return (
            " ".join(cell) if cell and len(cell) > 1 and classes and classes.find(" ".join(cell)) is not None else cell
        )
    if not re.search(r"[\s,;|[]", cell) or (classes and classes.find(cell) is not None):
        return cell
    items, is_bracketed = _items(cell), (cell[0], cell[-1]) == ("[", "]")
    if classes and len(items) == 1 and classes.find(items[0]) is None:  # names with spaces between, as in `cat dog`
        items = tuple(items[0].split())
    are_known = all(_ID.fullmatch(item) or (classes and classes.find(item) is not None) for item in items)
    are_flags = len(items) > 1 and {*items} <= {"0.0", "1.0", "0.", "1."}
    return items if (len(items) > 1 or is_bracketed) and (are_known or are_flags) else cell


def joined_classes(classes: tuple[str, ...]) -> list[Note]:
    """Finds a class such as `run,jump` or `run jump` that is made of other classes, or of a few shared words."""
    known = set(classes)
    has_few_words = 2 * len({word for name in classes for word in name.split()}) < len(classes)
    has_few_words = has_few_words and len({len(name.split()) for name in classes}) > 1  # unlike `ace of spades`
    for name in classes:
        items, words = _items(name), name.split()
        is_of_words = len(words) > 1 and (has_few_words or known.issuperset(words))
        if is_of_words or (len(items) > 1 and (known.intersection(items) or name[0] + name[-1] == "[]")):
            cause = f"{wording.quote(name)} is read as one class, but seems to hold several labels."
            return [Doubt(AMBIGUOUS_LIST, cause, "List the single classes in a file, and give it with --classes.")]
    return []
