"""`--set KEY=VALUE`. An override edits the document before it is checked, so it gets the same checks."""

import re
from dataclasses import replace

from magicc.config import nodes
from magicc.config.inputs import is_one_input
from magicc.config.nodes import ListNode, MappingNode, Node, Scalar, is_slip, problem, quote
from magicc.config.parse import MAX_DEPTH, from_text, too_deep
from magicc.location import Location

# Under these, the rest of a key is one name, dots and all.
_FLAT = ("settings", "env", "compile.options")


def apply_override(root: Node, override: str) -> Node:
    place = Location(f"--set {override}")
    key, equals, text = (part.strip() for part in override.partition("="))
    path = _split(key)
    if not (equals and all(path)):
        raise problem(place, f"{quote(override)} is not KEY=VALUE", "write it like `compile.backend=eager`")
    if len(path) > MAX_DEPTH:
        raise too_deep(place)
    value = from_text(text, place.file)
    if isinstance(value, Scalar) and not (value.text or value.quoted):
        if not key.startswith("env."):
            raise problem(place, f"{quote(key)} is given no value", f"{quote(f'{key}=null')} unsets it")
        value = Scalar(text, quoted=True, location=place)
    return _put(root, path, value)


def _split(key: str) -> list[str]:
    for section in _FLAT:
        if key.startswith(f"{section}."):
            return [*section.split("."), key.removeprefix(f"{section}.")]
    return key.split(".")


def _put(node: Node, path: list[str], value: Node) -> Node:
    """A copy of `node` with `value` at `path`. Aliases of the node keep the old value."""
    if not path:
        return value
    name = path[0]
    if isinstance(node, ListNode) or (_is_index(name) and _stands_for_list(node)):
        return _put_item(node, path, value)
    if node.is_null or (node.key == "compile" and _is_true(node)):
        if value.is_null and node.is_null:
            return node
        node = MappingNode({}, location=value.location, key=node.key)
    if not isinstance(node, MappingNode):
        hint = f"set the whole of it: {quote(f'--set {node.key}=...')}"
        raise value.error(f"{node.subject} is {node.shown}, which has no key {quote(name)}", hint)
    if node.key == "sizes" and name not in node.nodes:
        _refuse_misspelt_size(name, node, value)
    absent = Scalar("null", unset=True, location=value.location)
    if len(path) == 1 and value.is_null:
        changed: Node = absent
    else:
        changed = _put(node.child(name, node.nodes.get(name, absent)), path[1:], value)
    return replace(node, nodes={**node.nodes, name: changed})


def _put_item(node: Node, path: list[str], value: Node) -> Node:
    items = [] if node.is_null else [node.child(at, item) for at, item in enumerate(node.items())]
    # Among inputs and model arguments a null item is a value: removing it would shift the rest.
    remove = len(path) == 1 and value.is_null and not re.fullmatch(r"inputs(\..*)?|model_args\..*", node.key)
    last = len(items) if len(path) == 1 and not remove else len(items) - 1
    if not _is_index(path[0]) or int(path[0]) > last:
        hint = f"its items are numbered 0 to {len(items) - 1}" if items else "it has no items yet"
        raise value.error(f"{node.subject} has no item {quote(path[0])}", hint)
    index = int(path[0])
    if remove:
        del items[index]
    else:
        items[index : index + 1] = [_put(items[index], path[1:], value) if path[1:] else value]
    return ListNode(tuple(items), location=node.location)


def _is_index(name: str) -> bool:
    return bool(re.fullmatch("0|[1-9][0-9]{0,8}", name))


def _is_true(node: Node) -> bool:
    return isinstance(node, Scalar) and nodes.BOOLEANS.get(node.text.lower(), False)


def _stands_for_list(node: Node) -> bool:
    """Whether this key takes a list, although the file has a single item or nothing there."""
    if node.key == "inputs":
        return is_one_input(node)
    if node.key == "ignore":
        return True
    lists = r"where|modes|gpu_indices|context_parallel\.(sizes|over)|inputs\.(.*\.)?(shape|unbacked|dynamic)"
    return isinstance(node, Scalar) and bool(re.fullmatch(lists, node.key))


def _refuse_misspelt_size(name: str, sizes: MappingNode, value: Node) -> None:
    """Refuse a near miss of a size's name, which would add an unused size and leave the real one unchanged."""
    for known in sizes.nodes:
        if is_slip(name, known) and not name[-1].isdigit():
            hint = f"did you mean `{known}`? A new size with so similar a name must be declared in the file"
            raise value.error(f"{quote(name)} is not a size", hint)
