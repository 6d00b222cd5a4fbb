"""Every format says what the terminal says."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from magicc.bundle.environment import Environment
from magicc.location import Location
from magicc.prove.records import Coverage
from magicc.prove.terminal import show_validation
from magicc.report.records import Check, Traffic, TrafficCount, ValidateReport
from magicc.repro.records import ReproReport, SuiteEntry, SuiteReport
from magicc.repro.replay import repro_exit, suite_exit
from magicc.repro.terminal import show_repro, show_suite

SAMPLED = Coverage("sampled", None, 1, 40, "a guard could not be read")
BLOCKED = ReproReport(
    command="repro",
    case="case",
    about="",
    verdict="cannot-run",
    reproduced=False,
    calls=(),
    expected=None,
    host="cpu torch 2.13",
    environment=Environment("3.12", "2.13.0", "linux-x86_64", "cpu"),
    obstacle="it needs a GPU",
)


def totals(done):
    return [int(done.junit.get(name)) for name in ("failures", "errors", "skipped")]


def placed(done):
    place = done.sarif["results"][0]["locations"][0]["physicalLocation"]
    return place["artifactLocation"]["uri"], place["region"]["startLine"]


def everywhere(done):
    return [done.stdout, Path("out/r.xml").read_text(), json.dumps(done.sarif), done.html, done.summary, done.stderr]


def test_a_clean_run(publish, report):
    done = publish(report())
    assert (done.code, totals(done), done.sarif["results"], done.annotations) == (0, [0, 0, 0], [], [])
    assert done.sarif["invocations"][0]["executionSuccessful"]
    assert "Passed: no findings; cover proved" in done.html
    assert "Passed: no findings; cover proved" in done.summary


@pytest.mark.parametrize(("effect", "mark"), [("wrong-result", " (wrong-result)"), ("crash", ""), (None, "")])
def test_a_wrong_result_is_named_in_the_first_line(publish, report, finding, effect, mark):
    done = publish(report(replace(finding, effect=effect)))
    assert f"error[zero-one]: the graph assumes n >= 2{mark}" in done.stdout.splitlines()


def test_a_finding_is_at_its_line_from_the_root_of_the_repository(publish, report, finding):
    done = publish(report(finding))
    case = done.junit.find("testcase")
    assert (done.code, case.get("file"), case.get("line")) == (1, "my é/net.py", "17")
    assert case.find("failure").get("message") == "the graph assumes n >= 2"
    assert placed(done) == ("my%20%C3%A9/net.py", 17)
    (rule,) = done.sarif["tool"]["driver"]["rules"]
    assert (rule["id"], rule["properties"]["tags"]) == ("zero-one", ["assumption"])
    assert "Fix: `backed_size_oblivious`" in rule["help"]["text"]
    assert done.sarif["automationDetails"]["id"] == "magicc/inspect-guards/my é/magicc.yaml/"
    assert done.annotations[0] == (
        "::error file=my é/net.py,line=17,title=magicc%3A zero-one::the graph assumes n >= 2%0Abreaks at: n=1"
    )


@pytest.mark.parametrize("place", [None, Location("/env/site-packages/lib/net.py", 9), Location("--set a=1")])
def test_a_finding_outside_the_repository_goes_to_the_config(publish, report, finding, place):
    done = publish(report(replace(finding, location=place)))
    assert placed(done) == ("my%20%C3%A9/magicc.yaml", 1)
    assert ("lib/net.py:9" in done.sarif["results"][0]["message"]["text"]) == bool(place and place.line)


def test_a_finding_in_a_bundles_copy_goes_to_the_tracked_source(publish, report, finding, checkout):
    Path("net.py").write_text("import torch\nx.view(n)\n")
    for command in (["init", "-q"], ["add", "."]):
        (checkout / ".git/HEAD").write_text("ref: refs/heads/main\n")
        subprocess.run(["git", *command], cwd=checkout, check=True)
    copy = Location("/builder/net.py", 2, "x.view(n)")
    assert placed(publish(report(replace(finding, location=copy)))) == ("my%20%C3%A9/net.py", 2)
    assert placed(publish(report(replace(finding, location=replace(copy, line=1)))))[0].endswith("magicc.yaml")


@pytest.mark.parametrize(("flags", "code", "counts"), [((), 0, [0, 0, 1]), (("--require-proof",), 1, [1, 0, 0])])
def test_sampled_is_said_everywhere(publish, report, flags, code, counts):
    done = publish(report(coverage=SAMPLED), *flags)
    assert (done.code, totals(done), done.sarif["results"][0]["ruleId"]) == (code, counts, "not-proved")
    assert all("not proved" in text and SAMPLED.reason in text for text in everywhere(done))
    assert "may hide holes" in done.html


def test_what_was_skipped_is_said_everywhere(publish):
    checks = tuple(Check({"n": 9}, "inference", "random", "shuffled", status) for status in ("hit", "skipped"))
    validated = ValidateReport(command="validate", bundle="b", checks=checks, notes=("one did not fit",))
    done = publish(validated, show=show_validation)
    assert all("one did not fit" in text for text in everywhere(done))
    assert all("1 skipped" in text for text in everywhere(done)[1:])


def test_what_the_share_of_traffic_leaves_out_is_said_everywhere(publish):
    traffic = Traffic(
        "r",
        "step",
        1.0,
        TrafficCount(1, 1),
        TrafficCount(1, 1),
        TrafficCount(),
        TrafficCount(),
        notes=("recording stopped",),
    )
    done = publish(ValidateReport(command="validate", bundle="b", traffic=traffic), show=show_validation)
    assert all("recording stopped" in text for text in everywhere(done))


def test_a_request_whose_values_were_not_compared_is_no_pass(publish):
    check = Check({"n": 9}, "inference", "random", "shuffled", "hit", compared=False)
    done = publish(ValidateReport(command="validate", bundle="b", checks=(check,)), show=show_validation)
    assert totals(done) == [0, 0, 1]
    assert all("1 in shape and dtype only" in text for text in everywhere(done)[1:])


def test_a_warning_that_does_not_fail_the_command_does_not_fail_the_suite(publish, report, finding):
    done = publish(report(replace(finding, severity="warning")), "--fail-on", "error")
    assert (done.code, totals(done), done.sarif["results"][0]["level"]) == (0, [0, 0, 2], "warning")


@pytest.mark.parametrize("status", [None, "skipped", "blocked", "unrecorded"])
def test_a_case_that_cannot_run_is_never_clean(publish, status):
    if status:
        suite = SuiteReport(command="repro", folder=".", cases=(SuiteEntry("a", status, report=BLOCKED),), seconds=1)
        done = publish(suite, show=show_suite, code=suite_exit)
    else:
        done = publish(BLOCKED, show=show_repro, code=repro_exit)
    assert (done.code, totals(done)[1], done.sarif["results"][0]["ruleId"]) == (3, 1, "not-checked")
    assert "<h1>Cannot run here" in done.html
    assert done.annotations[-1].startswith("::error")


def test_users_text_stays_text(publish, report, finding):
    typed = "<script>[red]{0}[a](b)|100%,```"
    Path(f"{typed}.py").touch()
    place = Location(f"{typed}.py", 3, typed)
    done = publish(report(replace(finding, location=place, seen=f"{typed}\n::error::x\x1b[2J\0\u202e\udcff")))
    assert f"--> {typed}.py:3  {typed}" in done.stdout
    assert typed in done.junit.find("testcase/failure").text
    assert r"<script>[red]{{0}}\[a\](b)" in done.sarif["results"][0]["message"]["text"]
    assert "<script>" not in done.html
    assert "&lt;script&gt;[red]" in done.html
    assert r"\<script\>\[red\]\{0\}\[a\]\(b\)\|100" in done.summary
    assert "````text\n" in done.summary
    assert "100%25%2C```.py,line=3" in done.annotations[0]
    assert len(done.annotations) == 2
    for text in everywhere(done):
        assert not set(text) & set("\x1b\0\u202e\udcff")
    assert r"\x1b[2J\x00\u202e\udcff" in done.stdout
    first, *_, last = done.stdout.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"


def test_json_stays_one_object_beside_the_annotations(publish, report, finding):
    done = publish(report(replace(finding, assumes="n >= 2", seen="\n::x::")), "--json")
    assert json.loads(done.stdout)["findings"][0]["assumes"] == "n >= 2"
    assert done.stderr.startswith("::error ") and "\n::x::" not in done.stderr


def test_github_is_told_only_under_actions(publish, report, finding, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert publish(report(finding)).stderr == ""
    assert not Path("summary.md").exists()


def test_a_failure_without_a_finding_is_still_a_sarif_result(publish, report):
    done = publish(report(coverage=None), "--require-proof")
    assert (done.code, [result["ruleId"] for result in done.sarif["results"]]) == (1, ["not-checked"])
