"""The report of `doctor`."""

from rich.console import Console
from rich.text import Text

from magicc.doctor.records import DoctorReport
from magicc.report.terminal import labelled, plain
from magicc.shapes.point import plural

_COLOURS = {"ok": "green", "info": "blue", "warning": "yellow", "missing": "bold red"}


def show_doctor(out: Console, report: DoctorReport) -> None:
    for check in report.checks:
        status = Text(f"{check.status:<8}", _COLOURS[check.status])
        out.print(Text.assemble(status, (f"{check.name:<10} ", "bold"), plain(check.detail)), soft_wrap=True)
        if check.fix:
            # On one line, so that a command in it can be copied.
            out.print(Text.assemble((f"{'':<8}{'fix':<10} ", "bold"), plain(check.fix)), soft_wrap=True)
    out.print()
    if report.findings:
        labelled(out, "result", f"not ready: {plural(len(report.findings), 'problem')} to mend", "red", indent=0)
    else:
        labelled(out, "result", "ready to warm and serve", "green", indent=0)
