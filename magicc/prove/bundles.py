"""Open a bundle for a command that runs its model."""

from collections.abc import Sequence
from pathlib import Path

from magicc.bundle.files import SOURCES
from magicc.bundle.manifest import MANIFEST
from magicc.bundle.recorded import require_range
from magicc.bundle.records import Manifest
from magicc.codec import file_digest
from magicc.config.load import from_document
from magicc.config.records import Config


def stored_config(bundle: Path, manifest: Manifest, overrides: Sequence[str], shown_as: Path) -> Config:
    """The config that the bundle was warmed from, with the model's source as it was then.

    The original folder is used while it is unchanged, because the model may read other files that are there.
    """
    require_range(shown_as, manifest)
    origin = Path(manifest.origin)
    copied = {
        name: sha256 for name, sha256 in manifest.fingerprint.code.sources.items() if not Path(name).is_absolute()
    }
    intact = (origin / manifest.config_folder).is_dir() and all(
        file_digest(origin / name) == sha256 for name, sha256 in copied.items()
    )
    root = origin if intact else bundle / SOURCES
    return from_document(manifest.config, root / manifest.config_folder, str(shown_as / MANIFEST), overrides)
