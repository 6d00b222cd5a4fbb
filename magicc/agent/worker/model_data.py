"""What a model was built from besides its source: the data files that it read, and what it came to be."""

import os
import re
import sys
import zipfile
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from magicc.codec import content_digest, digest
from magicc.dynamo import places

_MAX_HASHED_BYTES = 64 << 20
_MAX_SETTING_LENGTH = 24
_OF_THE_SYSTEM = re.compile(r"^/(proc|sys|dev|etc|run|usr/(local/)?(share|lib|lib64|bin))/|/__pycache__/|-info/")
_NOT_DATA = re.compile(r"\.(pyc|so|lock|log|pem|crt)$|(^|[._])(netrc|token|stored_tokens|credentials)$")
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class DataWatch:
    """Notes the files that Python opens, from its creation until `finish`."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._is_on = True
        sys.addaudithook(self._audit)

    def finish(self, skipped: Container[str]) -> dict[str, str]:
        """A digest of each file that was only read. What the model wrote itself is a result, not an input."""
        self._is_on = False
        caches = tuple(os.environ[name] for name in _CACHES if os.environ.get(name))
        files = [file for file in sorted(self._read - self._written) if file not in skipped and _is_data(file)]
        return {file: _data_digest(Path(file)) for file in files if not file.startswith(caches)}

    def _audit(self, event: str, details: tuple[Any, ...]) -> None:
        if self._is_on and event == "open" and not isinstance(details[0], int):
            file = os.path.abspath(os.fsdecode(details[0]))  # noqa: PTH100
            (self._written if details[2] & (os.O_WRONLY | os.O_RDWR) else self._read).add(file)


def structure_digest(model: Any) -> str:
    """Its weights' shapes and its layers' settings, which may come from a variable, or a file read outside Python."""
    described: list[object] = []
    for layer in model.modules() if isinstance(model, torch.nn.Module) else ():
        tensors = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        described.append([(name, str(each.dtype), _shape(each)) for name, each in tensors])
        described.append({name: value for name, value in vars(layer).items() if _is_setting(name, value)})
    return digest(described)


def _shape(tensor: torch.Tensor) -> list[int] | None:
    return None if torch.nn.parameter.is_lazy(tensor) or tensor.is_nested else list(tensor.shape)


def _is_setting(name: str, value: Any) -> bool:
    """Not a path, a time or a measurement, which differ from one build to the next and decide no graph."""
    if name.startswith("_") or type(value) not in (bool, int, float, str):
        return False
    if isinstance(value, str):
        return value.isidentifier() and len(value) <= _MAX_SETTING_LENGTH
    return bool(float(f"{value:.6g}") == value) if abs(value) < 2**63 else False


def _is_data(file: str) -> bool:
    if _OF_THE_SYSTEM.search(file) or _NOT_DATA.search(Path(file).name):
        return False
    is_own = places.is_model_code(file) and not places.is_installed(file)
    return is_own and Path(file).is_file() and os.access(file, os.R_OK)


def _data_digest(file: Path) -> str:
    """A checkpoint counts without its values, since other weights need no other graphs."""
    with file.open("rb") as stream:
        if file.suffix == ".safetensors":
            return content_digest(stream.read(min(int.from_bytes(stream.read(8), "little"), _MAX_HASHED_BYTES)))
        if zipfile.is_zipfile(stream):
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
                if pickles := [name for name in archive.namelist() if name.endswith("/data.pkl")]:
                    return content_digest(archive.read(pickles[0]))
    size = file.stat().st_size
    return content_digest(file.read_bytes()) if size <= _MAX_HASHED_BYTES else digest(size)
