"""Misses that this machine cannot provoke, made by changing the key of a real entry."""

import errno
import os
import re
import time
from dataclasses import replace
from unittest import mock

import pytest
from kit import ROOT

from magicc.agent.reporter import _without_secrets
from magicc.bundle.environment import Needs
from magicc.bundle.fit import unmet
from magicc.bundle.manifest import read_manifest
from magicc.bundle.torch_cache.entries import graph_entries, key_lines, read_fields, read_tag
from magicc.bundle.torch_cache.key_fields import read_key_fields
from magicc.explain.misses.causes import ExpectedCache, Explainer, refusal_cause
from magicc.explain.misses.reasons import REASONS
from magicc.explain.run.tally import Tally
from magicc.explain.run.terminal import Announcer
from magicc.explain.run.underway import Underway
from magicc.explain.run.watch import gaps, notes
from magicc.report.terminal import console
from magicc.trace.compilations import Compilation
from magicc.trace.events import Event, EventReader, Finished, FirstCall, Input, Lookup, Notice, Work, append_event
from magicc.trace.outcome import Counts
from magicc.trace.tiers import FrameStart

NEW_KEY = "f" + "a" * 51


def lookup_of(bundle, old="", new="", **fields):
    """The lookup of the bundle's own graph, with `old` replaced in its fields."""
    (entry,) = graph_entries(bundle / "cache")
    lines = [
        f"[changed] {line.partition('] ')[2].replace(old, new)}" if old and old in line else line
        for line in key_lines(read_fields(entry))
    ]
    inputs = [Input("t", (4, 4), (4, 1)) for line in lines if "] example_inputs[" in line]
    given = {"key": NEW_KEY, "tag": read_tag(bundle / "cache", entry.parent.name), "frame": "Block.forward", **fields}
    return Lookup(time.time(), str(bundle / "cache"), lines=tuple(lines), inputs=tuple(inputs), **given)


def explained(lookup, source=None):
    return [
        (cause.reason, cause.because) for cause in Explainer(source or ExpectedCache()).explain(lookup, None).causes
    ]


def from_bundle(bundle, manifest=None):
    return ExpectedCache(bundle, manifest or read_manifest(bundle))


def test_another_device(bundle):
    lookup = lookup_of(bundle, "type='cpu'", "type='cuda', index=0", copy=str(bundle))
    assert explained(lookup, from_bundle(bundle)) == [("device", "the device is cuda:0 here and cpu in the bundle")]


@pytest.mark.parametrize(("indices", "served"), [((), "cuda:0"), ((0, 1), "cuda:0, cuda:1")])
def test_a_gpu_index_that_was_not_warmed(bundle, indices, served):
    manifest = read_manifest(bundle)
    fingerprint = replace(manifest.fingerprint, environment=replace(manifest.fingerprint.environment, device="cuda:0"))
    manifest = replace(manifest, fingerprint=fingerprint, serving=replace(manifest.serving, gpu_indices=indices))
    lookup = lookup_of(bundle, "type='cpu'", "type='cuda', index=3", copy=str(bundle))
    because = f"it runs on cuda:3, and the bundle serves {served}"
    assert explained(lookup, from_bundle(bundle, manifest)) == [("gpu-index", because)]


def test_another_torch_in_a_plain_cache(bundle):
    lookup = lookup_of(bundle, "torch_version: ", "torch_version: other")
    assert explained(lookup) == [("version", "torch's build differs from that in the cache")]


def test_a_changed_custom_op_and_a_setting_are_both_named(bundle):
    lookup = lookup_of(bundle, "[epilogue_fusion]: True", "[epilogue_fusion]: False", copy=str(bundle))
    lookup = replace(lookup, tag=lookup.tag | {"the custom pass post_grad": "1234"})
    assert [reason for reason, _ in explained(lookup, from_bundle(bundle))] == ["setting", "custom-code"]


def test_autocast_is_named_instead_of_the_casts_that_it_adds(bundle):
    lookup = lookup_of(bundle, "aten.mm.default(", "aten.mm.default(cast, ", copy=str(bundle))
    lookup = replace(lookup, key_fields={"autocast": "torch.bfloat16 on cpu"})
    because = "autocast is torch.bfloat16 on cpu here and off in the bundle"
    assert explained(lookup, from_bundle(bundle)) == [("autocast", because)]


def test_a_bundle_without_recorded_key_fields_still_names_grad_mode(copy):
    for file in copy.glob("cache/ingredients/*"):
        file.unlink()
    lookup = lookup_of(copy, key=None, runs_inductor=False, autograd_key="anew", copy=str(copy))
    assert explained(lookup, from_bundle(copy))[0][0] == "autograd-key"
    assert explained(replace(lookup, key_fields={"grad mode": "on"}), from_bundle(copy))[0][0] == "grad-mode"


