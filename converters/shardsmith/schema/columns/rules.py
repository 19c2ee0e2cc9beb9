"""Infers the types of named columns. The same cells give the same schema, however the input was cut."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from shardsmith.features.base import Feature, Role
from shardsmith.features.classes import ClassId
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import id_spellings, names
from shardsmith.parsing.tally import CellTally, number_type
from shardsmith.schema.columns import doubts, findings, joins, tensor_columns, totals
from shardsmith.schema.columns.column_reader import ColumnReader
from shardsmith.schema.columns.inferring_reader import InferringColumnReader
from shardsmith.schema.columns.reading_rules import ColumnReadingRules, column_names
from shardsmith.schema.inference import InputReader, SchemaInference, SchemaRules, spread
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary, Report
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.schema import Schema
from shardsmith.tables import block
from shardsmith.tables.block import ColumnPiece
from shardsmith.tables.columnar import ColumnarPiece

_SAMPLES = 12
_WIDE_COLUMNS = 400  # from which a sample's cost is mostly per column, so that a few large ones are cheaper


@dataclass(frozen=True, kw_only=True)
class ColumnRules(ColumnReadingRules, SchemaRules):
    """Gives each column the type that the user chose, or that was published, or that its cells call for."""

    reader = InferringColumnReader

    may_add: bool = False  # whether a published schema may gain columns
    optional: tuple[str, ...] = ()  # the columns that some of the files lack

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        frozen, labels = self.policy.frozen, self.labels
        published = {feature.name: feature for feature in frozen.features} if frozen else {}
        features, optional = [] if self.policy.is_open else list(published.values()), set(self.optional)
        if self.policy.is_open or self.may_add:
            features += [
                _feature(name, tally, self, published.get(name))
                for name, tally in summary.columns.items()
                if self.policy.is_open or name not in published
                if tally.values or tally.counts["marker"] or name == labels.name or not names.UNNAMED.fullmatch(name)
            ]
        if frozen and not self.policy.is_open:
            tensor_columns.check_added(features[len(published) :])
            optional |= {*frozen.optional, *(feature.name for feature in features[len(published) :])}
        elif frozen:  # --rebuild and --schema-from must not change the id that a missing value gets
            optional |= set(filter(self.as_id, frozen.optional))
        features += [f for side in self.joins for f in side.features if self.policy.is_open or f.name not in published]
        classes: tuple[str, ...] = ()
        if label := next((feature for feature in features if feature.has_classes), None):
            classes = labels.classes(
                frozen.classes if frozen and frozen.label == label else (), summary.classes, summary.class_orders
            )
        # A column that is text whatever its cells look like says nothing about how numbers are written.
        voters = [tally for name, tally in summary.columns.items() if _may_be_parsed(name, self, published.get(name))]
        decimal, order = read_as.decimal or decimal_mark(voters), read_as.date_order or date_order(voters)
        spelling = Spelling(decimal=decimal, date_order=order)
        texts = (f.name for f in features if f.as_read.element.is_text and f.name in summary.columns)
        shown = {name: found for name in texts if (found := id_spellings.of(summary.columns[name]))}
        return Schema(
            features=features,
            classes=classes,
            spelling=spelling,
            has_old_rules=self.policy.has_old_rules,
            id_spellings=shown | (frozen.id_spellings if frozen else {}),
            unlabelled=labels.unlabelled(summary),
            optional=[feature.name for feature in features if feature.name in optional],
            joins=[side.stored for side in self.joins],
        )

    def basis(self) -> object:
        lagging = self.lags and asdict(self.lags)
        return [self.types, self.ids, self.separators, self.list_literals, self.label_map, lagging]

    def accepts(self, report: Report) -> bool:
        return self.plain_text.issuperset(report.get("plain_text", ()))

    def combine(self, prior: InputSummary, reported: InputSummary, is_all: bool) -> InputSummary:
        """Merges the counts. In every round, the samples decide the column order and the plain text columns."""
        order = InputSummary(columns={name: CellTally() for name in prior.columns})
        whole = InputSummary.of(order, reported) if is_all else InputSummary.of(order, reported, prior)
        whole.columns |= {name: prior.columns[name] for name in self.plain_text & prior.columns.keys()}
        return whole

    def reads_alike(self, first: Schema, second: Schema) -> bool:
        ways = {(each.spelling.decimal == ",", bool(each.label and each.label.has_classes)) for each in (first, second)}
        return len(ways) == 1

    def check_names(self, inference: SchemaInference, options: DataOptions, pieces: Sequence[ColumnPiece]) -> None:
        """Checks the column names in the options. For JSON Lines and dicts, that is possible only at the end."""
        if inference.is_final or all(piece.names for piece in pieces):
            named = {(name, piece.exclude): None for piece in pieces for name in piece.column_names}
            excluded = inference.prior.excluded | {name for name, globs in named if names.is_excluded(name, globs)}
            kept = [name for name, globs in named if not names.is_excluded(name, globs)]
            if self.policy.frozen and (not self.policy.is_open or self.has_donor):
                # New files need not have the columns that were left out of the earlier ones.
                excluded |= set(options.merged("exclude"))
            stored = [feature.name for feature in inference.schema.features]
            joins.check_keys(self.joins, dict.fromkeys([*inference.prior.columns, *kept, *inference.prior.excluded]))
            excluded |= {name for side in self.joins for name in side.excluded}
            findings.check_names(options, dict.fromkeys([*inference.prior.columns, *kept, *stored]), excluded)
            if self.lags and inference.is_final and (problem := self.lags.problem(inference.schema)):
                raise UsageError(problem)

    def column_reader(self, schema: Schema, name: str) -> InputReader | None:
        feature = schema.feature(name)
        if not feature or self.has_function or any(name in side.stored.columns for side in self.joins):
            return None
        return ColumnReader(schema.model_copy(update={"features": (feature,)}), replace(self, lags=None, joins=()))

    def side_tables(self) -> list[tuple[StoredJoin, bytes]]:
        return [(side.stored, side.to_bytes()) for side in self.joins]

    def notes(self, summary: InputSummary, schema: Schema, pieces: Sequence[ColumnPiece]) -> list[Note]:
        return [
            *super().notes(summary, schema, pieces),
            *findings.notes(summary, schema, self),
            *joins.notes(self.joins, summary),
            *doubts.about_columns(summary, schema, self),
            *totals.doubts(summary.sums),
        ]


def infer(
    options: DataOptions, policy: SchemaPolicy, pieces: Sequence[ColumnPiece], read: Any, **fields: Any
) -> SchemaInference:
    """Returns the first guess at the schema of the blocks that `read` yields. `fields` are those of the rules."""
    rules = ColumnRules.of(options, policy, column_names(pieces), read)
    rules = replace(rules, may_add=options.adds_columns, **fields)
    is_wide = any(len(piece.column_names) >= _WIDE_COLUMNS for piece in pieces[:1])
    # A sample of Parquet or Arrow decodes whole dictionaries or batches, which is a tenth of the work on its piece.
    is_short_columnar = len(pieces) <= _SAMPLES and all(
        isinstance(piece, ColumnarPiece) and piece.input == pieces[0].input for piece in pieces
    )
    chosen = spread(pieces, 2 if is_wide or is_short_columnar else _SAMPLES, with_last=True)
    if rules.optional:  # a column that no sample shows would cost a second round
        unseen = set(rules.optional).difference(*(piece.column_names for piece in chosen))
        firsts = {name: piece for piece in reversed(pieces) for name in unseen.intersection(piece.column_names)}
        chosen += {id(firsts[name]): firsts[name] for name in sorted(firsts)}.values()
    guess = SchemaInference.sample(
        chosen, replace(rules, block_bytes=block.SAMPLE_BYTES * (4 if is_wide or len(chosen) < 3 else 1))
    )
    texts = (feature.name for feature in guess.schema.features if feature.is_read_as_text)
    plain = frozenset(name for name in texts if rules.is_fixed(name) or _is_plain(guess.prior.column(name)))
    rules.check_names(guess, options, pieces)
    return replace(guess, rules=replace(rules, plain_text=plain))


def _is_plain(tally: CellTally) -> bool:
    words = tally.total("word", "text", "bytes")
    return tally.values >= 100 and (2 * words > tally.values or tally.counts["code"] > 0 < words)


def _may_be_parsed(name: str, rules: ColumnRules, published: Feature | None) -> bool:
    if declared := rules.declared(name):
        return declared not in ("text", "bytes")
    return not (published and published.is_read_as_text)


def _role(name: str, tally: CellTally, rules: ColumnRules, published: Feature | None) -> Role:
    """Row numbers would give away the label of sorted rows, and part duplicates, so they are no input."""
    if name == rules.labels.name:
        return "label"
    if published and published.role != "label":
        return published.role
    return "meta" if names.ROW_NUMBERS.fullmatch(name) and tally.is_mostly(tally.counts["int"]) else "input"


def _feature(name: str, tally: CellTally, rules: ColumnRules, published: Feature | None) -> Feature:
    role = _role(name, tally, rules, published)
    if tensor := tensor_columns.feature_for(name, role, tally, rules.declared(name), published):
        return tensor
    published = None if published and published.is_tensor else published
    old = None if role == "label" and rules.label_map else published
    kind = rules.declared(name) or (old.as_read.element.type if old else scalar_type(tally))
    counts = tally.counts
    was_list = published and published.is_list and (counts["list"] or not counts["single"])
    if was_list or rules.separator(name) or (not published and counts["list"] > counts["single"]):
        return List(name=name, role=role, item=kind)
    return ClassId(name=name, role=role) if role == "label" and kind == "text" else SCALARS[kind](name=name, role=role)


def scalar_type(tally: CellTally) -> str:
    counts = tally.counts
    if counts["bytes"]:
        return "bytes"
    if not tally.values:
        return next((kind for kind in SCALARS if counts[f"typed {kind}"]), "text")
    if tally.is_mostly(tally.numbers) and not counts["code"]:
        has_fractions = counts["decimal"] or counts["typed float64"] or (counts["whole"] and not counts["huge"])
        if not has_fractions and (counts["uint"] or (counts["typed uint64"] and not counts["negative"])):
            return "text" if counts["negative"] else "uint64"
        return number_type(has_fractions, tally.needs_float64)
    if tally.is_mostly(counts["bool"]):
        return "bool"
    return "timestamp" if tally.is_mostly(tally.dates) else "text"


def decimal_mark(tallies: list[CellTally]) -> Literal[".", ","] | None:
    # Most, not 99%: one bad cell in a short column of 1.5s does not make its point any less a point.
    numeric = [tally for tally in tallies if 2 * (tally.numbers + tally.counts["other_mark"]) > tally.values]
    points = sum(tally.counts["own_mark"] for tally in numeric)
    # A stray 1,5 among integers is a bad cell. It must not turn another column's 1.234 into 1234.
    commas = sum(tally.counts["other_mark"] for tally in numeric if 100 * tally.counts["other_mark"] > tally.values)
    return "," if commas > points else "." if points else None


def date_order(tallies: list[CellTally]) -> Literal["dmy", "mdy"] | None:
    dated = [tally for tally in tallies if tally.is_mostly(tally.dates)]
    by_day, by_month = (sum(tally.counts[name] for tally in dated) for name in ("day_first", "month_first"))
    if min(by_day, by_month) * 99 > max(by_day, by_month) or by_day == by_month:
        return None
    return "dmy" if by_day > by_month else "mdy"
