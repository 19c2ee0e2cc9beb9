"""Operations that have a special instruction on some CPUs give the same values on all."""

import os
from pathlib import Path

import numpy as np

from helpers import run_python
from shardsmith.kernels import lanes
from shardsmith.kernels.jit import Bytes, Ints, OutIntTable, kernel


@kernel
def _apply(data: Bytes, bits: int, mask: int, numbers: Ints, out: OutIntTable) -> None:
    lanes.store64(out[0], 0, lanes.unpack(data, 3, bits))
    lanes.store64(out[1], 0, lanes.expand(data, 3, mask))
    lanes.store64(out[2], 0, lanes.pick(data, 3, lanes.load64(numbers, 0)))


def test_the_operations_give_what_python_integers_do():
    random, out = np.random.default_rng(0), np.empty((3, 8), np.int64)
    widths = [*range(57), 64]
    for mask in range(256):
        data, bits, numbers = random.bytes(67), widths[mask % len(widths)], random.integers(0, 8, 8)
        _apply(np.frombuffer(data, np.uint8), bits, mask, numbers, out)
        whole, words = int.from_bytes(data[3:], "little"), np.frombuffer(data, np.uint64, offset=3).tolist()
        unpacked, expanded, picked = out.view(np.uint64).tolist()
        assert unpacked == [whole >> lane * bits & (1 << bits) - 1 for lane in range(8)]
        rest = iter(words)
        assert expanded == [next(rest) if mask >> lane & 1 else 0 for lane in range(8)]
        assert picked == [words[number] for number in numbers]


def test_they_do_so_on_a_cpu_without_vector_extensions(tmp_path):
    code = f"import runpy; runpy.run_path({__file__!r})['test_the_operations_give_what_python_integers_do']()"
    settings = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    assert run_python(code, env=os.environ | settings).returncode == 0
