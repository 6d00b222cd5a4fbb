"""The `native/` folder of a bundle: AOTInductor packages and their index."""

import json
from pathlib import Path

from magicc.bundle.files import INDEX, NATIVE, read_checked
from magicc.bundle.records import Manifest
from magicc.codec import decode, encode
from magicc.serve.native.records import Index


def write_index(folder: Path, index: Index) -> None:
    (folder / INDEX).write_text(json.dumps(encode(index)))


def read_index(folder: Path) -> Index:
    return decode(Index, json.loads((folder / INDEX).read_bytes()))


def copy_native(bundle: Path, manifest: Manifest, target: Path) -> Index:
    """Check the packages and copy them, so that one loaded later is still the one that was checked."""
    target.mkdir(parents=True, exist_ok=True)
    for name in manifest.files:
        if name.startswith(f"{NATIVE}/"):
            (target / Path(name).name).write_bytes(read_checked(bundle, manifest, name))
    return read_index(target)
