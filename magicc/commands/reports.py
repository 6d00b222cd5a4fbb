"""The flags for report files and the baseline, and what a command does for them and for GitHub Actions."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from magicc.errors import Exit, InputError, MagiccError

FILE_HELP = {
    "junit": "Write a JUnit XML report.",
    "sarif": "Write a SARIF 2.1.0 report, for code scanning.",
    "html": "Write one page, with a picture of the range.",
}
if TYPE_CHECKING:
    from rich.console import Console

    from magicc.report.conclusion import Conclusion
    from magicc.report.records import Report

R = TypeVar("R", bound="Report")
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


@dataclass
class Review:
    """The baseline and report files of one command. Each import waits until a flag asks for it, as some are slow."""

    command: str
    subject: Path
    files: dict[str, Path]
    baseline_file: Path | None
    fail_on: str = "warning"
    require_proof: bool = False
    _baseline: Report | None = None

    def start(self) -> None:
        """Check the report files and read the baseline, before minutes are spent on the result."""
        if self.files:
            from magicc.commands.report_files import start_files

            start_files(self.files, self.command, self.subject)
        if self.baseline_file:
            from magicc.report.accept import read_baseline
            from magicc.report.json import SCHEMA

            self._baseline = read_baseline(self.baseline_file, self.command, SCHEMA)

    def against_baseline(self, report: R) -> R:
        if self._baseline is None:
            return report
        from magicc.report.accept import apply_baseline

        return apply_baseline(report, self._baseline)

    def conclude(self, report: R, show: Callable[[Console, R], None], code: Exit) -> AbstractContextManager[None]:
        """Publish the report. Print it within the context that this returns."""
        if not (self.files or _is_under_actions()):
            return nullcontext()
        from magicc.report.conclusion import Conclusion
        from magicc.report.terminal import transcript

        text = transcript(lambda out: show(out, report))
        return self._publish(Conclusion(report, code, self.subject, text, None, self.fail_on, self.require_proof))

    def stop(self, error: MagiccError) -> AbstractContextManager[None]:
        """Publish an error. Print it within the context that this returns."""
        if not (self.files or _is_under_actions()):
            return nullcontext()
        from magicc.commands.report_files import stopped

        return self._publish(stopped(self.command, self.subject, error))

    def _publish(self, conclusion: Conclusion) -> AbstractContextManager[None]:
        from magicc.commands.report_files import tell_github, write_files
        from magicc.report.ci import commands_stopped

        write_files(self.files, conclusion)
        if not _is_under_actions():
            return nullcontext()
        tell_github(conclusion)
        # On the stream that the text takes, as the runner keeps no order between the two. JSON must stay one object.
        is_json = click.get_current_context().params["as_json"]
        echo = partial(click.echo, err=bool(conclusion.error or is_json))
        return commands_stopped(str(conclusion.error or conclusion.transcript), echo)


def _is_under_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"
