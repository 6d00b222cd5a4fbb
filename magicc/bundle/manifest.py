"""Read and write `manifest.json`: `{"format": N, "checksum": ..., **Manifest}`.

The checksum covers every other field, and the manifest has a checksum for every other file of the bundle.
"""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from magicc.bundle.records import Manifest
from magicc.codec import DecodeError, decode, digest, encode
from magicc.errors import CannotRunError, DamageError, InputError
from magicc.file_kinds import refuse_known_kind

FORMAT = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 256 << 20
_OPENING = re.compile(rb'\{\s*"checksum": "\w+",\s*"format": \d+,\s*"magicc":')
_TRACES_OPENING = re.compile(rb'\{"traces": \[\{"mode": "(inference|train)", "point": \{[^{}]*\}, "shares": \{')
_OPENING_BYTES = 4096


def is_bundle(folder: Path) -> bool:
    """Whether `folder` is a bundle, even a damaged one, and so may be overwritten."""
    return _opens_with(folder / MANIFEST, _OPENING) or (
        _opens_with(folder / "traces.json", _TRACES_OPENING) and (folder / "sources").is_dir()
    )


def bundle_digest(manifest: Manifest) -> str:
    """A digest of the whole bundle. The manifest's checksum serves, since it covers every file's checksum."""
    # As stored, so that a pinned digest stays good when a later release knows more fields.
    return manifest.checksum or digest(_fields(manifest))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    fields = _fields(manifest)
    # No newline at the end, so that no cut leaves a valid file.
    (folder / MANIFEST).write_text(json.dumps({"checksum": digest(fields), **fields}, indent=1))


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    if not file.is_file() and not is_bundle(folder):
        hint = "name a folder that `magicc warm` wrote"
        refuse_known_kind(folder, "not-a-bundle", "a bundle", hint)
        problem = (
            f"has no {MANIFEST}" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
        )
        raise InputError("not-a-bundle", f"{folder} {problem}", hint=hint)
    try:
        if not file.is_file():
            raise _damaged(file, "it is missing")
        if file.stat().st_size > MAX_MANIFEST_BYTES:
            raise _damaged(file, f"it is larger than {MAX_MANIFEST_BYTES >> 20} MiB")
        return parse_manifest(file.read_bytes(), file)
    except OSError as error:
        raise _damaged(file, error) from None


def parse_manifest(content: bytes, shown_as: object) -> Manifest:
    try:
        fields = json.loads(content)
        if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
            raise ValueError("it names no format")
        checksum = fields.pop("checksum", None)
        # One flipped bit can make a 1 a 3, and the checksum then tells.
        flipped = (fields["format"] ^ FORMAT).bit_count() == 1 and checksum == digest(fields | {"format": FORMAT})
        if fields["format"] > FORMAT and not flipped:
            raise CannotRunError(
                "newer-format",
                f"{shown_as} has format {fields['format']}, and this magicc reads up to {FORMAT}",
                hint="upgrade magicc, or warm the bundle again",
            )
        if checksum != hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest():
            raise ValueError("its checksum does not match")
        manifest = decode(Manifest, fields)
        object.__setattr__(manifest, "checksum", checksum)
        for name in (*manifest.files, *({manifest.config_folder} - {"."})):
            if not is_inside(name):
                raise ValueError(f"it lists {name!r}, which is outside the bundle")
        if MANIFEST in manifest.files or any(artifact.size < 0 for artifact in manifest.files.values()):
            raise ValueError("its list of files is impossible")
    except (ValueError, DecodeError, RecursionError) as error:
        raise _damaged(shown_as, error) from None
    return manifest


def is_inside(name: str) -> bool:
    """Whether `name` is a relative path, in its one plain spelling, that cannot leave its folder."""
    return name.isprintable() and {"", ".", ".."}.isdisjoint(name.split("/"))


def _fields(manifest: Manifest) -> dict[str, Any]:
    """The fields to store. Newer ones are left out when unset, so that the first release gets the same digest."""
    fields = {"format": FORMAT, **encode(manifest)}
    for record, name in ((fields, "shard"), (fields["serving"], "gpu_indices")):
        if not record[name]:
            del record[name]
    return fields


def _opens_with(file: Path, opening: re.Pattern[bytes]) -> bool:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return bool(opening.match(stream.read(_OPENING_BYTES)))
    return False


def _damaged(file: object, why: object) -> DamageError:
    return DamageError("damaged", f"{file} is damaged: {why}", hint="warm or fetch the bundle again")
