"""`magicc cache verify`: find damaged, missing and foreign files, and set the bad ones aside."""

import os
import shutil
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from magicc.bundle.files import NATIVE, file_names, find_damage
from magicc.bundle.layout import QUARANTINE, File, is_among_entries, require_outside_bundles
from magicc.bundle.leases import Lease
from magicc.bundle.manage.listing import look_at, unknown_files
from magicc.bundle.manage.records import VerifyReport
from magicc.bundle.manifest import MANIFEST, read_manifest
from magicc.bundle.staging import writer_lock
from magicc.bundle.torch_cache.mega_cache import is_mega_cache, through_folder
from magicc.bundle.torch_cache.soundness import check_file
from magicc.errors import DamageError, InputError
from magicc.report.records import Finding
from magicc.shapes.point import plural

_WARM_AGAIN = "run `magicc warm` on it, which builds only what is lost, or fetch it again"
_WARM_NATIVE = "run `magicc warm --native` on it, since without --native its packages are left out, or fetch it again"


@dataclass
class _Tally:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    quarantined: list[str] = field(default_factory=list)
    methods: Counter[str] = field(default_factory=Counter)

    def add(self, code: str, file: Path, problem: str, fix: str) -> None:
        self.findings.append(Finding(code, f"{file} {problem}", fix=fix))
        self.damaged.append(str(file))


def verify(path: Path | None, repair: bool) -> VerifyReport:
    if path and is_mega_cache(path):
        if repair:
            raise InputError("usage", f"{path} is a Mega-Cache file, which cannot be repaired", hint="save it again")
        report = through_folder(lambda folder: verify(folder, repair=False), path)
        return replace(report, damaged=(str(path),) if report.findings else ())
    path, contents = look_at(path)
    if repair:
        require_outside_bundles(path)
    tally = _Tally()
    for bundle in contents.bundles:
        with writer_lock(bundle) if repair else nullcontext():
            _verify_bundle(bundle, tally, repair)
    plain = [file for file in contents.files if file.kind or is_among_entries(file)]
    _verify_plain(path.resolve(), plain, tally, repair)
    if unknown := [file for file in unknown_files(contents) if not is_among_entries(file)]:
        tally.methods["none"] += len(unknown)
        tally.notes.append(f"not checked: {plural(len(unknown), 'file')} of no known kind, such as {unknown[0].path}")
    if count := tally.methods["structure"]:
        tally.notes.append(
            f"no checksum exists for {plural(count, 'file')}: some damage, such as a flipped bit, goes unseen"
        )
    return VerifyReport(
        command="cache verify",
        path=str(path),
        findings=tuple(tally.findings),
        notes=tuple(tally.notes),
        by_checksum=tally.methods["checksum"],
        by_structure=tally.methods["structure"],
        unchecked=tally.methods["none"],
        damaged=tuple(tally.damaged),
        quarantined=tuple(tally.quarantined),
    )


def _verify_bundle(bundle: Path, tally: _Tally, repair: bool) -> None:
    while True:
        with Lease(bundle) as lease:
            try:
                manifest = read_manifest(bundle)
            except DamageError as error:
                fix = _WARM_NATIVE if (bundle / NATIVE).is_dir() else "warm or fetch the whole bundle again"
                tally.findings.append(Finding("damaged", error.message, fix=fix))
                tally.damaged.append(str(bundle / MANIFEST))
                tally.methods["none"] += sum(1 for _ in file_names(bundle))
                tally.notes.append(f"without its manifest, no other file of {bundle} could be checked")
                return
            damage, foreign = find_damage(bundle, manifest), sorted(set(file_names(bundle)) - manifest.files.keys())
            if not lease.outdated:  # or `warm` has put another in its place meanwhile
                break
    tally.methods["checksum"] += len(manifest.files) + 1
    quarantine = _quarantine(bundle.with_name(f".{bundle.name}{QUARANTINE}"))
    fix = _WARM_NATIVE if any(name.startswith(f"{NATIVE}/") for name in damage) else _WARM_AGAIN
    for name, problem in damage.items():
        tally.add("missing" if problem.is_missing else "damaged", bundle / name, problem.text, fix)
        if repair and os.path.lexists(bundle / name):
            _set_aside(bundle / name, quarantine / name, tally)
    for name in foreign:
        if not repair:
            tally.add("foreign", bundle / name, "is not in the manifest", "remove it, or pass --repair")
        elif os.path.lexists(bundle / name):
            tally.damaged.append(str(bundle / name))
            _set_aside(bundle / name, quarantine / name, tally)


def _verify_plain(path: Path, files: list[File], tally: _Tally, repair: bool) -> None:
    bad: list[File] = []
    for file in files:
        method, problem = check_file(file) if file.kind else ("checksum", "is among the entries, and is not one")
        tally.methods[method] += file.kind != "lock"
        if problem:
            bad.append(file)
            done = "none: it is in quarantine, and torch builds what it misses"
            fix = done if repair else "pass --repair to set it aside"
            tally.add("damaged" if file.kind else "foreign", Path(file.path), problem, fix)
    if not (repair and bad):
        return
    top = path if path.is_dir() else Path(bad[0].root)
    quarantine = _quarantine(top / QUARANTINE)
    # Triton takes a kernel's folder for whole, and an entry without its tag could be a stale hit.
    kernels = {Path(file.path).parent for file in bad if file.kind == "triton"}
    faulty, keys = set(bad), {Path(file.path).stem for file in bad if file.kind == "key-tag"}
    for file in files:
        if file in faulty or (folder := Path(file.path).parent) in kernels or folder.name in keys:
            _set_aside(Path(file.path), quarantine / Path(file.path).relative_to(top), tally)


def _quarantine(folder: Path) -> Path:
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def _set_aside(file: Path, target: Path, tally: _Tally) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(file, target)
    tally.quarantined.append(str(target))
