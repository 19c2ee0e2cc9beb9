"""Real processes, really killed."""

import resource
import signal
import subprocess
import time

import psutil
import pytest

from helpers import files_in, numbered_csv, run_cli, shardsmith_command


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    arguments = [
        "convert",
        "table",
        numbered_csv(folder / "in.csv", 600_000),
        "--shard-size",
        "100kB",
        "--workers",
        2,
        "-o",
    ]
    assert run_cli(*arguments, folder / "undisturbed").returncode == 0
    return arguments, files_in(folder / "undisturbed")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("victim", "number", "status", "message"),
    [
        ("parent", signal.SIGINT, 130, "Interrupted"),
        ("parent", signal.SIGTERM, 143, "Interrupted"),
        ("parent", signal.SIGKILL, -9, ""),
    ],
)
def test_a_killed_run_leaves_no_worker_and_the_same_command_finishes_it(job, tmp_path, victim, number, status, message):
    arguments, undisturbed = job
    out = tmp_path / "out"
    with psutil.Popen(shardsmith_command(*arguments, out), stderr=subprocess.PIPE, text=True) as parent:
        wait_until(lambda: any(out.glob("staging/*.task")))
        family = parent.children(recursive=True)
        worker = next(child for child in family if "LokyProcess" in " ".join(child.cmdline()))
        (parent if victim == "parent" else worker).send_signal(number)
        errors = parent.communicate(timeout=120)[1]
    assert (parent.returncode, message in errors, "Traceback" in errors) == (status, True, False)
    wait_until(lambda: all(map(is_gone, family)))
    assert not (out / "manifest.json").exists()

    rerun = run_cli(*arguments, out, "--json")
    assert '"tasks_reused": 0' not in rerun.stdout
    assert files_in(out) == undisturbed


def test_a_write_that_fails_gives_a_clear_error(job, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9_000_000, 9_000_000))

    done = run_cli(*job[0][:3], "-o", tmp_path / "out", preexec_fn=limit_files)
    assert (done.returncode, "Make room" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert list((tmp_path / "out" / "staging").iterdir()) == []
