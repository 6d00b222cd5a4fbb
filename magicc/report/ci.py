"""A conclusion for CI systems: JUnit XML, SARIF 2.1.0, and annotations and a summary for GitHub Actions."""

import json
import os
import re
import secrets
import string
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import magicc
from magicc.location import Location
from magicc.report.codes import explanations, without_links
from magicc.report.conclusion import Conclusion, Remark, Status
from magicc.report.records import Accepted, Finding
from magicc.report.repository import Repository
from magicc.report.terminal import clip
from magicc.report.wording import format_finding, one_line, visible

_TAGS = {"passed": "system-out", "skipped": "skipped", "failed": "failure", "error": "error"}
SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# A summary over 1 MiB is dropped whole.
_MAX_ROWS = 100
_MAX_CELL = 500
_MAX_TRANSCRIPT = 50_000


def junit_xml(conclusion: Conclusion) -> str:
    report, repository = conclusion.report, Repository(conclusion)
    root = ElementTree.Element("testsuites", name="magicc")
    suite = ElementTree.SubElement(root, "testsuite", name=visible(f"{conclusion.title} {conclusion.subject}"))
    names = Counter[str]()

    def add(name: str, status: Status, message: str, text: str, **place: str) -> None:
        # Viewers keep one case of each name.
        names[name] += 1
        if names[name] > 1:
            name += f" ({names[name]})"
        case = ElementTree.SubElement(suite, "testcase", place, classname=suite.attrib["name"], name=visible(name))
        attributes = {} if status == "passed" else {"message": visible(message)}
        ElementTree.SubElement(case, _TAGS[status], attributes).text = visible(text)

    def add_finding(finding: Finding, status: Status, prefix: str = "") -> None:
        place, anchor = finding.location and repository.shown(finding.location), repository.anchor(finding.location)
        assumes = finding.assumes or ""
        name = finding.code + (f" at {place}" if place else "") + (f": {assumes}" if assumes else "")
        text = format_finding(finding) + (f"\n{place}  {place.text.strip()}" if place else "")
        add(name, status, prefix + finding.message, text, file=visible(anchor.file), line=str(anchor.line or 1))

    for finding in report.findings:
        fails = conclusion.fails(finding)
        add_finding(finding, "failed" if fails else "skipped", "" if fails else "a warning that does not fail: ")
    for each in report.accepted:
        add_finding(each.finding, "skipped", f"accepted ({each.reason}): ")
    for remark in conclusion.remarks:
        add(remark.name, remark.status, remark.text.partition("\n")[0], remark.text)
    ElementTree.SubElement(suite, "system-out").text = visible(conclusion.transcript)
    paths = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {name: str(len(suite.findall(path))) for name, path in paths.items()}
    suite.attrib |= totals | {"time": f"{getattr(report, 'seconds', 0):.2f}"}
    root.attrib |= {name: total for name, total in totals.items() if name != "skipped"}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def sarif_json(conclusion: Conclusion) -> str:
    report, repository = conclusion.report, Repository(conclusion)
    remarks = [each for each in conclusion.remarks if each.status != "passed"]
    results = [_result(finding, repository) for finding in report.findings]
    results += [_accepted(each, repository) for each in report.accepted]
    # Code hosts show results, not notifications, and take an empty list to mean that all is well.
    home = repository.anchor(conclusion.error.location if conclusion.error else None)
    unjudged = [each for each in remarks if each.status == "error" or each.kind == "result"]
    results += [_unchecked("not-checked", each, home) for each in unjudged]
    if report.coverage and report.coverage.evidence == "sampled":
        results.append(_unchecked("not-proved", remarks[0], home))
    codes = sorted({result["ruleId"] for result in results})
    rules = [_rule(code) for code in codes]
    invocation = {
        "executionSuccessful": conclusion.is_judged,
        "exitCode": int(conclusion.code),
        "exitCodeDescription": conclusion.headline,
        "toolExecutionNotifications": [
            {"level": each.level, "message": _message(f"{each.name}: {each.text}")} for each in remarks
        ],
    }
    run = {
        "tool": {"driver": {"name": "magicc", "version": magicc.__version__, "rules": rules}},
        # A code host replaces the results of one category, so each command and config needs its own.
        "automationDetails": {"id": visible(f"magicc/{report.command}/{repository.anchor(None).file}/")},
        "invocations": [invocation],
        "results": results,
        "properties": {"command": report.command},
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(code: str) -> dict[str, Any]:
    rule = {"id": code, "shortDescription": {"text": f"magicc: {code}"}}
    if not (entry := explanations("findings").get(code) or explanations("errors").get(code)):
        return rule
    parts = {"": entry.meaning, "Example: ": entry.example, "Fix: ": entry.fix}
    text = without_links("\n\n".join(label + part for label, part in parts.items() if part))
    return rule | {
        "fullDescription": {"text": without_links(entry.meaning)},
        "help": {"text": text, "markdown": text},
        "properties": {"tags": [entry.category]},
    }


def _result(finding: Finding, repository: Repository) -> dict[str, Any]:
    anchor, text = repository.anchor(finding.location), format_finding(finding)
    if finding.location and (place := repository.shown(finding.location)) != anchor:
        text += f"\nat: {place}  {place.text.strip()}"
    facts = {name: getattr(finding, name) for name in ("assumes", "witness", "effect", "mode")}
    return {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": _message(text),
        "locations": [_location(anchor)],
        "properties": {name: value for name, value in facts.items() if value is not None},
    }


def _accepted(accepted: Accepted, repository: Repository) -> dict[str, Any]:
    """A suppressed result. Its level is `note`, for viewers that do not read suppressions."""
    result = _result(accepted.finding, repository)
    result["message"]["text"] += _message(f"\naccepted: {accepted.reason}")["text"]
    suppression = {"kind": "external", "status": "accepted", "justification": visible(accepted.reason)}
    return result | {"level": "note", "suppressions": [suppression]}


def _unchecked(code: str, remark: Remark, place: Location) -> dict[str, Any]:
    message = _message(f"{remark.name}: {remark.text}")
    return {"ruleId": code, "level": remark.level, "message": message, "locations": [_location(place)]}


def _location(place: Location) -> dict[str, Any]:
    region: dict[str, Any] = {"startLine": place.line or 1}
    if place.text:
        region["snippet"] = {"text": visible(place.text)}
    artifact = {"uri": quote(os.fsencode(place.file)), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _message(text: str) -> dict[str, str]:
    """A SARIF message, with braces and `[a](b)` escaped so that they are not placeholders or links."""
    text = re.sub(r"\[([^][]*)\](?=\()", r"\\[\1\\]", visible(text))
    return {"text": text.replace("{", "{{").replace("}", "}}")}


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
