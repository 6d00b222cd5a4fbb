"""Estimates, the lines that a pipe gets, and what an interrupted command says."""

import io
import threading

import pytest
from click.testing import CliRunner
from rich.console import Console

from magicc.cli import main
from magicc.report import terminal
from magicc.report.progress import Stage


@pytest.mark.parametrize(
    ("steps", "ends", "now", "shown"),
    [
        (10, [], 40, "40 s"),
        (10, [1], 2, "2 s"),
        (10, [20, 40], 40, "40 s, about 2 min 40 s left"),
        (10, [20, 40], 50, "50 s, about 2 min 30 s left"),
        (2, [20], 90, "1 min 30 s"),
        (2, [20, 40], 40, "40 s"),
        (0, [20], 4000, "1 h 6 min"),
    ],
)
def test_an_estimate_is_given_only_where_there_is_one(steps, ends, now, shown):
    stage = Stage("Compiling", steps, started=0)
    for end in ends:
        stage.advance(end)
    assert stage.timing(now) == shown


def test_the_rounds_of_one_stage_are_one_line_and_one_count(capsys):
    with terminal.shown_progress(quiet=False, verbose=True) as progress:
        for _ in range(2):
            progress.stage("Watching", 1)
            progress.step("ran")
    assert [line.partition(" (")[0] for line in capsys.readouterr().err.splitlines()] == [
        "Watching",
        "  [1/1] ran",
        "  [2/2] ran",
    ]


def test_a_pipe_hears_of_work_that_is_silent(monkeypatch):
    monkeypatch.setattr(terminal, "SILENCE_SECONDS", 0.01)
    heard = threading.Event()

    class Pipe(io.StringIO):
        def write(self, text):
            if text.startswith("  Pulling ("):
                heard.set()

    monkeypatch.setattr(terminal, "console", lambda stderr: Console(file=Pipe(), force_terminal=False))
    with terminal.shown_progress(quiet=False, verbose=False, doing="Pulling"):
        assert heard.wait(60)


@pytest.mark.parametrize(
    ("work", "words", "said"),
    [
        ("magicc.bundle.remote.ship.push", "cache push bundle remote", "the remote offers only whole bundles"),
        ("magicc.bundle.manage.verify.verify", "cache verify bundle", "in the quarantine folder"),
        ("magicc.doctor.checks.doctor", "doctor", "nothing was kept"),
    ],
)
def test_an_interrupted_command_says_what_is_left_and_how_to_go_on(monkeypatch, work, words, said):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(work, interrupt)
    done = CliRunner().invoke(main, words.split())
    assert done.exit_code == 130
    assert said in done.stderr and "to go on" in done.stderr
