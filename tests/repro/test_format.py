import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from kit import magicc

from magicc.bundle.environment import Environment
from magicc.errors import InputError
from magicc.location import Location
from magicc.repro.case import CaseCall, FailureSignature, TimeLimits, for_host, host_of, matches, signature_of
from magicc.repro.player import judge_time
from magicc.repro.read import read_case
from magicc.repro.write import record, write_case
from magicc.trace.outcome import Fault

SAMPLE = Path(__file__).with_name("format_1")


def host(gpu=None, torch="2.11.0+cu130"):
    return Environment("3.12", torch, "linux-x86_64", "cuda:0" if gpu else "cpu", gpu=gpu)


@pytest.fixture
def sample(tmp_path):
    return Path(shutil.copytree(SAMPLE, tmp_path / "case"))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def refusal(folder):
    with pytest.raises(InputError) as raised:
        read_case(folder)
    return raised.value


def test_a_case_saved_in_format_1_still_reproduces(replay):
    case = read_case(SAMPLE)
    assert case.calls == (
        CaseCall({"tokens": 5}, seed=7),
        CaseCall({"tokens": 700}, restart=True),
        CaseCall({}, saved="call.pt"),
    )
    report = replay(SAMPLE)
    assert (report.verdict, report.failure.call) == ("reproduced", 3)


def test_what_is_written_reads_back_the_same(tmp_path):
    case = read_case(SAMPLE)
    awkward = {"a": "1e-4", "b": "off", "c": "x: y", "d": 1e-5, "e": None, "f": "010", "g": "é # \n"}
    case = replace(case, config=replace(case.config, model_args=awkward), timing=TimeLimits({"H100": 2e-5}))
    write_case(case, tmp_path, {name: (SAMPLE / name).read_bytes() for name in case.files})
    assert read_case(tmp_path) == replace(case, config=replace(case.config, folder=str(tmp_path)))


def test_a_case_file_cut_anywhere_is_refused(sample):
    text = (sample / "case.yaml").read_text().rstrip()
    for length in [*range(0, len(text), 7), len(text) - 1]:
        (sample / "case.yaml").write_text(text[:length])
        assert "cut short" in refusal(sample).message, text[:length]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda case: edit(case / "case.yaml", "tokens: 700", "tokens: 701"), "case.yaml was edited"),
        (lambda case: edit(case / "case.yaml", "  call.pt:", "  # call.pt:"), "case.yaml was edited"),
        (lambda case: edit(case / "model.py", "/", "*"), "model.py was cut or edited"),
        (lambda case: (case / "call.pt").write_bytes(b"PK"), "call.pt was cut or edited"),
        (lambda case: (case / "call.pt").unlink(), "call.pt is missing"),
        (lambda case: edit(case / "case.yaml", "case: 1", "case: 2\nnew_key: 1"), "format 2, which is newer"),
    ],
)
def test_a_changed_case_is_bad_input_and_not_a_reproduction(sample, damage, words):
    damage(sample)
    done = magicc("repro", sample)
    assert done.returncode == 2
    assert words in done.stderr and "Traceback" not in done.stderr


def test_comments_and_expectations_are_free_to_edit_and_the_rest_on_request(sample):
    edit(sample / "case.yaml", "calls:", "# mine\ncalls:   # too")
    record(sample, "H100 torch 2.11", "passes")
    assert read_case(sample).expect["H100 torch 2.11"] == "passes"
    edit(sample / "case.yaml", "tokens: 700", "tokens: 701")
    assert read_case(sample, allow_edits=True).calls[1].sizes == {"tokens": 701}


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("calls: [{sizes: {n: 10}}]", "in 1..9"),
        ("calls: [{sizes: {n: 1}}, restart]", "must end with a call"),
        ("calls: [{size: {n: 1}}]", "did you mean `sizes`"),
        ("calls: [{saved: ../call.pt}]", "outside the case"),
        ("calls: [{saved: call.pt}]", "no file `call.pt`"),
        ("expect: {cpu torch: passes}\ncalls: [{sizes: {n: 1}}]", "does not name a host"),
    ],
)
def test_a_mistake_is_shown_at_its_line(write, rest, words):
    error = refusal(write("", ["inputs: []", "sizes: {n: 1..9}"], rest))
    assert words in str(error) and error.location.line == 6


@pytest.mark.parametrize(
    "expect",
    [
        "",
        "expect: {cpu: passes, H100: passes}",
        "expect:\n  cpu:\tpasses",
        "expect:\n  'H100': passes  # kept\n  cpu: passes",
        "expect:\n    cpu: passes  # kept\n    H100:\n      kind: died\n\n# end",
    ],
)
def test_recording_changes_one_expectation_and_keeps_comments(write, expect):
    folder = write("", ["inputs: []  # none"], f"calls: [{{}}]\n{expect}")
    before, seen = (folder / "case.yaml").read_text(), FailureSignature("crash", "KeyError", "no key: 'N'")
    record(folder, "H100", seen)
    assert read_case(folder).expect == ({"cpu": "passes"} if expect else {}) | {"H100": seen}
    assert (folder / "case.yaml").read_text().count("#") == before.count("#")
    assert (folder / "case.yaml").read_text().strip().endswith("checksums: none")


def test_the_most_exact_host_wins():
    expect = {"cuda": "any", "H100": "model", "H100 torch 2.11": "both", "H20": "other", "cpu torch 2.1": "old"}
    assert for_host(expect, host("NVIDIA H100 80GB HBM3")) == "both"
    assert for_host(expect, host("NVIDIA H100 PCIe", "2.13.0")) == "model"
    assert for_host(expect, host("NVIDIA H200")) == "any"
    assert for_host(expect, host()) is None


@pytest.mark.parametrize(
    ("gpu", "name"),
    [("NVIDIA H100 80GB HBM3", "H100"), ("NVIDIA A100-SXM4-40GB", "A100"), ("NVIDIA GeForce RTX 4090", "RTX 4090")],
)
def test_a_recorded_host_is_found_again(gpu, name):
    assert host_of(host(gpu)) == f"{name} torch 2.11"
    assert for_host({host_of(host(gpu)): "found"}, host(gpu)) == "found"


def test_a_time_limit_holds_only_on_its_own_gpu():
    timing = TimeLimits({"H100": 0.002}, parity=1.5)
    gpus = ["NVIDIA H100 80GB HBM3", "NVIDIA H200", None]
    judged = [judge_time(timing, host(gpu), 1.0, 4.0) for gpu in gpus]
    assert [(each.applied, each.allowed) for each in judged] == [("limit", 0.002), ("parity", 6.0), ("parity", 6.0)]


def test_a_signature_ignores_sizes_devices_and_paths_but_not_the_line():
    def signature(message, line="y = f(x)", name="RuntimeError"):
        return signature_of(Fault("crash", name, message, Location("/a/model.py", 3, line)))

    first = signature("/tmp/a1/k.py: size 700 vs -1.5e-03 on cuda:1 at 0x7fab")
    assert first == signature("/var/cache/b/j.py: size 2 vs inf on cpu at 0x10")
    assert matches(FailureSignature("crash", message="size 3 vs"), first)
    assert not matches(first, replace(first, at="z = g(x)"))
    assert not matches(FailureSignature("crash", message="stride N"), first)
    assert signature("CUDA error: an illegal memory access was encountered", name="AcceleratorError") == signature(
        "Triton Error [CUDA]: an illegal memory access was encountered", line="z = g(x)"
    )
