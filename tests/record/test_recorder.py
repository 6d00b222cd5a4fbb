import gc
import importlib.util
import json
import math
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from recorded import call, record, region

from magicc.agent.recorder import log as record_log
from magicc.agent.recorder.calls import Recorder
from magicc.agent.worker.inputs import load_arguments
from magicc.dynamo.patches import Patch
from magicc.errors import InputError
from magicc.record.folder import begin_recording, finish_recording
from magicc.record.read import read_recording
from magicc.repro.read import read_case


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recording"


@pytest.fixture
def send(folder, monkeypatch):
    """Call a function as a region under a recorder, which does not stay hooked into Dynamo."""
    monkeypatch.setattr(Patch.TRACE, "listen", lambda *_: None)
    begin_recording(folder, ["python", "serve.py"], folder.parent)
    recorder, step = Recorder(folder, values=False), region()
    return lambda function, *args, **kwargs: recorder.around(step, function, args, kwargs)


def nothing(*args, **kwargs):
    pass


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*.*") if file.suffix != ".py")


def test_memory_does_not_grow_when_every_call_has_new_shapes_and_a_new_form(send, folder):
    empty = torch.empty(1, dtype=torch.int64)

    def blocks_after(calls):
        for n in calls:
            send(nothing, empty.expand(n % 1000, n // 1000), n, n / 2, tag=f"request{n}")
        gc.collect()
        return sys.getallocatedblocks()

    settled = blocks_after(range(1000))
    # Anything that was kept for each call would take a block or more.
    assert blocks_after(range(1000, 4000)) - settled < 300
    assert len(read_recording(folder).logs[0].requests) == 4000


@pytest.mark.parametrize(
    ("end", "status", "failure"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), -9, "SIGKILL"),
        (lambda: os._exit(3), 3, "exit 3"),
        (lambda: os._exit(0), 0, None),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), -15, None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_ends_in_a_call_leaves_all_its_calls(send, folder, end, status, failure):
    import magicc.agent.recorder.log  # noqa: F401  (so that the child need not)

    if (child := os.fork()) == 0:
        try:
            for n in (2, 3):
                send(nothing, torch.empty(n))
            send(lambda x: end(), torch.empty(7))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
    assert read_recording(folder).calls == {"step": 3}
    cases = [read_case(folder / each.folder) for each in finish_recording(folder, status).cases]
    seen = [(case.failure.kind, case.failure.name, case.calls[-1].sizes) for case in cases]
    assert seen == ([("died", failure, {"arg0_dim0": 7})] if failure else [])


def test_calls_that_overlap_in_threads_are_all_there(send, folder):
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: send(lambda x: together.wait(), torch.empty(n)), range(40)))
    recording = read_recording(folder)
    [log] = recording.logs
    assert (sorted(request.numbers[0] for request in log.requests), log.notable, recording.gaps) == (
        [*range(40)],
        [],
        [],
    )


def test_a_fault_in_the_recorder_is_said_and_the_program_goes_on(send, folder, monkeypatch, capsys):
    assert send(abs, -1) == 1
    monkeypatch.setattr(record_log, "keys_of", lambda *_: 1 / 0)
    assert [send(abs, -2), send(abs, -3)] == [2, 3]
    assert capsys.readouterr().err.count("recording stopped") == 1
    assert "ZeroDivisionError" in finish_recording(folder, 0).notes[0]


def test_a_recorder_that_cannot_even_begin_its_log_reports_that(tmp_path, monkeypatch):
    monkeypatch.setattr(Patch.TRACE, "listen", lambda *_: None)
    (tmp_path / "file").touch()
    faults = []
    assert Recorder(tmp_path / "file", False, faults.append).around(region(), abs, (-1,), {}) == 1
    assert list(map(type, faults)) == [NotADirectoryError]


def test_recording_does_not_run_a_module_that_is_imported_lazily(folder, tmp_path, monkeypatch):
    (tmp_path / "optional.py").write_text("raise ImportError('no GPU')")
    spec = importlib.util.spec_from_file_location("optional", tmp_path / "optional.py")
    monkeypatch.setitem(sys.modules, "optional", module := importlib.util.module_from_spec(spec))
    importlib.util.LazyLoader(spec.loader).exec_module(module)
    record(folder, [call(1)])
    assert read_recording(folder).calls == {"step": 1}


