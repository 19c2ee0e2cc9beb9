import random

import pytest

import fuzz


@pytest.mark.parametrize("name", fuzz.FORMATS)
def test_each_seed_converts_and_its_mutations_fail_cleanly(tmp_path, name):
    sound, chance = fuzz.FORMATS[name][0], random.Random(0)
    assert fuzz.attempt(name, sound, tmp_path)
    for _ in range(10):
        fuzz.attempt(name, fuzz.mutated(sound, chance), tmp_path)  # which asserts that the result verifies
