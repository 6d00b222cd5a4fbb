"""The `native/` folder of a bundle: AOTInductor packages and their index."""

import json
from pathlib import Path

from magicc.bundle.files import INDEX, NATIVE, has_native, read_checked
from magicc.bundle.records import Manifest
from magicc.codec import decode, encode
from magicc.serve.native.records import Index

WARM_AGAIN = "run `magicc warm --native` on it again"


def write_index(folder: Path, index: Index) -> None:
    (folder / INDEX).write_text(json.dumps(encode(index)))


def read_index(folder: Path) -> Index:
    return decode(Index, json.loads((folder / INDEX).read_bytes()))


def advice_on_native(bundle: Path, manifest: Manifest) -> str | None:
    """What to tell the owner of packages that the first release built."""
    if not has_native(manifest):
        return None
    packages = json.loads(read_checked(bundle, manifest, f"{NATIVE}/{INDEX}"))["packages"]
    if all(package.get("model_guards") for package in packages):
        return None
    return "its native packages have no guards, so a model with other settings or code may be served in silence"


def copy_native(bundle: Path, manifest: Manifest, target: Path) -> Index:
    """Check the packages and copy them, so that one loaded later is still the one that was checked."""
    target.mkdir(parents=True, exist_ok=True)
    for name in manifest.files:
        if name.startswith(f"{NATIVE}/"):
            (target / Path(name).name).write_bytes(read_checked(bundle, manifest, name))
    return read_index(target)
