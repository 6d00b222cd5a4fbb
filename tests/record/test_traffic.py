import json
import shutil
from pathlib import Path

import pytest
import torch
from kit import codes
from recorded import call, record

from magicc.agent.worker.arguments import measure
from magicc.agent.worker.inputs import Arguments
from magicc.config.load import load_config
from magicc.errors import InputError
from magicc.prove.cover import Cover
from magicc.prove.planner import Planner
from magicc.prove.session import open_session
from magicc.prove.survey import opening
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm
from magicc.record.read import read_recording
from magicc.record.terminal import show_traffic
from magicc.record.traffic import judge_traffic, traffic_findings
from magicc.report.records import TrafficCount
from magicc.report.terminal import console
from magicc.trace.call import arguments_of, guard_inputs_of

MODEL = """
import torch
def build(): return lambda x, counts: torch.cat([part * 2 for part in x.split(counts)])
def inputs(a, b): return torch.randn(a + b, 4), [a, b]
"""
CONFIG = """
model: model.py:build
device: cpu
sizes: {a: 1..64, b: 2..64}
where: [a + b <= 100]
inputs: [{shape: [a + b, 4]}, [a, b]]
compile: {dynamic: true, backend: eager}
"""


def packed(a, b, **options):
    return call(torch.empty(a + b, 4, **options), [a, b])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    (folder / "model.py").write_text(MODEL)
    (folder / "magicc.yaml").write_text(CONFIG)
    return folder


@pytest.fixture(scope="module")
def traces(folder, options):
    """Without the graph for a == 1."""
    with open_session(load_config(folder), options) as session:
        return [each for each in Planner(session, session.setup()).run(opening(session)).traces if each.point["a"] > 1]


@pytest.fixture
def judge(folder, traces, options, tmp_path):
    def judged(*overrides):
        with open_session(load_config(folder, overrides), options) as session:
            return judge_traffic(session, Cover(session.search, session.signature, traces), tmp_path / "recording")

    return judged


@pytest.mark.parametrize("overrides", [(), ("inputs=model.py:inputs",)])
def test_each_request_is_covered_or_has_its_reason(judge, tmp_path, overrides, capsys):
    served = [packed(5, 9)] * 8 + [packed(64, 2)] * 2
    uncovered = [packed(1, 9)] * 4 + [packed(70, 2)] * 3 + [packed(60, 60)] * 2
    unmatched = [call(torch.empty(7, 4), [2, 2])] * 3 + [call(torch.empty(4, 8).T, [4, 4])] * 2
    record(tmp_path / "recording", [*served, *uncovered, *unmatched, packed(5, 9, dtype=torch.half)])
    record(tmp_path / "recording", [packed(5, 9)], grad=True)
    record(tmp_path / "recording", [call(3)] * 50, name="other")
    traffic = judge(*overrides)
    assert (traffic.region, traffic.share) == ("step", 10 / 26)
    assert (traffic.covered, traffic.uncovered, traffic.unmatched) == (
        TrafficCount(10, 2),
        TrafficCount(10, 4),
        TrafficCount(6, 3),
    )
    reasons = [
        "the nearest graph assumes a",
        "a=70 is outside 1..64",
        "`where` leaves it out: a + b <= 100",
        "the mode grad-enabled was not warmed",
        "args[0].size[0] is 7, where the config has",
        "args[0].stride[0] is 1, where the config has 4",
        "args[0] is not of the type" if overrides else "args[0] is float16[14, 4], where the config has float32",
    ]
    assert [stray.reason[: len(reason)] for stray, reason in zip(traffic.strays, reasons, strict=True)] == reasons
    assert [finding.code for finding in traffic_findings(traffic)] == ["uncovered-traffic"]
    show_traffic(console(), traffic)
    shown = capsys.readouterr().out
    assert "38.4% covered: 10 of 26 requests to step" in shown
    assert "50 calls of other regions (other) are not counted" in shown


def test_a_size_that_the_recording_does_not_show_is_not_guessed(judge, tmp_path):
    record(tmp_path / "recording", [call(object(), [5, object()])])
    traffic = judge("inputs=model.py:inputs")
    assert (traffic.share, traffic.strays[0].reason[:14]) == (0, "b is not known")


def test_under_cp_a_ranks_share_must_come_from_a_declared_request(judge, tmp_path):
    record(tmp_path / "recording", [packed(32, 32), packed(33, 2)], rank=1, world=2)
    traffic = judge("where=null", "context_parallel={sizes: [2], over: [a, b], split: per-modality}")
    assert (traffic.share, [stray.sizes for stray in traffic.strays]) == (0.5, [{"a": 33, "b": 2}])


def test_a_recording_is_measured_as_a_worker_measures(tmp_path):
    x = torch.empty(3, 5).T.detach()
    torch._dynamo.mark_dynamic(x, 1)
    args, kwargs = call(x, [x, 3, 0.5], (None, True), how="mean", nested={"as": torch.half})
    record(tmp_path / "recording", [(args, kwargs)])
    recording = read_recording(tmp_path / "recording")
    [request] = recording.logs[0].requests
    assert guard_inputs_of(arguments_of(recording.forms[0]), request.numbers) == measure(Arguments(args, kwargs))


def test_validate_warns_of_what_is_not_covered(folder, tmp_path, options, monkeypatch):
    monkeypatch.setattr("magicc.prove.validate._send", lambda *_: [])  # its own requests need new interpreters
    warm(load_config(folder, ["sizes.a=2..64"]), tmp_path / "bundle", options)
    record(tmp_path / "recording", [packed(5, 9)] * 3 + [packed(1, 9)])
    report = validate(tmp_path / "bundle", None, (), Sampling(traffic=tmp_path / "recording"), options)
    assert (report.traffic.share, codes(report)) == (0.75, ["uncovered-traffic"])


def test_a_bad_recording_is_refused_before_a_worker_starts(tmp_path, options, monkeypatch):
    monkeypatch.setattr("magicc.prove.validate.open_session", None)
    bundle = shutil.copytree(Path(__file__).parents[1] / "samples/bundle_1", tmp_path / "bundle")
    record(tmp_path / "empty", [])
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer/recording.json").write_text(json.dumps({"recording": 2}))
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/recording.json").write_text('{"recording": 1, "comm')
    for name, code in {"absent": "no", "empty": "empty", "newer": "newer", "cut": "damaged"}.items():
        with pytest.raises(InputError) as refusal:
            validate(bundle, None, (), Sampling(traffic=tmp_path / name), options)
        assert refusal.value.code == f"{code}-recording"
