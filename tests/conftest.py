import importlib.util
import itertools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import shardsmith
from shardsmith import reader

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# A URL in a test that starts no store must not lead off this machine.
os.environ |= dict.fromkeys(("AWS_ENDPOINT_URL_S3", "STORAGE_EMULATOR_HOST"), "http://127.0.0.1:9")

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **_common)
settings.register_profile("long", max_examples=3000, **_common)  # scripts/test --hypothesis-profile long
settings.load_profile("quick")


def pytest_make_parametrize_id(val, argname):
    """Keeps bytes out of test names, which must be the same in every worker: gzip and zip data hold the time."""
    return argname if isinstance(val, bytes) else None


def pytest_addoption(parser):
    parser.addoption("--all-installed", action="store_true", help="Fail a test marked `needs` instead of skipping it.")


def pytest_runtest_setup(item):
    """Skips a test that needs a module or a program which `scripts/test` does not install."""
    for name in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not (shutil.which(name) or importlib.util.find_spec(name)):
            stop = pytest.fail if item.config.getoption("--all-installed") else pytest.skip
            stop(f"{name} is not installed")


@pytest.fixture
def samples():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / "table"
    if not folder.is_dir():
        pytest.skip("the public samples are not beside this checkout")
    return folder


class Converted:
    def __init__(self, summary):
        self.summary, self.path = summary, summary.path
        self.data = reader.open(summary.path)
        self.notes = "\n".join(summary.notes)
        self.types = {name: feature.describe() for name, feature in self.data.features.items()}

    @property
    def columns(self):
        return self.data.read().to_pydict()

    @property
    def rejects(self):
        return [(row["line"], row["column"], row["value"]) for row in self.data.rejects().to_pylist()]


@pytest.fixture
def convert(tmp_path):
    """Converts text or bytes, a path, or a DataFrame into a new folder. Options go where they belong."""
    numbers = itertools.count()

    def run(source, name="in.csv", **options):
        folder = tmp_path / f"run{next(numbers)}"
        folder.mkdir()
        if isinstance(source, str | bytes):
            (folder / name).write_bytes(source.encode() if isinstance(source, str) else source)
            source = folder / name
        own = {
            key: options.pop(key) for key in list(options) if key in shardsmith.Table.model_fields and key != "split"
        }
        return Converted(shardsmith.convert(shardsmith.Table(source, **own), folder / "out", **options))

    return run


@pytest.fixture
def build(tmp_path):
    """Converts any source into a new folder."""
    numbers = itertools.count()
    return lambda source, **options: Converted(shardsmith.convert(source, tmp_path / f"out{next(numbers)}", **options))
