"""`magicc cache gc`: remove what was used least recently, until the limits hold."""

import time
from pathlib import Path

from magicc.bundle.layout import INCOMING, TRASH, require_outside_bundles
from magicc.bundle.manage.listing import look_at
from magicc.bundle.manage.records import Collected, CollectReport
from magicc.bundle.manage.removal import files_in_use, remove, units_of
from magicc.report.records import Finding


def collect(path: Path | None, max_bytes: int | None, max_age: float | None, dry_run: bool) -> CollectReport:
    path, contents = look_at(path)
    require_outside_bundles(path)
    # What an interrupted `gc`, `unpack` or `pull` left is of no use, so it goes first and at any size.
    units = sorted(units_of(contents), key=lambda unit: (not _is_waste(unit.path), unit.last_used, unit.path))
    total, now = sum(unit.bytes for unit in units), time.time()
    in_use = files_in_use(path.resolve()) if units else set()
    busy = {root for root in {unit.root for unit in units} if any(file.startswith(root) for file in in_use)}
    removed, spared = [], []
    for unit in units:
        if _is_waste(unit.path):
            why = "left by an interrupted command"
        elif max_age is not None and now - unit.last_used > max_age:
            why = "too old"
        elif max_bytes is not None and total > max_bytes:
            why = "least recently used"
        else:
            continue
        if obstacle := "a running process uses it" if unit.root in busy else remove(unit, dry_run):
            spared.append(Collected(unit.path, unit.bytes, unit.last_used, obstacle))
        else:
            removed.append(Collected(unit.path, unit.bytes, unit.last_used, why))
            total -= unit.bytes
    findings, notes = [], []
    if max_bytes is not None and total > max_bytes:
        message = f"{total:,} bytes must stay, which is more than {max_bytes:,}"
        findings.append(Finding("over-limit", message, "warning", fix="run it again when they are free"))
    if max_bytes is None and max_age is None:
        notes.append("no limit was given: pass --max-size or --max-age")
    return CollectReport(
        command="cache gc",
        path=str(path),
        findings=tuple(findings),
        notes=tuple(notes),
        dry_run=dry_run,
        removed=tuple(removed),
        spared=tuple(spared),
        freed_bytes=sum(each.bytes for each in removed),
        kept_bytes=total,
    )


def _is_waste(path: str) -> bool:
    return path.endswith((TRASH, INCOMING)) and path.rpartition("/")[2].startswith(".")
