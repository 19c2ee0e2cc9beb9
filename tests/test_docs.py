"""The examples in the README and the docs run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import page_files
from benchmarks import chart
from shardsmith.conversion import recipe_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def examples(page):
    """Leaves out the project's own scripts, which set up environments. CI runs those itself."""
    blocks = re.findall(r"```(sh|python|toml)\n(.*?)```", page.read_text(), re.DOTALL)
    return [(language, code) for language, code in blocks if not code.startswith("scripts/")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    Path("scripts").symlink_to(ROOT / "scripts")
    page_files.write(name_of(page), tmp_path)
    names = {}
    for language, code in examples(page):
        if language == "sh":
            assert subprocess.run(["bash", "-ec", code]).returncode == 0, code
        elif language == "python":
            exec(code, names)
        elif "[[sources]]" in code:  # a recipe, which a comment in its first line may name for the examples after it
            named = re.match(r"# (\S+\.toml)\n", code)
            (recipe := tmp_path / (named[1] if named else "recipe.toml")).write_text(code)
            recipe_file.load(recipe)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    ):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_chart_shows_the_figures_of_the_page():
    page = (ROOT / "docs" / "performance.md").read_text()
    assert (ROOT / "docs" / "ratios.svg").read_text() == chart.draw(page) != chart.draw("")
