"""What runs: a `FILE:NAME` or `MODULE:NAME` reference, or the `command` section."""

import os
import re
import shlex
from pathlib import Path

from magicc.config.nodes import ListNode, MappingNode, Node, Scalar, near_file, quote
from magicc.config.records import Command, Reference

_FORM = "FILE:NAME or MODULE:NAME"
PROGRAM_KEYS = ("run", "cwd", "region")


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


def read_command(node: Node) -> Command:
    if not isinstance(node, MappingNode):
        return Command(_words(node))
    fields = node.fields(PROGRAM_KEYS)
    return Command(
        _words(fields.require("run", "python serve.py")),
        fields["cwd"].string("a folder").replace("\\", "/") if "cwd" in fields else ".",
        fields["region"].string("the name of a compiled region") if "region" in fields else None,
    )


def _words(node: Node) -> tuple[str, ...]:
    if isinstance(node, ListNode):
        words = [item.text if isinstance(item, Scalar) else item.string("one word") for item in node.items()]
    else:
        # YAML has often folded the line break after a backslash into a space.
        text = re.sub(r"\s\\\s+", " ", node.string("a command"))
        try:
            words = shlex.split(text)
            _refuse_shell_syntax(node, text)
        except ValueError as error:
            raise node.error(f"{node.subject} cannot be split into words: {error}", "write it as a list") from None
    if not words or not words[0] or any("\0" in word for word in words):
        raise node.must_be("a command", "write it like `python serve.py`, or as a list of words")
    return tuple(words)


def _refuse_shell_syntax(node: Node, text: str) -> None:
    """Refuse pipes, redirections and variables. No shell runs the command, so they would become arguments."""
    if found := re.match(r"\w+=\S*", text):
        raise node.error(f"{node.subject} starts with {quote(found[0])}", "set variables under `env`")
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "_", text)
    if found := re.search(r"[^\S \t\n]", unquoted):
        raise node.error(f"{quote(found[0])} in {node.subject} is not a space", "type a plain space")
    if found := re.search(r"[|&;<>`]+|\$[\w{(]\S*|\n", unquoted):
        hint = "no shell runs it: quote that, put it in a script, or write `[sh, -c, '...']`"
        raise node.error(f"{node.subject} holds {quote(found[0])}", hint)