def test_a_full_log_still_gets_failures(send, folder, monkeypatch):
    send(nothing, 1)
    monkeypatch.setattr(record_log, "MAX_BYTES", 0)
    send(nothing, 2)
    with pytest.raises(ValueError, match="domain"):
        send(math.sqrt, -1)
    summary = finish_recording(folder, 1)
    assert (summary.regions[0].calls, len(summary.cases), len(summary.notes)) == (2, 1, 1)


def test_no_secret_prompt_or_element_is_recorded(folder, monkeypatch):
    secret = "hunter2-" + "x" * 8
    for name in ("HF_TOKEN", "TORCHINDUCTOR_AUTH_TOKEN"):
        monkeypatch.setenv(name, secret)
    monkeypatch.setenv("TORCHINDUCTOR_SERVER", "https://me:pa55word@example.com")
    monkeypatch.setenv("HOME_TOWN", "unrelated-value")
    words = [
        "python",
        "serve.py",
        "--api-key",
        "typed-key",
        "--hf-token=typed-token",
        f"--as={secret}",
        "--tokens",
        "8",
    ]
    words.append("DB_PASSWORD=in-a-line python x.py --secret 'in quotes' --size 3")
    monkeypatch.setattr(sys, "orig_argv", words)
    begin_recording(folder, words, folder.parent)
    log = record(folder, [call(torch.full([2], 1234.5), secret, "a private prompt", password="sh0rt", how="mean")])
    log.fail(log.begin(region(), (), {}), RuntimeError(f"{'.' * 290}{secret} is refused"))
    assert len(finish_recording(folder, 1).cases) == 1
    stored = everything_in(folder).decode()
    hidden = ["hunter2", "pa55word", "unrelated", "typed-", "in-a-line", "in quotes", "private", "sh0rt", "1234.5"]
    assert [text for text in hidden if text in stored] == []
    assert all(text in stored for text in ('"mean"', '"--tokens","8"', "--size 3"))


def test_values_are_not_saved_with_a_secret_or_an_object(folder, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2-secret")
    record(folder, [call(torch.ones(2), "Bearer hunter2-secret"), call(object())], values=True)
    assert (list(folder.rglob("*.pt")), len(read_recording(folder).gaps)) == ([], 2)


def test_a_case_has_the_calls_that_compiled_and_every_ranks_values_from_before_the_call(folder):
    for rank in range(2):
        log = record(folder, [], rank=rank, world=2, values=True)
        for n in range(2, 16):
            x = torch.full([n + rank], float(n))
            entry = log.begin(region(), (x,), {})
            x.zero_()
            if n in (2, 3):
                log.compiling(entry)
            if (n, rank) == (14, 1):
                log.fail(entry, IndexError("14 is out of range"))
                break
            log.end(entry, None)
    [saved] = finish_recording(folder, 1).cases
    case = read_case(folder / saved.folder)

    def values(each):
        return load_arguments(folder / saved.folder / each.saved, "cpu").args[0].tolist()

    assert [values(step) for step in case.calls] == [[2] * 3, [3] * 4, [14] * 15]
    assert {step.sizes["rank"] for step in case.calls} == {saved.rank} == {1}
    assert [(each.arguments, values(each)) for each in case.ranks] == [
        ("float32[14]", [14] * 14),
        ("float32[15]", [14] * 15),
    ]
    assert not (folder / "values").exists()


def test_a_failure_that_repeats_is_one_case(folder):
    log = record(folder, [])
    for error in (ValueError("bad size 3"), ValueError("bad size 4"), KeyError("k"), KeyboardInterrupt()):
        log.fail(log.begin(region(), (torch.empty(3),), {}), error)
    summary = finish_recording(folder, 0)
    assert ([case.failure for case in summary.cases], summary.regions[0].failed) == (
        ["ValueError: bad size 3", "KeyError: 'k'"],
        3,
    )


def test_nothing_is_recorded_over(folder):
    begin_recording(folder, ["true"], ".")
    record(folder, [call(1)])
    for taken in (folder, folder.parent, folder / "recording.json"):
        with pytest.raises(InputError, match=r"already holds|is a file"):
            begin_recording(taken, ["false"], ".")
    assert json.loads((folder / "recording.json").read_text())["command"] == ["true"]
