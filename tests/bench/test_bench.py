import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from kit import environment, magicc, magicc_json
from rich.console import Console

from magicc.bench import race as bench
from magicc.bench.children import Children
from magicc.bench.laps import VARIABLE
from magicc.bench.processes import ProcessRace, Service
from magicc.bench.race import Starts
from magicc.bench.records import CONTENDERS, SAVERS, BenchReport, Comparison, Measurement, Timing
from magicc.bench.terminal import show_bench
from magicc.codec import decode
from magicc.config.load import load_config
from magicc.procs.job import Call
from magicc.report.progress import Progress

# A library call alone, so that Inductor has no kernel to build.
MODEL = "def build(): return lambda x: x @ x.T"
CONFIG = "sizes: {rows: 2..64}\ninputs: [{shape: [rows, 4]}]\ncompile: {dynamic: true}"


@pytest.fixture
def children(tmp_path):
    return Children({}, tmp_path, tmp_path / "log")


class Scripted:
    """Stands in for the timed processes."""

    scratch = Path("scratch")

    def __init__(self, **readings):
        self.readings = readings
        self.started = []

    def trial(self, trial):
        self.started.append(trial.contender.start)
        return self.readings[trial.contender.start].pop(0), None

    def time(self, *names, repeats=1):
        return Starts(self, None, Call({}), Path("bundle")).time(names, repeats, Progress())


def test_a_plain_process_starts_from_a_new_bundle_without_compiling(project, tmp_path):
    project(MODEL, CONFIG)
    flags = ["--only=start", "--contenders=magicc,magicc-cached", "--repeats=1", "--jobs=1", "--set=device=cpu"]
    code, answer = magicc_json("bench", tmp_path / "magicc.yaml", *flags)
    cached, timing = decode(BenchReport, answer).start.timings
    assert (cached.name, cached.problem, cached.detail) == ("magicc-cached", None, None)
    # A detail would say that it built a library, or that the compiler was imported before the clock started.
    assert (code, timing.problem, timing.detail, timing.ratio) == (0, None, None, 1)


def test_precompile_gets_a_note_and_no_process_where_torch_lacks_it(project, tmp_path, options, monkeypatch):
    project(MODEL, CONFIG)
    monkeypatch.setattr(bench, "package_folder", lambda _: tmp_path)
    monkeypatch.setattr(bench, "share_bytecode", lambda _: ())
    tasks = []
    monkeypatch.setattr(Children, "trial", lambda _, trial: (tasks.append(trial.task) or Measurement(), None))
    race = bench.Race(tmp_path / "magicc.yaml", parts=("start",), contenders=("precompile",))
    report = bench.bench(load_config(race.config_file), race, options)
    assert (tasks, report.start, report.findings) == (["rehearse"], None, ())
    assert "does not exist" in report.notes[0]
    show_bench(Console(file=io.StringIO()), report)


def test_an_unknown_contender_gets_a_suggestion():
    code, answer = magicc_json("bench", "magicc.yaml", "--contenders", "eager,megacache")
    assert (code, answer["error"]["hint"]) == (2, "did you mean `mega-cache`?")


def test_every_contender_has_its_function():
    from magicc.agent.stopwatch import starts

    for contender in (*CONTENDERS.values(), *SAVERS.values()):
        assert callable(getattr(starts, contender.start))
        assert contender.needs in (None, "bundle", *SAVERS)


def test_the_cached_contender_switches_saved_frames_off(monkeypatch):
    from magicc.agent.stopwatch import starts

    monkeypatch.setenv("MAGICC_PRECOMPILED", "1")
    monkeypatch.setattr(starts, "from_bundle", lambda ready: os.environ["MAGICC_PRECOMPILED"])
    assert starts.from_caches(None) == "0"


def test_rounds_alternate_and_the_one_cold_run_feeds_mega_cache():
    script = Scripted(
        eager=[Measurement(seconds=seconds) for seconds in (1, 9, 2)],
        cold=[Measurement(seconds=30)],
        mega_cache=[Measurement(seconds=5, hits=1)] * 3,
    )
    timings = script.time("eager", "cold", "mega-cache", repeats=3)
    assert script.started == ["eager", "cold", "mega_cache", *["eager", "mega_cache"] * 2]
    assert [(timing.seconds, timing.problem) for timing in timings] == [(2, None), (30, None), (5, None)]


def test_a_contender_with_nothing_to_start_from_says_why():
    script = Scripted(aot_save=[Measurement(failure="cannot pickle a process group")])
    [timing] = script.time("aot-compile", repeats=3)
    assert (timing.seconds, script.started) == (None, ["aot_save"])
    assert "process group" in timing.problem


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"hits": 1, "misses": {"AOTAutograd": 1}}, "missed AOTAutograd's cache"),
        ({"hits": 0}, "no graph came from a cache"),
        ({"hits": 1, "libraries": 2}, "built 2 .so files"),
        ({"hits": 1, "wrong": "3 elements differ"}, "3 elements differ"),
    ],
)
def test_one_bad_run_makes_a_time_doubtful(fields, said):
    [timing] = Scripted(from_bundle=[Measurement(**fields), Measurement(hits=1)]).time("magicc", repeats=2)
    assert said in timing.problem


