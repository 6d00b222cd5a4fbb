"""Differences in what surrounds a graph: versions, the machine, threads and settings."""

import re
from collections.abc import Iterator

from magicc.explain.compiles.records import Cause
from magicc.explain.misses.key_fields import Keyed

_LONGEST = 60
# Each pattern for a key field's name, with its reason and its name for users. The first match counts.
_KINDS = (
    (r"torch_version", "version", "torch's build"),
    (r"system_info\[version\]", "version", "the Triton or CUDA release"),
    (r"system_info\[device\]", "device", "the GPU"),
    (r"the CPU's instruction set", "device", r"\g<0>"),
    (r"default_cuda_device_index", "gpu-index", "the current GPU"),
    (r"cpp_runtime_thread_count|the thread count", "threads", "the thread count"),
    (r"default_dtype|the default dtype", "dtype", "the default dtype"),
    (r"the autocast dtype.*", "autocast", r"\g<0>"),
    (r"the (code of|custom pass).*|.*custom_\w*(pass|partitioner).*", "custom-code", r"\g<0>"),
    (r"inductor_config\[(.+)\]", "setting", r"torch._inductor.config.\1"),
    (r"inductor_config_comms\[(.+)\]", "setting", r"torch._inductor.config_comms.\1"),
    (r"cache_key_tag", "setting", "torch.compiler.config.cache_key_tag"),
    (r"cuda_matmul_settings", "setting", "the matmul precision (fp32, fp16, bf16)"),
    (r"deterministic_algorithms_settings", "setting", "torch.use_deterministic_algorithms"),
    (r"user_defined_triton_source.*", "custom-code", "a Triton kernel's source"),
    (r".*", "setting", r"\g<0>"),
)
# These follow from the graph, or from other fields.
_OF_THE_GRAPH = re.compile(
    r"gm|(example_inputs|fx_kwargs|inputs_to_check|var_to_hint_override)\[.*|system_info\[hash\]"
)
# Only some graphs have these, so their absence is no difference.
_OPTIONAL = re.compile(r"cpp_runtime_thread_count|default_cuda_device_index|the code of.*|user_defined_triton_source.*")


def state_causes(live: Keyed, stored: Keyed, place: str) -> Iterator[Cause]:
    names = [name for name in live.differing(stored) if not _OF_THE_GRAPH.fullmatch(name)]
    for name in ["torch_version"] if "torch_version" in names else names:  # another torch has other settings
        here, there = live.text(name), stored.text(name)
        if None not in (here, there) or not _OPTIONAL.fullmatch(name):
            yield state_cause(name, here, there, place)


def state_cause(name: str, here: str | None, there: str | None, place: str) -> Cause:
    reason, subject = next(
        (reason, found.expand(words)) for pattern, reason, words in _KINDS if (found := re.fullmatch(pattern, name))
    )
    if reason == "custom-code" or name == "torch_version" or here == there:
        return Cause(reason, f"{subject} differs from that {place}")
    return Cause(reason, contrast(subject, _short(here), _short(there), place))


def contrast(subject: str, here: object, there: object, place: str) -> str:
    return f"{subject} is {here} here and {there} {place}"


def _short(text: str | None) -> str:
    if text is None:
        return "absent"
    text = " ".join(text.split()) or "empty"
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
