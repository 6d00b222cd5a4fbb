"""Find a user's own files in a bundle, before the bundle is replaced or removed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from magicc.bundle.files import CACHE, INDEX, NATIVE, SOURCES, TRACES, file_names, open_plain
from magicc.bundle.layout import files_in
from magicc.bundle.manifest import MANIFEST, MAX_MANIFEST_BYTES, is_bundle, read_manifest
from magicc.errors import InputError, MagiccError

_LITTER = re.compile(r"(^|/)(__pycache__/|(\.DS_Store|\._[^/]+|\.nfs[0-9a-f]+|\.directory|Thumbs\.db|desktop\.ini)$)")
# What `warm` writes, for when no manifest says so. Whatever torch caches has a hash in its path.
_USUAL = re.compile(
    rf"{TRACES}|signature\.json|{SOURCES}/.*\.py|{NATIVE}/({INDEX}|graph-\d+\.pt2)|{CACHE}/.*[\w-]{{43}}.*"
)


def strangers(bundle: Path) -> Iterator[str]:
    cached = {file.path.removeprefix(f"{bundle}/") for file in files_in(bundle / CACHE) if file.kind}
    names = sorted(name for name in file_names(bundle) if name not in cached and not _LITTER.search(name))
    try:
        listed = read_manifest(bundle).files
    except MagiccError:
        remains = b""
        with suppress(OSError), open_plain(bundle / MANIFEST) as file:
            remains = file.read(MAX_MANIFEST_BYTES)
        return (name for name in names if not _USUAL.fullmatch(name) and json.dumps(name).encode() not in remains)
    return (name for name in names if name not in listed)


def require_bundle_or_nothing(place: Path) -> None:
    if not place.exists() or is_bundle(place):
        return
    if not place.is_dir() or not all(map(_is_litter, place.iterdir())):
        raise InputError("not-a-bundle", f"{place} exists and is not a bundle", hint="name a new or empty folder")


def _is_litter(entry: Path) -> bool:
    return bool(_LITTER.search(f"{entry.name}/" if entry.is_dir() else entry.name))


def require_replaceable(place: Path) -> None:
    """Refuse to replace a folder that holds a file of the user's. The caller must hold the folder's lock."""
    require_bundle_or_nothing(place)
    if is_bundle(place) and (stranger := next(strangers(place), None)):
        raise InputError(
            "not-a-bundle",
            f"{place} holds {stranger}, which is not part of the bundle and would be deleted with it",
            hint="move it elsewhere, or name another folder",
        )
