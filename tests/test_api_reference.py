"""docs/api.md lists the whole public interface, as it really is."""

import re
from pathlib import Path

import pytest

from released.test_interface import RETURN_RESULTS, arguments, interface, result_members

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
ENTRIES = re.findall(r"^- `([\w.]+)(?:\(([^`]*)\))?`", PAGE, re.MULTILINE)


@pytest.fixture(scope="module")
def real():
    """The arguments of each public name, which is spelled as on the page."""
    found = {}
    for line in interface():
        match = re.fullmatch(r"(shardsmith[\w.]+)(\(.+\))?(?: is .*)?", line)
        if match and not re.search(r"\.__|\.input\.", match[1]):
            found.setdefault(".".join(match[1].split(".")[-2:]), set()).update(filter(None, [match[2]]))
    for name, own in found.items():
        if "(paths)" in own:  # a source, whose constructor passes its keywords on to its fields
            fields = {each for each in own if not re.match(r"\((0: paths|paths|kind|\*\*options)\b", each)}
            found[name] = {"(0: paths)", *fields}
    return found


def test_every_public_name_is_listed_once(real):
    assert sorted(name for name, _ in ENTRIES) == sorted(real)


def test_every_signature_has_the_real_arguments_positions_and_defaults(real):
    shown = {name: set(arguments("", eval(f"(lambda {text}: None)"))) - {""} for name, text in ENTRIES}
    assert shown == real


@pytest.mark.parametrize("name", RETURN_RESULTS)
def test_every_attribute_of_a_result_is_listed(name):
    [listed] = re.findall(rf"^\| `{name}`.*? \| (.*) \|$", PAGE, re.MULTILINE)
    assert set(re.findall(r"\w+", listed)) == {member.rpartition(".")[2] for member in result_members(name)}
