"""`key_fields/<key>.json` in a bundle's cache: `{"format": 1, "key_fields": {name: text}}`.

torch stores what went into an Inductor key, but not what went into an AOTAutograd key. These only explain misses.
"""

import json
from contextlib import suppress
from pathlib import Path

from magicc.bundle.files import replacing

KEY_FIELDS = "ingredients"
FORMAT = 1


def write_key_fields(cache: Path, key: str, key_fields: dict[str, str]) -> None:
    with replacing(cache / KEY_FIELDS / f"{key}.json") as draft:
        draft.write_text(json.dumps({"format": FORMAT, "ingredients": key_fields}, sort_keys=True))


def read_key_fields(cache: Path) -> dict[str, dict[str, str]]:
    """The recorded fields of each key. A file that is unreadable or has a later format is left out."""
    found = {}
    for file in sorted(cache.glob(f"{KEY_FIELDS}/*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(file.read_bytes())
            if stored["format"] == FORMAT:
                found[file.stem] = {name: str(text) for name, text in stored["ingredients"].items()}
    return found
