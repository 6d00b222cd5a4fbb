"""Generate the code that tells whether a package covers a request, and that rebuilds the model's output.

The text comes from a checksummed index. Guards pass the expression whitelist, and everything else goes in by `repr`.
"""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from magicc.dynamo.modules import own_attributes
from magicc.serve.native.records import Package, PackagePart
from magicc.shapes.expr import FUNCTIONS, tree

# The arguments' tensors and carried ints, or why the package does not cover them.
Selector = Callable[[tuple[Any, ...], dict[str, Any]], list[torch.Tensor] | str]
_CONTAINERS = {"list": "list", "tuple": "tuple", "dict": "dict"}


def make_selector(package: Package, model: Any, device: torch.device) -> Selector:
    lines: list[str] = []
    known: dict[str, str] = {}  # the code for each guard input
    tensors: list[str] = []

    def require(test: str, reason: str) -> None:
        lines.append(f"if not ({test}): return {reason!r}")

    def visit(part: PackagePart, path: str, code: str) -> None:
        name = f"v{len(lines)}"
        lines.append(f"{name} = {code}")
        if part.kind == "tensor":
            dtype, rank = part.value
            require(f"type({name}) in TENSORS and {name}.layout is torch.strided", f"{path} is not a plain tensor")
            require(f"not ({name}.is_neg() or {name}.is_conj())", f"{path} is a lazily negated or conjugated view")
            require(f"{name}.dtype is DTYPES[{dtype!r}]", f"{path} is not {dtype}")
            require(f"{name}.device == DEVICE", f"{path} is not on {device}")
            if package.model_guards:  # it was traced with bare tensors
                require(f"not ({name}.__dict__ and own_attributes({name}))", f"{path} has attributes of its own")
                if package.model_guards.get("reads_requires_grad"):
                    require(f"not {name}.requires_grad", f"{path} requires grad, and the model's code may ask")
            lines.append(f"{name}_size, {name}_stride = {name}.shape, {name}.stride()")
            require(f"len({name}_size) == {int(rank)}", f"{path} does not have {rank} dimensions")
            for trait, dim in itertools.product(("size", "stride"), range(rank)):
                known[f"{path}.{trait}[{dim}]"] = f"{name}_{trait}[{dim}]"
            tensors.append(name)
        elif part.kind == "int":
            require(f"type({name}) is int", f"{path} is not an int")
            known[f"{path}.value"] = name
        elif part.kind == "constant":
            require(f"repr({name}) == {repr(part.value)!r}", f"{path} is not {part.value!r}")
        else:
            keys = part.keys if part.kind == "dict" else range(len(part.items))
            require(f"type({name}) is {_CONTAINERS[part.kind]}", f"{path} is not a {part.kind}")
            # The model may iterate over a dict. Only the order of keywords that it names means nothing.
            same = f"{name}.keys() == {{*{list(keys)!r}}}" if path == "kwargs" else f"list({name}) == {list(keys)!r}"
            if part.kind == "dict":
                require(same, f"{path} does not have the keys {list(keys)}")
                if path == "kwargs" and len(rest := _unnamed(part.keys, model)) > 1:
                    in_order = f"[key for key in {name} if key in {rest!r}] == {rest!r}"
                    require(in_order, f"the keywords {rest} are not in that order")
            else:
                require(f"len({name}) == {len(keys)}", f"{path} does not have {len(keys)} items")
            for key, item in zip(keys, part.items, strict=True):
                visit(item, f"{path}[{key!r}]", f"{name}[{key!r}]")

    visit(package.args, "args", "args")
    visit(package.kwargs, "kwargs", "kwargs")
    names = {name: argument for name, argument in package.guard_inputs.items() if argument in known}
    lines += [f"q{int(name[1:])} = {known[argument]}" for name, argument in names.items()]
    for guard in package.guards:
        tree(guard)
        require(guard, f"it needs {_formatted(guard, names)}")
    if package.model_guards and len(tensors) > 1:  # the model's code may ask whether two are one
        require(f"len({{{', '.join(f'id({name})' for name in tensors)}}}) == {len(tensors)}", "a tensor is given twice")
    if package.carried:
        sizes = ", ".join(known[argument] for argument in package.carried)
        tensors.append(
            f"torch.empty_strided([{sizes}], {[0] * len(package.carried)}, device=DEVICE, dtype=torch.uint8)"
        )
    body = "".join(f"\n    {line}" for line in [*lines, f"return [{', '.join(tensors)}]"])
    scope = {**FUNCTIONS, "torch": torch, "DEVICE": device, "DTYPES": vars(torch), "own_attributes": own_attributes}
    scope["TENSORS"] = (torch.Tensor, torch.nn.Parameter)
    exec(f"def select(args, kwargs):{body}", scope)
    selector: Selector = scope["select"]
    return selector


def _unnamed(keywords: tuple[str, ...], model: Any) -> list[str]:
    """Those that end up in the model's `**kwargs`."""
    try:
        parameters = inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model).parameters
    except (TypeError, ValueError):
        return list(keywords)
    named = {name for name, each in parameters.items() if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    return [key for key in keywords if key not in named]


def rebuild(part: PackagePart, tensors: Iterator[torch.Tensor], find_class: Callable[[str], Any]) -> Any:
    """The model's output, from the package's flat one. An int comes as the length of a tensor."""
    if part.kind in ("tensor", "int"):
        return next(tensors) if part.kind == "tensor" else len(next(tensors))
    if part.kind == "constant":
        return part.value
    items = [rebuild(item, tensors, find_class) for item in part.items]
    if part.kind in ("list", "tuple"):
        return items if part.kind == "list" else tuple(items)
    named = dict(zip(part.keys, items, strict=True))
    return named if part.kind == "dict" else find_class(part.value)(**named)


def class_named(name: str, model: Any) -> Any:
    """An output's class. The service may have imported the model's own file under another name."""
    module, _, qualname = name.partition(":")
    layers = model.modules() if isinstance(model, torch.nn.Module) else []
    homes = [module, *(type(layer).__module__ for layer in layers), getattr(model, "__module__", "")]
    for home in homes:
        found: Any = sys.modules.get(home)
        for part in qualname.split("."):
            found = getattr(found, part, None)
        if isinstance(found, type):
            return found
    return None


def _formatted(guard: str, names: dict[str, str]) -> str:
    for name in sorted(names, key=len, reverse=True):
        guard = guard.replace(name, names[name].removesuffix(".value"))
    return guard
