"""Change keys of a config file, and leave its comments, layout and encoding as they are."""

import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from magicc.config.load import load_config
from magicc.errors import InputError, MagiccError

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def write_changes(file: Path, changes: Mapping[str, Any]) -> None:
    """Apply `--set` style changes, with keys of one or two parts. The file is replaced only if it reads back right."""
    file, expected = file.resolve(), load_config(file, as_overrides(changes))
    content = file.read_bytes()
    mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    draft = file.with_name(f".{file.stem}.draft{file.suffix}")
    try:
        text = content[len(mark) :].decode(encoding)
        for key, value in changes.items():
            text = _with_key(text, key.split(".", 1), value)
        draft.write_bytes(mark + text.encode(encoding))
        if load_config(draft) != expected:
            raise ValueError("it shares that key through an anchor")
        draft.chmod(file.stat().st_mode)
        draft.replace(file)
    except (ValueError, yaml.YAMLError, MagiccError) as error:
        raise InputError(
            "cannot-edit",
            f"{file} was left as it is, because it cannot be edited safely: {str(error).splitlines()[0]}",
            hint=f"add this by hand: {'; '.join(as_overrides(changes))}",
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def _with_key(text: str, path: list[str], value: Any) -> str:
    # A tab can only be white space in JSON, and YAML refuses it there. A space keeps every offset.
    node: Any = yaml.compose(text.replace("\t", " ") if text.lstrip().startswith("{") else text, yaml.SafeLoader)
    while True:
        name, *rest = path
        found = next((pair for pair in node.value if pair[0].value == name), None)
        if found is None:
            return _with_entry(text, node, name, {rest[0]: value} if rest else value, nested=bool(rest))
        if not (rest and isinstance(found[1], yaml.MappingNode)):
            spelled = _spell({rest[0]: value} if rest else value, text)
            colon = text.index(":", found[0].end_mark.index)
            return f"{text[:colon]}: {spelled}{text[max(colon + 1, _end(found[1])) :]}"
        node, path = found[1], rest


def _with_entry(text: str, mapping: Any, name: str, value: Any, nested: bool) -> str:
    if mapping.flow_style:
        at = _end(mapping.value[-1][1]) if mapping.value else mapping.end_mark.index - 1
        return f"{text[:at]}{', ' * bool(mapping.value)}{_spell({name: value}, text)[1:-1]}{text[at:]}"
    newline, indent = "\r\n" if "\r\n" in text else "\n", " " * mapping.value[0][0].start_mark.column
    lines = [f"{name}:", f"  {_spell(value, text)[1:-1]}"] if nested else [_spell({name: value}, text)[1:-1]]
    line_end = text.find(newline, _end(mapping))
    at = len(text) if line_end < 0 else line_end
    return text[:at] + "".join(newline + indent + line for line in lines) + text[at:]


def _end(node: Any) -> int:
    """Where a value's own text ends. A block's end mark lies past the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _spell(value: Any, text: str) -> str:
    if text.lstrip().startswith("{"):
        return json.dumps(value)
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1 << 20).strip()[1:-1]
