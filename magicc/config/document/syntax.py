"""Explain YAML syntax errors, and refuse numbers that a comma would split in two."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import yaml

from magicc.config.document.problems import problem, quote
from magicc.config.document.source import Document
from magicc.errors import InputError

# What a faulty line holds, and what to do about it. The first match wins.
_CAUSES = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence",
    r"[\u2018\u2019\u201c\u201d]": "use straight quotes",
    r"^(<{7}|={7}|>{7})": "resolve the merge conflict",
    r"^\s*(//|/\*|;)": "start a comment with `#`",
    r'"[^"]*\\': "inside double quotes a backslash escapes: use single quotes, or `/` in a path",
    r"^\s*[\w.]+\s*(=|:\S)": "write `key: value`, with a space after the colon",
}
_SPECIAL_SPACE = re.compile("[\xa0\u200b\u202f\u3000]")
_OTHERWISE = "check the indentation, brackets and quotes here and just above; quote a value that holds `: `"


def explain(error: yaml.YAMLError, source: Document) -> InputError:
    marks = [getattr(error, name, None) for name in ("problem_mark", "context_mark")]
    places = [source.line(mark.line) for mark in marks if mark] or [source.line(0)]
    context, reason = getattr(error, "context", None) or "", getattr(error, "problem", None) or error
    # An unclosed bracket or a missing colon is noticed lines after the place that needs the fix.
    if re.search("flow|quoted|simple key", context):
        places.reverse()
    hint = next((hint for cause, hint in _CAUSES.items() if re.search(cause, places[0].text)), _OTHERWISE)
    if "flow" in context and places[0] != places[-1]:
        hint = f"check for an unclosed bracket or a missing comma from here to line {places[-1].line}"
    # A special space joins a key to its value, and the parser only trips on the line after.
    for place in (places[0], source.line(max((places[0].line or 0) - 2, 0))):
        if found := _SPECIAL_SPACE.search(place.text.partition("#")[0]):
            return problem(place, f"not valid YAML: {quote(found[0])} is not a space", "type a plain space")
    return problem(places[0], f"not valid YAML: {reason} {context}".strip(), hint)


def check_commas(events: Sequence[Any], in_mapping: bool, source: Document) -> None:
    """Refuse `[1,024]` and the like, which YAML reads as two items where one number was probably meant."""
    neighbours = [pair for pair in pairwise(events) if all(_is_bare(event) for event in pair)]
    spaced = any(not _touch(left, right) for left, right in neighbours)
    empty_keys = {id(key) for key, value in neighbours if not value.value}
    for left, right in neighbours:
        if not (_touch(left, right) and left.value[-1:].isdigit() and right.value[:1].isdigit()):
            continue
        if in_mapping:
            doubtful = id(right) in empty_keys
        else:
            thousands = re.fullmatch(r"\d{1,3},\d{3}", f"{left.value},{right.value}")
            doubtful = bool(thousands) and (spaced or right.value.startswith("0"))
        if doubtful:
            raise problem(
                source.line(right.start_mark.line),
                f"{quote(f'{left.value},{right.value}')} is ambiguous: one number, or two?",
                "write a number without commas (1024, 0.5), and put a space after a comma between items",
            )


def _is_bare(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


def _touch(left: Any, right: Any) -> bool:
    return (left.end_mark.line, left.end_mark.column + 1) == (right.start_mark.line, right.start_mark.column)
