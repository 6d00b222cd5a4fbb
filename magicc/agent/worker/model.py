"""Import the user's code, build the model, note the files that it read, and share its weights between workers."""

import asyncio
import importlib.util
import inspect
import linecache
import os
import pickle
import re
import sys
import traceback
import zipfile
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from magicc.agent.recorder.files import OpenedFiles
from magicc.agent.worker.faults import calls_the_model
from magicc.bundle.environment import STRUCTURE, Code, gpu_index
from magicc.codec import content_digest, digest
from magicc.config.records import Config, Reference
from magicc.dynamo import places
from magicc.dynamo.gpu_memory import gpu_tensors_in_host_memory, ipc_handle
from magicc.dynamo.preload import start_gpu
from magicc.errors import CannotRunError, InputError, did_you_mean
from magicc.procs.job import Lent
from magicc.serve.fit import model_digests
from magicc.serve.native.state import layers_of, weight_slots

_edited: dict[str, bytes] = {}
_RETURNS = {"model": "the module or function to compile", "program": "the function that serves one request"}
_OPTIONAL = ("device", "cp", "rank")  # what a program's function gets if it names them
_EXTENDS_THE_COMPILER = re.compile(rb"torch\.library|from torch import library|custom_graph_pass|_custom_\w*pass")
_MAX_HASHED_BYTES = 64 << 20
_MAX_SETTING_LENGTH = 24
_OF_THE_SYSTEM = re.compile(r"^/(proc|sys|dev|etc|run|usr/(local/)?(share|lib|lib64|bin))/|/__pycache__/|-info/")
_NOT_DATA = re.compile(r"\.(pyc|so|lock|log|pem|crt)$|(^|[._])(netrc|token|stored_tokens|credentials)$")
_MAX_DATA_FILES = 10_000


def choose_device(config: Config) -> str:
    if config.device == "cpu":
        return "cpu"
    gpus = torch.cuda.device_count()
    if config.device == "auto":
        return "cuda:0" if gpus else "cpu"
    index = gpu_index(config.device)
    if index >= gpus:
        raise CannotRunError(
            "no-device",
            f"the config needs {config.device}, and torch {torch.__version__} sees {gpus} GPUs here",
            location=config.place("device"),
            hint="run on a machine with that GPU, or pass `--set device=cpu`",
        )
    return f"cuda:{index}"


def resolve(config: Config, key: str, reference: Reference) -> Callable[..., Any]:
    """The function that `reference`, written under `key`, names."""
    try:
        found: Any = _import(Path(config.folder), reference)
    except (Exception, SystemExit) as error:
        raise user_code_error(config, key, f"cannot import {reference.target}", error) from None
    for part in reference.name.split("."):
        if not hasattr(found, part):
            names = [name for name, value in vars(found).items() if callable(value) and name[0] != "_"]
            hint = did_you_mean(part, names) or f"it has {', '.join(names[:12]) or 'no function'}"
            raise InputError("config", f"{reference.target} has no `{part}`", location=config.place(key), hint=hint)
        found = getattr(found, part)
    if not callable(found):
        raise InputError("config", f"{reference} is not a function", location=config.place(key), hint="name a function")
    return found  # type: ignore[no-any-return]


def import_edited(edits: Mapping[str, str]) -> None:
    """From now on, import these texts in place of their files, which stay as they are."""
    from_disk = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        text = _edited.get(loader.path)
        return from_disk(loader, name) if text is None else compile(text, loader.path, "exec", dont_inherit=True)

    for file, text in edits.items():
        _edited[file] = text.encode()
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]


