"""`magicc cache pack`, `unpack`, `push` and `pull`."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from magicc.bundle.archive import Limits, read_archive, write_archive, write_archive_in_place
from magicc.bundle.drafts import draft_in
from magicc.bundle.environment import Environment
from magicc.bundle.fit import misfits, unmet
from magicc.bundle.layout import require_outside_bundles
from magicc.bundle.leases import Lease
from magicc.bundle.manage.records import Offer, ShipReport
from magicc.bundle.manifest import bundle_digest, read_manifest
from magicc.bundle.records import Manifest
from magicc.bundle.remote.index import DIGEST, SUFFIX, archive_name, publish, read_offers
from magicc.bundle.remote.transport import Transport
from magicc.bundle.staging import receiving
from magicc.codec import decode
from magicc.errors import CannotRunError, DamageError, InputError
from magicc.procs.process import finding_magicc, new_log, run_python
from magicc.procs.worker import SETUP_SECONDS

Machine = Callable[[Iterable[str]], dict[str, Environment]]  # this machine, as seen from each device


def pack(bundle: Path, file: Path) -> ShipReport:
    require_outside_bundles(file)
    if file.is_dir():
        raise InputError("usage", f"{file} is a folder", hint=f"name a file, such as {file / 'bundle'}{SUFFIX}")
    with Lease(bundle):
        manifest = read_manifest(bundle)
        write_archive(bundle, manifest, file)
    return ship_report("pack", str(file), manifest, file.stat().st_size)


def unpack(file: Path, out: Path, expect: str | None, limits: Limits) -> ShipReport:
    expect = _digest(expect)
    file.stat()  # fails before anything is made
    with receiving(out) as folder:
        manifest = read_archive(file, str(file), folder, limits, lambda found: _require(found, expect, str(file)))
    return ship_report("unpack", str(out), manifest)


def push(bundle: Path, url: str, expect: str | None = None) -> ShipReport:
    remote = Transport(url)
    require_writable(remote)
    skipped: list[str] = []
    with draft_in(Path(tempfile.gettempdir())) as archive:
        with Lease(bundle):
            manifest = read_manifest(bundle)
            _require(manifest, expect, str(bundle))
            if manifest.shard:
                message = f"{bundle} is only shard {manifest.shard}, and would take the place of a whole bundle"
                raise InputError("usage", message, hint="`magicc cache merge` the shards, and push that")
            archive.chmod(0o600)
            write_archive_in_place(bundle, manifest, archive)
        earlier, size = publish(remote, manifest, archive, skipped.append), archive.stat().st_size
    replaced = [f"it replaces {earlier.digest}"] if earlier and earlier.digest != bundle_digest(manifest) else []
    return ship_report("push", remote.shown, manifest, size, [*replaced, *dict.fromkeys(skipped)])


def require_writable(remote: Transport) -> None:
    if remote.is_http:
        raise InputError("usage", f"{remote.shown} can only be read", hint="push to the folder or bucket behind it")


def pull(url: str, out: Path, expect: str | None, limits: Limits, machine: Machine | None) -> ShipReport:
    """Fetch a bundle into `out`. It must fit `machine`, if one is given."""
    remote, expect = Transport(url), _digest(expect)
    notes = [] if machine else ["not checked against this machine"]
    with receiving(out) as folder:
        archive, wanted = folder.with_name("archive"), expect
        if remote.shown.endswith(SUFFIX):
            name = ""
        else:
            wanted = expect or _choose(remote, read_offers(remote, notes.append), machine).digest
            name = archive_name(wanted)
        if not remote.fetch(name, archive, limits.bytes):
            raise _absent(remote, wanted if name else None)

        def admit(manifest: Manifest) -> None:
            _require(manifest, wanted, remote.shown)
            device = manifest.fingerprint.environment.device
            # Also for a chosen one, since an offer is only a claim.
            if machine and (differences := misfits(manifest, machine([device])[device])):
                raise _none_fits(remote, ["; ".join(differences)])

        manifest = read_archive(archive, f"the archive from {remote.shown}", folder, limits, admit)
    return ship_report("pull", str(out), manifest, notes=notes)


class ThisMachine:
    """Describes this machine's devices by asking torch in a child process, once for each."""

    def __init__(self) -> None:
        self._known: dict[str, Environment] = {}

    def __call__(self, devices: Iterable[str]) -> dict[str, Environment]:
        if asked := sorted(set(devices) - self._known.keys()):
            arguments = ["-m", "magicc.agent.describe", *asked]
            done = run_python(arguments, finding_magicc(os.environ), new_log(), SETUP_SECONDS)
            if done.status:
                raise CannotRunError(
                    "no-torch",
                    f"torch could not describe this machine: {done.ending}",
                    hint="run `magicc doctor`, or pass --any-machine",
                )
            found = json.loads(done.stdout.splitlines()[-1])
            self._known |= {device: decode(Environment, found[device]) for device in asked}
        return self._known


