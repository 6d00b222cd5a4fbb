"""Check and copy a bundle's cache in a process of its own, while the caller imports torch's compiler.

In a thread, a GPU bundle's thousands of files would cost the imports a handover of the GIL at each system call.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from magicc.bundle.files import copy_cache
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Manifest
from magicc.codec import digest

FILES_WORTH_A_PROCESS = 200
# No site-packages and no environment: the standard library and this package are all that it needs.
_START = "import sys; sys.path.append(sys.argv[1]); from magicc.bundle.copier import main; main(*sys.argv[2:])"


def copy_aside(bundle: Path, manifest: Manifest, target: Path) -> None:
    """Run `copy_cache` in a child process. If that fails, run it here, so that the error reaches the caller."""
    # In a server that embeds Python, `sys.executable` is the server.
    if len(manifest.files) >= FILES_WORTH_A_PROCESS and Path(sys.executable or "").name.startswith("python"):
        command = [sys.executable, "-S", "-P", "-c", _START, *map(str, (Path(__file__).parents[2], bundle, target))]
        with suppress(OSError):
            done = subprocess.run([*command, _identity(manifest)], stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode == 0 and done.stdout == b"copied":
                return
    copy_cache(bundle, manifest, target)


def main(bundle: str, target: str, identity: str) -> None:
    manifest = read_manifest(Path(bundle))
    if _identity(manifest) == identity:  # or the bundle was replaced since the caller read it
        copy_cache(Path(bundle), manifest, Path(target))
        print("copied", end="")


def _identity(manifest: Manifest) -> str:
    return digest({name: artifact.sha256 for name, artifact in manifest.files.items()})
