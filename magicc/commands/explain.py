from functools import partial
from pathlib import Path

import click

from magicc.commands.invocation import Invocation, reporting
from magicc.errors import Exit


@click.command("explain")
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("other", required=False, type=click.Path(path_type=Path))
@click.option("--strict", is_flag=True, help="Exit 1 if it compiled a graph or bypassed a cache.")
@click.option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Write one page, with a timeline.")
@reporting
def command(invocation: Invocation, path: Path, other: Path | None, strict: bool, html: Path | None) -> None:
    """Say what a job compiled, and why each recompile, miss and graph break happened.

    PATH is a TORCH_TRACE log or folder, a recording, or the --report of `magicc run`. With OTHER, that one is
    explained by how it differs from PATH. torch is not needed.

    \b
    Example:
      magicc explain /tmp/trace --html page.html
      magicc explain monday/trace tuesday/trace
    """
    from magicc.commands.report_files import page_for
    from magicc.explain.logs.explain import explain
    from magicc.explain.logs.terminal import show_explanation

    with page_for(html, "explain", other or path) as write_page:
        with invocation.doing("Reading"):
            report = explain(path, other, strict)
        write_page(report)
    show = partial(show_explanation, is_verbose=invocation.verbose)
    invocation.finish(report, show, Exit.CLEAN if report.is_clean else Exit.FINDINGS)
