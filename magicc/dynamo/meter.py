"""Count what a process compiles. torch's own counters say "hit" while g++ runs, so count the work itself."""

import os
import re
import sys
from importlib.util import find_spec
from typing import Any

from magicc.dynamo.hooks import Around, after, wrap
from magicc.dynamo.keys import AUTOGRAD_KEY
from magicc.trace.outcome import Counts

TRACE = "torch._dynamo.convert_frame:_compile"
CODEGEN = "torch._inductor.compile_fx:fx_codegen_and_compile"
FX_KEY = "torch._inductor.codecache:FxGraphCache.prepare_key"
FX_SAVE = "torch._inductor.codecache:FxGraphCache._write_to_local_cache"
AUTOTUNE = "torch._inductor.runtime.triton_heuristics:CachingAutotuner.bench"
TRITON_AUTOTUNE = "triton.runtime.autotuner:Autotuner._bench"
IGNORED_GUARD = "torch.fx.experimental.symbolic_shapes:ShapeEnv._check_frozen"

_SOURCE = re.compile(r"\.(c|cc|cpp|cu|h|ptx)$")


class Meter:
    """Counts from its creation on. Compiles must run in this process (`compile_threads = 1`)."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.ignored_backward_guards = 0
        self._traces = self._codegens = self._saves = self._kernel_builds = 0
        self._tuned: dict[int, object] = {}
        self._bypass: str | None = None
        wrap(TRACE, self._trace)
        after(CODEGEN, self._codegen)
        after(FX_KEY, self._fx_key)
        after(FX_SAVE, self._save)
        after(AUTOGRAD_KEY, lambda result: self.keys.append(result[0]))
        wrap(AUTOTUNE, self._autotune)
        if find_spec("triton"):
            wrap(TRITON_AUTOTUNE, self._autotune)
        wrap(IGNORED_GUARD, self._guard_added)
        sys.addaudithook(self._audit)

    def counts(self) -> Counts:
        from torch._dynamo.utils import counters

        # An AOTAutograd miss that finds its Inductor graph still redoes most of a compile.
        compiles = max(self._codegens, counters["aot_autograd"]["autograd_cache_miss"])
        return Counts(self._traces, compiles, self._kernel_builds, len(self._tuned))

    def take_unsaved(self) -> str | None:
        """Why a graph compiled since the last question is not on disk, if one is not."""
        from torch._functorch import config

        unsaved = self._codegens > self._saves and not config.bundled_autograd_cache
        reason, self._saves, self._bypass = self._bypass, self._codegens, None
        return (reason or "torch's caches are switched off, or the graph cannot be pickled") if unsaved else None

    def _trace(self, original: Around, *args: Any, **kwargs: Any) -> Any:
        self._traces += 1
        return original(*args, **kwargs)

    def _codegen(self, _: object) -> None:
        self._codegens += 1

    def _save(self, _: object) -> None:
        self._saves += 1

    def _fx_key(self, result: tuple[Any, dict[str, Any]]) -> None:
        key, details = result
        if key is None:
            self._bypass = details.get("cache_bypass_reason")
        else:
            self.keys.append(key[0])

    def _autotune(self, original: Around, tuner: object, *args: Any, **kwargs: Any) -> Any:
        self._tuned[id(tuner)] = tuner  # kept alive, so that its id is not reused
        return original(tuner, *args, **kwargs)

    def _guard_added(self, original: Around, shape_env: Any, *args: Any, **kwargs: Any) -> Any:
        self.ignored_backward_guards += shape_env.frozen
        return original(shape_env, *args, **kwargs)

    def _audit(self, event: str, details: tuple[Any, ...]) -> None:
        self._kernel_builds += source_built(event, details) is not None


def source_built(event: str, details: tuple[Any, ...]) -> str | None:
    """The source file, if this audit event is the start of a compiler."""
    if event != "subprocess.Popen" or not isinstance(details[1], list | tuple):
        return None
    # g++, gcc, nvcc and ptxas go by many names, but each takes a source file and -o.
    words = [os.fsdecode(word) for word in details[1]]
    return next(filter(_SOURCE.search, words), None) if "-o" in words and "-E" not in words else None
