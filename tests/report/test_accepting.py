"""`ignore` and `--baseline`."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from magicc.config.records import Ignore
from magicc.location import Location
from magicc.prove.records import Coverage
from magicc.report.records import Finding
from magicc.trace.outcome import Fault

BASELINE = ("--baseline", "main.json")


@pytest.fixture
def save(publish):
    def save(report, *flags, encoding="utf-8"):
        Path("main.json").write_text(publish(report, "--json", *flags).stdout, encoding, newline="\r\n")

    return save


@pytest.mark.parametrize("place", [(), ("net.py",), ("net.py", 17), ("../my é/net.py", 17)])
def test_an_ignored_finding_passes_and_stays_visible(publish, report, finding, place):
    ignoring = report(finding, ignore=(Ignore("zero-one", "padded upstream", *place),))
    done = publish(ignoring)
    assert done.code == 0
    for text in (done.stdout, done.junit.find("*/skipped").get("message"), done.html, done.summary, done.stderr):
        assert "padded upstream" in text
    assert done.sarif["results"][0]["suppressions"][0]["justification"] == "padded upstream"
    assert "incomplete" in done.stdout
    answer = json.loads(publish(ignoring, "--json").stdout)
    assert (answer["ok"], answer["findings"], answer["accepted"][0]["finding"]["code"]) == (True, [], "zero-one")


@pytest.mark.parametrize(
    "entry", [("range",), ("zero-one", "net.py", 18), ("zero-one", "et.py"), ("zero-one", "a/net.py")]
)
def test_an_entry_that_matches_nothing_is_noted(publish, report, finding, entry):
    done = publish(report(finding, ignore=(Ignore(entry[0], "known", *entry[1:]),)))
    assert done.code == 1
    assert "matches no finding" in done.stdout
    assert ("there is one at net.py:17" in done.stdout) == (entry[0] == "zero-one")


@pytest.mark.parametrize(("command", "code"), [("validate", "zero-one"), ("inspect-guards", "cache-miss")])
def test_an_entry_for_another_command_is_no_caveat(publish, report, command, code):
    done = publish(replace(report(ignore=(Ignore(code, "known"),)), command=command))
    assert (done.code, done.annotations) == (0, [])


def test_another_file_of_the_same_name_is_not_accepted(publish, report, finding, checkout):
    (checkout / "net.py").write_text("other code")
    namesake = replace(finding, location=Location(str(checkout / "net.py"), 17))
    assert publish(report(namesake, ignore=(Ignore("zero-one", "known", "net.py", 17),))).code == 1


def test_a_place_in_a_library_is_named_as_it_is_shown(publish, report, finding):
    inside = replace(finding, location=Location("/env/site-packages/lib/net.py", 9))
    assert publish(report(inside, ignore=(Ignore("zero-one", "known", "lib/net.py", 9),))).code == 0
    assert publish(report(inside, ignore=(Ignore("zero-one", "known", "net.py", 9),))).code == 1


def test_a_place_is_found_in_a_bundle_that_was_warmed_elsewhere(publish, report, finding):
    warmed = replace(finding, location=Location("/builder/src/net.py", 9))
    assert publish(report(warmed, ignore=(Ignore("zero-one", "known", "../src/net.py", 9),))).code == 0
    assert publish(report(warmed, ignore=(Ignore("zero-one", "known", "lib/net.py", 9),))).code == 1
    below = replace(finding, location=Location(str(Path.cwd() / "layers/net.py"), 9))
    assert publish(report(below, ignore=(Ignore("zero-one", "known", "net.py", 9),))).code == 1


@pytest.mark.parametrize("code", ["damaged", "stale"])
def test_a_bundle_that_was_not_checked_cannot_be_accepted(publish, save, report, code):
    unchecked = report(Finding(code, "a file differs"), ignore=(Ignore(code, "known"),))
    save(unchecked)
    done = publish(unchecked, *BASELINE)
    assert done.code == 1
    assert "cannot be accepted" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_known_finding_may_move(publish, save, report, finding, encoding):
    save(report(finding), encoding=encoding)
    moved = replace(finding, location=Location("/other/net.py", 40, "y = x.view(n,  -1)"), witness={"n": 0})
    done = publish(report(replace(moved, effect="recompile", severity="warning")), *BASELINE)
    assert done.code == 0
    assert "it is in the baseline" in done.stdout


@pytest.mark.parametrize(
    "change",
    [
        {"code": "range"},
        {"assumes": "n >= 3"},
        {"effect": "wrong-result"},
        {"mode": "train"},
        {"location": Location("net.py", 17, "z = y.t()")},
    ],
)
def test_another_or_a_worse_finding_is_new(publish, save, report, finding, change):
    save(report(finding))
    assert publish(report(replace(finding, **change)), *BASELINE).code == 1


def test_one_known_finding_excuses_one(publish, save, report, finding):
    save(report(finding))
    answer = json.loads(publish(report(finding, finding), "--json", *BASELINE).stdout)
    assert (answer["ok"], len(answer["findings"]), len(answer["accepted"])) == (False, 1, 1)


def test_a_fault_is_known_whatever_its_numbers(publish, save, report, finding):
    def failing(message):
        return report(replace(finding, assumes=None, fault=Fault("crash", "RuntimeError", message)))

    save(failing("off by 1.5e-03 at 4"))
    assert publish(failing("off by 0.25 at 77"), *BASELINE).code == 0
    assert publish(failing("no such kernel"), *BASELINE).code == 1


def test_a_baseline_hands_on_what_it_accepted_but_not_what_was_ignored(publish, save, report, finding):
    save(report(finding))
    save(report(finding), *BASELINE)
    assert publish(report(finding), *BASELINE).code == 0
    save(report(finding, ignore=(Ignore("zero-one", "known"),)))
    assert publish(report(finding), *BASELINE).code == 1


@pytest.mark.parametrize(("graphs", "code"), [(2, 0), (3, 0), (4, 1)])
def test_more_graphs_are_new(publish, save, report, graphs, code):
    save(report(coverage=Coverage("proved", True, 3)))
    done = publish(report(coverage=Coverage("proved", True, graphs)), *BASELINE, "--fail-on", "error")
    assert (done.code, "rose from 3 in the baseline to 4" in done.stdout) == (code, bool(code))


@pytest.mark.parametrize(("first", "guards"), [({"n": 8}, "kept"), ({"n": 8}, "dropped"), (None, "kept")])
def test_a_count_that_stops_at_the_first_request_is_noted(publish, save, report, finding, first, guards):
    save(partial := report(finding, first=first, guards=guards))
    assert ("only the graphs of `first`" in publish(partial, *BASELINE).stdout) == bool(first and guards == "kept")


def test_a_lost_proof_is_noted(publish, save, report):
    save(report())
    done = publish(report(coverage=Coverage("sampled", None, 1, 9, "a timeout")), *BASELINE)
    assert "the baseline was proved, and this run is only sampled" in done.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ('{"schema": 1', "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[]", "not a report"),
        ({"schema": 2}, "schema 2"),
        ({"command": "validate"}, "`validate`"),
        ({"error": {}}, "stopped with an error"),
        ({"findings": [{"code": 3}]}, "damaged"),
    ],
    ids=range(8),
)
def test_a_bad_baseline_is_refused_before_the_work(publish, content, words):
    sound = {"schema": 1, "command": "inspect-guards", "findings": []}
    Path("main.json").write_text(content if isinstance(content, str) else json.dumps(sound | content))
    done = publish(lambda: pytest.fail("the work was started"), *BASELINE)
    assert done.code == 2
    assert words in done.stderr
