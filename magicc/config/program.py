"""The `command` section."""

import shlex

from magicc.config.document import ListNode, MappingNode, Node, Scalar
from magicc.records.config import Program

PROGRAM_KEYS = ("run", "cwd", "region")


def read_program(node: Node) -> Program:
    if not isinstance(node, MappingNode):
        return Program(_words(node))
    fields = node.fields(PROGRAM_KEYS)
    return Program(
        _words(fields.require("run", "python serve.py")),
        fields["cwd"].string("a folder").replace("\\", "/") if "cwd" in fields else ".",
        fields["region"].string("the name of a compiled region") if "region" in fields else None,
    )


def _words(node: Node) -> tuple[str, ...]:
    if isinstance(node, ListNode):
        words = [item.text if isinstance(item, Scalar) else item.string("one word") for item in node.items()]
    else:
        try:
            words = shlex.split(node.string("a command"))
        except ValueError as error:
            raise node.error(f"{node.subject} cannot be split into words: {error}", "write it as a list") from None
    if not words or not words[0] or any("\0" in word for word in words):
        raise node.must_be("a command", "write it like `python serve.py`, or as a list of words")
    return tuple(words)
