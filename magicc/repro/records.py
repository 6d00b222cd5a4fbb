"""What `repro` saw. `--json` prints these records, so a field may be added but never renamed."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.bundle.environment import Environment
from magicc.report.records import Report
from magicc.repro.case import CaseCall, FailureSignature, Verdict
from magicc.trace.outcome import Counts, Fault


@dataclass(frozen=True)
class Failure:
    call: int  # counted from 1
    signature: FailureSignature
    seen: str  # in words, with its numbers
    fault: Fault | None = None


@dataclass(frozen=True)
class Timed:
    applied: Literal["limit", "parity"]
    seconds: float
    allowed: float
    eager_seconds: float
    gpu: str | None = None  # the model whose limit applied


@dataclass(frozen=True)
class Run:
    """One pass over a case's calls, which ends at the first failure."""

    name: str
    failure: Failure | None = None
    skipped: str | None = None  # why it was not run
    counts: Counts = field(default_factory=Counts)
    compiled: bool = False  # some compiled graph ran
    uncompared: str | None = None
    timed: Timed | None = None


@dataclass(frozen=True)
class Shrunk:
    folder: str
    before: tuple[CaseCall, ...]
    trials: int
    finished: bool  # False: the budget ran out first
    confirmed: bool  # False: the smaller calls did not fail in a new interpreter, so the old ones were kept


@dataclass(frozen=True)
class Bisected:
    stage: str | None  # the first that fails
    stages: tuple[Run, ...]
    needed: tuple[str, ...]
    irrelevant: tuple[str, ...]
    undecided: tuple[str, ...]  # the case could not be run without them


@dataclass(frozen=True)
class ExportedScript:
    file: str
    fails_alike: bool  # when it was run
    last_words: str


@dataclass(frozen=True, kw_only=True)
class ReproReport(Report):
    """After `--shrink`, `calls` and `runs` are those of the shrunk case."""

    case: str
    about: str
    verdict: Verdict
    reproduced: bool
    calls: tuple[CaseCall, ...]
    expected: FailureSignature | None
    host: str  # as `expect` names it
    environment: Environment
    failure: Failure | None = None
    obstacle: str | None = None  # why it cannot run here
    runs: tuple[Run, ...] = ()
    shrunk: Shrunk | None = None
    bisected: Bisected | None = None
    exported: ExportedScript | None = None
    seconds: float = 0.0


@dataclass(frozen=True)
class SuiteEntry:
    """One case of a suite."""

    name: str
    # skipped: it cannot run here, as the case says. blocked: it cannot run here, but should.
    status: Literal["met", "unmet", "skipped", "blocked", "unrecorded", "recorded", "broken"]
    expected: str | None = None
    report: ReproReport | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class SuiteReport(Report):
    folder: str
    cases: tuple[SuiteEntry, ...]
    seconds: float
