"""YAML or JSON as a tree of located nodes, with typed accessors. Nothing here knows what a config holds."""

from magicc.config.document.compose import from_data, from_text, read_file
from magicc.config.document.node import Fields, ListNode, MappingNode, Node, Scalar
from magicc.config.document.source import find_document

__all__ = [
    "Fields",
    "ListNode",
    "MappingNode",
    "Node",
    "Scalar",
    "find_document",
    "from_data",
    "from_text",
    "read_file",
]
