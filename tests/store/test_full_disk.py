"""Every command that writes explains a full disk, for which a limit on the size of files stands in."""

import contextlib
import errno
import resource
from pathlib import Path

import pytest

import shardsmith
from helpers import files_in, numbered_csv
from shardsmith import Table
from shardsmith.conversion import recipe_file
from shardsmith.options.recipe import Recipe


@contextlib.contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def repair(folder):
    (folder / "out/manifest.json").unlink()
    shardsmith.verify(folder / "out", repair=True)


COMMANDS = {
    "export": lambda folder: shardsmith.export(folder / "out", folder / "own/exported", "dali"),
    "report": lambda folder: shardsmith.report(folder / "out", folder / "own/report.html"),
    "recipe": lambda folder: recipe_file.save(Recipe(sources=[Table("a.csv")], output="out"), folder / "own/a.toml"),
    "rollback": lambda folder: shardsmith.rollback(folder / "out"),
    "repair": repair,
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, command):
    for rows in (50, 60):
        shardsmith.convert(Table(numbered_csv(tmp_path / "a.csv", rows)), tmp_path / "out", workers=1)
    shardsmith.report(tmp_path / "out", tmp_path / "own/report.html")
    before = files_in(tmp_path / "own")
    with pytest.raises(shardsmith.Error, match=rf"{tmp_path.name}/o.*: File too large. Free some space"), full_disk():
        COMMANDS[command](tmp_path)
    assert files_in(tmp_path / "own") == before


def test_links_that_cannot_all_be_made_are_all_left_out(tmp_path, monkeypatch):
    symlink = Path.symlink_to

    def only_the_first(link, target):
        if any(link.parent.iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")
        symlink(link, target)

    monkeypatch.setattr(Path, "symlink_to", only_the_first)
    shardsmith.convert(Table(numbered_csv(tmp_path / "a.csv", 50)), tmp_path / "out", split="a=0.5,b=0.5", workers=1)
    assert list((tmp_path / "out/current").iterdir()) == []
