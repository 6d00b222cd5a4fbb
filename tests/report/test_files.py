"""A report file is never stale, and never costs another file."""

import os
from pathlib import Path

import pytest
from kit import magicc

from magicc.errors import CannotRunError, InputError


def assert_not_clean(done, words):
    assert words in done.junit.find("testcase/error").text
    assert not done.sarif["invocations"][0]["executionSuccessful"]
    assert words in done.sarif["results"][0]["message"]["text"]
    assert words in done.html
    assert "Passed" not in done.html


@pytest.mark.parametrize(
    ("error", "flags", "code", "words"),
    [
        (InputError("config", "a bad key"), [], 2, "a bad key"),
        (CannotRunError("no-device", "no GPU"), [], 3, "no GPU"),
        (KeyboardInterrupt(), [], 130, "stopped or crashed"),
        (None, ["--jsno"], 2, "--jsno"),
        (None, ["--baseline", "absent.json"], 2, "cannot be read"),
    ],
)
def test_a_command_that_stops_replaces_a_clean_report(publish, report, error, flags, code, words):
    publish(report())
    done = publish(error or report(), *flags)
    assert done.code == code
    assert_not_clean(done, words)


def test_the_old_report_is_gone_before_the_work_starts(publish, report):
    earlier = publish(report())

    def work():
        assert_not_clean(earlier, "still running")
        return report()

    assert "Passed" in publish(work).html


@pytest.mark.parametrize("file", ["magicc.yaml", "magicc.yaml/r.html", "out/r.xml", "."])
def test_a_wrong_name_is_refused_at_once_and_nothing_is_lost(publish, report, file):
    Path("magicc.yaml").write_text("model: net.py:build")
    publish(report())
    done = publish(lambda: pytest.fail("the work was started"), "--html", file)
    assert (done.code, Path("magicc.yaml").read_text()) == (2, "model: net.py:build")
    assert not done.sarif["invocations"][0]["executionSuccessful"]


def test_a_link_is_followed_and_a_stream_is_written_once(publish, report):
    Path("link.html").symlink_to("real.html")
    reading, writing = os.pipe()
    publish(report(), "--html", "link.html", "--junit", f"/dev/fd/{writing}")
    os.close(writing)
    with os.fdopen(reading) as stream:
        assert stream.read().count("<?xml") == 1
    assert "Passed" in Path("real.html").read_text()


@pytest.mark.parametrize("command", ["inspect-guards", "validate", "repro"])
def test_each_command_takes_the_flags(command):
    done = magicc(command, "absent", "--junit", "r.xml")
    assert done.returncode == 2
    assert 'errors="1"' in Path("r.xml").read_text()
    assert "::error" in done.stderr
