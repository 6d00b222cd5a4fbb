"""Findings and errors, in the one shape that both take."""

import shlex
from pathlib import Path

from rich.console import Console
from rich.text import Text

from magicc.errors import MagiccError
from magicc.records.location import Location
from magicc.records.plan import Coverage
from magicc.records.report import Finding, NativeSummary, Report
from magicc.records.words import plural, spell_point
from magicc.render.console import labelled, plain

_EFFECTS = {"recompile": "it compiles again", "unguarded": "right this time, but nothing checks it"}


def short_path(file: str) -> str:
    path = Path(file)
    if path.is_absolute() and "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def show_error(out: Console, error: MagiccError) -> None:
    _headline(out, "error", error.code, error.message, error.location)
    for line in error.context:
        out.print(plain(f"      {line}"))
    if error.hint:
        labelled(out, "hint", error.hint)


def show_finding(out: Console, finding: Finding) -> None:
    _headline(out, finding.severity, finding.code, finding.message, finding.location)
    if finding.because:
        labelled(out, "because", finding.because)
    seen = finding.seen or _EFFECTS.get(finding.effect or "")
    if finding.witness is not None:
        where = spell_point(finding.witness) + (", training" if finding.mode == "train" else "")
        if finding.shares and any(finding.witness[name] != share for name, share in finding.shares.items()):
            where += f", whose share is {spell_point(finding.shares)}"
        labelled(out, "breaks at", f"{where}: {seen}" if seen else where)
    elif seen:
        labelled(out, "seen", seen)
    if finding.also:
        more = f", and {len(finding.also) - 1} more" if len(finding.also) > 1 else ""
        labelled(out, "also at", spell_point(finding.also[0]) + more)
    if finding.fix:
        labelled(out, "fix", finding.fix)
    if finding.case:
        labelled(out, "replay", f"magicc repro {shlex.quote(finding.case)}")
    out.print()


def show_coverage(out: Console, coverage: Coverage, label: str = "coverage", noun: str = "graph") -> None:
    graphs = plural(coverage.graphs, noun)
    if coverage.complete:
        labelled(out, label, f"complete with {graphs} ({coverage.evidence})", "green", indent=0)
    elif coverage.complete is False:
        labelled(out, label, f"incomplete with {graphs}", "red", indent=0)
    else:
        sampled = f"not proved: {graphs}, sampled at {plural(coverage.samples or 0, 'point')}"
        labelled(out, label, f"{sampled}, because {coverage.reason}", "yellow", indent=0)


def show_native(out: Console, native: NativeSummary) -> None:
    if native.coverage:
        show_coverage(out, native.coverage, "native", "package")
    for part in native.left:
        labelled(out, "not native", f"the ordinary cache serves {part}", "yellow", indent=0)


def show_closing(out: Console, report: Report) -> None:
    for note in report.notes:
        labelled(out, "note", note, "yellow", indent=0)
    if report.coverage:
        show_coverage(out, report.coverage)
    if report.log and any(finding.effect in ("crash", "compile-error") for finding in report.findings):
        labelled(out, "log", report.log, indent=0)


def _headline(out: Console, severity: str, code: str, message: str, location: Location | None) -> None:
    colour = "bold red" if severity == "error" else "bold yellow"
    out.print(Text.assemble((f"{severity}[{code}]", colour), ": ", plain(message, "bold")))
    if location:
        place = Location(short_path(location.file), location.line)
        line = Text.assemble(("  --> ", "blue"), plain(place), plain(f"  {location.text.strip()}".rstrip()))
        out.print(line, no_wrap=out.is_terminal, overflow="ellipsis" if out.is_terminal else None)
