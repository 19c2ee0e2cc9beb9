"""Reads a label list with the table reader, and finds the sample that each row names.

A list may lack a header, and a line may have any number of labels after a name that holds spaces. The table reader
cannot tell that from the text alone, so the names of the samples decide.
"""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, OptionError
from shardsmith.options.notes import Note, doubts_in
from shardsmith.options.paths import shown
from shardsmith.options.sample_source import ListedSource
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names
from shardsmith.parsing.rejects import Reject
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.schema.columns import held_tables
from shardsmith.schema.sample_names import SampleNames
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.tables.partitions import PartitionFinder

Label = str | tuple[str, ...] | None

# The usual names of columns, as `names.loose` spells them. Those of the label are ranked, the clearest first.
LABEL_COLUMNS = ({"label", "labels"}, {"class"}, {"target", "category", "family", "y", "classname", "action"})
_FILE_COLUMN = re.compile(r"(file|image|img|photo|video|clip)(name|path|id)?")
_OTHER_COLUMNS = {"id", "name", "path", "fname"}.union(*LABEL_COLUMNS) - {"y"}
_KINETICS_COLUMNS = ("youtubeid", "timestart", "timeend")

_GAP = re.compile(r"[\s,;|]+")
_NUMBER = re.compile(r"[-+]?[0-9][-+0-9.,eE ]*")
_FILE_NAME = re.compile(r".*\.[A-Za-z][A-Za-z0-9]{1,4}( .*)?")
_NO_ROW = re.compile(r'[,;"\x1a]*$|#(\s|[^.]*$)')  # empty cells or a comment
# In a line that names no sample, the name ends before the numbers, or else before a delimiter.
_UNKNOWN_NAME = re.compile(r'.+?(?=([\s,;|]+["\[]*[0-9]+["\]]*)+,?$)|[^\t,;]*')
_MAX_NAME_WORDS = 64
_HEAD_ROWS = 1000


@dataclass
class LabelList:
    """The rows of a list, as text, with the samples that they name."""

    path: str
    spec: ListedSource
    split: str | None  # that was given with the list
    delimiter: str = ""  # empty unless it is text
    has_header: bool = True
    lines: list[int] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)  # without those that give the names and the splits
    names: list[str] = field(default_factory=list)
    samples: dict[int, str] = field(default_factory=dict)  # by row, the path of its sample, if it has one
    labels: list[Label] | None = None  # of each row, if the kind of input knows the format of the list
    problems: dict[str, SampleProblem] = field(default_factory=dict)  # by path

    def place(self, row: int) -> str:
        return f"{shown(self.path)}:{self.lines[row]}"

    def column_called(self, name: str) -> str | None:
        """Returns the column that a user means, who may spell it in another case or with other spacing."""
        alike = (each for each in self.columns if names.loose(each) == names.loose(clean(name)))
        return clean(name) if clean(name) in self.columns else next(alike, None)

    def no_column(self, option: str, name: str) -> OptionError:
        choices = wording.choices(name, self.columns)
        return OptionError(option, f"{shown(self.path)} has no column {wording.quote(name)} to use. {choices}")


def files(spec: ListedSource, entries: Sequence[str]) -> list[Input]:
    """Returns the lists that some entries of an option name."""
    finder = InputFinder([])
    return [each for match in finder.matches(spec, entries) for each in finder.files_of(match, lambda _: True)]


def is_row_number(column: str) -> bool:
    return bool(names.ROW_NUMBERS.fullmatch(column)) or column in ("index", "level_0")


def read(input: Input, spec: ListedSource, samples: SampleNames, notes: list[Note]) -> LabelList:
    found = _as_table(input, spec, samples, notes)
    for name, value in PartitionFinder(spec.labels).partition(input.path, "none"):
        found.columns.setdefault(name, [value or ""] * len(found.lines))
    if len(found.lines) == 1 and not found.delimiter and all(map(samples.find, itertools.islice(found.columns, 2))):
        raise DataError(
            f"{shown(found.path)} has the names of the samples as its keys. Write a row for each sample, "
            'for example with pandas.read_json(PATH, typ="series").rename("label").to_csv(NEW_PATH).'
        )
    excluded = names.patterns(spec.excluded_columns, found.columns)
    found.columns = {
        name: cells
        for name, cells in found.columns.items()
        if not names.is_excluded(name, excluded)
        if any(cells) or (found.has_header and not names.UNNAMED.fullmatch(name))  # as after a delimiter at the end
    }
    if not found.lines or not found.columns:
        raise DataError(f"{shown(found.path)} has no rows. Check the file.")
    kinetics = [name for name in map(found.column_called, _KINETICS_COLUMNS) if name]
    if spec.name_column and not found.column_called(spec.name_column):
        raise found.no_column("name_column", spec.name_column)
    if len(kinetics) == 3 and not spec.name_column:
        clips = zip(*map(found.columns.pop, kinetics), strict=True)
        found.names = [_kinetics_name(video, start, end, samples) for video, start, end in clips]
    else:
        found.names = found.columns.pop(found.column_called(spec.name_column or "") or _name_column(found, samples))
    found.samples = samples.join(found.names, found.place)
    return found


