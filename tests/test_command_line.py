import json
import re
import shlex
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner
from kit import environment, magicc, magicc_json

from magicc.cli import main
from magicc.commands.invocation import checking
from magicc.errors import CannotRunError, DamageError, InputError
from magicc.prove.records import Coverage
from magicc.report.records import Finding, Report

COMMANDS = main.list_commands(click.Context(main))
WARNING = Finding("recompile-limit", "many graphs", "warning")
SAMPLED = Coverage("sampled", None, 1)


@pytest.fixture
def mistaken(tmp_path):
    (tmp_path / "model.py").write_text("")
    (tmp_path / "magicc.yaml").write_text("model: model.py:build\ninputs: []\ndevise: cpu\n")
    return tmp_path / "magicc.yaml"


@pytest.fixture
def run(monkeypatch, capsys):
    """The exit code and JSON of a command that ends in the given report or error."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def ending_in(outcome, *flags):
        @click.command()
        @checking
        def command(invocation):
            if isinstance(outcome, BaseException):
                raise outcome
            invocation.finish(outcome, print)

        with pytest.raises(SystemExit) as stopped:
            command.main(["--json", *flags])
        return stopped.value.code, json.loads(capsys.readouterr().out or "null")

    return ending_in


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "magicc", *map(str, arguments)]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in packages
    return done, packages


def every_command(command=main, path="magicc"):
    yield path, command
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from every_command(command.get_command(context, name), f"{path} {name}")


@pytest.mark.parametrize(
    ("path", "command"), list(every_command()), ids=lambda each: each if isinstance(each, str) else ""
)
def test_every_help_fits_80_columns_and_has_an_example_that_parses(path, command):
    text = CliRunner().invoke(main, [*path.split()[1:], "--help"], env={"COLUMNS": "80"}, terminal_width=78).stdout
    assert max(map(len, text.splitlines())) <= 80
    examples = re.findall(rf"^ +{path} ?(.*)", text.partition("Example")[2].replace("\\\n", ""), re.MULTILINE)
    assert examples
    if not isinstance(command, click.Group):
        flags = {flag for each in command.params for flag in each.opts}
        assert {"--quiet", "--verbose"} <= flags
        for example in examples:
            command.make_parser(click.Context(command)).parse_args(shlex.split(example))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_slow(command):
    done, packages = imported_by(*command.split(), "--help")
    assert done.returncode == 0
    assert not packages & {"torch", "z3"}


@pytest.mark.parametrize("command", ["plan", "warm", "bench"])
def test_a_config_error_imports_nothing_slow(command, mistaken):
    done, packages = imported_by(command, mistaken)
    assert (done.returncode, done.stdout) == (2, "")
    assert "magicc.yaml:3" in done.stderr
    assert not packages & {"torch", "z3"}


def test_an_error_is_one_json_object(mistaken):
    code, answer = magicc_json("warm", mistaken)
    error = answer.pop("error")
    assert (code, answer) == (2, {"schema": 1, "command": "warm", "ok": False, "findings": []})
    assert (error["code"], error["location"]["line"]) == ("config", 3)
    assert "devise" in error["message"]
    assert "`device`" in error["hint"]


@pytest.mark.parametrize("arguments", [["wram"], ["warm"], ["warm", "absent.yaml"], ["validate", "absent"]])
def test_bad_usage_exits_2(arguments, tmp_path):
    done = magicc(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("fields", "flags", "expected"),
    [
        ({}, [], 0),
        ({"findings": (WARNING,)}, [], 1),
        ({"findings": (WARNING,)}, ["--fail-on", "error"], 0),
        ({"findings": (Finding("mismatch", "wrong"),)}, ["--fail-on", "error"], 1),
        ({"coverage": SAMPLED}, [], 0),
        ({"coverage": SAMPLED}, ["--require-proof"], 1),
    ],
)
def test_a_report_decides_the_exit_code(run, fields, flags, expected):
    code, answer = run(Report(command="plan", **fields), *flags)
    assert (code, answer["ok"]) == (expected, expected == 0)


@pytest.mark.parametrize(
    ("error", "expected", "name"),
    [
        (DamageError("damaged", "cut"), 1, "damaged"),
        (InputError("config", "wrong"), 2, "config"),
        (PermissionError(13, "Permission denied", "out"), 2, "file"),
        (CannotRunError("no-device", "none"), 3, "no-device"),
        (OSError(28, "No space left on device"), 3, "disk-full"),
    ],
)
def test_an_error_decides_the_exit_code(run, error, expected, name):
    code, answer = run(error)
    assert (code, answer["ok"], answer["error"]["code"]) == (expected, False, name)


def test_an_interrupt_exits_130(run):
    assert run(KeyboardInterrupt()) == (130, None)
