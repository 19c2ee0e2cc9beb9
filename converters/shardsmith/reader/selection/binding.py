"""Binds an expression to one dataset: gives its constants their types, and translates between names and ids."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.arguments import require_scalar
from shardsmith.reader.selection import comparisons, expression_tree
from shardsmith.reader.selection.comparisons import COMPARISONS, ArrowValues
from shardsmith.reader.selection.expression_tree import Constant, ExpressionNode, FeatureReference, FunctionCall
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.transforms.counting import UNKNOWN

_EQUALITIES = ("equal", "not_equal", "is_in")
_NULL_TESTS = ("is_null", "is_valid", "true_unless_null")
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)$"


@dataclass(frozen=True, eq=False)
class VocabularyLookup(ExpressionNode):
    """The names for the ids of a feature, which is its argument."""

    name: str
    words: pa.Array
    has_unknown: bool  # whether the splits have values that the vocabulary lacks


class TypedNode(NamedTuple):
    node: ExpressionNode
    empty: ArrowValues  # what it gives for no rows, which shows its type


class BoundFilter:
    """An expression that is ready to be evaluated on the stored values of `features`."""

    def __init__(self, source: SelectedSplits, root: ExpressionNode) -> None:
        self._source = source
        self._vocabularies: dict[str, VocabularyLookup] = {}
        self.features: dict[str, Feature] = {}
        self.needs_every_row = False  # because some rows are an error, so no block may be skipped
        self.root, empty = expression_tree.fold(root, self._bind)
        if not pa.types.is_boolean(empty.type):
            raise TypeError(f"it gives {empty.type} values, but it must give true or false.")

    def evaluate(self, batch: pa.RecordBatch) -> ArrowValues:
        def visit(node: ExpressionNode, arguments: list[ArrowValues]) -> ArrowValues:
            return batch[node.name] if isinstance(node, FeatureReference) else _apply(node, arguments)

        return expression_tree.fold(self.root, visit)

    def _bind(self, node: ExpressionNode, arguments: list[TypedNode]) -> TypedNode:
        if isinstance(node, FeatureReference):
            feature = self.features[node.name] = self._source.features(node.name, "where")[0]
            return TypedNode(node, pa.nulls(0, feature.stored_type))
        if not isinstance(node, FunctionCall):
            return _typed(node, [])
        if node.function != "cast" and pc.get_function(node.function).kind != "scalar":
            raise TypeError(f"{node.function} does not give one value for each row.")
        if node.function in _NULL_TESTS:
            return _typed(node, arguments)
        names = [each.node.name if isinstance(each.node, FeatureReference) else None for each in arguments]
        features = [require_scalar(self.features[name], "where") for name in names if name is not None]
        if node.function != "cast" and (hashed := [feature.name for feature in features if feature.is_hashed]):
            raise OptionError(
                "where",
                f"{wording.quote(hashed[0])} is hashed, so its values are not stored. To filter by value, "
                f'convert it without --hash. To compare its buckets, use pc.field({hashed[0]!r}).cast("int64").',
            )
        lookups = [None if name is None else self._vocabulary(name) for name in names]
        return self._bind_coded(node, arguments, lookups) if any(lookups) else _call(node, arguments)

    def _vocabulary(self, name: str) -> VocabularyLookup | None:
        source, manifest = self._source, self._source.manifest
        if name in manifest.vocabularies and name not in self._vocabularies:
            has_unknown = any(manifest.split(split).statistics[name].unknown for split in source.names)
            self._vocabularies[name] = VocabularyLookup(
                name, source.folder.words(manifest.vocabularies[name]), has_unknown
            )
        return self._vocabularies.get(name)

    def _bind_coded(
        self, call: FunctionCall, arguments: list[TypedNode], lookups: Sequence[VocabularyLookup | None]
    ) -> TypedNode:
        """Binds a call on features that are stored as ids. It takes their names if it can, and otherwise their ids."""
        coded = [*filter(None, lookups)]
        constants = {at: _constants(each) for at, each in enumerate(arguments) if isinstance(each.node, Constant)}
        if call.function in _EQUALITIES:
            for at, texts in constants.items():
                if comparisons.is_text(texts.type) and (ids := self._ids(coded[0], texts)) is not None:
                    arguments[at] = _constant(ids if len(ids) else arrays.from_ints([-1]), call)
                    return _call(call, arguments)
        named = [_typed(lookup, [each]) if lookup else each for lookup, each in zip(lookups, arguments, strict=True)]
        try:
            found = _call(call, named)
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
            if not all(comparisons.is_number(each.type) for each in constants.values()):
                raise
            found = _call(call, arguments)
            for lookup in coded:
                _refuse_ambiguous_ids(self.features[lookup.name], lookup.words, [*constants.values()])
            return found
        self.needs_every_row |= any(lookup.has_unknown for lookup in coded)
        return found

    def _ids(self, lookup: VocabularyLookup, texts: pa.Array) -> pa.Array | None:
        """Returns the ids of those names that have one, or None if the others may be among the unknown values."""
        texts = texts.cast(pa.string())
        ids = pc.indices_nonzero(pc.is_in(lookup.words, value_set=texts)).cast(pa.int64())
        absent = texts.filter(pc.invert(pc.is_in(texts, value_set=lookup.words.take(ids))))
        if texts.null_count or (len(absent) and lookup.has_unknown):
            return None
        if len(absent):
            name = absent[0].as_py()
            problem = f"lacks {wording.quote(name)} in its vocabulary, so no row is equal to it."
            if self.features[lookup.name].has_classes:
                problem = (
                    f"has no class {wording.quote(name)}. {wording.choices(name, lookup.words[:1000].to_pylist())}"
                )
            logging.getLogger("shardsmith").warning("where: %s %s", wording.quote(lookup.name), problem)
        return ids


def _apply(node: ExpressionNode, arguments: list[ArrowValues]) -> ArrowValues:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, VocabularyLookup):
        if node.has_unknown and arguments[0].index(UNKNOWN).as_py() >= 0:
            raise OptionError(
                "where",
                f"some rows have a value of {wording.quote(node.name)} that its vocabulary lacks. Such values "
                "are not stored, so the filter cannot tell whether they match. Compare only with names in the "
                f'vocabulary, or first leave those rows out with where(pc.field({node.name!r}) != "[UNK]").',
            )
        return node.words.take(arguments[0])
    assert isinstance(node, FunctionCall)
    if node.function in COMPARISONS:
        return comparisons.compare(node.function, *arguments)
    if node.function == "is_in":
        return comparisons.is_in(arguments[0], arguments[1].values)
    return pc.call_function(node.function, arguments, node.options)


def _typed(node: ExpressionNode, arguments: Sequence[TypedNode]) -> TypedNode:
    empty = _apply(node, [each.empty for each in arguments])
    if isinstance(empty, pa.Scalar):
        return TypedNode(Constant(empty), empty)
    return TypedNode(replace(node, arguments=tuple(each.node for each in arguments)), empty)


def _call(call: FunctionCall, arguments: list[TypedNode]) -> TypedNode:
    """Gives the constant of a comparison, or the values of `is_in`, the type of the other side."""
    if call.function in (*COMPARISONS, "is_in"):
        left, right = arguments
        if isinstance(right.node, Constant):
            right = _typed_like(left, right, call)
        elif isinstance(left.node, Constant):
            left = _typed_like(right, left, call)
        arguments = [left, right]
    return _typed(call, arguments)


def _typed_like(other: TypedNode, constant: TypedNode, call: FunctionCall) -> TypedNode:
    kind, values, is_set = other.empty.type, _constants(constant).drop_null(), call.function == "is_in"
    if not len(values):
        return _constant(pa.nulls(0 if is_set else 1, kind), call)
    if comparisons.is_number(kind) and comparisons.is_number(values.type):
        values = comparisons.rounded_for(kind, values)
        exact = comparisons.held_by(kind, values)
        values = exact if is_set or len(exact) else values
    elif kind == pa.timestamp("us") and pa.types.is_timestamp(values.type):  # stored times are in UTC and name no zone
        values = values.view(pa.timestamp(values.type.unit))
    elif kind == pa.timestamp("us") and comparisons.is_text(values.type):
        values = pa.concat_arrays([_time(other.node, values[at : at + 1]) for at in range(len(values))])
    return _constant(values, call)


def _constants(constant: TypedNode) -> pa.Array:
    value = constant.empty
    values = value.values if isinstance(value, pa.ListScalar) else pa.repeat(value, 1)
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _constant(values: pa.Array, call: FunctionCall) -> TypedNode:
    value = pa.ListArray.from_arrays([0, len(values)], values)[0] if call.function == "is_in" else values[0]
    return TypedNode(Constant(value), value)


def _time(other: ExpressionNode, text: pa.Array) -> pa.Array:
    for zone in (None, "UTC"):
        try:
            return text.cast(pa.timestamp("us", zone)).view(pa.timestamp("us"))
        except pa.ArrowInvalid:
            continue
    subject = wording.quote(other.name) if isinstance(other, FeatureReference) else "the other side"
    raise OptionError(
        "where",
        f"{subject} holds times, but {wording.quote(text[0].as_py())} is not one. "
        "Write it as 2024-03-31 or 2024-03-31T08:00:00.",
    )


def _refuse_ambiguous_ids(feature: Feature, words: pa.Array, constants: Sequence[pa.Array]) -> None:
    """A number is read as an id only if it cannot mean a name, or if both readings agree."""
    ids = pc.indices_nonzero(pc.match_substring_regex(words, _NUMBER))
    numbers = words.take(ids).cast(pa.float64())
    is_ambiguous = arrays.values(numbers, np.float64) != arrays.values(ids, np.uint64)
    if not feature.has_classes:  # a number can also mean one of the unknown values
        is_ambiguous[:] = True
    if 2 * len(ids) < len(words) - (0 if feature.has_classes else UNKNOWN + 1):  # a few numbers among words
        used = [each.cast(pa.float64(), safe=False) for each in constants]
        is_ambiguous &= np.isin(arrays.values(numbers, np.float64), pa.chunked_array(used, pa.float64()))
    if is_ambiguous.any():
        id_ = ids[int(is_ambiguous.argmax())].as_py()
        name, field = words[id_].as_py(), f"pc.field({feature.name!r})"
        raise OptionError(
            "where",
            f"a number can mean a value of {wording.quote(feature.name)} or an id, and the value "
            f"{wording.quote(name)} has the id {id_}. Write values as text, as in {field} == {wording.quote(name)}, "
            f'or compare them as numbers with {field}.cast("int64"). The value of an id is '
            f"data.vocabulary({feature.name!r})[id].",
        )
