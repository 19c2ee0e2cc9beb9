"""Finds the column of a label list that names the samples, and joins the rows to the samples by it."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, OptionError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import ListedSource
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names
from shardsmith.schema.label_lists import list_table
from shardsmith.schema.label_lists.list_table import LABEL_COLUMNS, NAME_COLUMNS, Cell, ListTable
from shardsmith.schema.sample_names import SampleNames
from shardsmith.schema.sample_problems import SampleProblem

_KINETICS_COLUMNS = ("youtubeid", "timestart", "timeend")  # as `names.loose` spells them
_FILE_COLUMN = re.compile(r"(file|image|img|photo|video|clip)(name|path|id)?$")
_HEAD_ROWS = 1000


@dataclass
class LabelList:
    """A label list whose rows have been joined to samples."""

    table: ListTable
    spec: ListedSource
    split: str | None  # that was given with the list
    names: list[str]  # of each row
    paths: list[str | None]  # of the sample that each row means
    used: set[str]  # the columns that give the names or the splits
    labels: list[Cell] | None = None  # of each row, if the kind of input knows the format of the list
    problems: dict[str, SampleProblem] = field(default_factory=dict)  # by path

    @property
    def columns(self) -> list[str]:
        """The columns that can be labels or meta features."""
        return [name for name in self.table.columns if name not in self.used]

    def rows(self) -> Iterator[tuple[int, str]]:
        """Yields the rows that name a sample, each with its path."""
        return ((row, path) for row, path in enumerate(self.paths) if path)

    def unused_names(self) -> list[str]:
        return [name for name, path in zip(self.names, self.paths, strict=True) if not path]


def files(spec: ListedSource, entries: Sequence[str]) -> list[Input]:
    """Returns the lists that some entries of an option name."""
    from shardsmith.tables import table_files  # with a reader for each format, which samples without a list do not need

    finder = InputFinder([])
    return [each for match in finder.matches(spec, entries) for each in finder.files_of(match, table_files.is_table)]


def label_files(spec: ListedSource) -> list[Input]:
    """Returns the lists of `--labels`. They do not take the source's split, because they may divide train."""
    return files(spec.model_copy(update={"split": None}), spec.labels) if spec.labels else []


def join_all(spec: ListedSource, samples: SampleNames, options: DataOptions, notes: list[Note]) -> list[LabelList]:
    """Joins the lists of `--labels` to the samples of one source."""
    found = [join(input, spec, samples, options, notes) for input in label_files(spec)]
    if not any(any(each.paths) for each in found):
        if not len(found[0].table):
            raise DataError(f"{shown(found[0].table.path)} has no rows. Check the file.")
        table, example = found[0].table, next(filter(None, found[0].names), "")
        raise DataError(
            f"{shown(table.path)}: no row names a sample. It has names such as {wording.quote(example, 200)}, and the "
            f"samples have names such as {wording.quote(samples.sources[0], 200)}. Check the path, or choose the "
            f"column with --name-column: {wording.listing(table.columns, 12)}."
        )
    for listed in found:
        if unused := listed.unused_names():
            notes.append(f"{shown(listed.table.path)}: no sample is called {wording.listing(unused, 3)}.")
    return found


def join(input: Input, spec: ListedSource, samples: SampleNames, options: DataOptions, notes: list[Note]) -> LabelList:
    given = [*(options.shared("label") or "").split(","), spec.name_column or "", options.split_by or ""]
    reading = TableSource(paths=(input.path,), encoding=spec.encoding, exclude=spec.excluded_columns)
    table = list_table.read(input, reading, samples, [name for name in given if name], notes)
    by_spelling = {names.loose(name): name for name in table.columns}
    if spec.name_column:
        used = [_column_called(spec.name_column, table)]
        listed = table.texts(used[0])
    elif by_spelling.keys() >= {*_KINETICS_COLUMNS}:
        used = [by_spelling[name] for name in _KINETICS_COLUMNS]
        listed = _kinetics_names(table, used, samples)
    else:
        used = _name_columns(table, samples, {*map(names.loose, given[:-2])})
        listed = table.texts(used[0])

    def folders(row: int) -> list[str]:
        """A name that fits several samples may lie beside the list, or in the folder of its split or its class."""
        others = [by_spelling[name] for name in ("split", "label", "class") if name in by_spelling]
        cells = [input.split, *(table.cells(name)[row] for name in others)]
        of_hmdb51 = os.path.basename(input.path).rpartition("_test_split")[0]
        return [os.path.dirname(input.path), *(cell for cell in (*cells, of_hmdb51) if cell and isinstance(cell, str))]

    return LabelList(table, spec, input.split, listed, samples.join(listed, table.place, folders), {*used})


