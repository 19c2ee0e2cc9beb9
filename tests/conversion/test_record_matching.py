from collections import Counter

import numpy as np
import pytest

from shardsmith.conversion.record_matching import common


def hashes(values):
    return np.array([hash(("record", value)) for value in values], np.int64)


@pytest.mark.parametrize("seed", range(5))
def test_distinct_records_are_matched_in_any_order(seed):
    random = np.random.default_rng(seed)
    old, new = [*range(500), 7, 7], random.integers(0, 900, 300).tolist()
    old_mask, new_mask = common(hashes(old), hashes(new))
    both = Counter(old) & Counter(new)
    assert Counter(np.array(old)[old_mask].tolist()) == Counter(np.array(new)[new_mask].tolist()) == both


@pytest.mark.parametrize(("start", "stop"), [(0, 5), (0, 40), (960, 1000), (995, 1000), (0, 1000)])
def test_records_that_repeat_are_matched_as_a_head_or_a_tail(start, stop):
    old, more = (np.random.default_rng(seed).integers(0, 9, size).tolist() for seed, size in ((0, 1000), (1, 30)))
    new = old[start:stop] + (more if stop - start > 5 else [])
    old_mask, new_mask = common(hashes(old), hashes(new))
    assert (np.flatnonzero(old_mask).tolist(), new_mask.sum()) == (list(range(start, stop)), stop - start)


def test_records_that_are_equal_by_chance_are_not_matched():
    old, new = (np.random.default_rng(seed).integers(0, 9, size).tolist() for seed, size in ((0, 1000), (1, 30)))
    assert not any(mask.any() for mask in common(hashes(old), hashes(new)))


def test_either_side_may_be_empty():
    assert [mask.tolist() for mask in common(hashes([]), hashes([1]))] == [[], [False]]
    assert [mask.tolist() for mask in common(hashes([1]), hashes([]))] == [[False], []]
