import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import shardsmith
from helpers import run_python
from shardsmith.kernels import kernel_cache
from shardsmith.options.errors import Error, UsageError
from shardsmith.tools import compiling

PACKAGE = Path(shardsmith.__file__).parent
# Root could write all the same, unless it gives that right up.
AS_USER = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 and shutil.which("setpriv") else []

LOAD_EVERY_KERNEL = """
import importlib, pkgutil, sys
import shardsmith
from shardsmith.kernels import jit

for module in pkgutil.walk_packages(shardsmith.__path__, "shardsmith."):
    if module.name != "shardsmith.__main__":
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError:
            pass
for kernel in jit._kernels:
    kernel.load()
print(len(jit._kernels), "numba.np.linalg" in sys.modules)
"""


def test_afterwards_no_kernel_of_any_module_needs_the_compiler():
    summary = compiling.compile_kernels()
    done = run_python(LOAD_EVERY_KERNEL)
    assert done.stdout.split() == [str(summary.kernels), "False"], done.stderr
    assert "Compiling" not in done.stderr
    assert str(compiling.compile_kernels()).startswith(f"All {summary.kernels} kernels are already compiled for this")


# Two kernels stand for all here. They use the CPU's CRC instruction if the target has one.
COMPILE = """
import sys
from shardsmith.kernels import jit
from shardsmith.tools import compiling
compiling.all_kernels = lambda: jit.kernels_of(["shardsmith.records.checksum"])
print(compiling.compile_kernels(sys.argv[1], workers=1))
"""
USE = """
import numpy as np
from shardsmith.records import checksum
print(hex(checksum.extend(np.frombuffer(b"123456789", np.uint8), 0)))
"""


def install(site, source=PACKAGE, **options):
    shutil.copytree(source, site / "shardsmith", copy_function=shutil.copy, **options)  # with new modification times
    return site


def run_in(site, home, code, *arguments, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment |= {"PYTHONPATH": str(site), "HOME": str(home), **settings}
    command = [*AS_USER, sys.executable, "-B", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """An install that was compiled for any CPU, copied to another place and made read-only."""
    root = tmp_path_factory.mktemp("image")
    built = install(root / "built", ignore=shutil.ignore_patterns("*.nbc"))
    done = run_in(built, root / "builder", COMPILE, "generic")
    assert "Compiled 2 of 2 kernels for any" in done.stdout, done.stderr
    assert "every user of this install finds them" in done.stdout
    site = install(root / "site", built / "shardsmith")
    shutil.rmtree(built)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    yield site
    subprocess.run(["chmod", "-R", "u+w", site], check=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": ""}, {"NUMBA_CACHE_DIR": "/dev/null/cache"}],
    ids=["this CPU", "the plainest CPU", "another model", "another cache folder"],
)
def test_an_image_compiles_nothing_on_another_machine(image, tmp_path, settings):
    done = run_in(image, tmp_path, USE, **settings)
    assert (done.stdout, done.stderr) == ("0xe3069283\n", "")
    assert not any(tmp_path.iterdir())


def test_compiled_kernels_are_as_readable_as_any_new_file(image, tmp_path):
    (tmp_path / "new").touch()
    assert {path.stat().st_mode & 0o444 for path in image.rglob("*.nbc")} == {(tmp_path / "new").stat().st_mode & 0o444}


@pytest.mark.skipif(os.geteuid() == 0 and not AS_USER, reason="root can write to a read-only folder")
def test_a_read_only_install_compiles_into_the_users_cache_and_says_so(image, tmp_path):
    assert "other users will not find them" in run_in(image, tmp_path, COMPILE, "native").stdout
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has two portable targets")
def test_a_machine_loads_the_fastest_code_that_it_can_run(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    fast, plain = kernel_cache.portable_targets()
    entry = kernel_cache.CacheEntry(install)

    def on(cpu, features):
        monkeypatch.setattr(kernel_cache, "own_target", lambda: plain._replace(cpu=cpu, features=features))
        return entry

    on(plain.cpu, plain.features).write(b"plain")
    on(fast.cpu, fast.features).write(b"fast")
    on("newest", fast.features + ",+avx512f").write(b"newest")
    assert on("newest", fast.features + ",+avx512f").read() == b"newest"
    assert on("newest", fast.features + ",-avx512f").read() == b"fast"
    assert on("older", fast.features.replace("+avx2", "-avx2")).read() == b"plain"


def test_a_cache_folder_that_cannot_be_written_is_an_error(tmp_path):
    done = run_in(PACKAGE.parent, tmp_path, COMPILE, "native", NUMBA_CACHE_DIR="/dev/null/cache")
    assert "Cannot store compiled kernels in /dev/null/cache" in done.stderr


def test_a_process_that_fails_is_an_error_with_its_reason(monkeypatch):
    monkeypatch.setattr(compiling.precompile, "_PROGRAM", "raise OSError('No space left on device')")
    monkeypatch.setattr(kernel_cache.CacheEntry, "read", lambda *_: None)
    with pytest.raises(Error, match=r"Could not compile and store \d+ of \d+ kernels. OSError: No space left"):
        compiling.compile_kernels(workers=1)


@pytest.mark.parametrize(("options", "message"), [({"cpu": "pentium"}, 'cpu: "pentium"'), ({"workers": 0}, "got 0")])
def test_wrong_arguments_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        compiling.compile_kernels(**options)
