from pathlib import Path

import click

from magicc.commands.invocation import Invocation, reporting
from magicc.errors import Exit


@click.command("doctor")
@click.argument("bundles", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@reporting
def command(invocation: Invocation, bundles: tuple[Path, ...]) -> None:
    """Check the compiler, GPU, Triton and torch hooks, and say what to install.

    It also says which of BUNDLES, or else of the bundles up to two folders down from here, should be warmed again.
    Exits 3 if something that magicc needs is missing. A warning, or having no GPU, exits 0.

    \b
    Example:
      magicc doctor
    """
    # Not through `invocation.options`, which imports libraries that may be what is missing.
    from magicc.doctor.checks import doctor
    from magicc.doctor.terminal import show_doctor
    from magicc.report.terminal import shown_progress

    with shown_progress(invocation.quiet, invocation.verbose) as progress:
        report = doctor(progress, bundles)
    invocation.finish(report, show_doctor, Exit.CANNOT_RUN if report.findings else Exit.CLEAN)