def test_a_damaged_entry_a_pruned_one_and_an_empty_cache(copy):
    (entry,), (autograd,) = graph_entries(copy / "cache"), copy.glob("cache/aotautograd/*")
    lookup = replace(lookup_of(copy, key=entry.parent.name, autograd_key=autograd.name), started=time.time() + 60)
    entry.write_bytes(entry.read_bytes()[:100])
    assert explained(lookup)[0][0] == "damaged-entry"
    entry.unlink()
    assert explained(lookup)[0][0] == "missing-entry"
    assert explained(replace(lookup, autograd_key=None))[0][0] == "empty-cache"


def test_what_a_cold_run_compiled_for_other_code_is_not_the_nearest(bundle):
    (entry,), explainer = graph_entries(bundle / "cache"), Explainer(ExpectedCache())
    explainer.explain(replace(lookup_of(bundle, key=entry.parent.name, frame="encode"), started=0), None)
    changed = lookup_of(bundle, "aten.mm.default(", "aten.mm.default(cast, ")
    reasons = [explainer.explain(replace(changed, frame=name), None).causes[0].reason for name in ("decode", "encode")]
    assert reasons == ["new-graph", "graph"]


def test_the_settings_of_another_programs_graph_are_no_reason(bundle):
    flag = lookup_of(bundle, "[epilogue_fusion]: True", "[epilogue_fusion]: False")
    lines = [
        line.replace("aten.mm.default(", "aten.mm.default(cast, ").replace("] gm:", "x] gm:") for line in flag.lines
    ]
    other = replace(flag, lines=tuple(lines), frame="score", sources={"/elsewhere/score.py": ""})
    assert [reason for reason, _ in explained(flag)] == ["setting"]
    assert explained(other) == [("new-graph", "nothing in the cache is like score")]


def test_the_entry_that_the_miss_itself_wrote_is_not_its_nearest(bundle):
    assert explained(replace(lookup_of(bundle), started=0))[0][0] == "empty-cache"


@pytest.mark.parametrize(
    ("built", "reason", "because"),
    [
        ({"python": "3.9", "cpu_features": ("none",)}, "version", "and 3.9 in the bundle; this CPU lacks none"),
        ({"gpu": "H100", "device": "cuda:0"}, "device", "it needs H100 as cuda:0, and there is no such device"),
        ({"cpu_features": ("none",)}, "device", "this CPU lacks none"),
        ({"torch_path": "/srv/GPU-device/torch"}, "foreign-bundle", "at /srv/GPU-device/torch in the bundle"),
    ],
)
def test_a_refusal_is_named_by_what_differs(bundle, built, reason, because):
    here = read_manifest(bundle).fingerprint.environment
    misfits = unmet(Needs(replace(here, **built), True, True, ()), here)
    cause = refusal_cause(Notice("refused", "b was built for another environment", "foreign-bundle", misfits=misfits))
    assert cause.reason == reason
    assert because in cause.because


def test_autotuning_and_host_setup_after_a_hit_are_misses_of_their_own():
    trace, end = Work(Counts(traces=1)), Finished("f", None, 10.0, 2.0, hits=1)
    tuning = [Work(Counts(autotunes=count), "triton_poi_0", seconds=0.25) for count in (1, 0)]
    happenings = [trace, end, *tuning, trace, Work(Counts(kernel_builds=1), "header.h", is_host_setup=True), end]
    tally = Tally(ExpectedCache(), lambda _: None)
    tally.take(Event(what, 7, (1,)) for what in happenings)
    tally.close()
    assert [(miss.reason, miss.seconds) for miss in tally.misses] == [("autotune", 0.5), ("host-setup", 2.0)]
    assert tally.counts == Counts(traces=2, kernel_builds=1, autotunes=1)


def test_a_process_killed_in_a_compile_and_in_a_write_keeps_its_miss(bundle, tmp_path):
    reader, tally = EventReader(tmp_path), Tally(ExpectedCache(), lambda _: None)
    append_event(tmp_path, Event(lookup_of(bundle, "type='cpu'", "type='cuda', index=0"), 7, (1,)))
    with next(tmp_path.glob("*.jsonl")).open("a") as events:
        events.write('{"what": {"ki')
    append_event(tmp_path, Event(Work(Counts(traces=1)), 8, (1,)))
    tally.take(reader.new_events())
    tally.close()
    assert [(miss.reason, miss.seconds) for miss in tally.misses] == [("device", None)]
    assert (tally.counts.traces, reader.unreadable) == (1, 1)


