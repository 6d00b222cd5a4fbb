import functools
import os
import signal
import subprocess
import time

import psutil
import pytest
from bundle.synthetic import HERE, add_graph
from kit import MAGICC, codes, environment, reseal

from magicc.bundle.files import has_native
from magicc.bundle.manifest import read_manifest
from magicc.bundle.native import write_index
from magicc.bundle.recorded import Host, write_host
from magicc.bundle.staging import SavedSurvey, staging_for
from magicc.bundle.update import add_compiled
from magicc.errors import CannotRunError, InputError
from magicc.prove.warm import warm
from magicc.serve.native.records import Index

# The backend misbehaves at n == 1, as long as the file `trouble` says how.
MODEL = """
    import os, pathlib, signal, time
    import helper

    HERE = pathlib.Path(__file__).parent

    @torch._dynamo.register_backend
    def moody(graph, inputs):
        trouble = (HERE / "trouble").read_text() if (HERE / "trouble").exists() else ""
        if inputs[0].shape == (1,) if isinstance(inputs[0], torch.Tensor) else False:
            (HERE / "reached").touch()
            if trouble == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            if trouble == "hang":
                time.sleep(600)
            if trouble == "memory":
                torch.empty(1 << 50)
        return graph

    def build():
        return lambda x: x * helper.GAIN
"""
CONFIG = """
    sizes: {n: 0..50}
    inputs: [{shape: [n]}]
    compile: {dynamic: true, backend: moody}
    device: cpu
"""


@pytest.fixture
def configure(project, tmp_path):
    (tmp_path / "helper.py").write_text("GAIN = 2\n")
    return lambda *overrides: project(MODEL, CONFIG, *overrides)


def test_a_rerun_compiles_nothing_until_something_changes(configure, options, tmp_path):
    out = tmp_path / "bundle"
    first = warm(configure(), out, options)
    sealed = (out / "manifest.json").stat().st_ino
    again = warm(configure(), out, options)
    assert (first.counts.traces, first.unchanged) == (3, False)
    assert (again.counts.traces, again.unchanged, again.coverage) == (0, True, first.coverage)
    assert (out / "manifest.json").stat().st_ino == sealed
    assert sorted(path.name for path in (out / "sources").iterdir()) == ["helper.py", "model.py"]
    assert not list(tmp_path.glob(".*staging"))

    (out / "native").mkdir()
    write_index(out / "native", Index(()))
    reseal(out)
    ignoring = warm(configure("ignore={code: range, reason: known}"), out, options)
    assert (ignoring.counts.traces, has_native(read_manifest(out))) == (0, True)

    (tmp_path / "helper.py").write_text("GAIN = 30\n")
    overrides = ["inputs.0.dtype=float64", "threads=7"]
    for count, cause in enumerate(["helper.py", "the config", "the thread count"]):
        report = warm(configure(*overrides[:count]), out, options)
        assert (report.reused, report.counts.traces) == (0, 3)
        assert report.notes[0] == f"built again, because {cause} changed"


def test_a_recorded_bundle_gives_way_without_blaming_the_source(configure, options, tmp_path):
    add_graph(tmp_path / "shared/cache", "first")
    write_host(tmp_path / "shared", Host(HERE, 1, is_served=False))
    add_compiled(tmp_path / "shared", tmp_path / "bundle", ["serve"])
    report = warm(configure(), tmp_path / "bundle", options)
    assert report.notes[0] == "the bundle that was there was recorded from a command, so it is replaced"


def test_an_interruption_before_the_first_graph_says_that_the_survey_is_kept(configure, options, tmp_path):
    warm(configure("sizes.n=2..50"), out := tmp_path / "bundle", options)

    def survey_and_stop():
        with staging_for(out, lambda: None) as staging:
            staging.cache.mkdir(parents=True)
            staging.keep_survey(SavedSurvey(read_manifest(out).fingerprint, {}, ()))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="the survey is kept beside"):
        survey_and_stop()


def test_a_wider_range_compiles_only_what_is_new(configure, options, tmp_path):
    warm(configure("sizes.n=2..50"), tmp_path / "bundle", options)
    report = warm(configure("sizes.n=1..5000"), tmp_path / "bundle", options)
    assert (report.counts.traces, report.coverage.graphs, report.coverage.complete) == (1, 2, True)