def _as_table(input: Input, spec: ListedSource, samples: SampleNames, notes: list[Note]) -> LabelList:
    """Returns the columns of a list. If its rows are not regular, those are the name and the rest of the line."""
    try:
        table, first, rejects = _load(input, spec, own_notes := list[Note](), header=True)
    except DataError:  # a row of data need not be a valid header, and any other fault shows again
        return _as_lines(input, spec, samples, None)
    if table.delimiter and len(first) == 1 and " " in first[0] and _known_names(first[0].split(), spec):
        table, first, rejects = _load(input, spec, own_notes := [], header=True, delimiter=" ")
    if first and not _is_header(first, spec, samples):
        rows = zip(first, table.columns.values(), strict=True)
        table.columns = {f"c{i}": [cell, *cells] for i, (cell, cells) in enumerate(rows)}
        table.has_header, table.lines = False, [min(table.lines, default=2) - 1, *table.lines]
        # In `a.mp4 0,3` the comma is not the delimiter, which shows in that it leaves no cell that names a sample.
        is_regular = not rejects and len(first) > 1 and any(map(samples.find, itertools.chain(*table.columns.values())))
        if table.delimiter == " " or (table.delimiter and not is_regular):
            return _as_lines(input, spec, samples, None)
    elif (
        rejects and table.delimiter and (len(first) < 3 or (table.delimiter == " " and len(rejects) > len(table.lines)))
    ):
        return _as_lines(input, spec, samples, (min([rejects[0].line, *table.lines[:1]]), list(table.columns)))
    elif rejects:
        remedy = "--exclude-columns" if rejects[0].column else None
        raise DataError(replace(rejects[0], remedy=remedy).message(is_allowed=True))
    notes += doubts_in(own_notes)  # the other notes advise options that a list does not have
    return table


def _as_lines(
    input: Input, spec: ListedSource, samples: SampleNames, header: tuple[int, list[str]] | None
) -> LabelList:
    """Divides each line after the longest name of a sample. `header` has the first line of data and the columns."""
    whole, _, _ = _load(input, spec, [], header=False, delimiter="\x1f", quotes=False, skip_rows=0)
    start, columns = header or (0, [])
    lines, listed, rests = [], [], []
    for number, line in zip(whole.lines, whole.columns["c0"], strict=True):
        ends = [gap.start() for gap in itertools.islice(_GAP.finditer(line), _MAX_NAME_WORDS)]
        # In `clip 2`, the number is a label if there is a sample `clip`.
        ends.insert(0 if ends and line[ends[-1] + 1 :].isdigit() else len(ends), len(line))
        end = next((end for end in reversed(ends) if samples.find(line[:end].strip('"'))), 0)
        if number >= start and (end or not _NO_ROW.match(line)):
            end = end or _UNKNOWN_NAME.match(line).end()  # type: ignore[union-attr]
            rest = line[end:].strip(" \t,;|")
            if rest.startswith('"') and rest.count('"') == 1:
                raise DataError(
                    f"{shown(input.path)}:{number}: a quote does not close in {wording.quote(line)}. Fix it."
                )
            lines.append(number)
            listed.append(line[:end].strip('"'))
            rests.append(rest[1:-1] if rest.count('"') == 2 and rest[0] == rest[-1] == '"' else rest)
    named = dict(zip(columns if len(columns) == 2 else ("c0", "c1"), (listed, rests), strict=True))
    delimiter = ";" if 2 * sum(";" in line for line in whole.columns["c0"]) > len(lines) else " "
    return LabelList(input.path, spec, input.split, delimiter, bool(header), lines, named)


