import numpy as np
import pyarrow as pa
import pytest

from shardsmith.features.gathering import GathererGroup
from shardsmith.features.scalars import SCALARS


@pytest.mark.parametrize(("offset", "length"), [(0, 1), (3, 64), (7, 65), (8, 128), (13, 500)])
def test_columns_that_share_a_call_get_the_statistics_that_numpy_gives(offset, length):
    random, total = np.random.default_rng(length), offset + length
    decimals = np.append(random.normal(1e3, 1, 20), [np.inf, np.nan, -2.5])
    values = {
        "int64": random.integers(-(2**63), 2**63, total),
        "uint64": random.integers(0, 2**64, total, np.uint64),
        "float32": random.choice(decimals, total).astype(np.float32),
        "float64": random.choice(decimals, total),
        "bool": random.random(total) < 0.3,
        "text": random.choice(["", "a", "longer"], total),
    }
    missing = {kind: random.random(total) < 0.1 * number for number, kind in enumerate(values)}
    chosen = random.random(length) < 0.8
    group = GathererGroup([SCALARS[kind](name=kind).gatherer() for kind in values])
    for _ in range(2):
        group.add([pa.array(each, mask=missing[kind])[offset:] for kind, each in values.items()], chosen)

    for (kind, each), gatherer in zip(values.items(), group.gatherers, strict=True):
        found, kept = gatherer.result(), each[offset:][chosen & ~missing[kind][offset:]]
        assert (found.present, found.missing) == (2 * len(kept), 2 * (chosen.sum() - len(kept)))
        if kind == "text":
            sizes = list(map(len, kept))
            assert (found.min_length, found.max_length) == (min(sizes, default=None), max(sizes, default=None))
        elif len(finite := kept[np.isfinite(kept)]):
            assert (found.finite, found.min, found.max) == (2 * len(finite), finite.min().item(), finite.max().item())
            assert (found.mean, found.std) == pytest.approx((finite.mean(dtype=float), finite.std(dtype=float)))
