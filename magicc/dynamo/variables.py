"""Change environment variables after torch has read them."""

import ast
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from magicc.dynamo import places
from magicc.dynamo.settings import apply_setting

_READ_AT_START = re.compile(r"(PYTHON|LD_|MALLOC_|GLIBC_|OMP_|GOMP_|KMP_|MKL_|OPENBLAS_).*|TORCH_LOGS.*|TORCH_TRACE")
_READ_WITH_CUDA = re.compile(r"(CUDA_|CUBLAS|CUDNN_|NVIDIA_).*|PYTORCH_(CUDA_)?ALLOC_CONF")
_READ_WITH_GROUP = re.compile(r"(TORCH_)?(NCCL|GLOO)_.*")
_READS_VARIABLES = re.compile(r"-packages/\w+/__init__\.py$|(config|constants|env|knobs|settings|import_utils)\w*\.py$")
_PLAIN = (bool, int, float, str, type(None))


def set_variables(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """Set or unset them, with the defaults that torch's config modules took from them. Returns what undoes it."""
    earlier = {name: os.environ.get(name) for name, value in variables.items() if os.environ.get(name) != value}
    modules = [module for module in _modules() if _is_config(module) and _mentioned(module, earlier)] if earlier else []
    before = [_defaults(module) for module in modules]
    for name in earlier:
        if (value := variables[name]) is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    for module, old in zip(modules, before, strict=True):
        live = module.get_config_copy()
        for name, default in _defaults(module).items():
            # A value that the program has assigned stands.
            if old.get(name, default) != default and live[name] == old[name]:
                apply_setting(f"{module.__name__}.{name}", default)
    return earlier


def read_already(names: Collection[str]) -> dict[str, str]:
    """Those of the variables that it is too late to set in this process, each with its reader."""
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    readers = {
        "the process, as it started": (_READ_AT_START, True),
        "CUDA, as it started": (_READ_WITH_CUDA, torch.cuda.is_initialized()),
        "the process group": (_READ_WITH_GROUP, has_group),
    }
    late = {name: who for who, (reads, has) in readers.items() for name in names if has and reads.fullmatch(name)}
    for module in _modules() if set(names) - late.keys() else ():
        file = str(module.__file__)
        # Reading every file of torch and transformers would take as long as a native start.
        is_likely = not places.is_in_site(file) or _READS_VARIABLES.search(file)
        if is_likely and not _is_config(module) and (mentioned := _mentioned(module, names)):
            # The user's own functions may have run too, as the model was built.
            read = _strings_outside_functions(file) if places.is_installed(file) else mentioned
            late |= {name: module.__name__ for name in mentioned if name in read and name not in late}
    return late


def _modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        is_neutral = name.partition(".")[0] in ("magicc", *sys.stdlib_module_names)
        if isinstance(file, str) and file.endswith(".py") and not is_neutral:
            yield module


def _is_config(module: ModuleType) -> bool:
    return module.__name__.startswith("torch.") and any(
        kind.__name__ == "ConfigModule" for kind in type(module).__mro__
    )


def _mentioned(module: ModuleType, names: Collection[str]) -> list[str]:
    try:
        source = Path(str(module.__file__)).read_bytes()
    except OSError:
        return []
    return [name for name in names if f'"{name}"'.encode() in source or f"'{name}'".encode() in source]


def _defaults(module: ModuleType) -> dict[str, Any]:
    """The plain settings of a second copy of the config module, which reads the variables as they now are."""
    spec: Any = spec_from_file_location(f"{module.__name__}_again", module.__file__)
    copy: Any = module_from_spec(spec)
    sys.modules[spec.name] = copy
    try:
        spec.loader.exec_module(copy)
    finally:
        del sys.modules[spec.name]
    return {name: value for name, value in copy.get_config_copy().items() if isinstance(value, _PLAIN)}


def _strings_outside_functions(file: str) -> set[object]:
    pending: list[ast.AST] = [ast.parse(Path(file).read_bytes())]
    for node in pending:
        pending += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.FunctionDef | ast.Lambda)]
    calls = [node for node in pending if isinstance(node, ast.Call | ast.Subscript | ast.Compare)]
    reading = [node for node in calls if re.search("environ|getenv|env_", ast.unparse(node))]
    return {each.value for node in reading for each in ast.walk(node) if isinstance(each, ast.Constant)}
