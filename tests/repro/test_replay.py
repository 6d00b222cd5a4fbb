import pytest
from kit import ROOT, magicc_json

from magicc.errors import Exit
from magicc.repro.case import CaseCall
from magicc.repro.player import failing
from magicc.repro.read import read_case
from magicc.repro.replay import run_suite, suite_exit

CONFIG = ["sizes: {n: 1..4096}", "inputs: [{shape: [n]}]", "device: cpu", "compile: {backend: eager}"]
ONE_CALL = "calls: [{sizes: {n: 700}}]\n"


def model(body):
    """`body` runs in the middle of each compiled call, and never in eager."""
    return f"""
        import os, pathlib, signal, time

        @torch.compiler.disable
        def compiled_only(x):
            n, cache = len(x), pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
            {body}

        def forward(x):
            y = x + 1
            if torch.compiler.is_compiling():
                compiled_only(y)
            return y

        def build():
            return forward
    """


def test_the_known_faults_do_what_they_expect(options):
    report = run_suite(ROOT / "repro_cases", ["device=cpu"], options)
    by_status = {entry.name: entry.status for entry in report.cases}
    needs_gpu = {name for name in by_status if read_case(ROOT / "repro_cases" / name).needs_gpu}
    if "met" not in by_status.values() and "unrecorded" in by_status.values():
        pytest.skip("the cases have no expectations for this torch; `magicc repro repro_cases --record` adds them")
    assert by_status == {name: "skipped" if name in needs_gpu else "met" for name in by_status}
    assert suite_exit(report) == Exit.CLEAN


@pytest.mark.parametrize(
    ("body", "failure", "verdict"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "{kind: died, name: SIGSEGV}", "reproduced"),
        ("x += 1", "{kind: wrong-result, name: wrong value}", "reproduced"),
        ("raise KeyError(n)", "{kind: crash, name: ValueError}", "different"),
        ("raise KeyError(n)", "null", "different"),
        ("pass", "{kind: crash}", "passes"),
    ],
)
def test_verdicts(write, replay, body, failure, verdict):
    report = replay(write(model(body), CONFIG, f"{ONE_CALL}failure: {failure}"))
    assert (report.verdict, report.runs[0].failure) == (verdict, None)
    assert len(report.findings) == (verdict != "passes")


def test_a_hang_is_an_outcome(write, replay):
    hangs = "def build():\n    return lambda x: __import__('time').sleep(600)"
    report = replay(write(hangs, [*CONFIG, "timeout: 0.2"], ONE_CALL + "failure: {kind: timeout}"))
    assert report.reproduced


def test_a_wrong_gradient_is_an_outcome(write, replay):
    source = """
        def build():
            return lambda x: (x.detach() + x if torch.compiler.is_compiling() else 2 * x)
    """
    config = [CONFIG[0], "inputs: [{shape: [n], requires_grad: true}]", *CONFIG[2:]]
    calls = "calls: [{sizes: {n: 3}}, {sizes: {n: 3}, mode: train}]"
    failure = replay(write(source, config, calls)).failure
    assert (failure.call, failure.signature.name) == (2, "wrong gradient")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("device=cuda:99", "no cuda:99"),
        ("settings={torch._dynamo.config.from_a_later_release: 1}", "has no setting"),
        ("model=a_library_that_is_not_here:build", "a_library_that_is_not_here"),
        ("compile.disable=true", "no compiled graph ran"),
    ],
)
def test_cannot_run_here_is_never_a_pass(write, replay, override, words):
    report = replay(write(model("pass"), CONFIG, ONE_CALL), override)
    assert report.verdict == "cannot-run" and words in report.obstacle


def test_a_wrong_value_that_only_real_ranks_can_show_is_never_a_pass(write, replay):
    config = [*CONFIG, "context_parallel: {sizes: [2], over: [n], collectives: true}"]
    calls = "calls: [{sizes: {n: 8, cp: 2, rank: 1}}]\nfailure: {kind: wrong-result, name: wrong value}\n"
    report = replay(write(model("x += 1"), config, calls))
    assert report.verdict == "cannot-run" and "fake process group" in report.obstacle


