"""S3 against a real server, which checks signatures and rights: SeaweedFS, where `weed` is installed."""

import contextlib
import json
import socket
import subprocess
import time
from pathlib import Path

import pyarrow.fs
import pytest

import shardsmith
from helpers import files_in
from shardsmith import reader
from shardsmith.filesystems import object_store
from shardsmith.store import history, publish
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools import verify
from spread.kinds import SOURCES, shard_names, write_inputs

store = object_store.ObjectStore()

pytestmark = pytest.mark.needs("weed")

RIGHTS = {"admin": ["Admin", "Read", "List", "Write"], "unlisted": ["Read:reads", "Write:reads"]}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def sign_in(patch, name):
    patch.setenv("AWS_ACCESS_KEY_ID", name)
    patch.setenv("AWS_SECRET_ACCESS_KEY", f"{name}-secret")
    object_store._client.cache_clear()


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}], "actions": actions}
        for name, actions in RIGHTS.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    flags = [f"-{part}.port{end}" for part in ("s3", "master", "volume", "filer") for end in ("", ".grpc")]
    ports = free_ports(len(flags))
    command = [
        *("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *("-master.volumeSizeLimitMB=16", "-volume.max=64", "-volume.minFreeSpace=0"),
        *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
    ]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("AWS_ENDPOINT_URL_S3", endpoint := f"http://127.0.0.1:{ports[0]}")
            sign_in(patch, "admin")
            system = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
            for _ in range(240):
                assert process.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(OSError):
                    socket.create_connection(("127.0.0.1", ports[0])).close()
                    system.create_dir("bucket")
                    break
                time.sleep(0.25)
            yield
        finally:
            process.kill()
            for port in ports:  # it puts these sockets into /tmp whatever its options say
                for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    path.unlink()
            object_store._client.cache_clear()


@pytest.fixture(scope="module")
def raw(server, tmp_path_factory):
    folder = write_inputs(tmp_path_factory.mktemp("raw"))
    # The server makes the first upload wait until 15 s after it has started.
    list(store.map(lambda name: store.write(f"s3://bucket/raw/{name}", folder / name), files_in(folder)))
    return folder


@pytest.mark.parametrize("kind", SOURCES)
def test_the_server_gives_the_shards_that_a_disk_does(kind, raw, tmp_path):
    local = shardsmith.convert(SOURCES[kind](raw), tmp_path / "out")
    remote = shardsmith.convert(SOURCES[kind]("s3://bucket/raw"), f"s3://bucket/out/{kind}")
    assert shard_names(remote.path) == shard_names(local.path)
    assert reader.open(remote.path).read() == reader.open(local.path).read()


def test_nights_upkeep_and_a_second_writer():
    folder, source = DatasetFolder("s3://bucket/nights"), shardsmith.Table("s3://bucket/logs/**/*.csv")
    for day in (1, 2):
        store.write(f"s3://bucket/logs/{day}/t.csv", f"n\n{day}\n".encode())
        done = shardsmith.convert(source, folder.root)
        assert (done.version, done.tasks_run, done.records) == (day, 1, {"train": day})
    with publish.writing(folder), pytest.raises(shardsmith.DatasetError, match="another run is writing"):
        shardsmith.convert(source, folder.root)
    store.delete("s3://bucket/logs/1/t.csv")
    assert shardsmith.convert(source, folder.root, on_missing="drop").records == {"train": 1}
    assert history.collect(folder, 0, 1).versions == (1, 2)
    assert not verify.problems(folder, folder.manifest())


def test_wrong_keys_and_a_missing_bucket_drop_nothing(raw, tmp_path, monkeypatch):
    def night(entry):
        source = shardsmith.Sparse([entry, raw / "svm"])
        return shardsmith.convert(source, tmp_path / "out", on_missing="drop")

    assert night("s3://bucket/raw/svm").records == {"train": 4}
    for name, bucket, message in (("admin", "other", "No such bucket"), ("unlisted", "bucket", "refused")):
        sign_in(monkeypatch, name)
        for entry in ("raw/svm", "raw/svm/*.svm", "raw/svm/a.svm"):
            with pytest.raises(shardsmith.Error, match=message):
                night(f"s3://{bucket}/{entry}")
    sign_in(monkeypatch, "unknown")
    with pytest.raises(shardsmith.Error, match="refused"):
        night("s3://bucket/raw/svm")
    sign_in(monkeypatch, "admin")
    assert reader.open(tmp_path / "out").splits == {"train": 4}
