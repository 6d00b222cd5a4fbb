"""Keep the libraries that ninja builds for `torch.utils.cpp_extension` and FlashInfer, by what they are built from.

ninja goes by paths and times, so it builds again wherever a folder has moved. Here a build is known by its
`build.ninja` without its absolute paths, and by the content of each file that the compiler read:

    <key>/<inputs>.json   each input as [a path of build.ninja by its number, the way from there, its digest]
    <key>/<inputs>.so     the library
"""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.bundle.compilers import EXTENSIONS
from magicc.bundle.files import replacing
from magicc.bundle.fit import too_old, versions_in
from magicc.codec import digest, file_digest
from magicc.dynamo.patches import Around, Patch, Safely, directly
from magicc.serve.environment import cpu_features, symbol_versions

# A path inside a macro or an rpath stays in the key, because it is in the library too.
_PATH = re.compile(r"(?:(?<=\s)|(?<=\s-[IL]))(?<!rpath )/[^\s:$]+")
_SETTLED = ("/usr/include/", "/usr/lib/gcc/", f"{Path(torch.__file__).parent}/")

_build_listeners: list[Callable[[str], None]] = []


def reuse_extensions(safely: Safely = directly, on_build: Callable[[str], None] | None = None) -> None:
    """From now on, while the variable names a folder. `on_build` hears of each library that is not in it."""
    _build_listeners.extend(filter(None, [on_build]))
    Patch.BUILD_EXTENSION.listen(_build_extension, safely)
    Patch.BUILD_FLASHINFER.listen(_build_flashinfer, safely)


def _build_extension(original: Around, build_directory: str, *args: Any, **kwargs: Any) -> None:
    folder = Path(build_directory)
    _build(folder, folder / "build.ninja", lambda: original(build_directory, *args, **kwargs))


def _build_flashinfer(original: Around, workdir: Path, ninja_file: Path, *args: Any, **kwargs: Any) -> None:
    workdir.mkdir(parents=True, exist_ok=True)
    _build(workdir, ninja_file, lambda: original(workdir, ninja_file, *args, **kwargs))


def _build(folder: Path, script: Path, run_ninja: Callable[[], None]) -> None:
    build = _ExtensionBuild(folder, script) if os.environ.get(EXTENSIONS) else None
    if build is None or build.library is None:
        run_ninja()
    elif not build.restore(build.library):
        for listener in _build_listeners:
            listener(build.library.name)
        run_ninja()
        build.store(build.library)


class _ExtensionBuild:
    def __init__(self, folder: Path, script: Path) -> None:
        self._folder, self._script = folder, script.absolute()
        text = script.read_text()
        outputs = [folder / line.rpartition(": ")[0] for line in self._ask("targets", "all")]
        libraries = [each for each in outputs if each.suffix == ".so"]
        # None for what is no single library, such as the objects of a `setup.py` build.
        self.library = libraries[0] if len(libraries) == 1 and "subninja" not in text else None
        paths = [Path(each) for each in _PATH.findall(text)]
        files = [each for each in paths if each not in outputs and each.is_file() and not _is_program(each)]
        self._roots = [each.parent if each in files or each in outputs else each for each in paths]
        host = [torch.__version__, sys.version_info[:2], platform.machine(), "=native" in text and cpu_features()]
        key = digest([_PATH.sub("/", text), [file_digest(each) for each in files], host])
        self._home = Path(os.environ[EXTENSIONS], key)

    def restore(self, library: Path) -> bool:
        for listing in sorted(self._home.glob("*.json")):
            inputs = json.loads(listing.read_bytes())
            if any(file_digest(os.path.normpath(self._roots[at] / way)) != sha256 for at, way, sha256 in inputs):
                continue
            stored = listing.with_suffix(".so")
            if not stored.is_file() or too_old(symbol_versions(), versions_in(content := stored.read_bytes())):
                continue
            if not (library.is_file() and library.read_bytes() == content):
                with replacing(library) as draft:
                    draft.write_bytes(content)
                    os.utime(draft, (1, 1))  # so that ninja, left to itself, never takes it for its own work
            return True
        return False

    def store(self, library: Path) -> None:
        read = {os.path.normpath(self._folder / line.strip()) for line in self._ask("deps") if line.startswith(" ")}
        inputs = [[*self._way_to(file), file_digest(file)] for file in sorted(read) if not file.startswith(_SETTLED)]
        for suffix, content in ((".so", library.read_bytes()), (".json", json.dumps(inputs).encode())):
            with replacing(self._home / f"{digest(inputs)}{suffix}") as draft:
                draft.write_bytes(content)

    def _way_to(self, file: str) -> tuple[int, str]:
        ways = [os.path.relpath(file, root) for root in self._roots]
        return min(enumerate(ways), key=lambda each: (each[1].count("../"), len(each[1])))

    def _ask(self, *tool: str) -> list[str]:
        command = ["ninja", "-f", str(self._script), "-t", *tool]
        return subprocess.run(command, cwd=self._folder, capture_output=True, text=True).stdout.splitlines()


def _is_program(file: Path) -> bool:
    return not file.suffix.startswith((".so", ".c", ".h", ".a", ".o")) and os.access(file, os.X_OK)
