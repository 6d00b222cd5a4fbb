"""Every command still ends as it did in the release, and its report still has all that it had."""

import json
import os

import pytest
from compatibility.comparison import differences
from compatibility.runs import RUNS
from compatibility.workspace import GOLDEN, SAMPLES, why_the_bundle_does_not_fit


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_what_the_release_gave(name, runner):
    if RUNS[name].slow and os.environ.get("COMPATIBILITY") != "all":
        pytest.skip("a slow golden run; set COMPATIBILITY=all")
    if RUNS[name].serves_the_sample and (reason := why_the_bundle_does_not_fit()):
        pytest.skip(reason)
    assert differences(golden(name), runner.outcome(name)) == []


@pytest.mark.parametrize("command", golden("surface")["commands"])
def test_a_command_has_a_clean_and_a_failing_golden_run(command):
    runs = {name: run for name, run in RUNS.items() if golden(name)["report"]["command"] == command}
    assert {golden(name)["exit"] == 0 for name in runs} == {True, False}
    everywhere = [name for name, run in runs.items() if not (run.slow or run.serves_the_sample)]
    assert any("error" not in golden(name)["report"] for name in everywhere)


def test_no_golden_file_is_left_without_its_run():
    assert {file.stem for file in GOLDEN.iterdir()} == {*RUNS, "surface"}


@pytest.mark.parametrize(("name", "folder"), [("cache-unpack", "unpacked"), ("cache-pull", "pulled")])
def test_the_released_archive_and_remote_give_the_bundle_byte_for_byte(name, folder, runner):
    def contents(bundle):
        return {file.relative_to(bundle): file.read_bytes() for file in bundle.rglob("*") if file.is_file()}

    runner.outcome(name)
    assert contents(runner.folder / folder) == contents(SAMPLES / "bundle")


def test_a_push_lays_a_remote_out_as_the_release_reads_it(runner):
    def layout(remote):
        return {file.relative_to(remote) for file in remote.rglob("*")}

    runner.outcome("cache-push")
    assert layout(SAMPLES / "remote") <= layout(runner.folder / "pushed")


def test_the_released_native_packages_are_served(runner):
    if reason := why_the_bundle_does_not_fit():
        pytest.skip(reason)
    done = runner.python("loading.py")
    assert done.stdout.split() == ["uncovered", "native"], done.stderr
