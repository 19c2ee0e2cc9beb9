"""Finds two things in the XML of an `.xlsx` file that change what its cells show, and that calamine does not report."""

import os
import re
import zipfile
from typing import IO
from xml.etree import ElementTree

# openpyxl leaves the result of a formula empty, and XlsxWriter writes 0.
_UNCALCULATED = re.compile(rb'<c r="(\w+)"[^<]*<f[^<]*</f>(?:<v>0?</v>|<v ?/>)?</c>')
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def read(file: IO[bytes], sheet_name: str) -> tuple[str | None, dict[int, str]]:
    """Returns a cell whose formula has no result, and by column any format that pads with zeros, such as `000-00`."""
    try:
        archive = zipfile.ZipFile(file)
        parts = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml")
        workbook, relations, styles = (ElementTree.fromstring(archive.read(part)) for part in parts)
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):  # a workbook of another format
        return None, {}
    # A library that has not calculated its formulas asks the program that opens the file to do it.
    is_from_library = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    formats = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    used = (re.sub(r'[\\"]', "", formats.get(each.get("numFmtId"), "")) for each in styles.iterfind("{*}cellXfs/*"))
    codes = {b"%d" % style: code for style, code in enumerate(used) if re.fullmatch("0[-0 ]*0", code)}
    if not is_from_library and not codes:
        return None, {}
    [relation] = (each.get(_RELATION) for each in workbook.iterfind("{*}sheets/*") if each.get("name") == sheet_name)
    [target] = (each.attrib["Target"] for each in relations if each.get("Id") == relation)
    xml = archive.read(os.path.join("xl", target).lstrip("/"))
    cell = _UNCALCULATED.search(xml) if is_from_library and b"</f>" in xml else None
    styled = dict(re.findall(rb'<c r="([A-Z]+)\d+" s="(%b)"(?: t="n")?>' % b"|".join(codes), xml)) if codes else {}
    return cell[1].decode() if cell else None, {_column(letters): codes[style] for letters, style in styled.items()}


def as_code(number: int, code_format: str) -> str:
    """Returns a whole number as its format shows it."""
    places = code_format.count("0")
    digits = f"{number:0{places}}"
    return digits[:-places] + code_format.replace("0", "{}").format(*digits[-places:])


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1
