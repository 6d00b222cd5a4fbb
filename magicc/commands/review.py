"""What a command does for reviewers: its baseline, its report files, and what it tells GitHub Actions.

Each import waits until a flag asks for it, since some take longer than a mistake in a config may.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from magicc.errors import Exit, MagiccError

if TYPE_CHECKING:
    from rich.console import Console

    from magicc.report.conclusion import Conclusion
    from magicc.report.records import Report

R = TypeVar("R", bound="Report")


@dataclass
class Review:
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
            from magicc.report.baseline import read_baseline
            from magicc.report.json import SCHEMA

            self._baseline = read_baseline(self.baseline_file, self.command, SCHEMA)

    def against_baseline(self, report: R) -> R:
        if self._baseline is None:
            return report
        from magicc.report.baseline import apply_baseline

        return apply_baseline(report, self._baseline)

    def conclude(self, report: R, show: Callable[[Console, R], None], code: Exit) -> AbstractContextManager[None]:
        """Publish the report. Print it within the context that this returns."""
        if not (self.files or _is_under_actions()):
            return nullcontext()
        from magicc.report.conclusion import Conclusion
        from magicc.report.terminal.console import transcript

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
        from magicc.report.github import commands_stopped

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
