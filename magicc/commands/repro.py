from pathlib import Path

import click

from magicc.commands.invocation import Invocation, reporting, set_option
from magicc.commands.reports import ReviewedCommand, report_options
from magicc.errors import InputError
from magicc.repro.read import is_case, read_case

_PATH = click.Path(path_type=Path)


@click.command("repro", cls=ReviewedCommand)
@click.argument("path", metavar="CASE", type=_PATH)
@click.option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N, in place of the case's own.")
@click.option("--shrink", type=_PATH, metavar="DIR", help="Write the simplest calls that fail alike to DIR.")
@click.option(
    "--budget",
    type=click.FloatRange(min=0),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long --shrink may search.",
)
@click.option("--bisect", is_flag=True, help="Name the first stage that fails, and the settings that are needed.")
@click.option("--export", type=_PATH, metavar="FILE.py", help="Write one script that needs only torch.")
@click.option("--record", is_flag=True, help="Write what is seen into each case, as what this host expects.")
@click.option("--allow-edits", is_flag=True, help="Replay a case that was changed after it was saved.")
@set_option
@report_options
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Cases or trials at a time.  [default: as cores and memory allow]",
)
@reporting
def command(
    invocation: Invocation,
    path: Path,
    device: str | None,
    shrink: Path | None,
    budget: float,
    bisect: bool,
    export: Path | None,
    record: bool,
    allow_edits: bool,
    overrides: tuple[str, ...],
) -> None:
    """Replay a case with its history: in eager, over an empty cache, and over a warm one.

    Exits 1 if it fails, 0 if it passes and 3 if it cannot run here. A folder of cases is a regression suite,
    and exits 0 if each does what it expects of this device and torch release.

    A case holds Python code, which this runs.

    \b
    Examples:
      magicc repro case --shrink small --export bug.py
      magicc repro repro_cases --junit cases.xml
    """
    from magicc.repro.replay import Extras, repro, repro_exit, run_suite, suite_exit
    from magicc.repro.terminal import show_repro, show_suite

    if record and (overrides or allow_edits):
        raise InputError("usage", "--record takes the cases as they are", hint="leave out --set and --allow-edits")
    if device:
        overrides = (*overrides, f"device={device}")
    if is_case(path) and not record:
        case = read_case(path, overrides, allow_edits=allow_edits)
        with invocation.options() as options:
            report = repro(case, Extras(shrink, budget, bisect, export), options)
        invocation.finish(report, show_repro, repro_exit)
    if path.is_dir() and (shrink or bisect or export):
        message = "--shrink, --bisect and --export take one case, without --record"
        raise InputError("usage", message, hint="name a folder that holds a case.yaml")
    with invocation.options() as options:
        folder = path.parent if path.is_file() and is_case(path) else path
        suite = run_suite(folder, overrides, options, recording=record, allow_edits=allow_edits)
    invocation.finish(suite, show_suite, suite_exit)
