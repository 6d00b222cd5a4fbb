"""Keep out of keys and binaries the traits of a host that a graph does not depend on."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.settings import apply_setting

_QUESTIONS = {"amx_tile": Patch.HAS_AMX, "avx512_bf16": Patch.HAS_BF16, "avx512_vnni": Patch.HAS_VNNI}
_NO_GPU = {"hash": hashlib.sha256(b"{}").hexdigest()}  # how torch describes a host without one
_VECTOR_WIDTH = "torch._inductor.config.cpp.simdlen"


@cache
def key_graphs_by_their_devices() -> None:
    """torch puts the host's GPU in a CPU graph's key, and the thread count in a GPU graph's if it has a CPU scalar."""

    def describe(original: Around, fields: Any, module: Any, inputs: Sequence[Any], *args: Any, **kwargs: Any) -> None:
        original(fields, module, inputs, *args, **kwargs)
        if all(tensor.device.type == "cpu" for tensor in _tensors(module, inputs)):
            fields.system_info = _NO_GPU
            vars(fields).pop("default_cuda_device_index", None)
        else:
            vars(fields).pop("cpp_runtime_thread_count", None)

    Patch.KEY_FIELDS.listen(describe)


def _tensors(module: Any, inputs: Sequence[Any]) -> Iterator[torch.Tensor]:
    graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)] if module else []
    results = (node.meta.get("val", node.meta.get("example_value")) for graph in graphs for node in graph.nodes)
    for value in (*inputs, *results):
        members = value if isinstance(value, list | tuple) else [value]
        yield from (each for each in members if isinstance(each, torch.Tensor))


def hide_cpu_features(features: Collection[str]) -> None:
    """Make Inductor build, and look for, the kernels of a CPU that lacks these."""
    for feature in (hidden := _QUESTIONS.keys() & set(features)):
        _QUESTIONS[feature].listen(lambda original: False)
    if hidden:
        Patch.VECTOR_SETS.find().cache_clear()


@cache
def build_for_any_cpu() -> None:
    """A GPU package's host code only launches kernels, yet torch builds it with this CPU's instructions."""

    def flags(original: Around, *args: Any, **kwargs: Any) -> Any:
        compiling, linking = original(*args, **kwargs)
        return [flag for flag in compiling if not flag.startswith(("march=", "mcpu="))], linking

    Patch.OPTIMIZATION_FLAGS.listen(flags)
    apply_setting(_VECTOR_WIDTH, 0)  # no vector instruction set has this width, so none is switched on
