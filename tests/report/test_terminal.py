"""A real terminal of 80 columns, a pipe, and each shell's completion."""

import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from kit import environment

COMMAND = """
import click
from magicc.commands.invocation import checking
from magicc.location import Location
from magicc.report.records import Finding
from magicc.explain.records import InspectReport
from magicc.explain.guards.terminal import show_inspection
from magicc.report.terminal import shown_progress

@click.command()
@checking
def command(invocation):
    with shown_progress(invocation.quiet, invocation.verbose) as progress:
        progress.stage("Sending [red]", 100)
        for step in range(100):
            progress.step(f"request {step}")
    place = Location("<script>[red].py", 3, "x = " + "long " * 30)
    finding = Finding("cache-miss", "many words " * 12, location=place, because="more words " * 20, seen="\\x1b[2Jé")
    invocation.finish(InspectReport(command="x", findings=(finding,), log="/logs" * 20), show_inspection)

command()
"""
COLOUR = re.compile(r"\x1b\[(\d+;)*[39][0-8]")
COMPLETE = {
    "bash": """eval "$(_MAGICC_COMPLETE=bash_source magicc)"
        COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _magicc_completion magicc; echo "${COMPREPLY[@]}\"""",
    # zsh offers matches only within its line editor, so these stand in for the functions that show them.
    "zsh": """compdef() { :; }; _describe() { print -l -- ${(P)3}; }; compadd() { print -l -- ${(P)@[-1]}; }
        eval "$(_MAGICC_COMPLETE=zsh_source magicc)"; words=(${=0}); CURRENT=$#words; _magicc_completion""",
    "fish": "_MAGICC_COMPLETE=fish_source magicc | source; complete -C $argv[1]",
}


def settings(**more):
    chosen = ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
    inherited = {name: value for name, value in environment().items() if name not in chosen}
    return inherited | {"TERM": "xterm", "COLUMNS": "80"} | more


def on_a_terminal(*flags, **env):
    ours, theirs = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", COMMAND, *flags], stdout=theirs, stderr=theirs, env=settings(**env)):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


def in_a_pipe(*flags, **env):
    return subprocess.run([sys.executable, "-c", COMMAND, *flags], capture_output=True, text=True, env=settings(**env))


def test_a_terminal_gets_colour_and_lines_that_fit_with_paths_kept_whole():
    shown = on_a_terminal("--quiet")
    assert COLOUR.search(shown)
    assert "\x1b[2J" not in shown
    lines = re.sub(r"\x1b\[[\d;]*m", "", shown).splitlines()
    assert [line for line in lines if len(line) > 80] == ["log        " + "/logs" * 20]
    assert any(line.startswith("  --> <script>[red].py:3") for line in lines)
    assert "Sending" not in shown


def test_no_color_holds_for_the_bar_too():
    shown = on_a_terminal(NO_COLOR="1")
    assert "Sending [red]" in shown
    assert not COLOUR.search(shown)


def test_a_pipe_gets_whole_plain_lines_and_progress_apart():
    usual, verbose = in_a_pipe(), in_a_pipe("--verbose", PYTHONIOENCODING="ascii")
    assert "\x1b" not in usual.stdout + usual.stderr
    assert ("more words " * 20).strip() in usual.stdout
    assert "request" not in usual.stdout
    assert usual.stderr.startswith("Sending [red]\n")
    assert usual.stderr.count("request") < verbose.stderr.count("request") == 100
    assert verbose.stdout == usual.stdout.replace("é", r"\xe9")


@pytest.mark.parametrize("shell", COMPLETE)
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("magicc insp", "inspect-guards"),
        ("magicc cache pus", "push"),
        ("magicc validate --sar", "--sarif"),
        ("magicc plan --fail-on e", "error"),
    ],
)
def test_completion(shell, typed, offered):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell} on PATH")
    script = Path("magicc")
    script.write_text(f"#!{sys.executable}\nfrom magicc.cli import main\nmain()\n")
    script.chmod(0o755)
    env = settings(PATH=f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}", HOME=str(Path.cwd()))
    done = subprocess.run([shell, "-c", COMPLETE[shell], typed], capture_output=True, text=True, env=env)
    assert re.split(r"[\s:]", done.stdout)[0] == offered, done.stderr