@pytest.mark.parametrize(("call", "code"), [("os.write", errno.ENOSPC), ("os.open", errno.EMFILE)])
def test_an_event_that_could_not_be_written_is_an_error(tmp_path, call, code):
    reader, tally = EventReader(tmp_path), Tally(ExpectedCache(), lambda _: None)
    append_event(tmp_path, trace := Event(Work(Counts(traces=1)), 7, (1,)))
    tally.take(reader.new_events())
    assert list(gaps(tally, reader.has_lost_events, (), ())) == []
    with mock.patch(call, side_effect=OSError(code, "")), pytest.raises(OSError, match=str(code)):
        append_event(tmp_path, trace)
    assert [finding.code for finding in gaps(tally, reader.has_lost_events, (), ())] == ["hook-fault"]


def test_a_graph_that_was_handed_to_inductor_is_not_blamed_on_the_last_region():
    tally = Tally(ExpectedCache(), lambda _: None)
    tally.take([Event(Lookup(0.0, "", runs_inductor=True, bypass="No shape env"), 7, (1,), region="step", call=3)])
    tally.close()
    assert [(miss.frame, miss.call) for miss in tally.misses] == [("a graph that Dynamo did not trace", None)]


def test_graph_breaks_and_errors_keep_no_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "k3y-of-the-user-0192")
    told = _without_secrets(Compilation(id="0/0", graph_breaks=(f"login({secret})",), error=f"KeyError: {secret}"))
    assert secret not in repr(told) and "login" in repr(told)


@pytest.mark.parametrize(("flag", "misses", "steps"), [("quiet", 0, 0), (None, 1, 0), ("verbose", 2, 2)])
def test_how_much_is_shown(flag, misses, steps, capfd):
    announce = Announcer(console(stderr=True), **({flag: True} if flag else {}))
    call = [Work(Counts(traces=1)), Work(Counts(kernel_builds=1), "k.cpp"), Finished("step", None, 1.0, 1.0, hits=1)]
    tally = Tally(ExpectedCache(), announce)
    tally.take(Event(what, 7, (1,)) for what in call * 2)
    tally.close()
    shown = capfd.readouterr().err
    assert (shown.count("because"), shown.count("step found 1 graph on disk in process 7")) == (misses, steps)


def test_traces_that_reach_no_cache_are_said():
    tally = Tally(ExpectedCache(), lambda _: None)
    tally.take(Event(what, 7, (1,)) for what in (FirstCall(None, "inductor"), Work(Counts(traces=1))))
    assert list(notes(tally, None)) == ["no cache was asked: its frames were traced, but no graph reached Inductor"]


def test_a_saved_frame_without_a_graph_is_not_taken_for_dynamo_switched_off():
    tally = Tally(ExpectedCache(), lambda _: None)
    start = FrameStart("step", None, "precompiled", None, has_graph=False, seconds=0.0)
    tally.take(Event(what, 7, (1,)) for what in (FirstCall(None, "inductor"), start))
    assert list(gaps(tally, False, (), ())) == []
    assert list(notes(tally, None)) == ["no cache was asked: its frames were traced, but no graph reached Inductor"]


def test_a_long_compile_is_spoken_of_now_and_then_until_it_ends():
    underway, pids = Underway(), (os.getpid(), os.getppid())
    for pid in pids:
        underway.take(Event(Work(Counts(traces=1)), pid, (1,), region="step"), now=100)
    said = [str(each) for now in range(100, 150) if (each := underway.overdue(now))]
    assert said == ["compiling step (10 s so far)", "compiling step (40 s so far)"]
    for pid in pids:
        assert underway.unfinished == ("step",)
        underway.take(Event(Finished("step", None, 1.0, 1.0, hits=0), pid, (1,)), now=150)
    assert (underway.overdue(500), underway.unfinished) == (None, ())


def test_a_process_that_died_in_a_compile_is_not_said_to_be_compiling():
    underway = Underway()
    underway.take(Event(Work(Counts(traces=1)), 2**22 + 1, (1,), region="step"), now=100)  # above any pid
    assert (underway.overdue(500), underway.unfinished) == (None, ("step",))


def test_format_1_key_fields_open():
    (key_fields,) = read_key_fields(ROOT / "tests/samples/explaining_1").values()
    assert (key_fields["grad mode"], key_fields["autocast"]) == ("off", "off")


def test_the_docs_and_the_code_use_exactly_the_tables_reasons():
    table = (ROOT / "docs/reference/run.md").read_text().partition("## Reasons")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([\w-]+)` \|", table, re.MULTILINE) == list(REASONS)
    code = "".join(file.read_text() for file in (ROOT / "magicc").rglob("*.py"))
    assert set(re.findall(r'\bCause\(\s*"([\w-]+)"', code)) <= set(REASONS)
