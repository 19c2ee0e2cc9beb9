"""The examples in the README and the docs run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import made_up
import photos
import pytest
import segments

from benchmarks import chart
from helpers import run_cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

MORE_FILES = {
    "sequences.md": lambda folder: made_up.opcodes(folder / "raw", 20),
    "sparse.md": lambda folder: [made_up.chess(folder / name, 1, 100) for name in ("chunks", "held_out")],
    "pairs.md": lambda folder: made_up.matching(folder, 40),
    "images.md": lambda folder: photos.make_photos(folder / "photos", 30),
    "boxes.md": lambda folder: segments.make_scenes(folder / "scenes", 30),
    "frames.md": lambda folder: made_up.actions(folder / "jpegs", 12),
    "transforms.md": lambda folder: (made_up.clicks(folder / "clicks.csv", 200), made_up.sales(folder / "sales.csv")),
}
WITH_MISSING_VALUES = ("README.md", "reading.md", "training.md", "prediction.md", "looking.md", "numbers.md")


def examples(page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    return [(language, code) for language, code in blocks if not code.startswith("scripts/")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    Path("logs").mkdir()
    rows = [f"{i / 4},{i % 9},{i % 2}\n" for i in range(300)]
    if page.name in WITH_MISSING_VALUES:
        rows[::5] = [f",{i % 9 or ''},{i % 2}\n" for i in range(60)]
    for name in ("logs/day1.csv", "holdout.csv"):
        Path(name).write_text("price,position,clicked\n" + "".join(rows))
    if page.name in ("reading.md", "training.md", "looking.md", "selections.md"):
        run_cli("convert", "table", "logs", "-o", "clicks", "--label", "clicked", "--split", "train=0.9,val=0.1")
    MORE_FILES.get(page.name, str)(tmp_path)
    names = {}
    for language, code in examples(page):
        if language == "sh":
            assert subprocess.run(["bash", "-ec", code]).returncode == 0, code
        else:
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_chart_shows_the_figures_of_the_page():
    page = (ROOT / "docs" / "performance.md").read_text()
    assert (ROOT / "docs" / "ratios.svg").read_text() == chart.draw(page) != chart.draw("")
