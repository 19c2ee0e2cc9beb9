"""Draws the ratios of docs/performance.md as docs/ratios.svg: python scripts/benchmarks/chart.py"""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[2] / "docs"

_LABELS, _EVEN, _DECADE, _LINE = 470, 560, 120, 18
_ROW = re.compile(r"\| (.*?) ?\| (.+?) \|.+\|.+\| ([\d.]+)x \|")


def _bar(y: int, label: str, ratio: str) -> list[str]:
    end = round(_EVEN + _DECADE * math.log10(float(ratio)))
    colour = "#2f7d5b" if end >= _EVEN else "#c9772b"
    return [
        f'<text x="{_LABELS}" y="{y + 11}" text-anchor="end">{escape(label.replace("`", ""))}</text>',
        f'<rect x="{min(end, _EVEN)}" y="{y}" width="{max(abs(end - _EVEN), 1)}" height="14" fill="{colour}"/>',
        f'<text x="{max(end, _EVEN) + 6}" y="{y + 11}">{ratio}x</text>',
    ]


def draw(page: str) -> str:
    """Takes each row that has the work, a peer, two rates and their ratio, under the heading of its section."""
    shapes, y, heading, work = [], 30, "", ""
    for line in page.splitlines():
        if line.startswith("## "):
            heading = line.removeprefix("## ")
        elif match := _ROW.fullmatch(line):
            if heading:
                shapes.append(f'<text x="10" y="{y + 16}" font-weight="bold">{escape(heading)}</text>')
                heading, y = "", y + _LINE + 4
            work = match[1] or work
            shapes += _bar(y, f"{work} / {match[2]}", match[3])
            y += _LINE
    key = "Times as fast as the peer, on a log scale. Left of the line, the peer is faster."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{y + 10}" style="font: 11px sans-serif">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="{_EVEN}" y="20" text-anchor="middle">{key}</text>',
            *shapes,
            f'<rect x="{_EVEN}" y="30" width="1" height="{y - 30}"/>',
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    (DOCS / "ratios.svg").write_text(draw((DOCS / "performance.md").read_text()))
