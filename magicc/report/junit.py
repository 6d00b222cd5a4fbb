"""A conclusion as JUnit XML: a test case for each finding and each remark."""

from collections import Counter
from xml.etree import ElementTree

from magicc.report.conclusion import Conclusion, Status
from magicc.report.records import Finding
from magicc.report.repository import Repository
from magicc.report.wording import format_finding, visible

_TAGS = {"passed": "system-out", "skipped": "skipped", "failed": "failure", "error": "error"}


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
