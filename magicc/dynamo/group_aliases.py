"""Name a graph's process groups by their size, and not by torch's count of all the groups in the world.

A graph holds its group's name, and so does its cache key. An alias is a second name that this process gives to one of
its own groups and never to another. So whichever process compiled a graph, it runs on the group that was traced here.
"""

from collections.abc import Iterator
from typing import Any

import torch

from magicc.dynamo.patches import Around, Patch

_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_aliases: dict[str, str] = {}  # by torch's name
_is_on: list[bool] = []

# By torch's name for a group: what a graph calls it, and the global ranks of its members.
SavedGroups = dict[str, list[Any]]


def alias_groups() -> None:
    """From now on, the graphs that go to Inductor have aliases."""
    if torch.distributed.is_available():
        _is_on[:] = [True]
        Patch.CALL_BACKEND.listen(_compile_with_aliases)
        Patch.REGISTER_GROUP.listen(_follow_name)


def groups_in(module: Any) -> SavedGroups:
    """The groups of a graph, whether or not it has its aliases yet."""
    names = {alias: name for name, alias in _aliases.items()}
    return {name: _describe(name) for name in (names.get(given, given) for _, _, given in _mentions(module))}


def other_group(saved: SavedGroups) -> str | None:
    """Why a saved graph would not run on the groups that it was traced with, if it would not."""
    for name, (alias, members) in saved.items():
        try:
            alias_here, members_here = _describe(name)
        except (RuntimeError, KeyError):
            return f"there is no process group {name} here"
        if members_here != members:
            return f"the process group {name} has the ranks {members_here} here and {members} in the bundle"
        if alias_here != alias:
            return f"the process group {name} goes by {alias_here} here and {alias} in the bundle"
    return None


def _describe(name: str) -> list[Any]:
    members = torch.distributed.get_process_group_ranks(Patch.FIND_GROUP.find()(name))
    return [_alias_of(name) if _is_on else name, members]


def _alias_of(name: str) -> str:
    if name not in _aliases:
        group = Patch.FIND_GROUP.find()(name)
        stem = f"group-of-{group.size()}."
        alias = f"{stem}{sum(each.startswith(stem) for each in _aliases.values())}"
        Patch.REGISTER_GROUP.find()(alias, group)
        _aliases[name] = alias
    return _aliases[name]


def _follow_name(original: Around, name: str, group: Any) -> None:
    """After `destroy_process_group`, a new group takes an old one's name, and the graphs that have that name."""
    original(name, group)
    if alias := _aliases.get(name):
        Patch.FORGET_GROUP.find()(alias)
        original(alias, group)


def _compile_with_aliases(original: Around, output: Any, module: Any, examples: list[Any]) -> Any:
    mentions = list(_mentions(module))
    # A DTensor's collectives appear after the key is made, so only the real names tell its groups apart.
    if mentions and _is_inductor(output.compiler_fn) and not _has_dtensor(module):
        for node, place, name in mentions:
            (node.update_arg if isinstance(place, int) else node.update_kwarg)(place, _alias_of(name))
        for graph in {node.graph.owning_module for node, _, _ in mentions} | {module}:
            graph.recompile()
    return original(output, module, examples)


def _is_inductor(backend: Any) -> bool:
    """Another backend may load a graph with no trace, and then nothing would register its aliases."""
    while inner := getattr(backend, "_torchdynamo_orig_backend", None):
        backend = inner
    if behind_ddp := getattr(getattr(backend, "__self__", None), "backend_compile_fn", None):
        return _is_inductor(behind_ddp)
    return type(backend) is torch._TorchCompileInductorWrapper


def _has_dtensor(module: Any) -> bool:
    return any(hasattr(node.meta.get("example_value"), "device_mesh") for node in _nodes(module))


def _nodes(module: Any) -> Iterator[Any]:
    for each in module.modules():
        yield from each.graph.nodes if isinstance(each, torch.fx.GraphModule) else ()


def _mentions(module: Any) -> Iterator[tuple[Any, int | str, str]]:
    """Each collective, the position or keyword of its group's name, and that name."""
    for node in _nodes(module):
        op = node.target
        op = getattr(op, "default", None) if isinstance(op, torch._ops.OpOverloadPacket) else op
        if isinstance(op, torch._ops.OpOverload) and op.namespace in _NAMESPACES:
            for at, argument in enumerate(op._schema.arguments):
                place, name = (
                    (at, node.args[at]) if at < len(node.args) else (argument.name, node.kwargs.get(argument.name))
                )
                if argument.name == "group_name" and isinstance(name, str):
                    yield node, place, name
