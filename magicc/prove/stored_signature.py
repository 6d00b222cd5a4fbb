"""`signature.json`: what an `inputs` function returns, over the sizes, so that `merge` need not run it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from magicc.bundle.files import read_checked
from magicc.bundle.records import Manifest
from magicc.bundle.staging import SIGNATURE
from magicc.codec import decode, encode
from magicc.prove.signature import Signature

FORMAT = 1
_RANGE_KEYS = ("sizes", "where", "context_parallel")


def dump_signature(signature: Signature) -> bytes:
    return json.dumps({"format": FORMAT, **encode(signature)}).encode()


def parse_signature(content: bytes) -> Signature | None:
    """Read `signature.json`. Returns None for a later format."""
    fields = json.loads(content)
    return decode(Signature, fields) if fields["format"] <= FORMAT else None


def stored_signature(parts: Sequence[tuple[Path, Manifest]], document: Mapping[str, Any]) -> Signature | None:
    """That of a part with the range of this config. Outside its own range, the function may take other branches."""
    for bundle, manifest in parts:
        if SIGNATURE in manifest.files and all(manifest.config.get(key) == document.get(key) for key in _RANGE_KEYS):
            return parse_signature(read_checked(bundle, manifest, SIGNATURE))
    return None
