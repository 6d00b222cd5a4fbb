"""What is still good in a damaged bundle."""

from pathlib import Path, PurePosixPath

from magicc.bundle.files import CACHE, read_checked
from magicc.bundle.records import Manifest


def sound_part(bundle: Path, manifest: Manifest, damaged: set[str]) -> set[str]:
    """The intact cache files that depend on no damaged one. torch rebuilds the rest when it misses them."""
    lost = {PurePosixPath(name): manifest.files[name].kind for name in damaged}
    # An entry without its tag could be served under other facts, and a Triton kernel is a whole folder.
    tags = {path.stem for path, kind in lost.items() if kind == "key-tag"}
    kernels = {path.parent for path, kind in lost.items() if kind == "triton"}
    graphs = tags | {path.parent.name for path, kind in lost.items() if kind == "graph-entry"}

    def is_sound(name: str) -> bool:
        folder = PurePosixPath(name).parent
        if name in damaged or not name.startswith(f"{CACHE}/") or folder.name in tags or folder in kernels:
            return False
        if graphs and manifest.files[name].kind == "autograd-entry":
            content = read_checked(bundle, manifest, name)
            return not any(key.encode() in content for key in graphs)
        return True

    return set(filter(is_sound, manifest.files))
