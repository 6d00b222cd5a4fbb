"""The report of `init`."""

from rich.console import Console

from magicc.report.terminal import labelled, plain, show_closing
from magicc.shapes.point import plural
from magicc.starter.init import Drafted, InitReport

_MAX_RELATIONS = 8


def show_init(out: Console, report: InitReport) -> None:
    for drafted in report.regions:
        _show_draft(out, drafted)
    show_closing(out, report)
    labelled(out, "wrote", "\n".join(report.files), indent=0)
    then = "widen the sizes to all that production may send" if report.drafted else "put in your own model and sizes"
    is_only_stub = report.stub is not None and not report.drafted
    out.print("\nFill in the stub, and then:" if is_only_stub else f"\nTry it as it stands, then {then}:")
    for command in report.next:
        out.print(plain(f"  {command}", "bold"), soft_wrap=True)


def _show_draft(out: Console, drafted: Drafted) -> None:
    relations = list(drafted.relations)
    if len(relations) > _MAX_RELATIONS:
        relations[_MAX_RELATIONS:] = [f"and {len(relations) - _MAX_RELATIONS} more"]
    lines = {
        "region": f"{drafted.region}, in {drafted.subject}",
        "calls": f"{drafted.calls:,} of the {plural(drafted.recorded, 'recorded call')} are in the range",
        "sizes": "\n".join(f"{name}: {values}" for name, values in drafted.sizes.items()),
        "relations": "\n".join(relations),
        "ranks": drafted.ranks,
    }
    for label, text in lines.items():
        if text:
            labelled(out, label, text, indent=0)
