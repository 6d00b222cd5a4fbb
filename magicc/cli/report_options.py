"""The flags of a command whose findings go to reviewers. `reporting` takes their values."""

from collections.abc import Callable
from pathlib import Path

import click

_HELP = {
    "--junit": "Write a JUnit XML report.",
    "--sarif": "Write a SARIF 2.1.0 report, for code scanning.",
    "--html": "Write one self-contained page.",
    "--baseline": "Fail only on what is new since this output of --json.",
}


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag, text in reversed(_HELP.items()):
        metavar = "REPORT.json" if flag == "--baseline" else "FILE"
        command = click.option(flag, type=click.Path(path_type=Path), metavar=metavar, help=text)(command)
    return command
