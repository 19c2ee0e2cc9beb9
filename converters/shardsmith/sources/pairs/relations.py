"""Reads relation files, after detecting their delimiter and the role of each column."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import words
from shardsmith.parsing.rejects import Reject
from shardsmith.parsing.rows import Syntax, TextRows, of_head
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.tokenizer import START
from shardsmith.sources.pairs.lookup import ABSENT, TextLookup
from shardsmith.sources.pairs.options import Pairs
from shardsmith.tables import cutting
from shardsmith.tables.cutting import TextPiece

_ROLES = {  # where two columns have names of one role, the earlier name wins
    "query": "qid|q|query|queryid|idleft|topic|topicid|question|questionid",
    "document": "did|d|doc|docid|docno|document|documentid|corpusid|idright|pid|passageid|answerid|productid|itemid",
    "label": "label|[a-z]+label|relevance|rel|grade|target|y|relevant|judgment|score",
    "positive": "pos|positive|pos[a-z]*id",
    "negative": "neg|negative|neg[a-z]*id",
}
_GRADE = re.compile(rb"[-+]?([0-9]\.[0-9]*|\.[0-9]+|[0-4])")
_NUMBER = re.compile(rb"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CANDIDATES = {
    2: ["query,document"],
    3: ["label,query,document", "query,document,label", "query,positive,negative"],
    4: ["query,_,document,label"],
}
_QRELS = ("query", "_", "document", "label")


class Relations(NamedTuple):
    columns: dict[str, Spans]  # by role
    rows: TextRows
    totals: dict[str, Any]  # the rejects, the skipped lines and the bytes, as a `RawBlock` takes them


@dataclass(frozen=True, kw_only=True)
class RelationPiece(TextPiece):
    """Lines of a relation file, with the role of each column."""

    roles: tuple[str, ...]
    header: tuple[str, ...] | None
    texts: str = ""  # a digest of the queries and documents

    def identity(self) -> list[Any]:
        return [*super().identity(), self.roles, self.header, self.texts]

    def relations(self, size: int) -> Iterator[Relations]:
        width, has_own_header = len(self.roles), bool(self.header and not self.start)
        for every, input_bytes in self.rows(width, 1 << 14, size):
            if self.roles == _QRELS and self.syntax.delimiter == "\t" and not self.header:
                _split_at_white_space(every, width)
            columns, rows, counts = _cells(every, self.syntax, width)
            is_junk = (counts == 0) | (every.data[every.whole.starts] == ord("#")) | every.empty
            rejects = [
                Reject(self.input.path, every.line(row), f"the row must have {width} cells", None, line, line)
                for row in np.flatnonzero(~is_junk & (counts != width)).tolist()
                if (line := every.text(row)).strip(" \t\x1a")
            ]
            is_kept = ~rows.empty  # a row that begins with # is a comment unless it joins
            if self.header:  # also where files were joined end to end
                is_kept[cutting.header_repeats(self.header, np.arange(len(rows)), columns.__getitem__)] = False
            skipped, has_own_header = len(every) - int(is_kept.sum()) - len(rejects) - has_own_header, False
            named = {role: column[is_kept] for role, column in zip(self.roles, columns, strict=True)}
            totals = {"rejects": rejects, "skipped": max(skipped, 0), "input_bytes": input_bytes}
            yield Relations(named, rows[is_kept], totals)


def _split_at_white_space(rows: TextRows, width: int) -> None:
    """Cuts again, in place, the rows whose tabs do not give `width` cells but whose white space does."""
    for row in np.flatnonzero(rows.cells != width).tolist():
        cells = list(itertools.islice(re.finditer(rb"\S+", rows.raw(row)), width + 1))
        if len(cells) == width:
            rows.starts[row] = [rows.notes[START, row] + cell.start() for cell in cells]
            rows.sizes[row], rows.cells[row] = [len(cell[0]) for cell in cells], width


def _cells(rows: TextRows, syntax: Syntax, width: int) -> tuple[list[Spans], TextRows, Any]:
    """Returns the columns of the rows that have `width` cells, those rows, and the cells of each row."""
    if syntax.delimiter != "\n":
        sound = rows[rows.cells == width]
        return sound.columns(), sound, rows.cells
    whole = rows.whole
    found = words.split(Spans(whole.data, whole.starts.copy(), whole.sizes), words.SPACED)
    bounds, items = arrays.offsets(found), Spans.of(found.values)
    is_sound = np.diff(bounds) == width
    return [items[bounds[:-1][is_sound].astype(np.int64) + i] for i in range(width)], rows[is_sound], np.diff(bounds)


def _table(head: bytes, path: str, syntax: Syntax) -> list[list[bytes]]:
    if syntax.delimiter == "\n":
        return [line.split() for line in head.splitlines()]
    rows = of_head(head, path, syntax, 64, 20_000)
    return [rows.values(row)[:64] for row in range(len(rows))]


def _usual(table: list[list[bytes]]) -> tuple[float, int]:
    """Returns the share of rows that have the most frequent number of cells, and that number."""
    width = int(np.bincount([len(row) for row in table]).argmax())
    return sum(len(row) == width for row in table) / len(table) * (width > 1), width


def _mixes_tabs_and_spaces(
    by_tabs: list[list[bytes]],
    by_spaces: list[list[bytes]],
    spec: Pairs,
    tables: Callable[[], tuple[TextLookup, TextLookup]],
) -> bool:
    """Whether any white space separates cells. Otherwise a cell between tabs may contain spaces."""
    if all(re.fullmatch(rb"\S+ +Q?0", row[0]) for row in by_tabs if row):
        return True
    (tab_share, tab_width), (share, width) = _usual(by_tabs), _usual(by_spaces)
    if not tab_share or width == tab_width or width != len(spec.columns or by_spaces[0]) or share < 0.9:
        return False
    if width == 4 and all(row[1] in (b"0", b"Q0") for row in by_spaces[1:] or by_spaces if len(row) == 4):
        return True
    spaced = Spans.of_bytes([cell for row in by_tabs for cell in row if b" " in cell])
    return tab_width < width <= 4 and all((lookup.find(spaced)[1] == ABSENT).all() for lookup in tables())


def pieces(
    input: Input, spec: Pairs, scan: Scan, tables: Callable[[], tuple[TextLookup, TextLookup]], texts_per_pair: int
) -> list[RelationPiece]:
    file = TextFile.detect(input.path, spec.encoding, scan.text_limit)
    top = file.head(1 << 18)
    lines = top.splitlines()[: -1 if len(top) == 1 << 18 else None]
    lead_lines = int(bool(lines and re.match(rb'"?sep=."?[,;\t]*$', lines[0])))
    lines = [line for line in lines[lead_lines:] if line.strip(b' \t,;"\x1a') and not line.startswith(b"#")]
    if not lines:
        return []
    if lines[0].startswith(b"{"):
        raise DataError(
            f"{shown(input.path)} is not a list of relations. Each line must have a query id and a document id, "
            "separated by tabs, commas or spaces."
        )

    has_quotes = b'"\t' in lines[0] if spec.quotes is None else spec.quotes
    syntaxes = [Syntax("\t", has_quotes, True), Syntax(",", True, True), Syntax(";", True, True), Syntax()]
    options = [(syntax, _table(b"\n".join(lines), input.path, syntax)) for syntax in syntaxes]
    is_mixed = _mixes_tabs_and_spaces(options[0][1], options[-1][1], spec, tables)
    syntax, table = max(options[is_mixed:], key=lambda option: round(_usual(option[1])[0], 1))
    width = _usual(table)[1]
    table = [row for row in table if len(row) == width]
    roles, has_header = _roles(input.path, table, spec, tables, scan.notes)

    growth = (texts_per_pair + 100) * (1 + ("negative" in roles)) * len(lines) / sum(len(line) + 1 for line in lines)
    cuts = cutting.cut(input, file, syntax, scan, growth, (lead_lines, 0))
    input.check_unchanged()
    header = tuple(cell.decode("utf-8", "backslashreplace") for cell in table[0]) if has_header else None
    return [RelationPiece(**vars(cut), roles=roles, header=header) for cut in cuts]


def _roles(
    path: str,
    table: list[list[bytes]],
    spec: Pairs,
    tables: Callable[[], tuple[TextLookup, TextLookup]],
    notes: list[Note],
) -> tuple[tuple[str, ...], bool]:
    """Returns the role of each column, and whether the first row names them."""
    place, width = shown(path), len(table[0])
    way_out = "Name them with --columns, such as label,query,document or query,positive,negative."
    loose = [re.sub(r"[^a-z0-9]", "", cell.decode("latin-1").lower()) for cell in table[0]]
    places = {
        role: next((i for each in names.split("|") for i, name in enumerate(loose) if re.fullmatch(each, name)), -1)
        for role, names in _ROLES.items()
    }
    named = tuple(next((role for role, at in places.items() if at == i), "_") for i in range(width))
    used = sorted(role for role in named if role != "_")
    is_named = used in (["document", "query"], ["document", "label", "query"], ["negative", "positive", "query"])
    is_named = is_named and not _is_relation(table, named, tables)
    if spec.columns and len(spec.columns) != width:
        raise DataError(
            f"{place}: its rows have {width} cells, and --columns has {len(spec.columns)}. Write _ to ignore a column."
        )
    if is_named and not spec.columns and (width == len(used) or "label" in used or "negative" in used):
        if ignored := [
            cell.decode("utf-8", "replace") for cell, role in zip(table[0], named, strict=True) if role == "_"
        ]:
            notes.append(f"{place}: the columns {wording.listing(ignored)} are not used.")
        return named, True
    candidates = [spec.columns] if spec.columns else [tuple(each.split(",")) for each in _CANDIDATES.get(width, ())]
    queries, documents = tables()

    def fits(roles: tuple[str, ...]) -> Any:
        """Returns for each row the share of its cells that can have their roles."""
        shares = []
        for role, cells in zip(roles, zip(*table, strict=True), strict=True):
            if role == "label":
                shares.append([bool(_NUMBER.fullmatch(cell)) for cell in cells])
            elif role != "_":
                shares.append((queries if role == "query" else documents).find(Spans.of_bytes(cells))[1] != ABSENT)
        return np.mean(shares, axis=0)

    scored = {roles: fits(roles) for roles in candidates}
    if width == 4 and not spec.columns and len({row[1] for row in table[1:]}) > 10:
        scored = {}
    best = max((each.mean() for each in scored.values()), default=0)
    tied = [roles for roles, each in scored.items() if each.mean() >= best - 0.02]
    if len(tied) > 1:  # where ids are numbers, a column of a few small ones is the label
        grades = [i for i in range(width) if all(_GRADE.fullmatch(row[i]) for row in table[len(table) > 3 :])]
        grades = sorted(grades, key=lambda i: len({row[i] for row in table}))
        is_clear = len(grades) < 2 or len({row[grades[0]] for row in table}) < len({row[grades[1]] for row in table})
        wanted = [r for r in tied if (grades and r[grades[0]] == "label") or (not grades and "label" not in r)]
        tied = wanted if is_clear and wanted else tied
    if not spec.columns and _is_header(table, scored) and used:  # some of its names say more than a guess would
        free = [role for role in ("query", "document", "label") if role not in named]
        if named.count("_") == len(free) == 1:
            whole = tuple(free[0] if role == "_" else role for role in named)
            scored[whole] = fits(whole)
        tied = [roles for roles in scored if all(said in ("_", role) for said, role in zip(named, roles, strict=True))]
    if len(tied) != 1:
        first = wording.quote(b" ".join(table[0]).decode("utf-8", "replace"))
        raise DataError(f"{place}: the roles of the {width} columns in {first} are not clear. {way_out}")
    [roles] = tied
    has_header = is_named or _is_header(table, scored)
    if not spec.columns:
        notes.append(f"The columns are read as {','.join(roles)}. To change that, use --columns.")
    return roles, bool(has_header)


def _is_relation(
    table: list[list[bytes]], roles: tuple[str, ...], tables: Callable[[], tuple[TextLookup, TextLookup]]
) -> bool:
    """Whether a first row that could name these roles is data after all, as `q 0 d 1` is.

    The header of a file of texts is also its first id, so being that id proves nothing unless a later row has it too.
    """
    first = table[0]
    if "label" in roles:  # which would be a number in a row of data
        return False
    if any(map(_NUMBER.fullmatch, first)):
        return True
    places = [at for at, role in enumerate(roles) if role != "_"]
    numbers = [int(tables()[roles[at] != "query"].find(Spans.of_bytes([first[at]]))[0][0]) for at in places]
    is_repeated = any(row[at] == first[at] for row in table[1:] if row != first for at in places)
    return min(numbers) >= 0 and (max(numbers) > 0 or is_repeated)


def _is_header(table: list[list[bytes]], scored: dict[tuple[str, ...], Any]) -> bool:
    """Whether the first row has neither an id nor a digit."""
    return (
        len(table) > 1 and not any(fits[0] for fits in scored.values()) and not re.search(rb"[0-9]", b"".join(table[0]))
    )
