"""Draws the ratios of docs/performance.md as docs/ratios.svg: python scripts/benchmarks/chart.py"""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[2] / "docs"

_LEFT, _DECADE, _LINE = 470, 130, 22
_ROW = re.compile(r"\| (.*?) ?\| (.+?) \|.+\|.+\| \**([\d.]+)x\** \| ([\d.]+)x \| [\d.]+x \|")


def draw(page: str) -> str:
    """Takes each row that ends with a ratio, a target and a goal."""
    shapes, work = [], ""
    rows = [match.groups() for match in map(_ROW.fullmatch, page.splitlines()) if match]
    for place, (named, peer, ratio, target) in enumerate(rows):
        work, y = named or work, 12 + place * _LINE
        end, mark = (_LEFT + _DECADE * math.log10(float(each)) for each in (ratio, target))
        colour = "#2f7d5b" if float(ratio) >= float(target) else "#c9772b"
        label = escape(f"{work} / {peer}".replace("`", ""))
        shapes += [
            f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{max(end - _LEFT, 1):.0f}" height="16" fill="{colour}"/>',
            f'<rect x="{mark - 1:.0f}" y="{y - 2}" width="2" height="20"/>',
            f'<text x="{max(end, mark) + 6:.0f}" y="{y + 12}">{ratio}x</text>',
        ]
    height = 50 + len(rows) * _LINE
    key = "Times as fast as the peer, on a log scale. The black mark is the target."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}" style="font: 11px sans-serif">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            f'<text x="410" y="{height - 12}" text-anchor="middle">{key}</text>',
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    (DOCS / "ratios.svg").write_text(draw((DOCS / "performance.md").read_text()))
