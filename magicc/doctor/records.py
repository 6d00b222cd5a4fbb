"""What `magicc doctor` found."""

from dataclasses import dataclass
from typing import Literal

from magicc.report.records import Report

# missing: magicc cannot work here. warning: it works, but slowly or not on every device.
Status = Literal["ok", "info", "warning", "missing"]


@dataclass(frozen=True)
class DoctorCheck:
    name: str
    status: Status
    detail: str
    fix: str | None = None


@dataclass(frozen=True, kw_only=True)
class DoctorReport(Report):
    checks: tuple[DoctorCheck, ...]
