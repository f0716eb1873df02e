"""Put the latest figure of each work in results.jsonl into docs/performance.md, with a chart."""

import json
import math
import re
from html import escape
from pathlib import Path

from harness import FOLDER

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW, LABELS, BARS, OCTAVE = 18, 380, 420, 80  # Pixels; a doubling is one octave.


def margin(figure: dict) -> float:
    """How many times better than its target a figure is; under 1 is a miss."""
    if figure["at_least"]:
        return figure["value"] / figure["at_least"]
    return figure["at_most"] / max(figure["value"], 1e-9)


def table(figures: list[dict]) -> str:
    lines = ["| Work | Measured | Target | Detail |", "| --- | --- | --- | --- |"]
    for figure in figures:
        value = f"{figure['value']:,.{0 if figure['value'] >= 30 else 2}f} {figure['unit']}"
        bound = figure["at_least"] or figure["at_most"]
        target = f"{'at least' if figure['at_least'] else 'at most'} {bound:g}"
        verdict = "" if margin(figure) >= 1 else ", **missed**"
        lines.append(f"| {figure['work']} | {value} | {target}{verdict} | {figure['note']} |")
    return "\n".join(lines)


def chart(figures: list[dict]) -> str:
    axis, height = LABELS + OCTAVE * 1.25, ROW * (len(figures) + 3)
    shapes = []
    for octaves, label in ((-1, "half as good"), (0, "target"), (1, "2x"), (2, "4x"), (3, "8x")):
        x = axis + octaves * OCTAVE
        shapes.append(f'<path d="M{x} {ROW * 1.5}V{height - ROW}" stroke="#ccc"/>')
        shapes.append(f'<text x="{x}" y="{ROW}" text-anchor="middle">{label}</text>')
    for row, figure in enumerate(sorted(figures, key=margin), 2):
        length = OCTAVE * max(-1.2, min(3.5, math.log2(margin(figure))))
        colour = "#2a7ab0" if length >= 0 else "#d1603d"
        y, name = row * ROW, escape(figure["work"])
        shapes.append(f'<text x="{LABELS - 6}" y="{y + 10}" text-anchor="end">{name}</text>')
        shapes.append(
            f'<rect x="{axis + min(length, 0):.0f}" y="{y}" width="{max(abs(length), 1):.0f}" '
            f'height="{ROW - 6}" fill="{colour}"/>'
        )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS}" height="{height}" '
            'font-family="sans-serif" font-size="11">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    rows = map(json.loads, (FOLDER / "results.jsonl").read_text().splitlines())
    latest = list({(row["work"], row["unit"]): row for row in rows}.values())
    page = DOCS / "performance.md"
    between_marks = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end -->)", re.DOTALL)
    page.write_text(between_marks.sub(lambda _: table(latest) + "\n", page.read_text()))
    (DOCS / "performance.svg").write_text(chart(latest))