def _column_called(name: str, table: ListTable) -> str:
    """Returns the column that `--name-column` means, which may be spelt in another case or with other spacing."""
    alike = [each for each in table.columns if names.loose(each) == names.loose(clean(name))]
    if clean(name) in alike or len(alike) == 1:
        return clean(name) if clean(name) in alike else alike[0]
    raise no_column(name, table, "name_column")


def no_column(name: str, table: ListTable, option: str) -> OptionError:
    return OptionError(
        option, f"{shown(table.path)} has no column {wording.quote(name)}. {wording.choices(name, table.columns)}"
    )


def is_row_number(column: str) -> bool:
    return bool(names.ROW_NUMBERS.fullmatch(column)) or column in ("index", "level_0")


def _name_columns(table: ListTable, samples: SampleNames, labels: set[str]) -> list[str]:
    """Returns the column that names the samples, and then any that name the same sample in every row."""
    labels = labels.union(*LABEL_COLUMNS)
    columns = [name for name in table.columns if names.loose(name) not in labels] or list(table.columns)
    if not columns:
        raise DataError(f"{shown(table.path)} is empty. Check the path.")
    if len(columns) == 1 or table.is_ragged:
        return columns[:1]
    if not table.has_header and len(columns) == 2 and (samples.find(table.texts("c0")[:_HEAD_ROWS]).samples >= 0).any():
        return columns[:1]
    in_head = {name: samples.find(table.texts(name)[:_HEAD_ROWS]).samples >= 0 for name in columns}
    if any(2 * fits.sum() > len(fits) and not table.texts(name)[0].isdigit() for name, fits in in_head.items()):
        columns = [name for name in columns if in_head[name].any()]  # which spares looking up all other cells
    found = {name: samples.find(table.texts(name)).samples for name in columns}
    counts = {name: np.count_nonzero(np.bincount(each + 1)[1:]) for name, each in found.items()}
    if not (most := max(counts.values())):
        return [next((name for name in columns if NAME_COLUMNS.fullmatch(names.loose(name))), columns[0])]
    candidates = [name for name in columns if 2 * counts[name] > most]
    # Where the samples are numbered, any column of small numbers seems to name them.
    signs_against: list[Callable[[str], object]] = [
        lambda name: table.texts(name)[int(found[name].argmax())].replace(".", "").isdigit(),
        is_row_number,
        lambda name: counts[name] < np.count_nonzero(found[name] >= 0),  # it names a sample twice
        lambda name: not _FILE_COLUMN.match(names.loose(name)),
    ]
    for is_unlikely in signs_against:
        candidates = [name for name in candidates if not is_unlikely(name)] or candidates
    if any((found[name] != found[candidates[0]]).any() for name in candidates):
        raise DataError(
            f"{shown(table.path)}: more than one column could name the samples: {wording.listing(candidates)}. "
            "Choose one with --name-column."
        )
    # Numbers that agree with the names by chance, as labels can in a short list, remain a column.
    same = [name for name in found if (found[name] == found[candidates[0]]).all() and name not in candidates]
    return candidates[:1] + [name for name in (*candidates[1:], *same) if NAME_COLUMNS.fullmatch(names.loose(name))]


def _kinetics_names(table: ListTable, columns: list[str], samples: SampleNames) -> list[str]:
    """Download tools call a clip ID_START_END, with six digits for each time, or only ID."""
    ids, clips = table.texts(columns[0]), [""] * len(table)
    for row, (start, end) in enumerate(zip(*map(table.texts, columns[1:]), strict=True)):
        with contextlib.suppress(ValueError, OverflowError):
            clips[row] = f"{ids[row]}_{int(float(start)):06d}_{int(float(end)):06d}"
    is_by_id = (samples.find(clips).samples < 0) & (samples.find(ids).samples >= 0)
    listed = [ids[row] if by_id else clips[row] for row, by_id in enumerate(is_by_id.tolist())]
    if "" in listed:
        times = [table.texts(name)[listed.index("")] for name in columns[1:]]
        raise DataError(
            f"{table.place(listed.index(''))}: the times must be in seconds, got {wording.listing(times)}. Fix the row."
        )
    return listed
