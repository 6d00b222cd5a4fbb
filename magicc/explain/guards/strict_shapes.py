"""Whether a dynamic dimension is ever a broadcasting 1, which strict compilers trust it never is."""

import re
from collections.abc import Iterator

from magicc.explain.guards.assumptions import phrase, plain_source
from magicc.explain.records import StrictShapes
from magicc.prove.binding import BoundFrame, over_sources
from magicc.prove.cover import Cover
from magicc.prove.outcomes import at
from magicc.report.records import Finding
from magicc.shapes.expr import negate


def check_strict_shapes(cover: Cover, covers_range: bool) -> tuple[StrictShapes, list[Finding]]:
    """Each graph is judged over the whole range, because such a compiler keeps none of its guards."""
    search, doubts = cover.search, []
    findings: dict[object, Finding] = {}
    places = set()
    for served in cover.served:
        for bound in served.frames:
            if bound.frame.broadcasts is None:
                doubts.append(f"the operations of {bound.frame.name} could not be read")
            doubts += _unexplained_ties(cover, bound)
            for broadcast in bound.frame.broadcasts or ():
                place, (size, target) = (broadcast.operation, broadcast.location), broadcast.sizes
                places.add(place)
                # Against a size that depends on data, any 1 may broadcast.
                is_one = f"({size}) == 1 and ({target}) != 1" if target else f"({size}) == 1"
                stretches = size and bound.scope.condition(is_one)
                if size is None or stretches is None:
                    doubts.append(f"a size in {broadcast.operation} at {broadcast.location} depends on tensor values")
                elif place not in findings and (witness := search.smallest(stretches)) is not None:
                    sizes = [plain_source(over_sources(each or "another size", bound.frame)) for each in (size, target)]
                    finding = Finding(
                        "broadcast",
                        f"{broadcast.operation} broadcasts a dynamic dimension of size 1",
                        assumes=phrase(search, [negate(stretches)], served.trace.point),
                        because=f"{sizes[0]} can be 1 while {sizes[1]} is not, and strict shapes drop that check",
                        location=broadcast.location,
                        fix="expand that tensor before the compiled code, or keep the dimension static",
                        history=(served.trace.point,),
                    )
                    findings[place] = at(finding, search.range, witness, served.trace.mode)
    doubts += [*cover.doubts(), *([] if covers_range else ["not every graph of the range was traced"])]
    holds = False if findings else None if doubts else True
    return StrictShapes(holds, len(places), doubts[0] if doubts else None), list(findings.values())


def _unexplained_ties(cover: Cover, bound: BoundFrame) -> Iterator[str]:
    """An operation that is not known to broadcast, such as a custom one, still shows as two sizes made equal."""
    for guard in (*bound.guards, *bound.asserts):
        if tied := re.fullmatch(r"(q\d+) == (q\d+)", guard.origin.text):
            one_stretches = bound.scope.condition(f"({tied[1]} == 1) != ({tied[2]} == 1)")
            are_dimensions = all(guard_input.trait == "size" for guard_input in guard.guard_inputs)
            if are_dimensions and one_stretches and cover.search.any(one_stretches) is not None:
                yield f"the graph ties {plain_source(guard.guard)}, and one of the two alone can be 1"
