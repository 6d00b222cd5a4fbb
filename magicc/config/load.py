"""Assemble a `Config` from a file, from stored data, or from part of another document."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from magicc.config.expressions import read_condition, read_point
from magicc.config.inputs import is_one_input, read_inputs
from magicc.config.model import read_command, read_reference
from magicc.config.nodes import Fields, ListNode, MappingNode, Node, find_document
from magicc.config.overrides import apply_override
from magicc.config.parse import from_data, read_file
from magicc.config.records import DECIDED_BY_A_PROGRAM, Command, Config, IntInput, ListInput, MappingInput, Reference
from magicc.config.running import READERS
from magicc.config.sizes import read_context_parallel, read_sizes
from magicc.location import Location

FILE_NAME = "magicc.yaml"
KEYS = ("model", "program", "command", "inputs", "sizes", "where", "context_parallel", "first", *READERS)


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """Read a config file, or the one in a folder. Each override is a `--set` value."""
    path = config_file_of(path)
    return from_node(read_file(path), path.parent, overrides)


def config_file_of(path: Path) -> Path:
    # Path.is_dir raises on some bad paths; reading them gives the better message.
    return (find_document(path, "magicc") or path / FILE_NAME) if os.path.isdir(path) else path  # noqa: PTH112


def from_document(document: Any, folder: Path, origin: str, overrides: Sequence[str] = ()) -> Config:
    """Read what `to_document` wrote. `origin` names it in errors."""
    return from_node(from_data(document, origin), folder, overrides)


def from_node(root: Node, folder: Path, overrides: Sequence[str] = ()) -> Config:
    """Read a config mapping, which may be one key of a larger document. Its paths start from `folder`."""
    if not isinstance(root, MappingNode):
        hint = "a config has `program:`, or `model:` and `inputs:`; `magicc init` writes one"
        raise root.must_be("a mapping", hint)
    origin = Location(root.location.file)
    # `x-` keys are a home for anchors, and `$schema` is for editors.
    nodes = {name: node for name, node in root.nodes.items() if not name.startswith(("x-", "$schema"))}
    root = MappingNode(nodes, location=root.location)
    for override in overrides:
        root = apply_override(root, override)
    return replace(_read(root, folder.resolve()), places={"": origin, **dict(_places(root))})


def _read(root: Node, folder: Path) -> Config:
    fields = root.fields(KEYS)
    model = _read_model(fields, folder)
    given = {key: READERS[key](node) for key, node in fields.items() if key in READERS}
    if isinstance(model, Command):
        if given.setdefault("compile", None) is not None:
            raise fields["compile"].error("with `command`, the program compiles its own model", "remove `compile`")
        if given.get("model_args"):
            raise fields["model_args"].error("`command` takes no `model_args`", "put the arguments in the command")
    if given.get("gpu_indices") and given.get("device") == "cpu":
        raise fields["gpu_indices"].error("`gpu_indices` needs a GPU, but `device` is cpu", "remove one of them")
    sizes = read_sizes(fields["sizes"]) if "sizes" in fields else ()
    names = [size.name for size in sizes]
    if "context_parallel" in fields:
        given["context_parallel"] = read_context_parallel(fields["context_parallel"], sizes)
        names += ["cp", "rank"]
    if "where" in fields:
        given["where"] = tuple(read_condition(item, names) for item in fields["where"].items())
    inputs: Reference | ListInput | MappingInput
    if "program" in fields:
        for key in (key for key in DECIDED_BY_A_PROGRAM if key in fields):
            raise fields[key].error(f"`program` takes no `{key}`: {DECIDED_BY_A_PROGRAM[key]}", f"remove `{key}`")
        given |= {"is_program": True, "compile": None}
        inputs = MappingInput({size.name: IntInput(size.name) for size in sizes})
    else:
        declared = fields.require("inputs", "[{shape: [8, 512]}]")
        inputs = read_inputs(declared, folder, names, given.get("dtype"), given.get("context_parallel"))
    config = Config(str(folder), model, inputs, sizes, **given)
    config = replace(config, max_graphs=given.get("max_graphs", config.default_max_graphs))
    return replace(config, first=read_point(fields["first"], config)) if "first" in fields else config


def _read_model(fields: Fields, folder: Path) -> Reference | Command:
    given = [key for key in ("model", "program", "command") if key in fields]
    if len(given) > 1:
        raise fields[given[1]].error(f"the config has both `{given[0]}` and `{given[1]}`", "keep one")
    if "command" not in fields:
        return read_reference(fields.require(given[0] if given else "model", "model.py:build"), folder)
    return read_command(fields["command"])


def _places(node: Node) -> Iterator[tuple[str, Location]]:
    children: list[Node] = []
    if isinstance(node, ListNode):
        children = node.items()
    elif (node.key == "where" and not node.is_null) or (node.key == "inputs" and is_one_input(node)):
        children = [node.child(0, node)]
    elif isinstance(node, MappingNode):
        children = list(node.entries().values())
    for child in children:
        yield child.key, child.location
        yield from _places(child)
