"""Write the parts of the manual that come from the code: all between `<!-- generated: NAME -->` and `<!-- end -->`."""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

import magicc
from magicc.cli import main
from magicc.report.codes import explanations

ROOT = Path(__file__).resolve().parents[1]
_PART = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.S)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headers, *rows)]
    return "\n".join([lines[0], "|---" * len(headers) + "|", *lines[1:]])


def codes(kind: str, category: str) -> str:
    entries = {code: each for code, each in explanations(kind).items() if each.category == category}
    columns = {"Meaning": "meaning", "Example": "example", "Usual fix": "fix"}
    if not any(each.example for each in entries.values()):
        del columns["Example"]
    rows = [[f"`{code}`", *(getattr(each, name) or "" for name in columns.values())] for code, each in entries.items()]
    return table(["Code", *columns], rows)


def keys() -> str:
    schema = json.loads((ROOT / "magicc/config/schema.json").read_text())
    rows = [
        [f"[`{name}`]({key['x-see']})" if "x-see" in key else f"`{name}`", key.get("x-default", ""), key["description"]]
        for name, key in schema["properties"].items()
    ]
    return table(["Key", "Default", "Meaning"], rows)


def commands(group: click.Context | None = None) -> str:
    group = group or click.Context(main, info_name="magicc")
    sections = []
    for name in group.command.list_commands(group):
        context = click.Context(group.command.get_command(group, name), group, name)
        sections.append(_command(context))
        if isinstance(context.command, click.Group):
            sections.append(commands(context))
    return "\n\n".join(sections)


def _command(context: click.Context) -> str:
    command, path = context.command, context.command_path
    about, _, example = inspect.cleandoc(command.help).partition("\b\n")
    parts = [
        f"{'#' * len(path.split())} {path.removeprefix('magicc ')}",
        f"`{path} {' '.join(command.collect_usage_pieces(context))}`",
        about.strip(),
    ]
    if example:
        parts.append("\n".join(["```sh", *(line.strip() for line in example.splitlines()[1:]), "```"]))
    flags = filter(None, (each.get_help_record(context) for each in command.params if isinstance(each, click.Option)))
    if rows := [[f"`{flag}`", re.sub(r"  \[([^][]*)\]", r" (\1)", text)] for flag, text in flags]:
        # A bar in code ends a table's cell in some renderers, and shows its escape in others.
        parts.append(table(["Flag", "Meaning"], [[flag.replace("|", " or "), text] for flag, text in rows]))
    return "\n\n".join(parts)


def api() -> str:
    """From the source, since importing these would import torch."""
    sections = []
    for name in magicc.__all__:
        module = ast.parse((ROOT / f"{magicc._HOMES[name].replace('.', '/')}.py").read_text())
        (node,) = (each for each in module.body if getattr(each, "name", None) == name)
        signature = f"class magicc.{name}(Exception)"
        if isinstance(node, ast.FunctionDef):
            signature = f"magicc.{name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
        sections.append(f"## {name}\n\n```python\n{signature}\n```\n\n{ast.get_docstring(node)}")
    return "\n\n".join(sections)


def regenerated(page: str) -> str:
    def fill(part: re.Match[str]) -> str:
        name, *arguments = part[2].split()
        text = codes(name, *arguments) if arguments else {"keys": keys, "commands": commands, "api": api}[name]()
        return f"{part[1]}\n{text}\n\n{part[3]}"

    return _PART.sub(fill, page)


if __name__ == "__main__":
    for file in (ROOT / "docs").rglob("*.md"):
        file.write_text(regenerated(file.read_text()))
