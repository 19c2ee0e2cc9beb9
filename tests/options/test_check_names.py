import ast
import importlib
import re
from pathlib import Path

import pytest

import shardsmith
from shardsmith.options.check_names import CHECKS

PACKAGE = Path(shardsmith.__file__).parent


def raised_checks():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Doubt":
                module = importlib.import_module(".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts))
                yield eval(ast.unparse(node.args[0]), vars(module))


def test_the_code_and_the_docs_have_the_same_checks():
    page = (Path(__file__).parents[2] / "docs" / "checks.md").read_text()
    assert sorted(re.findall(r"^\| `([a-z0-9-]+)` \|", page, re.MULTILINE)) == sorted(set(raised_checks())) == [*CHECKS]


def test_a_misspelt_check_is_refused(tmp_path):
    with pytest.raises(shardsmith.UsageError, match=r'allow.*no check "total-rows".*"total-row"'):
        shardsmith.convert(shardsmith.Table([{"x": 1}]), tmp_path / "out", allow=["total-rows"])
    assert not (tmp_path / "out").exists()