def build_model(config: Config) -> Any:
    assert isinstance(config.model, Reference)
    key = config.model_key
    factory = resolve(config, key, config.model)
    torch.manual_seed(0)
    try:
        model = factory(**config.model_args)
    except (Exception, SystemExit) as error:
        raise user_code_error(config, key, f"{config.model} failed", error) from None
    if not callable(model):
        raise InputError(
            "config",
            f"{config.model} returned {type(model).__name__}, which cannot be called",
            location=config.place(key),
            hint=f"name a function that returns {_RETURNS[key]}",
        )
    if config.is_program:
        _require_sizes(config, model)
        return partial(_serve_request, model, torch.device(choose_device(config)))
    if config.dtype and isinstance(model, torch.nn.Module):
        model.to(getattr(torch, config.dtype))
    return model


def _require_sizes(config: Config, request: Callable[..., Any]) -> None:
    signature = inspect.signature(request)
    given = [*(size.name for size in config.sizes), *(name for name in _OPTIONAL if name in signature.parameters)]
    try:
        signature.bind(**dict.fromkeys(given))
    except TypeError as error:
        raise InputError(
            "config",
            f"{config.model} returned a function that cannot take the sizes as keywords: {error}",
            location=config.place("sizes"),
            hint=f"its parameters are {signature}; they must be the sizes, and any of {', '.join(_OPTIONAL)}",
        ) from None


@calls_the_model
def _serve_request(
    request: Callable[..., Any], device: torch.device, /, cp: int = 1, rank: int = 0, **sizes: int
) -> Any:
    named = inspect.signature(request).parameters
    extras = {name: value for name, value in zip(_OPTIONAL, (device, cp, rank), strict=True) if name in named}
    with torch.enable_grad():  # as in any process, until the program says otherwise
        result = request(**(extras | sizes))
        return _event_loop().run_until_complete(result) if inspect.iscoroutine(result) else result


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all requests, as a server has."""
    return asyncio.new_event_loop()


def place_model(model: Any, device: str) -> None:
    if device != "cpu":
        start_gpu(device)
    if isinstance(model, torch.nn.Module):
        model.to(device)


def weight_bytes(layers: Sequence[torch.nn.Module]) -> int:
    tensors = {id(each): each for layer in layers for each in (*layer.parameters(False), *layer.buffers(False))}
    return sum(tensor.nbytes for tensor in tensors.values() if not tensor.is_sparse)


def user_code_error(config: Config, key: str, what: str, error: BaseException) -> InputError:
    """An error at the config's line, with the user's own frames and none of ours."""
    traceback.print_exception(error)  # into the log
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    own = [places.place(*frame) for frame in frames if places.is_model_code(frame[0])]
    if isinstance(error, ModuleNotFoundError):
        hint = f"install `{error.name}`, or put it beside the config or on PYTHONPATH"
    elif own:
        hint = "mend the line above; it fails without torch.compile"
    else:
        hint = f"its parameters must match `{'model_args' if key != 'inputs' else 'sizes'}`"
    return InputError(
        "user-code",
        f"{what}: {type(error).__name__}: {error}",
        location=config.place(key),
        context=[f"{place}  {place.text}" for place in own[-4:]],
        hint=hint,
    )


class SourceWatch:
    """Fingerprints the user's files as they get imported."""

    def __init__(self, from_start: bool = False) -> None:
        """A program has imported some of its files before it imports torch, so it is watched `from_start`."""
        self._seen = set() if from_start else set(sys.modules)
        self._opened = OpenedFiles(_MAX_DATA_FILES, with_python=True)

    def new_sources(self) -> dict[str, str]:
        fresh = set(sys.modules) - self._seen
        self._seen |= fresh
        files = [getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in fresh]
        return {
            file: content_digest(Path(file).read_bytes())
            for file in sorted(filter(None, files))
            if places.is_model_code(file) and not places.is_installed(file) and Path(file).is_file()
        }

    def code(self, model: Any, layers: Sequence[torch.nn.Module], config: Config) -> Code:
        """The user's files, and the installed files and packages that define its layers, ops and passes."""
        homes = {type(layer).__module__ for layer in layers} | {getattr(model, "__module__", "")}
        homes |= {name for name in set(sys.modules) - self._seen if _extends_the_compiler(sys.modules[name])}
        libraries = {}
        for name in sorted(homes | {getattr(config.model, "target", "")}, key=str):
            file = getattr(sys.modules.get(name), "__file__", None)
            if file and places.is_model_code(file) and places.is_installed(file):
                version = getattr(sys.modules.get(name.partition(".")[0]), "__version__", "unversioned")
                libraries[name] = f"{version} {content_digest(Path(file).read_bytes())[:16]}"
        sources = self.new_sources()
        data = data_digests(self._opened, skipped=sources) | {STRUCTURE: _structure_digest(model)}
        return Code(sources, libraries, model_digests(model), data)


