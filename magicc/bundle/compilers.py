"""The caches of compilers other than Inductor and Triton, which travel in a bundle as `cache/compilers/<VARIABLE>/`.

Each compiler names its cache folder in an environment variable, and keys its files by its own version and target.
A config's `caches` adds variables to this table.
"""

from collections.abc import Iterable
from pathlib import Path

from magicc.bundle.records import Manifest

COMPILERS = "compilers"
EXTENSIONS = "MAGICC_EXTENSIONS_DIR"
CACHE_VARIABLES = {
    "CUDA_CACHE_PATH": "the CUDA driver, for PTX that it compiles",
    "PYTORCH_KERNEL_CACHE_PATH": "torch, for the eager kernels that it compiles with NVRTC",
    "DG_JIT_CACHE_DIR": "DeepGEMM",
    "TILELANG_CACHE_DIR": "TileLang",
    "CUTE_DSL_CACHE_DIR": "CUTLASS's CuTe DSL",
    "CUPY_CACHE_DIR": "CuPy",
    # ninja builds again in a folder that has moved, so their own folders cannot travel: see serve/extensions.py.
    EXTENSIONS: "torch.utils.cpp_extension and FlashInfer",
}


def cache_folders(cache: Path, variables: Iterable[str]) -> dict[str, str]:
    """Each variable with its folder in `cache`. The folders are made, since some compilers will not."""
    folders = {name: cache / COMPILERS / name for name in variables}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    return {name: str(folder) for name, folder in folders.items()}


def may_be_rewritten(name: str) -> bool:
    """Whether a bundle's file is an unknown compiler's, which may write in place or keep an index, as Numba does."""
    return name.startswith(f"cache/{COMPILERS}/") and name.split("/")[2] not in CACHE_VARIABLES


def stored_caches(manifest: Manifest) -> list[str]:
    """The variables for which the bundle has files."""
    paths = (name.split("/") for name in manifest.files if name.startswith(f"cache/{COMPILERS}/"))
    return sorted({parts[2] for parts in paths if parts[3:]})
