import importlib
import os
import subprocess
import sys

import numba
import numpy as np

from helpers import run_python, write_files
from shardsmith.kernels import jit, kernel_cache, machine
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
    assert "Compiling code" in run_python(CODE, env=environment).stderr
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:20])
    assert run_python(CODE, env=environment).stdout.split() == ["0xe3069283", "True"]


def test_each_cpu_model_has_cache_files_of_its_own(tmp_path):
    """Machines of different models can share a cache folder."""
    for model in ({}, {"NUMBA_CPU_NAME": "generic"}):
        done = run_python(CODE, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | model)
        assert done.stdout.split()[0] == "0xe3069283"
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_kernel_runs_where_no_folder_takes_the_cache(tmp_path):
    (tmp_path / "file").touch()
    done = run_python(CODE, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")})
    assert done.stdout.split() == ["0xe3069283", "True"]


def test_a_process_waits_for_a_kernel_that_another_is_compiling(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    checksum.extend(np.zeros(1, np.uint8), 0)
    [own] = (each for each in jit.kernels_of([checksum.__name__]) if each.function.__name__ == "extend")
    entry, environment = kernel_cache.CacheEntry(own.function), os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with entry.locked():
        waiting = subprocess.Popen(
            [sys.executable, "-c", CODE], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
        )
        assert "Compiling code" in waiting.stderr.readline()
        entry.write(own.cache.read())
    assert waiting.communicate()[0].split() == ["0xe3069283", "False"]
    assert [path.suffix for path in tmp_path.iterdir()] == [".nbc"]


AHEAD = """
import threading
from shardsmith.system import resources
from shardsmith.kernels import jit
resources.worker_count = lambda: 2
jit.expect("shardsmith.reader.chunk_samples")
exec(%r)
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    print("a process was started")
    thread.join()
"""


def test_expected_kernels_compile_in_another_process_only_when_something_is_missing(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert "a process was started" in run_python(AHEAD % CODE, env=environment).stdout
    [drawing] = tmp_path.glob("shardsmith.reader.chunk_samples.*.nbc")
    drawing.unlink()
    assert run_python(AHEAD % CODE, env=environment).stdout.split() == ["0xe3069283", "False"]


PACKAGE = {
    "__init__.py": "",
    "codes.py": "import numpy as np\nBASE = 1\nSTEP = 20\nTABLE = np.array([300])\nUNUSED = 5\n",
    "far/__init__.py": "",
    "far/steps.py": "from shardsmith.kernels.jit import inline\nfrom made import codes\n"
    "@inline\ndef step(x):\n    return x + codes.STEP + codes.TABLE[0] + 4000\n",
    "top.py": "from shardsmith.kernels.jit import kernel\nfrom made.codes import BASE\nfrom made.far import steps\n"
    "@kernel\ndef total(x: int) -> int:\n    return steps.step(x) + BASE\n",
}


def test_a_change_to_anything_that_a_kernel_uses_compiles_it_again(tmp_path, monkeypatch):
    write_files(tmp_path / "made", PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def after(name, old, new):
        path = tmp_path / "made" / name
        path.write_text(path.read_text().replace(old, new))
        kernel_cache._file_digest.cache_clear()
        total = importlib.import_module("made.top").total(0)
        for module in [module for module in sys.modules if module.partition(".")[0] == "made"]:
            del sys.modules[module]
        return total, len(list(tmp_path.rglob("*.nbc")))

    assert after("codes.py", "", "") == after("codes.py", "UNUSED = 5", "UNUSED = 6") == (4321, 1)
    assert after("codes.py", "BASE = 1", "BASE = 2") == (4322, 2)
    assert after("codes.py", "20", "30") == (4332, 3)
    assert after("codes.py", "300", "400") == (4432, 4)
    assert after("far/steps.py", "4000", "5000") == (5432, 5)


def test_the_stamp_covers_the_file_of_the_cpu_instructions():
    used = list(kernel_cache._dependencies(checksum.extend, (), "shardsmith", set()))
    assert kernel_cache._file_digest(machine.__file__) in used


ALIASES = {
    "__init__.py": "",
    "steps.py": "from shardsmith.kernels.jit import inline\n"
    "@inline\ndef up(x):\n    return x + 1\n@inline\ndef down(x):\n    return x - 1\n",
    "choices.py": "import numpy as np\nfrom made import steps\nstep = steps.up\nItem = np.int8\n",
    "top.py": "from shardsmith.kernels.jit import kernel\nfrom made.choices import Item, step\n"
    "@kernel\ndef total(x: int) -> int:\n    return step(Item(x)) + 1000\n",
}


def test_a_changed_alias_compiles_the_kernel_again(tmp_path, monkeypatch):
    write_files(tmp_path / "made", ALIASES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    path, totals = tmp_path / "made/choices.py", []
    for old, new in (("", ""), ("steps.up", "steps.down"), ("int8", "int16")):
        path.write_text(path.read_text().replace(old, new))
        totals.append(importlib.import_module("made.top").total(256))
        for module in [module for module in sys.modules if module.partition(".")[0] == "made"]:
            del sys.modules[module]
    assert totals == [1001, 999, 1255]


def test_code_that_is_replaced_after_its_import_is_not_cached_as_the_new_code(tmp_path):
    path = write_files(tmp_path / "made", ALIASES) / "top.py"
    start = f"import sys; sys.dont_write_bytecode = True; sys.path.append({str(tmp_path)!r}); from made import top\n"
    upgrade = f"import pathlib; pathlib.Path(top.__file__).write_text({path.read_text().replace('1000', '2000')!r})\n"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run_python(start + upgrade + "print(top.total(0))", env=environment).stdout == "1001\n"
    assert run_python(start + "print(top.total(0))", env=environment).stdout == "2001\n"


def test_a_killed_process_does_not_keep_a_kernel_locked(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    code = (
        "import os; from shardsmith.kernels import kernel_cache; from shardsmith.records import checksum\n"
        "with kernel_cache.CacheEntry(checksum.extend.__wrapped__).locked(): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=False)
    assert len(list(tmp_path.glob("*.lock"))) == 1
    with kernel_cache.CacheEntry(checksum.extend.__wrapped__).locked(wait=False) as is_free:
        assert is_free
    assert not list(tmp_path.iterdir())
