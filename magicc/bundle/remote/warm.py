"""`magicc warm --remote`: pull what exists, compile what is new, validate, and push."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.archive import Limits
from magicc.bundle.environment import Environment
from magicc.bundle.fit import unmet
from magicc.bundle.manage.records import Offer
from magicc.bundle.remote.index import read_offers
from magicc.bundle.remote.ship import pull, push, require_writable
from magicc.bundle.remote.transport import Transport
from magicc.cluster.records import Exchange, FleetReport, WarmOrder
from magicc.config.records import Config
from magicc.errors import DamageError
from magicc.prove.session import Options, Session
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import Reuse, warm
from magicc.report.accept import apply_ignores_to_warm


@dataclass(frozen=True)
class Remote:
    url: str
    pushes: bool = True
    fail_on: str = "warning"  # what fails the command also stops the push
    require_proof: bool = False


class RemoteVisit:
    """One bundle's pull and push."""

    def __init__(self, remote: Remote, order: WarmOrder, scratch: Path) -> None:
        self._remote, self._order, self._scratch = remote, order, scratch
        self._transport = Transport(remote.url)
        self._pulled: str | None = None
        self._notes: list[str] = []
        if remote.pushes and not order.shard:
            require_writable(self._transport)
        self._offers = self._read_offers()  # now, so that a remote which cannot be reached costs no compile

    def pull(self, here: Environment, threads: int) -> list[Path]:
        """The remote's bundle for this kind of machine, if it has one."""
        fitting = [offer for offer in self._offers if _is_for(offer, here, threads)]
        if self._order.fresh or not fitting:
            return []
        offer = max(
            fitting, key=lambda offer: (offer.needs.environment.cpu_features == here.cpu_features, offer.pushed)
        )
        try:
            pull(self._remote.url, self._scratch / "pulled", offer.digest, Limits(), None)
        except DamageError as error:
            self._notes.append(f"the remote's bundle was not used: {error.message}")
            return []
        self._pulled = offer.digest
        return [self._scratch / "pulled"]

    def push(self, report: FleetReport) -> FleetReport:
        """Publish the report's bundle, if all is well with it."""
        obstacle, pushed = self._obstacle(report), None
        if obstacle is None:
            assert report.bundle and report.digest
            pushed = push(Path(report.bundle), self._remote.url, expect=report.digest).digest
        exchange = Exchange(self._transport.shown, self._pulled, pushed, obstacle)
        return replace(report, remote=exchange, notes=(*dict.fromkeys(self._notes), *report.notes))

    def _obstacle(self, report: FleetReport) -> str | None:
        if report.shard:
            return "a shard never is; merge them all, and warm the result with --remote"
        if report.validation and _has_error(report):
            return "it failed validation"
        if not _is_worth_validating(report) or report.validation is None:
            return "it is incomplete"
        if report.findings and self._remote.fail_on == "warning":
            return "it has warnings"
        if self._remote.require_proof and report.coverage and report.coverage.evidence == "sampled":
            return "its cover is not proved"
        if not self._remote.pushes:
            return "as asked"
        return "the remote has it already" if report.digest == self._pulled else None

    def _read_offers(self) -> list[Offer]:
        try:
            return read_offers(self._transport, self._notes.append)
        except DamageError as error:
            self._notes.append(f"nothing was pulled: {error.message}")
            return []


def warm_remote(config: Config, order: WarmOrder, out: Path | None, remote: Remote, options: Options) -> FleetReport:
    with tempfile.TemporaryDirectory(prefix="magicc-") as scratch:
        visit = RemoteVisit(remote, order, Path(scratch))

        def seeds(session: Session) -> Sequence[Path]:
            session.progress.stage("Pulling")
            return visit.pull(session.environment, session.built.threads)

        report = warm_and_validate(config, order, out, seeds, options)
        return visit.push(report)


def warm_and_validate(
    config: Config, order: WarmOrder, out: Path | None, seeds: Callable[[Session], Sequence[Path]], options: Options
) -> FleetReport:
    """Warm, then validate the result unless it is a shard or already has a known fault."""
    started, reuse = time.monotonic(), Reuse(seeds, across_edits=True)
    report = warm(config, out, options, native=order.native, shard=order.shard, reuse=None if order.fresh else reuse)
    if not _is_worth_validating(report):
        return report
    checked = validate(Path(str(report.bundle)), Path(order.config_file), order.overrides, Sampling(), options)
    validated = replace(
        report,
        validation=checked,
        findings=(*report.findings, *checked.findings),
        coverage=checked.coverage or report.coverage,
        notes=tuple(dict.fromkeys([*report.notes, *checked.notes])),
        seconds=round(time.monotonic() - started, 2),
    )
    return apply_ignores_to_warm(validated, config)


def _is_worth_validating(report: FleetReport) -> bool:
    has_hole = report.coverage is None or report.coverage.complete is False
    return bool(report.bundle) and not (report.shard or has_hole or _has_error(report))


def _has_error(report: FleetReport) -> bool:
    return any(finding.severity == "error" for finding in report.findings)


def _is_for(offer: Offer, here: Environment, threads: int) -> bool:
    built = offer.needs.environment
    return built.device == here.device and not unmet(offer.needs, here) and (bool(here.gpu) or offer.threads == threads)
