"""A call's arguments as data that `torch.load(weights_only=True)` accepts.

Each storage is kept once, as bytes, and each tensor as a view of one. Moving the storages and not the tensors is
what keeps strides, offsets and aliasing on another device.

Exported scripts carry a copy of this file, so it imports only torch.
"""

from typing import Any

import torch

FORMAT = 1
_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.Size)


def pack(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    storages: dict[int, dict[str, Any]] = {}
    tensors: dict[int, dict[str, Any]] = {}

    def keep(tensor: torch.Tensor, path: str) -> int:
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if not plain or tensor.is_nested or tensor.is_quantized:
            raise TypeError(f"{path} is not a dense tensor, so it cannot be saved")
        if id(tensor) not in tensors:
            storage, base = tensor.untyped_storage(), tensor._base
            if storage._cdata not in storages:
                raw = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
                data = raw if raw.is_meta else raw.cpu().clone()
                storages[storage._cdata] = {"bytes": data, "device": raw.device.type}
            # Guards and autograd tell a view from a tensor that only shares memory.
            is_view = base is not None and base.dtype == tensor.dtype and not base.is_conj()
            tensors[id(tensor)] = {
                "base": keep(base, path) if base is not None and is_view else None,
                "storage": storage._cdata,
                "dtype": tensor.dtype,
                "layout": (list(tensor.shape), list(tensor.stride()), tensor.storage_offset()),
                "conjugate": tensor.is_conj(),
                "negative": tensor.is_neg(),
                "requires_grad": tensor.requires_grad,
                "parameter": isinstance(tensor, torch.nn.Parameter),
                "marks": _marks(tensor),
            }
        return id(tensor)

    def tag(value: Any, path: str) -> tuple[str, Any]:
        if isinstance(value, torch.Tensor):
            return "tensor", keep(value, path)
        if type(value) in (list, tuple):
            return type(value).__name__, [tag(item, f"{path}[{at}]") for at, item in enumerate(value)]
        if type(value) is dict:
            return "dict", [(tag(key, path), tag(item, f"{path}[{key!r}]")) for key, item in value.items()]
        if type(value) in _PLAIN:
            return "plain", value
        raise TypeError(f"{path} is a {type(value).__name__}, which could not be loaded without running code")

    arguments = (tag(args, "args"), tag(kwargs, "kwargs"))
    return {"format": FORMAT, "arguments": arguments, "tensors": tensors, "storages": storages}


def unpack(saved: dict[str, Any], device: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    # What a GPU call kept on the CPU, such as lengths, stays there.
    homes = {storage["device"] for storage in saved["storages"].values()}
    moving = homes - {"cpu", "meta"} or {"cpu"}
    storages = {
        key: storage["bytes"].to(device if storage["device"] in moving else storage["device"])
        for key, storage in saved["storages"].items()
    }
    tensors: dict[int, torch.Tensor] = {}
    for key, entry in saved["tensors"].items():  # a base comes before its views
        raw, (shape, strides, offset) = storages[entry["storage"]], entry["layout"]
        base = tensors.get(entry["base"])
        if base is None:
            base = torch.empty(0, dtype=entry["dtype"], device=raw.device).set_(raw.untyped_storage())
            tensor = base.as_strided_(shape, strides, offset)
        else:
            tensor = (base if entry["requires_grad"] else base.detach()).as_strided(shape, strides, offset)
        tensor = tensor.conj() if entry["conjugate"] else tensor
        tensor = tensor._neg_view() if entry["negative"] else tensor
        tensor = torch.nn.Parameter(tensor, False) if entry["parameter"] else tensor
        tensors[key] = tensor.requires_grad_() if entry["requires_grad"] else tensor
        _mark(tensors[key], entry["marks"])

    def untag(kind: str, value: Any) -> Any:
        if kind == "dict":
            return {untag(*key): untag(*item) for key, item in value}
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(untag(*item) for item in value)
        return tensors[value] if kind == "tensor" else value

    args, kwargs = (untag(*each) for each in saved["arguments"])
    return args, kwargs


def _marks(tensor: torch.Tensor) -> list[tuple[str, int, dict[str, Any]]]:
    """The calls that marked the tensor. Its attributes are not copied, since they differ between releases."""

    def read(name: str) -> Any:
        return getattr(tensor, f"_dynamo_{name}", None) or {}

    bounds = {each.dim: (each.min, each.max) for each in read("dynamic_range")} | read("unbacked_bounds")
    marks = []
    for kind in ("dynamic", "weak_dynamic", "unbacked", "strict_unbacked", "static"):
        for dim in sorted(read(f"{kind}_indices")):
            options = dict(zip(("min", "max"), bounds.get(dim, ()), strict=False))
            options |= {"hint_override": read("hint_overrides").get(dim), "shape_id": read("shape_ids").get(dim)}
            given = {name: value for name, value in options.items() if value is not None}
            marks.append((kind, dim, given if kind in ("dynamic", "unbacked") else {}))
    return marks


def _mark(tensor: torch.Tensor, marks: list[tuple[str, int, dict[str, Any]]]) -> None:
    from torch._dynamo import decorators

    markers = {
        "dynamic": decorators.mark_dynamic,
        "weak_dynamic": decorators.maybe_mark_dynamic,
        "unbacked": decorators.mark_unbacked,
        "strict_unbacked": lambda tensor, dim: decorators.mark_unbacked(tensor, dim, strict=True),
        "static": decorators.mark_static,
    }
    for kind, dim, options in marks:
        markers[kind](tensor, dim, **options)
