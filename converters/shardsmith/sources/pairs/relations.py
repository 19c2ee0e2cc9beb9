"""Finds the role of each column in a file of relations, and cuts the file into pieces of a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import names
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.text_rows import Syntax, of_head
from shardsmith.sources.pairs import tables
from shardsmith.sources.pairs.lookup import ABSENT, TextLookup
from shardsmith.sources.pairs.options import LAYOUTS, Pairs
from shardsmith.tables import block, cutting, table_files
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.delimited import DelimitedPiece

Lookups = Callable[[], tuple[TextLookup, TextLookup]]  # for the queries and the documents, built on first use
Rows = list[list[bytes]]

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
_WHITE_SPACE = Syntax(" ", trim=True, tabs_as_spaces=True)
_LINE_END = re.compile(rb"\r\r\n|\r\n|\r|\n")
_HEAD_BYTES = 1 << 18
_MOST_TITLES = 5
_RECORD_BYTES = 100  # of a pair without its texts


@dataclass(frozen=True, kw_only=True)
class RelationPiece(Piece):
    """A piece of a table of relations, with the role of each column."""

    table: ColumnPiece
    roles: tuple[tuple[str, str], ...]  # each with the name of its column; "_" is the role of an unused one
    texts: str = ""  # a digest of the queries and documents

    @property
    def innermost(self) -> Piece:
        return self.table

    def identity(self) -> list[object]:
        return [*self.table.identity(), self.roles, self.texts]

    def input_holds(self, ranges: Sequence[tuple[int, int, str]]) -> bool:
        return self.table.input_holds(ranges)

    def relations(self, size: int) -> Iterator[tuple[ColumnBlock, dict[str, Spans]]]:
        """Yields each block with its cells by role."""
        for found in self.table.blocks(size):
            yield found, {role: tables.cells(found, name, self.input.path) for role, name in self.roles if role != "_"}


def pieces(input: Input, spec: Pairs, scan: Scan, lookups: Lookups, texts_per_pair: int) -> list[RelationPiece]:
    """`texts_per_pair` is about how many bytes the texts of one pair take in a shard."""
    file, record_bytes = tables.open_lines(input.path, spec.encoding, scan.text_limit), texts_per_pair + _RECORD_BYTES
    if file:
        found, roles = _cut_lines(input, file, spec, scan, lookups, record_bytes)
    else:
        found, roles = _cut_named_table(input, spec, scan, record_bytes)
    shared = ("input", "start", "end", "digest", "estimated_bytes", "input_bytes")
    return [
        RelationPiece(**{name: getattr(piece, name) for name in shared}, table=piece, roles=tuple(roles))
        for piece in found
    ]


def _cut_named_table(
    input: Input, spec: Pairs, scan: Scan, record_bytes: int
) -> tuple[Sequence[ColumnPiece], list[tuple[str, str]]]:
    growth = record_bytes / _RECORD_BYTES  # the table reader estimates the size without the texts
    smaller = replace(scan, estimated_bytes=int(scan.estimated_bytes / growth) + 1)
    found = table_files.cut(input, tables.named_table(input.path, spec.encoding), smaller)
    if not found:
        return [], []
    first = next((each for each in found[0].blocks(block.SAMPLE_BYTES) if each.length), None)
    columns = list(found[0].names or (first.columns if first else ()))
    roles = spec.columns or _named_roles(columns)
    if len(roles) != len(columns) or not _is_layout(roles):
        raise DataError(
            f"{shown(input.path)}: the roles of its {len(columns)} columns are not clear: {wording.listing(columns)}. "
            "Name each with --columns, such as query,document,label,_."
        )
    if not spec.columns:
        _report_unused(input.path, columns, roles, scan.notes)
    found = [piece.replace(estimated_bytes=int(piece.estimated_bytes * growth)) for piece in found]
    return found, list(zip(roles, columns, strict=True))


def _cut_lines(
    input: Input, file: TextFile, spec: Pairs, scan: Scan, lookups: Lookups, record_bytes: int
) -> tuple[Sequence[ColumnPiece], list[tuple[str, str]]]:
    """The table reader cannot detect these files, since only their ids show a header, and they have comments."""
    top = file.head(_HEAD_BYTES)
    numbered = list(enumerate(_LINE_END.split(top)[: -1 if len(top) == _HEAD_BYTES else None]))
    has_sep_line = bool(re.match(rb'"?sep=."?[,;\t]*[\r\n]', top))
    numbered = [(n, line) for n, line in numbered[has_sep_line:] if line.strip(b' \t,;"\x1a') and line[:1] != b"#"]
    if not numbered:
        return [], []
    lines = [line for _, line in numbered]
    syntax, table = _detect_syntax(lines, input.path, spec, lookups)
    width = _usual(table)[1]
    titles = _count_titles(table, width)
    scan.notes.extend(f"Skipped the title {wording.quote(line.decode('utf-8', 'replace'))}." for line in lines[:titles])
    first, table = table[titles], [row for row in table[titles:] if len(row) == width]
    roles, has_header = _roles(input.path, table, spec, lookups, scan.notes)
    header = tuple(_texts(table[0])) if has_header else None
    columns = names.unique(header or roles, input.path, [])

    growth = record_bytes * (2 if "negative" in roles else 1) * len(lines) / sum(len(line) + 1 for line in lines)
    lead = (numbered[titles][0], 1) if header and table[0] == first else (int(has_sep_line), 0)
    # Without quotes, the delimiter does not change where rows end, and the cut must hash the tabs as they are.
    cuts = cutting.cut(input, file, replace(syntax, tabs_as_spaces=False), scan, growth, lead)
    input.check_unchanged()
    found = [
        DelimitedPiece(**vars(cut.replace(syntax=syntax)), names=columns, exclude=(), header=header, lead_rows=0)
        for cut in cuts
    ]
    found[0] = found[0].replace(lead_rows=lead[1])
    return block.marking_last(found), list(zip(roles, columns, strict=True))


def _detect_syntax(lines: list[bytes], path: str, spec: Pairs, lookups: Lookups) -> tuple[Syntax, Rows]:
    """Returns the syntax that gives most of the lines the same number of cells, and their cells."""
    head, by_spaces = b"\n".join(lines), [line.split() for line in lines]
    has_quotes = b'"\t' in lines[0] if spec.quotes is None else spec.quotes
    options = []
    for syntax in (Syntax("\t", has_quotes, trim=True), Syntax(",", True, trim=True), Syntax(";", True, trim=True)):
        if syntax.delimiter.encode() in head:
            rows = of_head(head, path, syntax, 64, 20_000)
            table = [rows.values(row)[:64] for row in range(len(rows))]
            if syntax.delimiter != "\t" or not _is_any_white_space(table, by_spaces, spec, lookups):
                options.append((syntax, table))
    return max([*options, (_WHITE_SPACE, by_spaces)], key=lambda option: round(_usual(option[1])[0], 1))


def _usual(table: Rows) -> tuple[float, int]:
    """Returns the share of rows that have the most frequent number of cells, and that number."""
    width = int(np.bincount([len(row) for row in table]).argmax())
    return (sum(len(row) == width for row in table) / len(table) if width > 1 else 0), width


def _is_any_white_space(by_tabs: Rows, by_spaces: Rows, spec: Pairs, lookups: Lookups) -> bool:
    """Whether spaces separate cells as well as tabs. Otherwise a cell between tabs may contain spaces."""
    if all(re.fullmatch(rb"\S+ +Q?0", row[0]) for row in by_tabs if row):
        return True
    (tab_share, tab_width), (share, width) = _usual(by_tabs), _usual(by_spaces)
    if not tab_share or width != len(spec.columns or by_spaces[0]) or share < 0.9:
        return False
    if width == 4 and all(row[1] in (b"0", b"Q0") for row in by_spaces[1:] or by_spaces if len(row) == 4):
        # Qrels that were joined end to end may change from tabs to spaces anywhere.
        return width != tab_width or (share >= tab_share and b'"' not in by_spaces[0][0])
    spaced = Spans.of_bytes([cell for row in by_tabs for cell in row if b" " in cell])
    return tab_width < width <= 4 and all((lookup.find(spaced)[1] == ABSENT).all() for lookup in lookups())


def _count_titles(table: Rows, width: int) -> int:
    """Returns the number of rows above a header, if none of them is complete enough to be a relation."""
    for count, row in enumerate(table[: _MOST_TITLES + 1]):
        if len(row) == width and _is_layout(_named_roles(_texts(row))):
            return count
        if sum(map(bool, row)) == width:
            break
    return 0


def _texts(row: list[bytes]) -> list[str]:
    return [cell.decode("utf-8", "backslashreplace") for cell in row]


def _named_roles(columns: Sequence[str]) -> tuple[str, ...]:
    """Returns the role that each name suggests, or "_"."""
    loose = [re.sub(r"[^a-z0-9]", "", name.lower()) for name in columns]
    places = {
        role: next((i for each in patterns.split("|") for i, name in enumerate(loose) if re.fullmatch(each, name)), -1)
        for role, patterns in _ROLES.items()
    }
    return tuple(next((role for role, at in places.items() if at == i), "_") for i in range(len(columns)))


def _is_layout(roles: Sequence[str]) -> bool:
    return sorted(role for role in roles if role != "_") in LAYOUTS


def _report_unused(path: str, columns: Sequence[str], roles: Sequence[str], notes: list[Note]) -> None:
    if unused := [name for name, role in zip(columns, roles, strict=True) if role == "_"]:
        notes.append(f"{shown(path)}: the columns {wording.listing(unused)} are not used.")


def _roles(path: str, table: Rows, spec: Pairs, lookups: Lookups, notes: list[Note]) -> tuple[tuple[str, ...], bool]:
    """Returns the role of each column, and whether the first row names them."""
    place, width = shown(path), len(table[0])
    way_out = "Name them with --columns, such as label,query,document or query,positive,negative."
    named = _named_roles(_texts(table[0]))
    used = [role for role in named if role != "_"]
    is_named = _is_layout(named) and not _is_relation(table, named, lookups)
    if spec.columns and len(spec.columns) != width:
        raise DataError(
            f"{place}: its rows have {width} cells, and --columns has {len(spec.columns)}. Write _ to ignore a column."
        )
    if is_named and not spec.columns and (width == len(used) or "label" in used or "negative" in used):
        _report_unused(path, _texts(table[0]), named, notes)
        return named, True
    candidates = [spec.columns] if spec.columns else [tuple(each.split(",")) for each in _CANDIDATES.get(width, ())]
    queries, documents = lookups()

    def fits(roles: tuple[str, ...]) -> NDArray[np.float64]:
        """Returns for each row the share of its cells that can have their roles."""
        shares = []
        for role, cells in zip(roles, zip(*table, strict=True), strict=True):
            if role == "label":
                shares.append([bool(_NUMBER.fullmatch(cell)) for cell in cells])
            elif role != "_":
                shares.append((queries if role == "query" else documents).find(Spans.of_bytes(cells))[1] != ABSENT)
        return np.asarray(np.mean(shares, axis=0))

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


def _is_relation(table: Rows, roles: tuple[str, ...], lookups: Lookups) -> bool:
    """Whether a first row that could name these roles is data after all, as `q 0 d 1` is.

    The header of a file of texts is also its first id, so being that id proves nothing unless a later row has it too.
    """
    first = table[0]
    if "label" in roles:  # which would be a number in a row of data
        return False
    if any(map(_NUMBER.fullmatch, first)):
        return True
    places = [at for at, role in enumerate(roles) if role != "_"]
    numbers = [int(lookups()[roles[at] != "query"].find(Spans.of_bytes([first[at]]))[0][0]) for at in places]
    is_repeated = any(row[at] == first[at] for row in table[1:] if row != first for at in places)
    return min(numbers) >= 0 and (max(numbers) > 0 or is_repeated)


def _is_header(table: Rows, scored: dict[tuple[str, ...], NDArray[np.float64]]) -> bool:
    """Whether the first row has neither an id nor a digit."""
    return (
        len(table) > 1 and not any(fits[0] for fits in scored.values()) and not re.search(rb"[0-9]", b"".join(table[0]))
    )
