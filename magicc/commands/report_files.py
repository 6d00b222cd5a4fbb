"""Write the report files of one command, so that none is ever stale or half written."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from magicc.bundle.files import replacing
from magicc.commands.reports import is_stream
from magicc.errors import Exit, InputError, MagiccError
from magicc.report.ci import annotations, junit_xml, sarif_json, step_summary
from magicc.report.conclusion import Conclusion
from magicc.report.page import html_page
from magicc.report.records import Report

# How to write each kind, and how a file of that kind starts.
_FORMATS: dict[str, tuple[Callable[[Conclusion], str], bytes]] = {
    "junit": (junit_xml, rb"<testsuite"),
    "sarif": (sarif_json, rb'sarif-|"runs"'),
    "html": (html_page, rb"(?i)<!doctype html|<html"),
}


def stopped(command: str, subject: Path, error: MagiccError) -> Conclusion:
    return Conclusion(Report(command=command), error.exit_code, subject, error=error)


def start_files(files: Mapping[str, Path], command: str, subject: Path) -> None:
    """Replace earlier reports with an unfinished one now, since a killed command cannot do so later."""
    message = "the command is still running, or it was stopped or crashed before it had a result"
    unfinished = replace(stopped(command, subject, MagiccError("unfinished", message)), code=Exit.INTERRUPTED)
    paths = [os.path.realpath(file) for file in files.values()]
    for kind, file in files.items():
        if paths.count(os.path.realpath(file)) > 1:
            raise InputError("usage", f"two reports would be written to {file}", hint="give each its own file")
        if not is_stream(file):
            _write(kind, file, unfinished)


def write_files(files: Mapping[str, Path], conclusion: Conclusion) -> None:
    """Write each report. After an error, a failed write is skipped so that it does not hide that error."""
    for kind, file in files.items():
        try:
            _write(kind, file, conclusion)
        except InputError:
            if conclusion.error is None:
                raise


@contextmanager
def page_for(file: Path | None, command: str, subject: Path) -> Iterator[Callable[[Report], None]]:
    """For a command whose only report file is a page. An error inside takes the report's place."""
    files = {"html": file} if file else {}
    start_files(files, command, subject)
    try:
        yield lambda report: write_files(files, Conclusion(report, Exit.CLEAN, subject))
    except MagiccError as error:
        write_files(files, stopped(command, subject, error))
        raise


def tell_github(conclusion: Conclusion) -> None:
    for line in annotations(conclusion):
        click.echo(line, err=True)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("a", encoding="utf-8") as stream:
                stream.write(step_summary(conclusion))
        except OSError as error:
            click.echo(f"::warning title=magicc::the step summary cannot be written: {error.strerror}", err=True)


def _write(kind: str, file: Path, conclusion: Conclusion) -> None:
    render, opening = _FORMATS[kind]
    try:
        if is_stream(file):
            with file.open("a", encoding="utf-8") as stream:
                stream.write(render(conclusion))
            return
        if not _is_replaceable(file, opening):
            raise InputError(
                "usage", f"--{kind} would replace {file}, which is no such report", hint="name another file"
            )
        _replace(Path(os.path.realpath(file)), render(conclusion))
    except OSError as error:
        raise InputError("file", f"--{kind} cannot write {file}: {error.strerror}", hint="name another file") from None


def _is_replaceable(file: Path, opening: bytes) -> bool:
    """Whether the file is absent, empty or an earlier report, so that `--html config.yaml` destroys nothing."""
    try:
        with file.open("rb") as stream:
            head = stream.read(512).removeprefix(b"\xef\xbb\xbf").lstrip()
    except FileNotFoundError:
        return True
    return not head or (head[:1] in b"<{" and bool(re.search(opening, head)))


def _replace(file: Path, text: str) -> None:
    try:
        with replacing(file) as draft:
            draft.write_text(text, encoding="utf-8")
    except OSError:
        file.unlink(missing_ok=True)  # an earlier report must not pass for this one
        raise
