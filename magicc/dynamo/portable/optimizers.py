"""Dynamo creates an optimizer's state while it traces `step`. A start without a trace has to do the same."""

from typing import Any

import torch

from magicc.dynamo.portable.objects import ObjectMatcher, ObjectWriter, UnportableError


def save_initialization(optimizer: Any, args: list[Any], kwargs: dict[str, Any], writer: ObjectWriter) -> list[Any]:
    """A call of `_init_group`: the index of its group, and its arguments."""
    index = next((at for at, group in enumerate(optimizer.param_groups) if args and args[0] is group), None)
    if index is None:
        raise UnportableError("its optimizer sets up its state in an unknown way")
    return [writer.refer(type(optimizer)), index, writer.encode(args[1:]), writer.encode(kwargs)]


def initialize(optimizer: Any, calls: list[list[Any]], objects: ObjectMatcher) -> None:
    """Does nothing that the first step would not do, traced or not."""
    if not all(
        objects.matches(cls, type(optimizer)) and index < len(optimizer.param_groups) for cls, index, *_ in calls
    ):
        return
    for group in optimizer.param_groups:
        if "capturable" in group and all(each.is_cuda and each not in optimizer.state for each in group["params"]):
            group["capturable"] = True
    for parameter, state in optimizer.state.items():
        if isinstance(state.get("step"), torch.Tensor) and state["step"].is_cpu:
            state["step"] = state["step"].to(parameter.device)
    for _, index, args, kwargs in calls:
        optimizer._init_group(optimizer.param_groups[index], *objects.decode(args), **objects.decode(kwargs))
