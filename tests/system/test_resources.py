import os
import re
from pathlib import Path

import psutil
import pytest

import shardsmith
from helpers import write_files
from shardsmith.system import resources

GIB = 1 << 30
V1 = "4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/other\n"
CASES = {
    "no control groups": (None, {}, 64, None),
    "v2 without limits": ("0::/\n", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, 64, None),
    "v2 in a container": ("0::/\n", {"cpu.max": "250000 100000\n", "memory.max": f"{GIB}\n"}, 3, GIB),
    "v2 with the limit on a parent": (
        "0::/pod/job\n",
        {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "800000 100000", "pod/job/memory.max": "1000"},
        1,
        1000,
    ),
    "v1 without limits": (
        V1,
        {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "9" * 18},
        64,
        None,
    ),
    "v1 on the host": (
        V1,
        {
            "cpu/job/cpu.cfs_quota_us": "400",
            "cpu/job/cpu.cfs_period_us": "100",
            "memory/job/memory.limit_in_bytes": "7",
        },
        4,
        7,
    ),
    "v1 in a container, which sees its group at the root": (
        V1,
        {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100", "memory/memory.limit_in_bytes": f"{GIB}"},
        2,
        GIB,
    ),
}


def pretend(monkeypatch, folder, membership, files):
    write_files(folder, files | ({"membership": membership} if membership else {}))
    monkeypatch.setattr(resources, "_MEMBERSHIP", folder / "membership")
    monkeypatch.setattr(resources, "_limits", resources._limits.__wrapped__)  # without its cache
    monkeypatch.setattr(resources, "_CGROUPS", folder)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.parametrize("case", CASES)
def test_the_limits_of_a_container_apply(monkeypatch, tmp_path, case):
    membership, files, cores, memory = CASES[case]
    pretend(monkeypatch, tmp_path, membership, files)
    assert (resources.cpu_count(), resources.memory_bytes()) == (cores, memory or psutil.virtual_memory().total)


@pytest.mark.parametrize(("memory", "workers"), [(2 * GIB, 4), (1000, 1)])
def test_there_are_no_more_workers_than_the_memory_holds(monkeypatch, tmp_path, memory, workers):
    pretend(monkeypatch, tmp_path, "0::/\n", {"memory.max": str(memory)})
    assert resources.worker_count() == workers


def test_no_other_module_counts_cores():
    pattern = re.compile(r"(os|joblib|multiprocessing)\.cpu_count|sched_getaffinity")
    files = Path(shardsmith.__file__).parent.rglob("*.py")
    assert [file.name for file in files if pattern.search(file.read_text())] == ["resources.py"]
