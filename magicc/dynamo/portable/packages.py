"""Build a native package from the graph of a saved frame.

The frame's guards and bytecode stay as they are, and only its graph is replaced. The weights are inputs of that graph,
so one package serves every block that passes the guards.
"""

import copy
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import _config as shapes

from magicc.bundle.precompiled import NEEDS_AUTOGRAD, SavedPackage
from magicc.dynamo.export import ExportError, build_package
from magicc.dynamo.pins import build_for_any_cpu
from magicc.dynamo.portable.native_graph import native_graph

_INPUT = re.compile(r"L\['t(\d+)'\]")
# Of the whole output, relative to the graph that it replaces. That is far above rounding: `validate` judges closely.
_LARGEST_ERROR = {torch.float16: 0.02, torch.bfloat16: 0.1}


class _Float:
    """Dynamo passes a float that may vary as a tensor. A package has it built in."""

    def __init__(self, value: float) -> None:
        self.item = lambda: value


class RegionGraph:
    """A copy of Dynamo's graph, taken before the backend changes it, with the arguments of its first call."""

    def __init__(self, module: Any, examples: list[Any]) -> None:
        self._module = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
        self._arguments = [each.node.hint if isinstance(each, torch.SymInt) else each for each in examples]
        self._is_autocast = torch._C._is_any_autocast_enabled()
        self._floats: list[int] = []
        self._dynamic: dict[int, list[int]] = {}  # by the index of each tensor
        self._sizes: dict[int, tuple[int, int]] = {}  # for each int that is a size, its tensor and dimension
        nodes = list(module.graph.find_nodes(op="placeholder"))
        fakes: list[Any] = [node.meta["example_value"] for node in nodes]
        found: dict[Any, tuple[int, int]] = {}
        for at, (node, fake) in enumerate(zip(nodes, fakes, strict=True)):
            if type(node.meta["grapharg"].source).__name__ == "FloatTensorSource" and all(
                n.target == "item" for n in node.users
            ):
                self._floats.append(at)
            elif isinstance(fake, torch.Tensor):
                shape: Any = fake.shape
                symbols = {dim: size.node.expr for dim, size in enumerate(shape) if isinstance(size, torch.SymInt)}
                self._dynamic[at] = [dim for dim, symbol in symbols.items() if symbol.free_symbols]
                found = {symbol: (at, dim) for dim, symbol in symbols.items()} | found
        self._varies = {at for at in self._dynamic if any(isinstance(n, torch.SymInt) for n in fakes[at].stride())}
        self._ints = [at for at, node in enumerate(nodes) if isinstance(fakes[at], torch.SymInt) and node.users]
        self._sizes = {at: found[fakes[at].node.expr] for at in self._ints if fakes[at].node.expr in found}

    def build(self, file: Path, options: dict[str, Any], entry: Any, compiled: Callable[..., Any]) -> SavedPackage:
        """`entry` is AOTAutograd's for the graph, and `compiled` the graph as Inductor compiled it."""
        try:
            self._require_plain(options, entry)
            with tempfile.TemporaryDirectory(prefix="magicc-") as scratch:
                # What AOTInductor leaves in its caches is of no use to a bundle.
                with mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=scratch, TRITON_CACHE_DIR=f"{scratch}/triton"):
                    package = self._export(file, options)
                self._require_same_results(native_graph(package, file, _refuse), compiled)
        except ExportError as error:
            return SavedPackage(why=str(error))
        except Exception as error:
            return SavedPackage(
                why=f"it cannot be exported: {type(error).__name__}: {str(error).strip().splitlines()[0]}"
            )
        return package

    def _require_plain(self, options: dict[str, Any], entry: Any) -> None:
        metadata = entry.runtime_metadata
        devices = {self._arguments[at].device for at in self._dynamic}
        obstacles = {
            NEEDS_AUTOGRAD: entry.compiled_bw is not None,  # under `enable_grad`
            "it asks for CUDA graphs, which a package does not use": options.get("triton.cudagraphs")
            and any(device.type == "cuda" for device in devices),
            "it changes a tensor that it is given": any(
                each.mutates_data or each.mutates_metadata for each in metadata.input_info
            ),
            "it returns a view of a tensor": any(
                each.output_type.name != "non_alias" and each.output_type.name != "unsafe_view_alias"
                for each in metadata.output_info
            ),
            "it returns a number": any(not issubclass(each.raw_type, torch.Tensor) for each in metadata.output_info),
            "it changes the grad mode": metadata.grad_enabled_mutation is not None,
            "it runs under autocast": self._is_autocast,
            "a package cannot call a process group": "c10d" in self._module.code,
            "its tensors are not on one device": len(devices) != 1,
        }
        if why := next((why for why, holds in obstacles.items() if holds), None):
            raise ExportError(why)

    def _export(self, file: Path, options: dict[str, Any]) -> SavedPackage:
        indices, carried = list(self._dynamic), [at for at in self._ints if at not in self._sizes]
        tensors, dynamic = [self._arguments[at].detach() for at in indices], list(self._dynamic.values())
        device = tensors[0].device
        if carried:  # a package takes no int, so they are the sizes of a tensor without data
            tensors.append(
                torch.empty_strided(
                    [self._arguments[at] for at in carried], [0] * len(carried), dtype=torch.uint8, device=device
                )
            )
            dynamic.append(list(range(len(carried))))

        def call(given: list[torch.Tensor]) -> Any:
            live: dict[int, Any] = dict(zip(indices, given, strict=False))
            live |= {at: live[tensor].shape[dim] for at, (tensor, dim) in self._sizes.items()}
            live |= dict(zip(carried, given[-1].shape, strict=False))
            live |= {at: _Float(self._arguments[at].item()) for at in self._floats}
            return list(self._module.forward(*(live.get(at, each) for at, each in enumerate(self._arguments))))

        if device.type != "cpu":
            build_for_any_cpu()
        # AOTInductor writes into its metadata, which is in the key of every later graph.
        with torch._inductor.config.patch({"cpp.vec_isa_ok": True, "aot_inductor.metadata": {}}):
            found = build_package(call, tensors, dynamic, shapes.backed_size_oblivious, file, {"options": options})

        def varies(index: str) -> bool:  # the frame's guards fix the layout of any other tensor
            return int(index) >= len(indices) or bool(dynamic[int(index)]) or indices[int(index)] in self._varies

        def argument(match: re.Match[str]) -> str:
            return f"A[{indices[int(match[1])]}]"

        conditions = [f"A[{at}] >= 0" for at in carried]
        conditions += [f"A[{at}].item() == {self._arguments[at].item()!r}" for at in self._floats]
        for condition in found:
            if any(map(varies, _INPUT.findall(condition))) and "storage_offset" not in condition:
                for dim, at in enumerate(carried):
                    condition = condition.replace(f"L['t{len(indices)}'].size()[{dim}]", f"A[{at}]")
                    condition = condition.replace(f"L['t{len(indices)}'].stride()[{dim}]", "0")
                conditions.append(_INPUT.sub(argument, condition))
        return SavedPackage(None, str(device), tuple(indices), tuple(carried), tuple(dict.fromkeys(conditions)))

    def _require_same_results(self, native: Callable[..., Any], compiled: Callable[..., Any]) -> None:
        def random_state() -> list[torch.Tensor]:
            return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]

        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            before = random_state()
            expected = compiled(*self._arguments)
            if not all(map(torch.equal, before, random_state())):
                raise ExportError("it draws random numbers")
        for got, wanted in zip(native(*self._arguments), expected, strict=True):
            strides = (
                [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1] for x in (got, wanted)
            )
            if (got.dtype, got.shape, next(strides)) != (wanted.dtype, wanted.shape, next(strides)):
                raise ExportError("its package lays an output out differently")
            got, limit = got.double().nan_to_num(0, 0, 0), _LARGEST_ERROR.get(got.dtype, 1e-2)
            wanted = wanted.double().nan_to_num(0, 0, 0)
            if (got - wanted).norm() > limit * wanted.norm():
                raise ExportError("its package gives another result than its graph")


def _refuse(why: str) -> Any:
    raise ExportError(f"its package excludes the very call that it was built at: {why}")
