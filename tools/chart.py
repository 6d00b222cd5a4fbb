"""Draw the README's chart from docs/project/figures.json.

`python tools/chart.py TITLE REPORT` first adds the figures of a `magicc bench --json` report, as the panel of that
title. The title says what was run, and on what.
"""

import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).resolve().parents[1] / "docs"
FIGURES, CHART = DOCS / "project/figures.json", DOCS / "images/start.svg"
PARTS = {
    "start": "Seconds from a built model to its first output",
    "process": "Seconds from launch to the first result",
}
NAMES = {
    "cold": "torch.compile, cold",
    "warm-cache": "torch.compile, warm cache",
    "mega-cache": "Mega-Cache",
    "aot-compile": "aot_compile",
    "precompile": "torch's precompile",
    "magicc-cached": "magicc, cached",
    "magicc": "magicc, precompiled",
    "magicc-native": "magicc, native",
}
WIDTH, LEFT, LONGEST, ROW = 720, 200, 440, 24


def panel_of(report: dict) -> dict:
    part = "process" if report.get("process") else "start"
    timings = report[part]["timings"]
    for timing in timings:
        if timing["problem"]:
            print(f"left out {timing['name']}: {timing['problem']}", file=sys.stderr)
    return {"part": part, "seconds": {each["name"]: each["seconds"] for each in timings if not each["problem"]}}


def drawn(panels: dict) -> str:
    shapes, y = [], 0
    for title, panel in panels.items():
        shapes.append(f'<text x="16" y="{y + 28}" font-weight="bold">{escape(title)}</text>')
        shapes.append(f'<text x="16" y="{y + 46}" fill="#59636e">{PARTS[panel["part"]]}</text>')
        y += 58
        for name, seconds in sorted(panel["seconds"].items(), key=lambda pair: -pair[1]):
            length = LONGEST * seconds / max(panel["seconds"].values())
            colour = "#0969da" if name.startswith("magicc") else "#afb8c1"
            shapes += [
                f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(NAMES.get(name, name))}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6:.1f}" y="{y + 13}">{seconds:.{2 if seconds < 10 else 1}f}</text>',
            ]
            y += ROW
    size = f'width="{WIDTH}" height="{y + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} rx="6" fill="#fff"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    panels = json.loads(FIGURES.read_text())
    if sys.argv[1:]:
        title, report = sys.argv[1:]
        panels[title] = panel_of(json.loads(Path(report).read_text()))
        FIGURES.write_text(json.dumps(panels, indent=2) + "\n")
    CHART.write_text(drawn(panels))
