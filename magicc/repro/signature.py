"""Tell whether two failures are the same one."""

import re

from magicc.config.records import Point
from magicc.repro.case import FailureSignature
from magicc.shapes.expr import holds
from magicc.trace.outcome import Fault

ILLEGAL_ACCESS = FailureSignature("crash", "IllegalAddress", "an illegal memory access was encountered")
# What varies with the sizes, the device or the run. In this order, since paths and addresses hold digits.
_VARYING = (
    (re.compile(r"(?<![\w.)\]])/[\w.+@-]+(/[\w.+@-]+)+"), "PATH"),
    (re.compile(r"\b(cuda(:\d+)?|cpu)\b"), "DEVICE"),
    (re.compile(r"\b0x[0-9a-f]+\b|((?<![\w)])-)?\d+(\.\d+)?(e[-+]?\d+)?|\b(inf|nan)\b"), "N"),
    (re.compile(r"\s+"), " "),
)


def generalize(message: str) -> str:
    for pattern, stand_in in _VARYING:
        message = pattern.sub(stand_in, message)
    return message.strip()


def signature_of(fault: Fault) -> FailureSignature:
    # Whichever library next talks to the driver reports this, from whichever line, in its own words.
    if ILLEGAL_ACCESS.message in fault.message:
        return ILLEGAL_ACCESS
    at = fault.location.text if fault.location else None
    return FailureSignature(fault.kind, fault.name, generalize(fault.message), at or None)


def matches(expected: FailureSignature, seen: FailureSignature) -> bool:
    """What `expected` leaves out may be anything, and its message may be a part of the one seen."""
    return (
        expected.kind == seen.kind
        and expected.name in ("", seen.name)
        and generalize(expected.message) in seen.message
        and expected.at in (None, seen.at)
        and expected.assumes in (None, seen.assumes)
    )


def breaks(assumes: str, earlier: list[Point], last: Point) -> bool:
    """Whether the last call violates what held at an earlier one. The points are a rank's local sizes."""
    try:
        return any(holds(assumes, local_sizes) for local_sizes in earlier) and not holds(assumes, last)
    except ZeroDivisionError:
        return False