def _extends_the_compiler(module: Any) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    if not (file.endswith(".py") and places.is_model_code(file) and places.is_installed(file) and Path(file).is_file()):
        return False
    return bool(_EXTENDS_THE_COMPILER.search(Path(file).read_bytes()))


def _import(folder: Path, reference: Reference) -> ModuleType:
    if not reference.is_file:
        sys.path += [place for place in (str(folder), str(Path.cwd())) if place not in sys.path]
        return import_module(reference.target)
    file = (folder / reference.target).resolve()
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(file):
            return module
    sys.path.insert(0, str(file.parent))
    # Under its own name where possible, as the user's service would import it.
    name = file.stem if file.stem.isidentifier() else "model"
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From the source: a `.pyc` is trusted by size and time, so it can hide an edit.
    exec(compile(_edited.get(str(file)) or file.read_bytes(), str(file), "exec"), vars(module))
    return module


def data_digests(opened: OpenedFiles, skipped: Container[str]) -> dict[str, str]:
    """A digest of each of the user's files that was only read. What the model wrote itself is not an input."""
    return {file: _data_digest(Path(file)) for file in sorted(opened.read) if file not in skipped and _is_data(file)}


def _structure_digest(model: Any) -> str:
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


def lend_weights(model: torch.nn.Module, device: str, file: Path) -> Lent:
    """Share the model's parameters with other workers. Buffers are not shared, since calls write to them."""
    place_model(model, device)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # a model that was cast after it was built has left its first weights there
    try:
        handles = {name: ipc_handle(weight) for name, weight in _plain_parameters(model).items() if weight.is_cuda}
    except RuntimeError as error:  # WSL and some containers have no CUDA IPC
        return Lent(str(error).partition("\n")[0])
    file.write_bytes(pickle.dumps(handles))
    return Lent()


def build_with_borrowed_weights(config: Config, device: str, file: Path) -> tuple[Any, set[int]]:
    """The model, and the ids of its borrowed parameters. The factory still runs, since it may do more than return."""
    start_gpu(device)
    lent = {name: rebuild(*arguments) for name, (rebuild, arguments) in pickle.loads(file.read_bytes()).items()}
    borrowed = set()
    with gpu_tensors_in_host_memory():
        model = build_model(config)
        for name, weight in _plain_parameters(model).items():
            if name in lent and _layout(lent[name]) == _layout(weight):
                weight.data = lent[name]
                borrowed.add(id(weight))
    return model, borrowed


def vary_weights(model: Any, borrowed: set[int]) -> None:
    """Stand in for another checkpoint, so that a weight that was built into a package shows as a wrong result."""
    tensors = {id(table[key]): table[key] for table, key in weight_slots(layers_of(model)).values()}
    with torch.no_grad():
        for identity, tensor in tensors.items():
            if tensor.is_floating_point() and identity not in borrowed:
                tensor.mul_(torch.empty_like(tensor, dtype=torch.float32).uniform_(0.75, 1.25).to(tensor.dtype))
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _plain_parameters(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {
        name: weight
        for name, weight in model.named_parameters()
        if type(weight) is torch.nn.Parameter and weight.layout == torch.strided and weight.numel()
    }


def _layout(tensor: torch.Tensor) -> object:
    return tensor.dtype, tensor.shape, tensor.stride()
