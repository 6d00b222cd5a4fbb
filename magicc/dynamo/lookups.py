"""Describe a graph that was not found on disk, from torch's state while it compiles."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from magicc.dynamo import places
from magicc.dynamo.sources import file_digest
from magicc.trace.events import Input, Lookup
from magicc.trace.sources import spell_source

CACHE_FOLDER = "torch._inductor.runtime.cache_dir_utils:cache_dir"
TRACED_CODE = "torch._guards:TracingContext.get_traced_code"


def lookup_now() -> Lookup:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Lookup(time.time(), cache_dir())


def autograd_outcomes() -> tuple[int, int]:
    from torch._dynamo.utils import counters

    return counters["aot_autograd"]["autograd_cache_hit"], counters["aot_autograd"]["autograd_cache_miss"]


def described(lookup: Lookup, code: CodeType | None, inputs: Sequence[Any], names: Sequence[str | None]) -> Lookup:
    """With the frame, the files that were traced, and the numbers of the request."""
    from torch._guards import TracingContext

    traced = [*filter(None, [code]), *(TracingContext.get_traced_code() or ())]
    files = filter(places.is_model_code, dict.fromkeys(each.co_filename for each in traced))
    return replace(
        lookup,
        frame=code.co_qualname if code else None,
        location=places.place(code.co_filename, code.co_firstlineno) if code else None,
        sources={file: sha256 for file in files if (sha256 := file_digest(file))},
        inputs=tuple(_input(names[at] if names else None, each) for at, each in enumerate(inputs)),
    )


def spell_failure(reason: str) -> str:
    """Dynamo's account of a failed guard, without its compile id and stack."""
    return spell_source(re.sub(r"^\S+: ", "", reason.splitlines()[0]).partition("  #")[0].strip())[:160]


def _input(name: str | None, value: Any) -> Input:
    if isinstance(value, torch.SymInt):
        return Input(name, symbol=str(value), value=_hint(value))
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        return Input(name, tuple(map(_hint, value.shape)), tuple(map(_hint, value.stride())))
    return Input(name)


def _hint(number: int | torch.SymInt) -> int | None:
    """Its value in the request. Unlike `int()`, this adds no guard."""
    hint = number.node.hint if isinstance(number, torch.SymInt) else number
    return None if hint is None else int(hint)
