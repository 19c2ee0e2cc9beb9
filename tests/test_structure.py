"""Rules for the package's source that import-linter cannot check."""

import ast
import graphlib
import tomllib
import typing
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

import shardsmith
from shardsmith.features.catalog import AnyFeature

PACKAGE = Path(shardsmith.__file__).parent
TREES = {file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}
TYPES = typing.get_args(typing.get_args(AnyFeature)[0])
TYPE_NAMES = {kind.model_fields["type"].default for kind in TYPES}


def type_checks(tree):
    """Yields the lines that test for a feature class, or compare a `.type` with the names of feature types."""
    classes = {kind.__name__ for kind in TYPES}
    imported = {
        alias.asname or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("shardsmith.features")
        for alias in node.names
        if alias.name in classes
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            if imported & {part.id for part in ast.walk(node.args[1]) if isinstance(part, ast.Name)}:
                yield node.lineno
        elif isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(".type"):
            parts = list(ast.walk(node.comparators[0]))
            is_table = ast.unparse(node.comparators[0]).rpartition(".")[2].isupper()  # such as NUMBERS
            is_table = is_table and not isinstance(node.comparators[0], ast.Constant)
            if is_table or TYPE_NAMES & {part.value for part in parts if isinstance(part, ast.Constant)}:
                yield node.lineno


@pytest.mark.parametrize(
    ("code", "is_check"),
    [
        ("from shardsmith.features.lists import List; isinstance(f, int | List)", True),
        ("from shardsmith.features.ids import Id as Other; isinstance(f, Other)", True),
        ("f.element.type == 'text'", True),
        ("f.type not in ('int64', 'bool')", True),
        ("f.type in columns.NUMBERS", True),
        ("from shardsmith.options.sample_source import Tokens; isinstance(source, Tokens)", False),
        ("column.type == pa.string()", False),
    ],
)
def test_type_checks_are_recognized(code, is_check):
    assert any(type_checks(ast.parse(code))) == is_check


def test_only_features_know_which_type_a_feature_has():
    found = {name: list(type_checks(tree)) for name, tree in TREES.items() if not name.startswith("features/")}
    assert {name: lines for name, lines in found.items() if lines} == {}


def test_each_class_name_is_unique():
    places = defaultdict(list)
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(name)
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_no_files_import_each_other():
    """The graph also has the imports inside functions and those for type checking."""
    graph = grimp.build_graph("shardsmith", cache_dir=None, exclude_type_checking_imports=False)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(TREES)  # a cycle raises, with its files


def test_the_group_without_tensorflow_has_all_other_dependencies():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    others = [each for each in project["project"]["dependencies"] if not each.startswith(("keras", "tensorflow"))]
    assert project["dependency-groups"]["without-tensorflow"] == others