def _load(
    input: Input, spec: ListedSource, notes: list[Note], **options: object
) -> tuple[LabelList, list[str], list[Reject]]:
    """Returns the rows up to the first block that has bad ones, the header as it is written, and the bad rows."""
    reading = TableSource(paths=(input.path,), encoding=spec.encoding, exclude=spec.excluded_columns)
    if not (pieces := held_tables.cut([input], reading.model_copy(update=options), notes)):
        raise DataError(f"{shown(input.path)} is empty. Check the path.")
    table, rejects = LabelList(input.path, spec, input.split, pieces[0].delimiter), []
    table.columns = {name: [] for name in pieces[0].names or ()}
    for block in held_tables.blocks(pieces):
        for name in table.columns | block.columns:
            cells = table.columns.setdefault(name, [""] * len(table.lines))
            cells += _texts(block.columns[name]) if name in block.columns else [""] * block.length
        table.lines += map(block.line, range(block.length))
        if rejects := [each for each in block.rejects if not (each.record or "").startswith("#")]:
            break
    return table, [cell.strip() for cell in getattr(pieces[0], "header", None) or ()], rejects


def _texts(column: RawColumn) -> list[str]:
    if isinstance(column, Spans):
        return [(text or "").strip() for text in arrays.to_strings(column.to_arrow(pa.string()))]
    values = (column.array if isinstance(column, UntypedText) else column).to_pylist()
    values = [value.decode(errors="backslashreplace") if isinstance(value, bytes) else value for value in values]
    return ["" if value is None or value != value else str(value).strip() for value in values]


def _known_names(cells: Sequence[str], spec: ListedSource) -> int:
    known = _OTHER_COLUMNS | {names.loose(name) for name in (spec.name_column, *(spec.label or "").split(",")) if name}
    return sum(name in known or bool(_FILE_COLUMN.fullmatch(name)) for name in map(names.loose, cells))


def _is_header(cells: Sequence[str], spec: ListedSource, samples: SampleNames) -> bool:
    if (known := _known_names(cells, spec)) > 1:
        return True
    # A class may be called "action", and the columns of a matrix may be numbered as the samples are.
    if any(map(samples.find, [cells[0], *cells[0].split()[:1], *(cell for cell in cells if not cell.isdigit())])):
        return False
    return bool(known) or (len(cells) > 1 and not any(_NUMBER.fullmatch(c) or _FILE_NAME.fullmatch(c) for c in cells))


def _name_column(table: LabelList, samples: SampleNames) -> str:
    """Returns the one column that names the samples. Where those are numbered, any column of numbers seems to."""
    labels = {*map(names.loose, (table.spec.label or "").split(","))}.union(*LABEL_COLUMNS)
    columns = {name: cells for name, cells in table.columns.items() if names.loose(name) not in labels} or table.columns
    heads = {name: [*map(samples.find, cells[:_HEAD_ROWS])] for name, cells in columns.items()}
    if len(columns) == 1 or (len(columns) == 2 and not table.has_header and any(next(iter(heads.values())))):
        return next(iter(columns))
    candidates = [name for name in columns if any(heads[name]) and not all(map(_NUMBER.fullmatch, columns[name][:20]))]
    if len(candidates) != 1:
        counts = {name: sum(map(bool, map(samples.find, set(columns[name])))) for name in candidates or columns}
        candidates = [name for name in counts if 2 * counts[name] > max(counts.values())] or list(counts)[:1]
    candidates = [name for name in candidates if not is_row_number(name)] or candidates
    candidates = [name for name in candidates if _FILE_COLUMN.fullmatch(names.loose(name))] or candidates
    if len({str([fit and fit.paths for fit in heads[name]]) for name in candidates}) > 1:
        raise DataError(
            f"{shown(table.path)}: more than one column could name the samples: {wording.listing(candidates)}. "
            "Choose one with --name-column."
        )
    return candidates[0]


def _kinetics_name(video: str, start: str, end: str, samples: SampleNames) -> str:
    """Download tools call a clip ID_START_END, with six digits for each time, or only ID."""
    with contextlib.suppress(ValueError, OverflowError):
        clip = f"{video}_{int(float(start)):06d}_{int(float(end)):06d}"
        return video if samples.find(video) and not samples.find(clip) else clip
    return video
