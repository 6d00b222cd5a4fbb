"""A case: a model, its settings and its calls, with the failure that they lead to on each kind of host."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from magicc.bundle.environment import Environment
from magicc.config.records import Config, Mode, Point
from magicc.shapes.expr import holds
from magicc.trace.outcome import Fault, FaultKind
from magicc.trace.pins import Pins

# Beyond faults: what the last call does although it gives the right result.
FailureKind = Literal[FaultKind, "recompile", "cache-miss", "eager-fallback", "too-slow"]
Verdict = Literal["reproduced", "different", "passes", "cannot-run"]
T = TypeVar("T")
HOST = re.compile(r"(?P<device>(?:(?!torch).)+?)(?: torch (?P<torch>\d+\.\d+))?")


@dataclass(frozen=True)
class FailureSignature:
    """What stays the same about a failure when its sizes or its device change."""

    kind: FailureKind
    name: str = ""
    message: str = ""  # with N for every number
    at: str | None = None  # the text of the user's line
    assumes: str | None = None  # of a recompile: true at an earlier call, and false at the last

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.name or self.kind, self.message]))


@dataclass(frozen=True)
class CaseCall:
    """One call of a case."""

    sizes: Point
    mode: Mode = "inference"
    seed: int = 0
    saved: str | None = None  # a file of arguments in the case's folder, used instead of `sizes`
    restart: bool = False  # it is the first call of a new process, over the same cache


@dataclass(frozen=True)
class RankInput:
    """What one rank of a recorded program was given for the request that failed."""

    rank: int
    arguments: str  # in words
    sizes: Point = field(default_factory=dict)
    saved: str | None = None


@dataclass(frozen=True)
class TimeLimits:
    """How fast the last call must be once it is compiled."""

    limits: dict[str, float] = field(default_factory=dict)  # seconds, by GPU model
    parity: float = 1.5  # on any other device: at most this many times eager's time
    repeats: int = 20


@dataclass(frozen=True)
class Case:
    config: Config  # its `folder` is the case's
    calls: tuple[CaseCall, ...]
    failure: FailureSignature | None = None
    about: str = ""
    pins: Pins | None = None
    timing: TimeLimits | None = None
    needs_gpu: bool = False
    seen_in: dict[str, str] = field(default_factory=dict)
    # By host, such as "H100 torch 2.11". A signature stands for a failure other than the case's own.
    expect: dict[str, Verdict | FailureSignature] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # sources and saved arguments, relative to the folder
    requires: tuple[str, ...] = ()  # what a replay needs that the folder does not hold
    ranks: tuple[RankInput, ...] = ()
    # Never stored. False once a replay has passed in eager, so that shrinking cannot drift to invalid arguments.
    eager_may_fail: bool = True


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
    """Whether a failure is the expected one. `expected` may leave fields out, and give only part of the message."""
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


def host_of(environment: Environment) -> str:
    return f"{_model(environment.gpu) if environment.gpu else 'cpu'} torch {_release(environment)}"


def is_device(name: str, environment: Environment) -> bool:
    """Whether `name` names this device. Whole words match: `H100` names any H100, but `H20` names no H200."""
    if environment.gpu is None:
        return name == "cpu"
    return name == "cuda" or _words(name) <= _words(environment.gpu)


def for_host(by_host: Mapping[str, T], environment: Environment) -> T | None:
    """The entry that names this host most exactly, if any does."""
    fitting = [
        ((host["torch"] is not None, host["device"] != "cuda", len(key)), key)
        for key in by_host
        if (host := HOST.fullmatch(key))
        and is_device(host["device"], environment)
        and host["torch"] in (None, _release(environment))
    ]
    return by_host[max(fitting)[1]] if fitting else None


def seen_in(environment: Environment) -> dict[str, str]:
    """What a bug report needs of the environment, and no path."""
    names = ("python", "torch", "platform", "cpu", "gpu", "cuda", "triton")
    return {name: value for name in names if (value := getattr(environment, name))}


def _model(gpu: str) -> str:
    """`H100` of `NVIDIA H100 80GB HBM3`: from after the maker to the first word with a digit."""
    found = re.search(r"[^\d]*\d[A-Za-z\d]*", re.sub(r"^(NVIDIA|AMD|Tesla) (GeForce )?", "", gpu))
    return found[0] if found else gpu


def _release(environment: Environment) -> str:
    return ".".join(environment.torch.split(".")[:2])


def _words(name: str) -> set[str]:
    return set(re.split(r"[\s-]+", name.lower()))
