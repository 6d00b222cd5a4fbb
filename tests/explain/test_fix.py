from dataclasses import replace

import pytest
from kit import codes

from magicc.config.edit import write_changes
from magicc.config.load import load_config
from magicc.errors import InputError
from magicc.explain.remedies.candidates import DYNAMIC_SOURCES, Candidate
from magicc.explain.remedies.fix import fix

OBLIVIOUS = "torch.fx.experimental._config.backed_size_oblivious"
CONFIG = """
    # what production sends
    sizes: {a: 0..40}  # tokens
    inputs: [{shape: [a, 3]}]
    compile: {dynamic: true, fullgraph: true, backend: aot_eager}
"""


def verdicts(report):
    return {remedy.name: remedy.verdict for remedy in report.remedies}


def test_the_best_remedy_is_written_with_the_comments_kept(project, options, tmp_path):
    config = project("def build():\n    return lambda x: x.sin()", CONFIG)
    before = (tmp_path / "magicc.yaml").read_text()
    report = fix(config, tmp_path / "magicc.yaml", options)
    assert (report.graphs_before, report.graphs_after, report.best) == (3, 1, "backed_size_oblivious")
    assert not report.findings and verdicts(report)["no duck sizing"] == "no better"
    assert all(remedy.seconds_per_call for remedy in report.remedies if remedy.verdict == "verified")
    assert (tmp_path / "magicc.yaml").read_text() == f"{before}settings:\n  {OBLIVIOUS}: true\n"

    again = fix(replace(config, settings={OBLIVIOUS: True}), None, options)
    assert (again.needed, again.findings, again.graphs_after) == (False, (), 1)


def test_a_remedy_that_changes_a_result_is_rejected(project, options):
    source = "def build():\n    return lambda x: x[:, :1].squeeze() + 1"
    report = fix(project(source, CONFIG, "sizes.a=1..9", "compile.backend=inductor"), None, options)
    unbacked = next(remedy for remedy in report.remedies if remedy.name == "unbacked sources")
    assert unbacked.verdict == "rejected" and unbacked.detail.startswith("at a=1: wrong shape")
    assert report.best != "unbacked sources"


def test_a_remedy_that_leaves_code_to_eager_is_rejected(project, options):
    source = "def build():\n    return lambda x: x.sin().cos() if len(x.exp()) > 20 else x.cos()"
    report = fix(project(source, CONFIG, "sizes.a=2..40", "compile={dynamic: true, backend: eager}"), None, options)
    unbacked = next(remedy for remedy in report.remedies if remedy.name == "unbacked sources")
    assert unbacked.verdict == "rejected" and "the graph breaks at" in unbacked.detail


def test_what_a_remedy_leaves_is_not_sent_back_to_fix(project, options, monkeypatch):
    only = Candidate("dynamic sources", {DYNAMIC_SOURCES: "L['x']"})
    monkeypatch.setattr("magicc.explain.remedies.fix.candidates", lambda *_: [only])
    config = project("def build():\n    return lambda x: x.sin()", CONFIG, "sizes.a=1..40", "compile={backend: eager}")
    report = fix(config, None, options, quick=True)
    assert report.notes[0].endswith("a >= 2; for that, keep guards and warm each graph")
    monkeypatch.setattr("magicc.explain.remedies.fix.candidates", lambda *_: [])
    assert {finding.fix for finding in fix(config, None, options, quick=True).findings} == {
        "keep guards and warm each graph"
    }


def test_where_only_code_helps_it_says_which_line(project, options, tmp_path):
    config = project("def build():\n    return lambda x: x.sin() if len(x) > 20 else x.cos()", CONFIG, "sizes.a=2..40")
    before = (tmp_path / "magicc.yaml").read_text()
    report = fix(config, tmp_path / "magicc.yaml", options)
    assert (report.best, codes(report), report.findings[0].location.line) == (None, ["range"], 3)
    assert (tmp_path / "magicc.yaml").read_text() == before


HEAD = "model: m:f\nsizes: {a: 0..9}\ninputs: [a]\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "settings:  # ours\n    torch.a: 1  # one\n\n# end\n",
            "settings:  # ours\n    torch.a: 1  # one\n    torch.b: true\n\n# end\n",
        ),
        ("settings: {torch.a: 1}  # ours", "settings: {torch.a: 1, torch.b: true}  # ours"),
        ("settings: {}\n", "settings: {torch.b: true}\n"),
        ("settings:\nguards: kept\n", "settings: {torch.b: true}\nguards: kept\n"),
        ("settings:\n  torch.b: no  # so far\n", "settings:\n  torch.b: true  # so far\n"),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_an_edit_touches_nothing_else(tmp_path, before, after, encoding, newline):
    file = tmp_path / "c.yaml"
    file.write_bytes((HEAD + before).replace("\n", newline).encode(encoding))
    write_changes(file, {"settings.torch.b": True})
    assert file.read_bytes() == (HEAD + after).replace("\n", newline).encode(encoding)


def test_json_stays_json_and_a_first_request_is_replaced(tmp_path):
    file = tmp_path / "c.json"
    file.write_text('{\n\t"model": "m:f", "sizes": {"a": "0..9"},\n\t"first": {"a": 0}, "inputs": ["a"]\n}')
    write_changes(file, {"first": {"a": 5}, "settings.torch.b": True})
    assert file.read_text().endswith('"first": {"a": 5}, "inputs": ["a"], "settings": {"torch.b": true}\n}')
    assert load_config(file).first == {"a": 5}


def test_a_file_that_cannot_be_edited_safely_is_left_alone(tmp_path):
    file, text = tmp_path / "c.yaml", HEAD + "settings: &both {torch.a: 1}\nmodel_args: *both\n"
    file.write_text(text)
    with pytest.raises(InputError, match="left as it is"):
        write_changes(file, {"settings.torch.b": True})
    assert file.read_text() == text and [path.name for path in tmp_path.iterdir()] == ["c.yaml"]
