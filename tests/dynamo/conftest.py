"""Hooks and settings last as long as their process, so each test here runs in a forked child."""

import os
import signal
import tempfile
import traceback

import pytest

SECONDS = 600


@pytest.fixture(scope="session")
def preloaded():
    from magicc.dynamo.preload import preload

    preload()


@pytest.fixture(autouse=True)
def empty_cache(preloaded, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    with tempfile.TemporaryFile("w+") as failure:
        child = os.fork()
        if child == 0:
            try:
                _start_afresh()
                pyfuncitem.obj(**arguments)
                os._exit(0)
            except BaseException:
                traceback.print_exc(file=failure)
                failure.flush()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        failure.seek(0)
        if status:
            pytest.fail(failure.read() or f"the child ended with status {status}", pytrace=False)
    return True


def _start_afresh():
    import torch
    from torch._dynamo.utils import counters
    from torch._inductor import cpu_vec_isa

    from magicc.dynamo.settings import apply_setting

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    torch.compiler.reset()
    counters.clear()
    apply_setting("torch._inductor.config.compile_threads", 1)
    apply_setting("torch._inductor.config.cpp.vec_isa_ok", True)
    # torch remembers which instruction sets were usable under an earlier test's setting.
    for answer in (cpu_vec_isa.valid_vec_isa_list, *(type(isa).__bool__ for isa in cpu_vec_isa.supported_vec_isa_list)):
        if hasattr(answer, "cache_clear"):
            answer.cache_clear()
