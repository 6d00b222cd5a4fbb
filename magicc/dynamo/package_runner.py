"""Run an AOTInductor package from any number of threads. `aoti_load_package` would import Dynamo, and this does not."""

import ctypes
import shutil
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_Run = Callable[[list[torch.Tensor]], list[torch.Tensor]]
_C: Any = torch._C


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_open_capsule = _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_make_capsule = _python_function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)


class PackageRunner:
    """The package is loaded at its first use, and once more for each thread that finds no instance idle.

    An instance that threads could share would wait for the GPU at each call.
    """

    def __init__(self, file: str, device: torch.device) -> None:
        self._file, self._device = file, device
        self._first_thread: int | None = None
        self._idle: list[_Run] = []
        self._is_shared = False

    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        if not self._is_shared and self._first_thread != (thread := threading.get_ident()):
            self._is_shared, self._first_thread = self._first_thread is not None, thread
            self._idle = []
        idle = self._idle
        try:
            run = idle.pop()
        except IndexError:
            run = self._load()
        try:
            return run(inputs)
        finally:
            idle.append(run)

    def _load(self) -> _Run:
        if self._is_shared and not _needs_torchs_loader(self._file):
            return _Unlocked(self._file, self._device)
        index = -1 if self._device.index is None else self._device.index
        run: _Run = _C._aoti.AOTIModelPackageLoader(self._file, "model", True, 1, index).run
        return run


class _Unlocked:
    """torch's loader holds the GIL while a package runs. This goes through its C interface, at some cost."""

    def __init__(self, file: str, device: torch.device) -> None:
        folder = tempfile.mkdtemp(dir=Path(file).parent)
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with zipfile.ZipFile(file) as package:
            package.extractall(folder)
        (library,) = Path(folder).rglob("*.so")
        self._library, self._device, self._model = ctypes.CDLL(str(library)), device, ctypes.c_void_p()
        self._outputs = ctypes.c_size_t()
        self._call(
            "CreateWithDevice",
            ctypes.byref(self._model),
            ctypes.c_size_t(1),
            str(device).encode(),
            bytes(library.parent),
        )
        self._call("GetNumOutputs", self._model, ctypes.byref(self._outputs))

    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        handles = [_open_capsule(each, None) for each in _C._aoti.unsafe_alloc_void_ptrs_from_tensors(inputs)]
        given, results = (ctypes.c_void_p * len(handles))(*handles), (ctypes.c_void_p * self._outputs.value)()
        stream = ctypes.c_void_p(
            _C._cuda_getCurrentRawStream(self._device.index) if self._device.type == "cuda" else None
        )
        # The package takes over the handles of its inputs, and the caller those of its outputs.
        self._call(
            "RunSingleThreaded", self._model, given, ctypes.c_size_t(len(given)), results, self._outputs, stream, None
        )
        outputs: list[torch.Tensor] = _C._aoti.alloc_tensors_by_stealing_from_void_ptrs(
            [_make_capsule(each, None, None) for each in results]
        )
        return outputs

    def _call(self, name: str, *arguments: Any) -> None:
        if getattr(self._library, f"AOTInductorModelContainer{name}")(*arguments):
            raise RuntimeError(f"a native package failed in {name}; it has printed why")


def _needs_torchs_loader(file: str) -> bool:
    """Whether it calls operators through torch's executor, or keeps its constants outside its library."""
    with zipfile.ZipFile(file) as package:
        return any(name.endswith((".wrapper.json", ".blob")) for name in package.namelist())
