"""Warm, prove and debug torch.compile caches for models whose input sizes vary."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from magicc.errors import MagiccError
    from magicc.serve.load import load
    from magicc.serve.saved import save_arguments
    from magicc.serve.sizes import require_dynamic, size_carrier

__version__ = "0.2.0"
__all__ = ["MagiccError", "load", "require_dynamic", "save_arguments", "size_carrier"]

# Imported on first use, so that the command line never pays for torch.
_HOMES = {
    "MagiccError": "magicc.errors",
    "load": "magicc.serve.load",
    "require_dynamic": "magicc.serve.sizes",
    "save_arguments": "magicc.serve.saved",
    "size_carrier": "magicc.serve.sizes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'magicc' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]
