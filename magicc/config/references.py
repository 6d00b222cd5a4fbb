"""`FILE:NAME` and `MODULE:NAME`."""

import os
from pathlib import Path

from magicc.config.document import Node
from magicc.config.document.problems import near_file, quote
from magicc.config.records import Reference

_FORM = "FILE:NAME or MODULE:NAME"


def read_reference(node: Node, folder: Path) -> Reference:
    text = node.string(_FORM)
    target, _, name = (part.strip() for part in text.rpartition(":"))
    reference = Reference(target.replace("\\", "/"), name)
    if not (_is_dotted(name) and (reference.is_file or _is_dotted(target))):
        example = f"{text}:build" if text.endswith(".py") else "model.py:build"
        raise node.must_be(_FORM, f"name a Python file and a function in it, like {quote(example)}")
    path = folder / reference.target
    # Path.is_file raises on a name that is too long, or in a folder that cannot be searched.
    if reference.is_file and not os.path.isfile(path):  # noqa: PTH113
        hint = near_file(path, (".py",)) or f"paths start from the config's folder, {folder}"
        raise node.error(f"{node.subject} names {quote(target)}, but there is no such file", hint)
    return reference


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
