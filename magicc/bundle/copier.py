"""Check and copy a bundle's cache in a process of its own, while the caller imports torch's compiler.

In a thread, a GPU bundle's thousands of files would cost the imports a handover of the GIL at each system call.
"""

import atexit
import os
import shutil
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


class _Copier:
    def __init__(self, bundle: Path, target: Path, identity: str = "") -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._copied = ""
        # In a server that embeds Python, `sys.executable` is the server.
        if Path(sys.executable or "").name.startswith("python"):
            command = [
                sys.executable,
                "-S",
                "-P",
                "-c",
                _START,
                *map(str, (Path(__file__).parents[2], bundle, target, identity)),
            ]
            with suppress(OSError):
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )

    def wait(self) -> str:
        """The identity of what it has copied, if it did."""
        if process := self._process:
            self._process, self._copied = None, process.communicate()[0].decode()
        return self._copied


_begun: dict[tuple[Path, Path], _Copier] = {}


def begin_copy(bundle: Path, target: Path) -> None:
    """Start what `copy_aside` will wait for."""
    copier = _begun[bundle, target] = _Copier(bundle, target)
    os.register_at_fork(before=copier.wait)  # a child could not wait for it
    atexit.register(copier.wait)


def copy_aside(bundle: Path, manifest: Manifest, target: Path) -> None:
    """Run `copy_cache` in a child process. If that fails, run it here, so that the error reaches the caller."""
    if early := _begun.pop((bundle, target), None):
        if early.wait() == _identity(manifest):
            return
        shutil.rmtree(target, ignore_errors=True)  # the bundle has been replaced since, or is damaged
    elif len(manifest.files) >= FILES_WORTH_A_PROCESS and _Copier(bundle, target, _identity(manifest)).wait():
        return
    copy_cache(bundle, manifest, target)


def main(bundle: str, target: str, identity: str) -> None:
    manifest = read_manifest(Path(bundle))
    if identity in ("", _identity(manifest)):  # or the bundle was replaced since the caller read it
        copy_cache(Path(bundle), manifest, Path(target))
        print(_identity(manifest), end="")


def _identity(manifest: Manifest) -> str:
    return digest({name: artifact.sha256 for name, artifact in manifest.files.items()})
