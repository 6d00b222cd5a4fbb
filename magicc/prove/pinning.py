"""Choose the pins that make a disk hit independent of request order and of the host."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from magicc.config.records import Config
from magicc.dynamo.names import ALIASING_RAISES, DUCK, SPECIALIZE_FLOAT, VEC_ISA_OK
from magicc.prove.binding import floats_of
from magicc.prove.signature import Signature
from magicc.shapes.expr import names_in
from magicc.trace.pins import Pins
from magicc.trace.records import Sample, Trace

FrameSource = tuple[str, str]  # a frame's name, and a source in it

_ALWAYS = {
    # Otherwise sizes that happen to be equal in the first request share a symbol, which changes the key.
    DUCK: False,
    # Otherwise every process builds and runs test programs for the CPU's instruction sets.
    VEC_ISA_OK: True,
    # torch turns it on where the variable CI is set, and it is in every key.
    ALIASING_RAISES: False,
}
# Otherwise a process's first graph takes float attributes as inputs, and its later ones do not.
_IF_DYNAMIC = {SPECIALIZE_FLOAT: True}


def setting_pins(config: Config) -> Pins:
    """The user's own settings win over pins."""
    settings = _ALWAYS | (_IF_DYNAMIC if config.compile is None or config.compile.get("dynamic") else {})
    unset = {name: value for name, value in settings.items() if name not in config.settings}
    return Pins(unset, portable_hosts=True, portable_groups=config.has_collectives)


def learns_dynamism(config: Config) -> bool:
    """Whether torch would compile the first call static, and make dynamic only what changes afterwards."""
    return config.compile is None or config.compile.get("dynamic") is None


def varying_sources(signature: Signature, traces: Sequence[Trace]) -> dict[str, tuple[str, ...]]:
    """For each frame, the sources that depend on a size by the signature, or that differ between the traces."""
    values: dict[FrameSource, set[object]] = defaultdict(set)
    for trace in traces:
        for frame in trace.frames:
            for guard_input in frame.guard_inputs.values():
                if guard_input.trait in ("size", "stride", "value"):
                    expressions = {piece.values.get(guard_input.argument or "") for piece in signature.pieces} - {None}
                    values[frame.name, guard_input.source].add(guard_input.value)
                    if len(expressions) > 1 or any(names_in(str(each)) for each in expressions):
                        values[frame.name, guard_input.source].add("another")
    return with_sources({}, {source for source, seen in values.items() if len(seen) > 1})


def varying_integers(traces: Sequence[Trace], samples: Iterable[Sample]) -> set[FrameSource]:
    """The ints that a survey saw vary. Once one is dynamic no guard need read it, so the traces show a single value."""
    values: dict[FrameSource, set[int]] = {
        (frame.name, guard_input.source): set()
        for trace in traces
        for frame in trace.frames
        for guard_input in frame.guard_inputs.values()
        if guard_input.trait == "value"
    }
    for visit in (visit for sample in samples for visit in sample.visits):
        for stretch in visit.stretches:
            for source, value in stretch.values.items():
                values.get((visit.frame, source), set()).add(value)
    return {source for source, seen in values.items() if len(seen) > 1}


def varying_floats(traces: Sequence[Trace]) -> set[FrameSource]:
    """The float arguments that the traces built in, with more than one value."""
    return {source for source, values in _built_in_floats(traces).items() if len(values) > 1}


def float_inputs(traces: Sequence[Trace]) -> set[FrameSource]:
    """The float arguments that no trace built in."""
    return {source for source, values in _built_in_floats(traces).items() if not values}


def with_sources(dynamic: Mapping[str, tuple[str, ...]], more: set[FrameSource]) -> dict[str, tuple[str, ...]]:
    merged = dict(dynamic)
    for frame, source in sorted(more):
        merged[frame] = tuple(dict.fromkeys([*merged.get(frame, ()), source]))
    return merged


def _built_in_floats(traces: Sequence[Trace]) -> dict[FrameSource, set[int]]:
    values: dict[FrameSource, set[int]] = {}
    for frame in (frame for trace in traces for frame in trace.frames):
        for source, value in floats_of(frame).items():
            values.setdefault((frame.name, source), set()).update([] if value is None else [value.value])
    return values
