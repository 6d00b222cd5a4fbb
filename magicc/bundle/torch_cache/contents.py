"""Describe the graphs, kernels and autotuning results in a cache's files."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from magicc.bundle.files import INDEX, NATIVE, has_native, read_checked
from magicc.bundle.layout import File
from magicc.bundle.manage.records import ListedGraph, ListedKernel, ListedPackage, Tuning
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.entries import graph_of, peek, read_fields
from magicc.codec import decode, digest
from magicc.errors import DamageError
from magicc.serve.native.records import Index

_MACHINES = {62: "x86-64", 183: "aarch64", 21: "ppc64", 22: "s390x", 243: "riscv"}
_BOOKKEEPING = ("configs_hash", "time_taken_ms", "triton_cache_hash", "found_by_coordesc")


def listed_graph(file: File) -> ListedGraph:
    path = Path(file.path)
    fields = read_fields(path, checked=True)
    graph, code, options = graph_of(path, fields), fields["source_code"], fields.get("fx_kwargs")
    options = options if isinstance(options, dict) else {}
    role = "backward" if options.get("is_backward") else "inference" if options.get("is_inference") else "forward"
    kernels = [
        code[code.rfind("\n", 0, at.start()) + 1 : at.start()] for at in re.finditer(r" = async_compile\.", code)
    ]
    targets = {f"sm_{cc}" if cc.isdigit() else cc for cc in re.findall(r" cc='?(\w+)", code)}
    targets |= {"cpu"} if "async_compile.cpp" in code else set()
    taken = fields.get("_time_taken_ns")
    seconds = taken / 1e9 if isinstance(taken, int) and 0 <= taken < 1 << 63 else 0.0
    return ListedGraph(
        graph.key,
        file.path,
        role,
        graph.guards,
        graph.shapes,
        tuple(kernels),
        tuple(sorted(targets)),
        file.bytes,
        seconds,
    )


def listed_kernel(file: File) -> ListedKernel | None:
    path = Path(file.path)
    if file.kind == "kernel":
        machine = int.from_bytes(peek(path)[18:20], "little")
        return ListedKernel(path.name.partition(".")[0], file.path, _MACHINES.get(machine, "unknown"), file.bytes)
    if file.kind == "triton" and path.suffix in (".cubin", ".hsaco"):
        target = _json(path.with_suffix(".json")).get("target")
        arch = target.get("arch", "unknown") if isinstance(target, dict) else "unknown"
        return ListedKernel(path.stem, file.path, f"sm_{arch}" if isinstance(arch, int) else str(arch), file.bytes)
    return None


def listed_packages(bundle: Path, manifest: Manifest) -> list[ListedPackage]:
    if not has_native(manifest):
        return []
    try:
        index = decode(Index, json.loads(read_checked(bundle, manifest, f"{NATIVE}/{INDEX}")))
    except (ValueError, RecursionError) as error:
        raise DamageError("damaged", f"{bundle / NATIVE / INDEX} is damaged: {error}") from None
    packages = []
    for each in index.packages:
        name = f"{NATIVE}/{each.file}"
        if name not in manifest.files or not (bundle / name).is_file():
            raise DamageError("damaged", f"{bundle} is damaged: {name} is missing")
        interface = digest(
            [each.args, each.kwargs, each.output, each.weights, each.layers, each.model_guards or each.attributes]
        )
        size = manifest.files[name].size
        packages.append(ListedPackage(str(bundle / name), each.point or each.local_sizes, each.guards, size, interface))
    return packages


def listed_tuning(file: File) -> Tuning | None:
    if file.kind == "autotuning":
        fields = _json(Path(file.path))
        taken = fields.get("time_taken_ms")
        return Tuning(file.path, _format(fields), taken / 1e3 if isinstance(taken, int | float) else None)
    if file.kind == "triton" and file.path.endswith(".autotune.json"):
        with suppress(KeyError, TypeError, ValueError, AttributeError, IndexError):
            best = dict(min(_json(Path(file.path))["configs_timings"], key=lambda pair: pair[1])[0])
            return Tuning(file.path, _format(best.pop("kwargs", {}) | best), None)
        return Tuning(file.path, _format({}), None)
    return None


def _format(choice: dict[str, Any]) -> str:
    shown = (f"{name}={value}" for name, value in choice.items() if name not in _BOOKKEEPING and value is not None)
    return " ".join(shown) or "unreadable"


def _json(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(fields := json.loads(peek(file)), dict):
            return fields
    return {}
