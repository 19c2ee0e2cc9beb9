"""Each feature type describes itself, so that the reader and the tools need not know the types."""

import typing

import pyarrow as pa
import pytest

from shardsmith import reader
from shardsmith.features.catalog import AnyFeature
from shardsmith.features.image import ImageFeature
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.features.sparse import SparseFeature
from shardsmith.features.tokens import TokensFeature
from shardsmith.kernels import arrays

TYPES = typing.get_args(typing.get_args(AnyFeature)[0])
TOKENS, SPARSE = TokensFeature.of("x", 3, "head"), SparseFeature(name="x", width=9, binary=False)


@pytest.mark.parametrize("kind", TYPES)
def test_the_views_that_a_type_names_exist_and_include_its_default(kind):
    shaped = [kind(name="x", item="int8", shape=(first, 2)) for first in (3, None)] if kind.is_tensor else [kind]
    if kind is List:
        shaped = [List(name="x", item="int64"), List(name="x", item="int64", role="label", size=3)]
    owner = ImageFeature if kind.is_annotation else kind  # boxes and masks follow the view of their image
    assert {each.default_view[0] for each in shaped} <= set(owner.views)
    assert set(kind.views) <= {*reader.__all__, "AsSparseTensor"}


@pytest.mark.parametrize(
    ("feature", "values", "shown", "items"),
    [
        (SCALARS["float32"](name="x"), [7.4, None], [7.4, None], 1),
        (SCALARS["timestamp"](name="x"), [86_400_000_000, None], ["1970-01-02 00:00:00", None], 1),
        (List(name="x", item="float32"), [[0.1, 0.2, 0.3], None, []], [[0.1, 0.2], None, []], 3),
        (TOKENS, [[2, 0, 1], [1]], [["c", "a"], ["b"]], 4),
        (SPARSE, [{"indices": [1, 2, 8], "values": [0.1, 1, 2]}], [{"indices": [1, 2], "values": [0.1, 1]}], 3),
    ],
)
def test_a_type_previews_and_measures_its_own_values(feature, values, shown, items):
    column = pa.array(values, feature.stored_type)
    assert feature.preview(column, pa.array(["a", "b", "c"]) if feature is TOKENS else None, 2) == shown
    gatherer = feature.gatherer()
    gatherer.add(column, arrays.present(column), len(column))
    found = gatherer.result()
    assert len(feature.items(column)) == (found.total_length or found.present) == items