def test_each_child_gets_empty_folders_and_may_write_bytecode(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", "warm")
    children = Children({"FROM_CONFIG": "yes"}, tmp_path, tmp_path / "log")
    script = """if 1:
        import json, os, sys
        folders = [os.environ[name] for name in ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME")]
        found = [name for folder in folders for name in os.listdir(folder)]
        for folder in folders:
            open(folder + "/left", "w").close()
        print(json.dumps([found, sys.dont_write_bytecode, *map(os.getenv, ("TRITON_CACHE_DIR", "FROM_CONFIG"))]))
    """
    for _ in range(2):
        assert json.loads(children.python(["-c", script], 60).stdout) == [[], False, None, "yes"]


def test_a_child_that_hangs_or_fails_says_so(children):
    assert children.python(["-c", "import time; time.sleep(600)"], 0.2).ending == "no end within 0.2 s"
    assert children.python(["-c", "raise SystemExit('no luck')"], 60).ending == "exit 1: no luck"


def test_a_child_ends_when_the_command_is_killed(tmp_path):
    ready = tmp_path / "ready"
    subprocess.run(["mkfifo", ready], check=True)
    child = f"import os, time; open({str(ready)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    command = f"""if 1:
        from pathlib import Path
        from magicc.bench.children import Children
        Children({{}}, Path(), Path("log")).python(["-c", {child!r}], 600)
    """
    with subprocess.Popen([sys.executable, "-c", command], cwd=tmp_path, env=environment()) as parent:
        orphan = psutil.Process(int(ready.read_text()))
        parent.kill()
    for _ in range(600):
        if psutil.wait_procs([orphan], timeout=0.1)[0] or orphan.status() == psutil.STATUS_ZOMBIE:
            return
    orphan.kill()
    pytest.fail("the child outlived the command")


def test_the_chart_is_to_scale_and_gives_reasons():
    timings = (
        Timing("cold", (8.0,), 8.0, 4.0),
        Timing("aot-compile", problem="cannot pickle"),
        Timing("magicc", (2.0,), 2.0, 1.0),
    )
    fields = {"environment": None, "cores": 2, "threads": 2, "point": {}, "mode": "inference", "repeats": 1}
    out = Console(file=io.StringIO(), width=120)
    show_bench(out, BenchReport(command="bench", **fields, start=Comparison("magicc", timings), warm=None, cli=None))
    rows = {line.split()[0]: line for line in out.file.getvalue().splitlines() if line.strip()}
    assert rows["cold"].count("█") == 4 * rows["magicc"].count("█") > 0
    assert "4.00x" in rows["cold"]
    assert "aot-compile: cannot pickle" in rows["failed"]


class Launched:
    """Stands in for whole processes: each contender has its seconds to a first result and its steady state."""

    def __init__(self, scratch, **laps):
        self.scratch, self.env, self.laps, self.started = scratch, {}, laps, []

    def python(self, arguments, timeout, env):
        order = json.loads(env[VARIABLE])
        self.started.append((order["contender"], arguments, env.get("TORCHINDUCTOR_CACHE_DIR")))
        first, steady, compiles = self.laps[order["contender"]]
        lap = {"first": time.time() + first, "steady_seconds": steady, "traces": 0, "compiles": compiles}
        Path(order["folder"], "1.json").write_text(json.dumps(lap | {"has_cuda_graphs": False}))
        return SimpleNamespace(status=0)


def test_a_delay_is_counted_from_eagers_launch_and_paid_back_by_the_steady_state(tmp_path):
    laps = {"eager": (100, 5, 0), "cold": (900, 9, 1), "warm-cache": (500, 2, 1), "magicc": (109.5, 2, 0)}
    children = Launched(tmp_path, **laps)
    comparison = ProcessRace(children, Service(("serve",), 1), Path("B")).time(list(laps), 2, Progress())
    eager, cold, stock, ours = comparison.timings
    assert (round(ours.delay_seconds), ours.payback_requests, cold.payback_requests) in ((9, 4, None), (10, 4, None))
    assert (len(eager.runs), len(cold.runs), stock.problem, ours.problem) == (2, 1, "it compiled 1 graph", None)
    caches = {name: cache for name, _, cache in children.started}
    assert caches["cold"] == caches["warm-cache"] and caches["magicc"] is None
    assert children.started[-1][1][-6:] == ["run", "--quiet", "--bundle", "B", "--", "serve"]


def test_a_command_is_bundled_and_then_starts_without_a_trace(tmp_path):
    (service := tmp_path / "serve.py").write_text(
        "import torch\nf = torch.compile(lambda x: x @ x.T)\nfor _ in range(9): f(torch.ones(3, 4))"
    )
    done = magicc("bench", "--contenders=magicc", "--repeats=1", "--json", "--", sys.executable, service)
    eager, ours = decode(BenchReport, json.loads(done.stdout)).process.timings
    assert (
        (done.returncode, ours.problem, ours.detail) == (0, None, "0 traces")
        and eager.steady_seconds
        and ours.steady_seconds
    )
