"""Key tags: `tags/<key>.json` in a cache has the facts, unseen by torch's key, that its entries were built under.

The first facts to be seen own the key, so a process that only sets TORCHINDUCTOR_CACHE_DIR still hits. Any other
facts are hashed into the key.
"""

import base64
import json
import os
import shutil
import tempfile
from pathlib import Path

from magicc.codec import digest

TAGS = "tags"


def tagged_key(cache: Path, key: str, facts: dict[str, str]) -> tuple[str, list[str]]:
    """The key to use under `facts`. If that key is new, also how the facts differ from those of `key`."""
    owner = _claim(cache, key, facts)
    if owner == facts:
        return key, []
    other = key[:1] + base64.b32encode(bytes.fromhex(digest([key, facts])))[:51].decode().lower()
    if _file(cache, other).exists():
        return other, []
    _claim(cache, other, facts)
    return other, [_format(name, facts, owner) for name in sorted(facts | owner) if facts.get(name) != owner.get(name)]


def _format(name: str, here: dict[str, str], stored: dict[str, str]) -> str:
    if name in here and name in stored and name.startswith(("the code of", "the custom pass")):
        return f"{name} has changed"
    return f"{name} is {here.get(name, 'absent')} here and {stored.get(name, 'absent')} in the bundle"


def _claim(cache: Path, key: str, facts: dict[str, str]) -> dict[str, str]:
    file = _file(cache, key)
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, prefix=".") as draft:
            json.dump(facts, draft, sort_keys=True)
            draft.flush()
            try:
                os.link(draft.name, file)  # unlike a rename, a link lets only one worker win
            except OSError:
                if not file.exists():  # a file system without links
                    Path(shutil.copyfile(draft.name, f"{draft.name}.tmp")).replace(file)
    return dict(json.loads(file.read_bytes()))


def _file(cache: Path, key: str) -> Path:
    return cache / TAGS / f"{key}.json"
