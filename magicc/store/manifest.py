"""Read and write `manifest.json`: `{"format": N, "checksum": ..., **Manifest}`.

The checksum covers every other field, and the manifest has a checksum for every other file of the bundle.
"""

import json
from pathlib import Path, PurePosixPath

from magicc.errors import CannotRunError, DamageError, InputError
from magicc.records.codec import DecodeError, decode, digest, encode
from magicc.records.manifest import Manifest

FORMAT = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 256 << 20


def is_bundle(folder: Path) -> bool:
    """Whether `folder` is a bundle, sound or not, as opposed to something that must not be overwritten."""
    return (folder / "traces.json").is_file() and (folder / "sources").is_dir()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    fields = {"format": FORMAT, **encode(manifest)}
    (folder / MANIFEST).write_text(json.dumps({"checksum": digest(fields), **fields}, indent=1) + "\n")


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    if not file.is_file() and not is_bundle(folder):
        problem = (
            f"has no {MANIFEST}" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
        )
        raise InputError("not-a-bundle", f"{folder} {problem}", hint="name a folder that `magicc warm` wrote")
    try:
        if file.stat().st_size > MAX_MANIFEST_BYTES:
            raise ValueError(f"it is larger than {MAX_MANIFEST_BYTES >> 20} MiB")
        fields = json.loads(file.read_bytes())
        if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
            raise ValueError("it names no format")
        if fields["format"] > FORMAT:
            raise CannotRunError(
                "newer-format",
                f"{folder} has format {fields['format']}, and this magicc reads up to {FORMAT}",
                hint="upgrade magicc, or warm the bundle again",
            )
        if fields.pop("checksum", None) != digest(fields):
            raise ValueError("its checksum does not match")
        manifest = decode(Manifest, fields)
        for name in (*manifest.files, manifest.config_folder):
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise ValueError(f"it lists {name}, which is outside the bundle")
    except (OSError, ValueError, DecodeError, RecursionError) as error:
        raise DamageError("damaged", f"{file} is damaged: {error}", hint="warm or fetch the bundle again") from None
    return manifest
