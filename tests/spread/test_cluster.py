import importlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import cloudpickle
import distributed
import pytest

import shardsmith
from helpers import numbered_csv, write_files
from outside_kinds import FASTA, fasta, install
from shardsmith import reader
from shardsmith.conversion.workers import cluster as cluster_module
from spread.kinds import SOURCES, shard_names, write_inputs


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    """Two worker processes, each with a temporary folder of its own, as on two hosts."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    settings = {"distributed.scheduler.allowed-failures": 0, "distributed.worker.profile.enabled": False}
    with (
        distributed.client.dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,
            dashboard_address=None,
            silence_logs=60,
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as started,
        distributed.Client(started, set_as_default=False) as client,
    ):
        client.run(lambda dask_worker: setattr(__import__("tempfile"), "tempdir", dask_worker.local_directory))
        yield client


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("raw"))


def test_histories_in_a_bucket_continue_on_any_worker(cluster, bucket, tmp_path):
    def night(day, out, **options):
        rows = "".join(f"{n},{n * 7 % 500},{n % 97}\n" for n in range(day * 9000, (day + 1) * 9000))
        (tmp_path / f"{day}.csv").write_text(f"t,user,item\n{rows}")
        source = shardsmith.Table(tmp_path / "*.csv", vocab="item", lags="item=3", min_lags=0, series="user")
        shardsmith.convert(source, out, split_by="t", split_last={"val": 4000}, shard_size="70kB", **options)

    night(0, bucket.url, scheduler=cluster.scheduler.address)
    night(1, bucket.url, workers=2)
    night(2, bucket.url, scheduler=cluster.scheduler.address)
    data = shardsmith.reader.open(bucket.url)
    rows, words = data.read("train").to_pydict(), data.vocabulary("item")
    expected = [[str(n % 97) for n in range(t % 500, t, 500)[-3:]] for t in range(23_000)]
    assert [[words[n] for n in ids] for ids in rows["item_lags"]] == expected


def test_a_cluster_writes_the_bytes_that_joblib_does(cluster, raw, tmp_path, monkeypatch):
    wanted = {}
    for kind, source in SOURCES.items():
        workers = 2 if kind == "table" else None
        wanted[kind] = shardsmith.convert(source(raw), tmp_path / kind, shard_size="200kB", workers=workers)
    for name in ("execution.task.Task.run", "execution.vocabularies.CountJob.run", "planning.scanning._ScanJob.run"):
        monkeypatch.setattr(f"shardsmith.conversion.{name}", None)  # none of it happens in this process
    monkeypatch.setattr("shardsmith.sources.table.kind.TableKind.cut", None)
    for kind, source in SOURCES.items():
        options = {"shard_size": "200kB", "scheduler": cluster.scheduler.address}
        done = shardsmith.convert(source(raw), tmp_path / f"{kind} spread", **options)
        assert shard_names(done.path) == shard_names(wanted[kind].path), kind
        assert not shardsmith.convert(source(raw), done.path, **options).tasks_run


def test_a_kind_from_another_package_runs_on_the_cluster(cluster, bucket, tmp_path, monkeypatch):
    site = str(install(tmp_path / "site", "fasta_kind", FASTA, fasta="Fasta"))
    monkeypatch.syspath_prepend(site)
    cluster.run(lambda: sys.path.append(site))
    bucket.put({f"raw/{k}.fa": fasta(range(3000 * k, 3000 * k + 3000)) for k in range(3)})
    source = importlib.import_module("fasta_kind").Fasta(f"{bucket.url}/raw", label="family")
    local = shardsmith.convert(source, tmp_path / "local", shard_size="70kB", workers=1)
    done = shardsmith.convert(source, tmp_path / "spread", shard_size="70kB", scheduler=cluster.scheduler.address)
    del sys.modules["fasta_kind"]
    assert (done.records, done.tasks_run > 1) == ({"train": 9000}, True)
    assert shard_names(done.path) == shard_names(local.path)


@pytest.mark.parametrize("kind", ["table", "pairs"])
def test_hosts_that_share_only_a_store(kind, cluster, raw, bucket, tmp_path):
    bucket.mirror(raw, "raw")
    done = shardsmith.convert(
        SOURCES[kind](f"{bucket.url}/raw"), f"{bucket.url}/out", scheduler=cluster.scheduler.address
    )
    assert shard_names(done.path) == shard_names(shardsmith.convert(SOURCES[kind](raw), tmp_path / "out").path)
    assert not bucket.keys("out/staging")
    left = cluster.run(lambda dask_worker: list(Path(dask_worker.local_directory).glob("shardsmith-*")))
    assert not any(left.values())


def troubled(folder, trouble):
    """Returns three files, and a function that has trouble with the second in a worker."""
    parent = os.getpid()

    def function(batch):
        if os.getpid() != parent and batch["id"][0].as_py() == 2000:
            trouble()
        return batch

    paths = [numbered_csv(folder / f"{i}.csv", 2000, 2000 * i) for i in range(3)]
    return shardsmith.Table(paths, function=function, function_version="1")


def test_a_killed_worker_changes_nothing(cluster, tmp_path):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    source = troubled(tmp_path, die_once)
    done = shardsmith.convert(source, tmp_path / "out", shard_size="200kB", scheduler=cluster.scheduler.address)
    assert (tmp_path / "died").exists()
    assert shard_names(done.path) == shard_names(shardsmith.convert(source, tmp_path / "b", shard_size="200kB").path)


def test_a_task_that_keeps_killing_workers_is_named(cluster, tmp_path):
    source = troubled(tmp_path, lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(shardsmith.Error, match=r"the task for \S*/1\.csv killed its worker"):
        shardsmith.convert(source, tmp_path / "out", shard_size="200kB", scheduler=cluster.scheduler.address)
    done = shardsmith.convert(source, tmp_path / "out", shard_size="200kB")
    assert done.tasks_reused
    assert reader.open(done.path).read()["id"].to_pylist() == list(range(6000))


def test_a_stalled_task_is_named(cluster, tmp_path):
    def wait():
        while not (tmp_path / "go on").exists():
            time.sleep(0.05)

    source, options = troubled(tmp_path, wait), {"scheduler": cluster.scheduler.address, "shard_size": "200kB"}
    cluster.wait_for_workers(2)
    cluster.run(lambda: __import__("shardsmith.conversion.api") and None)
    with pytest.raises(shardsmith.Error, match=r"the task for \S*\.csv.* made no progress for 2 s"):
        shardsmith.convert(source, tmp_path / "out", stall_timeout=2, **options)
    (tmp_path / "go on").touch()


def test_a_worker_that_does_not_share_the_output_is_found_out(cluster, raw, tmp_path):
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("it needs a path that means another folder in each process")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        with pytest.raises(shardsmith.Error, match="does not see /proc/self/cwd/out"):
            shardsmith.convert(SOURCES["svm"](raw), "/proc/self/cwd/out", scheduler=cluster.scheduler.address)


def test_a_wrong_address_is_explained(raw, tmp_path):
    with pytest.raises(shardsmith.Error, match="no Dask scheduler answers"):
        shardsmith.convert(SOURCES["svm"](raw), tmp_path / "out", scheduler="nonsense://127.0.0.1")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["table", "svm", "pairs"])
def test_a_cluster_writes_the_packed_bytes_that_one_process_does(cluster, raw, tmp_path, kind):
    local = shardsmith.convert(SOURCES[kind](raw), tmp_path / "local", layout="packed", workers=1)
    done = shardsmith.convert(
        SOURCES[kind](raw), tmp_path / "out", layout="packed", scheduler=cluster.scheduler.address
    )
    assert shard_names(done.path) == shard_names(local.path)


def test_workers_get_a_stream_and_a_side_table_through_the_store(cluster, bucket):
    bucket.put({"users.csv": "user,age\n1,30\n2,40\n", "first.csv": "user\n2\n"})
    rows = shardsmith.Table(({"user": i % 3} for i in range(6000)), join=f"{bucket.url}/users.csv=user")
    sources = [shardsmith.Table(f"{bucket.url}/first.csv"), rows]
    done = shardsmith.convert(sources, f"{bucket.url}/out", scheduler=cluster.scheduler.address, shard_size=70_000)
    assert reader.open(done.path).read()["age"].to_pylist() == [40] + [None, 30, 40] * 2000


def test_workers_run_the_edited_helper_of_a_function(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = "import cluster_helper\ndef read(path):\n    return {'x': cluster_helper.X}\n"
    for folder, value in (("a", 1), ("a", 2), ("b", 3)):
        files = {"raw/1.txt": "", "steps.py": module, "cluster_helper.py": f"X = {value}"}
        monkeypatch.chdir(write_files(tmp_path / folder, files))
        source = shardsmith.Files("raw", read="steps:read", version=value)
        shardsmith.convert(source, "out", scheduler=cluster.scheduler.address)
        assert reader.open("out").read()["x"].to_pylist() == [value]


def test_workers_with_other_code_of_the_same_version_are_refused(cluster, tmp_path, monkeypatch):
    package = shutil.copytree(Path(shardsmith.__file__).parent, tmp_path / "copy", ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(cluster_module, "__file__", str(package / "conversion/workers/cluster.py"))
    monkeypatch.setattr(cluster_module, "_release", cluster_module._release.__wrapped__)
    source, options = shardsmith.Table(numbered_csv(tmp_path / "a.csv", 3)), {"scheduler": cluster.scheduler.address}
    shardsmith.convert(source, tmp_path / "same", **options)
    (package / "parsing/text_rows.py").write_text("# another commit")
    with pytest.raises(shardsmith.Error, match=r"has Shardsmith .* restart the workers"):
        shardsmith.convert(source, tmp_path / "other", **options)
