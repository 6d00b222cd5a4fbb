"""Reports made from records, and published through the real command line plumbing."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import click
import pytest
from click.testing import CliRunner

from magicc.commands.invocation import checking
from magicc.commands.reports import ReviewedCommand, report_options
from magicc.config.records import ContextParallel, Size
from magicc.explain.guards.terminal import show_inspection
from magicc.explain.records import InspectReport
from magicc.location import Location
from magicc.prove.records import Cell, Coverage
from magicc.report.records import Declared, Finding

FILES = ("--junit", "out/r.xml", "--sarif", "out/r.sarif", "--html", "out/r.html")


@dataclass
class Published:
    code: int
    stdout: str
    stderr: str

    @property
    def junit(self):
        return ElementTree.parse("out/r.xml").getroot().find("testsuite")

    @property
    def sarif(self):
        return json.loads(Path("out/r.sarif").read_text())["runs"][0]

    @property
    def html(self):
        return Path("out/r.html").read_text()

    @property
    def summary(self):
        return Path("summary.md").read_text()

    @property
    def annotations(self):
        return [line for line in self.stderr.splitlines() if line.startswith("::")]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """A repository under GitHub Actions, with the working folder and the model below its root."""
    for name in (".git/HEAD", "my é/magicc.yaml", "my é/net.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "my é")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return tmp_path


@pytest.fixture
def publish():
    def publish(outcome, *flags, show=show_inspection, code=None):
        """`outcome` is a report, an error, or a function that runs in the command's place."""

        @click.command(getattr(outcome, "command", "inspect-guards"), cls=ReviewedCommand)
        @click.argument("subject", type=click.Path(path_type=Path))
        @report_options
        @checking
        def command(invocation, subject):
            if isinstance(outcome, BaseException):
                raise outcome
            invocation.finish(outcome() if callable(outcome) else outcome, show, code)

        Path("summary.md").unlink(missing_ok=True)
        done = CliRunner().invoke(command, ["magicc.yaml", *FILES, *flags], catch_exceptions=False)
        return Published(done.exit_code, done.stdout, done.stderr)

    return publish


@pytest.fixture
def finding():
    place = Location(str(Path.cwd() / "net.py"), 17, "    y = x.view(n, -1)")
    return Finding(
        "zero-one", "the graph assumes n >= 2", assumes="n >= 2", witness={"n": 1}, effect="crash", location=place
    )


@pytest.fixture
def report():
    def report(*findings, sizes=("n",), cells=(({"n": 8}, "n >= 2"),), ranks=(), **changes):
        parallel = ContextParallel(ranks, sizes) if ranks else None
        ranges = tuple(Size(name, 0, 100_000) for name in sizes)
        declared = Declared("net.py:build", "magicc.yaml", str(Path.cwd()), ranges, context_parallel=parallel)
        for name in [name for name in changes if hasattr(declared, name)]:
            declared = replace(declared, **{name: changes.pop(name)})
        fields = {
            "findings": findings,
            "coverage": Coverage("proved", not findings, len(cells)),
            "cells": tuple(
                Cell("inference", point, point, (condition,), (at,), ("forward",))
                for at, (point, condition) in enumerate(cells, start=1)
            ),
        }
        return InspectReport(command="inspect-guards", declared=declared, requests_run=3, **fields | changes)

    return report
