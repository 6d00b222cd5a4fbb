"""Write YAML, and set keys in a YAML or JSON file without touching its comments, layout or encoding."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from magicc.config import nodes
from magicc.config.load import load_config
from magicc.config.nodes import read_source
from magicc.errors import InputError, MagiccError


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        # The config reader takes more spellings for numbers and flags than PyYAML does.
        doubtful = nodes.number(text) is not None or nodes.doubt(text) or text.lower() in nodes.BOOLEANS
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if doubtful else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def section(key: str, value: Any, *, inline: bool = False) -> str:
    """Write a top-level key, with each of its items on a line of its own."""
    if inline or not value or not isinstance(value, list | dict):
        return f"{_inline_yaml({key: value})[1:-1]}\n"
    if isinstance(value, list):
        body = "".join(f"- {_inline_yaml([item])[1:-1]}\n" for item in value)
    else:
        body = "".join(f"{_inline_yaml({name: item})[1:-1]}\n" for name, item in value.items())
    return f"{key}:\n{textwrap.indent(body, '  ')}"


def _inline_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=2**20).strip()


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def write_changes(file: Path, changes: Mapping[str, Any]) -> None:
    """Edit a config file so that it means what it would with these `--set` values."""
    expected = load_config(file, as_overrides(changes))
    set_keys(file, changes, lambda draft: load_config(draft) == expected)


def set_keys(
    file: Path, changes: Mapping[str, Any], is_right: Callable[[Path], bool], last_key: str | None = None
) -> None:
    """Set each `key` or `section.key`. The file is replaced only if `is_right` accepts the edited copy.

    A new top-level key goes at the end, or just above `last_key` if the file has that.
    """
    file = file.resolve()
    source, draft = read_source(file), file.with_name(f".{file.stem}.draft{file.suffix}")
    try:
        text = source.text
        for key, value in changes.items():
            # YAML refuses some tabs that JSON allows. A space keeps every offset.
            root = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)
            text = _with_key(text, root, key.split(".", 1), value, last_key)
        draft.write_bytes(text.encode(source.encoding))
        if not is_right(draft):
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


def _with_key(text: str, mapping: Any, path: Sequence[str], value: Any, last_key: str | None = None) -> str:
    name, *rest = path
    entries = {key.value: (key, node) for key, node in mapping.value}
    if rest and name in entries and isinstance(entries[name][1], yaml.MappingNode):
        return _with_key(text, entries[name][1], rest, value)
    inline = json.dumps if text.lstrip().startswith("{") else _inline_yaml
    if rest:
        value = {rest[0]: value}
    if name in entries:
        key, old = entries[name]
        start = text.index(":", key.end_mark.index) + 1
        return f"{text[:start]} {inline([value])[1:-1]}{text[max(start, _end(old)) :]}"
    entry = inline({name: value})[1:-1]
    if mapping.flow_style:
        separator = ", " if entries else ""
        end = _end(mapping.value[-1][1]) if entries else mapping.end_mark.index - 1
    else:
        newline = "\r\n" if "\r\n" in text else "\n"
        separator = newline + " " * mapping.value[0][0].start_mark.column
        end = (text + newline).index(newline, _end(mapping))
        if rest:
            entry = f"{name}:{separator}  {inline(value)[1:-1]}"
    if last_key in entries:
        start = entries[last_key][0].start_mark.index
        return text[:start] + entry + separator + text[start:]
    return text[:end] + separator + entry + text[end:]


def _end(node: Any) -> int:
    """Where a value's own text ends. A block's end mark lies past the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)
