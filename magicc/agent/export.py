"""Export a model as one AOTInductor package. The weights are inputs of it, so none can be folded in."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from magicc.agent.worker.arguments import is_integer, is_strided
from magicc.agent.worker.faults import fault_of, is_raised_by_magicc
from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.export import ExportError, build_package
from magicc.dynamo.modules import forward_hook_tables, own_attributes
from magicc.dynamo.names import VEC_ISA_OK
from magicc.dynamo.pins import build_for_any_cpu
from magicc.dynamo.portable.objects import UnportableError
from magicc.dynamo.queries import write_count
from magicc.dynamo.settings import apply_setting
from magicc.dynamo.symbols import without_modules
from magicc.procs.job import Export, Exported
from magicc.serve.native.records import Package, PackagePart
from magicc.serve.native.state import describe_layer, describe_weight, layers_of, weight_slots
from magicc.shapes.expr import ExpressionError, names_in

_SOURCE = re.compile(r"L\['t(\d+)'\]\.(size|stride)\(\)\[(\d+)\]")
Leaves = dict[str, Any]  # tensors and ints by their path


def export_package(job: Export, model: Any, arguments: Arguments, device: str, options: dict[str, Any]) -> Exported:
    # Its probe of the CPU takes seconds; a package is checked by running it anyway.
    apply_setting(VEC_ISA_OK, True)
    if device != "cpu":
        build_for_any_cpu()
    try:
        return Exported(_export(job, model, arguments, device, options))
    except (ExportError, ExpressionError, UnportableError) as error:
        return Exported(None, str(error), is_final=True)
    except Exception as error:
        fault = fault_of(error, compiled=True)
        if is_raised_by_magicc(error):
            return Exported(None, f"magicc itself failed, which is a bug to report with the log: {fault}")
        return Exported(None, f"{fault}{f' ({fault.location})' if fault.location else ''}")


def _export(job: Export, model: Any, arguments: Arguments, device: str, options: dict[str, Any]) -> Package:
    layers = layers_of(model)
    if hooked := [path or "the model" for path, layer in layers.items() if any(forward_hook_tables(layer))]:
        raise ExportError(f"{hooked[0]} has a forward hook")
    weights = {name: table[key] for name, (table, key) in weight_slots(layers).items()}
    leaves: Leaves = {}
    args, kwargs = _take_apart("args", arguments.args, leaves), _take_apart("kwargs", arguments.kwargs, leaves)
    tensors = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    if strays := [name for name, tensor in (weights | tensors).items() if tensor.device != torch.device(device)]:
        raise ExportError(f"{strays[0]} is not on {device}")
    for path, tensor in tensors.items():
        if attributes := own_attributes(tensor):
            raise ExportError(f"{path} has the attribute {attributes[0]}, which a native graph cannot take")
    carried = [path for path in leaves if f"{path}.value" in job.varying]
    model_guards = _model_guards(model, args, kwargs, leaves, weights)
    _require_no_writes(model, arguments, weights | tensors)
    # Copies of the handles, so that tied weights are separate inputs and no mark of Dynamo's comes along.
    flat = [tensor.detach() for tensor in (*weights.values(), *tensors.values())]
    dynamic: list[list[int]] = [[] for _ in weights] + [
        [dim for dim in range(tensor.dim()) if f"{path}.size[{dim}]" in job.varying] for path, tensor in tensors.items()
    ]
    if carried:
        sizes = [leaves[path] for path in carried]
        flat.append(torch.empty_strided(sizes, [0] * len(sizes), dtype=torch.uint8, device=device))
        dynamic.append(list(range(len(sizes))))
    outputs: list[PackagePart] = []

    def call(given: list[torch.Tensor]) -> list[torch.Tensor]:
        live = leaves | dict(zip(tensors, given[len(weights) :], strict=False))
        live |= dict(zip(carried, given[-1].shape, strict=False))
        positional, named = _put_together(args, "args", live.get), _put_together(kwargs, "kwargs", live.get)
        if layers:
            swapped = dict(zip(weights, given, strict=False))
            output = torch.func.functional_call(model, swapped, positional, named, tie_weights=False)
        else:
            output = model(*positional, **named)
        returned: Leaves = {}
        outputs.append(_take_apart("output", output, returned, is_output=True))
        return [as_tensor(leaf, device) for leaf in returned.values()]

    conditions = build_package(call, flat, dynamic, job.oblivious, Path(job.file), options)
    names = [None] * len(weights) + list(tensors)
    guard_inputs, guards = _guards(conditions, names, carried)
    for path, leaf in leaves.items():
        if path not in tensors:
            name = guard_inputs.setdefault(f"{path}.value", f"q{len(guard_inputs)}")
            guards.append(f"{name} >= 0" if path in carried else f"{name} == {leaf}")
    return Package(
        file=Path(job.file).name,
        local_sizes=job.local_sizes,
        oblivious=job.oblivious,
        args=args,
        kwargs=kwargs,
        output=outputs[-1],
        guard_inputs={name: argument for argument, name in guard_inputs.items()},
        guards=tuple(dict.fromkeys(guards)),
        carried=tuple(f"{path}.value" for path in carried),
        weights={name: describe_weight(tensor) for name, tensor in weights.items()},
        layers={path: describe_layer(layer) for path, layer in layers.items()},
        model_guards=model_guards,
    )


def _model_guards(
    model: Any, args: PackagePart, kwargs: PackagePart, leaves: Leaves, weights: dict[str, torch.Tensor]
) -> Any:
    from magicc.dynamo.portable.model_guards import trace_guards

    plain = {path: leaf.detach() if isinstance(leaf, torch.Tensor) else leaf for path, leaf in leaves.items()}
    positional, named = _put_together(args, "args", plain.get), _put_together(kwargs, "kwargs", plain.get)
    return trace_guards(model, positional, named, [*weights.values(), *plain.values()])


def _require_no_writes(model: Any, arguments: Arguments, tensors: dict[str, torch.Tensor]) -> None:
    before = {name: write_count(tensor) for name, tensor in tensors.items()}
    # To assign to `.data` counts as no write. These keep the old memory, so that the new cannot take its place.
    views = {name: tensor.detach() for name, tensor in tensors.items() if is_strided(tensor)}
    with torch.no_grad():
        model(*arguments.args, **arguments.kwargs)
    written = [name for name, tensor in tensors.items() if write_count(tensor) != before[name]]
    if changed := written or [name for name, view in views.items() if not view.is_set_to(tensors[name])]:
        raise ExportError(f"a call changes {changed[0]}")


def _guards(conditions: list[str], paths: list[str | None], carried: list[str]) -> tuple[dict[str, str], list[str]]:
    """The conditions over the request. Those on weights are checked when they are bound, and offsets mean nothing."""
    guard_inputs: dict[str, str] = {}

    def name(found: re.Match[str]) -> str:
        at, trait, dim = int(found[1]), found[2], int(found[3])
        if at == len(paths) and trait == "stride":
            return "0"
        argument = f"{carried[dim]}.value" if at == len(paths) else f"{paths[at]}.{trait}[{dim}]"
        return guard_inputs.setdefault(argument, f"q{len(guard_inputs)}")

    def is_about_request(condition: str) -> bool:
        return any(int(at) >= len(paths) or paths[int(at)] for at, _, _ in _SOURCE.findall(condition))

    guards = [without_modules(_SOURCE.sub(name, each)) for each in conditions if is_about_request(each)]
    return guard_inputs, [guard for guard in guards if names_in(guard)]


def _take_apart(path: str, value: Any, leaves: Leaves, *, is_output: bool = False) -> PackagePart:
    def items_of(pairs: Any) -> tuple[PackagePart, ...]:
        return tuple(_take_apart(f"{path}[{key!r}]", item, leaves, is_output=is_output) for key, item in pairs)

    if is_strided(value):
        leaves[path] = value
        return PackagePart("tensor", [str(value.dtype).removeprefix("torch."), value.dim()])
    if is_integer(value) and not (is_output and isinstance(value, int)):
        leaves[path] = value
        return PackagePart("int")
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return PackagePart("constant", value)
    if type(value) in (list, tuple):
        return PackagePart("list" if type(value) is list else "tuple", items=items_of(enumerate(value)))
    if type(value) is dict and all(type(key) in (str, int) for key in value):
        return PackagePart("dict", items=items_of(value.items()), keys=tuple(value))
    if is_output and (named := _fields(value)) is not None:
        _require_same_when_rebuilt(path, value, named)
        name = f"{type(value).__module__}:{type(value).__qualname__}"
        return PackagePart("object", name, items_of(named.items()), tuple(named))
    raise ExportError(f"{path} is a {type(value).__name__}, which a native graph cannot take or return")


def _put_together(part: PackagePart, path: str, leaf: Callable[[str], Any]) -> Any:
    """The arguments again, with each tensor and int replaced."""
    if part.kind in ("tensor", "int"):
        return leaf(path)
    if part.kind == "constant":
        return part.value
    keys = part.keys if part.kind == "dict" else range(len(part.items))
    items: Iterator[Any] = (
        _put_together(item, f"{path}[{key!r}]", leaf) for key, item in zip(keys, part.items, strict=True)
    )
    return (
        dict(zip(keys, items, strict=True))
        if part.kind == "dict"
        else list(items)
        if part.kind == "list"
        else tuple(items)
    )


def as_tensor(leaf: Any, device: str) -> torch.Tensor:
    """An int leaves a package as the length of a tensor without data."""
    return leaf if isinstance(leaf, torch.Tensor) else torch.empty((leaf, 0), dtype=torch.uint8, device=device)


def _require_same_when_rebuilt(path: str, value: Any, named: dict[str, Any]) -> None:
    """A served output is made by calling its class, which runs `__post_init__` again and knows only the fields."""
    held: list[Any] = []  # so that no address is used twice

    def outline(item: Any) -> Any:
        if type(item) in (list, tuple, dict):
            return type(item), [*map(outline, item.items() if type(item) is dict else item)]
        if type(item) in (bool, int, float, str, torch.Size, torch.device):
            return repr(item)
        held.append(item)
        return id(item), write_count(item) if isinstance(item, torch.Tensor) else None

    def contents(whole: Any) -> Any:
        attributes = sorted(getattr(whole, "__dict__", {}).items())
        return outline([_fields(whole), attributes, list(whole.items()) if isinstance(whole, dict) else None])

    if contents(value) != contents(type(value)(**named)):
        raise ExportError(f"{path} is a {type(value).__name__} that its fields alone do not make again")


def _fields(value: Any) -> dict[str, Any] | None:
    """The keywords that make the value again. Hugging Face's outputs are dataclasses."""
    if "<locals>" in type(value).__qualname__:
        return None
    if dataclasses.is_dataclass(value) and all(field.init for field in dataclasses.fields(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return dict(value) if type(value).__name__ == "OrderedDict" and all(type(key) is str for key in value) else None
