"""The page around the picture: the verdict, what was checked, and the findings."""

from importlib.resources import files

import magicc
from magicc.records.config import Size
from magicc.records.declared import Declared
from magicc.records.report import Finding
from magicc.render.conclusion import Conclusion
from magicc.render.page.markup import Markup, tag
from magicc.render.page.picture import range_sections
from magicc.render.repository import Repository
from magicc.render.wording import finding_details

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_MARKS = {"passed": "\u2713", "skipped": "?", "failed": "\u2717", "error": "!"}
_MAX_LISTED = 12


def html_page(conclusion: Conclusion) -> str:
    report, repository = conclusion.report, Repository(conclusion)
    listed = [(finding, None) for finding in report.findings]
    listed += [(each.finding, each.reason) for each in report.accepted]  # type: ignore[misc]
    cards = [_card(number, *each, repository) for number, each in enumerate(listed, start=1)]
    header = tag(
        "header",
        conclusion.status,
        tag("p", "command", conclusion.title, " ", tag("code", "", conclusion.subject)),
        tag("h1", "", conclusion.headline),
    )
    remarks = [
        tag(
            "li",
            each.status,
            tag("span", "mark", _MARKS[each.status], title=each.status),
            tag("b", "", each.name),
            tag("span", "", each.text),
        )
        for each in conclusion.remarks
    ]
    pictures = range_sections(report)
    transcript = [tag("summary", "", "Full output"), tag("pre", "", conclusion.transcript)]
    body = [
        header,
        tag("div", "overview", tag("ul", "remarks", remarks), _facts(report.declared) if report.declared else None),
        [tag("h2", "", "Findings"), cards] if cards else None,
        pictures,
        tag("details", "", transcript, **({} if pictures else {"open": ""})) if conclusion.transcript else None,
        tag("footer", "", f"magicc {magicc.__version__}"),
    ]
    style = Markup(files("magicc.render.page").joinpath("style.css.tmpl").read_text(encoding="utf-8"))
    head = [_HEAD, tag("title", "", f"{conclusion.headline} - {conclusion.title}"), tag("style", "", style)]
    return f"<!doctype html>\n{tag('html', '', tag('head', '', head), tag('body', '', body), lang='en')}\n"


def _facts(declared: Declared) -> Markup:
    parallel = declared.context_parallel
    facts = {
        "model": declared.model,
        "sizes": "\n".join(f"{size.name}: {_values(size)}" for size in declared.sizes),
        "where": "\n".join(declared.where),
        "ranks": parallel
        and f"{', '.join(map(str, parallel.sizes))}; {parallel.split} over {', '.join(parallel.over)}",
        "guards": declared.guards,
    }
    return tag("dl", "facts", [[tag("dt", "", name), tag("dd", "", text)] for name, text in facts.items() if text])


def _values(size: Size) -> str:
    if len(size.listed) > _MAX_LISTED:
        return f"{len(size.listed)} values from {size.low} to {size.high}"
    if size.listed or size.low == size.high:
        return ", ".join(map(str, size.values))
    return f"{size.low}..{size.high}" + f" in steps of {size.step}" * (size.step > 1)


def _card(number: int, finding: Finding, reason: str | None, repository: Repository) -> Markup:
    kind = "accepted" if reason else finding.severity
    place = finding.location and repository.shown(finding.location)
    details = [*([("accepted", reason)] if reason else []), *finding_details(finding)]
    return tag(
        "article",
        kind,
        tag(
            "h3",
            "",
            tag("span", "number", number),
            tag("span", "code", f"{kind}[{finding.code}]"),
            " ",
            tag("span", "", finding.message),
        ),
        tag("pre", "source", tag("span", "place", place), "  ", place.text.strip()) if place else None,
        tag(
            "dl",
            "",
            [
                [tag("dt", "", label), tag("dd", "", _advice(text) if label == "fix" else text)]
                for label, text in details
            ],
        ),
        id=f"finding-{number}",
    )


def _advice(text: str) -> list[str]:
    """A fix is in magicc's own words, where backticks mean code."""
    return [tag("code", "", part) if at % 2 else part for at, part in enumerate(text.split("`"))]
