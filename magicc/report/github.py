"""A conclusion for GitHub Actions: annotations, and the step's summary."""

import re
import secrets
import string
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from magicc.location import Location
from magicc.report.conclusion import Conclusion
from magicc.report.records import Finding
from magicc.report.repository import Repository
from magicc.report.terminal.console import clip
from magicc.report.wording import format_finding, one_line, visible

# A summary over 1 MiB is dropped whole.
_MAX_ROWS = 100
_MAX_CELL = 500
_MAX_TRANSCRIPT = 50_000


def annotations(conclusion: Conclusion) -> list[str]:
    report, repository = conclusion.report, Repository(conclusion)

    def annotate(level: str, finding: Finding, more: str = "") -> str:
        anchor, text = repository.anchor(finding.location), format_finding(finding) + more
        if finding.location and (place := repository.shown(finding.location)) != anchor:
            text += f"\nat: {place}"
        return _command(level, f"magicc: {finding.code}", text, anchor)

    lines = [annotate(finding.severity, finding) for finding in report.findings]
    lines += [annotate("notice", each.finding, f"\naccepted: {each.reason}") for each in report.accepted]
    place = repository.anchor(conclusion.error.location) if conclusion.error and conclusion.error.location else None
    for remark in conclusion.remarks:
        if remark.status != "passed":
            lines.append(_command(remark.level, f"magicc: {remark.name}", remark.text, place))
    return lines


def step_summary(conclusion: Conclusion) -> str:
    report, repository = conclusion.report, Repository(conclusion)

    def row(status: str, finding: Finding) -> list[str]:
        place = str(repository.shown(finding.location)) if finding.location else ""
        return [status, finding.code, place, finding.message]

    rows = [row(finding.severity, finding) for finding in report.findings]
    rows += [row(f"accepted: {each.reason}", each.finding) for each in report.accepted]
    blocks = [f"### {conclusion.title} {_text(conclusion.subject)}", f"**{conclusion.headline}**"]
    blocks += _table(["", "finding", "place", "what"], rows)
    blocks += _table(
        ["", "check", "what"],
        [[each.status.replace("skipped", "caveat"), each.name, each.text] for each in conclusion.remarks],
    )
    if transcript := visible(conclusion.transcript).strip():
        if len(transcript) > _MAX_TRANSCRIPT:
            transcript = transcript[:_MAX_TRANSCRIPT] + "\n(cut; the log has the rest)"
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", transcript))])
        blocks += ["<details><summary>Full output</summary>", f"{fence}text\n{transcript}\n{fence}", "</details>"]
    return "\n\n".join(blocks) + "\n\n"


@contextmanager
def commands_stopped(text: str, echo: Callable[[str], None]) -> Iterator[None]:
    """While `text` is printed, keep the runner from obeying a line of it that looks like a command."""
    if not re.search(r"^\s*::|##\[", text, re.MULTILINE):
        yield
        return
    token = secrets.token_hex(16)
    echo(f"::stop-commands::{token}")
    yield
    echo(f"::{token}::")


def _command(level: str, title: str, text: str, place: Location | None) -> str:
    properties = {"file": place.file, "line": str(place.line or 1)} if place else {}
    listed = ",".join(
        f"{name}={_data(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in (properties | {"title": title}).items()
    )
    return f"::{level} {listed}::{_data(text)}"


def _data(text: str) -> str:
    return visible(text).replace("%", "%25").replace("\n", "%0A")


def _table(headers: list[str], rows: list[list[str]]) -> list[str]:
    lines = [headers, ["---"] * len(headers), *([_text(cell) for cell in row] for row in rows[:_MAX_ROWS])]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if len(rows) > _MAX_ROWS:
        return [table, f"And {len(rows) - _MAX_ROWS} more."]
    return [table] if rows else []


def _text(value: object) -> str:
    """Escape a value for a Markdown table cell."""
    text = clip(one_line(re.sub(r"\n\s+", " ", str(value))), _MAX_CELL)
    escaped = "".join(f"\\{each}" if each in string.punctuation else each for each in text)
    # GitHub looks for emoji and mentions after it has read the Markdown, anywhere but in code.
    return f"<code>{escaped}</code>" if re.search(r":[\w+-]+:|@\w|#\d", text) else escaped
