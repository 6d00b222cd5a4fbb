"""Bundles for several environments at one URL.

    bundles/<digest>.tar.zst   archives; a push never removes one, so a pinned digest stays good
    offers/<environment>.json  the latest bundle for each environment; writing this is what publishes a push
    index.json                 all the offers, for HTTP, which cannot list a folder

Each environment has a file of its own, so pushes from different machines need no lock.
"""

import json
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from magicc.bundle.drafts import draft_in
from magicc.bundle.fit import needs_of, relevant
from magicc.bundle.manage.records import Offer, RemoteIndex
from magicc.bundle.manifest import bundle_digest
from magicc.bundle.records import Manifest
from magicc.bundle.remote.transport import Transport
from magicc.codec import DecodeError, decode, digest, encode
from magicc.errors import CannotRunError, DamageError, InputError

SUFFIX = ".tar.zst"
DIGEST = re.compile(r"[0-9a-f]{64}")
_INDEX, _OFFERS = "index.json", "offers"
_MAX_INDEX_BYTES = 16 << 20
_INDEX_ROUNDS = 8
_ABSENT = object()


def archive_name(bundle: str) -> str:
    return f"bundles/{bundle}{SUFFIX}"


def read_offers(remote: Transport, on_skip: Callable[[str], None] = lambda note: None) -> list[Offer]:
    """A bad offer is skipped, with a note: it must not keep every other machine from its bundle."""
    offers, bad = [], []
    if remote.is_http:
        stored = {f"offer {at} of {_INDEX}": each for at, each in enumerate(_listed_offers(remote), start=1)}
    else:
        names = [f"{_OFFERS}/{name}" for name in remote.names(_OFFERS) if name.endswith(".json")]
        stored = {name: each for name in names if (each := _read(remote, name)) is not _ABSENT}
    for name, each in stored.items():
        if offer := _offer(each):
            offers.append(offer)
        else:
            bad.append(name)
            on_skip(f"{name} at {remote.shown} is damaged, and was skipped")
    if bad and not offers:
        raise _damaged(remote, bad[0])
    return offers


def _listed_offers(remote: Transport) -> list[Any]:
    if (index := _read(remote, _INDEX)) is _ABSENT:
        return []
    version, offers = (index.get("format", 1), index.get("offers")) if isinstance(index, dict) else (1, None)
    if isinstance(version, int) and version > RemoteIndex.format:
        raise CannotRunError("newer-format", f"{remote.shown} has format {version}", hint="upgrade magicc")
    if not isinstance(offers, list):
        raise _damaged(remote, _INDEX)
    return offers


def _offer(stored: Any) -> Offer | None:
    with suppress(DecodeError):
        offer = decode(Offer, stored)
        if DIGEST.fullmatch(offer.digest) and re.fullmatch(r"cpu|cuda:\d+", offer.needs.environment.device):
            return offer
    return None


def publish(remote: Transport, manifest: Manifest, archive: Path, on_skip: Callable[[str], None]) -> Offer | None:
    """Upload the archive and its offer. Return the offer that it replaces, if any."""
    offer = Offer(bundle_digest(manifest), needs_of(manifest), manifest.serving.threads, time.time())
    name = f"{_OFFERS}/{_slot(offer)}.json"
    earlier = _offer(_read(remote, name))
    remote.send(archive, archive_name(offer.digest))
    _write(remote, name, offer)
    # Another push may write an index that lacks this offer. It then sees the offer here, and writes again.
    written = None
    for _ in range(_INDEX_ROUNDS):
        if (offers := read_offers(remote, on_skip)) == written:
            break
        _write(remote, _INDEX, RemoteIndex(tuple(written := offers)))
    return earlier


def _slot(offer: Offer) -> str:
    host = relevant(offer.needs.environment, offer.needs)
    return digest([host, offer.threads if host.device == "cpu" else None])[:32]


def _read(remote: Transport, name: str) -> Any:
    """Its JSON value, or None if it has none."""
    with draft_in(Path(tempfile.gettempdir())) as file:
        try:
            return json.loads(file.read_bytes()) if remote.fetch(name, file, _MAX_INDEX_BYTES) else _ABSENT
        except (ValueError, RecursionError, InputError):  # the last if it is too large
            return None


def _write(remote: Transport, name: str, record: Any) -> None:
    with draft_in(Path(tempfile.gettempdir())) as file:
        file.write_text(json.dumps(encode(record), indent=1))
        remote.send(file, name)


def _damaged(remote: Transport, what: str) -> DamageError:
    return DamageError("damaged", f"{what} at {remote.shown} is damaged", hint="push that bundle again")
