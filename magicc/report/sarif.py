"""A conclusion as SARIF 2.1.0."""

import json
import os
import re
from typing import Any
from urllib.parse import quote

import magicc
from magicc.location import Location
from magicc.report.conclusion import Conclusion, Remark
from magicc.report.records import Accepted, Finding
from magicc.report.repository import Repository
from magicc.report.wording import format_finding, visible

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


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
    rules = [{"id": code, "shortDescription": {"text": f"magicc: {code}"}} for code in codes]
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
        "invocations": [invocation],
        "results": results,
        "properties": {"command": report.command},
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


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
