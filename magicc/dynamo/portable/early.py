"""Pick the guards on sizes that can be checked before all others, since graphs of one frame mostly differ in those.

No type has been checked by then, and reading a `defaultdict` or an iterator would change it.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from magicc.dynamo.queries import base_of

_STEP = re.compile(r"\[('\w+'|-?\d+)\]|\._base\b")
_SOURCE = re.compile(rf"\bL(?P<steps>(?:{_STEP.pattern})++)(?:\.(?:size|stride|storage_offset)\(\)|(?![.\[(]))")
_ANY_SOURCE = re.compile(r"\b[LG]\[")
_HARMLESS = (dict, list, tuple, int, torch.Tensor, torch.nn.Parameter)


@dataclass
class SortedExpressions:
    early: list[str] = field(default_factory=list)
    late: list[str] = field(default_factory=list)
    types: dict[str, type] = field(default_factory=dict)  # of all that the early ones read, each after its holder


def sort_expressions(expressions: Sequence[str], variables: Mapping[str, Any]) -> SortedExpressions:
    result, known = SortedExpressions(), dict[str, dict[str, type] | None]()
    for expression in expressions:
        sources = [found["steps"] for found in _SOURCE.finditer(expression)]
        known |= {each: _harmless_types(each, variables) for each in sources if each not in known}
        read = [types for each in sources if (types := known[each])]
        is_early = len(read) == len(_ANY_SOURCE.findall(expression))
        (result.early if is_early else result.late).append(expression)
        for types in read if is_early else ():
            result.types |= types
    return result


def _harmless_types(steps: str, value: Any) -> dict[str, type] | None:
    types = {}
    for step in _STEP.finditer(steps):
        try:
            value = value[ast.literal_eval(step[1])] if step[1] else base_of(value)
        except (LookupError, TypeError, AttributeError):
            return None
        if type(value) not in _HARMLESS:
            return None
        types[f"L{steps[: step.end()]}"] = type(value)
    return types
