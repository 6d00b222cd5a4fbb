"""The files that a node needs, as one zip: magicc under `code/`, and the user's at their own paths under `tree/`."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from magicc.bundle.manifest import is_bundle
from magicc.cluster.ray.task import CODE, TREE
from magicc.errors import InputError

MAX_FILE_BYTES = 16 << 20
MAX_BYTES = 256 << 20
MAX_FILES = 50_000
_PACKAGE = Path(__file__).parents[2]
_NOT_CODE = ("__pycache__", "node_modules", "site-packages", "dist-packages")


@dataclass(frozen=True)
class Shipment:
    content: bytes
    left_out: tuple[Path, ...]  # for their size


def pack_shipment(config_file: Path, whole: Sequence[Path], importable: Sequence[Path]) -> Shipment:
    """`whole` folders go with their data files, and of the `importable` ones only the Python."""
    files, left_out, total = {config_file: None}, [], 0
    for folder in (*whole, *importable):
        for file in _files_in(folder):
            if file in files or not (folder in whole or file.suffix == ".py"):
                continue
            if (size := file.stat().st_size) > MAX_FILE_BYTES:
                left_out.append(file)
                continue
            files[file], total = None, total + size
            if total > MAX_BYTES or len(files) > MAX_FILES:
                raise InputError(
                    "too-large",
                    f"{folder} is too large to send to the cluster",
                    context=[f"the limits are {MAX_BYTES >> 20} MiB and {MAX_FILES:,} files"],
                    hint="keep the config and the model's code in a folder of their own",
                )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in _files_in(_PACKAGE):
            archive.write(file, f"{CODE}/{file.relative_to(_PACKAGE.parent)}")
        for file in files:
            archive.write(file, f"{TREE}{file}")
    return Shipment(content.getvalue(), tuple(dict.fromkeys(left_out)))


def _files_in(top: Path) -> Iterator[Path]:
    """Without what is hidden, such as `.env` and `.git`, and without environments and bundles."""
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(parent, name)))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file())


def _is_skipped(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return folder.name.startswith(".") or folder.name in _NOT_CODE or is_environment or is_bundle(folder)
