"""Findings and errors, in the one shape that both take."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from magicc.errors import MagiccError
from magicc.location import Location
from magicc.prove.records import Coverage
from magicc.report.records import Finding, NativeSummary, Report
from magicc.report.terminal.console import labelled, plain
from magicc.report.wording import finding_details, format_coverage, one_line

_LOGGED = ("cache-miss", "eager-fallback", "uncacheable")  # torch's warnings often say why
_COLOURS = {True: "green", False: "red", None: "yellow"}


def short_path(file: str) -> str:
    path = Path(file)
    if path.is_absolute() and "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def show_error(out: Console, error: MagiccError) -> None:
    _headline(out, "error", error.code, error.message, error.location)
    for line in error.context:
        out.print(plain(f"      {line}"), soft_wrap=True)
    if error.hint:
        labelled(out, "hint", error.hint)


def show_finding(out: Console, finding: Finding) -> None:
    _headline(out, finding.severity, finding.code, finding.message, finding.location)
    for label, text in finding_details(finding):
        labelled(out, label, text)
    out.print()


def show_accepted(out: Console, report: Report) -> None:
    for each in report.accepted:
        finding, place = each.finding, each.finding.location
        where = f" at {one_line(Location(short_path(place.file), place.line))}" if place else ""
        labelled(out, "accepted", f"{finding.code}{where}: {finding.message}\nreason: {each.reason}", indent=0)


def show_coverage(out: Console, coverage: Coverage, label: str = "coverage", noun: str = "graph") -> None:
    labelled(out, label, format_coverage(coverage, noun), _COLOURS[coverage.complete], indent=0)


def show_native(out: Console, native: NativeSummary) -> None:
    if native.coverage:
        show_coverage(out, native.coverage, "native", "package")
    for part in native.left:
        labelled(out, "not native", f"the cached tier serves {part}", "yellow", indent=0)


def show_closing(out: Console, report: Report) -> None:
    show_accepted(out, report)
    for note in report.notes:
        labelled(out, "note", note, "yellow", indent=0)
    if report.coverage:
        show_coverage(out, report.coverage)
    if report.log and any(finding.fault or finding.code in _LOGGED for finding in report.findings):
        labelled(out, "log", report.log, indent=0)


def _headline(out: Console, severity: str, code: str, message: str, location: Location | None) -> None:
    colour = "bold red" if severity == "error" else "bold yellow"
    out.print(Text.assemble((f"{severity}[{code}]", colour), ": ", plain(message, "bold")))
    if location:
        place = Location(short_path(location.file), location.line)
        line = Text.assemble(("  --> ", "blue"), plain(one_line(place)), plain(f"  {location.text.strip()}".rstrip()))
        out.print(line, no_wrap=out.is_terminal, overflow="ellipsis" if out.is_terminal else None)
