"""Where magicc keeps things when it is not told."""

import os
from pathlib import Path


def home() -> Path:
    if named := os.environ.get("MAGICC_HOME"):
        return Path(named)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "magicc"


def default_store() -> Path:
    return home() / "bundles"
