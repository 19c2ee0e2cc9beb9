"""The page is a tree of elements and never a string, so no name or value can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from shardsmith.messages import wording

Child = Element | str | None


def tag(kind: str, /, *children: Child, **attributes: object) -> Element:
    """`kind` is a tag, and after dots its classes. In an attribute's name, _ stands for -."""
    name, *classes = kind.split(".")
    given = attributes | ({"class": " ".join(classes)} if classes else {})
    element = Element(name, {key.replace("_", "-"): wording.printable(str(value)) for key, value in given.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + wording.printable(child)
        elif child:
            element.text = (element.text or "") + wording.printable(child)
    return element


def table(header: Sequence[Child], rows: Iterable[Sequence[Child]], numbers: Sequence[int] = ()) -> Element:
    """The columns in `numbers` are aligned to the right."""

    def row(name: str, cells: Sequence[Child]) -> Element:
        return tag("tr", *(tag(f"{name}.number" if i in numbers else name, cell) for i, cell in enumerate(cells)))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div.scroll", tag("table", tag("thead", row("th", header)), body))


def note(*children: Child) -> Element:
    return tag("p.note", *children)
