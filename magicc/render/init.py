"""The report of `init`."""

from rich.console import Console

from magicc.render.console import labelled, plain
from magicc.starter import InitReport


def show_init(out: Console, report: InitReport) -> None:
    labelled(out, "wrote", "\n".join(report.files), indent=0)
    out.print("\nTry it as it stands, then put in your own model and sizes:")
    for command in report.next:
        out.print(plain(f"  {command}", "bold"), soft_wrap=True)
