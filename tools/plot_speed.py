"""Print an SVG of the tables in the book's performance page that have a column `Ratio`.

`.ci/check_book.py --write` keeps it as `book/src/speed.svg`.
"""

import math
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "book" / "src" / "performance.md"
PANEL_WIDTH, NAME_WIDTH, AXIS_WIDTH, ROW_HEIGHT, TOP = 450, 160, 245, 24, 44
AHEAD, BEHIND = "#0072b2", "#d55e00"

Rows = list[tuple[str, float]]


def tables(page: str) -> Iterator[tuple[str, Rows]]:
    """The title of each table's first column, and its first ratios, largest first."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        lines = re.sub(r"[`*]", "", table).splitlines()
        head, _, *body = ([c.strip() for c in row.split("|")[1:-1]] for row in lines)
        if "Ratio" in head:
            at = head.index("Ratio")
            rows = [(row[0], float(row[at])) for row in body if row[at]]
            yield head[0], sorted(rows, key=lambda row: -row[1])


def text(x: float, y: float, words: str, anchor: str, weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(title: str, rows: Rows, powers: range, bottom: int) -> Iterator[str]:
    """Bars that start at 1, on an axis with a tick at each of these powers of two."""

    def place(ratio: float) -> float:
        share = (math.log2(ratio) - powers[0]) / (len(powers) - 1)
        return NAME_WIDTH + share * AXIS_WIDTH

    yield text(NAME_WIDTH - 10, TOP - 16, title, "end", "bold")
    for power in powers:
        x, colour = place(2**power), "#ddd" if power else "#333"
        yield f'<path d="M{x:.0f} {TOP - 4}V{bottom}" stroke="{colour}"/>'
        yield text(x, bottom + 18, f"{2**power:g}", "middle")
    for at, (name, ratio) in enumerate(rows):
        y, (left, right) = TOP + at * ROW_HEIGHT, sorted([place(1), place(ratio)])
        box = f'x="{left:.1f}" y="{y}" width="{right - left:.1f}" height="16"'
        yield f'<rect {box} fill="{AHEAD if ratio >= 1 else BEHIND}"/>'
        yield text(NAME_WIDTH - 10, y + 13, name, "end")
        yield text(right + 5, y + 13, f"{ratio:g}", "start")


def figure(found: list[tuple[str, Rows]]) -> Iterator[str]:
    logs = [0.0, 1.0, *(math.log2(ratio) for _, rows in found for _, ratio in rows)]
    powers = range(math.floor(min(logs)), math.ceil(max(logs)) + 1)
    bottom = TOP + ROW_HEIGHT * max(len(rows) for _, rows in found)
    width, height = PANEL_WIDTH * len(found), bottom + 56
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = 'font-family="sans-serif" font-size="14"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    yield '<rect width="100%" height="100%" fill="white"/>'
    for at, (title, rows) in enumerate(found):
        yield f'<g transform="translate({at * PANEL_WIDTH})">'
        yield from panel(title, rows, powers, bottom)
        yield "</g>"
    yield text(width / 2, bottom + 44, "The peer's time over gradstack's", "middle")
    yield "</svg>"


if __name__ == "__main__":
    print(*figure(list(tables(PAGE.read_text(encoding="utf-8")))), sep="\n")
