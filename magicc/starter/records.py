"""What `magicc init` wrote."""

from dataclasses import dataclass, field

from magicc.report.records import Report


@dataclass(frozen=True)
class Drafted:
    region: str
    subject: str  # the function or the command
    calls: int  # the recorded calls that the config declares
    recorded: int  # all those of the region
    sizes: dict[str, str] = field(default_factory=dict)
    relations: tuple[str, ...] = ()  # such as `x.shape[0] == counts_0 + counts_1`
    ranks: str | None = None


@dataclass(frozen=True, kw_only=True)
class InitReport(Report):
    files: tuple[str, ...]
    next: tuple[str, ...]  # commands to run
    drafted: Drafted | None = None  # None for the starter
