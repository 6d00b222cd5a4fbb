"""Bundles for several environments at one URL.

    bundles/<digest>.tar.zst   archives; a push never removes one, so a pinned digest stays good
    offers/<environment>.json  the latest bundle for each environment; writing this is what publishes a push
    index.json                 all the offers, for HTTP, which cannot list a folder

Each environment has a file of its own, so pushes from different machines need no lock.
"""

import json
import re
import time
from pathlib import Path
from typing import Any, TypeVar

from magicc.bundle.fit import needs_of, relevant
from magicc.bundle.manage.records import Offer, RemoteIndex
from magicc.bundle.manifest import bundle_digest
from magicc.bundle.records import Manifest
from magicc.bundle.remote.transport import Transport
from magicc.codec import decode, digest, encode
from magicc.errors import CannotRunError, DamageError

T = TypeVar("T")

SUFFIX = ".tar.zst"
DIGEST = re.compile(r"[0-9a-f]{64}")
_INDEX, _OFFERS = "index.json", "offers"
_MAX_INDEX_BYTES = 16 << 20
_INDEX_ROUNDS = 8


def archive_name(bundle: str) -> str:
    return f"bundles/{bundle}{SUFFIX}"


def read_offers(remote: Transport, scratch: Path) -> list[Offer]:
    if remote.is_http:
        index = _read(remote, _INDEX, RemoteIndex, scratch) or RemoteIndex(())
        if index.format > RemoteIndex.format:
            raise CannotRunError("newer-format", f"{remote.shown} has format {index.format}", hint="upgrade magicc")
        offers = list(index.offers)
    else:
        names = [f"{_OFFERS}/{name}" for name in remote.names(_OFFERS) if name.endswith(".json")]
        offers = list(filter(None, (_read(remote, name, Offer, scratch) for name in names)))
    for offer in offers:
        if not DIGEST.fullmatch(offer.digest) or not re.fullmatch(r"cpu|cuda:\d+", offer.needs.environment.device):
            raise _damaged(remote, "an offer")
    return offers


def publish(remote: Transport, manifest: Manifest, archive: Path, scratch: Path) -> Offer | None:
    """Upload the archive and its offer. Return the offer that it replaces, if any."""
    offer = Offer(bundle_digest(manifest), needs_of(manifest), manifest.serving.threads, time.time())
    name = f"{_OFFERS}/{_slot(offer)}.json"
    try:
        earlier = _read(remote, name, Offer, scratch)
    except DamageError:
        earlier = None
    remote.send(archive, archive_name(offer.digest))
    _write(remote, name, offer, scratch)
    # Another push may write an index that lacks this offer. It then sees the offer here, and writes again.
    written = None
    for _ in range(_INDEX_ROUNDS):
        if (offers := read_offers(remote, scratch)) == written:
            break
        _write(remote, _INDEX, RemoteIndex(tuple(written := offers)), scratch)
    return earlier


def _slot(offer: Offer) -> str:
    host = relevant(offer.needs.environment, offer.needs)
    return digest([host, offer.threads if host.device == "cpu" else None])[:32]


def _read(remote: Transport, name: str, record: type[T], scratch: Path) -> T | None:
    if not remote.fetch(name, file := scratch / "archive", _MAX_INDEX_BYTES):
        return None
    try:
        return decode(record, json.loads(file.read_bytes()))
    except (ValueError, RecursionError):
        raise _damaged(remote, name) from None
    finally:
        file.unlink()


def _write(remote: Transport, name: str, record: Any, scratch: Path) -> None:
    (file := scratch / "record").write_text(json.dumps(encode(record), indent=1))
    remote.send(file, name)


def _damaged(remote: Transport, what: str) -> DamageError:
    return DamageError("damaged", f"{what} at {remote.shown} is damaged", hint="push that bundle again")