def test_the_command_exits_3_where_it_cannot_run(write):
    code, report = magicc_json("repro", write(model("pass"), CONFIG, ONE_CALL), "--device", "cuda:99")
    assert (code, report["ok"], report["reproduced"]) == (3, False, False)
    assert [call["sizes"] for call in report["calls"]] == [{"n": 700}]


def test_parity_applies_where_no_limit_is_given(write, replay):
    rest = ONE_CALL + "failure: {kind: too-slow}\ntiming: {limits: {H100: 3600}, parity: 1.0e-9, repeats: 2}"
    report = replay(write(model("pass"), CONFIG, rest))
    assert (report.verdict, report.runs[1].timed.applied) == ("reproduced", "parity")


def test_a_fault_of_the_warm_run_alone_becomes_a_restart(write, replay):
    body = "assert not (cache / 'left').exists() or (cache / 'left').read_text() == str(os.getpid()), 'stale'"
    folder = write(model(body + "; (cache / 'left').write_text(str(os.getpid()))"), CONFIG, ONE_CALL)
    report = replay(folder)
    assert [run.name for run in report.runs if run.failure] == ["warm"]
    assert failing(read_case(folder), report).calls == (CaseCall({"n": 700}), CaseCall({"n": 700}, restart=True))


def test_shrinking_does_not_drift_to_another_failure(write, replay, tmp_path):
    # The same exception from the same line, so only the message tells them apart.
    body = "raise ValueError(f'{n} is too long' if n > 5 else f'{n} is too short')"
    report = replay(write(model(body), CONFIG, ONE_CALL), shrink=tmp_path / "small")
    assert (report.calls, report.failure.seen) == ((CaseCall({"n": 6}),), "ValueError: 6 is too long")
    assert report.shrunk.finished and report.shrunk.confirmed


def test_bisect_names_the_stage_and_the_settings(write, replay):
    source = """
        def forward(x):
            from torch._inductor import config
            if torch.compiler.is_compiling() and config.combo_kernels and not config.shape_padding:
                return x + 1
            return x * 1

        def build():
            return forward
    """
    flags = {"comment_origin": True, "combo_kernels": True, "epilogue_fusion": False, "shape_padding": False}
    settings = ", ".join(f"torch._inductor.config.{name}: {value}" for name, value in flags.items())
    config = [*CONFIG[:3], "compile: {backend: aot_eager, dynamic: true}", "threads: 1", f"settings: {{{settings}}}"]
    bisected = replay(write(source, config, ONE_CALL), bisect=True).bisected
    assert bisected.stage == "eager"
    assert [run.name for run in bisected.stages if run.failure] == ["eager", "aot_eager"]
    assert [each.rpartition(".")[2] for each in bisected.needed] == ["combo_kernels=true", "shape_padding=false"]
    assert len(bisected.irrelevant) == 4


def test_a_suite_is_clean_only_when_every_case_was_judged(write, options, tmp_path):
    def run(**keywords):
        report = run_suite(tmp_path, [], options, **keywords)
        return suite_exit(report), [entry.status for entry in report.cases]

    write(model("pass"), CONFIG, ONE_CALL + "needs: cuda", "a")
    assert run() == (Exit.CANNOT_RUN, ["skipped"])
    write(model("raise KeyError(n)"), CONFIG, ONE_CALL + "expect: {H100: passes, cpu torch 1.0: passes}", "b")
    assert run() == (Exit.CANNOT_RUN, ["skipped", "unrecorded"])
    assert run(recording=True) == (Exit.CLEAN, ["skipped", "recorded"])
    assert run() == (Exit.CLEAN, ["skipped", "met"])
    (tmp_path / "a" / "case.yaml").write_text("case: 1\n")
    (tmp_path / "b" / "model.py").write_text("def build():\n    return lambda x: x + 1\n")
    assert run() == (Exit.FINDINGS, ["broken", "unmet"])
