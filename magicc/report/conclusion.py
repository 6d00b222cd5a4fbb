"""How a command ended. Every report file is made from this, so that none can read cleaner than another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from magicc.errors import Exit, MagiccError
from magicc.explain.records import InspectReport
from magicc.report.records import Finding, Report, ValidateReport
from magicc.report.wording import format_coverage, format_served
from magicc.repro.records import ReproReport, SuiteEntry, SuiteReport
from magicc.shapes.point import format_point, plural

Status = Literal["passed", "skipped", "failed", "error"]  # error: it could not be judged


@dataclass(frozen=True)
class Remark:
    """Something that was checked or left unchecked, other than a finding."""

    name: str
    status: Status
    text: str
    kind: Literal["check", "coverage", "result"] = "check"  # result: it stands for a failure that nothing else explains

    @property
    def level(self) -> str:
        """The level at which a code host shows it, if it did not pass."""
        return "warning" if self.status == "skipped" else "error"


@dataclass(frozen=True)
class Conclusion:
    report: Report  # an empty one after an error
    code: Exit
    subject: Path  # the config, bundle or case that the command was given
    transcript: str = ""  # what the terminal showed
    error: MagiccError | None = None
    fail_on: str = "warning"
    require_proof: bool = False

    @property
    def title(self) -> str:
        return f"magicc {self.report.command}"

    @property
    def is_judged(self) -> bool:
        return self.error is None and self.code in (Exit.CLEAN, Exit.FINDINGS)

    @property
    def status(self) -> Status:
        if self.code != Exit.CLEAN:
            return "failed" if self.is_judged else "error"
        is_whole = all(each.status == "passed" for each in self.remarks)
        return "passed" if is_whole and not (self.report.findings or self.report.accepted) else "skipped"

    @property
    def headline(self) -> str:
        report = self.report
        if not self.is_judged:
            return "Cannot run here" if self.code == Exit.CANNOT_RUN else "Did not finish"
        errors = sum(finding.severity == "error" for finding in report.findings)
        counts = {"error": errors, "warning": len(report.findings) - errors, "accepted finding": len(report.accepted)}
        parts = [plural(count, noun) for noun, count in counts.items() if count] or ["no findings"]
        if report.coverage and report.coverage.evidence == "sampled":
            parts.append("sampled, not proved")
        elif report.coverage and report.coverage.complete:
            parts.append(f"cover {report.coverage.evidence}")
        if unchecked := sum(each.status in ("skipped", "error") and each.kind != "coverage" for each in self.remarks):
            parts.append(plural(unchecked, "caveat"))
        return f"{'Passed' if self.code == Exit.CLEAN else 'Failed'}: {'; '.join(parts)}"

    def fails(self, finding: Finding) -> bool:
        return finding.severity == "error" or self.fail_on == "warning"

    @property
    def remarks(self) -> list[Remark]:
        report = self.report
        if self.error:
            return [Remark(self.error.code, "error", str(self.error))]
        remarks = []
        if coverage := report.coverage:
            is_refused = self.require_proof and coverage.evidence == "sampled"
            has_failed = is_refused or (coverage.complete is False and self.code != Exit.CLEAN)
            status: Status = "failed" if has_failed else "passed" if coverage.complete else "skipped"
            remarks.append(Remark("coverage", status, format_coverage(coverage), "coverage"))
        remarks += _own_remarks(report)
        is_explained = any(map(self.fails, report.findings)) or any(
            each.status in ("failed", "error") for each in remarks
        )
        if self.code != Exit.CLEAN and not is_explained:
            status = "failed" if self.is_judged else "error"
            remarks.append(Remark("result", status, "nothing was proved or judged", "result"))
        return remarks + [Remark("note", "skipped", note) for note in report.notes]


def _own_remarks(report: Report) -> list[Remark]:
    match report:
        case ValidateReport():
            return _validation_remarks(report)
        case InspectReport(entries=tuple() as entries):
            return [Remark("stored cache", "skipped", f"{plural(len(entries), 'graph')} listed; none was run")]
        case InspectReport(requests_run=count) if count and not any(each.fault for each in report.findings):
            return [Remark("requests", "passed", f"{count:,} compared with eager")]
        case ReproReport(verdict="cannot-run"):
            return [Remark("cannot-run", "error", f"cannot run here: {report.obstacle}")]
        case ReproReport(runs=runs):
            return [
                Remark(f"{run.name} run", "skipped" if run.skipped else "passed", _or_passes(run.skipped))
                for run in runs
                if not run.failure
            ]
        case SuiteReport(cases=cases):
            return [_case_remark(entry) for entry in cases if entry.status != "unmet"]
    return []


def _or_passes(skipped: str | None) -> str:
    return f"skipped: {skipped}" if skipped else "passes"


def _validation_remarks(report: ValidateReport) -> list[Remark]:
    remarks = []
    if any(check.status == "hit" for check in report.checks):
        is_whole = all(check.status == "hit" and check.compared for check in report.checks)
        remarks.append(Remark("requests", "passed" if is_whole else "skipped", format_served(report.checks)))
    if skipped := [check for check in report.checks if check.status == "skipped"]:
        remarks.append(
            Remark("requests", "skipped", f"{len(skipped)} skipped, such as {format_point(skipped[0].point)}")
        )
    if report.traffic:
        remarks += [Remark("traffic", "skipped", note) for note in report.traffic.notes]
    if native := report.native:
        if native.coverage:
            status: Status = "passed" if native.coverage.complete else "skipped"
            remarks.append(Remark("native", status, format_coverage(native.coverage, "package")))
        remarks += [Remark("not native", "skipped", f"a lower tier serves {part}") for part in native.left]
    return remarks


def _case_remark(entry: SuiteEntry) -> Remark:
    obstacle = entry.report and entry.report.obstacle
    match entry.status:
        case "met":
            return Remark(entry.name, "passed", f"as expected: {entry.expected}")
        case "recorded":
            return Remark(entry.name, "skipped", "recorded, not judged")
        case "skipped":
            return Remark(entry.name, "skipped", f"skipped: {obstacle}")
        case "blocked":
            return Remark(entry.name, "error", f"cannot run here: {obstacle}")
    return Remark(entry.name, "error", entry.error or "it has no expectation for this host")
