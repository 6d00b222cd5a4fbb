"""The flags for report files and the baseline. `reporting` takes their values."""

from collections.abc import Callable
from contextlib import suppress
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


def is_stream(file: Path) -> bool:
    """Whether a report goes to something like /dev/stdout, which can be appended to but not replaced."""
    if str(file).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    with suppress(OSError):
        return file.is_fifo() or file.is_char_device()
    return False


class ReviewedCommand(click.Command):
    """A command that replaces its report files even when its command line is mistyped."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as mistake:
            if files := _named_files(typed):
                from magicc.commands.report_files import stopped, write_files

                write_files(files, stopped(self.name or "", Path(), InputError("usage", mistake.format_message())))
            raise


def _named_files(typed: list[str]) -> dict[str, Path]:
    words = [part for word in typed for part in (word.split("=", 1) if word.startswith("--") else [word])]
    pairs = pairwise(words)
    return {
        flag[2:]: Path(file) for flag, file in pairs if flag[:2] == "--" and flag[2:] in FILE_HELP and file[:1] != "-"
    }
