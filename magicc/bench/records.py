"""What `magicc bench` compares, what it asks of a timed process, and what it reports."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.bundle.environment import Environment
from magicc.config.records import Config, Mode, Point
from magicc.procs.job import Call, Refusal
from magicc.report.records import Report

PARTS = ("start", "warm", "cli", "record", "process")
PROCESS_CONTENDERS = ("eager", "cold", "warm-cache", "precompile", "magicc")
REFERENCE_SECONDS = 0.005  # the call that recording is timed on
RECORDED_CALLS = 400


@dataclass(frozen=True)
class Contender:
    """One way to reach a first output. `start` names its function in `agent/stopwatch/starts.py`."""

    start: str
    needs: str | None = None  # the artifact that it starts from: a key of `SAVERS`, or "bundle"
    takes_settings: bool = True  # False: it has no use for the compiler's settings, or applies them itself
    must_hit: bool = False  # every graph must come from torch's caches
    is_native: bool = False
    once: bool = False  # too slow to repeat


CONTENDERS = {
    "eager": Contender("eager", takes_settings=False),
    "cold": Contender("cold", once=True),
    "mega-cache": Contender("mega_cache", needs="mega-cache", must_hit=True),
    "aot-compile": Contender("aot_load", needs="aot-function"),
    "precompile": Contender("precompile_load", needs="precompiled"),
    "magicc-cached": Contender("from_caches", needs="bundle", takes_settings=False, must_hit=True),
    "magicc": Contender("from_bundle", needs="bundle", takes_settings=False, must_hit=True),
    "magicc-native": Contender("natively", needs="bundle", takes_settings=False, is_native=True),
}
# The run that leaves each of torch's own artifacts behind.
SAVERS = {
    "mega-cache": CONTENDERS["cold"],
    "aot-function": Contender("aot_save", once=True),
    "precompiled": Contender("precompile_save", once=True),
}


@dataclass(frozen=True)
class Trial:
    """What one timed process is asked to do."""

    task: Literal["rehearse", "start", "loop"]
    config: Config
    calls: tuple[Call, ...]
    contender: Contender | None = None
    artifact: str | None = None  # the file or folder that the contender reads or writes


@dataclass(frozen=True)
class Measurement:
    """What one timed process reports."""

    failure: str | None = None
    refusal: Refusal | None = None
    environment: Environment | None = None
    threads: int = 0
    seconds: float = 0.0
    steady_seconds: float | None = None
    graphs: int = 0
    hits: int = 0
    misses: dict[str, int] = field(default_factory=dict)  # by the cache's name
    libraries: int = 0  # `.so` files that it had to build
    wrong: str | None = None  # how its output differs from eager's
    uncompared: str | None = None  # why some of its output was not compared
    unsaved: str | None = None  # why it left no artifact
    dispatch_seconds: float | None = None
    imported: tuple[str, ...] = ()  # parts of the compiler that the start imported
    preloaded: tuple[str, ...] = ()  # parts of the compiler that were imported before the clock started


@dataclass(frozen=True)
class Timing:
    name: str
    runs: tuple[float, ...] = ()
    seconds: float | None = None  # the median; None if it failed
    ratio: float | None = None  # its seconds over those of the part's baseline
    steady_seconds: float | None = None
    dispatch_seconds: float | None = None  # the part of a native call that chooses its graph
    peak_bytes: int | None = None
    detail: str | None = None
    problem: str | None = None  # why it failed, or why its time does not mean what it should
    delay_seconds: float | None = None  # of a whole process: its seconds less eager's
    payback_requests: int | None = None  # after which it has made up for that; None if it never does


@dataclass(frozen=True)
class Comparison:
    baseline: str
    timings: tuple[Timing, ...]


@dataclass(frozen=True)
class Overhead:
    """What `run --record` adds to a call. Medians, over calls that take turns in one process."""

    seconds: float | None = None  # of the call without it
    added_seconds: float | None = None
    share: float | None = None
    calls: int = 0
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class BenchReport(Report):
    environment: Environment | None  # None if no model was run
    cores: int
    threads: int | None
    point: Point
    mode: Mode
    repeats: int
    start: Comparison | None
    warm: Comparison | None
    cli: Comparison | None
    record: Overhead | None = None
    process: Comparison | None = None
