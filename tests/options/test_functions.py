"""A recipe or a flag names a user's function as `module:name`."""

import pickle
import sys

import pytest
from click.testing import CliRunner

import shardsmith
from helpers import write_files
from shardsmith import Table, UsageError, reader
from shardsmith.cli.convert_commands import convert
from shardsmith.cli.convert_commands import run as run_command
from shardsmith.conversion import recipe_file, run

MODULE = """import pyarrow.compute as pc
def scale(batch):
    return batch.append_column("b", pc.multiply(batch["a"], {factor}))
value = 3
"""
RECIPE = """output = "out"
workers = 2
shard_size = 70000
[[sources]]
paths = "*.csv"
function = "secret_steps:scale"
function_version = 1
"""


@pytest.fixture(autouse=True)
def _own_path(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


def test_workers_find_the_module_beside_each_recipe_and_the_dataset_does_not_name_it(tmp_path):
    rows = "a\n" + "".join(f"{i}\n" for i in range(9000))
    for factor in (2, 30):  # the workers of the first run are used again for the second
        folder = tmp_path / f"job{factor}"
        write_files(folder, {"secret_steps.py": MODULE.format(factor=factor), "job.toml": RECIPE, "a.csv": rows})
        summary = run.run(recipe_file.load(folder / "job.toml"))
        assert summary.tasks_run > 1
        assert reader.open(folder / "out").read("train")["b"].to_pylist() == [i * factor for i in range(9000)]
        assert not any(b"secret_steps" in path.read_bytes() for path in (folder / "out").rglob("*") if path.is_file())
        assert run.run(recipe_file.load(folder / "job.toml")).tasks_run == 0


def test_a_flag_names_the_function_and_a_saved_recipe_keeps_it(tmp_path):
    files = {"steps/code.py": "from factors import FACTOR\n" + MODULE.format(factor="FACTOR"), "a.csv": "a\n1\n2\n"}
    write_files(tmp_path, files | {"factors.py": "FACTOR = 5"})
    flags = "--function steps.code:scale --function-version 1 --save-recipe job.toml"
    for command, words in ((convert, f"table a.csv -o out {flags}"), (run_command, "job.toml -o again")):
        result = CliRunner().invoke(command, words.split())
        assert result.exit_code == 0, result.output
    assert reader.open("again").read("train")["b"].to_pylist() == [5, 10]


def test_an_edited_module_is_read_again_and_replaces_no_installed_one(tmp_path):
    for factor in (2, 30):
        write_files(tmp_path, {"pickle.py": MODULE.format(factor=factor), "a.csv": "a\n1\n"})
        source = Table("a.csv", function="pickle:scale", function_version=factor)
        assert reader.open(shardsmith.convert(source, "out", rebuild=True).path).read("train")["b"][0].as_py() == factor
    assert sys.modules["pickle"] is pickle


def test_an_installed_module_is_found_after_pickling():
    assert (
        pickle.loads(pickle.dumps(Table("a", function="os.path:basename", function_version="1"))).function("a/b") == "b"
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("steps", "expected a function, or its name as MODULE:NAME"),
        ("steps.py:scale", "expected a function, or its name as MODULE:NAME"),
        (3, "expected a function"),
        ("absent:scale", 'there is no module "absent"'),
        ("absent.inner:scale", 'there is no module "absent.inner"'),
        ("steps:scael", 'has no function "scael".*scale'),
        ("steps:value", "is not a function"),
        ("broken:scale", "importing the module \"broken\" failed .*No module named 'not_installed'"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, name, message):
    write_files(tmp_path, {"steps.py": MODULE.format(factor=1), "broken.py": "import not_installed"})
    with pytest.raises(UsageError, match=message):
        Table("a.csv", function=name, function_version="1")
