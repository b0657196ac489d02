"""Each ratio as a bar from its baseline, on a logarithmic scale, with a mark at its aim."""

import math
from html import escape

from benchmarks.results import Row

WIDTH, LINE, TOP = 1040, 22, 50
# Where a ratio of 1 is, and how far apart the powers of ten are.
ONE, DECADE = 910, 100
TICKS = [0.01, 0.1, 1, 10]
MET, MISSED, AIMLESS, INK = "#2f7d5b", "#c2571a", "#8c959f", "#24292f"


def _x(ratio: float) -> float:
    return round(ONE + DECADE * math.log10(min(max(ratio, 0.003), 15)), 1)


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words.replace("`", ""))}</text>'


def draw(rows: list[Row]) -> str:
    height = TOP + LINE * len(rows) + 10
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    parts.append(
        _text(10, 20, "Sandlot \u00f7 baseline. Left is better; a black mark is the aim, and orange misses it.")
    )
    for tick in TICKS:
        parts.append(f'<path d="M{_x(tick)} {TOP - 6}V{height - 8}" stroke="#d0d7de"/>')
        parts.append(_text(_x(tick), TOP - 12, f"{tick:g}\u00d7", "middle"))
    for index, row in enumerate(rows):
        y = TOP + LINE * index + LINE / 2
        colour = AIMLESS if row.aim is None else MISSED if row.ratio > row.aim else MET
        parts.append(_text(10, y + 4, f"{row.measure} \u00f7 {row.baseline}"))
        parts.append(_text(_x(0.003) - 8, y + 4, f"{row.ratio:.2g}", "end"))
        parts.append(f'<path d="M{ONE} {y}H{_x(row.ratio)}" stroke="{colour}" stroke-width="12"/>')
        if row.aim is not None:
            parts.append(f'<path d="M{_x(row.aim)} {y - 9}v18" stroke="{INK}" stroke-width="2"/>')
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
