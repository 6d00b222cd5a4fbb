"""`magicc cache gc`: remove what was used least recently, until the limits hold."""

import os
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from filelock import Timeout

from magicc.bundle.layout import INCOMING, QUARANTINE, TRASH, Contents, File, folder_bytes, require_outside_bundles
from magicc.bundle.leases import last_use, stamp_of, unleased
from magicc.bundle.manage.listing import look_at
from magicc.bundle.manage.records import Collected, CollectReport
from magicc.bundle.staging import strangers, writer_lock
from magicc.report.records import Finding


def collect(path: Path | None, max_bytes: int | None, max_age: float | None, dry_run: bool) -> CollectReport:
    path, contents = look_at(path)
    require_outside_bundles(path)
    # What an interrupted `gc`, `unpack` or `pull` left is of no use, so it goes first and at any size.
    units = sorted(_units_of(contents), key=lambda unit: (not _is_waste(unit.path), unit.last_used, unit.path))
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


@dataclass(frozen=True)
class Unit:
    """Files that are removed together or not at all."""

    kind: Literal["bundle", "leftover", "files"]
    path: str
    root: str  # a process that uses any file under this may need the unit
    bytes: int
    last_used: float
    files: tuple[str, ...] = ()


def _units_of(contents: Contents) -> Iterator[Unit]:
    for bundle in contents.bundles:
        with suppress(FileNotFoundError):  # another gc was quicker
            yield Unit("bundle", str(bundle), f"{bundle}/", folder_bytes(bundle), last_use(bundle))
    for folder in contents.leftovers:
        with suppress(FileNotFoundError):
            yield Unit("leftover", str(folder), f"{folder}/", folder_bytes(folder), folder.stat().st_mtime)
    groups: dict[str, list[File]] = defaultdict(list)
    for file in contents.files:
        # A lock may be held, and an entry without its tag could be a stale hit. Both are tiny.
        if file.kind not in (None, "lock", "key-tag"):
            folder_name, _, name = file.path.rpartition("/")
            groups[folder_name if file.kind == "triton" else f"{folder_name}/{name.split('.')[0] or name}"].append(file)
    for path, files in groups.items():
        # Triton's list of a kernel's files goes first, which makes the rest a plain miss.
        paths = sorted((file.path for file in files), key=lambda name: "/__grp__" not in name)
        size, used = sum(file.bytes for file in files), max(file.last_used for file in files)
        yield Unit("files", path, files[0].root.partition("/triton/")[0].rstrip("/") + "/", size, used, tuple(paths))


def files_in_use(under: Path) -> set[str]:
    """The files that running processes have open or mapped, as far as this user may see them."""
    found: set[str] = set()
    for process in psutil.process_iter():
        if process.pid != os.getpid():
            with suppress(psutil.Error, OSError):
                found.update(file.path for file in process.open_files())
                lines = Path(f"/proc/{process.pid}/maps").read_text(errors="replace").splitlines()
                found.update(line[line.index("/") :] for line in lines if str(under) in line)
    return {file for file in found if file.startswith(f"{under}/")}


def remove(unit: Unit, dry_run: bool) -> str | None:
    """Remove the unit, or return the reason why it must stay."""
    if unit.kind == "files":
        if not dry_run:
            for file in unit.files:
                Path(file).unlink(missing_ok=True)
            with suppress(OSError):  # it is not empty
                Path(unit.files[0]).parent.rmdir()
        return None
    folder = Path(unit.path)
    with suppress(FileNotFoundError), ExitStack() as held:
        if not folder.name.endswith((TRASH, QUARANTINE)):
            lock = writer_lock(folder if unit.kind == "bundle" else folder.with_name(folder.stem[1:]))
            try:
                if not dry_run or Path(lock.lock_file).exists():
                    held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                return "it is being written"
        if unit.kind == "bundle" and (why := _reason_to_keep(unit, held)):
            return why
        if not dry_run:
            trash = folder.rename(folder.with_name(f".{uuid.uuid4().hex}{TRASH}"))
            held.close()
            shutil.rmtree(trash, ignore_errors=True)
            with suppress(OSError, RuntimeError):
                stamp_of(folder).unlink()
    return None


def _reason_to_keep(unit: Unit, held: ExitStack) -> str | None:
    bundle = Path(unit.path)
    if not held.enter_context(unleased(bundle)):
        return "a running process uses it"
    if last_use(bundle) > unit.last_used:
        return "it has just been used"
    stranger = next(strangers(bundle), None)
    return f"it holds {stranger}, which is not a cache's" if stranger else None
