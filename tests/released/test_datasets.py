"""The datasets in the format-N folders were written by a release. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from released import samples
from shardsmith import reader
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import FORMAT_VERSION
from shardsmith.tools import verify

HERE = Path(__file__).parent
RELEASED = sorted(HERE.glob("format-*/*"))


@pytest.fixture(params=RELEASED, ids=lambda path: f"{path.parent.name} {path.name}")
def old(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name, symlinks=True)


def in_any_split(records):
    return sorted(repr(row | {"in split": None}) for row in records)


def test_each_format_has_each_kind():
    for number in range(1, FORMAT_VERSION + 1):
        folders = list(HERE.glob(f"format-{number}/*"))
        assert {path.name for path in folders} == set(samples.NAMES[number])
        manifests = [json.loads((path / "dataset/manifest.json").read_text()) for path in folders]
        assert {manifest["format_version"] for manifest in manifests} == {number}


def test_it_opens_with_the_same_values(old):
    pinned, folder = json.loads((old / "values.json").read_text()), DatasetFolder(old / "dataset")
    assert (samples.values(old / "dataset"), verify.problems(folder, folder.manifest())) == (pinned, {})
    loaders = [reader.Loader(old / "dataset", split, fill=0) for split in reader.open(old / "dataset").splits]
    assert sum(len(samples.labels_of(batch)) for loader in loaders for batch in loader) == len(pinned["records"])


def test_a_saved_reader_state_resumes_in_the_same_order(old):
    pinned, loader = json.loads((old / "state.json").read_text()), samples.loader(old.name, old / "dataset")
    assert samples.labels_from(loader, loader.resume(pinned["state"])) == pinned["labels"]


@pytest.mark.parametrize("on_missing", ["fail", "keep"], ids=["with its inputs", "without them"])
def test_it_takes_a_nightly_update(old, on_missing):
    pinned, raw = json.loads((old / "values.json").read_text()), old / "raw"
    samples.add_input(old.name, raw, 3)
    fresh = samples.values(samples.convert(old.name, raw, old / "fresh", schema_from=old / "dataset").path)
    if on_missing == "keep":
        shutil.rmtree(raw)
        samples.add_input(old.name, raw, 3)
    version = reader.open(old / "dataset").version
    assert samples.convert(old.name, raw, old / "dataset", on_missing=on_missing).version == version + 1
    found = samples.values(old / "dataset")
    assert in_any_split(found["records"]) == in_any_split(fresh["records"])  # a new dataset may have another split key
    assert [row for row in found["records"] if row in pinned["records"]] == pinned["records"] != found["records"]
    assert (found["vocabularies"], found["rejects"]) == (pinned["vocabularies"], pinned["rejects"])
    assert samples.values(old / "dataset", version=version) == pinned


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: f"{path.parent.name} {path.name}")
def test_the_first_run_after_an_upgrade_reads_the_inputs_again_and_changes_no_record(released, tmp_path):
    old = samples.restore(released, tmp_path)
    first, second = (samples.convert(old.name, old / "raw", old / "dataset") for _ in range(2))
    assert (second.published, second.tasks_run) == (False, 0)
    if released.parent.name != f"format-{FORMAT_VERSION}":
        assert (first.published, first.tasks_reused) == (True, 0)
    assert json.loads((old / "dataset/manifest.json").read_text())["format_version"] == FORMAT_VERSION
    assert samples.values(old / "dataset") == json.loads((old / "values.json").read_text())
