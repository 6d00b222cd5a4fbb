"""Write YAML that the config reader reads back unchanged."""

import textwrap
from typing import Any

import yaml

from magicc.config.document import spelling


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        # The config reader takes more spellings for numbers and flags than PyYAML does.
        doubtful = spelling.number(text) is not None or spelling.doubt(text) or text.lower() in spelling.BOOLEANS
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if doubtful else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def section(key: str, value: Any, *, inline: bool = False) -> str:
    """Write a top-level key, with each of its items on a line of its own."""
    if inline or not value or not isinstance(value, list | dict):
        return f"{inline_yaml({key: value})[1:-1]}\n"
    if isinstance(value, list):
        body = "".join(f"- {inline_yaml([item])[1:-1]}\n" for item in value)
    else:
        body = "".join(f"{inline_yaml({name: item})[1:-1]}\n" for name, item in value.items())
    return f"{key}:\n{textwrap.indent(body, '  ')}"


def inline_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=2**20).strip()
