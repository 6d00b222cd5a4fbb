"""The command's streams, signals and status. None of these commands imports torch."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from kit import MAGICC, ROOT, environment, magicc

BUNDLE = ROOT / "tests/samples/bundle_1"


def start(*command, options=(), **keywords):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*MAGICC, "run", *options, "--", *command], env=environment(), text=True, **pipes, **keywords
    )


def test_streams_descriptors_arguments_and_status_pass_through():
    reading, writing = os.pipe()
    script = f'cat; echo "$1"; echo err >&2; echo more >/dev/fd/{writing}; exit 7'
    process = start("sh", "-c", script, "sh", "--strict $HOME", pass_fds=[writing])
    stdout, stderr = process.communicate("in\n")
    assert (process.returncode, stdout, os.read(reading, 9)) == (7, "in\n--strict $HOME\n", b"more\n")
    assert stderr.startswith("err\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_command(number):
    program = f"import signal, sys; signal.signal({int(number)}, lambda *_: sys.exit(42)); print(flush=True); input()"
    with start(sys.executable, "-c", program) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == 42


def test_a_command_that_a_signal_ends_ends_magicc_the_same_way():
    with start("sh", "-c", "kill -TERM $$") as process:
        assert process.wait(60) == -signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="needs a parent-death signal")
def test_killing_magicc_kills_the_command():
    with start("sh", "-c", "echo; exec sleep 600") as process:
        process.stdout.readline()
        assert len(psutil.Process(process.pid).children()) == 1
        process.kill()
        assert process.communicate(timeout=60)[0] == ""  # the pipe ends only when the command does


@pytest.mark.parametrize(("options", "status"), [((), 0), (("--strict",), 1)])
def test_seeing_no_compiled_code_is_never_a_success(run, options, status):
    seen = run(*options, python=["-c", "pass"])
    assert (seen.status, seen.report["ok"]) == (status, False)
    assert "error[no-compiled-code]" in seen.stderr
    assert ("failed" if status else "not ok") in seen.stderr.splitlines()[-1]


def test_a_process_that_could_not_be_watched_is_an_error_even_when_quiet(run, tmp_path):
    (tmp_path / "torch.py").write_text("")
    seen = run("--quiet", python=["-c", f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import torch"])
    assert "is not watched" in seen.findings("unwatched-process")[0]["because"]
    assert "error[unwatched-process]" in seen.stderr


def test_a_killed_run_does_not_leave_an_earlier_report(tmp_path):
    (report := tmp_path / "report.json").write_text('{"ok": true}')
    assert magicc("run", "--report", report, "--", "sh", "-c", "kill -KILL $PPID").returncode == -signal.SIGKILL
    assert report.read_text() == ""


def test_a_report_on_stdout_follows_the_commands_output(tmp_path):
    with (tmp_path / "log").open("w") as log:
        subprocess.run([*MAGICC, "run", "--report", "/dev/stdout", "--", "echo", "mine"], env=environment(), stdout=log)
    assert (tmp_path / "log").read_text().startswith('mine\n{\n  "schema"')


def test_a_report_that_cannot_be_written_at_the_end_keeps_a_failed_commands_status(tmp_path):
    done = magicc("run", "--report", "out/report.json", "--", "sh", "-c", "rm -r out; exit 7", cwd=tmp_path)
    assert (done.returncode, "error[file]" in done.stderr) == (7, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bundle", "nowhere"], "does not exist"),
        (["--cache", BUNDLE], "pass it as --bundle"),
        (["--cache", BUNDLE / "cache"], "is a part of a bundle"),
        (["--bundle", BUNDLE, "--cache", "other"], "exclude each other"),
        (["--report", "."], "the report cannot be written"),
        (["--record-values"], "needs --record"),
        (["no-such-program"], "cannot run no-such-program"),
    ],
)
def test_bad_usage_is_refused_before_the_command_runs(options, message, tmp_path):
    done = magicc("run", *options, "--", "touch", "ran", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr
