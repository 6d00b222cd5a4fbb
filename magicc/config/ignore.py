"""The `ignore` section."""

import re

from magicc.config.document import Node
from magicc.config.records import Ignore

IGNORE_KEYS = ("code", "place", "reason")


def read_ignores(node: Node) -> tuple[Ignore, ...]:
    return tuple(map(_ignore, node.items()))


def _ignore(node: Node) -> Ignore:
    fields = node.fields(IGNORE_KEYS)
    written = fields.require("code", "zero-one")
    code = written.string("the code of a finding").lower().replace("_", "-")
    if not re.fullmatch("[a-z]+(-[a-z]+)*", code):
        raise written.must_be("the code of one finding", "write what is in the brackets of `error[zero-one]`")
    reason = " ".join(fields.require("reason", "a batch of 1 is warmed").string("a reason").split())
    return Ignore(code, reason, *(_place(fields["place"]) if "place" in fields else (None, None)))


def _place(node: Node) -> tuple[str, int | None]:
    text = node.string("FILE or FILE:LINE").replace("\\", "/")
    found = re.fullmatch(r"((?:[A-Za-z]:/)?[^:\0]+?)(?: *: *([1-9][0-9]{0,8}))?", text)
    if not found:
        raise node.must_be("FILE or FILE:LINE", "write it like `model.py:17`, from the config's folder")
    return found[1], int(found[2]) if found[2] else None