def ship_report(
    command: str, target: str, manifest: Manifest, size: int | None = None, notes: Iterable[str] = ()
) -> ShipReport:
    return ShipReport(
        command=f"cache {command}",
        target=target,
        digest=bundle_digest(manifest),
        environment=manifest.fingerprint.environment,
        coverage=manifest.coverage,
        files=len(manifest.files) + 1,
        bytes=sum(artifact.size for artifact in manifest.files.values()) if size is None else size,
        notes=tuple(notes),
    )


def _choose(remote: Transport, offers: list[Offer], machine: Machine | None) -> Offer:
    if not offers:
        raise InputError("remote", f"{remote.shown} holds no bundle", hint="check the URL, or `magicc cache push` one")
    if machine is None:
        if len(offers) > 1:
            raise InputError("usage", f"{remote.shown} holds several", context=_listed(offers), hint="pass --expect")
        return offers[0]
    here = machine(offer.needs.environment.device for offer in offers)
    reasons = [unmet(offer.needs, here[offer.needs.environment.device]) for offer in offers]
    if not (fitting := [offer for offer, against in zip(offers, reasons, strict=True) if not against]):
        lines = [f"{offer.digest[:12]}: {'; '.join(against)}" for offer, against in zip(offers, reasons, strict=True)]
        raise _none_fits(remote, lines)

    def merit(offer: Offer) -> tuple[bool, bool, float]:
        on_gpu = offer.needs.environment.gpu is not None
        return on_gpu, on_gpu or offer.threads <= (os.cpu_count() or 1), offer.pushed

    return max(fitting, key=merit)


def _none_fits(remote: Transport, reasons: list[str]) -> CannotRunError:
    return CannotRunError(
        "foreign-bundle",
        f"no bundle at {remote.shown} fits this machine",
        context=reasons,
        hint="warm one here and push it, or pass --any-machine to fetch one for another",
    )


def _absent(remote: Transport, wanted: str | None) -> InputError | DamageError:
    if wanted is None or not (offers := read_offers(remote)):
        return InputError("remote", f"{remote.shown} holds no bundle", hint="check the URL")
    message = f"{remote.shown} has no bundle with the digest {wanted}"
    return DamageError("unexpected", message, context=_listed(offers), hint="check the digest, or push it again")


def _listed(offers: list[Offer]) -> list[str]:
    places = (offer.needs.environment for offer in offers)
    return [f"{o.digest} for torch {at.torch} on {at.gpu or at.cpu}" for o, at in zip(offers, places, strict=True)]


def _digest(typed: str | None) -> str | None:
    if typed is not None and not DIGEST.fullmatch(typed := typed.lower().removeprefix("sha256:")):
        raise InputError("usage", "--expect takes 64 hexadecimal digits", hint="`pack`, `push` and `show` print them")
    return typed


def _require(manifest: Manifest, expect: str | None, source: str) -> None:
    if expect and (found := bundle_digest(manifest)) != expect:
        message = f"{source} has the digest {found}, not {expect}"
        raise DamageError("unexpected", message, hint="it is not the bundle that was pinned; nothing was written")