@pytest.mark.parametrize(
    ("trouble", "code"), [("crash", "worker-died"), ("hang", "timeout"), ("memory", "out-of-memory")]
)
def test_a_lost_worker_is_a_finding_and_a_rerun_resumes(configure, options, tmp_path, trouble, code):
    (tmp_path / "trouble").write_text(trouble)
    report = warm(configure("timeout=5" if trouble == "hang" else "timeout=100"), tmp_path / "bundle", options)
    assert (codes(report), report.findings[0].witness) == ([code], {"n": 1})
    assert (report.coverage.complete, report.coverage.graphs) == (False, 2)
    (tmp_path / "trouble").unlink()
    again = warm(configure(), tmp_path / "bundle", options)
    assert (again.reused, again.counts.traces, again.coverage.complete) == (2, 1, True)


def test_a_failed_run_leaves_a_good_bundle_in_place(configure, options, tmp_path):
    warm(configure(), tmp_path / "bundle", options)
    good = read_manifest(tmp_path / "bundle")
    (tmp_path / "trouble").write_text("crash")
    ignore = "ignore={code: worker-died, reason: known}"
    report = warm(configure("inputs.0.dtype=float64", ignore), tmp_path / "bundle", options)
    assert report.bundle is None and read_manifest(tmp_path / "bundle") == good
    assert codes(report) == ["worker-died"] and "`ignore` does not apply" in report.notes[-1]
    (tmp_path / "trouble").unlink()
    assert warm(configure("inputs.0.dtype=float64"), tmp_path / "bundle", options).reused == 2


# Loading a cached graph runs a compiler, as Triton does for some of its launchers.
LATE_KERNEL = """
    import os, pathlib, subprocess, uuid
    from torch._inductor.codecache import FxGraphCache

    after_a_hit = FxGraphCache.cache_hit_post_compile

    def building(*args):
        library = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "triton", NAME, "launcher.so")
        if not library.exists():
            library.parent.mkdir(parents=True)
            library.with_suffix(".c").write_text("int launch;")
            subprocess.run(["gcc", "-shared", library.with_suffix(".c"), "-o", library], check=True)
        return after_a_hit(*args)

    FxGraphCache.cache_hit_post_compile = staticmethod(building)

    def build():
        return lambda x: x @ x.T
"""


@pytest.mark.parametrize(("name", "found"), [("'0'", []), ("uuid.uuid4().hex", ["cache-miss"])])
def test_what_only_a_warm_start_builds_is_in_the_bundle_or_is_a_finding(project, options, tmp_path, name, found):
    config = project(LATE_KERNEL.replace("NAME", name), "sizes: {n: 2..9}\ninputs: [{shape: [n, 12]}]")
    report = warm(config, tmp_path / "bundle", options)
    assert (codes(report), report.coverage.complete) == (found, not found)
    assert found or "cache/triton/0/launcher.so" in read_manifest(tmp_path / "bundle").files


def test_a_folder_that_is_not_a_bundle_is_never_replaced(configure, options, tmp_path):
    with pytest.raises(InputError, match="is not a bundle"):
        warm(configure(), tmp_path, options)
    assert (tmp_path / "model.py").exists()


def test_ctrl_c_leaves_no_process_behind(configure, tmp_path):
    configure()
    (tmp_path / "trouble").write_text("hang")
    command = [*MAGICC, "warm", tmp_path / "magicc.yaml", "--out", tmp_path / "bundle", "--jobs", "2"]
    journal = tmp_path / ".bundle.staging/journal.jsonl"
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(
        command, env=environment(), stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    ) as parent:
        while not (tmp_path / "reached").exists() or not journal.exists() or journal.read_text().count("\n") < 2:
            assert parent.poll() is None
            time.sleep(0.1)
        family = psutil.Process(parent.pid).children(recursive=True)
        os.killpg(parent.pid, signal.SIGINT)
        _, errors = parent.communicate(timeout=60)
    assert parent.returncode == 130 and "Traceback" not in errors
    assert "is kept beside" in errors and "compiles only what is missing" in errors, errors
    assert len(family) >= 2 and not any(process.is_running() for process in family)
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("where", ["codecache.write_atomic", "compile_fx.fx_codegen_and_compile"])
def test_a_full_disk_is_not_blamed_on_the_graph(project, options, tmp_path, where):
    source = f"""
        import errno
        from torch._inductor import codecache, compile_fx

        def build():
            usual = {where}

            def full(first, *args, **kwargs):
                if isinstance(first, str) and "/fxgraph/" not in first:
                    return usual(first, *args, **kwargs)
                raise OSError(errno.ENOSPC, "No space left on device")

            {where} = full
            return lambda x: x.t()
    """
    config = project(source, "sizes: {n: 2..9}\ninputs: [{shape: [n, 3]}]\ncompile: {dynamic: true}")
    with pytest.raises(CannotRunError) as raised:
        warm(config, tmp_path / "bundle", options)
    assert raised.value.code == "disk-full"
