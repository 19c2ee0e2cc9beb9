import os

import numpy as np

from helpers import run_python
from shardsmith.records import checksum

CODE = """
import sys, numpy as np
from shardsmith.records import checksum
print(hex(checksum.extend(np.frombuffer(b"123456789", np.uint8), 0)), "numba.np.linalg" in sys.modules)
"""


def test_a_cached_kernel_loads_without_the_compiler():
    checksum.extend(np.zeros(1, np.uint8), 0)
    done = run_python(CODE)
    assert (done.stdout.split(), done.stderr) == (["0xe3069283", "False"], "")


def test_a_cache_that_was_cut_short_is_written_again(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert "Compiling kernels" in run_python(CODE, env=environment).stderr
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:20])
    assert run_python(CODE, env=environment).stdout.split() == ["0xe3069283", "True"]
