"""The flags of a command whose findings go to reviewers. `reporting` takes their values."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import click

from magicc.errors import InputError

FILE_HELP = {
    "junit": "Write a JUnit XML report.",
    "sarif": "Write a SARIF 2.1.0 report, for code scanning.",
    "html": "Write one page, with a picture of the range.",
}
_PATH = click.Path(path_type=Path, readable=False)


def report_options(command: Callable[..., None]) -> Callable[..., None]:
    baseline_help = "Fail only on what is new since this output of --json."
    command = click.option("--baseline", type=_PATH, metavar="REPORT.json", help=baseline_help)(command)
    for kind, text in reversed(FILE_HELP.items()):
        command = click.option(f"--{kind}", type=_PATH, metavar="FILE", help=text)(command)
    return command


class ReviewedCommand(click.Command):
    """A mistyped command line must not leave the reports of an earlier run in place either."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as mistake:
            if files := _named_files(typed):
                from magicc.cli.report_files import stopped, write_files

                write_files(files, stopped(self.name or "", Path(), InputError("usage", mistake.format_message())))
            raise


def _named_files(typed: list[str]) -> dict[str, Path]:
    words = [part for word in typed for part in (word.split("=", 1) if word.startswith("--") else [word])]
    pairs = pairwise(words)
    return {
        flag[2:]: Path(file) for flag, file in pairs if flag[:2] == "--" and flag[2:] in FILE_HELP and file[:1] != "-"
    }
