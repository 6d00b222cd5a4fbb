"""Choose the pins that make a disk hit independent of request order and of the host."""

from collections import defaultdict
from collections.abc import Sequence

from magicc.expr import names_in
from magicc.guards.signature import Signature
from magicc.records.config import Config
from magicc.records.pins import Pins
from magicc.records.trace import Trace

_ALWAYS = {
    # Otherwise sizes that happen to be equal in the first request share a symbol, which changes the key.
    "torch.fx.experimental._config.use_duck_shape": False,
    # Otherwise every process builds and runs test programs for the CPU's instruction sets.
    "torch._inductor.config.cpp.vec_isa_ok": True,
}
# Otherwise a process's first graph takes float attributes as inputs, and its later ones do not.
_IF_DYNAMIC = {"torch._dynamo.config.specialize_float": True}


def setting_pins(config: Config) -> Pins:
    """The user's own settings win over pins."""
    settings = _ALWAYS | (_IF_DYNAMIC if config.compile is None or config.compile.get("dynamic") else {})
    return Pins({name: value for name, value in settings.items() if name not in config.settings})


def learns_dynamism(config: Config) -> bool:
    """Whether torch would compile the first call static, and make dynamic only what changes afterwards."""
    return config.compile is None or config.compile.get("dynamic") is None


def varying_sources(signature: Signature, traces: Sequence[Trace]) -> dict[str, tuple[str, ...]]:
    """For each frame, the sources that depend on a size by the signature, or that differ between the traces."""
    values: dict[tuple[str, str], set[object]] = defaultdict(set)
    for trace in traces:
        for frame in trace.frames:
            for quantity in frame.quantities.values():
                if quantity.trait in ("size", "stride", "value"):
                    expressions = {piece.values.get(quantity.argument or "") for piece in signature.pieces} - {None}
                    values[frame.name, quantity.source].add(quantity.value)
                    if len(expressions) > 1 or any(names_in(str(each)) for each in expressions):
                        values[frame.name, quantity.source].add("another")
    sources: dict[str, list[str]] = defaultdict(list)
    for (frame_name, source), seen in sorted(values.items()):
        if len(seen) > 1:
            sources[frame_name].append(source)
    return {name: tuple(found) for name, found in sources.items()}
