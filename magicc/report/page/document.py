"""Fill in `page.html.jinja`: the verdict, what was checked, the findings and the picture of the range."""

from pathlib import Path

import jinja2

import magicc
from magicc.config.records import Size
from magicc.report.conclusion import Conclusion
from magicc.report.page.drawing import RADIUS, colour, graph_label
from magicc.report.page.picture import Card, Picture
from magicc.report.page.slices import EXCLUDED, HOLE
from magicc.report.records import Declared
from magicc.report.repository import Repository
from magicc.report.wording import finding_details, visible
from magicc.shapes.words import format_point

_MAX_LISTED = 12
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    # Escaping leaves control characters as they are. What has `__html__` is markup that jinja made itself.
    finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals.update(HOLE=HOLE, EXCLUDED=EXCLUDED, RADIUS=RADIUS, version=magicc.__version__)
_TEMPLATES.globals.update({each.__name__: each for each in (colour, finding_details, graph_label, format_point)})


def html_page(conclusion: Conclusion) -> str:
    report, declared = conclusion.report, conclusion.report.declared
    cards = [Card(number, finding, None) for number, finding in enumerate(report.findings, start=1)]
    cards += [Card(number, each.finding, each.reason) for number, each in enumerate(report.accepted, len(cards) + 1)]
    pictures = []
    if declared and report.coverage:
        pictures = [Picture(report, declared, mode, cards) for mode in declared.modes]
    return _TEMPLATES.get_template("page.html.jinja").render(
        conclusion=conclusion,
        repository=Repository(conclusion),
        facts=declared and _facts(declared),
        cards=cards,
        pictures=pictures,
    )


def _facts(declared: Declared) -> dict[str, str]:
    ranks = ""
    if parallel := declared.context_parallel:
        ranks = f"{', '.join(map(str, parallel.sizes))}; {parallel.split} over {', '.join(parallel.over)}"
    return {
        "model": declared.model,
        "sizes": "\n".join(f"{size.name}: {_values(size)}" for size in declared.sizes),
        "where": "\n".join(declared.where),
        "ranks": ranks,
        "guards": declared.guards,
    }


def _values(size: Size) -> str:
    if len(size.listed) > _MAX_LISTED:
        return f"{len(size.listed)} values from {size.low} to {size.high}"
    if size.listed or size.low == size.high:
        return ", ".join(map(str, size.values))
    return f"{size.low}..{size.high}" + (f" in steps of {size.step}" if size.step > 1 else "")
